"""CVAT's own XML, for images and for video."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from flawline.data import shapes
from flawline.data.readers.dataset import Dataset, Entry, add_sample, annotated, faults_of, note_images
from flawline.data.readers.locate import Locator
from flawline.data.readers.table import unlisted
from flawline.data.readers.tree import subset_of
from flawline.data.regions import Region, Size, check
from flawline.runtime.tables.text import read_xml, starts_with
from flawline.support.limits import MAX_PIXELS, MAX_ROWS


def read(locator: Locator, files: Sequence[Path]) -> Dataset | None:
    tree = locator.trees[0]
    entries: dict[Path, Entry] = {}
    for file in files:
        if not starts_with(file, rb"(?s).*<annotations[\s>]"):
            continue
        with faults_of(file, "CVAT XML"):
            root = read_xml(file)
            found = list(_images(root) if root.find("track") is None else _frames(root))
        for name, subset, regions, tags in found:
            origin = f"{tree.name(file)} image {name}"
            # A project's export has a folder for each subset, and they may hold the same names.
            near = file.parent / "images" / subset
            near = near if near.is_dir() else file.parent / "images"
            subset = subset_of([subset]) or subset_of([file.stem]) or tree.subset(file)
            path = locator.find([name], [origin], subset, near=near)[0]
            add_sample(entries, Entry(path, origin, subset, regions, tags=tags))
    if not entries:
        return None
    notes: list[str] = []
    note_images(notes, "Images that no CVAT file lists are left out", unlisted(list(entries)))
    return annotated("cvat", [entries[path] for path in sorted(entries)], notes)


def _images(root: Element) -> Iterator[tuple[str, str, list[Region], list[str]]]:
    """Each image's name, subset, regions and tags."""
    for image in root.findall("image"):
        name, size = image.attrib["name"].strip(), (int(image.attrib["width"]), int(image.attrib["height"]))
        tags = [item.attrib["label"] for item in image.findall("tag")]
        try:
            drawn = [_regions(item, item.attrib["label"], size) for item in image if item.tag != "tag"]
        except ValueError as error:
            raise ValueError(f"in {name}, {error}") from error
        yield name, image.get("subset", ""), [region for regions in drawn for region in regions], tags


def _frames(root: Element) -> Iterator[tuple[str, str, list[Region], list[str]]]:
    """The same for a video, whose export lists every frame of each track, interpolated ones too."""
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise ValueError("it holds several videos. Export it as 'CVAT for images'")
    width, height = (int(root.findtext(f"meta//original_size/{side}", "")) for side in ("width", "height"))
    regions: dict[int, list[Region]] = defaultdict(list)
    for track in root.findall("track"):
        for item in track:
            if item.get("outside") != "1" and "frame" in item.attrib:
                regions[int(item.attrib["frame"])] += _regions(item, track.attrib["label"], (width, height))
    first, last = (int(root.findtext(f"meta//{end}_frame") or 0) for end in ("start", "stop"))
    step = int((root.findtext("meta//frame_filter") or "").removeprefix("step=") or 1)
    for frame in sorted({*range(first, last + 1, step)[: MAX_ROWS + 1], *regions}):
        yield f"frame_{frame:06d}", "", regions[frame], []


def _regions(item: Element, label: str, size: Size) -> list[Region]:
    if not label.strip():
        raise ValueError("a shape has no label")
    return [check({"label": label, "size": list(size)} | shape) for shape in _shapes(item, size)]


def _shapes(item: Element, size: Size) -> list[Region]:
    def numbers(*names: str) -> list[float]:
        return [float(item.attrib[name]) for name in names]

    degrees = float(item.get("rotation") or 0)
    points = [
        [float(value) for value in pair.split(",")] for pair in item.get("points", "").split(";") if pair
    ]
    match item.tag:
        case "box":
            return [shapes.box(numbers("xtl", "ytl", "xbr", "ybr"), degrees)]
        case "polygon":
            return [shapes.polygon(points)]
        case "polyline":
            return [shapes.line(points)]
        case "points":
            return [shapes.box([x, y, x, y]) for x, y in points]
        case "ellipse":
            x, y, across, down = numbers("cx", "cy", "rx", "ry")
            return [shapes.ellipse((x, y), (across, down), degrees)]
        case "mask":
            left, top, width, height = map(int, numbers("left", "top", "width", "height"))
            return [shapes.bitmap(_painted(item.attrib["rle"], width, height), left, top, size)]
    raise ValueError(f"shapes of the kind '{item.tag}' are not read")


def _painted(rle: str, width: int, height: int) -> np.ndarray:
    """From alternating off and on lengths, along the rows."""
    lengths = [int(length) for length in rle.split(",")]
    if not sum(lengths) == width * height <= MAX_PIXELS:
        raise ValueError(f"a mask's runs do not fill its {width}x{height} pixels")
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(height, width)
