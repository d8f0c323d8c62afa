"""Pooling maps [B, C, h, w] of cells into windows [B, C, rows, columns]. A `window` of None is the whole map."""

import torch
import torch.nn.functional as F
from torch import Tensor

from flawline.runtime.pieces import hop


def whole_cells(images: Tensor, stride: int) -> Tensor:
    """Mirror [B, C, H, W] out to a multiple of the stride.

    At any other size, strided convolutions meet their zero padding on the far side too. No training tile
    shows that, and the head takes the edge for damage.
    """
    down, across = ((side + stride - 1) // stride * stride - side for side in images.shape[2:])
    return F.pad(images, (0, across, 0, down), "reflect")  # type: ignore[arg-type]


def mean(maps: Tensor, window: int | None, weights: Tensor | None = None) -> Tensor:
    if window is None:
        return maps.mean((2, 3), keepdim=True)
    weights = torch.ones_like(maps[:, :1]) if weights is None else weights
    sums, counts = (
        F.avg_pool2d(_padded(each, window, 0), window, hop(window)) for each in (maps * weights, weights)
    )
    return sums / counts


def peak(maps: Tensor, window: int) -> Tensor:
    return F.max_pool2d(_padded(maps, window, -1e4), window, hop(window))


def _padded(maps: Tensor, window: int, value: float) -> Tensor:
    """So that the last windows reach the edges, and a map smaller than a window still has one."""
    down, across = (torch.sym_max(hop(window) - 1, window - side) for side in maps.shape[2:])
    return F.pad(maps, (0, across, 0, down), value=value)  # type: ignore[arg-type]


def relative(maps: Tensor, normal: int | None) -> Tensor:
    """Logits measured against the normal class: evidence of damage, and never of its absence."""
    return maps if normal is None else maps - maps[:, normal : normal + 1]
