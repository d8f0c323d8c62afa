"""Cutting images into tiles that cover every pixel, and noting which regions each one holds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from flawline.data.cover import tile_slices
from flawline.data.pixels import Pixels
from flawline.data.regions import each_image, rasterise
from flawline.runtime.geometry import Geometry
from flawline.support.errors import FlawlineError

# A tile gets a class if it holds at least this share of the defect area that the image's fullest tile holds.
# With less, it gets no label.
ENOUGH = 0.25


def masks_of(regions: str, size: list[int], geometry: Geometry) -> dict[str, np.ndarray]:
    """Each label's mask, cropped, scaled and padded as the pixels were, and empty outside the region of interest."""
    width, height = geometry.working_size(*size)
    left, top, right, bottom = geometry.kept(*size)
    across, down = width / (right - left), height / (bottom - top)
    x, y = int(left * across), int(top * down)
    uncropped = max(x + width, round(size[0] * across)), max(y + height, round(size[1] * down))
    masks = {
        label: geometry.padded(mask[y : y + height, x : x + width, None])[..., 0]
        for label, mask in rasterise(regions, (size[0], size[1]), uncropped).items()
    }
    inside = geometry.inside(*size)
    return masks if inside is None else {label: mask & inside for label, mask in masks.items()}


def tile(images: pd.DataFrame, pixels: Pixels) -> pd.DataFrame:
    """One row a tile: `path`, `page`, `x` and `y` in working pixels, `found`, `touched` and `blank`."""
    tiles = each_image(lambda image: list(_tiles(image, pixels)), images.to_dict("records"))
    return pd.DataFrame([row for rows in tiles for row in rows])


def _tiles(image: dict[str, Any], pixels: Pixels) -> Iterator[dict[str, Any]]:
    for page, stored in enumerate(pixels.pages[image["digest"]]):
        tiles = tile_slices(*stored.shape[:2], pixels.geometry.size)
        try:
            masks = masks_of(image["regions"], stored.size, pixels.geometry)
        except FlawlineError as error:
            raise FlawlineError(f"{image['path']} ({image['origin']}): {error}") from error
        areas = {label: [np.count_nonzero(mask[each]) for each in tiles] for label, mask in masks.items()}
        enough = {label: max(1, ENOUGH * max(area)) for label, area in areas.items()}
        for i, (rows, columns) in enumerate(tiles):
            yield {
                "path": image["path"],
                "page": page,
                "x": columns.start,
                "y": rows.start,
                "found": [label for label, area in areas.items() if area[i] >= enough[label]],
                "touched": any(area[i] for area in areas.values()),
                "blank": stored.blank_tiles[i],
            }
