"""The working scale and colour that the marked regions call for."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

SCALES = (1.0, 0.75, 0.5, 0.375, 0.25, 0.1875, 0.125, 0.0625)
THINNEST = 4.0  # Working pixels across a small defect.
SMALLEST = 64.0  # Working pixels in its area.
SHORTEST_SIDE = 128  # Working pixels. Shrinking an image further saves little, and leaves it few cells.
STRAY = 6  # Raw pixels. A few regions smaller than this are slips of the brush.
BOX_FILL = 1 / 3  # The share of a loose box that is taken for damage.


class Size(NamedTuple):
    """A marked region, in raw pixels."""

    label: int | str
    width: float
    height: float
    area: float | None  # None for a loose box.


def propose_scale(regions: Sequence[Size], images: Sequence[tuple[int, int]]) -> float:
    """The least scale that keeps the smallest defect of every class visible. `images` are widths and heights."""
    if not regions:
        return 1.0
    needed = SHORTEST_SIDE / float(np.median([min(image) for image in images]))
    for label in {region.label for region in regions}:
        own = [region for region in regions if region.label == label]
        real = [region for region in own if region.area is None or region.area >= STRAY]
        if len(real) >= 0.8 * len(own):  # Otherwise this class's defects really are that small.
            own = real
        needed = max(needed, *map(_needed, own))
    return min((scale for scale in SCALES if scale >= needed), default=1.0)


def _needed(region: Size) -> float:
    area = region.width * region.height * BOX_FILL if region.area is None else region.area
    area = max(area, 1.0)
    thickness = area / max(region.width, region.height, 1.0)
    return max(THINNEST / thickness, (SMALLEST / area) ** 0.5)


def needs_colour(samples: Iterable[tuple[np.ndarray, np.ndarray]]) -> bool:
    """Whether some defects differ from their surroundings in a way that grey would lose.

    Each sample is a patch round one region, uint8 [H, W, 3], and the region's bool mask [H, W] in it.
    """
    coloured = []
    for patch, mask in samples:
        if mask.all() or not mask.any():
            continue
        inside, around = (np.log(patch[part].mean(0) + 8.0) for part in (mask, ~mask))
        change = inside - around  # Equal in all channels if the defect is only darker or lighter.
        coloured.append(np.ptp(change) > max(0.04, 0.25 * abs(change.mean())))
    return bool(coloured) and float(np.mean(coloured)) >= 0.05
