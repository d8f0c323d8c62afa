"""What a network makes of one page, from its answers for the pieces. No threshold is applied yet."""

import math
from typing import NamedTuple

import numpy as np

from flawline.runtime.cells import cells_of, peaks_of
from flawline.runtime.decision import Places, evidence_of
from flawline.runtime.pieces import Layout, hop
from flawline.runtime.spec import Head

SILENT = -100.0  # A defect's logit outside the region of interest: far below any threshold.
# The log-probability of a class, given a defect, from which a cell clearly shows that class. At even odds, the
# ends of plain cracks would count as tears.
CLEAR_CLASS = math.log(0.75)


class Answer(NamedTuple):
    """A network's raw outputs for one piece."""

    windows: list[np.ndarray]  # For each head, logits [K, rows, columns]. A detector has none.
    maps: list[np.ndarray]  # For each head, logits [K, h, w] of cells.
    distance: float  # From the training images.


class Reading(NamedTuple):
    places: list[Places]  # For each head.
    positions: np.ndarray  # [N, 2]: the row and column of each place, among the windows or the cells.
    maps: list[np.ndarray]
    distance: float


def read_page(
    answers: list[Answer],
    shape: tuple[int, ...],
    layout: Layout,
    heads: list[Head],
    inside: np.ndarray | None = None,
) -> Reading:
    """`answers` are for `layout.cut` of a page of `shape`. Only its pixels that are `inside` a mask can count."""
    maps = [layout.join_cells([each.maps[index] for each in answers], shape) for index in range(len(heads))]
    distance = sum(float(each.distance) for each in answers) / len(answers)
    searched = _cells_inside(inside, maps[0].shape[1:], layout.stride)
    if inside is not None:
        maps = [_sound_outside(logits, searched, head) for logits, head in zip(maps, heads, strict=True)]
    if layout.reach is not None:
        positions = find_candidates(maps[0], heads[0])
        positions = positions[searched[tuple(positions.T)]]
        logits = maps[0][:, positions[:, 0], positions[:, 1]].T
        return Reading([Places(logits, int(searched.sum()))], positions, maps, distance)
    windows = [
        layout.join_windows([each.windows[index] for each in answers], shape) for index in range(len(heads))
    ]
    positions = cells_of(windows[0].shape[1:])
    if inside is not None and layout.window:
        side = layout.window
        positions = positions[
            [searched[row:, column:][:side, :side].any() for row, column in positions * hop(side)]
        ]
    places = [Places(logits[:, positions[:, 0], positions[:, 1]].T, len(positions)) for logits in windows]
    return Reading(places, positions, maps, distance)


def find_candidates(logits: np.ndarray, head: Head) -> np.ndarray:
    """[N, 2]: the cells of a detector's map [K, h, w] that are judged.

    They are the peaks of the evidence. So that a stronger, lesser defect nearby cannot suppress a worse one, each
    class but the least also has its peaks among the cells that clearly show it.
    """
    evidence = evidence_of(logits, head.normal_index, axis=0)
    positions = [peaks_of(evidence)]
    for name in head.severity[:-1]:
        is_clear = logits[head.classes.index(name)] - logits[head.normal_index] >= evidence + CLEAR_CLASS
        if is_clear.any():
            peaks = peaks_of(np.where(is_clear, evidence, -np.inf))
            positions.append(peaks[is_clear[tuple(peaks.T)]])
    return np.unique(np.concatenate(positions), axis=0)


def _cells_inside(inside: np.ndarray | None, shape: tuple[int, ...], stride: int) -> np.ndarray:
    """bool, of a map's `shape`: the cells that lie at least half inside, or in a thin mask, furthest inside."""
    if inside is None:
        return np.ones(shape, bool)
    # The last cells may reach past the image, where the mask is taken to carry on.
    rows, columns = shape
    lacking = [
        (0, max(0, cells * stride - pixels)) for cells, pixels in zip(shape, inside.shape, strict=True)
    ]
    covered = np.pad(inside, lacking, "edge")[: rows * stride, : columns * stride]
    counts = covered.reshape(rows, stride, -1).sum(1).reshape(rows, columns, stride).sum(2)
    return counts >= min(stride * stride / 2, counts.max())


def _sound_outside(logits: np.ndarray, searched: np.ndarray, head: Head) -> np.ndarray:
    """A map [K, h, w] whose other cells are surely of the normal class."""
    if not head.normal:
        return logits
    sound = np.where(np.arange(len(logits)) == head.normal_index, 0, SILENT).astype(logits.dtype)
    return np.where(searched, logits, sound[:, None, None])
