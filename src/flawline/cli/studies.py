"""Commands for experiments on a task."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Name = Annotated[str, Argument(metavar="TASK", help="A task of params.yaml.")]


def tune(
    task: Name,
    study: Annotated[str, Option(help="A file in pipeline/studies, by name or path.")] = "default",
    trials: Annotated[int | None, Option(min=1, help="Trials in all, with those already done.")] = None,
    workers: Annotated[int, Option(min=1, help="Trials at a time.")] = 1,
    storage: Annotated[
        str | None, Option(envvar="FLAWLINE_STORAGE", help="A database URL for Optuna.")
    ] = None,
    write: Annotated[bool, Option("--write", help="Put the best values in params.yaml.")] = False,
) -> None:
    """Search for better settings with Optuna, on validation groups only. Resumes where it stopped."""
    from flawline.studies.tune import tune_task

    tune_task(task, study, trials, workers, storage, write)


def compare(
    task: Name,
    grid: Annotated[str, Argument(help="A file in pipeline/grids, by name or path.")],
    only: Annotated[
        list[str] | None, Option(help="Run the cells whose names hold this. Repeat for more.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", "-S", metavar="KEY=VALUE", help="For every cell.")
    ] = None,
    folds: Annotated[int | None, Option(min=1, help="Run only the first folds.")] = None,
    estimate: Annotated[bool, Option("--estimate", help="Print the expected time, and stop.")] = False,
) -> None:
    """Train each cell of a grid on the same folds, and write one table. Resumes where it stopped."""
    from flawline.studies.compare import compare_task
    from flawline.support import cache

    compare_task(task, grid, only or [], settings or [], folds, estimate)
    cache.prune()


def generate(
    task: Name,
    out: Annotated[Path, Option(help="A new folder for the images.")] = Path("data/generated"),
    count: Annotated[int, Option(min=1, max=100_000, help="Images of each class.")] = 100,
) -> None:
    """Write labelled synthetic images, translated from the task's source."""
    from flawline.studies.generate import generate_images

    print(f"Wrote {generate_images(task, out, count)} images, listed in {out / 'labels.csv'}.")
