"""Writing a project's files."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flawline.config import edit
from flawline.config.base import read_yaml
from flawline.config.data import Data
from flawline.config.params import check_name, resolve
from flawline.config.task import Task
from flawline.data.inputs import read
from flawline.project import repository
from flawline.support import atomic
from flawline.support.errors import FlawlineError, some
from flawline.support.frames import is_video
from flawline.support.layout import SAMPLE, STAMPS, TEMPLATE, Files

PARAMS = "params.yaml"
MOST_LEVELS_UP = 3  # Data further away does not move with the project, so its path stays absolute.
_FILES = [
    ".dvc/.gitignore",
    ".dvc/config",
    ".dvcignore",
    ".gitignore",
    "MLproject",
    "dvc.yaml",
    PARAMS,
    "pipeline",
]


def sample_project(folder: Path, preset: str) -> None:
    document = edit.read(TEMPLATE / PARAMS)
    for name, task in document["tasks"].items():
        task["preset"] = preset
        resolve(name, task, {}, TEMPLATE / "pipeline/presets")
    _check_new(folder)
    if taken := _taken(folder, list(document["tasks"])) + [SAMPLE] * (folder / SAMPLE).exists():
        raise FlawlineError(
            f"{folder} already has {some(taken)}, where the sample would go. "
            "Choose a new folder, or give your own images with --data."
        )
    _scaffold(folder, document)


def add_task(
    folder: Path,
    name: str | None,
    data: Data,
    sources: list[Path],
    mapping: dict[str, str],
    preset: str,
    track: Callable[[], bool] = lambda: False,
    *,
    scale: float | None = None,
    roi: str | None = None,
) -> list[str]:
    """Returns what was found, in words. `track` is asked, once the data has been read, whether DVC should keep it."""
    from flawline.project import labels_page
    from flawline.project.propose import propose
    from flawline.project.rehearsal import rehearse

    data = _absolute(data)
    if folder.resolve().is_relative_to(data.path.resolve()):
        raise FlawlineError(
            f"The project cannot be inside its data folder, {data.path}. Choose another place."
        )
    existing = (folder / PARAMS).exists() and (folder / "pipeline/presets").is_dir()
    document = edit.read(folder / PARAMS) if existing else _empty_params()
    if not existing:
        _check_new(folder)
    sources = [Path(os.path.abspath(path)) for path in sources]
    name = name or _name_after(data.path, folder)
    check_name(name)
    if name in document["tasks"]:
        raise FlawlineError(f"{folder / PARAMS} already has a task {name!r}. Give another name with --task.")
    _check_apart(folder, name, data.path, existing)
    proposal = propose(data, sources, mapping, scale, roi)
    entry = document["tasks"][name] = _blank_task()
    edit.assign(entry, _stored(proposal.values, folder) | {"preset": preset})
    # With absolute paths, so that it can be read from here.
    task = resolve(name, entry, proposal.values, (folder if existing else TEMPLATE) / "pipeline/presets")
    rehearsal = rehearse(
        task, proposal.dataset.frame, (folder if existing else TEMPLATE) / "pipeline/expectations"
    )
    page = labels_page.render(task, proposal, rehearsal)
    if tracked := track():
        edit.assign(entry, _stored(_copied(proposal.values, task, folder), folder))
    if existing:
        edit.write(folder / PARAMS, document)
    else:
        _scaffold(folder, document)
    if tracked:
        repository.track(folder, repository.RAW / name)
        proposal.lines.append(f"The data is copied to {repository.RAW / name}, under DVC. Edit it there.")
    else:
        proposal.lines.append(
            "The data stays where it is. With --track, `dvc push` would share a copy of it."
        )
    if proposal.cut and not task.image.roi:
        with atomic.replacing(picture := folder / "reports" / name / "banner.png") as draft:
            proposal.cut.save(draft)
        proposal.lines.append(
            f"A burnt-in banner or scale bar is cut off (image.crop). {picture} shows it in red."
        )
    atomic.write(file := folder / Files(name).labels_page, page.encode(errors="replace"))
    look = f"Look at {file} before you train: it shows how the labels were read."
    return [f"Task: {name}", *proposal.lines, *rehearsal.warnings, look]


def _absolute(data: Data) -> Data:
    paths: dict[str, Any] = {
        key: Path(os.path.abspath(value)) for key, value in data if isinstance(value, Path)
    }
    side_tables = {
        key: os.path.abspath(value) for key, value in data if isinstance(value, str) and os.path.isfile(value)
    }
    return data.model_copy(update=paths | side_tables)


def _name_after(path: Path, project: Path) -> str:
    folder = path if path.is_dir() else path.parent
    named = path.stem if is_video(path) else folder.name
    name = re.sub(r"[^A-Za-z0-9_]+", "-", named).strip("-_").lower() or "task"
    # The task's own folder in data/processed cannot be the one that holds its images.
    return f"{name}-task" if path.resolve().is_relative_to((project / Files(name).work).resolve()) else name


def _check_new(folder: Path) -> None:
    if taken := [name for name in _FILES if (folder / name).exists() and name != ".gitignore"]:
        raise FlawlineError(f"{folder} already has {some(taken)}. Choose a new folder.")
    if not shutil.which("git"):
        raise FlawlineError("DVC needs git, which is not installed.")


def _taken(folder: Path, tasks: list[str]) -> list[Path]:
    """What is already there of the paths that these tasks' stages would delete."""
    return sorted({path for name in tasks for path in Files(name).owned() if (folder / path).exists()})


def _check_apart(folder: Path, name: str, data: Path, existing: bool) -> None:
    lock = read_yaml(folder / "dvc.lock") if (folder / "dvc.lock").exists() else {}
    ran_before = f"ingest@{name}" in lock.get("stages", {})  # Then what is there is its own.
    taken = [path for path in _taken(folder, [name]) if not (existing and path.is_relative_to(STAMPS))]
    if taken and not ran_before:
        raise FlawlineError(
            f"{folder} already has {some(taken, 3)}, which the task {name!r} would replace. "
            "Move that away, or give another name with --task."
        )
    for path in Files(name).owned():
        if (folder / path).resolve().is_relative_to(data.resolve()):
            raise FlawlineError(
                f"The project writes {path} inside {data}, so that cannot be its data folder. "
                "Move the images to a folder of their own, such as data/raw."
            )


def _with_paths(value: Any, change: Callable[[Path], Any]) -> Any:
    """`value`, with each path in it changed. A side table's path is given as text."""
    if isinstance(value, dict):
        return {key: _with_paths(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_paths(each, change) for each in value]
    is_named = isinstance(value, str) and os.path.isabs(value) and os.path.exists(value)
    return change(Path(value)) if isinstance(value, Path) or is_named else value


def _stored(values: dict[str, Any], project: Path) -> dict[str, Any]:
    """Paths are relative, so that the project can be moved or cloned along with its data."""
    root = project.resolve()

    def relative(path: Path) -> str:
        for inside in (Path(os.path.abspath(project)), root):
            if path.is_relative_to(inside):
                return path.relative_to(inside).as_posix()
        for levels, above in enumerate(root.parents[:-1][:MOST_LEVELS_UP], 1):
            if path.is_relative_to(above):
                return Path(*[".."] * levels, path.relative_to(above)).as_posix()
        return path.as_posix()

    return _with_paths(values, relative)


def _copied(values: dict[str, Any], task: Task, project: Path) -> dict[str, Any]:
    """Copies the task's raw data into the project. Returns `values` with the copy's paths."""
    copy = project.resolve() / repository.RAW / task.name
    sets = [task.data, *(Data(path=path) for path in task.source.paths)]
    origin = repository.copy_raw(sets, copy)

    def moved(settings: dict[str, Any]) -> dict[str, Any]:
        return _with_paths(settings, lambda path: str(copy / path.relative_to(origin)))

    for data in sets:
        images = read(Data(**moved(dict(data)))).frame["path"]
        if outside := [path for path in images if not Path(path).is_relative_to(copy)]:
            shutil.rmtree(copy)
            raise FlawlineError(
                f"{data.path} names images by absolute paths, such as {outside[0]}, so a copy would not be read. "
                "Make them relative, or leave out --track."
            )
    mask = task.image.roi
    if not isinstance(mask, Path):
        return moved(values)
    # Copied to its own place if it lies among the data, or else beside it.
    mask_copy = copy / (mask.relative_to(origin) if mask.is_relative_to(origin) else f"roi-{mask.name}")
    mask_copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(mask, mask_copy)
    return moved(values | {"image.roi": None}) | {"image.roi": mask_copy}


def _empty_params() -> Any:
    document = edit.read(TEMPLATE / PARAMS)
    document["samples"], document["tasks"] = {}, {}
    return document


def _blank_task() -> Any:
    """The sample's belt task, for its comments, without what is particular to it."""
    task = edit.read(TEMPLATE / PARAMS)["tasks"]["belt"]
    blank: dict[str, Any] = {
        "data.group": None,
        "labels.normal": None,
        "labels.severity": [],
        "labels.warn_only": [],
        "split.folds": 5,
        "train.detector.steps": None,
        "train.detector.narrow": None,
    }
    edit.assign(task, blank | {"source.paths": [], "source.map": {}, "source.drop": []})
    return task


def _scaffold(folder: Path, params: Any) -> None:
    (folder / ".dvc").mkdir(parents=True, exist_ok=True)
    for name in _FILES:
        if (TEMPLATE / name).is_dir():
            shutil.copytree(TEMPLATE / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            with (folder / name).open("ab") as file:  # An existing .gitignore keeps its lines.
                file.write(b"\n" * bool(file.tell()) + (TEMPLATE / name).read_bytes())
    edit.write(folder / PARAMS, params)
    repository.commit(folder, _FILES)
