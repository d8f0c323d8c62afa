"""What every network offers to scoring and export."""

from typing import NamedTuple

from torch import Tensor, nn


class Scanned(NamedTuple):
    # For each head, [B, K, rows, columns] of windows. A detector's windows are its cells.
    logits: list[Tensor]
    maps: list[Tensor]  # For each head, [B, K, h, w] of cells.
    embedding: Tensor  # [B, D]


class Net(nn.Module):
    """`forward` takes a batch of the network's own course of training. `scan` takes images."""

    stride: int  # Pixels to a cell.
    reach = 0  # Pixels on each side that a detector's cell depends on.

    def scan(self, images: Tensor, window: int | None) -> Scanned:
        """Images [B, C, H, W] in 0..1, of any size. A `window` of None is the whole image."""
        raise NotImplementedError


def log_sum_exp(logits: Tensor) -> Tensor:
    """Over the classes: [B, K, h, w] to [B, 1, h, w]. ONNX Runtime's own takes five times as long."""
    highest = logits.amax(1, keepdim=True)  # Taken off first, so that nothing overflows.
    return highest + (logits - highest).exp().sum(1, keepdim=True).log()


def to_unit(pixels: Tensor) -> Tensor:
    """uint8 [B, H, W, C] to float [B, C, H, W] in 0..1, which leaves it channels-last."""
    return pixels.permute(0, 3, 1, 2).float() / 255
