"""The label-conditioned discriminator."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

from torch import Tensor, nn

from flawline.synthesis.filters import box_blur
from flawline.synthesis.gan.generator import activated

if TYPE_CHECKING:
    from flawline.config.translator import DiscriminatorShape


class Discriminator(nn.Module):
    """Images [B, C, H, W] in 0..1 and labels [B] to scores [B, N]: high for a real image of that label.

    N is 1 as in the paper or, with `patches`, the number of places in the image that are judged.
    """

    def __init__(self, shape: DiscriminatorShape, classes: int, channels: int, patches: bool = False) -> None:
        super().__init__()
        self.sharpen, self.patches = shape.sharpen, patches
        widths = [shape.width * min(2**level, 8) for level in range(shape.levels)]
        self.body = nn.Sequential(
            activated(nn.Conv2d(channels, shape.width, 4, 2, 1), norm=False),
            *(activated(nn.Conv2d(a, b, 4, 2, 1), shape.norm) for a, b in pairwise(widths)),
        )
        self.score = nn.Linear(widths[-1], 1)
        self.embedding = nn.Embedding(classes, widths[-1])
        nn.init.normal_(self.embedding.weight, std=0.02)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        if self.sharpen:
            images = images + self.sharpen * (images - box_blur(images, 2))
        features = self.body(images * 2 - 1).flatten(2).mT.float()  # [B, places, width]
        if not self.patches:
            features = features.mean(1, keepdim=True)
        # The label enters by projection (Miyato and Koyama, 2018).
        return self.score(features)[..., 0] + (features * self.embedding(labels)[:, None]).sum(2)
