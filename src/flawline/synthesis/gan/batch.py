"""Source images beside target images of the same classes, and what is made of such a batch."""

from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor

from flawline.support.errors import FlawlineError
from flawline.synthesis.gan.augment import crop
from flawline.synthesis.gan.domain import Domain, pick, pick_or_any, uniform
from flawline.synthesis.gan.losses import widen
from flawline.synthesis.gan.pasting import (
    cut_out,
    depth_on,
    paste,
    polarity,
    ridges,
    transplant,
    without_grain,
)
from flawline.synthesis.gan.step import CycleGAN


@dataclass(frozen=True)
class Batch:
    """Images are float [B, C, S, S] in 0..1, masks float [B, 1, S, S], and flags bool [B, 1, 1, 1]."""

    labels: Tensor
    source: Tensor
    masks: Tensor  # The source's. All ones if it has none.
    lacking: Tensor  # The source has no image of this class.
    real: Tensor
    evidence: Tensor  # The `ridges` of each real image: only those of its defect, if that is marked.
    backdrops: Tensor  # The target images to lay defects on.
    blind: Tensor  # There is no real defect to learn from in this row, only its backdrop.


@dataclass(frozen=True)
class Defects:
    images: Tensor
    masks: Tensor


def match(source: Domain, rows: Tensor, real: Tensor, labels: Tensor) -> Batch:
    """These source rows, beside real images. A row is -1 where the source lacks the class."""
    found = rows >= 0
    images, masks = torch.zeros_like(real), torch.full_like(real[:, :1], source.masks is None)
    images[found] = source.pixels(rows[found], real.device)
    if source.masks is not None:
        masks[found] = source.masks[rows[found], None].to(masks)
    lacking = _flags(~found, real)
    return Batch(
        labels.to(real.device), images, masks, lacking, real, ridges(real), real, torch.zeros_like(lacking)
    )


def draw(
    source: Domain, rows: Tensor, target: Domain, labels: Tensor, rng: torch.Generator, device: torch.device
) -> Batch:
    """A batch for these source rows, with real images and backdrops from the target."""
    chosen = pick_or_any(target.labels, labels, rng)
    batch = match(source, rows, target.pixels(chosen, device), labels)
    evidence, backdrops = batch.evidence, batch.real
    if target.masks is not None:
        marked = target.masks[chosen, None].to(device)
        evidence = evidence * (marked | ~marked.any((2, 3), keepdim=True))
    # With no sound tiles, the one backdrop that keeps the label true is a tile of the same class.
    if target.has_sound:
        sound = target.pixels(
            pick(target.labels, torch.full_like(labels, cast(int, target.normal)), rng), device
        )
        backdrops = torch.where(batch.lacking, batch.real, sound)
    return replace(
        batch,
        evidence=evidence,
        backdrops=backdrops,
        blind=_flags(target.labels[chosen] != labels, backdrops),
    )


def _flags(rows: Tensor, like: Tensor) -> Tensor:
    return rows.view(-1, 1, 1, 1).to(like.device)


def pasted(batch: Batch, backdrops: Tensor, rng: torch.Generator) -> Defects:
    """Each defect is dark or bright as the real one beside it is. With none beside it, it is either."""
    marks, masks = cut_out(batch.source, batch.masks, rng)
    either = polarity(uniform(marks, -1, 1, rng))
    sign = torch.where(batch.blind, either, polarity(batch.evidence))
    images = paste(marks * sign * depth_on(batch.backdrops, rng), backdrops)
    unmarked = batch.masks.bool().all((2, 3), keepdim=True)  # Then the defect may still be anywhere.
    return Defects(images, torch.where(unmarked, batch.masks, masks))


def inputs_of(gan: CycleGAN, batch: Batch, rng: torch.Generator) -> Defects:
    """What the generator is given. Where the source lacks the class, the real image goes round the cycle."""
    inputs = Defects(batch.source.clone(), batch.masks)
    if gan.settings.paste:
        inputs = pasted(batch, without_grain(batch.backdrops, rng), rng)
    if (rows := batch.lacking.flatten()).any():
        inputs.images[rows] = gan.translate(batch.real[rows], batch.labels[rows], "source")
    return inputs


def translate(gan: CycleGAN, batch: Batch, inputs: Defects) -> Tensor:
    """With `paste`, only the defect is taken from the generator, and all around it is the real backdrop."""
    images = gan.translate(inputs.images, batch.labels, "target")
    if not gan.settings.paste:
        return images
    return transplant(batch.backdrops, images - batch.backdrops, inputs.masks)


def learn(gan: CycleGAN, batch: Batch, inputs: Defects, rng: torch.Generator) -> dict[str, float]:
    """One training step, on crops if the settings say so."""
    images, masks, backdrops, real = inputs.images, inputs.masks, batch.backdrops, batch.real
    if side := gan.settings.crop:
        # A crop has its tile's label only if it holds the defect. At the edge, it holds some surface too.
        edges = widen(masks, 1) - masks
        layers = crop(torch.cat([images, masks, backdrops], 1), edges, side, rng)
        images, masks, backdrops = layers.split([real.shape[1], 1, real.shape[1]], 1)
        real = crop(real, batch.evidence.abs(), side, rng)
    shape = gan.settings.discriminator
    # Each level halves the image, and a norm needs more than one pixel.
    if real.shape[-1] < (least := 2 ** (shape.levels + shape.norm)):
        raise FlawlineError(
            f"The translator's discriminators need {least} px, and get {real.shape[-1]}. "
            "Use larger tiles or translate.gan.crop, or fewer translate.gan.discriminator.levels."
        )
    # Beside a sound surface the defect itself would give the fake away, and the generator would learn
    # to erase it. So it is hidden from the discriminators, and they judge the surface around it.
    hidden = masks * batch.blind if batch.blind.any() else None
    real = torch.where(batch.blind, backdrops, real)
    return gan.step({"source": images, "target": real}, batch.labels, masks, rng, hidden)
