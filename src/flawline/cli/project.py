"""Commands that make and run a project."""

import importlib
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, confirm

from flawline.support.errors import FlawlineError, some


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The project's folder.")],
    data: Annotated[
        Path | None, Option(help="A folder, a label table or a video. Without it, the generated sample.")
    ] = None,
    good: Annotated[bool, Option("--good", help="All the images or videos are sound.")] = False,
    roi: Annotated[
        str | None,
        Option(help="Inspect only LEFT,TOP,RIGHT,BOTTOM, in pixels, or a mask image's white part."),
    ] = None,
    scale: Annotated[
        float | None,
        Option(min=0.02, max=8, help="A detector resizes images by this.", show_default="from the images"),
    ] = None,
    task: Annotated[str | None, Option(help="The task's name.", show_default="the data's folder")] = None,
    target: Annotated[
        list[str] | None, Option(help="A column to predict, or `folder`. Repeat for several.")
    ] = None,
    group: Annotated[
        str | None,
        Option(help="Each image's belt, scene or specimen: a column, a table's path, or `folder`."),
    ] = None,
    fold: Annotated[str | None, Option(help="A column of folds to use as they are.")] = None,
    magnification: Annotated[str | None, Option(help="A column of magnifications.")] = None,
    images: Annotated[Path | None, Option(help="Where a table's images are, if not beside it.")] = None,
    source: Annotated[
        list[Path] | None, Option(help="A data set to borrow defects from. Repeat for several.")
    ] = None,
    mapping: Annotated[
        list[str] | None, Option("--map", metavar="SRC=CLASS", help="A source class and yours.")
    ] = None,
    preset: Annotated[str, Option(help="default, finetune, paper or paper-small.")] = "default",
    track: Annotated[
        bool | None,
        Option(help="Copy the data into the project, under DVC.", show_default="ask on a terminal, or no"),
    ] = None,
) -> None:
    """Write a project that `dvc repro` runs, or add a task to one."""
    from flawline.config.data import Data
    from flawline.project.create import add_task, sample_project

    if data is None:
        if any((good, roi, scale, task, target, group, fold, magnification, images, source, mapping, track)):
            raise FlawlineError("These options describe your own data. Give it with --data.")
        sample_project(folder, preset)
    else:
        if faulty := [pair for pair in mapping or [] if "=" not in pair]:
            raise FlawlineError(f"--map takes SRC=CLASS, not {faulty[0]!r}.")
        pairs = dict(pair.split("=", 1) for pair in mapping or [])
        given = Data(
            path=data,
            images=images,
            targets=target or [],
            group=group,
            fold=fold,
            magnification=magnification,
            good=good,
        )
        found = add_task(
            folder, task, given, source or [], pairs, preset, lambda: _tracks(track), scale=scale, roi=roi
        )
        print(*found, sep="\n")
    print(f"Wrote {folder / 'params.yaml'}. Go to that folder and run `dvc repro`.")


def _tracks(given: bool | None) -> bool:
    if given is None and sys.stdin and sys.stdin.isatty() and sys.stdout.isatty():
        return confirm("Copy the data into the project, under DVC, so that `dvc push` shares it?")
    return bool(given)


def validate(
    tasks: Annotated[list[str] | None, Argument(help="The tasks to check.", show_default="all")] = None,
    junit: Annotated[Path, Option(help="Where to write JUnit XML.")] = Path("reports/validation.xml"),
    allow_warnings: Annotated[
        bool, Option("--allow-warnings", help="Pass what `dvc repro` would pass.")
    ] = False,
) -> None:
    """Check the data, and exit with status 1 if it fails. Trains nothing."""
    from flawline.project.check import validate_tasks

    print(f"All {validate_tasks(tasks, junit, strict=not allow_warnings)} checks passed.")


def stage(name: str, task: Annotated[str, Argument()] = "") -> None:
    """Run one stage of dvc.yaml. `dvc repro` calls this."""
    from flawline.config.params import load_task
    from flawline.project import experiments, migrate, sharing
    from flawline.stages import STAGES
    from flawline.support import cache
    from flawline.support.layout import Files

    if name == "stamp":
        experiments.recover_from_apply()
    if name == "stamp" and migrate.is_due():
        migrate.migrate()
    elif name in ("stamp", "sample"):
        importlib.import_module(f"flawline.stages.{name}").run()
    elif name in STAGES:
        importlib.import_module(f"flawline.stages.{name}").run(load_task(task), Files(task))
    else:
        raise FlawlineError(f"There is no stage {name!r}. The stages are: {some(['stamp', *STAGES], 20)}.")
    if name == "stamp":
        sharing.track_production_models()
    if name in ("stamp", "report"):  # Not between a task's stages, which would each decode the images anew.
        cache.prune()
