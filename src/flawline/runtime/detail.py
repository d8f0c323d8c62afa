"""How much detail each part of an image shows. Whatever covers a lens is out of focus, and shows none."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

GRID_SIZE = 16
# [35, 64]: the grid cells of each strip and each square that is a quarter of the image.
_WINDOWS = np.concatenate(
    [
        sliding_window_view(np.arange(GRID_SIZE**2).reshape(GRID_SIZE, -1), shape)[::2, ::2].reshape(-1, 64)
        for shape in ((16, 4), (4, 16), (8, 8))
    ]
)


class Detail(NamedTuple):
    """The 90th percentile of the second derivative in the plainest and in the most detailed quarter of an image.

    Both are relative to the upper quartile of its grey levels, so that dim light does not change them.
    """

    lowest: float
    highest: float


def measure_detail(pixels: np.ndarray) -> Detail:
    """uint8 [H, W, C]. Means of 8 x 8 px suppress sensor noise, and a second derivative ignores smooth shading."""
    channel = Image.fromarray(pixels[:, :, pixels.shape[2] // 2])
    cells = np.asarray(channel.reduce(2).convert("F").reduce(4))
    if min(cells.shape) < 3:
        return Detail(0, 0)
    curvature = np.abs(np.diff(cells[:, 1:-1], 2, axis=0)) + np.abs(np.diff(cells[1:-1], 2, axis=1))
    grid = np.asarray(Image.fromarray(curvature).resize((GRID_SIZE, GRID_SIZE), Image.Resampling.BOX))
    by_window = np.sort(grid.ravel()[_WINDOWS])[:, round(0.9 * _WINDOWS.shape[1]) - 1]
    rank = cells.size * 3 // 4
    brightness = 1 + float(np.partition(cells.ravel(), rank)[rank])
    return Detail(float(by_window.min()) / brightness, float(by_window.max()) / brightness)
