"""Timed steps: for a grid's estimate, and for the papers' tables of speed."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from flawline.data.prepared import Prepared
from flawline.models.nets.base import Net, to_unit
from flawline.models.training.run import Training
from flawline.support.device import keep_memory


@dataclass(frozen=True)
class Pace:
    seconds_per_step: float  # of training
    seconds_per_image: float  # of prediction


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    """After one untimed call. `work` must wait for its result, since a GPU works ahead."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


@torch.no_grad()
def seconds_per_image(net: Net, data: Prepared) -> float:
    image = to_unit(torch.from_numpy(data.cut(np.arange(1)))).to(next(net.parameters()).device)
    return median_seconds(lambda: net.eval().scan(image, None).logits[0].cpu(), 5)


def pace_of(run: Training, repeats: int) -> Pace:
    """The speed of one of the run's networks. Pooled borrowing adds too little to time."""
    keep_memory()
    plain = Training(run.task, run.data, run.roles, "joint" if run.method == "joint" else "none")
    trainer = plain.trainer(plain.kind_for(0) if run.task.train.network.separate else plain.kind)
    trainer.net.train()
    per_step = median_seconds(lambda: trainer.step(0)["loss"].cpu(), repeats)
    return Pace(per_step, seconds_per_image(trainer.net, run.data))
