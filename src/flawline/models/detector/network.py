"""The detector: a map of each defect class, in one pass over an image of any size."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flawline.models.detector.lighting import COARSE, bring_out_detail, local_mean, shade_of
from flawline.models.detector.novelty import Novelty
from flawline.models.nets import pruning
from flawline.models.nets.backbone import Backbone
from flawline.models.nets.base import log_sum_exp
from flawline.models.nets.convolutions import speed_up
from flawline.models.nets.folding import fold_norms
from flawline.support.errors import FlawlineError

if TYPE_CHECKING:
    from flawline.config.detector import Detector

STRIDE = 8  # Pixels along the side of a cell of the maps.
WIDTH, NARROW_WIDTH = 64, 32  # Channels in the head.
BORDER_DOUBT = 4.0  # Evidence that a cell would lose if all its surroundings lay outside the image.


class DetectorNet(nn.Module):
    stride = STRIDE
    reach = 256  # Pixels on each side that a cell depends on, with the default backbone.

    def __init__(
        self, settings: Detector, classes: int, channels: int, pretrained: bool, folder: Path | None
    ) -> None:
        super().__init__()
        self.backbone = _folded_backbone(settings, channels, pretrained, folder)
        fine, middle, coarse = self.backbone.widths
        width = NARROW_WIDTH if settings.narrow else WIDTH
        self.from_fine = nn.Conv2d(fine, width, 1)
        self.from_middle = nn.Conv2d(middle, width, 1)
        self.from_coarse = nn.Conv2d(coarse, width, 1)
        self.context = Context(coarse, channels, width)
        self.mix, self.refine = _separable(width), _separable(width)
        self.out = nn.Conv2d(width, 1 + classes, 1)
        self.novelty = Novelty(coarse)
        nn.init.constant_(self.out.get_parameter("bias")[:1], -3)  # Most cells are sound.
        speed_up(self)

    def forward(self, images: Tensor) -> Tensor:
        """[B, 1 + K, h, w]: the log-odds of any defect, then the logits of which class it would be."""
        return self._run(images)[0]

    def maps(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The log-odds [B, K, h, w] of each class against sound, and an embedding [B, D] of each image."""
        outputs, levels = self._run(images)
        own, votes = outputs[:, :1], outputs[:, 1:]
        # Half of a cell's evidence is its neighbourhood's, which moves the peak to the middle of a defect.
        evidence = (own + F.avg_pool2d(own, 3, 1, 1, count_include_pad=False)) / 2
        novelty = F.interpolate(self.novelty(levels[-1]).float(), scale_factor=2, mode="bilinear")
        evidence = evidence + _corner(novelty, *own.shape[2:])
        # At the border the network sees only part of a mark, and most of its false alarms lie there.
        evidence = evidence - BORDER_DOUBT * _share_outside(evidence)
        logits = evidence + votes - log_sum_exp(votes)
        means = [level.float().mean((2, 3), keepdim=True).flatten(1) for level in levels]
        return logits, torch.cat(means, 1)

    def deepest(self, images: Tensor) -> Tensor:
        """The features [B, D, h / 2, w / 2] that novelty is judged by."""
        return self._run(images)[1][-1]

    def _run(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        height, width = images.shape[2:]
        images = _whole_cells(images)
        shade = shade_of(images)
        detailed = bring_out_detail(images, shade).contiguous(memory_format=torch.channels_last)
        fine, middle, coarse = self.backbone(detailed)
        wide = self.from_coarse(coarse) + self.context(coarse, shade)
        # A maximum keeps a speck that a mean would dilute.
        cells = self.from_fine(F.max_pool2d(fine, 2)) + self.from_middle(middle)
        cells = self.mix(F.relu(cells + F.interpolate(wide, scale_factor=2)))
        outputs = self.out(cells + self.refine(cells)).float()
        rows, columns = (height + STRIDE - 1) // STRIDE, (width + STRIDE - 1) // STRIDE
        return _corner(outputs, rows, columns), [fine, middle, coarse]


class Context(nn.Module):
    """What lies round each coarse cell, within 80 and 144 px, and how light the cell is."""

    def __init__(self, features: int, channels: int, width: int) -> None:
        super().__init__()
        narrow = width // 2
        self.narrow = nn.Conv2d(features, narrow, 1)
        self.join = nn.Sequential(
            nn.Conv2d(4 * narrow + channels, width, 1), nn.ReLU(), nn.Conv2d(width, width, 1)
        )

    def forward(self, coarse: Tensor, shade: Tensor) -> Tensor:
        features = F.relu(self.narrow(coarse))
        mean, peak = local_mean(features), _local_peak(features)
        level = ((shade - 0.45) * 4).to(features.dtype)
        return self.join(torch.cat([mean, local_mean(mean), peak, _local_peak(peak), level], 1))


def _folded_backbone(settings: Detector, channels: int, pretrained: bool, folder: Path | None) -> Backbone:
    """Without batch norms a step is quicker, and a crop's result does not depend on the rest of its batch."""
    backbone = Backbone(settings.backbone, channels, COARSE, pretrained, folder).eval()
    if list(backbone.strides) != [4, STRIDE, COARSE]:
        raise FlawlineError(
            f"The detector needs features at strides 4, 8 and 16, which {settings.backbone} does not have."
        )
    fold_norms(backbone, torch.zeros(1, channels, 64, 64))
    if settings.backbone.partition(".")[0] == pruning.PRUNABLE:
        pruning.prune(backbone, pruning.NARROW if settings.narrow else pruning.ALWAYS, channels, pretrained)
    backbone.requires_grad_(True)
    if pretrained:
        backbone.freeze(settings.frozen, channels)
    return backbone.train()


def _separable(width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(width, width, 3, padding=1, groups=width), nn.Conv2d(width, width, 1), nn.ReLU()
    )


def _whole_cells(images: Tensor) -> Tensor:
    """Repeat the last row and column out to whole coarse cells. Training crops overhang in the same way."""
    down, across = ((side + COARSE - 1) // COARSE * COARSE - side for side in images.shape[2:])
    return F.pad(images, (0, across, 0, down), "replicate")


def _corner(maps: Tensor, rows: int, columns: int) -> Tensor:
    """As a slice, which the exporter cannot always prove to have this size."""
    return maps.narrow(2, 0, rows).narrow(3, 0, columns)


def _share_outside(cells: Tensor) -> Tensor:
    """[1, 1, h, w]: of the 5 x 5 cells round each cell, the share that lies outside the map."""
    down, across = cells.new_ones(1, 1, cells.shape[2], 1), cells.new_ones(1, 1, 1, cells.shape[3])
    # Pooling counts what is outside as zero.
    return 1 - F.avg_pool2d(down, (5, 1), 1, (2, 0)) * F.avg_pool2d(across, (1, 5), 1, (0, 2))


def _local_peak(maps: Tensor) -> Tensor:
    return F.max_pool2d(maps, 5, 1, 2)
