"""Study files, and the worker that runs their trials."""

import itertools
import math
import random
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState
from pydantic import Field, PositiveInt, model_validator

from flawline.config.base import Section
from flawline.config.params import load_task
from flawline.evaluation.validation import validation_score
from flawline.models.training.run import Training
from flawline.stages import tracking
from flawline.studies.setup import Variants
from flawline.support.errors import FlawlineError
from flawline.support.layout import CACHE

STUDIES = Path("pipeline/studies")
HEARTBEAT = 3  # Seconds between a running trial's signs of life.
GRACE = 15  # Seconds of silence after which it is taken for dead.
MOST_COMBINATIONS = 10_000
# A trial's own notes: its value of each key of the space, whether those are params.yaml's, and why it failed.
VALUES, CURRENT, FAULT = "values", "current", "fault"
optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


class Range(Section):
    """Either `choices`, or `low` and `high`."""

    choices: list[Any] = []
    low: float = 0
    high: float = 0
    log: bool = False
    integer: bool = False

    @model_validator(mode="after")
    def _has_values(self) -> Self:
        if not self.choices and (self.low >= self.high or (self.log and self.low <= 0)):
            raise ValueError("give choices, or a low below high (and above 0 with log)")
        return self

    def holds(self, value: Any) -> bool:
        if self.choices:
            return value in self.choices
        return isinstance(value, int | float) and self.low <= value <= self.high

    def options(self) -> Sequence[Any] | None:
        """Every value, unless they are countless."""
        return self.choices or (range(int(self.low), int(self.high) + 1) if self.integer else None)

    def suggest(self, trial: optuna.Trial, key: str) -> Any:
        if self.choices:
            return trial.suggest_categorical(key, self.choices)
        if self.integer:
            return trial.suggest_int(key, int(self.low), int(self.high), log=self.log)
        return trial.suggest_float(key, self.low, self.high, log=self.log)


class Study(Section):
    trials: PositiveInt = 20
    folds: PositiveInt = 3  # A trial is scored on the validation groups of this many folds.
    seed: int = 0
    space: dict[str, Range] = Field(min_length=1)

    def combinations(self) -> list[dict[str, Any]]:
        """All of a small space, shuffled: Optuna's sampler would draw some twice. Nothing for any other."""
        options = [each.options() or [] for each in self.space.values()]
        if math.prod(map(len, options)) > MOST_COMBINATIONS or not all(options):
            return []
        combinations = [dict(zip(self.space, values, strict=True)) for values in itertools.product(*options)]
        random.Random(self.seed).shuffle(combinations)
        return combinations


class UnusableError(Exception):
    """Settings that give no score, as when training diverges. The study goes on without them."""


@dataclass(frozen=True)
class TrialRunner:
    study: Study
    name: str
    storage: str
    variants: Variants
    parent: str = ""  # The command's MLflow run.
    first: int = 0  # Failed trials before this number do not count, and may be tried again.

    def open(self) -> optuna.Study:
        return optuna.create_study(
            storage=optuna.storages.RDBStorage(
                self.storage, heartbeat_interval=HEARTBEAT, grace_period=GRACE
            ),
            study_name=self.name,
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=4),
            load_if_exists=True,
        )

    def taken(self, study: optuna.Study) -> list[FrozenTrial]:
        """The trials that count towards the total. A killed or interrupted one does not."""
        counted = TrialState.COMPLETE, TrialState.PRUNED, TrialState.RUNNING
        return [
            trial
            for trial in study.get_trials(False)
            if trial.state in counted or (FAULT in trial.user_attrs and trial.number >= self.first)
        ]

    def __call__(self, slot: int) -> None:
        study = self.open()
        while (taken := len(self.taken(study))) < self.study.trials:
            # Seeded by the count, so that a resumed study goes on as an undisturbed one would.
            study.sampler = optuna.samplers.TPESampler(seed=self.study.seed + taken + 100_000 * slot)
            study.optimize(lambda trial: self._try(trial, slot), n_trials=1, catch=UnusableError)

    def _try(self, trial: optuna.Trial, slot: int) -> float:
        values = dict(trial.user_attrs.get(VALUES, {}))
        for key, each in self.study.space.items():
            if key not in values or each.holds(values[key]):  # The current value may lie outside the range.
                values[key] = each.suggest(trial, key)
        trial.set_user_attr(VALUES, values)
        try:
            return self._score(trial, values, slot)
        except FlawlineError as error:
            if isinstance(error.__cause__, OSError):  # A full disk is no fault of these settings.
                raise
            trial.set_user_attr(FAULT, str(error))
            print(f"Trial {trial.number} failed with {values}: {error}", flush=True)
            raise UnusableError from error

    def _score(self, trial: optuna.Trial, values: dict[str, Any], slot: int) -> float:
        task = load_task(self.variants.task.name, values)
        data, scores = self.variants.prepare(task), []
        folds = data.folds(holdout=task.split.holdout, validates=True)[: self.study.folds]
        with tracking.start(task.name, f"trial {trial.number}", values, self.parent) as log:
            for index, roles in enumerate(folds):
                run = Training(task, data, roles, task.method, CACHE / "trials" / self.name / str(slot))
                scores.append(validation_score(run))
                run.forget()
                if not math.isfinite(score := float(np.mean(scores))):
                    raise FlawlineError("The validation score is not a number.")
                trial.report(score, index)
                log.metrics({"validation_score": score}, index)
                # The current settings are what the others must beat, so they are scored in full.
                if len(scores) < len(folds) and not trial.user_attrs.get(CURRENT) and trial.should_prune():
                    break
            if pruned := len(scores) < len(folds):
                log.pruned(f"trial {trial.number}, pruned")
        print(f"Trial {trial.number}: {score:.3f}{' (pruned)' * pruned} with {values}", flush=True)
        if pruned:
            raise optuna.TrialPruned
        return score
