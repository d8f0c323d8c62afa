"""The one training loop. What differs between the kinds of model comes to it as a `Course`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor

from flawline.models.nets.base import Net
from flawline.models.training import cluster
from flawline.support.checkpoint import Checkpoint
from flawline.support.device import autocast, pick_device, seed_globally
from flawline.support.errors import FlawlineError

if TYPE_CHECKING:
    from flawline.config.task import Train

Epoch = dict[str, float]
OnStep = Callable[[int, int, Epoch | None], None]  # Steps done, steps in all, and an epoch that just ended.
Measures = dict[str, Tensor]  # Scalars by name. Training lowers the one called "loss".


class Optimiser(Protocol):
    def step(self, factor: float) -> None:
        """Apply the gradients at `factor` times the full learning rate, and clear them."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@dataclass(frozen=True)
class Course:
    net: Net
    settings: Train
    per_epoch: int  # steps
    batch: Callable[
        [int, int], tuple[Tensor, Tensor]
    ]  # The step and the steps in all, to inputs and targets.
    # The network's outputs for some rows of a batch, the whole batch's targets, and those rows.
    measure: Callable[[Any, Tensor, slice], Measures]
    optimiser: Callable[[], Optimiser]  # Called once the network is on its device.
    mixed: bool  # Whether bfloat16 is worth using.
    validate: Callable[[], Measures] | None = None
    finish: Callable[[], None] = lambda: None  # What is fitted once the weights are final.
    extras: dict[str, Any] = field(default_factory=dict)  # What else has state that a checkpoint must hold.


def rate_factor(step: int, total: int) -> float:
    """A linear rise over the first 15% of the steps, then half a cosine down to zero."""
    rise = max(1.0, 0.15 * total)
    if step + 1 < rise:
        return (step + 1) / rise
    return (1 + math.cos(math.pi * max(0, step - rise) / (total - rise + 1))) / 2


class Trainer:
    def __init__(self, course: Course) -> None:
        self.course, self.settings = course, course.settings
        self.device = pick_device(self.settings.device)
        self.net = course.net.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        model = cluster.distribute(self.net, self.device)
        self.model = torch.compile(model) if self.settings.compile else model
        self.optimiser = course.optimiser()
        self.total = course.per_epoch * self.settings.epochs

    def step(self, step: int) -> Measures:
        seed_globally(self.device, self.settings.seed, "dropout", step, cluster.rank())
        inputs, targets = self.course.batch(step, self.total)
        own_rows = slice(cluster.rank(), None, cluster.size())  # Under torchrun, each process takes a share.
        with autocast(self.device, self.course.mixed):
            outputs = self.model(inputs[own_rows])
        measures = self.course.measure(outputs, targets, own_rows)
        measures["loss"].backward()
        self.optimiser.step(rate_factor(step, self.total) if self.settings.decay else 1)
        return {name: value.detach() for name, value in measures.items()}


def fit(trainer: Trainer, checkpoint: Checkpoint, on_step: OnStep) -> list[Epoch]:
    """Train to the end, from the checkpoint if there is one. Returns a record of each epoch."""
    parts = {"net": trainer.net, "optimiser": trainer.optimiser} | trainer.course.extras
    state = checkpoint.load() or {"step": 0, "history": [], "sums": {}, "seconds": 0.0}
    for name in state.keys() & parts.keys():
        parts[name].load_state_dict(state[name])
    history = state["history"]
    sums = {name: value.to(trainer.device) for name, value in state["sums"].items()}  # over this epoch
    start = time.monotonic() - state["seconds"]

    trainer.net.train()
    for done in range(state["step"] + 1, trainer.total + 1):
        sums = {name: sums.get(name, 0) + value for name, value in trainer.step(done - 1).items()}
        epoch = None
        if done % trainer.course.per_epoch == 0:
            epoch = _close_epoch(trainer, sums) | {
                "epoch": len(history) + 1,
                "seconds": time.monotonic() - start,
            }
            history.append(epoch)
            sums = {}
            # The metal paper's Algorithm 1.
            if epoch.get("validation_loss", math.inf) < (trainer.settings.stop_loss or 0):
                on_step(trainer.total, trainer.total, epoch)
                break
        if checkpoint.due() and cluster.rank() == 0 and math.isfinite(sums.get("loss", 0)):
            progress = {"step": done, "history": history, "sums": sums, "seconds": time.monotonic() - start}
            checkpoint.save(progress | {name: part.state_dict() for name, part in parts.items()})
        on_step(done, trainer.total, epoch)
    trainer.net.eval()
    trainer.course.finish()
    return history


def _close_epoch(trainer: Trainer, sums: Measures) -> Epoch:
    course = trainer.course
    epoch = {name: float(cluster.average(value) / course.per_epoch) for name, value in sums.items()}
    if not math.isfinite(epoch["loss"]):
        raise FlawlineError(
            "The training loss is no longer a number. Lower train.rate. The last good checkpoint is kept."
        )
    if course.validate:
        trainer.net.eval()
        with torch.no_grad():
            measures = course.validate()
        trainer.net.train()
        epoch |= {f"validation_{name}": float(cluster.average(value)) for name, value in measures.items()}
    return epoch
