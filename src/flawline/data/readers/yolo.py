"""YOLO text files, with boxes, rotated boxes, polygons or poses."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flawline.data.readers import yolo_yaml
from flawline.data.readers.dataset import Dataset, Entry, annotated, note_images
from flawline.data.readers.locate import Locator
from flawline.data.readers.tree import Tree
from flawline.data.readers.unlabelled import add_unlabelled
from flawline.data.regions import Region, check
from flawline.runtime.tables.text import read_text, starts_with
from flawline.support.errors import FlawlineError

_LINE = rb"\W*\d+(\.0+)?([ \t]+[-+.,\deE]+){4}"
_NAME_LISTS = ("classes.txt", "_darknet.labels", "labels.txt")
_OTHER_TEXTS = re.compile(r"classes|labels|train|val|valid|test|readme.*|licen[cs]e")


class _Row(NamedTuple):
    file: Path
    line: int
    label: str
    values: list[float]


def read(locator: Locator, yaml: Path | None = None) -> Dataset | None:
    tree = locator.trees[0]
    # test.txt lists a subset's images, unless it holds the labels of test.png.
    texts = [
        file
        for file in tree.ending(".txt")
        if not _OTHER_TEXTS.fullmatch(file.stem.lower()) or _has_shapes(file)
    ]
    if not yaml and tree.images and not any(map(_has_shapes, texts)):
        return None
    notes: list[str] = []
    settings = yolo_yaml.find(tree, yaml)
    listed = yolo_yaml.listed_images(settings, locator, notes) if settings else {}
    labels = tree.twins(texts) if tree.images else _elsewhere(texts, locator)
    if listed:
        labels = {image: file for image in listed if (file := _label_file(image) or labels.get(image))}
    if not any(map(_has_shapes, labels.values())):
        return None  # microscopes also leave a text file beside each image
    labels |= _orphans(texts, labels, [*tree.twins(texts).values()])
    names = (settings and settings.names) or _listed_names(tree)
    if not names:
        notes.append("No data.yaml or classes.txt was found, so classes are named by number.")
    regions = _regions(labels.values(), names, bool(settings and settings.keypoints), notes)
    entries = {
        image: Entry(image, tree.name(file), tree.subset(file), [dict(each) for each in regions[file]])
        for image, file in labels.items()
    }
    # A folder from elsewhere may hold images that nobody looked at.
    own = bool(listed or tree.images)
    images = listed or tree.images or locator.trees[-1].images
    add_unlabelled(tree, entries, "label file", notes, sound_beside_labelled=own, images=images)
    if settings and listed:
        for image, entry in entries.items():
            entry.subset = listed.get(image, entry.subset)
        unnamed = (image for image in tree.images if image not in listed)
        note_images(notes, f"Images that {settings.file.name} does not lead to are left out", unnamed)
    return annotated("yolo", [entries[path] for path in sorted(entries)], notes)


def _label_file(image: Path) -> Path | None:
    """Where Ultralytics looks: in labels/ in place of the last images/, or beside the image."""
    start, found, end = f"/{image.with_suffix('.txt').as_posix()}".rpartition("/images/")
    places = [Path(f"{start}/labels/{end}"[1:])] * bool(found) + [image.with_suffix(".txt")]
    for file in filter(os.path.isfile, places):
        if not _OTHER_TEXTS.fullmatch(file.stem.lower()) or _has_shapes(file):
            return file
    return None


def _elsewhere(texts: list[Path], locator: Locator) -> dict[Path, Path]:
    """For an export without its images, which are in the locator's other folder."""
    tree = locator.trees[0]
    start = "upload/" if (tree.root / "notes.json").exists() else ""  # Label Studio's
    found = ((locator.one(start + text.stem, tree.name(text), tree.subset(text)), text) for text in texts)
    return {image: text for image, text in found if image}


def _has_shapes(file: Path) -> bool:
    return starts_with(file, _LINE)


def _orphans(texts: list[Path], labels: dict[Path, Path], with_images: list[Path]) -> dict[Path, Path]:
    """Label files whose image is missing, by the path that it would have."""
    example = {label.parent: image for image, label in labels.items()}
    used = {*labels.values(), *with_images}
    lost = [text for text in texts if text.parent in example and text not in used and _has_shapes(text)]
    return {example[text.parent].with_stem(text.stem): text for text in lost}


def _listed_names(tree: Tree) -> dict[str, str]:
    """Class number, as text -> name. Empty if no file lists them."""
    for file in tree.files:
        if (file.name.lower() in _NAME_LISTS or file.suffix == ".names") and not _has_shapes(file):
            return {str(index): name for index, name in enumerate(read_text(file).strip().splitlines())}
    return {}


def _regions(
    files: Iterable[Path], names: dict[str, str], keypoints: bool, notes: list[str]
) -> dict[Path, list[Region]]:
    regions: dict[Path, list[Region]] = {file: [] for file in files}
    rows = [row for file in regions for row in _rows(file, names)]
    # A row of more than five numbers may be a polygon, a pose or a rotated box. Only the whole set of rows
    # tells which.
    long = [row.values for row in rows if len(row.values) > 5]
    poses = bool(long) and (keypoints or all(map(_is_pose, long)))
    turned = all(map(_is_parallelogram, long))
    if poses:
        notes.append("The rows are poses. Their boxes are read, and not their keypoints.")
    for row in rows:
        values = row.values[: 4 if poses else len(row.values) // 2 * 2]  # an odd last value is a confidence
        if len(values) == 4:
            x, y, width, height = values
            shape: Region = {"box": [x - width / 2, y - height / 2, x + width / 2, y + height / 2]}
        else:
            shape = {"polygon": values, "loose": True} if turned else {"polygon": values}
        try:
            regions[row.file].append(check({"label": row.label, "unit": True} | shape))
        except ValueError as error:
            raise _unusable(row.file, row.line, error) from error
    return regions


def _rows(file: Path, names: dict[str, str]) -> list[_Row]:
    rows = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        try:
            if fields := line.replace(",", ".").split():
                rows.append(
                    _Row(file, number, _label(fields[0], names), [float(field) for field in fields[1:]])
                )
                if len(fields) < 5:
                    raise ValueError("it needs a class, then a box or a polygon")
        except ValueError as error:
            raise _unusable(file, number, error) from error
    return rows


def _unusable(file: Path, line: int, error: ValueError) -> FlawlineError:
    return FlawlineError(f"{file} line {line} is not a YOLO label: {error}.")


def _label(field: str, names: dict[str, str]) -> str:
    index = re.sub(r"\.0+$", "", field)
    if not index.isdecimal():
        raise ValueError(f"it starts with '{field[:40]}', not a class number")
    if names and not names.get(index, "").strip():
        raise ValueError(f"class {index} is not among the {len(names)} named classes, which count from 0")
    return names.get(index, index)


def _is_pose(values: list[float]) -> bool:
    """A box, then x, y and a visibility of 0, 1 or 2 for each keypoint."""
    return len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}


def _is_parallelogram(values: list[float]) -> bool:
    """What a rotated box is, in fractions of an image that need not be square."""
    if len(values) not in (8, 9):
        return False
    first, second, third, fourth = np.reshape(values[:8], (4, 2))
    return bool(np.abs(first + third - second - fourth).max() < 1e-3)
