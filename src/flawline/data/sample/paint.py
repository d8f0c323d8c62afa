"""Textures and strokes. Sizes and points are (x, y); layers are float32 [H, W]."""

import cv2
import numpy as np
from numpy.random import Generator

Size = tuple[int, int]
SUBPIXEL_BITS = 3


def noise(rng: Generator, size: Size, across: float, down: float | None = None) -> np.ndarray:
    """Smooth noise of about unit variance, whose blobs measure `across` by `down` pixels."""
    cells = (int(size[1] / (down or across)) + 2, int(size[0] / across) + 2)
    return cv2.resize(rng.standard_normal(cells, np.float32), size, interpolation=cv2.INTER_CUBIC)


def clouds(rng: Generator, size: Size, scale: float) -> np.ndarray:
    """Noise with detail at three scales, which gives natural outlines when thresholded."""
    return (
        0.8 * noise(rng, size, scale) + 0.5 * noise(rng, size, scale / 3) + 0.3 * noise(rng, size, scale / 9)
    )


def ramp(layer: np.ndarray, low: float, high: float) -> np.ndarray:
    """0 below `low`, 1 above `high`."""
    return np.clip((layer - low) / (high - low), 0, 1)


def blur(layer: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(layer, (0, 0), sigma)


def shifted(layer: np.ndarray, by: np.ndarray) -> np.ndarray:
    return cv2.warpAffine(layer, np.column_stack([np.eye(2), by]), layer.shape[::-1])


def heading(angle: float | np.ndarray) -> np.ndarray:
    return np.stack([np.cos(angle), np.sin(angle)], -1)


def somewhere(rng: Generator, size: Size, margin: float = 0) -> np.ndarray:
    """A point at least `margin` from every edge, as far as the size allows."""
    low = np.minimum(margin, np.array(size) / 2)
    return rng.uniform(low, size - low)


def wander(rng: Generator, centre: np.ndarray, angle: float, length: float, jag: float) -> np.ndarray:
    """A path [N, 2] about `centre` in steps of 4 px, whose heading jitters by `jag` radians."""
    steps = max(3, int(length / 4))
    turns = rng.normal(0, jag, steps) + np.cumsum(rng.normal(0, jag / 6, steps))
    path = np.cumsum(4 * heading(angle + turns), axis=0)
    return path - path.mean(0) + centre


def strokes(rng: Generator, size: Size, paths: list[np.ndarray], width: float) -> np.ndarray:
    """Coverage, 0 to 1, of lines that taper at both ends and have ragged sides."""
    canvas = np.zeros(size[::-1], np.uint8)
    for path in paths:
        along = path[-1] - path[0]
        normal = heading(np.arctan2(along[1], along[0]) + np.pi / 2)
        taper = np.sin(np.linspace(0, np.pi, len(path))) ** 0.6
        left, right = (width / 2 * taper * rng.uniform(0.6, 1.3, (2, len(path))))[..., None] * normal
        outline = np.concatenate([path + left, (path - right)[::-1]]) * 2**SUBPIXEL_BITS
        cv2.fillPoly(canvas, [outline.astype(np.int32)], (255,), cv2.LINE_AA, SUBPIXEL_BITS)
    return canvas.astype(np.float32) / 255


def specks(rng: Generator, size: Size, count: int, radius: float) -> np.ndarray:
    """Coverage, 0 to 1, of scattered dots."""
    canvas = np.zeros(size[::-1], np.uint8)
    for x, y, scale, level in rng.random((count, 4)):
        centre = int(x * size[0]), int(y * size[1])
        cv2.circle(canvas, centre, round(radius * (0.3 + scale**3)), (100 + 155 * level,), -1, cv2.LINE_AA)
    return canvas.astype(np.float32) / 255


def to_bytes(image: np.ndarray) -> np.ndarray:
    return np.clip(image, 0, 255).astype(np.uint8)
