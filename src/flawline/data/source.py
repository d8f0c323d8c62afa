"""The source domain: defects borrowed from another surface, as tiles with the task's own classes."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from flawline.config.data import Data, Image
from flawline.config.task import Labels, Source
from flawline.data.ingest import decoded, measure
from flawline.data.inputs import read
from flawline.data.pixels import Pixels
from flawline.data.prepare import from_manifest
from flawline.data.tables import label_column, raw_classes
from flawline.data.tile import masks_of
from flawline.runtime.geometry import Geometry
from flawline.runtime.spec import Head
from flawline.support.errors import FlawlineError, some

MOST = 1500  # Tiles of one class from one source, which bounds memory with all of Severstal.


def read_source(path: Path, source: Source, classes: list[str], head: str) -> pd.DataFrame:
    """The source's rows, with its label under the task's head. Every class must be mapped or dropped."""
    dataset = read(Data(path=path))
    if len(dataset.heads) != 1:
        raise FlawlineError(f"The source {path} must have one label column. It has: {some(dataset.heads)}.")
    frame = dataset.frame.rename(columns={label_column(dataset.heads[0]): label_column(head)})
    if unmapped := raw_classes(frame, head) - {*source.map, *source.drop, *classes}:
        raise FlawlineError(
            f"The source {path} has classes with no mapping: {some(sorted(unmapped))}. "
            f"Map each to one of {some(classes)} (--map SRC=CLASS, or source.map), or list it in source.drop."
        )
    if unknown := set(source.map.values()) - set(classes):
        raise FlawlineError(f"The source is mapped to {some(unknown)}, but the classes are {some(classes)}.")
    return frame


def source_tiles(
    source: Source, head: Head, geometry: Geometry
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Pixels [N, S, S, C], class numbers [N] and, if every source has them, defect masks [N, S, S]."""
    parts = [part for path in source.paths for part in _tiles(path, source, head, geometry)]
    if all(head.classes[code] == head.normal for _, code, _ in parts):
        raise FlawlineError(f"The source is empty: no defect is left in {some(source.paths)}.")
    images, codes, masks = zip(*parts, strict=True)
    all_masked = all(mask is not None for mask in masks)
    return np.stack(images), np.array(codes), np.stack(masks) if all_masked else None


def _tiles(path: Path, source: Source, head: Head, geometry: Geometry) -> Iterator[tuple]:
    frame = read_source(path, source, head.classes, head.name)
    drawn = (frame["regions"] != "").any()
    # Measure the source by itself: the task's crop, region and bit depth describe another camera.
    own = measure(list(frame["path"]), Image(colour=False))
    changes = {
        "mode": "tiles" if drawn else "whole",
        "crop": (0,) * 4,
        "roi": None,
        "black": own.black,
        "white": own.white,
    }
    pixels = Pixels(geometry.model_copy(update=changes))
    labels = Labels(map=source.map, normal=head.normal, severity=head.severity)
    data = from_manifest(decoded(frame, pixels), pixels, labels, source.drop, [head])
    images, column = data.images, label_column(head.name)
    usable = data.tiles[data.tiles[column].isin(head.classes)]
    data = replace(data, tiles=usable.sample(frac=1, random_state=0).groupby(column).head(MOST).sort_index())
    side = geometry.size[0]
    for index, row in enumerate(data.tiles.to_dict("records")):
        image, mask = images.iloc[data.owner[index]], None
        if drawn:
            mask = np.zeros((side, side), bool)
            for name, whole in masks_of(
                image["regions"], pixels.pages[image["digest"]][0].size, pixels.geometry
            ).items():
                if source.map.get(name, name) == row[column]:
                    mask |= whole[row["y"] : row["y"] + side, row["x"] : row["x"] + side]
        yield data.cut(np.array([index]))[0], data.tile_labels[index, 0], mask
