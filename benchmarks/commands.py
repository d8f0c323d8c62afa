"""Every stage and command, on generated belt images with a steel source."""

import shutil
from pathlib import Path

from common import command, configure, project
from steps import Figures

from flawline.data.sample import write_belt, write_steel
from flawline.stages import STAGES

MAP = "--map", "2=tear", "--map", "3=tear", "--map", "4=crack"
GRID = "title: Two rates\naxes: {rate: {low: {train.rate: 0.0001}, high: {train.rate: 0.0004}}}\n"


def each_command(work: Path, scenes: int) -> Figures:
    """Seconds from start to exit. A 4:1 split keeps it to one translator; five folds would need six."""
    data, steel, folder = work / "belt", work / "steel", work / "project"
    write_belt(data, 0, scenes)
    write_steel(steel, 0, scenes)
    options = "--data", data / "labels.csv", "--group", "scene", "--source", steel, *MAP
    figures = {"init": command("flawline", "init", work / "unused", *options)[0]}
    project(folder, *options, settings={"split.holdout": True, "image.mode": "tiles", "image.tile": 256})
    memory = []

    def time(name: str, *words: object) -> None:
        figures[name], peak = command(*words, cwd=folder)
        memory.append(peak)

    time("stamp", "flawline", "stage", "stamp")
    for name in STAGES:
        time(name, "flawline", "stage", name, "task")
    command("dvc", "commit", "--force", cwd=folder)
    time("dvc repro, nothing to do", "dvc", "repro")
    model = folder / "models/task/model.onnx"
    time("flawline validate", "flawline", "validate")
    time("predict", "flawline", "predict", model, data)
    time("watch", "flawline", "watch", model, data / "images", "--once", "--no-page")
    time("events", "flawline", "events")
    time("optimise", "flawline", "optimise", model, data / "labels.csv")
    time("generate", "flawline", "generate", "task")
    configure(folder, {"translate.method": "none"})
    (folder / "rates.yaml").write_text(GRID)
    time("compare, 2 cells", "flawline", "compare", "task", "rates.yaml")
    time("tune, 3 trials", "flawline", "tune", "task", "--trials", 3)
    _add_ten(data, work / "more")
    time("ten more images, to split", "dvc", "repro", "split")
    return figures | {"peak_mb": max(memory)}


def _add_ten(data: Path, scratch: Path) -> None:
    write_belt(scratch, 1, 2)
    with (data / "labels.csv").open("a") as labels:
        for row in (scratch / "labels.csv").read_text().splitlines()[1:11]:
            name = row.split(",")[0]
            shutil.copy(scratch / name, data / (new := name.replace("/", "/new-")))
            print(row.replace(name, new), file=labels)
