"""A pool of borrowed images, made once and shared by many trainings."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from flawline.support.device import generator
from flawline.synthesis.gan.batch import Batch, draw, inputs_of, pasted, translate
from flawline.synthesis.gan.domain import Domain, pick
from flawline.synthesis.gan.losses import VISIBLE, mean_within
from flawline.synthesis.gan.step import CycleGAN

CHUNK = 4  # More would not fit a CPU's cache.
Made = tuple[Batch, Tensor]  # New images, and the batch that they came from with their masks in it.


def batches(
    source: Domain, target: Domain, labels: Tensor, device: torch.device
) -> Iterator[tuple[Batch, torch.Generator]]:
    """A source image for each label, a few at a time, with the randomness to go on. The same on every call."""
    rng = generator("pool")
    rows = pick(source.labels, labels, rng)
    for chunk in torch.arange(len(labels)).split(CHUNK):
        yield draw(source, rows[chunk], target, labels[chunk], rng, device), rng


def pastings(source: Domain, target: Domain, labels: Tensor) -> Iterator[Made]:
    for batch, rng in batches(source, target, labels, torch.device("cpu")):
        defects = pasted(batch, batch.backdrops, rng)
        yield replace(batch, masks=defects.masks), defects.images


def translations(gan: CycleGAN, source: Domain, target: Domain, labels: Tensor) -> Iterator[Made]:
    for batch, rng in batches(source, target, labels, gan.device):
        inputs = inputs_of(gan, batch, rng)
        yield replace(batch, masks=inputs.masks), translate(gan, batch, inputs)


def to_bytes(images: Tensor) -> Tensor:
    return (images * 255).round().byte().cpu().contiguous()


def gather(made: Iterable[Made], source: Domain, normal: int | None) -> Domain:
    """The images as a pool, less those whose defect cannot be seen, such as a dark one laid on black."""
    images, labels, masks = [], [], []
    for batch, new in made:
        change = mean_within(new - batch.backdrops, batch.masks).mean((1, 2, 3))
        no_defect_brought = batch.lacking.flatten() | (batch.labels == normal)
        kept = (change.abs() > VISIBLE) | no_defect_brought | (source.masks is None)
        images.append(to_bytes(new[kept]))
        labels.append(batch.labels[kept].cpu())
        masks.append(batch.masks[kept, 0].bool().cpu())
    return Domain(torch.cat(images), torch.cat(labels), None if source.masks is None else torch.cat(masks))
