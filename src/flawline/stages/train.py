import contextlib
import shutil

import numpy as np
import safetensors.torch
import torch

from flawline.config.task import Task
from flawline.data.prepared import Prepared
from flawline.models.heldout import IMAGES, save_record
from flawline.models.training import cluster, plan
from flawline.models.training.loop import Epoch
from flawline.models.training.run import Training
from flawline.stages import tracking
from flawline.support import atomic, parallel
from flawline.support.device import pick_device
from flawline.support.layout import Files
from flawline.support.progress import Progress
from flawline.synthesis.borrow import Borrower, save_translator

MOST_WORKERS = 3  # Each takes 0.8 GB.
Guard = dict[str, dict[str, float]]  # Each fold's validation score, by the method of borrowing.


def run(task: Task, files: Files) -> None:
    data = Prepared.load(files)
    settings = task.model_dump(mode="json") | {"data_hash": data.digest()}
    with cluster.joined(pick_device(task.train.device)), contextlib.ExitStack() as stack:
        log = None
        if cluster.rank() == 0:  # Under torchrun, the first process alone tracks and saves.
            log = stack.enter_context(tracking.start(task.name, None, settings))
        scored, inner, final, guard = _train(task, data, log)
        if log is None:
            return
        for name, training in scored.items():
            _save_scored(training, inner.get(name), files)
        layout = _save_final(final, files)
        record = {"run_id": log.id, "settings": settings, "guard": guard, "method": final.method}
        atomic.write_json(files.trained / "run.json", record | layout | {"scored": list(scored)})
    shutil.rmtree(Training.folder(task), ignore_errors=True)


def _train(
    task: Task, data: Prepared, log: tracking.Run | None
) -> tuple[dict[str, Training], dict[str, Training], Training, Guard]:
    """The models that are scored, those that only set a fold's threshold, and the one to ship."""
    methods = ["none", task.method] if task.guarded else [task.method]
    rivals = {}  # by fold and method
    for roles in plan.folds(task, data):
        rivals[roles.name] = {method: Training(task, data, roles, method) for method in methods}
    inner = {roles.name: Training(task, data, roles, "none") for roles in plan.inner_folds(task, data)}
    random_roles = plan.random_split(task, data)
    random = {plan.RANDOM: Training(task, data, random_roles, "none")} if random_roles else {}

    jobs: dict[str, Training] = {}  # by the name under which each is tracked
    for fold, by_method in rivals.items():
        jobs |= {_name(fold, method): training for method, training in by_method.items()}
    jobs |= {f"{fold}-inner": training for fold, training in inner.items()} | random
    if not task.guarded and not task.split.holdout:  # Then the shipped model need not wait for the others.
        jobs[_name(plan.FINAL, task.method)] = Training(task, data, plan.final(task, data), task.method)
    progress = Progress(len(jobs) + (task.guarded and not task.split.holdout))
    _fit(jobs, progress, 0, log)

    guard: Guard = {}
    scored = {}
    for fold, by_method in rivals.items():
        if task.guarded:
            from flawline.evaluation.validation import validation_score  # scikit-learn is slow to import.

            guard[fold] = {method: validation_score(training) for method, training in by_method.items()}
        scored[fold] = by_method[_winner(task, [guard[fold]] if task.guarded else [])]
    final = Training(task, data, plan.final(task, data), _winner(task, list(guard.values())))
    if (name := _name(final.roles.name, final.method)) not in jobs:
        _fit({name: final}, progress, len(jobs), log)
    return scored | random, inner, final, guard


def _name(role: str, method: str) -> str:
    return role if method in ("none", "drawn") else f"{role}-{method}"


def _winner(task: Task, scores: list[dict[str, float]]) -> str:
    """Borrowing stays unless validation shows it to be worse than real images alone."""
    gains = [each[task.method] - each["none"] for each in scores]
    return "none" if gains and np.mean(gains) < 0 else task.method


def _fit(jobs: dict[str, Training], progress: Progress, jobs_before: int, log: tracking.Run | None) -> None:
    if parallel.on_ray():
        parallel.each(Training.result, list(jobs.values()))
    elif (workers := _workers(list(jobs.values()))) > 1:
        parallel.each(_train_apart, list(jobs.items()), workers)
    for job, (name, training) in enumerate(jobs.items(), jobs_before):
        _follow(name, training, progress, job, log)


def _workers(trainings: list[Training]) -> int:
    """A detector's small crops cannot keep two cores busy, so its models train side by side."""
    task = trainings[0].task
    on_cpu = pick_device(task.train.device).type == "cpu" and cluster.size() == 1
    if task.image.mode != "detector" or not on_cpu:
        return 1
    return min(len(trainings), torch.get_num_threads(), MOST_WORKERS)


def _train_apart(job: tuple[str, Training]) -> None:
    (name, training), progress = job, Progress(1)
    training.result(lambda step, total, _: progress.update(0, name, step, total))


def _follow(name: str, training: Training, progress: Progress, job: int, log: tracking.Run | None) -> None:
    if log is None:
        training.result()
        return
    tracked = []

    def on_step(step: int, total: int, epoch: Epoch | None) -> None:
        progress.update(job, name, step, total)
        if epoch:
            log.epochs(name, [epoch])
            tracked.append(epoch)

    history = training.result(on_step).history
    log.epochs(name, history[: len(history) - len(tracked)])  # Trained earlier, or on another machine.


def _save_scored(training: Training, inner: Training | None, files: Files) -> None:
    """The weights, and the answers for the test and validation images."""
    name = training.roles.name
    training.result().save(files.trained / f"{name}.safetensors")
    if name == plan.RANDOM:
        record = {IMAGES: training.scorer().images(training.roles.test)}
    else:
        validated = inner or training
        record = training.scorer(familiar=True).record(training.roles)
        record |= validated.scorer().validation_record(validated.roles)
    save_record(record, files.trained / f"{name}.parquet")


def _save_final(final: Training, files: Files) -> dict[str, int]:
    """Returns what later stages must know of the network without loading it."""
    final.result().save(files.trained / f"{plan.FINAL}.safetensors")
    scorer = final.scorer()
    net = scorer.net
    record = scorer.score_test_images(plan.folds(final.task, final.data))
    save_record(record, files.trained / f"{plan.FINAL}.parquet")
    embeddings = final.kind.embeddings(net, final.data, final.roles.train)
    atomic.write(files.trained / "embeddings.safetensors", safetensors.torch.save({"training": embeddings}))
    if final.method == "joint":
        from flawline.evaluation.review import review  # It too needs scikit-learn.

        borrower = Borrower(final.task, final.data)
        gan = borrower.joint_translator(final.roles.train, final)
        save_translator(gan, files.joint_translator)
        quality = review(borrower, gan, final.roles.train, files.trained / "sheet.png")
        atomic.write_json(files.trained / "quality.json", quality)
    return {"stride": net.stride, "reach": net.reach}
