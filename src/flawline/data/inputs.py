"""What a task reads from outside the project's outputs, by content.

Every `dvc repro` asks whether it has changed, so pandas and the readers are imported only if it may have.
"""

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from flawline.config.data import Data
from flawline.config.params import load_task
from flawline.config.task import Task
from flawline.runtime.files import walk
from flawline.support import atomic, cache
from flawline.support.digests import code_hash, digest, file_digests
from flawline.support.frames import file_of
from flawline.support.layout import ADDED, CACHE, EDITS, LINE, MARKER, PACKAGE

if TYPE_CHECKING:
    from flawline.data.readers import Dataset

# A reader's first call imports modules, whose files are not data.
_CODE = tuple(
    os.path.join(folder, "")
    for folder in (str(PACKAGE), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
)
_listeners: list[dict[str, set[str]]] = []


class Record(TypedDict):
    files: dict[str, str]  # The hash of every file that was opened or named. Empty for a missing one.
    folders: dict[str, str]  # The hash of the names in every folder that was searched.
    pictures: list[str]  # The images and masks among the files.
    content: str  # The hash of what came of them: labels, images and masks.


def read(data: Data, task: str = "") -> "Dataset":
    """With a task's name, as that task's edits leave it."""
    from flawline.data import readers

    dataset = readers.read(data.path, **data.model_dump(exclude={"path"}))
    return _edited(dataset, task)


def _edited(dataset: "Dataset", task: str) -> "Dataset":
    from flawline.data.edits import line, replay

    return replay.edited(dataset, line.load_edits(load_task(task)), task) if task else dataset


def record(data: Data, task: str = "") -> Record:
    """Reads the labels again only if a file or folder that the last reading touched has changed."""
    labels = load_task(task).labels if task else None  # Edits are read with the normal class's current name.
    key = digest(data, task, labels and (labels.normal, labels.known), code_hash())
    file = CACHE / "inputs" / f"{key}.json"
    last = cache.read_json(file)
    if last and last["files"] == _hashes(list(last["files"])) and last["folders"] == _names(last["folders"]):
        return last
    dataset, files, folders = watched_read(data, task)
    hashes = _hashes(sorted(files))
    pictures = _pictures(dataset, data)
    content = digest(
        dataset.frame.to_dict("list"), dataset.format, dataset.notes, [hashes[path] for path in pictures]
    )
    new = Record(files=hashes, folders=_names(sorted(folders)), pictures=pictures, content=content)
    atomic.write_json(file, new)
    return new


def source_digest(task: Task) -> str:
    return digest([record(Data(path=path))["content"] for path in task.source.paths])


def weights_digest(task: Task) -> str:
    """Empty for the model hub's weights, which a backbone's name fixes."""
    if not task.weights:
        return ""
    files = [file for file in walk(task.weights) if file.suffix == ".safetensors"]
    names = [file.relative_to(task.weights).as_posix() for file in files]
    return digest(names, file_digests([str(file) for file in files]))


def marker(data: Data) -> Path:
    """The file that, if it is there, says that the images are generated."""
    return (data.images or (data.path if data.path.is_dir() else data.path.parent)) / MARKER


def named_paths(data: Data) -> list[str]:
    """The settings that may be paths. A group, for one, is either a column or a side table."""
    return [str(value) for _, value in data if isinstance(value, Path | str)]


def watched_read(data: Data, task: str = "") -> tuple["Dataset", set[str], set[str]]:
    """The data set, and the files and folders that it depends on."""
    with _listening() as heard:
        dataset = read(data)
    dataset = _edited(dataset, task)  # Unheard, since it opens the cache, which is no input.
    # The audit hook misses files that a C library opens, such as a Parquet table, and files that were looked
    # for but absent. So also count the paths in the settings, and the listing of each file's folder.
    files = {path for path in (*heard["files"], *named_paths(data)) if os.path.isfile(path)}
    files.update(_pictures(dataset, data))
    around = {os.path.dirname(path) or "." for path in (*files, *named_paths(data))}
    if task:
        files.add(str(EDITS))
        around |= {str(ADDED / task), str(ADDED / task / LINE)}
    return dataset, files, heard["folders"] | around


def _pictures(dataset: "Dataset", data: Data) -> list[str]:
    """The files that readers only name, and later steps open."""
    from flawline.data.regions import mask_files

    masks = [path for regions in dataset.frame["regions"] for path in mask_files(regions)]
    return [*map(file_of, dataset.frame["path"]), *masks, str(marker(data))]


@contextmanager
def _listening() -> Iterator[dict[str, set[str]]]:
    _listeners.append({"files": set(), "folders": set()})
    try:
        yield _listeners[-1]
    finally:
        _listeners.pop()


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    """Python calls this for each file opened and folder listed, so a reader cannot forget to report one."""
    if not _listeners or event not in ("open", "os.scandir", "os.listdir"):
        return
    if isinstance(arguments[0], str | bytes | os.PathLike):  # It may also be the number of an open file.
        path = os.fsdecode(arguments[0])
        if not path.startswith(_CODE):
            _listeners[-1]["files" if event == "open" else "folders"].add(path)


sys.addaudithook(_hear)


def _hashes(paths: list[str]) -> dict[str, str]:
    return dict(zip(paths, file_digests(paths), strict=True))


def _names(folders: Iterable[str]) -> dict[str, str]:
    names = dict.fromkeys(folders, "")
    for folder in names:
        with suppress(OSError, ValueError), os.scandir(folder) as entries:
            # Hash whether each entry is a folder too: a link whose target was deleted keeps its name.
            names[folder] = digest(sorted((entry.name, entry.is_dir()) for entry in entries))
    return names
