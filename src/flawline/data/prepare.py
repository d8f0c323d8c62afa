"""The label stage's work, alone or with the clean and tile stages before it."""

from collections.abc import Collection

import pandas as pd

from flawline.config.task import Labels, Task
from flawline.data.annotations import annotations_of
from flawline.data.borrowed import borrowed_classes
from flawline.data.clean import clean
from flawline.data.label import heads_of, label, one_hot
from flawline.data.pixels import Pixels
from flawline.data.prepared import Prepared
from flawline.data.tile import tile
from flawline.runtime.geometry import Geometry
from flawline.runtime.spec import Head


def labelled(task: Task, manifest: pd.DataFrame, geometry: Geometry) -> Prepared:
    """For settings other than those that DVC ran. The images are not yet split."""
    return from_manifest(
        manifest, Pixels(geometry), task.labels, task.clean.drop, borrowed=borrowed_classes(task)
    )


def from_manifest(
    manifest: pd.DataFrame,
    pixels: Pixels,
    labels: Labels,
    drop: Collection[str],
    heads: list[Head] | None = None,
    borrowed: Collection[str] = (),
) -> Prepared:
    """`heads` is for a source, which takes the classes of the task that borrows from it."""
    images, _ = clean(manifest, pixels, drop)
    return from_tiles(images, tile(images, pixels), pixels, labels, drop, heads, borrowed)


def from_tiles(
    images: pd.DataFrame,
    tiles: pd.DataFrame,
    pixels: Pixels,
    labels: Labels,
    drop: Collection[str],
    heads: list[Head] | None = None,
    borrowed: Collection[str] = (),
) -> Prepared:
    images, tiles = label(images, tiles, labels, drop, pixels.geometry)
    heads = heads or heads_of(images, tiles, labels, pixels.geometry, borrowed)
    annotations = annotations_of(images, pixels, labels, drop)
    return Prepared(one_hot(images, heads), one_hot(tiles, heads), annotations, heads, pixels)
