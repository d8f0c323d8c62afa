"""COCO JSON, with boxes, polygons or run-length masks."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flawline.data import shapes
from flawline.data.readers.dataset import Dataset, Entry, add_sample, annotated, faults_of, note_images
from flawline.data.readers.locate import Locator
from flawline.data.readers.table import unlisted
from flawline.data.readers.tree import Tree, subset_of
from flawline.data.regions import Region, check
from flawline.runtime.tables.text import read_text


def read(locator: Locator, files: Sequence[Path]) -> Dataset | None:
    tree = locator.trees[0]
    samples: dict[Path, Entry] = {}
    # Panoptic and keypoint files beside them repeat the same objects.
    instances = [file for file in files if file.stem.startswith("instances")]
    for file in filter(_is_coco, instances or files):
        for sample in _read_file(tree, locator, file):
            add_sample(samples, sample)
    if not samples:
        return None
    notes: list[str] = []
    note_images(notes, "Images that no COCO file lists are left out", unlisted(list(samples)))
    return annotated("coco", [samples[path] for path in sorted(samples)], notes)


def _is_coco(file: Path) -> bool:
    """By its words, so that a damaged COCO file is reported and an unrelated JSON file is not."""
    text = read_text(file)
    return '"images"' in text and ('"categories"' in text or '"category_id"' in text)


def _read_file(tree: Tree, locator: Locator, file: Path) -> list[Entry]:
    with faults_of(file, "COCO JSON"):
        content = json.loads(read_text(file))
        images = _by_id(content["images"])
        regions = _regions(content, images)
        names = [image["file_name"].strip() for image in images.values()]
    origins = [f"{tree.name(file)} image {number}" for number in images]
    subset = subset_of([file.stem]) or tree.subset(file)
    paths = locator.find(names, origins, subset, near=file.parent)
    return [
        Entry(path, origin, subset or tree.subset(path), regions[number])
        for number, path, origin in zip(images, paths, origins, strict=True)
    ]


def _by_id(entries: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if found.setdefault(str(entry["id"]), entry) != entry:
            raise ValueError(f"two entries have the id {entry['id']}")
    return found


def _regions(content: dict[str, Any], images: dict[str, dict[str, Any]]) -> dict[str, list[Region]]:
    categories = _by_id(content["categories"])
    regions: dict[str, list[Region]] = defaultdict(list)
    for annotation in content.get("annotations") or ():
        image, category = str(annotation["image_id"]), str(annotation["category_id"])
        if image not in images or category not in categories:
            unknown = f"image {image}" if image not in images else f"category {category}"
            raise ValueError(f"annotation {annotation.get('id')} is for {unknown}, which is not listed")
        size = [int(images[image].get(side) or 0) for side in ("width", "height")]
        if (name := categories[category]["name"]) is None or not str(name).strip():
            raise ValueError(f"category {category} has no name")
        shared = {"label": str(name)} | ({"size": size} if min(size) > 0 else {})
        try:
            regions[image] += [check(shared | shape) for shape in _shapes(annotation)]
        except (ValueError, TypeError) as error:
            raise ValueError(f"annotation {annotation.get('id')} is unusable: {error}") from error
    return regions


def _shapes(annotation: dict[str, Any]) -> list[Region]:
    outline = annotation.get("segmentation") or []
    if isinstance(outline, dict):
        counts, (height, width) = outline["counts"], map(int, outline["size"])
        return [
            {"counts": counts if isinstance(counts, str) else list(map(int, counts)), "size": [width, height]}
        ]
    rings = outline if outline and isinstance(outline[0], list) else [outline]
    if polygons := [{"polygon": list(map(float, ring))} for ring in rings if len(ring) >= 6]:
        return polygons
    x, y, w, h = map(float, annotation["bbox"])
    attributes = annotation.get("attributes")  # CVAT gives a rotated box unturned, with its angle here.
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else annotation.get("rotation")
    return [shapes.box([x, y, x + w, y + h], float(degrees or 0))]
