"""The files in which labelling tools say what a mask's values stand for."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from flawline.data.class_names import is_normal
from flawline.data.readers.dataset import faults_of
from flawline.data.regions import colour_code
from flawline.runtime.tables import cells
from flawline.runtime.tables.spelling import key, number
from flawline.runtime.tables.text import read_text, starts_with
from flawline.support.errors import FlawlineError

_TABLES = re.compile(
    r"_?(classes|class_dict|class_dict_seg|labels_class_dict|label_class_dict|legend|colou?rs)\.(csv|tsv)"
)
_TEXTS = re.compile(r"(label_?map|label_colou?rs|class_names|label_names|codes|classes|labels)\.txt")
_NAMES_IMAGES = rb"(?is).*\.(jpe?g|png|bmp|tif)"
_JSONS = ("id2label.json", "obj_class_to_machine_color.json", "dataset_meta.json")
_VALUE_COLUMNS = ("pixelvalue", "pixel_value", "value", "id", "index")
_NAME_COLUMNS = ("class", "name", "label", "class_name", "class_names", "classname")
_BACKGROUND = re.compile(r"_*(background|bg|void|unlabell?ed|ignore)_*", re.IGNORECASE)
_COLOUR = r"(?P<red>\d+)[\s,]+(?P<green>\d+)[\s,]+(?P<blue>\d+)"
_LINES = [
    re.compile(rf"(?P<name>[^:]+):(?: *{_COLOUR} *)?(:.*)?"),  # CVAT's labelmap.txt
    re.compile(rf"{_COLOUR}\s+(?P<name>.+)"),  # CamVid's label_colors.txt
    re.compile(r"(?P<value>\d+)\s*[\s:=,]\s*(?P<name>[^:]+)"),
    re.compile(r"(?P<name>[^:]+)"),
]


class Legend(NamedTuple):
    file: Path
    names: dict[int, str]  # Value or `colour_code` -> class. The background's is "".
    coloured: bool  # It states colours.
    bare: bool  # It only lists names, and their places in the list are taken as the values.
    guessed: bool  # It has no background either, so its first class is taken to be 1.


class _Class(NamedTuple):
    name: str
    value: int | None
    colour: Sequence[int] | None


def is_legend(file: Path) -> bool:
    name = file.name.lower()
    if _TABLES.fullmatch(name):  # Roboflow's tables of labels are called _classes.csv too.
        colours = rb"(?=.*\br(ed)?\b)(?=.*\bg(reen)?\b)"
        values = rb"(?=.*pixel[\s_]*value)|(?=.*\b(value|id|index)\b)(?=.*(class|name|label))(?!.*(file|image|path))"
        columns = rb"(?is)" + colours + b"|" + values
        return starts_with(file, columns) and not starts_with(file, _NAMES_IMAGES)
    if _TEXTS.fullmatch(name):  # labels.txt may be a list of images, as in DAGM.
        return not starts_with(file, _NAMES_IMAGES)
    return name in _JSONS


def load(file: Path, *, first_is_background: bool = False) -> Legend:
    with faults_of(file, "as a legend"):
        read = {".txt": _from_text, ".json": _from_json}.get(file.suffix.lower(), _from_table)
        classes = list(read(file))
        if not classes:
            raise ValueError("it lists no class")
    coloured = any(each.colour for each in classes)
    bare = not coloured and all(each.value is None for each in classes)
    # A mask of one channel holds each class's place in the list, which starts with the background.
    grounds = [each for each in classes if _is_background(each.name)]
    # The background may be called belt or Hintergrund. Then it is the class that is 0 or black.
    grounds = grounds or [each for each in classes if each.value == 0 or each.colour == [0, 0, 0]]
    grounds = grounds or classes[: int(first_is_background)]
    names: dict[int, str] = {}
    for place, (name, value, colour) in enumerate(classes, 0 if grounds else 1):
        value = place if value is None else value
        name = "" if name in (each.name for each in grounds) else name
        names.setdefault(value, name)
        if colour is None:
            names[colour_code(value, value, value)] = names[colour_code(*_voc_colour(value))] = name
        else:
            names[colour_code(*colour)] = name
            names |= {colour[0]: name} if len(set(colour)) == 1 and colour[0] >= len(classes) else {}
    return Legend(file, names, coloured, bare and file.name.lower() != "labelmap.txt", bare and not grounds)


def _is_background(name: str) -> bool:
    return bool(_BACKGROUND.fullmatch(name)) or is_normal(name)


def _from_text(file: Path) -> Iterator[_Class]:
    for count, line in enumerate(map(str.strip, read_text(file).splitlines()), 1):
        if not line or line.startswith("#") or line == "__ignore__":  # LabelMe numbers that one -1.
            continue
        patterns = _LINES[1:] if re.match(r"\d+\s*:\s*[^\d\s:]", line) else _LINES
        match = next(filter(None, (pattern.fullmatch(line) for pattern in patterns)), None)
        if not match:
            raise FlawlineError(f"{file} line {count} should read like 'tear:128,0,0::'.")
        parts = match.groupdict()
        colour = [int(parts[plane]) for plane in ("red", "green", "blue")] if parts.get("red") else None
        yield _Class(parts["name"].strip(), int(parts["value"]) if "value" in parts else None, colour)


def _from_table(file: Path) -> Iterator[_Class]:
    table = cells.load(file, [*_VALUE_COLUMNS, *_NAME_COLUMNS])
    for row, origin in zip(table.rows, table.origins, strict=True):
        own = dict(zip(map(key, table.columns), row, strict=True))
        name = next((own[column] for column in _NAME_COLUMNS if column in own), "")
        values = [own[column] for column in _VALUE_COLUMNS if column in own][:1]
        colour = [own[column] for column in ("r", "red", "g", "green", "b", "blue") if column in own]
        numbers = [number(key(text)) or text for text in (*values, *colour)]
        if not name or not numbers or not all(map(str.isdecimal, numbers)):
            raise FlawlineError(f"{origin} in {file.parent} needs a class, and a whole number or a colour.")
        levels = list(map(int, numbers))
        yield _Class(name, levels[0] if values else None, levels[-3:] if len(colour) == 3 else None)


def _from_json(file: Path) -> Iterator[_Class]:
    content = json.loads(read_text(file))
    if file.name.lower() == "obj_class_to_machine_color.json":  # Supervisely
        yield from (_Class(name, colour[0], colour) for name, colour in content.items())
    elif file.name.lower() == "id2label.json":  # Hugging Face
        yield from (_Class(name, int(value), None) for value, name in content.items())
    else:  # Datumaro
        names = content.get("label_map") or dict(enumerate(content["labels"]))
        colours = content.get("segmentation_colors") or [None] * len(names)
        yield from map(_Class, names.values(), map(int, names), colours)


def _voc_colour(place: int) -> list[int]:
    """Pascal VOC deals the bits of a class's number to red, green and blue, from the top bit down."""
    colour = [0, 0, 0]
    for bit in range(place.bit_length()):
        turn, plane = divmod(bit, 3)
        if place >> bit & 1:
            colour[plane] += 128 >> turn
    return colour
