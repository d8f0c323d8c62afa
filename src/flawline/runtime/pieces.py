"""Cutting a large frame into overlapping pieces, and joining the answers. This bounds memory.

Scoring and `predict` both go through here, so a held-out score is that of the shipped model.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

if TYPE_CHECKING:  # The networks import this module, and must not need pydantic.
    from flawline.runtime.geometry import Geometry

LONGEST = 1152  # Working pixels a side of a classifier's piece, which then stays in the processor's cache.
LONGEST_DETECTED = 2304  # A detector's pieces overlap by more, so they are larger.
ALIGNMENT = 128  # A detector's pieces start at multiples of this, so that its coarsest cells line up.


def hop(window: int) -> int:
    """Cells between neighbouring windows: half a tile, so a defect on a seam is whole in one of them."""
    return max(1, window // 2)


class Span(NamedTuple):
    """One piece, along one side of an image."""

    pixels: slice  # What the network is given.
    cells: slice  # The part of its map that no other piece answers for.


@dataclass(frozen=True)
class Layout:
    """Where a model looks. With neither `window` nor `reach`, it judges an image whole."""

    stride: int  # Working pixels to a cell.
    window: int | None = None  # A `tiles` model: the side of a tile, in cells.
    reach: int | None = None  # A detector: the pixels on each side that a cell depends on.

    @classmethod
    def of(cls, geometry: "Geometry", stride: int, reach: int) -> Self:
        if geometry.mode == "tiles":
            return cls(stride, window=math.ceil(geometry.size[0] / stride))
        return cls(stride, reach=reach if geometry.mode == "detector" else None)

    def cut(self, pixels: np.ndarray) -> list[np.ndarray]:
        """The pieces of an image [H, W, C], row by row."""
        rows, columns = self._spans(pixels.shape[0]), self._spans(pixels.shape[1])
        return [pixels[row.pixels, column.pixels] for row in rows for column in columns]

    def join_cells(self, maps: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        """One map [K, h, w] from those of the pieces of an image of `shape`."""
        if len(maps) == 1:
            return maps[0]
        rows, columns, parts = self._spans(shape[0]), self._spans(shape[1]), iter(maps)
        return np.block([[next(parts)[:, row.cells, column.cells] for column in columns] for row in rows])

    def join_windows(self, windows: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        """The same for the pieces' windows [K, rows, columns], of which none is in two pieces."""
        if len(windows) == 1:
            return windows[0]
        rows, columns, parts = self._spans(shape[0]), self._spans(shape[1]), iter(windows)
        return np.block([[next(parts) for _ in columns] for _ in rows])

    def _spans(self, length: int) -> list[Span]:
        if self.window and length > LONGEST:
            return _window_spans(length, self.window, self.stride)
        if self.reach is not None and length > LONGEST_DETECTED:
            return _detector_spans(length, self.reach, self.stride)
        return [Span(slice(None), slice(None))]


def _window_spans(length: int, window: int, stride: int) -> list[Span]:
    """Pieces that start on the grid of windows, so that each window lies whole in exactly one."""
    step, side = hop(window) * stride, window * stride
    windows = max(1, math.ceil((length - side) / step) + 1)
    windows_in_a_piece = max(1, (LONGEST - side) // step + 1)
    pieces = math.ceil(windows / windows_in_a_piece)
    firsts = [windows * piece // pieces for piece in range(pieces + 1)]
    spans = []
    for first, after in pairwise(firsts):
        own_cells = None if after == windows else (after - first) * hop(window)
        spans.append(Span(slice(first * step, (after - 1) * step + side), slice(own_cells)))
    return spans


def _detector_spans(length: int, reach: int, stride: int) -> list[Span]:
    """Pieces with a margin of `reach`, so that the joined map is that of one pass over the whole."""
    margin = math.ceil(reach / ALIGNMENT) * ALIGNMENT
    pieces = math.ceil(length / (LONGEST_DETECTED - 2 * margin))
    step = math.ceil(length / pieces / ALIGNMENT) * ALIGNMENT
    spans = []
    for start in range(0, length, step):
        before = min(start, margin)
        own_cells = slice(before // stride, (before + step) // stride)
        spans.append(Span(slice(start - before, start + step + margin), own_cells))
    return spans
