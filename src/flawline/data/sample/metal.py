"""Colour micrographs of heated steel, with the metal paper's attributes. The effects are invented."""

from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from flawline.data.sample import paint
from flawline.data.sample.files import write_jpeg, write_labels
from flawline.data.sample.paint import Size
from flawline.support.threads import spread

# Table 2 of the paper.
ATTRIBUTES: dict[str, tuple[Any, ...]] = {
    "metal_type": ("galvanized steel", "cold rolled steel"),
    "heating_mode": ("vacuum", "muffle furnace", "gasoline burner"),
    "temperature_c": (400, 600, 800, 1000),
    "duration_min": (15, 30, 40, 45),
    "cooling_mode": ("natural", "forced"),
    "placing_h": (24, 36, 48),
    "humidity_pct": (65, 85),
}
# Table 1: degrees Celsius to RGB.
TINTS = {
    300: (75, 45, 100),  # dark purple
    350: (105, 160, 205),  # sky blue
    450: (125, 90, 60),  # brown
    500: (125, 45, 40),  # dark red
    650: (205, 120, 50),  # orange
    1000: (220, 208, 150),  # light yellow
    1200: (240, 240, 235),  # white
}
BARE, SCALE, SOOT, RUST, BLOOM = (155, 158, 162), (70, 72, 82), (24, 21, 20), (120, 52, 20), (215, 222, 212)
SHOTS = 4
FIELD = 480  # rows at which the surface is drawn; a larger image is the same view through a finer sensor
Specimen = dict[str, Any]


def uncorrelated(rng: Generator, count: int, levels: int, others: np.ndarray) -> np.ndarray:
    """A balanced one-hot [count, levels], whose cross-tables with the one-hot `others` are near flat."""
    column = np.eye(levels)[rng.permutation(count) % levels]
    table = others.T @ column
    for i, j in rng.integers(count, size=(3000, 2)) if count else ():
        swapped = table + np.outer(others[i] - others[j], column[j] - column[i])
        if np.square(swapped).sum() <= np.square(table).sum():
            table, column[[i, j]] = swapped, column[[j, i]]
    return column


def design(rng: Generator, count: int) -> list[Specimen]:
    """Treatments in which no attribute gives another away."""
    taken, columns = np.empty((count, 0)), []
    for values in ATTRIBUTES.values():
        column = uncorrelated(rng, count, len(values), taken)
        taken = np.hstack([taken, column])
        columns.append([values[level] for level in column.argmax(1)])
    return [dict(zip(ATTRIBUTES, row, strict=True)) for row in zip(*columns, strict=True)]


def grains(rng: Generator, size: Size, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Voronoi cells about `width` across: a shade for each, and the coverage of their borders."""
    ground = np.ones(size[::-1], np.uint8)
    ground.flat[rng.integers(ground.size, size=int(ground.size / width**2) + 1)] = 0
    _, cells = cv2.distanceTransformWithLabels(ground, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    shade = rng.standard_normal(cells.max() + 1, np.float32)[cells]
    return shade, (cv2.morphologyEx(shade, cv2.MORPH_GRADIENT, np.ones((2, 2))) > 0).astype(np.float32)


def relief(specimen: Specimen, rng: Generator, size: Size) -> np.ndarray:
    """Shading, about 1: zinc spangle or rolling lines, crazed if the cooling was forced."""
    if specimen["metal_type"] == "galvanized steel":
        shade, borders = grains(rng, size, 45)
        shading = 1 + 0.1 * shade - 0.1 * borders
    else:
        shading = 1 + 0.09 * paint.noise(rng, size, 220, 3) + 0.04 * paint.noise(rng, size, 400, 14)
    shading += 0.05 * paint.noise(rng, size, 1.5 + specimen["temperature_c"] / 400)
    if specimen["cooling_mode"] == "forced":
        crazing = cv2.dilate(grains(rng, size, 90)[1], np.ones((2, 2)))
        shading *= 1 - 0.6 * crazing * paint.ramp(paint.noise(rng, size, 70), -1, 0.3)
    return shading


def coat(image: np.ndarray, colour: tuple[int, int, int], cover: np.ndarray) -> None:
    """Lay `colour` over the [3, H, W] image, in place."""
    for plane, level in zip(image, colour, strict=True):
        plane += cover * (level - plane)


def oxide(specimen: Specimen, rng: Generator, size: Size) -> np.ndarray:
    """[3, H, W]: the temper colour, paler in a vacuum, under islands of scale that spread with time."""
    heat = (specimen["temperature_c"] + 14 * paint.noise(rng, size, 110)).astype(np.intp)
    palette = [
        np.interp(np.arange(1300), list(TINTS), levels) for levels in zip(*TINTS.values(), strict=True)
    ]
    image = np.array(palette, np.float32).take(heat, axis=1)
    coat(image, BARE, np.array(0.55 if specimen["heating_mode"] == "vacuum" else 0.12, np.float32))
    level = 2.2 - specimen["duration_min"] / 25
    coat(image, SCALE, 0.55 * paint.ramp(paint.clouds(rng, size, 36), level, level + 0.3))
    return image


def weather(image: np.ndarray, specimen: Specimen, rng: Generator, size: Size) -> None:
    """Soot from a flame, rust spots that multiply with time, and a pale bloom from damp air."""
    if specimen["heating_mode"] == "gasoline burner":
        coat(image, SOOT, 0.75 * paint.ramp(paint.clouds(rng, size, 170), -0.3, 1.8))
    spots = rng.poisson(size[0] * size[1] / FIELD**2 * 3 * (specimen["placing_h"] - 18))
    coat(image, RUST, paint.blur(paint.specks(rng, size, spots, 6), 1.2))
    if specimen["humidity_pct"] == 85:
        coat(image, BLOOM, 0.4 * paint.ramp(paint.noise(rng, size, 9), 1.5, 2.2))


def micrograph(specimen: Specimen, lamp: np.ndarray, rng: Generator, size: Size) -> np.ndarray:
    field = (max(1, round(FIELD * size[0] / size[1])), FIELD)
    image = oxide(specimen, rng, field)
    weather(image, specimen, rng, field)
    x, y = (np.linspace(-1, 1, n, dtype=np.float32) ** 2 for n in field)
    image *= relief(specimen, rng, field) * (1 - 0.1 * (x + y[:, None]))
    image *= lamp[:, None, None].astype(np.float32)
    pixels = paint.blur(cv2.merge(list(paint.to_bytes(image))), rng.uniform(0.5, 0.9))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if size[1] < FIELD else cv2.INTER_LINEAR)


def as_treated(specimen: Specimen, rng: Generator) -> Specimen:
    """No furnace or clock is exact, so neighbouring values of an attribute can look alike."""
    errors = {"temperature_c": 12, "duration_min": 2.5, "placing_h": 2}
    return specimen | {name: specimen[name] + rng.uniform(-1.7, 1.7) * sd for name, sd in errors.items()}


def write_metal(folder: Path, seed: int, specimens: int, size: Size) -> None:
    designed = design(np.random.default_rng([seed, 2]), specimens)

    def write_specimen(number: int) -> list[tuple]:
        specimen, name = designed[number], f"specimen{number:02}"
        rng = np.random.default_rng([seed, 3, number])
        actual, lamp = as_treated(specimen, rng), rng.normal(1, 0.025, 3) * rng.uniform(0.88, 1.08)
        paths = [f"images/{name}_{shot}.jpg" for shot in range(SHOTS)]
        for path in paths:
            write_jpeg(folder / path, micrograph(actual, lamp, rng, size))
        return [(path, name, *specimen.values()) for path in paths]

    rows = chain.from_iterable(spread(write_specimen, range(specimens)))
    write_labels(folder / "labels.csv", ("path", "specimen", *ATTRIBUTES), rows)
