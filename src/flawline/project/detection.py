"""A detector's working scale and colour, proposed from the marked regions, or else from the images."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from flawline.config.data import Image
from flawline.data.annotations import Part, is_loose, parts_of
from flawline.data.ingest import measure, readable
from flawline.data.regions import labels_of, rasterise
from flawline.models.detector.scale import SCALES, Size, needs_colour, propose_scale
from flawline.runtime.decode import decode, extents, probe
from flawline.runtime.levels import levels_for

SIDE = 256  # Both image.side and image.tile, which leaves the scale to image.scale alone.
# While the size of the defects is unknown, images are scaled down to at most this many pixels. More make
# training slow.
MOST_PIXELS = 600_000
# From this many marked images the narrow network is used. With fewer, the wide one scores better.
MARKS_FOR_NARROW = 40
MEASURED = 300  # Images of each mix of classes whose regions are measured.
DECODED = 24  # Of those, how many are looked at for colour.
SURROUNDINGS = 16  # Pixels round a region whose colour it is compared with.


class _Marked(NamedTuple):
    label: str
    loose: bool
    part: Part


def detector_settings(
    frame: pd.DataFrame, scale: float | None = None, images: Sequence[tuple[int, int]] = ()
) -> tuple[dict[str, Any], list[str]]:
    """Dotted keys of a task, and what to tell the user. `frame` is a reader's, and `scale` the user's.

    `images` are the widths and heights of what is inspected: by default, of the whole images.
    """
    images = images or [header.size for header in readable(probe, list(frame["path"]), 500)]
    drawn = frame[~frame["regions"].isin(["", "[]"])]
    if len(drawn):
        proposed, colour, remark = _from_marks(drawn, images)
    else:
        proposed, colour = _affordable_scale(images), measure(list(frame["path"]), Image()).colour
        remark = (
            "That keeps training quick. For defects under 4 px wide at that scale, give a larger --scale."
        )
        remark = remark if proposed < 1 and scale is None else ""
    scale = scale or proposed
    values = {
        "image.mode": "detector",
        "image.side": SIDE,
        "image.tile": SIDE,
        "image.scale": scale,
        "image.colour": colour,
    }
    remarks = [remark] if remark else []
    if len(drawn) >= MARKS_FOR_NARROW:
        values["train.detector.narrow"] = True
        remarks.append("There are marks enough for the narrow, quicker network (train.detector.narrow).")
    resolution = "full resolution" if scale == 1 else f"{scale:.0%} of full resolution"
    mode = f"Mode: a detector, at {resolution} (image.scale), in {'colour' if colour else 'grey'} (image.colour)."
    return values, [mode, *remarks]


def _affordable_scale(images: Sequence[tuple[int, int]]) -> float:
    area = np.median([width * height for width, height in images])
    return next((scale for scale in SCALES if area * scale**2 <= MOST_PIXELS), SCALES[-1])


def _from_marks(drawn: pd.DataFrame, images: Sequence[tuple[int, int]]) -> tuple[float, bool, str]:
    """The scale, whether colour is needed, and a remark for the user."""
    regions = dict(zip(drawn["path"], drawn["regions"], strict=True))
    sizes, patches = [], []
    for _, paths in drawn["path"].groupby(drawn["regions"].map(lambda each: tuple(labels_of(each)))):
        for own in readable(lambda path: _sizes(path, regions[path]), list(paths), MEASURED):
            sizes += own
        for found in readable(lambda path: _patches(path, regions[path]), list(paths), DECODED):
            patches += found
    remark = ""
    if sizes:
        smallest = min(sizes, key=lambda size: size.width * size.height)
        remark = f"The smallest region measured is {smallest.width:.0f} x {smallest.height:.0f} px."
    return propose_scale(sizes, images), needs_colour(patches), remark


def _marked(regions: str, size: tuple[int, int]) -> Iterator[_Marked]:
    for region in json.loads(regions):
        [mask] = rasterise(json.dumps([region]), size).values()
        yield from (_Marked(region["label"], is_loose(region), part) for part in parts_of(mask))


def _sizes(path: str, regions: str) -> list[Size]:
    return [
        Size(label, part.mask.shape[1], part.mask.shape[0], None if loose else int(part.mask.sum()))
        for label, loose, part in _marked(regions, probe(path).size)
    ]


def _patches(path: str, regions: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """The pixels round each region, and the region's mask among them."""
    if not probe(path).colour:
        return []
    black, white = levels_for(extents(path))
    page = decode(path, colour=True, black=black, white=white)[0]
    pixels, patches = np.asarray(page.image), []
    for _, _, ((left, top, right, bottom), mask) in _marked(regions, page.size):
        x, y = max(0, left - SURROUNDINGS), max(0, top - SURROUNDINGS)
        patch = pixels[y : bottom + SURROUNDINGS, x : right + SURROUNDINGS]
        inside = np.zeros(patch.shape[:2], bool)
        inside[top - y : bottom - y, left - x : right - x] = mask
        step = 1 + max(inside.shape) // 256  # A large region needs only a sample of its pixels.
        patches.append((patch[::step, ::step].copy(), inside[::step, ::step].copy()))
    return patches
