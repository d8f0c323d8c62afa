"""Which models a task trains."""

import numpy as np

from flawline.config.task import Task
from flawline.data.prepared import Prepared, Roles
from flawline.data.split import deal
from flawline.support.errors import FlawlineError

FINAL, RANDOM = "final", "random-split"


def folds(task: Task, data: Prepared) -> list[Roles]:
    return data.folds(holdout=task.split.holdout, validates=task.validates)


def final(task: Task, data: Prepared) -> Roles:
    """With a 4:1 split, the model that was tested is the one shipped."""
    if task.split.holdout:
        return folds(task, data)[0]
    return data.roles(FINAL, np.zeros(len(data.images), bool), task.train.stop_loss is not None)


def random_split(task: Task, data: Prepared) -> Roles | None:
    """One 4:1 split that ignores groups, to show what it would have claimed."""
    if not task.split.compare_random or data.images["group"].is_unique:
        return None
    test = deal(data.images, data.images["path"], 5, task.split.seed) == 0
    return data.roles(RANDOM, test, task.train.stop_loss is not None)


def inner_folds(task: Task, data: Prepared) -> list[Roles]:
    """For a classifier whose folds set nothing aside: the same folds, less their validation groups.

    A second model on each gives that fold a threshold which owes nothing to its test groups.
    """
    if task.image.mode != "tiles" or not task.budgeted or task.validates:
        return []
    try:
        return data.folds(holdout=task.split.holdout, validates=True)
    except FlawlineError:  # Too few groups. The threshold is then at even odds.
        return []
