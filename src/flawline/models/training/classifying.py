"""The course of a classifier, for one head or many."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from flawline.models.nets.base import Net
from flawline.models.training.feeds import ImageFeed, StatisticsFeed, Validation
from flawline.models.training.loop import Course, Measures
from flawline.models.training.losses import cross_entropy, soft_targets

if TYPE_CHECKING:
    from flawline.config.task import Train
    from flawline.runtime.spec import Head


def steps_per_epoch(examples: int, settings: Train) -> int:
    fewest, most = settings.epoch_images or (examples, examples)
    return math.ceil(min(max(examples, fewest), most) / settings.batch)


class ClassifierOptimiser:
    """One of PyTorch's, with one rate for the backbone and another for the head."""

    def __init__(self, net: Net, settings: Train) -> None:
        kinds: dict[str, Any] = {
            "adamw": functools.partial(torch.optim.AdamW, fused=True),
            "adam": functools.partial(torch.optim.Adam, fused=True),
            "adagrad": torch.optim.Adagrad,
            "sgd": functools.partial(torch.optim.SGD, momentum=0.9, fused=True),
        }
        trained = {name: weight for name, weight in net.named_parameters() if weight.requires_grad}
        backbone = [weight for name, weight in trained.items() if ".backbone." in name]
        head = [weight for name, weight in trained.items() if ".backbone." not in name]
        groups = [
            {"params": backbone, "peak": settings.rate},
            {"params": head, "peak": settings.rate * settings.head_rate},
        ]
        self.inner = kinds[settings.optimiser](groups, lr=settings.rate, weight_decay=settings.weight_decay)

    def step(self, factor: float) -> None:
        for group in self.inner.param_groups:
            group["lr"] = group["peak"] * factor
        self.inner.step()
        self.inner.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return self.inner.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state)


def classifier_course(
    net: Net,
    heads: Sequence[Head],
    feed: ImageFeed | StatisticsFeed,
    settings: Train,
    validation: Validation | None = None,
) -> Course:
    smoothed = [soft_targets(head, settings.smoothing).to(feed.device) for head in heads]

    def measure(logits: list[Tensor], labels: Tensor, rows: slice) -> Measures:
        mixing = feed.mixer.measures() if feed.mixer else {}
        curves = {name: torch.tensor(value, device=feed.device) for name, value in mixing.items()}
        return _measure(smoothed, logits, labels, rows) | curves

    return Course(
        net,
        settings,
        per_epoch=steps_per_epoch(feed.size, settings),
        batch=feed.batch,
        measure=measure,
        optimiser=functools.partial(ClassifierOptimiser, net, settings),
        mixed=settings.mixed and feed.mixed,
        validate=functools.partial(_validate, net, *validation) if validation else None,
        extras={"mixer": feed.mixer} if feed.mixer else {},
    )


def _measure(targets: list[Tensor], logits: list[Tensor], labels: Tensor, rows: slice) -> Measures:
    """The loss and the accuracy, each the mean over the heads. `labels` is [B, heads], with -1 for missing."""
    # Counted over the whole batch, so that the processes' mean is what one process would get.
    known = (labels >= 0).sum(0).clamp(min=1) / (rows.step or 1)
    own = labels[rows]
    right = torch.stack([each.argmax(1) for each in logits], 1) == own
    return {
        "loss": (cross_entropy(logits, own, targets).sum(0) / known).mean(),
        "accuracy": (right.sum(0) / known).mean(),
    }


def _validate(net: Net, batches: Callable[[], Iterable[Tensor]], labels: Tensor) -> Measures:
    """Without augmentation or smoothing."""
    by_head = zip(*map(net, batches()), strict=True)
    logits = [torch.cat(parts) for parts in by_head]
    exact = [torch.eye(each.shape[1], device=each.device) for each in logits]
    return _measure(exact, logits, labels.to(logits[0].device), slice(None))
