"""Data that starts without defects: every image is sound, or none has a label yet.

Marks and class folders may be added to it at any time, and are then read as usual.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from flawline.data.class_names import DEFECT, is_defect, is_normal
from flawline.data.readers.dataset import Dataset, Entry, frame_of, note_images
from flawline.data.readers.tree import Tree
from flawline.data.regions import labels_of, relabelled
from flawline.data.tables import label_column
from flawline.support.frames import file_of, is_frame

BARE = "no label files"  # The format of images that come with nothing else.
GOOD = "good"  # The normal class, where no folder or label names it.
_OUTDATED = re.compile(r"Images with no|The [\d,]+ folders")
_DATE = re.compile(r"\d{4}")


class Start(NamedTuple):
    """What the settings say of images that have no label."""

    sound: bool  # Otherwise they are listed with an empty one.
    sound_folders: Collection[str]  # These name no class, whatever they are called.


def completed(found: Dataset | None, tree: Tree, images: list[Path], start: Start) -> Dataset:
    """`found`, with a row for each of `images` that it lacks, and with what their folders say."""
    found = found or Dataset(BARE, frame_of([], []).assign(**{"label:label": ""}), ["label"], [])
    column, listed = label_column(found.heads[0]), set(map(Path, found.frame["path"]))
    lacking = [Entry(path, tree.name(path), tree.subset(path)) for path in images if path not in listed]
    parts = [found.frame, frame_of(lacking, []).assign(**{column: ""})]
    frame = pd.concat([part for part in parts if len(part)], ignore_index=True)

    folders = tree.class_folders(list(map(Path, frame["path"])))
    classes = _folder_classes(folders, start.sound_folders)
    labels, regions = [], []
    for names, label, drawn in zip(folders, frame[column], frame["regions"], strict=True):
        of_folder = classes[names]
        if labels_of(drawn):
            # A mask in cam_left/ would get the class cam_left. That folder is a place, so call its class
            # `defect`.
            places = set(names) - {of_folder} if found.format == "masks" else set()
            drawn = relabelled(drawn, dict.fromkeys(places, DEFECT))
        elif found.format != "table" or not label:
            if of_folder and not is_normal(of_folder):
                label, drawn = of_folder, ""
            elif label in ("", *names):  # Then it was only a guess from the folder's name.
                label = of_folder
        if not drawn and (is_normal(label) or (start.sound and not label)):
            drawn = "[]"
        labels.append("" if drawn == "[]" else label)
        regions.append(drawn)

    normal_names = sorted(filter(is_normal, {*frame[column], *classes.values()}))
    frame = frame.assign(**{column: labels, "regions": regions})
    # Drop the reader's notes that no longer hold: every image now has a row, and folders are not groups.
    notes = [note for note in found.notes if not _OUTDATED.match(note)]
    # A video of a defect shows it in only some of its frames.
    doubtful = frame["path"].map(is_frame) & (frame[column] != "")
    frame.loc[doubtful, column] = ""
    clips = dict.fromkeys(map(file_of, frame.loc[doubtful, "path"]))
    note_images(
        notes, "Videos in a defect's folder have no label", clips, "Mark them with `flawline review`."
    )
    return replace(
        found,
        frame=frame,
        notes=notes,
        normal=found.normal or next(iter(normal_names), GOOD),
    )


def _folder_classes(
    folders: list[tuple[str, ...]], sound_folders: Collection[str]
) -> dict[tuple[str, ...], str]:
    """The class that each chain of folders names, or "" if it names only a camera, a day or the like.

    A folder is a class if it has a sound or a defect's name, or if it lies beside one such as good/.
    """
    chains = set(folders)
    beside_sound = {names[:level] for names in chains for level, name in enumerate(names) if is_normal(name)}
    classes = {}
    for names in chains:
        sound = [name for name in names if is_normal(name)]
        defects = [name for name in names if is_defect(name)] if len(chains) > 1 else []
        beside = [name for level, name in enumerate(names) if names[:level] in beside_sound]
        undated = [name for name in beside if not _DATE.search(name)]
        candidates = [name for name in sound + defects[::-1] + undated if name not in sound_folders]
        classes[names] = candidates[0] if candidates else ""
    return classes
