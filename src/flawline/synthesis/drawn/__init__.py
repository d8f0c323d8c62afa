"""Defects drawn by the product, for a surface of which only sound images exist."""

import numpy as np

from flawline.synthesis.drawn import damage
from flawline.synthesis.drawn.surface import pixels_of, surface_of

# How often each kind is tried. A bite succeeds only at an edge.
SHARES = {damage.crack: 0.27, damage.spot: 0.18, damage.chip: 0.09, damage.patch: 0.16, damage.bite: 0.3}
FEWEST_PIXELS = 12  # In a defect's mask.
ROOM = 192  # Pixels along the side of the part of a larger image in which one defect is drawn.
TRIES = 50  # To land a defect in the region of interest.


def draw(pixels: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A copy of a small image, uint8 [H, W, C], with one defect; and the defect's mask, bool [H, W]."""
    surface, kinds = surface_of(pixels), list(SHARES)
    while True:  # A chip may miss the image, and a bite may find no edge.
        kind = kinds[random.choice(len(kinds), p=list(SHARES.values()))]
        damaged, cover = kind(surface, random)
        mask = cover > 0.2
        if np.count_nonzero(mask) >= FEWEST_PIXELS:
            return pixels_of(damaged), mask


def draw_on(
    pixels: np.ndarray, random: np.random.Generator, inside: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """As `draw`, for an image of any size. `inside` masks what is inspected."""
    for _ in range(TRIES):
        part = _stretch(pixels.shape[0], random), _stretch(pixels.shape[1], random)
        damaged, own_mask = draw(pixels[part], random)
        if inside is None or inside[part][own_mask].mean() > 0.5:
            break
    whole, mask = pixels.copy(), np.zeros(pixels.shape[:2], bool)
    whole[part], mask[part] = damaged, own_mask
    return whole, mask


def _stretch(length: int, random: np.random.Generator) -> slice:
    # Clipping makes the image's borders, where damage often starts, as likely as any other part.
    start = int(np.clip(random.integers(length) - ROOM // 2, 0, max(0, length - ROOM)))
    return slice(start, start + ROOM)
