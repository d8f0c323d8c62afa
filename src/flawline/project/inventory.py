"""What became of every file in a data set's folders."""

import os
from collections import defaultdict
from pathlib import Path

from flawline.data.readers import Dataset
from flawline.data.regions import mask_files
from flawline.runtime.files import is_image, is_unread_picture, walk
from flawline.support.frames import file_of, is_video

_ORDER = [
    "images",
    "videos",
    "masks",
    "empty masks",
    "pictures left out",
    "pictures of a kind that is not read",
]
_HIDDEN = "hidden and system files"


def inventory(path: Path, dataset: Dataset) -> tuple[list[Path], dict[str, list[Path]]]:
    """The folders that were counted, and their files by kind. Each file is of one kind."""
    frame = dataset.frame
    images = {Path(file_of(path)) for path in frame["path"]}
    masks = {Path(mask) for regions in frame["regions"] for mask in mask_files(regions)}
    # A label file may lie in a folder of other things, so then only the folders of what it names are counted.
    whole = [tree.root for tree in dataset.trees] if path.is_dir() else []
    files = {file for folder in whole for file in walk(folder, hidden=True)}
    visible = {file for tree in dataset.trees[: len(whole)] for file in tree.files}
    apart = sorted({file.parent for file in (images | masks | {path}) - files if file.is_file()})
    for folder in apart:
        own = [folder / name for name in os.listdir(folder) if not (folder / name).is_dir()]
        files.update(own)
        visible.update(file for file in own if not file.name.startswith("."))

    def kind(file: Path) -> str:
        if file in images and is_video(file):
            return "videos"
        if file in images or file in masks:
            return "images" if file in images else "masks"
        if file not in visible:
            return _HIDDEN
        if is_image(file):
            return "empty masks" if file in blank else "pictures left out"
        if is_unread_picture(file):
            return "pictures of a kind that is not read"
        return f"{file.suffix.lower() or 'other'} files"

    blank = {mask for tree in dataset.trees for mask in tree.blank_masks}
    kinds = defaultdict(list)
    for file in sorted(files):
        kinds[kind(file)].append(file)
    order = [*_ORDER, *sorted(kinds.keys() - {*_ORDER, _HIDDEN}), _HIDDEN]
    return [*whole, *apart], {name: kinds[name] for name in order if name in kinds}
