"""Strip steel in the layout of Kaggle's Severstal data."""

from itertools import chain
from pathlib import Path

import numpy as np
from numpy.random import Generator

from flawline.data.sample import paint
from flawline.data.sample.files import write_jpeg, write_labels
from flawline.data.sample.paint import Size
from flawline.support.threads import spread

SIZE = (1600, 256)
PATCH = (256, 256)  # defects are drawn on a patch: a sixth of the cost of a strip
SPOT, TEAR, SCRATCH, CRACK = 1, 2, 3, 4
# Taken in turn by strips, so that even a few strips hold every class.
STRIP_DEFECTS = ((SCRATCH, CRACK), (TEAR, SPOT), (), (CRACK, CRACK), (SCRATCH, TEAR), (SCRATCH, CRACK, SPOT))
EDGE_EVERY = 5


def spot(rng: Generator) -> np.ndarray:
    centre = paint.somewhere(rng, PATCH, 60)
    pits = [paint.wander(rng, centre + rng.normal(0, 18, 2), np.pi / 2, 12, 0.6) for _ in range(6)]
    return -0.5 * paint.strokes(rng, PATCH, pits, 6)


def tear(rng: Generator) -> np.ndarray:
    path = paint.wander(rng, paint.somewhere(rng, PATCH, 90), np.pi / 2, rng.uniform(150, 280), 0.08)
    return -rng.uniform(0.45, 0.7) * paint.strokes(rng, PATCH, [path], rng.uniform(5, 12))


def scratch(rng: Generator) -> np.ndarray:
    centre, angle = paint.somewhere(rng, PATCH, 90), rng.normal(np.pi / 2, 0.08)
    paths = [
        paint.wander(rng, centre + rng.normal(0, 14, 2), angle, rng.uniform(120, 300), 0.03)
        for _ in range(rng.integers(1, 5))
    ]
    groove = paint.strokes(rng, PATCH, paths, rng.uniform(2, 5))
    return 0.4 * paint.shifted(groove, np.array([3, 0])) - 0.55 * groove


def crack(rng: Generator) -> np.ndarray:
    centre = paint.somewhere(rng, PATCH, 100)
    paths = [
        paint.wander(rng, centre + rng.normal(0, 24, 2), rng.normal(0, 0.7), rng.uniform(30, 90), 0.55)
        for _ in range(rng.integers(8, 16))
    ]
    gap = paint.strokes(rng, PATCH, paths, rng.uniform(1, 3))
    return 0.3 * paint.shifted(gap, np.array([0, 2])) - 0.6 * gap


DEFECTS = {SPOT: spot, TEAR: tear, SCRATCH: scratch, CRACK: crack}


def sheet(rng: Generator, size: Size) -> np.ndarray:
    """Rolled steel under a line camera, whose uneven light is the same on every row."""
    light = 1 + 0.1 * paint.noise(rng, (size[0], 1), 400) + 0.02 * paint.noise(rng, (size[0], 1), 7)
    grain = rng.uniform(0.03, 0.07) * paint.noise(rng, size, 1.6, rng.uniform(2, 5))
    return rng.uniform(70, 150) * light * (1 + grain + 0.025 * paint.noise(rng, size, 14, 70))


def strip(rng: Generator, classes: tuple[int, ...], edge: bool) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """An image and a mask for each class in it. With `edge`, the sheet ends in view and the rest is black."""
    width = int(rng.integers(800, 1200)) if edge else SIZE[0]
    image = sheet(rng, SIZE)
    image[:, width:] *= 0.02
    masks = {kind: np.zeros(image.shape, bool) for kind in sorted(classes)}
    slots, slack = divmod(width, PATCH[0])
    lefts = rng.permutation(slots) * PATCH[0] + rng.integers(slack + 1)
    for kind, left in zip(classes, lefts, strict=False):
        relief, columns = DEFECTS[kind](rng), slice(left, left + PATCH[0])
        image[:, columns] *= 1 + paint.blur(relief, 0.7) * (1 + 0.25 * paint.noise(rng, PATCH, 3, 12))
        masks[kind][:, columns] = paint.blur(np.abs(relief), 3) > 0.02  # loose, like a drawn outline
    return paint.to_bytes(image), masks


def run_lengths(mask: np.ndarray) -> str:
    """Kaggle's "start length" pairs: column-major, counting from 1."""
    runs = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False, append=False)) + 1
    runs[1::2] -= runs[::2]
    return " ".join(map(str, runs.tolist()))


def write_steel(folder: Path, seed: int, strips: int) -> None:
    def write_strip(number: int) -> list[tuple[str, int, str]]:
        rng, name = np.random.default_rng([seed, 1, number]), f"{number:09x}.jpg"
        classes = STRIP_DEFECTS[number % len(STRIP_DEFECTS)]
        image, masks = strip(rng, classes, edge=number % EDGE_EVERY == 1)
        write_jpeg(folder / "train_images" / name, image)
        return [(name, kind, run_lengths(mask)) for kind, mask in masks.items()]

    rows = chain.from_iterable(spread(write_strip, range(strips)))
    write_labels(folder / "train.csv", ("ImageId", "ClassId", "EncodedPixels"), rows)
