"""Measuring and shading a surface.

A surface is float32 [H, W, C] of log brightness. Adding to it multiplies the light, as a darker material does.
"""

import cv2
import numpy as np

from flawline.synthesis.drawn.shapes import between

FAINTEST, STRONGEST = 0.33, 1.6  # A defect keeps from 72% down to 20% of the light.
FLOOR = 12  # Grey levels added before the logarithm, which keeps the noise of black areas small.
_LOG = np.log(np.arange(256, dtype=np.float32) + FLOOR)


def surface_of(pixels: np.ndarray) -> np.ndarray:
    return _LOG[pixels]


def pixels_of(surface: np.ndarray) -> np.ndarray:
    return (np.exp(surface) - (FLOOR - 0.5)).clip(0, 255).astype(np.uint8)


def blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    if sigma > 2.5:  # Two box filters are nearly a Gaussian, at the same cost for any width.
        side = (2 * int(1.22 * sigma) + 1,) * 2
        return cv2.blur(cv2.blur(values, side), side).reshape(values.shape)
    return cv2.GaussianBlur(values, (0, 0), sigma).reshape(values.shape)


def roughness(surface: np.ndarray, cover: np.ndarray, width: float) -> float:
    """How much the surface near `cover` varies by itself, in marks of this width. A defect must stand out from that."""
    grey = surface[..., surface.shape[2] // 2]
    marks = blurred(grey, max(0.5, width / 3)) - blurred(grey, 3 + width)
    near = blurred(cover, 10)
    return float((np.abs(marks) * near).sum() / (near.sum() + 1e-6)) * 1.25


def strength(rough: float, least: float, random: np.random.Generator) -> float:
    """A change of log brightness, from `least` times the roughness `rough` up to nearly black.

    A fainter defect would look like the surface, and teach the network to alarm at that.
    """
    faintest = min(STRONGEST / 2, max(FAINTEST, least * rough))
    return between(faintest, STRONGEST, random)


def grain_of(surface: np.ndarray) -> float:
    """The direction in which the surface changes least, in radians from the x axis."""
    down, across = np.gradient(surface[..., surface.shape[2] // 2])
    return 0.5 * np.arctan2(2 * (across * down).sum(), (across**2 - down**2).sum()) + np.pi / 2


def tone(surface: np.ndarray, cover: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """[C]: a change of log brightness. Most damage is dark, but not where the surface is black."""
    level = np.exp((surface[..., surface.shape[2] // 2] * cover).sum() / (cover.sum() + 1e-6)) - FLOOR
    brighter = level < 12 or (level < 200 and random.random() < 0.2)
    tint = np.exp(random.normal(0, 0.25 * random.random(), surface.shape[2]))
    return ((strength if brighter else -strength) * tint).astype(np.float32)
