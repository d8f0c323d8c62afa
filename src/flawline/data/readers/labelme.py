"""LabelMe: one JSON file for each image. X-AnyLabeling writes the same."""

import base64
import io
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from flawline.data import shapes
from flawline.data.readers.dataset import Dataset, Entry, add_sample, annotated, faults_of
from flawline.data.readers.locate import Locator
from flawline.data.readers.unlabelled import add_unlabelled
from flawline.data.regions import Region, Size, check
from flawline.runtime.tables.text import read_text, starts_with


def read(locator: Locator, files: Sequence[Path]) -> Dataset | None:
    tree = locator.trees[0]
    if not any(map(_is_labelme, files)):
        return None
    twins = {file: image for image, file in tree.twins(files).items()}
    # An empty file must not make its image sound.
    files = [file for file in files if _is_labelme(file) or (file in twins and not file.stat().st_size)]
    entries: dict[Path, Entry] = {}
    for file in files:
        with faults_of(file, "LabelMe JSON"):
            content = json.loads(read_text(file))
            regions = _regions(content)
            tags = [name for name, ticked in (content.get("flags") or {}).items() if ticked]
            name = str(content.get("imagePath") or file.stem)
        origin, subset = tree.name(file), tree.subset(file)
        # imagePath goes stale when files are renamed, so the JSON file's own name comes first.
        image = twins.get(file) or locator.find([name], [origin], subset, near=file.parent)[0]
        add_sample(entries, Entry(image, origin, subset, regions, tags=tags))
    notes: list[str] = []
    # LabelMe saves no file for an image on which nothing was drawn.
    add_unlabelled(tree, entries, "JSON file", notes, sound_beside_labelled=True)
    return annotated("labelme", [entries[path] for path in sorted(entries)], notes)


def _is_labelme(file: Path) -> bool:
    """By its words, so that a damaged file is reported and an unrelated one is not."""
    if starts_with(file, rb'(?s)\W*"version".*"flags".*"shapes"'):
        return True
    text = read_text(file)
    return '"shapes"' in text and '"imagePath"' in text


def _regions(content: dict[str, Any]) -> list[Region]:
    size = int(content.get("imageWidth") or 0), int(content.get("imageHeight") or 0)
    drawn_on = {"size": list(size)} if min(size) > 0 else {}
    regions = []
    for shape in content["shapes"]:
        if not str(shape["label"] or "").strip():
            raise ValueError("a shape has no label")
        if shape["label"] not in ("__ignore__", "_background_"):
            regions += [
                check({"label": str(shape["label"])} | drawn_on | each) for each in _shapes(shape, size)
            ]
    return regions


def _shapes(shape: dict[str, Any], size: Size) -> list[Region]:
    kind = shape.get("shape_type") or "polygon"
    points = np.array(shapes.polygon(shape["points"])["polygon"]).reshape(-1, 2)
    match kind:
        case "polygon":
            return [shapes.polygon(points.tolist())]
        case "rotation" | "oriented_rectangle":
            return [shapes.polygon(points.tolist()) | {"loose": True}]
        case "rectangle":  # Its corners come in the order in which they were dragged.
            return [shapes.box([*points.min(0).tolist(), *points.max(0).tolist()])]
        case "circle":
            centre, edge = points
            return [shapes.ellipse(centre, (math.dist(centre, edge),) * 2)]
        case "line" | "linestrip":
            return [shapes.line(points.tolist())]
        case "point" | "points":
            return [shapes.box([x, y, x, y]) for x, y in points.tolist()]
        case "mask":
            painted = Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"]).convert("L")
            left, top = points.min(0).astype(int).tolist()
            return [shapes.bitmap(np.asarray(painted) > 0, left, top, size)]
    raise ValueError(f"shapes of the kind '{kind}' are not read")
