"""Quicker ways on a CPU for two kinds of convolution that MobileNets are made of. The results are the same."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return F.conv2d(x, weight, None, stride, weight.shape[-1] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None]:  # type: ignore[override]
        x, weight = ctx.saved_tensors
        k, stride = weight.shape[-1], ctx.stride
        # The input's gradient is a forward convolution of the zero-stuffed gradient, kernel flipped.
        spread = torch.zeros_like(x, dtype=grad.dtype)
        spread[..., ::stride, ::stride] = grad
        to_x = F.conv2d(spread, weight.flip(2, 3).to(grad.dtype), None, 1, k // 2, groups=len(weight))
        if not ctx.needs_input_grad[1]:
            return to_x, None, None
        windows = F.pad(x.float(), [k // 2] * 4).unfold(2, k, stride).unfold(3, k, stride)
        grad = grad.float()
        taps = [(windows[..., i, j] * grad).sum((0, 2, 3)) for i in range(k) for j in range(k)]
        return to_x, torch.stack(taps, 1).view_as(weight), None


class Depthwise(nn.Conv2d):
    """If it is strided or wider than 3x3, PyTorch's own backward pass takes 40% of a whole training step."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        if x.requires_grad and x.is_cpu and self.training:
            convolved = _Convolve.apply(x, self.weight, self.stride[0])
            return (
                convolved if self.bias is None else convolved + self.bias.to(convolved.dtype)[:, None, None]
            )
        return super().forward(x)


def pointwise(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A 1x1 convolution. On one thread PyTorch avoids oneDNN for it, and takes about three times as long."""
    plain_cpu = x.is_cpu and not torch.is_autocast_enabled("cpu") and not torch.compiler.is_compiling()
    if plain_cpu and torch.backends.mkldnn.is_available():
        return torch.mkldnn_convolution(x, weight, bias, (0, 0), (1, 1), (1, 1), 1)
    return F.conv2d(x, weight, bias)


class Pointwise(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return pointwise(x, self.weight, self.bias)


def speed_up(net: nn.Module) -> None:
    """Put a quicker layer with the same weights in the place of each slow convolution."""
    for name, conv in list(net.named_modules()):
        if type(conv) is nn.Conv2d and (kind := _quicker_kind(conv)):
            side = conv.kernel_size[0]
            shape = conv.in_channels, conv.out_channels, side, conv.stride[0], side // 2
            quick = kind(*shape, groups=conv.groups, bias=False, device="meta")
            quick.weight, quick.bias = conv.weight, conv.bias
            net.set_submodule(name, quick)


def _quicker_kind(conv: nn.Conv2d) -> type[nn.Conv2d] | None:
    side = conv.kernel_size[0]
    centred = conv.kernel_size == (side, side) and conv.padding == (side // 2, side // 2)
    if not centred or conv.dilation != (1, 1) or conv.stride[0] != conv.stride[1]:
        return None
    if side == 1:
        return Pointwise if conv.stride[0] == conv.groups == 1 else None
    depthwise = conv.groups == conv.in_channels == conv.out_channels
    return Depthwise if depthwise and (side > 3 or conv.stride[0] > 1) else None
