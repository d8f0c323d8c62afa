"""What studies and grids share: their definition files, and the task's data under other settings."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from flawline.config.base import S, parse, read_yaml
from flawline.config.params import load_task
from flawline.config.task import Task
from flawline.data.ingest import ingest
from flawline.data.prepare import labelled
from flawline.data.prepared import Prepared
from flawline.support.digests import digest
from flawline.support.errors import FlawlineError, some
from flawline.support.layout import Files

_SPLIT = ["path", "group", "fold", "inner", "leak"]


def definition(kind: type[S], folder: Path, name: str) -> S:
    for file in (folder / f"{name}.yaml", Path(name)):
        if file.is_file():
            return parse(kind, read_yaml(file), file)
    raise FlawlineError(
        f"There is no {name!r} in {folder}. It has: {some(sorted(f.stem for f in folder.glob('*.yaml')))}."
    )


class Variants:
    """A task's prepared data. Every variant keeps the task's own folds, so that scores pair up."""

    def __init__(self, name: str) -> None:
        self.task = load_task(name)
        command = [sys.executable, "-m", "dvc", "repro", "--quiet", f"validate_splits@{name}"]
        if subprocess.run(command, check=False).returncode:
            raise FlawlineError(f"The data stages failed. `dvc repro validate_splits@{name}` shows why.")
        self.data = Prepared.load(Files(name))
        self._made = {_data_key(self.task): self.data}

    def prepare(self, task: Task) -> Prepared:
        if task.split.model_dump(exclude={"compare_random"}) != self.task.split.model_dump(
            exclude={"compare_random"}
        ):
            raise FlawlineError(
                "A grid or a study cannot change `split`: its scores would not compare. Set it in params.yaml."
            )
        if (key := _data_key(task)) not in self._made:
            manifest, facts = ingest(task)
            own = labelled(task, manifest, facts.geometry)
            images = own.images.drop(columns=["group", "fold"]).merge(self.data.images[_SPLIT], on="path")
            self._made[key] = replace(
                own, images=images, tiles=own.tiles[own.tiles["path"].isin(images["path"])]
            )
        return self._made[key]


def _data_key(task: Task) -> str:
    return digest(task.data, task.image, task.clean, task.labels)
