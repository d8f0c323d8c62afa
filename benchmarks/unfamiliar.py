"""How often a model calls images unfamiliar, and how often it is wrong with the status `ok`.

    python benchmarks/unfamiliar.py PROJECT TASK [--foreign FOLDER ...] [--leave-out CLASS ...]

PROJECT has been trained. Its sound images are tried dimmed and enlarged, and each FOLDER holds another surface.
For each CLASS, a copy of the task is trained without it, and then shown its images.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import pandas as pd
from common import command, configure
from PIL import Image

import flawline
from flawline.data.tables import label_columns
from flawline.runtime.model import Model
from flawline.support.layout import Files

MOST = 120  # Images of each kind.
FAULTS = {
    "a quarter of the light": lambda image: image.point(lambda level: level / 4),
    "three times the size": lambda image: image.resize((3 * image.width, 3 * image.height)),
}


def some_of(paths: list) -> list:
    return paths[:: 1 + len(paths) // MOST]


def flagged(model: Model, paths: list) -> str:
    statuses = [each.status for each in model.predict(some_of(paths))]
    return f"{statuses.count('unfamiliar')} of {len(statuses)} unfamiliar"


def with_faults(model: Model, sound: list[str]) -> None:
    head = model.spec.heads[0]
    clear = [each.path for each in model.predict(some_of(sound)) if each[head.name] == head.normal]
    for name, fault in FAULTS.items():
        answers = model.predict(fault(Image.open(path).convert("RGB")) for path in clear)
        wrong = sum(each.status == "ok" and each[head.name] != head.normal for each in answers)
        unfamiliar = sum(each.status == "unfamiliar" for each in answers)
        print(f"{name}: of {len(clear)} sound images, {wrong} wrong and ok, {unfamiliar} unfamiliar")


def trained_without(task: str, name: str, copy: Path) -> Model:
    shutil.copytree(".", copy, symlinks=True, dirs_exist_ok=True)
    configure(copy, {"clean.drop": [name], "split.holdout": True, "split.compare_random": False}, task)
    command("dvc", "repro", f"export@{task}", cwd=copy)
    return flawline.load(copy / Files(task).model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=lambda name: Path(name).resolve())
    parser.add_argument("task")
    parser.add_argument("--foreign", type=lambda name: Path(name).resolve(), nargs="+", default=[])
    parser.add_argument("--leave-out", nargs="+", default=[], help="classes of the first target")
    options = parser.parse_args()
    os.chdir(options.project)
    model = flawline.load(Files(options.task).model)
    images = pd.read_parquet(Files(options.task).labelled_images)
    paths_by_class = images.groupby(label_columns(images)[0])["path"].agg(list)
    print("its own images:", flagged(model, list(images["path"])))
    if normal := model.spec.heads[0].normal:
        with_faults(model, paths_by_class[normal])
    for folder in options.foreign:
        print(f"{folder.name}:", flagged(model, sorted(folder.rglob("*.jpg"))))
    for name in options.leave_out:
        # Beside the project, so that its relative paths to the data still hold.
        with tempfile.TemporaryDirectory(dir=options.project.parent) as scratch:
            without = trained_without(options.task, name, Path(scratch))
        print(f"{name}, left out:", flagged(without, paths_by_class[name]), flush=True)


if __name__ == "__main__":
    main()
