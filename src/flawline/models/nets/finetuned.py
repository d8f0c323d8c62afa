"""A backbone that is trained with its head: the papers' networks, and the `finetune` preset."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor, nn

from flawline.models.nets import windows
from flawline.models.nets.backbone import Backbone
from flawline.models.nets.base import Net, Scanned

if TYPE_CHECKING:
    from flawline.config.task import Network
    from flawline.runtime.spec import Head


def neck(kind: str, width: int) -> tuple[nn.Module, int]:
    """The layers between backbone and class maps, and their width. A 1x1 convolution is a linear layer."""
    if kind == "mlp":
        return nn.Sequential(nn.Conv2d(width, 256, 1, bias=False), nn.BatchNorm2d(256), nn.ReLU()), 256
    if kind == "critic":  # The belt paper's section 3.3.1, sized to its Table 1.
        layers = (
            nn.Conv2d(width, 400, 3, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(400, 800, 1),
            nn.LeakyReLU(0.2),
        )
        return nn.Sequential(*layers), 800
    return nn.Identity(), width


class Member(nn.Module):
    """One backbone, with class maps for some heads."""

    def __init__(
        self, settings: Network, classes: int, channels: int, pretrained: bool, folder: Path | None
    ) -> None:
        super().__init__()
        self.backbone = Backbone(settings.backbone, channels, settings.stride, pretrained, folder)
        if pretrained:
            self.backbone.freeze(settings.frozen, channels)
        self.neck, width = neck(settings.head, self.backbone.widths[-1])
        self.dropout = nn.Dropout2d(settings.dropout)
        self.out = nn.Conv2d(width, classes, 1)
        nn.init.normal_(self.out.weight, std=0.01)

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        features = self.backbone(images)
        return self.out(self.dropout(self.neck(features[-1]))).float(), features

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.backbone.modules():  # A frozen batch norm keeps its statistics too.
            if isinstance(layer, nn.BatchNorm2d) and not layer.weight.requires_grad:
                layer.eval()
        return self


class FineTuned(Net):
    """With `separate`, each head has a backbone of its own."""

    def __init__(
        self, settings: Network, heads: Sequence[Head], channels: int, pretrained: bool, folder: Path | None
    ) -> None:
        super().__init__()
        self.sharpness = settings.sharpness
        self.sizes = [len(head.classes) for head in heads]
        self.normals = [head.normal_index for head in heads]
        shares = self.sizes if settings.separate else [sum(self.sizes)]
        members = [Member(settings, classes, channels, pretrained, folder) for classes in shares]
        self.members = nn.ModuleList(members)
        self.stride = members[0].backbone.strides[-1]

    def forward(self, images: Tensor) -> list[Tensor]:
        """Logits [B, K] for each head, over the whole of each image."""
        return [logits.flatten(1) for logits in self.scan(images, None).logits]

    def scan(self, images: Tensor, window: int | None) -> Scanned:
        images = windows.whole_cells(images, self.stride) if window else images
        outputs = [member(images) for member in self.members]
        raw = torch.cat([output[0] for output in outputs], 1).split(self.sizes, 1)
        maps = [windows.relative(each, normal) for each, normal in zip(raw, self.normals, strict=True)]
        logits = [self._pool(each, normal, window) for each, normal in zip(maps, self.normals, strict=True)]
        return Scanned(logits, maps, embedding(outputs[0][1]))

    def _pool(self, maps: Tensor, normal: int | None, window: int | None) -> Tensor:
        """A head with a normal class takes a soft maximum, so that a thin tear is not averaged away."""
        if normal is None or not self.sharpness:
            return windows.mean(maps, window)
        return windows.mean((maps * self.sharpness).clamp(-60, 60).exp(), window).log() / self.sharpness


def embedding(features: list[Tensor]) -> Tensor:
    """[B, D]: the mean of each channel, at every level."""
    return torch.cat([level.float().mean((2, 3)) for level in features], 1)
