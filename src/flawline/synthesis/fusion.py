"""Ways to mix borrowed images into the classifier's batches."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from flawline.support.errors import FlawlineError, some
from flawline.synthesis.gan import CycleGAN, Domain
from flawline.synthesis.gan.augment import flip
from flawline.synthesis.gan.batch import inputs_of, learn, match, translate
from flawline.synthesis.gan.domain import pick
from flawline.synthesis.gan.pasting import transplant

PAPER_EPOCHS = 200


def ratio(epoch: float, k: float) -> float:
    """Eq. 7: the real image's share of a fused one."""
    return 1 - math.log(epoch * 10 + k) / math.e**3


def fuse(real: Tensor, borrowed: Tensor, epoch: float, k: float) -> Tensor:
    """Eq. 8."""
    return torch.lerp(borrowed, real, ratio(epoch, k))


class Mixer(ABC):
    """Takes and returns images [B, C, S, S] in 0..1 and labels [B]. Rows labelled -1 are left alone."""

    @abstractmethod
    def __call__(
        self, images: Tensor, labels: Tensor, epoch: float, rng: torch.Generator
    ) -> tuple[Tensor, Tensor]: ...

    def measures(self) -> dict[str, float]:
        """What is worth a curve, as of the last batch."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        return None


class Blend(Mixer):
    """Fuse each image with a pool image of its class."""

    def __init__(self, pool: Domain, k: float) -> None:
        self.pool, self.k = pool, k

    def __call__(
        self, images: Tensor, labels: Tensor, epoch: float, rng: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        known = labels >= 0
        rows = pick(self.pool.labels, labels[known], rng)
        if (rows < 0).any():
            raise FlawlineError(
                f"No images of class {some(labels[known][rows < 0].unique().tolist())} to blend in. "
                "Every class must be blended, or the blend itself gives the label away."
            )
        fused = fuse(images[known], self.pool.pixels(rows, images.device), epoch, self.k)
        return images.index_put((known,), fused), labels


class Paste(Mixer):
    """Transplant a pool defect onto a `share` of the clean images, and sound surface onto the rest."""

    def __init__(self, pool: Domain, normal: int, share: float) -> None:
        if pool.masks is None or not (usable := pool.masks.any((1, 2)) & (pool.labels != normal)).any():
            raise FlawlineError("Pasting needs source images with defect masks, and there are none.")
        self.pool, self.masks, self.normal, self.share = pool, pool.masks, normal, share
        self.defects = pool.labels.where(usable, -1).cpu()
        self.classes = self.defects[self.defects >= 0].unique()

    def __call__(
        self, images: Tensor, labels: Tensor, epoch: float, rng: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        clean = labels == self.normal
        if not (count := int(clean.sum())):
            return images, labels
        kinds = self.classes[torch.randint(len(self.classes), (count,), generator=rng)]
        shapes = pick(self.defects, kinds, rng)
        kinds = kinds.where(torch.rand(count, generator=rng) < self.share, self.normal)
        rows = shapes.where(kinds != self.normal, pick(self.pool.labels, kinds, rng))
        # A pool with no clean images: the batch's own give the sound patches.
        donors = flip(images[clean].roll(1, 0), rng)
        donors[rows >= 0] = self.pool.pixels(rows[rows >= 0], images.device)
        cut = flip(torch.cat([donors, self.masks[shapes, None].to(images)], 1), rng)
        pasted = transplant(images[clean], cut[:, :-1], cut[:, -1:])
        return images.index_put((clean,), pasted), labels.index_put((clean,), kinds.to(labels.device))


class Joint(Mixer):
    """Algorithm 1: train the translator on the batch (lines 4 to 7), then fuse it for the critic (line 8)."""

    def __init__(self, gan: CycleGAN, source: Domain, k: float) -> None:
        self.gan, self.source, self.k = gan, source, k
        self.epoch = 0.0

    def __call__(
        self, images: Tensor, labels: Tensor, epoch: float, rng: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        known, self.epoch = labels >= 0, epoch
        if not known.any():
            return images, labels
        real, rows = images[known], pick(self.source.labels, labels[known], rng)
        batch = match(self.source, rows, real, labels[known])
        inputs = inputs_of(self.gan, batch, rng)
        if self.gan.steps < (self.gan.settings.steps or math.inf):
            learn(self.gan, batch, inputs, rng)
        translated = translate(self.gan, batch, inputs)
        return images.index_put((known,), fuse(real, translated, epoch, self.k)), labels

    def measures(self) -> dict[str, float]:
        losses = {f"{name}_loss": curve[-1] for name, curve in self.gan.curves.items()}
        return losses | {"fusion_ratio": ratio(self.epoch, self.k)}

    def state_dict(self) -> dict[str, Any]:
        return self.gan.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.gan.load_state_dict(state)
