"""Shadows and glare, which change how a surface looks and are no damage."""

import numpy as np

from flawline.synthesis.drawn.shapes import between, blob, distances
from flawline.synthesis.drawn.surface import blurred, pixels_of, surface_of


def shaded(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """With the edge of a shadow, a band of sunlight or a pool of glare. Unlike damage, all are wide and soft."""
    middle = random.random(2) * pixels.shape[1::-1]
    if random.random() < 0.3:
        glare = blurred(blob(pixels.shape, middle, between(15, 70, random), random), between(6, 18, random))
        return (pixels + (255 - pixels) * (random.uniform(0.2, 0.9) * glare[..., None])).astype(np.uint8)
    lit, angle = np.ones(pixels.shape[:2], np.float32), random.uniform(0, 2 * np.pi)
    softness = between(2, 14, random)
    for _ in range(random.integers(1, 3)):  # One straight edge, or two that form a wedge or a band.
        distance = distances(pixels.shape, middle, angle) + 15
        lit *= (1 + np.tanh(distance / softness)) / 2
        angle += random.uniform(1, np.pi)
    return pixels_of(surface_of(pixels) + random.uniform(-0.9, 0.9) * lit[..., None])
