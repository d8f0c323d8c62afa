"""Where one frame of a line scan meets the next."""

import numpy as np
from PIL import Image

ROWS = 17  # on each side of a seam; enough to hold a border between JPEG blocks
ROUGHER = 1.5  # how much more the picture may change across a seam than between any two of those rows


class Seams:
    """Keeps the last rows of belt, and joins them to the next frame."""

    def __init__(self, tile: int, *, known: bool) -> None:
        """Unless frames are `known` to continue each other, each seam is judged by its pixels."""
        self._tile, self._known = tile, known
        self._tail: np.ndarray | None = None

    def interrupt(self) -> None:
        self._tail = None

    def strip(self, image: np.ndarray) -> tuple[np.ndarray, int] | None:
        """One tile's height across the seam, and its first row in `image`; None if there is no seam."""
        tail = self._tail
        if tail is None or tail.shape[1:] != image.shape[1:] or not (self._known or continues(tail, image)):
            self._tail = image[-self._tile :].copy()
            return None
        self._tail = np.concatenate([tail, image[-self._tile :]])[-self._tile :]
        below = image[: self._tile // 2]
        above = tail[len(below) - self._tile :]
        return np.concatenate([above, below]), -len(above)


def continues(above: np.ndarray, below: np.ndarray) -> bool:
    """Whether the two join without an edge. A model takes the edge between separate pictures for a tear."""
    above, below = above[-ROWS:], below[:ROWS]
    if len(above) + len(below) < 4:  # single lines are no pictures of their own
        return True
    # Averaged along the rows, so that noise does not hide a step in brightness.
    rows = Image.fromarray(np.concatenate([above, below])).convert("F").reduce((8, 1))
    changes = np.abs(np.diff(np.asarray(rows), axis=0)).mean(axis=1)  # from each row to the next
    seam = len(above) - 1
    return bool(changes[seam] <= ROUGHER * np.delete(changes, seam).max())
