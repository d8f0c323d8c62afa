"""Upright rectangles, in pixels."""

import math
from collections.abc import Iterable

Box = tuple[int, int, int, int]  # left, top, right, bottom


def shift(box: Box, x: int, y: int) -> Box:
    return box[0] + x, box[1] + y, box[2] + x, box[3] + y


def grow(box: Box, margin: int) -> Box:
    return box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin


def around(boxes: Iterable[Box]) -> Box:
    left, top, right, bottom = zip(*boxes, strict=True)
    return min(left), min(top), max(right), max(bottom)


def size(box: Box) -> tuple[int, int]:
    return box[2] - box[0], box[3] - box[1]


def inside(inner: Box, outer: Box) -> bool:
    return around([inner, outer]) == outer


def common(a: Box, b: Box) -> Box | None:
    """The part that lies in both, if there is any."""
    left, top, right, bottom = max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])
    return (left, top, right, bottom) if left < right and top < bottom else None


def centre(box: Box) -> tuple[int, int]:
    return (box[0] + box[2]) // 2, (box[1] + box[3]) // 2


def square_at(x: int, y: int, side: int, picture: tuple[int, int]) -> Box:
    """A square round a point, moved to lie within a picture of that width and height, or else cut to it."""
    width, height = picture
    left, top = max(0, min(x - side // 2, width - side)), max(0, min(y - side // 2, height - side))
    return left, top, min(left + side, width), min(top + side, height)


def shared_axes(a: Box, b: Box) -> int:
    """2 if the boxes overlap, 1 if they share only rows or only columns."""
    share_columns = a[0] < b[2] and b[0] < a[2]
    share_rows = a[1] < b[3] and b[1] < a[3]
    return share_columns + share_rows


def overlap(a: Box, b: Box) -> bool:
    return shared_axes(a, b) == 2


def get_axis_gaps(a: Box, b: Box) -> tuple[int, int]:
    """The distance between the nearest edges along x and along y; 0 where the boxes share columns or rows."""
    return max(0, a[0] - b[2], b[0] - a[2]), max(0, a[1] - b[3], b[1] - a[3])


def gap(a: Box, b: Box) -> float:
    """The distance between the nearest edges; 0 if the boxes touch."""
    return math.hypot(*get_axis_gaps(a, b))


def step(a: Box, b: Box) -> tuple[float, float]:
    """From the centre of `a` to the centre of `b`."""
    return (b[0] + b[2] - a[0] - a[2]) / 2, (b[1] + b[3] - a[1] - a[3]) / 2
