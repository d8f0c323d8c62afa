"""Training crops with a made defect: drawn, pasted from the source, or translated from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flawline.models.detector.crops import Spot, cut, point_on, with_drawn
from flawline.models.detector.examples import Example
from flawline.synthesis.drawn import draw

HALF_MADE = 3  # With this many damaged images, half of the defects in training are made.
LEAST_MADE = 0.1  # Some always are, so that a kind of damage which nobody has marked still alarms.


def made_share(examples: Sequence[Example]) -> float:
    """Of the crops with a defect, the share in which it is made. It falls as real ones are marked."""
    damaged = sum(not example.sound for example in examples)
    return max(LEAST_MADE, HALF_MADE / (HALF_MADE + damaged))


@dataclass(frozen=True)
class Teacher:
    borrowed: Sequence[Example] = ()  # Sound tiles, each with a defect of the source already in it.
    borrowed_share: float = 0.0  # The other defects are drawn.

    def crop(
        self, spot: Spot, side: int, zoom: float, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `cut`, with a defect. `spot` is a sound place to draw one on."""
        if self.borrowed and random.random() < self.borrowed_share:
            tile = self.borrowed[int(random.integers(len(self.borrowed)))]
            return cut(_on_its_defect(tile, random), side, zoom, random)
        pixels, targets = cut(spot, side, zoom, random)
        pixels, mask = draw(np.ascontiguousarray(pixels), random)
        return pixels, with_drawn(targets, mask)


def _on_its_defect(tile: Example, random: np.random.Generator) -> Spot:
    pixels = tile.pixels()
    if not tile.marks:  # The source has no masks. Its pictures are mostly centred on their defects.
        return Spot(pixels, [], pixels.shape[1] / 2, pixels.shape[0] / 2, unplaced=tile.classes[0])
    [mark] = tile.marks
    return Spot(pixels, tile.marks, *point_on(mark, random), mark)
