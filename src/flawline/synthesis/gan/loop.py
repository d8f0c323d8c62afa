"""Train a translator on its own, before any classifier."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import torch

from flawline.support.checkpoint import Checkpoint
from flawline.support.device import generator, keep_memory
from flawline.support.errors import FlawlineError
from flawline.synthesis.gan.batch import Batch, Defects, draw, inputs_of, learn
from flawline.synthesis.gan.domain import Domain, pick, uniform
from flawline.synthesis.gan.step import CycleGAN

if TYPE_CHECKING:
    from flawline.config.translator import Translator

REUSE = 4  # Steps on the crops of one batch of tiles, which takes longer to make than a step does.


def train_translator(
    source: Domain,
    target: Domain,
    classes: int,
    settings: Translator,
    *,
    seed: int,
    device: torch.device,
    checkpoint: Checkpoint | None = None,
    on_step: Callable[[int, int, dict[str, float]], None] | None = None,
) -> CycleGAN:
    """`on_step` gets the steps done, the steps in all, and the latest losses."""
    for name, domain in ("source", source), ("target", target):
        if not len(domain.classes):
            raise FlawlineError(f"The translator has no labelled {name} images.")
    keep_memory()
    gan = CycleGAN(settings, classes, target.images.shape[1], seed, device)
    if checkpoint and (state := checkpoint.load()):
        gan.load_state_dict(state)
    tiles = functools.lru_cache(1)(functools.partial(_tiles, gan, source, target))
    total, reuse = cast(int, settings.steps), REUSE if settings.crop else 1
    while gan.steps < total:
        losses = learn(gan, *tiles(gan.steps // reuse), generator(seed, "translator", gan.steps))
        if checkpoint and (checkpoint.due() or gan.steps == total):
            checkpoint.save(gan.state_dict())
        if on_step:
            on_step(gan.steps, total, losses)
    return gan


def _tiles(gan: CycleGAN, source: Domain, target: Domain, number: int) -> tuple[Batch, Defects]:
    rng = generator(gan.seed, "tiles", number)
    labels = source.classes[torch.randint(len(source.classes), (gan.settings.batch,), generator=rng)]
    batch = draw(source, pick(source.labels, labels, rng), target, labels, rng, gan.device)
    inputs = inputs_of(gan, batch, rng)
    # A few real defects are soon learnt by heart, so half of the rows learn from the sound surface.
    if source.masks is not None and target.has_sound:
        batch = replace(batch, blind=batch.blind | (uniform(batch.real, 0, 1, rng) < 0.5))
    return batch, inputs
