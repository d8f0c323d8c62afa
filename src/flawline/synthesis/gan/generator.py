"""The label-conditioned generator: an encoder, residual blocks and a decoder."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flawline.synthesis.filters import box_blur, enlarge

if TYPE_CHECKING:
    from flawline.config.translator import GeneratorShape

SLOPE = 0.2


class InstanceNorm(nn.GroupNorm):
    """One group per channel; unlike InstanceNorm2d, it keeps channels-last."""

    def forward(self, features: Tensor) -> Tensor:
        if not features.is_cpu or features.is_contiguous():
            return super().forward(features)
        # The same numbers. On a CPU in channels-last, group norm would take a third of a step.
        images = features.split(1)
        return torch.cat([F.batch_norm(one, None, None, self.weight, self.bias, True) for one in images])


def normalise(width: int, norm: bool) -> nn.Module:
    return InstanceNorm(width, width) if norm else nn.Identity()


def activated(layer: nn.Conv2d | nn.ConvTranspose2d, norm: bool) -> nn.Sequential:
    # torch's default shrinks the signal at every layer, and without a norm learning starts late.
    nn.init.kaiming_normal_(layer.weight, SLOPE)
    return nn.Sequential(layer, normalise(layer.out_channels, norm), nn.LeakyReLU(SLOPE, inplace=True))


class Block(nn.Module):
    def __init__(self, width: int, norm: bool) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            activated(nn.Conv2d(width, width, 3, padding=1), norm),
            nn.Conv2d(width, width, 3, padding=1),
            normalise(width, norm),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.branch(features)


class Grain(nn.Module):
    """Two layers at full resolution, which the generator's coarse features steer. It starts at zero.

    A decoder would take thousands of steps to draw fine detail without a chequerboard.
    """

    WIDTH = 8
    GAIN = 8  # Fine detail is faint, and would be learnt late.

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, self.WIDTH, 5, padding=2)
        self.last = nn.Conv2d(self.WIDTH, channels, 3, padding=1)
        nn.init.kaiming_normal_(self.first.weight, SLOPE)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor, steering: Tensor) -> Tensor:
        detail = self.first(self.GAIN * (images - box_blur(images, 3)))
        return self.last(F.leaky_relu(detail + steering, SLOPE)).float() / 2


class Generator(nn.Module):
    """Images [B, C, S, S] in 0..1 and labels [B] to images of the same shape; a residual may overshoot."""

    def __init__(self, shape: GeneratorShape, classes: int, channels: int) -> None:
        super().__init__()
        self.shape = shape
        widths = [shape.width * 2**level for level in range(shape.levels)]
        self.stem = nn.Conv2d(channels * shape.fold**2, shape.width, shape.kernel, padding="same")
        self.embedding = nn.Embedding(classes, shape.width)
        halving = [activated(nn.Conv2d(w, 2 * w, 4, 2, 1), shape.norm) for w in widths]
        blocks = [Block(shape.width * 2**shape.levels, shape.norm) for _ in range(shape.blocks)]
        doubling = [activated(nn.ConvTranspose2d(2 * w, w, 4, 2, 1), shape.norm) for w in reversed(widths)]
        self.body = nn.Sequential(*halving, *blocks, *doubling)
        self.head = nn.Conv2d(
            shape.width, Grain.WIDTH if shape.residual else channels, shape.kernel, padding="same"
        )
        self.grain = Grain(channels) if shape.residual else None
        nn.init.normal_(self.embedding.weight, std=0.02)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        size = images.shape[-1]
        extra = -size % (self.shape.fold * 2**self.shape.levels)
        padded = F.pad(images * 2 - 1, (0, extra, 0, extra), mode="replicate")
        features = self.stem(F.pixel_unshuffle(padded, self.shape.fold))
        # The label is a constant per channel, which a norm would subtract: activate first.
        features = F.leaky_relu(features + self.embedding(labels).to(features.dtype)[..., None, None], SLOPE)
        output = self.head(self.body(features)).float()
        if self.shape.fold > 1:
            output = enlarge(output, size + extra)
        output = output[..., :size, :size]
        return images + self.grain(images, output) if self.grain else output.sigmoid()
