"""Making the pretrained backbone narrower, and so quicker.

ImageNet shows a thousand kinds of thing. On pictures of plain surfaces, many channels are nearly a weighted sum
of the others. Those are dropped, and the next layer reads that sum in their place. Training mends the rest.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flawline.models.nets.backbone import Backbone
from flawline.support.device import generator

PRUNABLE = "mobilenetv4_conv_small"
# The channels that a layer keeps. All are multiples of 16, which is how many ONNX Runtime computes at once.
ALWAYS = {"conv_stem": 16}  # of 32. This layer's output is by far the largest.
NARROW = ALWAYS | {
    "blocks_0.0.conv": 16,  # of 32
    "blocks_0.1.conv": 16,  # of 32
    "blocks_1.0.conv": 48,  # of 96
    "blocks_1.1.conv": 32,  # of 64
    "blocks_2.0.pw_exp.conv": 96,  # of 192
    **{f"blocks_2.{block}.pw_exp.conv": 64 for block in (1, 2, 3, 4)},  # of 192
    "blocks_2.5.pw_exp.conv": 96,  # of 384
}
RIDGE = 1e-4  # Of the mean variance. It keeps the sums' weights small where two kept channels are alike.


class Link(NamedTuple):
    """The way of some channels through the network."""

    makers: list[nn.Conv2d]  # The layer that gives them, and any depthwise ones that filter each alone.
    reader: nn.Conv2d  # The next layer that mixes them.
    width: int  # How many are kept.


@torch.no_grad()
def prune(backbone: Backbone, widths: dict[str, int], channels: int, pretrained: bool) -> None:
    """Narrow a backbone whose norms are folded. Random weights have nothing to keep, and only take the shape."""
    surfaces = _surfaces(channels)
    for link in _links(backbone, widths):
        if pretrained:
            kept = _rewire(link, _inputs_of(link.reader, backbone, surfaces))
        else:
            kept = torch.arange(link.width)
            link.reader.weight = nn.Parameter(link.reader.weight[:, kept])
        for conv in link.makers:
            conv.weight = nn.Parameter(conv.weight[kept])
            conv.bias = nn.Parameter(conv.get_parameter("bias")[kept])
            conv.out_channels = link.width
        for depthwise in link.makers[1:]:
            depthwise.in_channels = depthwise.groups = link.width
        link.reader.in_channels = link.width
    backbone.widths = [level.shape[1] for level in backbone(surfaces[:1])]


def _links(backbone: Backbone, widths: dict[str, int]) -> Iterator[Link]:
    convs = {name: layer for name, layer in backbone.body.named_modules() if isinstance(layer, nn.Conv2d)}
    names, layers = list(convs), list(convs.values())
    for name, width in widths.items():
        first = names.index(name)
        reader = next(index for index in range(first + 1, len(layers)) if layers[index].groups == 1)
        yield Link(layers[first:reader], layers[reader], width)


def _surfaces(channels: int, count: int = 32, side: int = 96) -> Tensor:
    """[count, C, side, side] in 0..1: grain of every size and direction, with some sharp-edged stains."""
    rng = generator("surfaces")

    def grain(planes: int) -> Tensor:
        rows, columns = (side ** torch.rand(2, generator=rng)).ceil().int().tolist()
        noise = torch.randn(1, planes, rows, columns, generator=rng)
        return F.interpolate(noise, side, mode="bicubic") * torch.rand((), generator=rng)

    def surface() -> Tensor:
        texture = grain(1) + grain(1) + grain(1) + grain(channels) / 4
        stains = (grain(1) > 0.6).float() * torch.randn((), generator=rng)
        return 0.45 + 0.1 * texture + 0.25 * stains

    return torch.cat([surface() for _ in range(count)]).clamp(0, 1)


def _inputs_of(layer: nn.Conv2d, backbone: Backbone, images: Tensor) -> Tensor:
    """[N, C]: what the layer is given at each place of each image."""
    seen: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        backbone(images)
    return seen[0].movedim(1, -1).flatten(0, 2)


def _rewire(link: Link, inputs: Tensor) -> Tensor:
    """Choose the channels to keep, and give the reader the weights that come nearest to its old output."""
    mean = inputs.mean(0)
    covariance = ((inputs - mean).T @ (inputs - mean) / len(inputs)).double()  # [C, C]
    covariance += (RIDGE * covariance.diag().mean() + 1e-12) * torch.eye(len(mean))
    weight = link.reader.weight  # [O, C, k, k]
    kept = _most_useful(covariance, weight.transpose(0, 1).flatten(1).double(), link.width)

    # By least squares, all channels = the kept ones @ sums + rest.
    sums = torch.linalg.solve(covariance[kept][:, kept], covariance[kept]).float()  # [width, C]
    rest = mean - mean[kept] @ sums
    link.reader.get_parameter("bias").add_(weight.sum((2, 3)) @ rest)
    link.reader.weight = nn.Parameter(torch.einsum("ocij,wc->owij", weight, sums).contiguous())
    return kept


def _most_useful(covariance: Tensor, uses: Tensor, count: int) -> Tensor:
    """One by one, the channel that explains most of what the reader still lacks. `uses` [C, M] are its weights."""
    unexplained = covariance.clone()
    kept: list[int] = []
    for _ in range(count):
        gains = (unexplained @ uses).square().sum(1) / unexplained.diag().clamp(min=1e-15)
        gains[kept] = -1
        best = int(gains.argmax())
        kept.append(best)
        unexplained -= torch.outer(unexplained[best], unexplained[best]) / unexplained[best, best]
    return torch.tensor(sorted(kept))
