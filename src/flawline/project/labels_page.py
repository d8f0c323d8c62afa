"""labels.html: what `init` made of the data, to be looked at before any training."""

import base64
import contextlib
import io
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import jinja2
import numpy as np
from PIL import Image, ImageColor

from flawline.config.task import Task
from flawline.data.annotations import parts_of
from flawline.data.label import NORMAL, in_order
from flawline.data.readers import Dataset
from flawline.data.tables import label_column
from flawline.data.tile import masks_of
from flawline.project.inventory import inventory
from flawline.project.propose import Proposal
from flawline.project.rehearsal import Rehearsal
from flawline.runtime.geometry import Geometry
from flawline.support.errors import FlawlineError, some
from flawline.support.threads import spread

EXAMPLES, MOST_EXAMPLES = 6, 120  # For one class, and for the page. Every class gets at least one.
THUMBNAIL, CLOSE_UP = (320, 160), 160
_COLOURS = ["#ff2d2d", "#00c853", "#2f7bff", "#ffb300", "#e040fb", "#00d5e6", "#ff7a1a", "#a0d911"]

Row = dict[str, Any]


class Example(NamedTuple):
    path: str
    whole: str  # As a data: address.
    close_up: str  # Of its largest region of the class, in working pixels. Empty if there is none.
    remark: str


@dataclass
class Shown:
    """One class of one target."""

    head: str
    name: str
    rows: list[Row] = field(default_factory=list)
    regions: int = 0
    colour: str = ""
    examples: list[Example] = field(default_factory=list)


def render(task: Task, proposal: Proposal, rehearsal: Rehearsal) -> str:
    dataset, geometry = proposal.dataset, rehearsal.geometry
    classes = _classes(dataset, task)
    colours = {each.name: each.colour for each in classes if each.colour}
    most = min(EXAMPLES, max(1, MOST_EXAMPLES // len(classes)))
    for each in classes:
        each.examples = _examples(each, most, geometry, colours, task.labels.map)
    folders, files = inventory(proposal.path, dataset)
    size = proposal.usual_size
    pages = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters |= {"some": some, "count": "{:,}".format, "name": lambda path: _short(path, folders)}
    return pages.from_string(Path(__file__).with_name("labels.html").read_text("utf-8")).render(
        task=task,
        dataset=dataset,
        lines=proposal.lines,
        warnings=rehearsal.warnings,
        classes=classes,
        kinds=_kinds(dataset, task),
        folders=folders,
        files=files,
        total=sum(map(len, files.values())),
        geometry=geometry,
        size=size,
        kept=geometry.kept(*size),
        working=geometry.working_size(*size),
        cut=_address(proposal.cut, (640, 480)) if proposal.cut else "",
    )


def _short(path: Path | str, folders: list[Path]) -> str:
    top = folders[0] if len(folders) == 1 else folders[0].parent
    return str(Path(path).relative_to(top) if Path(path).is_relative_to(top) else path)


def _classes(dataset: Dataset, task: Task) -> list[Shown]:
    """The worst first, and the normal class last."""
    labels, normal = task.labels, task.labels.normal or NORMAL
    unlabelled = {"no label yet"} if task.data.unlabelled else set()
    found: dict[str, dict[str, Shown]] = defaultdict(dict)
    for row, head in itertools.product(dataset.frame.to_dict("records"), dataset.heads):
        drawn = Counter(
            labels.map.get(each["label"], each["label"]) for each in json.loads(row["regions"] or "[]")
        )
        given = (
            normal
            if row["regions"] == "[]"
            else labels.map.get(row[label_column(head)], row[label_column(head)])
        )
        for name in {*drawn, given} - {""} or unlabelled:
            shown = found[head].setdefault(name, Shown(head, name))
            shown.rows.append(row)
            shown.regions += drawn[name]
    classes = []
    for own in found.values():
        order = dict.fromkeys([*labels.severity, *in_order(own.keys() - {normal}), normal])
        classes += [own[name] for name in order if name in own]
    for each, colour in zip([each for each in classes if each.regions], itertools.cycle(_COLOURS)):
        each.colour = colour
    return classes


def _kinds(dataset: Dataset, task: Task) -> Counter[str]:
    """Each image once, though it may show several classes."""

    def kind(regions: str, *labels: str) -> str:
        if regions:
            return "sound" if regions == "[]" else "with regions"
        if not any(labels):
            return "with no label, which are left out"
        return "with a class but no place" if task.image.mode == "detector" else "with a label"

    columns = ["regions", *map(label_column, dataset.heads)]
    return Counter(itertools.starmap(kind, dataset.frame[columns].to_numpy()))


def _examples(
    shown: Shown, most: int, geometry: Geometry, colours: Mapping[str, str], renamed: Mapping[str, str]
) -> list[Example]:
    def attempt(row: Row) -> Example | None:
        with contextlib.suppress(FlawlineError):  # Validation names the files that are damaged.
            return _example(row, shown, geometry, colours, renamed)
        return None

    places = np.linspace(0, len(shown.rows) - 1, min(most, len(shown.rows))).round().astype(int)
    return list(filter(None, spread(attempt, [shown.rows[place] for place in places])))


def _example(
    row: Row, shown: Shown, geometry: Geometry, colours: Mapping[str, str], renamed: Mapping[str, str]
) -> Example:
    """From the very pixels and masks that training gets."""
    view = geometry.views(row["path"])[0]
    pixels = np.broadcast_to(view.pixels, (*view.pixels.shape[:2], 3))
    if view.inside is not None:  # The mirrored fill outside the mask would only puzzle.
        pixels = np.where(view.inside[..., None], pixels, np.uint8(255))
    masks = {
        renamed.get(name, name): mask
        for name, mask in masks_of(row["regions"], list(view.size), geometry).items()
    }
    whole = Image.fromarray(pixels)
    whole.thumbnail(THUMBNAIL)
    close_up, remark = "", "no place" if shown.regions and not row["regions"] else ""
    if shown.name in masks:
        parts = list(parts_of(masks[shown.name]))
        if not parts:
            remark = "its region is not inspected"
        elif whole.size != pixels.shape[1::-1]:
            largest = max(parts, key=lambda part: part.mask.sum())
            # A point on it, since the middle of a bent crack's box may be far from the crack.
            down, across = np.nonzero(largest.mask)
            x, y = largest.box[0] + across[len(across) // 2], largest.box[1] + down[len(down) // 2]
            window = _round_about(y, pixels.shape[0]), _round_about(x, pixels.shape[1])
            cut = {name: mask[window] for name, mask in masks.items()}
            close_up = _address(_outlined(pixels[window], cut, colours), (CLOSE_UP, CLOSE_UP))
    return Example(
        row["path"], _address(_outlined(np.asarray(whole), masks, colours), THUMBNAIL), close_up, remark
    )


def _round_about(middle: int, length: int) -> slice:
    start = max(0, min(middle - CLOSE_UP // 2, length - CLOSE_UP))
    return slice(start, start + CLOSE_UP)


def _outlined(pixels: np.ndarray, masks: Mapping[str, np.ndarray], colours: Mapping[str, str]) -> Image.Image:
    """The line runs just outside each region, so that it hides none of the defect. The inside is tinted."""
    drawn = pixels.copy()
    for name, mask in masks.items():
        inside = cv2.resize(mask.astype(np.float32), drawn.shape[1::-1], interpolation=cv2.INTER_AREA) > 0
        colour = np.array(ImageColor.getrgb(colours[name]))
        drawn[inside] = 0.88 * drawn[inside] + 0.12 * colour
        drawn[cv2.dilate(inside.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool) & ~inside] = colour
    return Image.fromarray(drawn)


def _address(image: Image.Image, largest: tuple[int, int]) -> str:
    image = image.copy()
    image.thumbnail(largest)
    image.save(stream := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
