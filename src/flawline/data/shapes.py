"""The shapes of labelling tools, as the few kinds of region that `regions.py` draws."""

from collections.abc import Sequence

import numpy as np

from flawline.data.regions import Region, Size
from flawline.support.limits import MAX_PIXELS

Point = tuple[float, float]


def box(corners: Sequence[float], degrees: float = 0, pivot: Point | None = None) -> Region:
    """[left, top, right, bottom], turned clockwise about `pivot` or else its centre."""
    left, top, right, bottom = corners
    if degrees % 360 == 0:
        return {"box": [left, top, right, bottom]}
    points = np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)
    return {"polygon": _turned(points, degrees, pivot or points.mean(0)), "loose": True}


def ellipse(centre: Point, radii: Point, degrees: float = 0) -> Region:
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    points = np.column_stack([np.cos(angles), np.sin(angles)]) * radii + centre
    return {"polygon": _turned(points, degrees, centre)}


def polygon(points: Sequence[Sequence[float]]) -> Region:
    return {"polygon": _pairs(points).ravel().tolist()}


def line(points: Sequence[Sequence[float]]) -> Region:
    """A path, such as a crack's. As a polygon that goes there and back, it encloses nothing but itself."""
    there = _pairs(points)
    return {"polygon": np.concatenate([there, there[-2:0:-1]]).ravel().tolist()}


def bitmap(painted: np.ndarray, left: int, top: int, size: Size) -> Region:
    """A bool [h, w] patch whose top left corner lies at the given place in an image of `size`."""
    width, height = size
    if not 0 < width * height <= MAX_PIXELS or min(left, top) < 0:
        raise ValueError(f"a mask at {left},{top} does not fit an image of {width}x{height}")
    whole = np.zeros((height, width), bool, "F")
    window = whole[top : top + painted.shape[0], left : left + painted.shape[1]]
    window[:] = painted[: window.shape[0], : window.shape[1]]
    edges = np.flatnonzero(np.diff(whole.ravel("F"), prepend=False))
    return {"counts": np.diff(edges, prepend=0, append=whole.size).tolist(), "size": [width, height]}


def _pairs(points: Sequence[Sequence[float]]) -> np.ndarray:
    pairs = np.array(points, float)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError("its points are not pairs of x and y")
    return pairs


def _turned(points: np.ndarray, degrees: float, pivot: Point | np.ndarray) -> list[float]:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    # With y running down the image, this is clockwise.
    turned = (points - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot
    return turned.round(3).ravel().tolist()
