"""Frames of a video in which nothing has moved. A belt that stood still for an hour would fill the sample."""

from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np

from flawline.data.pixels import Pixels
from flawline.support.frames import file_of, is_frame

CELL = 16  # Pixels of the halved frame, over which change is measured.
NOISE = 1.5  # Grey levels of change that count as none in a plain cell.
CHANGED = 0.5  # A cell has changed if its detail differs by this share of the detail that it holds.
MOST_CHANGED = 0.01  # The share of cells that may change all the same, as under a burnt-in clock.


def stopped_frames(rows: Sequence[dict[str, Any]], pixels: Pixels) -> Iterator[tuple[str, str]]:
    """The path of each frame that repeats the last one kept, and that one's. Only sound frames are dropped."""
    kept_path, kept = "", np.empty(0)
    for row in rows:
        if not is_frame(row["path"]) or row["regions"] != "[]":
            continue
        detail = _detail(pixels.view(row["digest"]))
        if file_of(row["path"]) == file_of(kept_path) and _same(detail, kept):
            yield row["path"], kept_path
        else:
            kept_path, kept = row["path"], detail


def _detail(image: np.ndarray) -> np.ndarray:
    """Halving evens out a sensor's noise, and taking off the blur evens out flickering light."""
    half = cv2.pyrDown(image[..., image.shape[2] // 2].astype(np.float32))
    return half - cv2.blur(half, (CELL + 1, CELL + 1))


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape:
        return False
    change, held = _strength(first - second), _strength(first)
    changed = change > np.maximum(NOISE, CHANGED * held)
    # On a faint surface even a moving belt stays under the noise, so the frames must also agree as a whole.
    agree = np.mean(change) < np.mean(held)
    return bool(agree and changed.mean() <= MOST_CHANGED)


def _strength(detail: np.ndarray) -> np.ndarray:
    """The root mean square in each cell."""
    grid = [max(1, side // CELL) for side in detail.shape[::-1]]
    return np.sqrt(cv2.resize(detail * detail, grid, interpolation=cv2.INTER_AREA))
