"""How long a grid's trainings will take on this machine, from a few timed steps."""

import time

from flawline.models.training.classifying import steps_per_epoch
from flawline.models.training.run import Training
from flawline.studies.grid import Job
from flawline.studies.timing import Pace, pace_of
from flawline.support.digests import digest
from flawline.synthesis.borrow import Borrower
from flawline.synthesis.gan import train_translator


def seconds_for(jobs: list[Job]) -> float:
    runs = [job.run for job in jobs]
    paces: dict[str, Pace] = {}  # Runs that agree in all that sets their speed share one timing.
    total = 0.0
    for run in runs:
        train = run.task.train
        kind = digest(train.network, train.batch, train.view, run.data.geometry, run.method == "joint")
        if kind not in paces:
            paces[kind] = pace_of(run, repeats=1)
        total += _training_seconds(run, paces[kind])

    if untranslated := _needing_translators(runs):
        total += len(untranslated) * _translator_seconds(untranslated[0])
    return total


def _training_seconds(run: Training, pace: Pace) -> float:
    train, data = run.task.train, run.data
    tiles = len(data.tiles_of(run.roles.train))
    steps = train.epochs * steps_per_epoch(tiles, train)
    scanned = 2 * len(data.tiles_of(run.roles.test))  # The test tiles, and as many training tiles.
    if run.method != "none" and train.network.head == "statistics":
        scanned += tiles * train.copies  # Tiles with a borrowed defect have no features in the cache.
    networks = len(data.heads) if train.network.separate else 1
    return networks * (steps * pace.seconds_per_step + scanned * pace.seconds_per_image)


def _needing_translators(runs: list[Training]) -> list[Training]:
    """One run for each translator that is still to be trained. Many runs share one."""
    by_pool = {}
    for run in runs:
        if run.method == "translated":
            pool = Borrower(run.task, run.data).pool_file(run.roles.train)
            if not pool.exists():
                by_pool[pool] = run
    return list(by_pool.values())


def _translator_seconds(run: Training) -> float:
    borrower, settings = Borrower(run.task, run.data), run.task.translate.gan
    step_ends = []
    train_translator(
        borrower.source,
        borrower.target(run.roles.train),
        len(borrower.head.classes),
        settings.model_copy(update={"steps": 4}),
        seed=0,
        device=borrower.device,
        on_step=lambda *_: step_ends.append(time.perf_counter()),
    )
    # Counting from the end of the first step leaves out the slow start.
    per_step = (step_ends[-1] - step_ends[0]) / (len(step_ends) - 1)
    return per_step * (settings.steps or 0)
