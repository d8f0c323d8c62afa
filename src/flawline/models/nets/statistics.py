"""The default classifier: a linear head on pooled statistics of a frozen backbone's layers.

With a few dozen scenes, fine-tuning learns the scenes. This leaves the backbone alone, and trains in seconds.
"""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flawline.models.nets import windows
from flawline.models.nets.backbone import Backbone
from flawline.models.nets.base import Net, Scanned
from flawline.models.nets.convolutions import pointwise
from flawline.models.nets.folding import Folded, fold_norms
from flawline.runtime.pieces import hop
from flawline.support.errors import FlawlineError

if TYPE_CHECKING:
    from flawline.config.task import Network
    from flawline.runtime.spec import Head

EMBEDDING = 512
_running = threading.local()  # Several threads may run one backbone at once, and each keeps its own layers.


class Describer(nn.Module):
    """The mean, and with `peaks` the maximum, of each channel of every normalised layer from stride `finest` on."""

    def __init__(self, settings: Network, channels: int, pretrained: bool, folder: Path | None) -> None:
        super().__init__()
        self.backbone = Backbone(settings.backbone, channels, settings.stride, pretrained, folder)
        self.backbone.requires_grad_(False).eval()
        self.peaks, side = settings.peaks, 96
        self.widths: list[int] = []
        fold_norms(self.backbone, torch.zeros(1, channels, side, side))
        for layer in self.backbone.modules():
            if isinstance(layer, nn.BatchNorm2d | Folded):
                layer.register_forward_hook(_keep_output)
        layers = self.layers(torch.zeros(1, channels, side, side))
        if not layers or layers[-1].shape[2] * self.backbone.strides[-1] != side:
            raise FlawlineError(
                f"The statistics head needs a padded backbone with batch norms, unlike {settings.backbone}."
            )
        layers = [layer for layer in layers if side // layer.shape[2] >= settings.finest]
        self.strides = [side // layer.shape[2] for layer in layers]
        self.widths = [layer.shape[1] for layer in layers]
        self.width = sum(self.widths) * (1 + self.peaks)

    def layers(self, images: Tensor) -> list[Tensor]:
        layers = _running.layers = deque(maxlen=len(self.widths) or None)  # The finest drop out at the front.
        self.backbone(images)
        del _running.layers
        return list(layers)

    def pooled(self, layers: list[Tensor], window: int | None) -> Tensor:
        """[B, rows, columns, width], for windows of `window` cells of the last layer or for the whole image."""
        if window is None:
            pools = (torch.mean, torch.amax)[: 1 + self.peaks]
            pooled = [pool(layer, (2, 3), True) for pool in pools for layer in layers]
            return torch.cat(pooled, 1).permute(0, 2, 3, 1)
        # Overlapping windows share blocks, so each layer is read once.
        block = math.gcd(window, hop(window))
        sized = [
            (layer, block * self.strides[-1] // stride)
            for layer, stride in zip(layers, self.strides, strict=True)
        ]
        means = torch.cat([F.avg_pool2d(*each, ceil_mode=True, count_include_pad=False) for each in sized], 1)
        filled = F.avg_pool2d(F.pad(torch.ones_like(layers[-1][:1, :1]), (0, block - 1, 0, block - 1)), block)
        parts = [windows.mean(means, window // block, filled)]
        if self.peaks:
            peaks = torch.cat([F.max_pool2d(*each, ceil_mode=True) for each in sized], 1)
            parts.append(windows.peak(peaks, window // block))
        return torch.cat(parts, 1).permute(0, 2, 3, 1)

    def forward(self, images: Tensor) -> Tensor:
        """[B, width], over the whole of each image."""
        return self.pooled(self.layers(images), None).flatten(1)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


def _keep_output(_: nn.Module, __: object, output: Tensor) -> None:
    _running.layers.append(output)


class Statistics(Net):
    unit: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(
        self, settings: Network, heads: Sequence[Head], channels: int, pretrained: bool, folder: Path | None
    ) -> None:
        super().__init__()
        self.describe = Describer(settings, channels, pretrained, folder)
        self.sizes = [len(head.classes) for head in heads]
        self.normals = [head.normal_index for head in heads]
        self.stride, self.log = self.describe.strides[-1], settings.log
        self.out = nn.Linear(self.describe.width, sum(self.sizes))
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)
        for name in ("unit", "centre", "spread"):
            self.register_buffer(name, torch.ones(self.describe.width))

    def standardise(self, statistics: Tensor) -> None:
        """Fix the scales from the training images' statistics [N, width]."""
        self.unit = statistics.abs().mean(0) + 1e-2
        inputs = self.encode(statistics)
        spread = inputs.std(0, correction=0)
        # The floor keeps a channel that was silent in training from deciding anything later.
        self.centre, self.spread = inputs.mean(0), spread + 0.05 * spread.mean() + 1e-6

    def encode(self, statistics: Tensor) -> Tensor:
        """Logarithms turn a change of contrast into a shift, and tame a tile that is half black."""
        return _log(statistics / self.unit) if self.log else statistics / self.unit

    def forward(self, encoded: Tensor) -> list[Tensor]:
        """Logits [B, K] for each head, from statistics [B, width] that are already encoded."""
        return list(self._logits(encoded).split(self.sizes, 1))

    def _logits(self, encoded: Tensor) -> Tensor:
        return self.out((encoded - self.centre) / self.spread)

    def embed(self, statistics: Tensor) -> Tensor:
        """An even choice of the coarsest layers' means: few enough to estimate their covariance."""
        widths, means = self.describe.widths, sum(self.describe.widths)
        finer = sum(widths[: self.describe.strides.index(self.stride)])
        chosen = slice(finer, means, math.ceil((means - finer) / EMBEDDING))
        return _log(statistics[..., chosen] / self.unit[chosen])

    def scan(self, images: Tensor, window: int | None) -> Scanned:
        layers = self.describe.layers(windows.whole_cells(images, self.stride) if window else images)
        statistics = self.describe.pooled(layers, window)
        logits = self._logits(self.encode(statistics)).permute(0, 3, 1, 2)
        # The map is a first-order account of the head: it says where the evidence is, and the logits how much.
        maps = self._maps(layers)
        maps = maps + (windows.mean(logits, None) - windows.mean(maps, None))
        relative = [
            windows.relative(*each) for each in zip(maps.split(self.sizes, 1), self.normals, strict=True)
        ]
        return Scanned(list(logits.split(self.sizes, 1)), relative, self.embed(statistics).mean((1, 2)))

    def _maps(self, layers: list[Tensor]) -> Tensor:
        """[B, K, h, w]: each cell's pull on the logits."""
        weights = self.out.weight / (self.unit * self.spread)  # [K, width], for statistics as they come.
        # A channel's mean and its peak both rise with a cell's value, so their weights add.
        weights = weights.unflatten(1, (1 + self.describe.peaks, -1)).sum(1)
        by_stride: dict[int, Tensor] = {}
        for layer, stride, weight in zip(
            layers, self.describe.strides, weights.split(self.describe.widths, 1), strict=True
        ):
            part = pointwise(layer, weight[..., None, None].contiguous())
            by_stride[stride] = by_stride[stride] + part if stride in by_stride else part
        total = by_stride.pop(self.stride)
        for stride, part in by_stride.items():
            total = total + F.avg_pool2d(part, self.stride // stride, ceil_mode=True)
        return total


def _log(ratio: Tensor) -> Tensor:
    return ratio.sign() * (10 * ratio.abs()).log1p()
