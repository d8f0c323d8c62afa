"""The classes in masks of several values, by the legend that a labelling tool wrote beside them."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from flawline.data.class_names import is_defect
from flawline.data.readers.legend_files import Legend, is_legend, load
from flawline.data.readers.tree import Tree
from flawline.data.regions import Region, codes_of, colour_code, describe_code
from flawline.runtime.decode import stored_values
from flawline.support.errors import FlawlineError, some
from flawline.support.threads import spread

_WHITE = {255, colour_code(255, 255, 255)}
_VOID = {255, colour_code(224, 224, 192)}  # Pascal VOC's outline round each object
_BLACK = {0, colour_code(0, 0, 0)}

Shown = dict[int, int | None]  # Each code in a mask, with its colour if it is an index into a palette.


def regions_by_legend(tree: Tree, masks: Iterable[Path], notes: list[str]) -> dict[Path, list[Region]]:
    """For each of the masks that has a legend, a region for each class that it shows."""
    masks = list(masks)
    files: dict[Path, list[Path]] = defaultdict(list)
    for file in filter(is_legend, tree.files if masks else ()):
        files[file.parent].append(file)
    # A folder may have several legends. Prefer one that gives pixel values to one that only lists names.
    legends = {folder: min(map(load, own), key=lambda legend: legend.bare) for folder, own in files.items()}
    explained: dict[Path, list[Path]] = defaultdict(list)
    for mask in masks:
        above = [folder for folder in mask.parents if folder in legends]
        if above or len(legends) == 1:
            explained[above[0] if above else next(iter(legends))].append(mask)
    # Masks in SegmentationObject give each object its own number. Those numbers are not classes, so they add no
    # regions.
    regions: dict[Path, list[Region]] = {
        mask: [] for own in explained.values() for mask in own if "SegmentationObject" in mask.parts
    }
    rest = [mask for own in explained.values() for mask in own if mask not in regions]
    shown = dict(zip(rest, spread(_shown, rest), strict=True))
    marks = {code for codes in shown.values() for code in codes} - _BLACK
    for folder, own in explained.items():
        legend = _with_background(legends[folder], marks)
        found = _regions(legend, {mask: shown[mask] for mask in own if mask in shown}, marks)
        if found and legend.bare and folder == min(explained):
            pairs = [f"{code} {name or 'background'}" for code, name in legend.names.items() if code < 256]
            notes.append(
                f"By their order in {legend.file.name}, the masks' values are: {some(pairs)}. "
                "To say otherwise, put a _classes.csv beside it, with the columns Pixel Value and Class."
            )
        regions |= found
    tree.blank_masks.update(mask for mask in shown if regions.get(mask) == [])
    return regions


def _with_background(legend: Legend, marks: set[int]) -> Legend:
    """A list that names no background starts at 1, unless its last value is unused and its first name is no defect's."""
    last = max(code for code in legend.names if code < colour_code(0, 0, 0))
    if (
        legend.guessed
        and last > 1
        and len(marks) > 1
        and last not in marks
        and not is_defect(legend.names[1])
    ):
        return load(legend.file, first_is_background=True)
    return legend


def _regions(legend: Legend, shown: dict[Path, Shown], marks: set[int]) -> dict[Path, list[Region]]:
    """`marks` are the codes other than black in all the data set's masks."""
    regions = {}
    names = dict.fromkeys(_BLACK, "") | legend.names
    classes = set(names.values()) - {""}
    if marks <= _WHITE - names.keys():  # Black and white masks, to which a legend can only give a name.
        if len(classes) != 1:
            return {}
        names |= dict.fromkeys(_WHITE, min(classes))
    elif legend.bare and (
        marks - names.keys() - _VOID or (legend.guessed and len(marks) == 1 < len(classes))
    ):
        return {}  # The list is of something else, such as the class folders.
    for mask, codes in shown.items():
        found = {code: names.get(code) for code in codes}
        if legend.coloured:  # A palette's order may be anything, but its colours are the legend's.
            found |= {code: names[colour] for code, colour in codes.items() if colour in names}
        if unknown := {code for code, name in found.items() if name is None} - _VOID:
            listed = some(map(describe_code, sorted(unknown)), 3)
            raise FlawlineError(f"The mask {mask} has values that {legend.file} does not list: {listed}.")
        regions[mask] = [
            {"label": name, "mask": str(mask), "code": code} for code, name in found.items() if name
        ]
    return regions


def _shown(mask: Path) -> Shown:
    stored = stored_values(mask)
    present = values_in(codes_of(stored))
    if stored.palette is None:
        return dict.fromkeys(present)
    colours = [colour_code(*colour) for colour in stored.palette.tolist()]
    return {code: colours[code] if code < len(colours) else None for code in present}


def values_in(codes: np.ndarray) -> list[int]:
    codes = codes.ravel()
    return np.unique(codes[np.r_[True, codes[1:] != codes[:-1]]]).tolist()  # far fewer runs than pixels
