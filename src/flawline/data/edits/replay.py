"""A data set as its edits leave it."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from flawline.config.params import load_params
from flawline.data.edits.log import Edit, Log, size_of
from flawline.data.readers import Dataset
from flawline.data.readers.dataset import note_images
from flawline.data.regions import Region
from flawline.data.tables import label_column
from flawline.runtime.files import find_images, is_image
from flawline.runtime.pairing import pair_masks
from flawline.support.digests import digest, file_digests
from flawline.support.errors import some
from flawline.support.frames import file_of, frame_path, split_frame
from flawline.support.layout import ADDED, EDITS, list_added_images

Row = dict[str, Any]  # Of a reader's frame.


@dataclass
class Known:
    """All that is known of one image."""

    labels: dict[str, str]  # By target, the first one first. Empty for a class that is not known.
    regions: list[Region]
    sound: bool  # It is known to be sound wherever it has no region.
    left_out: bool = False
    rejected: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, row: Row, heads: Sequence[str], edits: Iterable[Edit] = ()) -> "Known":
        labels = {head: row[label_column(head)] for head in heads}
        known = cls(labels, json.loads(row["regions"] or "[]"), sound=row["regions"] != "")
        first, marked = heads[0], set[str]()
        for edit in edits:
            known.labels |= {head: name for head, name in edit.labels.items() if head in heads}
            if first in edit.labels:
                known.regions, known.sound = [], edit.sound
            if edit.erase:
                known.regions = [region for region in known.regions if key_of(region) not in edit.erase]
            known.regions += edit.mark
            marked.update(map(key_of, edit.mark))
            known.rejected.update(edit.reject)
            if edit.left_out is not None:
                known.left_out = edit.left_out
        # Marks replace a class that was given for the whole image. That class applies again if they are erased.
        if marked and any(key_of(region) in marked for region in known.regions):
            known.labels[first] = ""
        return known


def key_of(region: Region) -> str:
    """A name for a region that stays the same when its mask file's folder is moved."""
    return digest(region | {"mask": os.path.basename(region.get("mask", ""))})[:12]


def edited(dataset: Dataset, log: Log, task: str) -> Dataset:
    by_digest, notes = log.by_digest(), list(dataset.notes)
    if log.torn:
        notes.append(f"These lines of {EDITS} are not whole, and are passed over: {some(log.torn)}.")
    if not by_digest:
        return replace(dataset, notes=notes)
    listed = dataset.frame.to_dict("records")
    unlisted = unlisted_rows(dataset, log, task)
    digests = digests_among([row["path"] for row in (*listed, *unlisted)], log)
    # Skip copies of images that are already listed: the clean stage would remove them as duplicates.
    listed_digests = {digests.get(row["path"]) for row in listed} | {None}
    joining = [row for row in unlisted if digests.get(row["path"]) not in listed_digests]
    _place(joining, dataset.frame, given_groups(log, digests))

    rows = listed + joining
    known = {
        row["path"]: Known.of(row, dataset.heads, by_digest[digests[row["path"]]])
        for row in rows
        if row["path"] in digests
    }
    drawn = bool(dataset.normal) or any(row["regions"] for row in listed)
    drawn = drawn or any(each.regions for each in known.values())
    left_out = {path for path, each in known.items() if each.left_out}
    rows = [_row(row, known.get(row["path"]), drawn) for row in rows if row["path"] not in left_out]

    note_images(notes, f"Images are left out by {EDITS}", sorted(left_out))
    advice = f"If they came from the line, fetch {(ADDED / task).as_posix()}."
    note_images(notes, f"{EDITS} has edits of images that are gone or changed", lost(log, digests), advice)
    if strange := {head for edit in log.standing for head in edit.labels} - set(dataset.heads):
        notes.append(f"{EDITS} has classes for {some(sorted(strange))}, which is no target of this task.")
    return replace(dataset, frame=pd.DataFrame(rows, columns=dataset.frame.columns), notes=notes)


def _row(row: Row, known: Known | None, drawn: bool) -> Row:
    """`drawn`: the data set has or awaits regions, and so says that an image is sound by an empty list of them."""
    if known is None:
        return row
    labels, regions = dict(known.labels), ""
    if known.regions:
        regions = json.dumps(known.regions)
    elif known.sound and drawn:
        regions, labels[next(iter(labels))] = "[]", ""
    columns = {label_column(head): name for head, name in labels.items()}
    return row | columns | {"regions": regions, "origin": f"{EDITS}, {row['origin']}"}


def digests_among(paths: Sequence[str], log: Log, *, undone: bool = False) -> dict[str, str]:
    """The digest of each of these files that has a standing edit or, with `undone`, any edit."""
    pictures = [picture for edit in (log.edits if undone else log.standing) for picture in edit.images]
    sizes, wanted = {each.bytes for each in pictures}, {each.digest for each in pictures}
    alike = [path for path in paths if size_of(path) in sizes]
    return {path: found for path, found in zip(alike, file_digests(alike), strict=True) if found in wanted}


def lost(log: Log, digests: dict[str, str]) -> list[str]:
    """The names of the edited images that `digests_among` did not find."""
    there = set(digests.values())
    return sorted({each.name for edit in log.standing for each in edit.images if each.digest not in there})


def given_groups(log: Log, digests: dict[str, str]) -> dict[str, str]:
    """By path: the group that an edit gave to a picture from outside the data set."""
    groups = {each.digest: each.group for edit in log.standing for each in edit.images if each.group}
    return {path: groups[found] for path, found in digests.items() if found in groups}


def unlisted_rows(dataset: Dataset, log: Log, task: str) -> list[Row]:
    """Images with no label: those among the data set's own that it does not list, and those added to the task."""
    frame, tree = dataset.frame, dataset.trees[0] if dataset.trees else None
    listed = set(map(os.path.abspath, frame["path"]))
    folders = frame["path"].map(os.path.dirname)
    if tree and not dataset.table and dataset.format != "coco":
        images = list(tree.images)
    else:  # A label file may lie in a folder of other things, so only its images' own folders count.
        places = [Path(folder) for folder in sorted(set(folders)) if os.path.isdir(folder or ".")]
        beside = [file for place in places for file in sorted(place.glob("[!.]*")) if is_image(file)]
        others = [file for file in beside if os.path.abspath(file) not in listed]
        images = list(pair_masks(tree.root, beside)) if tree and others else []
    if (ADDED / task).is_dir():
        images += find_images([ADDED / task])
    images += _find_images_under_former_names(log)
    # If all the listed images of a folder are of one group, its unlisted images join that group.
    groups = frame["group"].groupby(folders).agg(lambda names: names.iat[0] if names.nunique() == 1 else "")
    rows = [blank_row(dataset, str(image), groups.get(str(image.parent), "")) for image in images]
    return [row for row in (*rows, *_edited_frames(frame, log)) if os.path.abspath(row["path"]) not in listed]


def _find_images_under_former_names(log: Log) -> list[Path]:
    """The edited images in directories of `data/added` that belong to no current task, as after a rename."""
    if not ADDED.is_dir():
        return []
    tasks = load_params().tasks
    orphans = [str(path) for path in list_added_images() if path.relative_to(ADDED).parts[0] not in tasks]
    return list(map(Path, digests_among(orphans, log)))


def _edited_frames(frame: pd.DataFrame, log: Log) -> list[Row]:
    """A row for each frame of a video that has an edit, since the sample of frames thins as videos are added."""
    times: dict[str, set[float]] = {}  # By the name of the video's file.
    for edit in log.standing:
        for video, seconds in (split_frame(picture.name) for picture in edit.images):
            if seconds is not None:
                times.setdefault(video, set()).add(seconds)
    if not times:
        return []
    videos = {file_of(row["path"]): row for row in frame.to_dict("records")}
    return [
        row | {"path": frame_path(video, seconds)}
        for video, row in videos.items()
        for seconds in sorted(times.get(os.path.basename(video), ()))
    ]


def blank_row(dataset: Dataset, path: str, group: str) -> Row:
    given = {"path": path, "origin": os.path.basename(path), "group": group, "magnification": float("nan")}
    return dict.fromkeys(dataset.frame.columns, "") | given


def _place(joining: list[Row], frame: pd.DataFrame, groups: dict[str, str]) -> None:
    """Give each new row a group and a fold, if the others have them."""
    grouped, folds = (frame["group"] != "").any(), sorted(set(frame["fold"]))
    fold_of_group = dict(zip(frame["group"], frame["fold"], strict=True))
    for row in joining:
        if grouped:
            row["group"] = groups.get(row["path"]) or row["group"] or Path(row["path"]).parent.name
        dealt = folds[int(digest(row["group"] or row["origin"]), 16) % len(folds)]
        row["fold"] = fold_of_group.get(row["group"], dealt) if grouped else dealt
