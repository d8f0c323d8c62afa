"""What the user does on the page, as edits."""

import json
from typing import Annotated

import numpy as np
from PIL import Image, ImageDraw
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from flawline.config.base import Section
from flawline.data import shapes
from flawline.data.class_names import is_normal
from flawline.data.edits import log
from flawline.data.edits.log import Edit
from flawline.data.edits.replay import key_of
from flawline.data.regions import Region, Size, check, rasterise, same_shape
from flawline.runtime.decode import probe
from flawline.runtime.tables.spelling import key, tidy
from flawline.support.errors import FlawlineError
from flawline.web.review.catalogue import Catalogue, Item

ClassName = Annotated[str, Field(max_length=100), AfterValidator(tidy)]


class Mark(Section):
    """A box, a stroke of the brush, or with `like` the shape of a mark that the image has already."""

    label: ClassName
    box: tuple[float, float, float, float] | None = None
    stroke: list[tuple[float, float]] = []
    width: PositiveFloat = 1
    like: str = ""


class Change(Section):
    ids: Annotated[list[str], Field(min_length=1)]
    whole_group: bool = False  # Also every other image of their specimens.
    size: tuple[PositiveInt, PositiveInt] | None = None  # That of the picture on which the marks were drawn.
    sound: bool = False
    labels: dict[str, ClassName] = {}
    mark: list[Mark] = []
    erase: list[str] = []
    reject: list[str] = []
    left_out: bool | None = None


class Undo(Section):
    edit: str


def apply(change: Change, catalogue: Catalogue) -> Edit:
    items = catalogue.get(dict.fromkeys(change.ids))
    if change.whole_group:
        groups = {item.row["group"] for item in items} - {""}
        others = [item for item in catalogue.items.values() if item.row["group"] in groups]
        items = list(dict.fromkeys([*items, *others]))
    if change.sound and len(items) > 1:  # "Select all" must not wipe out the few marks among thousands.
        items = [item for item in items if catalogue.classes_of(item, catalogue.main) <= {catalogue.normal}]
        if not items:
            raise FlawlineError("These are all labelled as damaged. To call one sound, open it.")
    labels = _labels(change, catalogue, items)
    if change.mark and (len(items) > 1 or catalogue.task.image.mode == "whole"):
        raise FlawlineError("Marks are for one image at a time, and not for a model of whole images.")
    edit = Edit(
        task=catalogue.task.name,
        labels=labels,
        sound=catalogue.normal is not None and labels.get(catalogue.main) == catalogue.normal,
        mark=[_region(mark, items[0], change.size, catalogue) for mark in change.mark],
        erase=change.erase,
        reject=change.reject,
        left_out=change.left_out,
        images=catalogue.pictures_of(items),  # Last, since it copies files.
    )
    log.append([edit])
    return edit


def undo(wanted: Undo, catalogue: Catalogue) -> Edit:
    if wanted.edit not in {edit.id for edit in catalogue.log.edits}:
        raise FlawlineError("That edit is no longer in the file. Load the page again.")
    edit = Edit(task=catalogue.task.name, undoes=wanted.edit)
    log.append([edit])
    return edit


def _labels(change: Change, catalogue: Catalogue, items: list[Item]) -> dict[str, str]:
    if strange := set(change.labels) - set(catalogue.heads):
        raise FlawlineError(f"The task has no target {min(strange)}.")
    labels = {head: _spelled(name, head, catalogue) for head, name in change.labels.items()}
    if change.sound:
        if not catalogue.normal:
            raise FlawlineError("The task has no normal class. Name one in labels.normal.")
        labels[catalogue.main] = catalogue.normal
    image = catalogue.task.image
    if image.mode == "tiles" and labels.get(catalogue.main, "") not in ("", catalogue.normal):
        for item in items:
            if max(probe(item.file).size) * image.scale > 1.5 * image.tile:
                raise FlawlineError(f"{item.name} is larger than a tile, so draw a box round its defect.")
    return labels


def _spelled(name: str, head: str, catalogue: Catalogue) -> str:
    """`Tear` is the class `tear`, if the task has that."""
    return next((known for known in catalogue.classes[head] if key(known) == key(name)), name)


def _region(mark: Mark, item: Item, drawn_on: Size | None, catalogue: Catalogue) -> Region:
    label = _spelled(mark.label, catalogue.main, catalogue)
    if not label or label == catalogue.normal or is_normal(label):
        raise FlawlineError(f"A mark needs the name of a defect, not {label!r}.")
    size = probe(item.file).size
    if drawn_on and not same_shape(drawn_on, size):
        raise FlawlineError(f"{item.name} has changed on disk. Load the page again.")
    size = drawn_on or size
    try:
        if mark.like:
            return _renamed(mark.like, item, size) | {"label": label}
        if mark.box:
            corners = [round(side, 1) for side in mark.box]
            return check(shapes.box(corners) | {"size": list(size), "label": label})
        return _painted(mark, size) | {"label": label}
    except ValueError as error:
        raise FlawlineError(f"That mark cannot be used: {error}.") from error


def _renamed(like: str, item: Item, size: Size) -> Region:
    region = next((each for each in item.known.regions if key_of(each) == like), None)
    if region is None:
        raise ValueError("it has been erased")
    if "mask" not in region:
        return region
    [mask] = rasterise(json.dumps([region]), size).values()  # An edit names no file, which might be moved.
    return shapes.bitmap(mask, 0, 0, size)


def _painted(mark: Mark, size: Size) -> Region:
    canvas, radius = Image.new("1", size), max(mark.width, 1) / 2
    pen = ImageDraw.Draw(canvas)
    points = [
        (x - 0.5, y - 0.5) for x, y in mark.stroke
    ]  # Pillow puts whole numbers at the centres of pixels.
    pen.line(points, fill=1, width=round(2 * radius))
    for x, y in points:
        pen.ellipse((x - radius + 0.5, y - radius + 0.5, x + radius - 0.5, y + radius - 0.5), fill=1)
    if not canvas.getbbox():
        raise ValueError("it covers no part of the image")
    return shapes.bitmap(np.asarray(canvas), 0, 0, size)
