"""`flawline tune`: an Optuna study on validation groups."""

import functools
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from flawline.config import edit
from flawline.config.params import PARAMS, flatten, load_task
from flawline.config.task import Task
from flawline.data.inputs import source_digest, weights_digest
from flawline.evaluation.report.figures import bars, chart
from flawline.stages import tracking
from flawline.studies.setup import Variants, definition
from flawline.studies.study import CURRENT, FAULT, GRACE, STUDIES, VALUES, Study, TrialRunner
from flawline.support import atomic, cache, parallel
from flawline.support.digests import code_hash, digest
from flawline.support.errors import FlawlineError, some
from flawline.support.layout import Files


def tune_task(
    name: str, study_name: str, trials: int | None, workers: int, storage: str | None, write: bool
) -> None:
    task = load_task(name)
    plan = _fitted(definition(Study, STUDIES, study_name), task, trials)
    variants, folder = Variants(name), Files(name).reports / "studies" / Path(study_name).stem
    if not storage:
        Path("studies").mkdir(exist_ok=True)
        storage = f"sqlite:///studies/{name}.db"
    worker = TrialRunner(plan, f"{name}-{folder.name}-{_key(plan, variants)}", storage, variants)
    try:
        study = worker.open()
    except Exception as error:  # Its text may hold the URL's password.
        raise FlawlineError(
            f"Cannot open the study's storage ({type(error).__name__}). Check --storage."
        ) from error
    if not _complete(study):  # What failed every trial, such as missing weights, may have been mended.
        worker = replace(worker, first=len(study.trials))
    current = _current(plan, task)
    print(f"Study {study.study_name}: {len(_complete(study))} trials scored so far.", flush=True)
    with tracking.start(name, f"tune {folder.name}", plan.model_dump()) as log:
        while total := _queue(study, worker, current):
            own = replace(worker, study=plan.model_copy(update={"trials": total}), parent=log.id)
            parallel.each(own, range(workers), workers)
        best, before = _outcome(study, current)
        _plot(study, folder)
        log.params({"best": best.user_attrs[VALUES]})
        log.metrics({"validation_score": best.value})
        log.attach(folder)
    cache.prune()
    print(f"Best validation score: {best.value:.3f}, with {best.user_attrs[VALUES]}. Plots are in {folder}.")
    if best.user_attrs[VALUES] == current:
        print(f"Nothing beat the current settings, so {PARAMS} is left as it is.")
        return
    print(f"The current settings {'fail' if before is None else f'score {before:.3f}'}.")
    if write:
        _write(task, best.user_attrs[VALUES])


def _fitted(plan: Study, task: Task, trials: int | None) -> Study:
    """Without the keys that the task does not read. Raises on a key or a value that is not valid."""
    space = {_own_key(key, task): each for key, each in plan.space.items() if _applies(key, task)}
    if not space:
        raise FlawlineError(f"None of the study's settings applies to {task.name}: {some(plan.space)}.")
    for key, each in space.items():
        for value in each.choices or (each.low, each.high):
            load_task(task.name, {key: value})
    return plan.model_copy(update={"space": space, "trials": trials or plan.trials})


def _applies(key: str, task: Task) -> bool:
    detector = task.image.mode == "detector"
    if key == "translate.k":
        if detector or task.method == "none":
            return False
        # Two methods can place a defect without blending it, and then k has nothing to set.
        return task.translate.blend or task.method not in ("pasted", "translated")
    if key.startswith("translate."):
        return task.method != "none"
    others = ("train.network.", "train.augment.") if detector else ("train.detector.",)
    return not key.startswith(others)


def _own_key(key: str, task: Task) -> str:
    """A detector has its own batch and rate, and those are the current values to beat."""
    shared = task.image.mode == "detector" and key in ("train.batch", "train.rate")
    return key.replace("train.", "train.detector.") if shared else key


def _key(plan: Study, variants: Variants) -> str:
    """Trials on other data, settings or code are never mixed into one study."""
    settings = flatten(variants.task.model_dump(exclude={"tuned", "decide"}))
    fixed = {key: value for key, value in settings.items() if key not in plan.space}
    data = variants.data.digest(), source_digest(variants.task), weights_digest(variants.task)
    return digest(plan.model_dump(exclude={"trials"}), fixed, data, code_hash())[:8]


def _current(plan: Study, task: Task) -> dict[str, Any]:
    settings = task.model_dump(mode="json")
    return {key: functools.reduce(dict.get, key.split("."), settings) for key in plan.space}  # type: ignore[arg-type]


def _complete(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(False, [TrialState.COMPLETE])


def _queue(study: optuna.Study, worker: TrialRunner, current: dict[str, Any]) -> int:
    """Queue what is known to be wanted. Returns the total to work up to, or 0 if nothing is left to start."""
    if study.get_trials(False, [TrialState.RUNNING]):
        print("Waiting to see whether the trials under way are still alive.", flush=True)
        time.sleep(GRACE + 1)
        optuna.storages.fail_stale_trials(study)
    taken, plan = worker.taken(study), worker.study
    tried = [trial.user_attrs.get(VALUES) for trial in taken]
    in_full = [trial.user_attrs.get(VALUES) for trial in taken if trial.state != TrialState.PRUNED]
    waiting = [trial.user_attrs.get(VALUES) for trial in study.get_trials(False, [TrialState.WAITING])]
    first = [] if current in in_full else [current]
    combinations = plan.combinations()
    untried = first + [values for values in combinations if values not in tried and values != current]
    room = max(plan.trials - len(taken), len(first))
    if combinations:
        room = min(room, len(untried))
    for values in untried[:room]:
        if values not in waiting:
            study.enqueue_trial(values, {VALUES: values, CURRENT: values == current})
    return len(taken) + room if room else 0


def _outcome(study: optuna.Study, current: dict[str, Any]) -> tuple[FrozenTrial, float | None]:
    """The best trial, and the score of the current settings, which win a tie."""
    if study.get_trials(False, [TrialState.RUNNING]):
        raise FlawlineError("The study's last trials are still running in another process.")
    if not (complete := _complete(study)):
        raise FlawlineError(f"Every trial failed. {study.trials[-1].user_attrs.get(FAULT, '')}")
    best = max(complete, key=lambda trial: (trial.value, trial.user_attrs[VALUES] == current))
    return best, next((trial.value for trial in complete if trial.user_attrs[VALUES] == current), None)


def _plot(study: optuna.Study, folder: Path) -> None:
    trials = _complete(study)
    numbers, values = [trial.number for trial in trials], [trial.values[0] for trial in trials]
    lines = {"trial": (numbers, values), "best so far": (numbers, np.maximum.accumulate(values).tolist())}
    atomic.write(folder / "history.svg", chart(lines, "trial", "validation score", width=6))
    # Settings that lie outside the space have a score but no parameters.
    if len(trials) > 1 and optuna.search_space.intersection_search_space(trials):
        with warnings.catch_warnings(action="ignore"):  # It warns when trials are few or tie.
            importances = optuna.importance.get_param_importances(study)
        atomic.write(folder / "importance.svg", bars(importances, "importance"))


def _write(task: Task, values: dict) -> None:
    document = edit.read(PARAMS)
    # With folds, one fold's validation groups are another's test groups.
    edit.assign(document["tasks"][task.name], values | {"tuned": task.tuned or not task.split.holdout})
    edit.write(PARAMS, document)
    print(f"Wrote them to {PARAMS}. Run `dvc repro` to train with them.")
