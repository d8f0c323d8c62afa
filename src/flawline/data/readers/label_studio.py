"""Label Studio's JSON and JSON-MIN exports."""

import io
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flawline.data import shapes
from flawline.data.readers.dataset import Dataset, Entry, add_sample, annotated, faults_of, note_images
from flawline.data.readers.locate import Locator
from flawline.data.regions import Region, Size, check
from flawline.runtime.files import is_image
from flawline.runtime.tables.text import read_text
from flawline.support.errors import FlawlineError, some
from flawline.support.limits import MAX_PIXELS

Json = dict[str, Any]
_NUMBERS = {"x", "y", "width", "height", "radiusX", "radiusY"}


def read(locator: Locator, files: Sequence[Path]) -> Dataset | None:
    tree = locator.trees[0]
    files = [file for file in files if _is_export(file)]
    if len(files) > len({file.parent for file in files}) and all(
        f.name.startswith("project-") for f in files
    ):
        raise FlawlineError(f"{tree.root} holds several exports. Give the path of one: {some(files)}.")
    entries: dict[Path, Entry] = {}
    untouched, repeated = [], []
    for file in files:
        with faults_of(file, "Label Studio JSON"):
            content = json.loads(read_text(file))
            tasks = content if isinstance(content, list) else [content]
            found = [_task(task, number) for number, task in enumerate(tasks, 1)]
        for number, name, versions in found:
            if not versions:
                untouched.append(name)
                continue
            origin = f"{tree.name(file)} task {number}"
            path = locator.find([name], [origin], tree.subset(file), near=file.parent)[0]
            repeated += [path] * (len(versions) > 1 or path in entries)
            regions, tags = versions[-1]
            entries.pop(path, None)  # JSON-MIN has a row for each annotation.
            add_sample(entries, Entry(path, origin, tree.subset(path), regions, tags=tags))
    if not entries:
        return None
    notes: list[str] = []
    note_images(notes, "Images that were skipped, or never annotated, are left out", untouched)
    choice = "The one marked as ground truth is read, or else the last."
    note_images(notes, "Images have several annotations", repeated, choice)
    return annotated("label studio", [entries[path] for path in sorted(entries)], notes)


def _is_export(file: Path) -> bool:
    """By its words, so that a damaged file is reported and an unrelated one is not."""
    text = read_text(file)
    full = (
        '"result"' in text and ('"annotations"' in text or '"completions"' in text) and '"from_name"' in text
    )
    return full or ('"annotation_id"' in text and '"annotator"' in text)


def _task(task: Json, position: int) -> tuple[Any, str, list[tuple[list[Region], list[str]]]]:
    """Its number, its image's name, and the regions and tags of each annotation, with the best last."""
    number = task.get("id", position)
    fields = task.get("data", task)
    names = [text for text in fields.values() if isinstance(text, str) and _names_an_image(text)]
    if not names:
        raise ValueError(f"task {number} names no image")
    name = names[0] if "local-files" in names[0] else names[0].partition("?")[0]
    if "data" in task:
        done = [
            each
            for each in task.get("annotations") or task.get("completions") or ()
            if not each.get("was_cancelled")
        ]
        done.sort(key=lambda each: (bool(each.get("ground_truth")), each.get("updated_at") or ""))
        results = [each["result"] for each in done]
    else:
        results = [_from_minimal(task)] if task.get("annotation_id") else []
    try:
        return number, name, [_annotation(each) for each in results]
    except ValueError as error:
        raise ValueError(f"in task {number}, {error}") from error


def _names_an_image(text: str) -> bool:
    return is_image(text) or is_image(text.partition("?")[0])  # A cloud's links end in a signature.


def _from_minimal(task: Json) -> list[Json]:
    """JSON-MIN's row as the full export's results. It keeps each shape's value, under its tool's name."""
    results = []
    for key, field in task.items():
        if isinstance(field, list):
            results += [value | {"value": value} for value in field if isinstance(value, dict)]
        elif key.startswith(("choice", "label", "class")) and isinstance(field, str | dict):
            results.append({"value": field if isinstance(field, dict) else {"choices": [field]}})
    return results


def _annotation(results: list[Json]) -> tuple[list[Region], list[str]]:
    # Where shapes and labels are separate tools, one region is several results with one id.
    merged: dict[Any, Json] = defaultdict(dict)
    for index, result in enumerate(results):
        if "value" in result:  # Relations between regions have none.
            size = {key: result[key] for key in ("original_width", "original_height") if key in result}
            merged[result.get("id", index)] |= result["value"] | size
    regions, tags = [], []
    for value in merged.values():
        shape = _shape(value)
        labels = [name for key, names in value.items() if key.endswith("labels") for name in names]
        if shape is None:
            tags += value.get("choices", [])
        elif not (labels := labels or value.get("choices", [])):
            raise ValueError("a shape has no label")
        else:
            regions += [check({"label": str(label)} | shape) for label in labels]
    return regions, tags


def _shape(value: Json) -> Region | None:
    """Places are percentages of the image as the browser showed it, which is upright."""
    if not value.keys() & {"rle", "points", "x"}:
        if value.keys() & {"vertices", "imageDataURL", "sequence"}:
            raise ValueError("vectors, bitmasks and video tracks are not read. Export as COCO")
        return None
    size = int(value["original_width"]), int(value["original_height"])
    if "rle" in value:
        return shapes.bitmap(_brushed(value["rle"], size), 0, 0, size)
    value = value | {key: _number(value, key) for key in value.keys() & _NUMBERS}
    across, down = size[0] / 100, size[1] / 100
    if "points" in value:
        shape = shapes.polygon([[float(x) * across, float(y) * down] for x, y in value["points"]])
    else:
        x, y, degrees = value["x"] * across, value["y"] * down, value.get("rotation") or 0
        if "radiusX" in value:
            shape = shapes.ellipse((x, y), (value["radiusX"] * across, value["radiusY"] * down), degrees)
        elif "height" in value:  # A rectangle turns about its top left corner.
            shape = shapes.box(
                [x, y, x + value["width"] * across, y + value["height"] * down], degrees, (x, y)
            )
        else:
            shape = shapes.box([x, y, x, y])
    # As fractions again, they hold even where the stated size is that of a photograph before its EXIF turn.
    kind = "box" if "box" in shape else "polygon"
    return shape | {kind: (np.reshape(shape[kind], (-1, 2)) / size).ravel().tolist(), "unit": True}


def _number(value: Json, key: str) -> float:
    if value[key] is None:
        raise ValueError(f"a shape has no {key}")
    return float(value[key])


def _brushed(packed: list[int], size: Size) -> np.ndarray:
    """bool [h, w], from RGBA bytes packed as by the library @thi.ng/rle-pack."""
    bits = io.StringIO("".join(f"{byte:08b}" for byte in packed))

    def take(count: int) -> int:
        return int(bits.read(count), 2)

    total, word = take(32), take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    if not total == 4 * size[0] * size[1] <= 4 * MAX_PIXELS:
        raise ValueError(f"a brush mask does not have the image's size, {size[0]}x{size[1]}")
    values, start = np.zeros(total, np.uint8), 0
    while start < total:
        repeats = take(1)
        length = 1 + take(length_bits[take(2)])
        values[start : start + length] = take(word) if repeats else [take(word) for _ in range(length)]
        start += length
    alpha = values[3::4].reshape(size[::-1])
    return alpha > alpha.max() // 2
