"""Grid files, and the trainings that they stand for."""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from flawline.config.base import Section
from flawline.config.task import Task
from flawline.data.prepared import Prepared, Roles
from flawline.data.split import deal
from flawline.evaluation.heldout import outcome_of
from flawline.evaluation.metrics import Outcome
from flawline.models.training.run import Training
from flawline.studies.timing import seconds_per_image
from flawline.support import atomic
from flawline.support.digests import code_hash, digest
from flawline.support.layout import CACHE
from flawline.support.progress import Progress

GRIDS = Path("pipeline/grids")
Overrides = dict[str, Any]


class Grid(Section):
    title: str
    base: Overrides = {}  # For every cell.
    axes: dict[str, dict[str, Overrides]] = Field(min_length=1)  # A cell takes one option of each axis.
    seeds: list[int] = Field([0], min_length=1)
    scarce: int = Field(1, ge=1)  # Train on one in this many of each fold's training groups.
    classifiers: bool = False  # The cells are classifiers, so a task with marks is cut into tiles.
    measure: Literal["scores", "time"] = "scores"

    def cells(self) -> dict[str, Overrides]:
        """Each way to take one option of every axis: its name, and its settings."""
        cells = {}
        for names in itertools.product(*self.axes.values()):
            values = dict(self.base)
            for axis, name in zip(self.axes.values(), names, strict=True):
                values |= axis[name]
            cells[" / ".join(names)] = values
        return cells


def thinned(roles: Roles, data: Prepared, scarce: int) -> Roles:
    """The same share of the training groups for every cell and seed."""
    images = data.images.iloc[roles.train]
    return replace(roles, train=roles.train[deal(images, images["group"], scarce, 0) == 0])


@dataclass(frozen=True)
class Result:
    tested: list[Outcome]  # For each head.
    trained: list[Outcome]  # On some of the training images.
    history: list[dict[str, float]]
    seconds_per_image: float


class Job:
    """One cell, seed and fold. Only its predictions are kept: the papers' networks would fill a disk."""

    def __init__(self, cell: str, task: Task, data: Prepared, roles: Roles) -> None:
        self.cell, self.run = cell, Training(task, data, roles, task.method, CACHE / "grids")
        self.key = digest(self.run.key, data.digest(roles.test), code_hash())
        self.file = CACHE / "grids" / "results" / f"{self.key}.json"

    def work(self, progress: Progress | None = None, place: int = 0) -> None:
        if self.file.exists():
            return
        run, data, name = self.run, self.run.data, f"{self.cell}, {self.run.roles.name}"
        trained = run.result(
            lambda step, total, _: progress.update(place, name, step, total) if progress else None
        )
        scorer = run.scorer()
        seen = np.random.default_rng(0).permutation(run.roles.train)[: len(run.roles.test)]
        record: dict[str, Any] = {
            "history": trained.history,
            "seconds_per_image": seconds_per_image(scorer.net, data),
        }
        for key, images in (("tested", run.roles.test), ("trained", seen)):
            scored = scorer.images(images)
            outcomes = [outcome_of(scored, index, head) for index, head in enumerate(data.heads)]
            record[key] = [[field.tolist() for field in vars(outcome).values()] for outcome in outcomes]
        atomic.write_json(self.file, record)
        run.forget()

    def result(self) -> Result:
        try:
            record = atomic.read_json(self.file)
        except FileNotFoundError:  # The cache was emptied.
            self.work()
            return self.result()
        outcomes = {
            key: [Outcome(*map(np.array, head)) for head in record[key]] for key in ("tested", "trained")
        }
        return Result(**(record | outcomes))
