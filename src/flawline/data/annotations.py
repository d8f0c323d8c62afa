"""Every region that the user gave, as one table, and the marks that a detector learns from."""

import json
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd

from flawline.config.task import Labels
from flawline.data.pixels import Pixels
from flawline.data.regions import Region, each_image, rasterise
from flawline.data.tile import masks_of
from flawline.runtime.geometry import Box, Geometry

COLUMNS = ["path", "class", "left", "top", "right", "bottom", "area", "loose", "shape"]
GAP = 9  # Bits of a mask that are closer than this many pixels, as along a faint crack, are one defect.


class Part(NamedTuple):
    """One connected defect."""

    box: Box
    mask: np.ndarray  # bool, the size of the box


class Defect(NamedTuple):
    """A part of an annotation, as training and evaluation see it."""

    label: int  # The number of its class.
    box: Box  # In working pixels.
    mask: np.ndarray
    loose: bool
    area: float  # In raw pixels.


def annotations_of(
    images: pd.DataFrame, pixels: Pixels, labels: Labels, drop: Collection[str]
) -> pd.DataFrame:
    """One row for each region, in the upright raw image's pixels. `shape` is JSON, as in `data.regions`."""

    def rows(image: dict[str, Any]) -> list[dict[str, Any]]:
        width, height = pixels.pages[image["digest"]][0].size
        kept = [region for region in json.loads(image["regions"]) if region["label"] not in drop]
        described = [_describe(region, (width, height), labels) for region in kept]
        return [{"path": image["path"]} | row for row in described if row]

    drawn = images[~images["regions"].isin(["", "[]"])].to_dict("records")
    return pd.DataFrame([row for own in each_image(rows, drawn) for row in own], columns=COLUMNS)


def _describe(region: Region, size: tuple[int, int], labels: Labels) -> dict[str, Any] | None:
    mask = rasterise(json.dumps([region]), size)[region["label"]]
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    if not len(rows):
        return None
    name = labels.map.get(region["label"], region["label"])
    # Store a mask file's pixels as run lengths, so that later stages need not open the file.
    shape = {"runs": _runs(mask), "size": list(size)} if "mask" in region else region
    return {
        "class": name,
        "left": columns[0],
        "top": rows[0],
        "right": columns[-1] + 1,
        "bottom": rows[-1] + 1,
        "area": np.count_nonzero(mask),
        "loose": is_loose(region),
        "shape": json.dumps(shape | {"label": name}),
    }


def is_loose(region: Region) -> bool:
    """Whether it is a box, in which not every pixel is damage."""
    return "box" in region or bool(region.get("loose"))


def _runs(mask: np.ndarray) -> str:
    """Starts and lengths down the columns, counted from 1."""
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False, append=False))
    starts, ends = edges[::2], edges[1::2]
    return " ".join(map(str, np.column_stack([starts + 1, ends - starts]).ravel().tolist()))


def defects_of(annotation: dict[str, Any], label: int, size: list[int], geometry: Geometry) -> list[Defect]:
    """For an image of raw `size`. There are none if the crop cuts the annotation away."""
    [mask] = masks_of(f"[{annotation['shape']}]", size, geometry).values()
    raw_pixels = geometry.factor**-2  # to one working pixel
    return [
        Defect(label, *part, annotation["loose"], part.mask.sum() * raw_pixels) for part in parts_of(mask)
    ]


def parts_of(mask: np.ndarray) -> Iterator[Part]:
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
    if not width:
        return
    inside = np.ascontiguousarray(mask[y : y + height, x : x + width])
    grown = cv2.dilate(inside.view(np.uint8), np.ones((GAP, GAP), np.uint8))
    _, numbers, boxes, _ = cv2.connectedComponentsWithStats(grown)
    for number, (left, top, across, down, _) in enumerate(boxes[1:].tolist(), 1):
        window = slice(top, top + down), slice(left, left + across)
        own = inside[window] & (numbers[window] == number)
        margin_x, margin_y, across, down = cv2.boundingRect(own.view(np.uint8))
        left, top = x + left + margin_x, y + top + margin_y
        yield Part((left, top, left + across, top + down), own[margin_y:, margin_x:][:down, :across].copy())
