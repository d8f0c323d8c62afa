"""Filters on images [B, C, H, W], each many times faster on a CPU than torch's own."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class _BoxSum(torch.autograd.Function):
    """Shifted copies, added. The sum is its own transpose, which spares autograd a pass for each copy."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, reach: int) -> Tensor:
        ctx.reach, total = reach, F.pad(images, [reach] * 4)
        for axis in (2, 3):
            first, second, *rest = (total.narrow(axis, i, images.shape[axis]) for i in range(2 * reach + 1))
            total = functools.reduce(Tensor.add_, rest, first + second)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return _BoxSum.apply(grad, ctx.reach), None


def box_blur(images: Tensor, reach: int) -> Tensor:
    """The mean of the pixels within `reach`, of those inside the image."""
    counts = _BoxSum.apply(torch.ones(1, 1, *images.shape[2:], device=images.device), reach)
    return _BoxSum.apply(images.float(), reach) / counts


def enlarge(coarse: Tensor, size: int) -> Tensor:
    """Bicubic interpolation of square images, as two matrix products."""
    knots = coarse.shape[-1]
    basis = torch.eye(knots, device=coarse.device)[None, None]
    with torch.autocast(coarse.device.type, enabled=False):  # bfloat16 would round away a grey level.
        weights = F.interpolate(basis, (size, knots), mode="bicubic")[0, 0]
        return weights @ coarse.float() @ weights.T


def affine_grid(theta: Tensor, height: int, width: int) -> Tensor:
    """[B, H, W, 2] for `grid_sample` from maps [B, 2, 3], with corners not aligned."""
    y, x = ((2 * torch.arange(side, device=theta.device) + 1) / side - 1 for side in (height, width))
    across, down, offset = theta[..., None, None].unbind(2)
    return (across * x + (down * y[:, None] + offset)).movedim(1, 3)
