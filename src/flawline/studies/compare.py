"""`flawline compare`: a fixed grid of settings, on the same folds."""

from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from flawline.config.base import parse_yaml
from flawline.config.params import load_task
from flawline.data.tables import save
from flawline.evaluation.report.figures import chart
from flawline.stages import tracking
from flawline.studies import table
from flawline.studies.estimate import seconds_for
from flawline.studies.grid import GRIDS, Grid, Job, Overrides, thinned
from flawline.studies.setup import Variants, definition
from flawline.studies.timing import pace_of
from flawline.support import atomic, parallel
from flawline.support.errors import FlawlineError, some
from flawline.support.layout import Files
from flawline.support.progress import Progress, duration

Jobs = list[list[Job]]  # [seed][fold]


def compare_task(
    name: str, grid_name: str, only: list[str], settings: list[str], folds: int | None, estimate: bool
) -> None:
    grid, overrides = definition(Grid, GRIDS, grid_name), _parsed(settings)
    chosen = _chosen(grid, only)
    variants = Variants(name)
    cells = {cell: _jobs(cell, values | overrides, grid, variants, folds) for cell, values in chosen.items()}
    waiting = _waiting(cells)
    if grid.measure == "scores":
        expected = duration(seconds_for(waiting))
        print(
            f"{len(cells)} cells; {len(waiting)} trainings to go, about {expected} on this machine.",
            flush=True,
        )
    else:
        print(f"{len(cells)} cells, each timed for four training steps.", flush=True)
    if estimate:
        return

    folder = Files(name).reports / "grids" / Path(grid_name).stem
    with tracking.start(name, f"compare {folder.name}", grid.model_dump(exclude={"axes"})) as log:
        if grid.measure == "scores":
            _work(waiting)
            rows = pd.DataFrame(_scores(cells, folder, log))
        else:
            rows = pd.DataFrame(_times(cells, log))
        text = table.markdown(rows)
        save(rows.round(4), folder / "table.csv")
        atomic.write(folder / "table.md", f"{_caption(grid, settings, folds)}\n\n{text}")
        log.attach(folder)
    print(f"{text}Wrote {folder}.")


def _parsed(settings: list[str]) -> Overrides:
    overrides = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise FlawlineError(f"--set takes KEY=VALUE, not {setting!r}.")
        overrides[key] = parse_yaml(value, f"--set {key}")
    return overrides


def _chosen(grid: Grid, words: list[str]) -> dict[str, Overrides]:
    """The cells whose names hold any of the words, or with no words all of them."""
    cells = grid.cells()
    if not words:
        return cells
    chosen = {cell: values for cell, values in cells.items() if any(word in cell for word in words)}
    if not chosen:
        raise FlawlineError(f"No cell's name holds {some(words)}. The cells are: {some(cells, 30)}.")
    return chosen


def _caption(grid: Grid, settings: list[str], folds: int | None) -> str:
    """The title, and how this run differs from the grid as written."""
    sentences = [f"{grid.title}."] + [f"With {setting}." for setting in settings]
    if folds:
        sentences.append(f"First {folds} of the folds.")
    return " ".join(sentences)


def _jobs(cell: str, values: Overrides, grid: Grid, variants: Variants, folds: int | None) -> Jobs:
    if grid.classifiers and variants.task.image.mode == "detector":
        values = values | {"image.mode": "tiles"}
    # Turn off the guard, which would fall back to real images alone: each cell must use the method that it
    # names.
    tasks = [
        load_task(variants.task.name, values | {"train.seed": seed, "translate.guard": False})
        for seed in grid.seeds
    ]
    first = tasks[0]  # The others differ only in their seed.
    if "translate.method" in values and first.translate.method != first.method:
        raise FlawlineError(
            f"The cell {cell!r} needs a source, and the task has none. Set source.paths in params.yaml."
        )
    data = variants.prepare(first)
    stops_early = first.train.stop_loss is not None  # Then each fold sets some groups aside to validate on.
    every_fold = data.folds(holdout=first.split.holdout, validates=stops_early)
    wanted = [thinned(roles, data, grid.scarce) for roles in every_fold[:folds]]
    jobs = []
    for task in tasks:
        jobs.append([Job(cell, task, data, roles) for roles in wanted])
    return jobs


def _waiting(cells: dict[str, Jobs]) -> list[Job]:
    """The jobs that no earlier run has finished."""
    waiting = []
    for seeds in cells.values():
        waiting += [job for job in chain.from_iterable(seeds) if not job.file.exists()]
    return waiting


def _work(jobs: list[Job]) -> None:
    if parallel.on_ray():
        # Two cells can come to the same training. The loop below then finds the second one's model ready.
        distinct = {job.run.key: job for job in jobs}
        parallel.each(Job.work, list(distinct.values()))
    progress = Progress(len(jobs), every=30)
    for place, job in enumerate(jobs):
        job.work(progress, place)


def _scores(cells: dict[str, Jobs], folder: Path, parent: tracking.Run) -> list[dict[str, Any]]:
    """The table's rows, one for each cell and head. Also draws the curves, and gives each cell an MLflow run."""
    results = {cell: _results(seeds) for cell, seeds in cells.items()}
    curves = {cell: _mean_curve(seeds) for cell, seeds in results.items()}
    _draw(curves, folder)
    baseline = next(iter(results.values()))  # Gains are measured from the first cell.
    every_row = []
    for cell, seeds in cells.items():
        run = seeds[0][0].run
        rows = table.rows(cell, results[cell], baseline, run.data.heads)
        with tracking.start(run.task.name, cell, run.task.model_dump(mode="json"), parent.id) as log:
            log.metrics({row["head"]: row for row in rows})
            log.epochs("mean", curves[cell].reset_index().to_dict("records"))
        every_row += rows
    return every_row


def _results(seeds: Jobs) -> table.Cell:
    results = []
    for folds in seeds:
        results.append([job.result() for job in folds])
    return results


def _mean_curve(seeds: table.Cell) -> pd.DataFrame:
    """A row for each epoch: the loss and accuracy, averaged over seeds, folds and heads."""
    epochs = []
    for result in chain.from_iterable(seeds):
        epochs += result.history
    return pd.DataFrame(epochs).drop(columns="head", errors="ignore").groupby("epoch").mean()


def _draw(curves: dict[str, pd.DataFrame], folder: Path) -> None:
    """A chart for each measure, with a line for each cell that recorded it."""
    for measure in ("loss", "accuracy", "validation_loss", "validation_accuracy"):
        lines = {}
        for cell, curve in curves.items():
            if measure in curve:
                lines[cell] = list(curve.index), list(curve[measure])
        if lines:
            atomic.write(folder / f"{measure}.svg", chart(lines, "epoch", measure.replace("_", " "), width=6))


def _times(cells: dict[str, Jobs], parent: tracking.Run) -> list[dict[str, Any]]:
    """A row of timings for each cell. Seeds and folds take the same time, so only the first is run."""
    rows = []
    for cell, seeds in cells.items():
        job = seeds[0][0]
        file = job.file.with_suffix(".time.json")
        if not file.exists():
            atomic.write_json(file, asdict(pace_of(job.run, repeats=3)))
        row = {"cell": cell} | atomic.read_json(file)
        with tracking.start(job.run.task.name, cell, job.run.task.model_dump(mode="json"), parent.id) as log:
            log.metrics(row)
        rows.append(row)
    return rows
