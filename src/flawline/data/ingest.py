"""Raw files to a manifest, with every readable image decoded into the pixel store."""

import contextlib
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from flawline.config.base import Section
from flawline.config.data import Image
from flawline.config.task import Task
from flawline.data.inputs import marker, read
from flawline.data.pixels import Pixels
from flawline.data.readers import Dataset
from flawline.data.regions import mask_files
from flawline.data.times import times_of
from flawline.runtime.decode import decode, extents, probe
from flawline.runtime.geometry import Geometry
from flawline.runtime.levels import levels_for
from flawline.runtime.roi import Roi, roi_of
from flawline.support.digests import file_digests
from flawline.support.errors import FlawlineError
from flawline.support.threads import spread

T = TypeVar("T")


class Ingested(Section):
    format: str
    generated: bool
    geometry: Geometry
    notes: list[str]


def ingest(task: Task) -> tuple[pd.DataFrame, Ingested]:
    dataset = read(task.data, task.name)
    dataset = without_region_mask(dataset, task.image)
    geometry = measure(list(dataset.frame["path"]), task.image)
    generated = marker(task.data).exists()
    facts = Ingested(format=dataset.format, generated=generated, geometry=geometry, notes=dataset.notes)
    return decoded(dataset.frame, Pixels(geometry)).assign(masks=_mask_digests(dataset.frame)), facts


def decoded(frame: pd.DataFrame, pixels: Pixels) -> pd.DataFrame:
    """Add `digest`, `fault` (why the file cannot be used, or nothing) and `taken` (its time, if known)."""
    paths = list(frame["path"])
    keys = [key or f"missing:{path}" for key, path in zip(file_digests(paths), paths, strict=True)]
    faults = pixels.add(dict(zip(keys, paths, strict=True)))
    return frame.assign(digest=keys, fault=[faults.get(key, "") for key in keys], taken=times_of(paths))


def _mask_digests(frame: pd.DataFrame) -> list[str]:
    """Regions name their mask files, so without this a redrawn mask would leave the manifest unchanged."""
    masks = [mask_files(regions) for regions in frame["regions"]]
    digests = iter(file_digests([path for paths in masks for path in paths]))
    return ["".join(next(digests) for _ in paths) for paths in masks]


def readable(read_one: Callable[[str], T], paths: Sequence[str], most: int | None = None) -> list[T]:
    """`read_one` of the files that allow it, of an even sample of at most `most`."""

    def attempt(path: str) -> list[T]:
        with contextlib.suppress(FlawlineError):
            return [read_one(path)]
        return []

    step = math.ceil(len(paths) / most) if most else 1
    return [value for values in spread(attempt, paths[:: step or 1]) for value in values]


def measure(paths: Sequence[str], image: Image) -> Geometry:
    """Settle what the settings leave to the data: working size, colour and bit depth."""
    headers = readable(lambda path: (path, probe(path)), paths, most=2000)
    if not headers:
        probe(paths[0])  # Raises with the reason.
    deep = readable(extents, [path for path, header in headers if header.deep], most=200)
    black, white = levels_for([extent for pages in deep for extent in pages])
    colour = image.colour
    if colour is None:
        tinted = readable(
            lambda path: _tinted(path, black, white), [path for path, head in headers if head.colour], 48
        )
        colour = bool(tinted) and float(np.mean(tinted)) > 0.02
    sizes = [header.size for _, header in headers]
    roi = region_for(image, sizes)
    width, height = np.median(sizes, axis=0)
    width, height = width * (1 - sum(image.crop[::2])), height * (1 - sum(image.crop[1::2]))
    if roi:
        left, top, right, bottom = roi.box_in(*usual_size(sizes))
        width, height = min(width, right - left), min(height, bottom - top)
    size = _working_size(width, height, image)
    return Geometry(
        mode=image.mode,
        colour=colour,
        size=size,
        tile=image.tile,
        scale=image.scale,
        crop=image.crop,
        roi=roi,
        black=black,
        white=white,
    )


def usual_size(sizes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    return sorted(sizes, key=math.prod)[len(sizes) // 2]


def region_for(image: Image, sizes: Sequence[tuple[int, int]]) -> Roi | None:
    """The task's region of interest, checked against the sizes of its images."""
    roi = None if image.roi is None else roi_of(image.roi)
    if roi is None:
        return None
    usual = usual_size(sizes)
    try:
        roi.box_in(*usual)
    except FlawlineError as error:
        reason = f"is for {roi.frame[0]}x{roi.frame[1]} images" if roi.frame else "lies outside them"
        raise FlawlineError(
            f"The images are {usual[0]}x{usual[1]}, and the region of interest {reason}."
        ) from error
    # If nearly all images have one size, remember it, so that the box can be scaled to frames of another
    # resolution.
    if roi.frame is None and sizes.count(usual) >= 0.9 * len(sizes):
        return roi.model_copy(update={"frame": usual})
    return roi


def without_region_mask(dataset: Dataset, image: Image) -> Dataset:
    """The mask of the region of interest may lie among the images, and is not one of them."""
    if not isinstance(image.roi, Path):
        return dataset
    is_mask = dataset.frame["path"].map(os.path.abspath) == os.path.abspath(image.roi)
    return replace(dataset, frame=dataset.frame[~is_mask].reset_index(drop=True))


def _tinted(path: str, black: float | None, white: float | None) -> bool:
    small = np.asarray(
        decode(path, colour=True, black=black, white=white, scale=lambda *_: 1 / 8)[0].image.resize((64, 64))
    )
    return bool((np.ptp(small, axis=2) > 8).mean() > 0.002)


def _working_size(width: float, height: float, image: Image) -> tuple[int, int]:
    if image.mode == "detector":  # It takes any size, so `side` over `tile` is exactly the scale.
        return image.side, image.side
    if image.mode != "whole":  # Whole cells of 32 px, and not much enlarged unless `square` asks for it.
        return (32 * max(1, round((image.side if image.square else min(image.side, image.tile)) / 32)),) * 2
    if image.square:
        return image.side, image.side
    # Keep the images' proportions, and give them the area of a `side` by `side` square. Small images grow only
    # to 160 by 160.
    native = math.sqrt(width * height)
    factor = min(image.side, max(native, 160)) / native
    return max(32, 16 * round(width * factor / 16)), max(32, 16 * round(height * factor / 16))
