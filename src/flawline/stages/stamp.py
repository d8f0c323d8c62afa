"""Writes down what DVC cannot see for itself, as values that stages declare among their `params`."""

import os
import shutil
from pathlib import Path
from typing import Any

from flawline.config import edit
from flawline.config.data import Data
from flawline.config.params import PARAMS, load_params, load_task
from flawline.config.task import Task
from flawline.data import inputs
from flawline.data.dvc_files import track_added_images
from flawline.data.edits import log
from flawline.live import EVENTS
from flawline.stages import sample
from flawline.support import atomic
from flawline.support.digests import code_hash, digest, file_digests
from flawline.support.errors import FlawlineError, some
from flawline.support.layout import EDITS, EXPERIMENTS, Files, home, list_added_images

# The sections of a task that dvc.yaml names.
SECTIONS = ["image", "clean", "labels", "split", "source", "translate", "train", "decide"]


def run() -> None:
    tasks = [load_task(name) for name in load_params().tasks]
    _add_absent_sections()
    sample.run()
    _gather_edits(tasks)
    owned = [path for task in tasks for path in Files(task.name).owned()]
    for task in tasks:
        atomic.write_json(Files(task.name).stamp, _stamp(task, owned))


def _gather_edits(tasks: list[Task]) -> None:
    if home() != Path.cwd():  # An experiment's copy has only what git tracks, and takes in nothing new.
        if not EDITS.exists() and (home() / EDITS).exists():
            shutil.copyfile(home() / EDITS, EDITS)
        for image in list_added_images():  # DVC has checked out only those whose pointers are committed.
            if not image.exists():
                image.parent.mkdir(parents=True, exist_ok=True)
                image.symlink_to(home() / image)
    elif EVENTS.is_dir():
        from flawline.data.edits import line  # It brings pandas, which most runs of this stage do without.
        from flawline.live.corrections import FRAMES

        for task in tasks:
            if count := line.take_in(task, EVENTS):
                print(f"Corrections made at the line join {task.name}: {count}.")
        for name in line.find_unknown_tasks(EVENTS):
            print(
                f"Warning: {EVENTS} has corrections for {name}, which is no task. If it was renamed, replace "
                f"that name in {EVENTS / FRAMES}/*.json."
            )
    track_added_images()
    log.start()
    if orphans := log.tasks() - {task.name for task in tasks}:
        print(f"Warning: {EDITS} has edits for {some(sorted(orphans))}, which is no task. Was it renamed?")


def _stamp(task: Task, owned: list[Path]) -> dict[str, Any]:
    sources = [Data(path=path) for path in task.source.paths]
    for data in (task.data, *sources):
        for named in inputs.named_paths(data):
            _link_from_home(Path(named))
    roi_files = [task.image.roi] if isinstance(task.image.roi, Path) else []
    for file in filter(None, (task.weights, *roi_files)):
        _link_from_home(file)
    for path in (task.data.path, task.data.images, task.weights, *task.source.paths):
        if path and not path.exists():
            raise FlawlineError(f"params.yaml names {path}, which does not exist.")
    # Also store values derived from the settings, such as `validates`. A stage can then depend on one of them,
    # and not on a whole section.
    derived = [name for name, member in vars(Task).items() if isinstance(member, property)]
    return {
        **task.model_dump(mode="json"),
        **{name: getattr(task, name) for name in derived},
        "code": code_hash(),
        "data_files": digest(_content(task.data, owned, task.name), file_digests(list(map(str, roi_files)))),
        "source_files": digest([_content(source, owned) for source in sources]),
        "weights_files": inputs.weights_digest(task),
    }


def _content(data: Data, owned: list[Path], task: str = "") -> str:
    try:
        record = inputs.record(data, task)
    except FlawlineError as error:  # The stage that reads these files will say so. Other tasks can go on.
        return digest(str(error))
    doomed = tuple(os.path.join(os.path.abspath(path), "") for path in owned)
    for file in record["pictures"]:
        if os.path.join(os.path.abspath(file), "").startswith(doomed):
            raise FlawlineError(
                f"{file} lies where a stage writes its results, and would be deleted. Move it."
            )
    return record["content"]


def _add_absent_sections() -> None:
    """DVC refuses to watch a key that is not there. An empty section means the same as none."""
    absent = [
        (name, section)
        for name, values in load_params().tasks.items()
        for section in SECTIONS
        if section not in values
    ]
    if absent:
        document = edit.read(PARAMS)
        tasks = {str(name): values for name, values in document["tasks"].items()}
        for name, section in absent:
            tasks[name][section] = {}
        edit.write(PARAMS, document)
        print(f"Added empty sections to {PARAMS}, for DVC to watch. No setting has changed.")


def _link_from_home(path: Path) -> None:
    """A queued experiment runs in a copy of the project that lacks whatever git and DVC do not track."""
    project = home()
    if project == Path.cwd() or path.exists() or not (project / path).exists():
        return
    wanted = [path]
    if not (project / path).is_dir():  # A table's images lie beside it.
        wanted += [path.parent / name for name in os.listdir(project / path.parent)]
    for each in wanted:
        # One link, to the highest folder that is missing, serves everything below it.
        link = next((part for part in (*reversed(each.parents), each) if not part.exists()), None)
        if link and not project.is_relative_to(target := (project / link).resolve()):
            if not link.parent.resolve().is_relative_to(project / EXPERIMENTS.parts[0]):
                raise FlawlineError(
                    f"{path} is too far above the project for this experiment. Make it absolute."
                )
            link.unlink(missing_ok=True)  # An earlier experiment's, if the project has moved since.
            link.symlink_to(target)
