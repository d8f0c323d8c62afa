"""Peaks and connected patches of a map of cells. In NumPy alone, which is all that a line-side PC has."""

import functools

import numpy as np

PEAK_REACH = 4  # A peak is the highest cell within this many cells each way.


@functools.lru_cache(16)
def cells_of(shape: tuple[int, ...]) -> np.ndarray:
    """[h * w, 2]: the row and column of every cell of a map. Callers share it, and must not change it."""
    return np.argwhere(np.ones(shape))


def peaks_of(evidence: np.ndarray) -> np.ndarray:
    """[N, 2]: the row and column of each peak of a map [h, w]. The highest cell is always one."""
    height, width = evidence.shape
    shifts = range(2 * PEAK_REACH + 1)
    padded = np.pad(evidence, PEAK_REACH, constant_values=-np.inf)
    highest_down = functools.reduce(np.maximum, (padded[shift : shift + height] for shift in shifts))
    highest = functools.reduce(np.maximum, (highest_down[:, shift : shift + width] for shift in shifts))
    return np.argwhere(evidence >= highest)


def patches_of(marked: np.ndarray) -> np.ndarray:
    """Number the patches of a bool map [h, w] from 1, with 0 elsewhere. Cells touch at corners too."""
    # Work on the runs along each row, which are far fewer than the cells.
    rows, edges = np.nonzero(np.diff(marked, axis=1, prepend=False, append=False))
    runs = list(zip(rows[::2].tolist(), edges[::2].tolist(), edges[1::2].tolist(), strict=True))
    parents = list(range(len(runs)))

    def root(run: int) -> int:
        while parents[run] != run:
            parents[run] = run = parents[parents[run]]
        return run

    above = 0  # The first run that can still touch the present one.
    for run, (row, start, end) in enumerate(runs):
        while (runs[above][0], runs[above][2]) < (row - 1, start):
            above += 1
        for other in range(above, run):
            if runs[other][0] == row or runs[other][1] > end:
                break
            parents[root(run)] = root(other)

    numbers = np.zeros(marked.shape, np.int32)
    for run, (row, start, end) in enumerate(runs):
        numbers[row, start:end] = root(run) + 1
    return numbers
