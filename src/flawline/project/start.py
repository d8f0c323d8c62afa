"""Whether a user's data starts with defects, with sound images alone, or with no labels."""

import os
from pathlib import Path

from flawline.config.data import Data
from flawline.data.class_names import are_numbered, is_defect, is_normal
from flawline.data.ingest import read
from flawline.data.misreads import count_off
from flawline.data.readers import Dataset, NoLabelsError
from flawline.data.readers.folder_roles import FOLDER
from flawline.data.readers.unmarked import BARE
from flawline.data.tables import has_labels, label_column, raw_classes


def read_as_found(data: Data) -> tuple[Data, Dataset]:
    """`data` comes back with `good` set if it has only a normal class, or `unlabelled` if it has none."""
    try:
        dataset = read(data)
        start = "" if data.open_ended else _start_of(data, dataset)
    except NoLabelsError:
        dataset = read(data.model_copy(update={"unlabelled": True}))
        in_good_folder = is_normal(data.path.name) or (dataset.frame["regions"] == "[]").all()
        start = "good" if in_good_folder else "unlabelled"
    if start:
        data = data.model_copy(update={start: True})
        dataset = read(data)
    return _with_sound_folders(data, dataset)


def _start_of(data: Data, dataset: Dataset) -> str:
    """The setting that labels without any defect call for. Empty for other labels."""
    if len(dataset.heads) > 1:
        return ""
    classes = raw_classes(dataset.frame, dataset.heads[0])
    if all(map(is_normal, classes)) and has_labels(dataset.frame):
        return "good"
    if dataset.format != "folders" or any(map(is_defect, classes)):
        return ""
    # A folder that holds all the images is no class, and neither are subfolders of good/, such as one for each
    # day.
    above = Path(os.path.commonpath(list(dataset.frame["path"]))).relative_to(data.path.parent).parts
    if any(map(is_normal, above)) and (len(classes) == 1 or are_numbered(classes)):
        return "good"
    if FOLDER in data.targets or any(map(is_normal, classes)):
        return ""
    # Nor are specimens classes: kos01, kos02 and so on, or folders that the user has called groups.
    frame = dataset.frame
    are_groups = data.group == FOLDER and (frame["group"] == frame[label_column(dataset.heads[0])]).all()
    return "unlabelled" if len(classes) == 1 or are_groups or count_off(classes) else ""


def _with_sound_folders(data: Data, dataset: Dataset) -> tuple[Data, Dataset]:
    """The user has said that all of this is sound, so cut_edge/ is a place. Beside good/, tear/ is still a class."""
    if not data.good or dataset.format not in (BARE, "masks"):
        return data, dataset
    folders = {name for path in dataset.frame["path"] for name in dataset.trees[0].parts(Path(path))[:-1]}
    places = set(dataset.frame[label_column(dataset.heads[0])]) - {""}
    if any(map(is_normal, folders)):
        places = {name for name in places if not is_defect(name)}
    if not places:
        return data, dataset
    data = data.model_copy(update={"sound_folders": sorted(places)})
    return data, read(data)
