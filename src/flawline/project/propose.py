"""Looking at a user's data to propose a task's settings."""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from flawline.config.data import Data
from flawline.config.data import Image as Settings
from flawline.config.task import Source
from flawline.data.borrowed import source_classes
from flawline.data.class_names import is_normal, is_superficial, severity_rank
from flawline.data.ingest import read, readable, region_for, usual_size, without_region_mask
from flawline.data.label import NORMAL, in_order, is_number
from flawline.data.readers import Dataset
from flawline.data.regions import labels_of
from flawline.data.source import read_source
from flawline.data.tables import label_column, raw_classes
from flawline.project.detection import detector_settings
from flawline.project.margins import margins
from flawline.project.start import read_as_found
from flawline.runtime.decode import probe
from flawline.runtime.roi import roi_of
from flawline.support.errors import FlawlineError, some
from flawline.support.frames import file_of

_SPOT = "1"  # Severstal's class of specks, which the belt paper drops.
_LARGEST_TILE = 512
SOUND_FOLDS = 3  # Each fold is one more training, and with no defects there is nothing to spread over more.


@dataclass
class Proposal:
    path: Path  # As the user gave it.
    dataset: Dataset
    values: dict[str, Any] = field(default_factory=dict)  # Dotted keys of a task.
    lines: list[str] = field(default_factory=list)  # What to tell the user.
    cut: Image.Image | None = None  # An image in which what is not inspected is red.
    usual_size: tuple[int, int] = (0, 0)


def propose(
    data: Data,
    sources: list[Path],
    mapping: dict[str, str],
    scale: float | None = None,
    roi: str | None = None,
) -> Proposal:
    """`scale` and `roi` are the user's, if given."""
    image = _region(roi)
    data, dataset = _with_magnification(*read_as_found(data))
    dataset = without_region_mask(dataset, image)
    frame, proposal = dataset.frame, Proposal(data.path, dataset)
    if dataset.table and dataset.table.path.parent == data.path:  # Another table may join it later.
        data = data.model_copy(update={"path": dataset.table.path})
    _check_present(frame)
    proposal.lines += [f"Found {len(frame)} images ({dataset.format}).", *dataset.notes]
    proposal.values |= {f"data.{key}": value for key, value in data if value} | {
        "data.targets": dataset.heads
    }
    classes = _open_labels(data, proposal) if data.open_ended else _labels(dataset, proposal)
    _geometry(data, image, scale, proposal)
    _groups(data, frame, proposal)
    if sources or mapping:
        _source(data, sources, mapping, classes, proposal)
    return proposal


def _region(text: str | None) -> Settings:
    """Image settings that hold the text of --roi as a box or a path."""
    roi = None if text is None else roi_of(text)
    if text is None or roi is None:
        return Settings()
    return Settings(roi=Path(os.path.abspath(text)) if roi.frame else roi.box)


def _with_magnification(data: Data, dataset: Dataset) -> tuple[Data, Dataset]:
    """A column of that name is used unasked, unless it is a target."""
    name = "magnification"
    offered = dataset.format == "table" and dataset.table and dataset.table.has(name)
    if data.magnification or not offered or name in map(str.casefold, data.targets):
        return data, dataset
    named = data.model_copy(update={name: name})
    try:
        return named, read(named)
    except FlawlineError as error:
        dataset.notes.append(f"Magnifications are not used. {error}")
        return data, dataset


def _check_present(frame: pd.DataFrame) -> None:
    if lacking := [
        f"{path} ({origin})"
        for path, origin in frame[["path", "origin"]].to_numpy()
        if not os.path.isfile(file_of(path))
    ]:
        raise FlawlineError(
            f"These labels have no image: {some(lacking)}. Remove them, or give the images' folder with --images."
        )


def _open_labels(data: Data, proposal: Proposal) -> list[str]:
    """For a task whose defects are still to come. labels.known stays empty, so that they may have any name."""
    frame, [head], normal = proposal.dataset.frame, proposal.dataset.heads, proposal.dataset.normal
    proposal.values |= {"labels.known": {}, "labels.normal": normal}
    if data.unlabelled:
        proposal.lines.append(
            "No image has a label. Label some with `flawline review`, or give --good if all are sound. "
            "If the folders are classes, give --target folder."
        )
        return [normal]
    if data.sound_folders:
        proposal.lines.append(
            f"These folders are sound too: {some(data.sound_folders)} (data.sound_folders)."
        )
    defects = sorted(raw_classes(frame, head))
    if defects:
        proposal.lines.append(
            f"Images labelled {some(defects)} count as damaged. The rest are sound (data.good)."
        )
    else:
        proposal.values["split.folds"] = SOUND_FOLDS
        proposal.lines.append("All are sound (data.good). Defects that you mark or add later will be used.")
    proposal.lines.append(f"The normal class is {normal} (labels.normal).")
    return [normal, *defects]


def _labels(dataset: Dataset, proposal: Proposal) -> list[str]:
    """Returns the classes of the first head."""
    frame, values = dataset.frame, proposal.values
    known = {head: in_order(raw_classes(frame, head)) for head in dataset.heads}
    for head, names in known.items():
        counts = Counter(frame[label_column(head)])
        counts.update(name for regions in frame["regions"] for name in labels_of(regions))
        sound = [f"sound ({count})"] if (count := (frame["regions"] == "[]").sum()) else []
        proposal.lines.append(
            f"{head}: " + some([*sound, *(f"{name} ({counts[name]})" for name in names)], 12)
        )
    values["labels.known"] = known
    if ordered := [head for head, names in known.items() if _is_scale(names)]:
        values["labels.ordered"] = ordered
        proposal.lines.append(
            f"These are scales, whose values have an order: {some(ordered)} (labels.ordered)."
        )
    classes = known[dataset.heads[0]]
    if dataset.format == "severstal":
        values["clean.drop"], classes = [_SPOT], [name for name in classes if name != _SPOT]
        proposal.lines.append(f"Class {_SPOT} (spots) is dropped; clean.drop says so.")
    if len(known) > 1:
        return classes
    normals = [name for name in classes if is_normal(name)]
    if not normals and not _drawn(frame):
        proposal.lines.append(
            "No class has a name such as good or normal. If one is sound, name it in labels.normal."
        )
        return classes
    normal, *alike = normals or [dataset.normal or NORMAL]
    defects = sorted((name for name in classes if name not in normals), key=severity_rank)
    warn_only = [name for name in defects[1:] if is_superficial(name)]
    defects.sort(key=warn_only.__contains__)
    values |= {"labels.normal": normal, "labels.severity": defects, "labels.warn_only": warn_only}
    proposal.lines.append(f"The normal class is {normal} (labels.normal).")
    if alike:
        values["labels.map"] = dict.fromkeys(alike, normal)
        proposal.lines.append(f"These are sound too, and join it: {some(alike)} (labels.map).")
    if defects:
        proposal.lines.append(f"Severity, worst first: {some(defects, 30)} (labels.severity).")
    if warn_only:
        proposal.lines.append(
            f"These warn, but do not stop a belt: {some(warn_only, 30)} (labels.warn_only)."
        )
    return [normal, *defects]


def _drawn(frame: pd.DataFrame) -> bool:
    return bool((frame["regions"] != "").any())


def _is_scale(names: list[str]) -> bool:
    """Numbers, but not the running numbers that stand for classes."""
    return len(names) > 2 and all(map(is_number, names)) and float(names[-1]) > len(names)


def _geometry(data: Data, image: Settings, scale: float | None, proposal: Proposal) -> None:
    dataset = proposal.dataset
    paths, values = list(dataset.frame["path"]), proposal.values
    raw_sizes = [header.size for header in readable(probe, paths, 500)]
    if not raw_sizes:
        probe(paths[0])  # Raises with the reason.
    proposal.usual_size, sizes = usual_size(raw_sizes), np.array(raw_sizes)
    if roi := region_for(image, raw_sizes):
        left, top, right, bottom = roi.box_in(*proposal.usual_size)
        sizes = np.array([(right - left, bottom - top)])
        values["image.roi"] = image.roi
        shape = "the mask's white part, within " if roi.mask else ""
        proposal.lines.append(
            f"Only {shape}x = {left} to {right}, y = {top} to {bottom} is inspected (image.roi)."
        )
    short = int(np.median(sizes.min(1)))
    # Images with one label each can serve as tiles if they are small, square and of one size.
    # A stray small one is padded, but a large one would not say where its damage is.
    even = sizes.max() <= 1.25 * short and (sizes.min(1) >= 0.8 * short).mean() >= 0.9
    alike = even and 32 <= short <= _LARGEST_TILE
    if _drawn(dataset.frame) or data.open_ended:
        settings, lines = detector_settings(dataset.frame, scale, sizes.tolist())
        values |= settings
        proposal.lines += lines
    elif scale:
        raise FlawlineError("--scale is for a detector, and these labels make a classifier. Leave it out.")
    elif "labels.normal" in values and alike:
        # Make the tile as large as the largest crop. A crop that spanned four windows would have four chances
        # of a false alarm.
        values |= {"image.mode": "tiles", "image.tile": int(sizes.max())}
        proposal.lines.append(f"Mode: tiles of {values['image.tile']} px (image.mode, image.tile).")
    else:
        texture = len(dataset.heads) > 1 or "data.magnification" in values
        values |= {"image.mode": "whole", "image.texture": texture}
        proposal.lines.append(
            "Mode: whole images (image.mode)"
            + (", as textures: any part of one shows its labels (image.texture)." if texture else ".")
        )
    values["image.crop"], proposal.cut = margins(paths, roi, proposal.usual_size)


def _groups(data: Data, frame: pd.DataFrame, proposal: Proposal) -> None:
    if (frame["group"] != "").any():
        proposal.lines.append(
            f"{frame['group'].nunique()} groups"
            + (f" in {frame['fold'].nunique()} given folds." if data.fold else ".")
        )
    elif data.open_ended:
        proposal.lines.append(
            "No --group: whole videos, folders or stretches of time are held out for the score."
        )
    else:
        proposal.lines.append(
            "No --group: copies of a scene will be found and kept together, but the score may be optimistic."
        )


def _source(
    data: Data, paths: list[Path], mapping: dict[str, str], classes: list[str], proposal: Proposal
) -> None:
    if not paths:
        raise FlawlineError("--map needs a --source.")
    datasets = [read(Data(path=path)) for path in paths]
    theirs = [name for each in datasets for name in raw_classes(each.frame, each.heads[0])]
    spelling = {name.casefold(): name for name in theirs}, {name.casefold(): name for name in classes}
    mapping = {spelling[0].get(a.casefold(), a): spelling[1].get(b.casefold(), b) for a, b in mapping.items()}
    drop = [_SPOT] if any(each.format == "severstal" for each in datasets) and _SPOT not in mapping else []
    if data.open_ended:
        normal = classes[0]
        sound = [name for name in theirs if is_normal(mapping.get(name, name)) and name != normal]
        mapping |= dict.fromkeys(sound, normal)
        if strange := mapping.keys() - set(theirs):
            raise FlawlineError(
                f"--map names {some(sorted(strange))}, but the source has {some(sorted(theirs))}."
            )
        borrowed = source_classes(Source(paths=paths, map=mapping, drop=drop))
        proposal.lines.append(f"Classes borrowed from the source: {some(borrowed)} (source.map).")
        classes = [*classes, *borrowed]
    for path in paths:
        count = len(read_source(path, Source(map=mapping, drop=drop), classes, proposal.dataset.heads[0]))
        proposal.lines.append(f"Source: {count} images in {path}.")
    proposal.values |= {"source.paths": paths, "source.map": mapping, "source.drop": drop}
    if proposal.values["image.mode"] == "whole":
        proposal.values["image.square"] = True
