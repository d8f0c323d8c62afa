"""The kinds of damage that are drawn. Each takes a surface, and returns it changed, with the defect's cover."""

import cv2
import numpy as np

from flawline.synthesis.drawn.shapes import between, beyond, blob, clouds, line, streaks
from flawline.synthesis.drawn.surface import blurred, grain_of, roughness, strength, tone

Damaged = tuple[np.ndarray, np.ndarray]
ALONG = 0.45  # The share of cracks that follow the surface's grain.
# A defect's contrast must be this many times the surface's own roughness. A line needs less than a spot,
# because its length makes it visible.
LINE, SPOT = 3.2, 7.0
EDGE = 0.035  # The change of log brightness in a pixel that marks an edge, and not mere texture.


def crack(surface: np.ndarray, random: np.random.Generator) -> Damaged:
    """From a hairline to a rip. It may fork, fade in places, and lie in a band of bruised surface."""
    middle, length = _inside(surface, random), between(36, 300, random)
    width = between(0.8, 4, random) if random.random() < 0.7 else between(3, 12, random)
    # Rips run along a belt, and splits along the grain, where they are hardest to tell from sound streaks.
    along = grain_of(surface) if random.random() < ALONG else None
    cover = line(surface.shape, middle, length, width, along, random)
    while random.random() < 0.25:
        beside = middle + random.normal(0, 3, 2)
        cover = np.maximum(cover, line(surface.shape, beside, length / 2, width * 0.7, along, random))
    change = tone(surface, cover, strength(roughness(surface, cover, width), LINE, random), random)
    fading = np.exp(random.uniform(0, 0.5) * clouds(surface.shape, between(4, 30, random), random))
    depth = blurred(cover, between(0.5, 1.5, random)) * fading
    if random.random() < 0.4:
        depth += random.uniform(-0.3, 1) * blurred(cover, between(2, 7, random))
    return surface + depth[..., None] * change, cover


def spot(surface: np.ndarray, random: np.random.Generator) -> Damaged:
    """A pit, hole, knot or inclusion."""
    radius = between(2.5, 22, random)
    middle = _inside(surface, random)
    cover = blob(surface.shape, middle, radius, random)
    if random.random() < 0.3:
        surface = _pushed_aside(surface, middle, radius, random)
    return _gouged(surface, cover, radius, random), cover


def chip(surface: np.ndarray, random: np.random.Generator) -> Damaged:
    """A piece broken out at the picture's border, or at a corner."""
    radius, middle = between(7, 45, random), _inside(surface, random)
    for axis in random.permutation(2)[: 1 + (random.random() < 0.3)]:
        outwards = radius * random.uniform(-0.3, 0.4)
        middle[axis] = -outwards if random.random() < 0.5 else surface.shape[1 - axis] + outwards
    cover = blob(surface.shape, middle, radius, random)
    return _gouged(surface, cover, radius, random), cover


def bite(surface: np.ndarray, random: np.random.Generator) -> Damaged:
    """A notch in the plainest edge in view, such as a belt's, through which what lies beside it shows."""
    smooth = blurred(surface[..., surface.shape[2] // 2], 6)
    down, across = np.gradient(smooth)
    steepness = np.hypot(across, down)
    y, x = np.unravel_index((steepness * random.uniform(0.6, 1, smooth.shape)).argmax(), smooth.shape)
    if steepness[y, x] < EDGE:
        return surface, np.zeros_like(smooth)
    radius = between(10, 36, random)
    cover = blob(surface.shape, np.array([x, y]), radius, random)
    over_the_edge = np.array([across[y, x], down[y, x]]) / steepness[y, x] * random.choice([-1, 1])
    beside = _warped(surface, np.c_[np.eye(2), over_the_edge * radius * 1.5])
    damaged = surface + blurred(cover, 0.7)[..., None] * (beside - surface)
    return damaged, cover * (np.abs(blurred(beside - surface, 3)).mean(2) > 0.35)


def patch(surface: np.ndarray, random: np.random.Generator) -> Damaged:
    """A wide area of another finish: worn smooth, roughened, scored, mottled, or with its grain turned."""
    middle = _inside(surface, random)
    if random.random() < 0.5:
        cover = blob(surface.shape, middle, between(14, 60, random), random)
    else:  # So wide that only its boundary is in view.
        cover = beyond(surface.shape, middle, random)
    level = blurred(surface, 4)
    grain, choice = surface - level, random.random()
    if choice < 0.3:
        grain = grain * random.uniform(2.2, 4)
    elif choice < 0.45:
        grain = grain * random.uniform(0, 0.3)
    elif choice < 0.55:
        centre = surface.shape[1] / 2, surface.shape[0] / 2
        turn = cv2.getRotationMatrix2D(centre, random.uniform(30, 150), between(1, 2.5, random))
        grain = _warped(grain, turn) * 1.5
    else:
        size = between(1.2, 6, random)
        marks = (
            clouds(surface.shape, size, random)
            if choice < 0.7
            else streaks(surface.shape, size / 2, grain_of(surface), random)
        )
        grain = grain + marks[..., None] * max(0.05, roughness(surface, cover, 1) * between(2, 5, random))
    finish = level + grain + random.uniform(-0.4, 0.4)
    return surface + blurred(cover, between(0.7, 4, random))[..., None] * (finish - surface), cover


def _gouged(surface: np.ndarray, cover: np.ndarray, radius: float, random: np.random.Generator) -> np.ndarray:
    """Material is missing under `cover`: its grain fades, and its rim or floor is in shadow."""
    width = min(radius, 6)
    change = tone(surface, cover, strength(roughness(surface, cover, width), SPOT, random), random)
    soft = blurred(cover, between(0.5, 1 + radius / 5, random))
    depth = soft * np.exp(random.uniform(0, 0.4) * clouds(surface.shape, between(3, 16, random), random))
    if radius > 4 and random.random() < 0.5:
        rim = 4 * blurred(cover, between(0.8, 2, random))
        depth = depth * random.uniform(0, 0.7) + rim * (1 - rim / 4)
    lost_grain = random.random() * (blurred(surface, 3) - surface)
    return surface + soft[..., None] * lost_grain + depth[..., None] * change


def _pushed_aside(
    surface: np.ndarray, middle: np.ndarray, radius: float, random: np.random.Generator
) -> np.ndarray:
    """The grain flows round a place, as it does round a knot or a dent."""
    y, x = np.indices(surface.shape[:2], np.float32)
    x_off, y_off = x - float(middle[0]), y - float(middle[1])
    pull = random.uniform(0.5, 1) * np.exp(-(x_off**2 + y_off**2) / (8 * radius**2))
    return cv2.remap(surface, x - x_off * pull, y - y_off * pull, cv2.INTER_LINEAR).reshape(surface.shape)


def _warped(surface: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    moved = cv2.warpAffine(surface, matrix, surface.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
    return moved.reshape(surface.shape)


def _inside(surface: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return random.uniform(0.03, 0.97, 2) * surface.shape[1::-1]
