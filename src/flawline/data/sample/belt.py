"""Grey photographs of rubber conveyor belts: torn, cracked or perfect."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.random import Generator

from flawline.data.sample import paint
from flawline.data.sample.files import write_jpeg, write_labels, write_png
from flawline.data.sample.paint import Size
from flawline.support.threads import spread

TILE = 256
# Taken in turn by scenes, which gives about 5:3:2 and every class in every scene.
SCENE_LABELS = (
    ["tear"] * 4 + ["crack"] * 2 + ["perfect"] * 2,
    ["tear"] * 4 + ["crack"] * 3 + ["perfect"],
)


@dataclass(frozen=True)
class Scene:
    """What the images of one belt under one camera share."""

    brightness: float
    grain: float  # px
    roughness: float
    weave: float
    streaks: float
    dust: float
    shadow: float
    focus: float  # px
    light: float  # radians
    sideways: bool


def random_scene(rng: Generator) -> Scene:
    return Scene(
        brightness=rng.uniform(60, 135),
        grain=rng.uniform(1.3, 3.5),
        roughness=rng.uniform(0.03, 0.09),
        weave=rng.choice([0, 0, 0.04, 0.07]),
        streaks=rng.uniform(0.02, 0.09),
        dust=rng.uniform(0, 0.8) ** 2,
        shadow=rng.choice([0, 0.25, 0.45]),
        focus=rng.uniform(0.4, 0.9),
        light=rng.uniform(0, 2 * np.pi),
        sideways=rng.random() < 0.35,
    )


def rubber(scene: Scene, rng: Generator, size: Size) -> np.ndarray:
    """Reflectance, about 1, of a belt that runs down the image."""
    x, y = (np.arange(n, dtype=np.float32) * (2.2 / scene.grain) + rng.uniform(0, 7) for n in size)
    streaks = paint.noise(rng, size, 4, 160) + paint.noise(rng, size, 22, 400)
    surface = 1 + scene.roughness * paint.noise(rng, size, scene.grain) + scene.streaks * streaks
    return surface + scene.weave * np.outer(np.sin(y), np.sin(x)) + 0.04 * paint.clouds(rng, size, 60)


def soiled(surface: np.ndarray, scene: Scene, rng: Generator, size: Size) -> np.ndarray:
    """Dust, grit and harmless scuffs, on every class alike."""
    tiles = size[0] * size[1] / TILE**2
    dust = paint.ramp(paint.clouds(rng, size, 90), 0.2, 2) * (1 + 0.3 * paint.noise(rng, size, 2))
    grit = paint.specks(rng, size, rng.poisson(tiles * (5 + 90 * scene.dust)), 1.5)
    scuffs = [
        paint.wander(rng, paint.somewhere(rng, size), rng.normal(np.pi / 2, 0.1), rng.uniform(40, 200), 0.02)
        for _ in range(rng.poisson(1.5 * tiles))
    ]
    return surface + 0.8 * scene.dust * dust + 0.7 * grit + 0.14 * paint.strokes(rng, size, scuffs, 1)


def tear(rng: Generator, size: Size) -> np.ndarray:
    """One long open cut, mostly along the belt."""
    centre = paint.somewhere(rng, size, 70)
    path = paint.wander(rng, centre, rng.normal(np.pi / 2, 0.35), rng.uniform(110, 280), 0.16)
    return paint.strokes(rng, size, [path], rng.uniform(3, 16))


def crack(rng: Generator, size: Size) -> np.ndarray:
    """A patch of short hairlines, mostly across the belt, as flexing leaves them."""
    centre, angle = paint.somewhere(rng, size, 80), rng.normal(0, 0.4)
    paths = [
        paint.wander(rng, centre + rng.normal(0, 30, 2), rng.normal(angle, 0.45), rng.uniform(30, 110), 0.5)
        for _ in range(rng.integers(5, 14))
    ]
    return paint.strokes(rng, size, paths, rng.uniform(0.6, 1.8))


def carved(surface: np.ndarray, gap: np.ndarray, scene: Scene, rng: Generator, size: Size) -> np.ndarray:
    """Darken the gap, and light the frayed lip that faces the lamp."""
    lip = np.maximum(paint.shifted(paint.blur(gap, 1), 2.5 * paint.heading(scene.light)) - gap, 0)
    fray = 1 + 0.5 * paint.noise(rng, size, 3)
    depth = rng.uniform(0.35, 0.8) * (1 + 0.12 * paint.noise(rng, size, 4))
    return surface * (1 - depth * gap) + rng.uniform(0.2, 0.6) * lip * fray


def lighting(scene: Scene, rng: Generator, size: Size) -> np.ndarray:
    """A lamp to one side, and the soft shadow of a beam."""
    x, y = (np.linspace(-1, 1, n, dtype=np.float32) for n in size)
    dx, dy = paint.heading(scene.light).tolist()
    towards = dx * x + dy * y[:, None]
    shade = 1 - paint.ramp(np.abs(towards - rng.uniform(-1.5, 1.5)), 0.15, rng.uniform(0.25, 0.5))
    return scene.brightness * rng.uniform(0.9, 1.1) * (1 + 0.15 * towards) * (1 - scene.shadow * shade)


def photograph(label: str, scene: Scene, rng: Generator, size: Size) -> tuple[np.ndarray, np.ndarray]:
    """The image, and the mask of its defect: both uint8 [H, W]."""
    size = size[::-1] if scene.sideways else size
    surface = soiled(rubber(scene, rng, size), scene, rng, size)
    gap = np.zeros_like(surface)
    if label != "perfect":
        gap = {"tear": tear, "crack": crack}[label](rng, size)
        surface = carved(surface, gap, scene, rng, size)
    image = paint.blur(surface * lighting(scene, rng, size), scene.focus)
    image += 2 * rng.standard_normal(image.shape, np.float32)
    image, mask = (
        paint.to_bytes(each.T if scene.sideways else each) for each in (image, 255.0 * (gap > 0.2))
    )
    return np.ascontiguousarray(image), np.ascontiguousarray(mask)


def belt_image(label: str, rng: Generator, size: Size = (TILE, TILE)) -> np.ndarray:
    """A uint8 [H, W] image of a new scene. The defect is about a tile long, whatever the (w, h) size."""
    return photograph(label, random_scene(rng), rng, size)[0]


def write_belt(folder: Path, seed: int, scenes: int) -> None:
    def write_scene(number: int) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = []
        rng = np.random.default_rng([seed, 0, number])
        scene, name = random_scene(rng), f"scene{number:02}"
        for shot, label in enumerate(rng.permutation(SCENE_LABELS[number % 2])):
            image, mask = photograph(label, scene, rng, (TILE, TILE))
            image_path, mask_path = f"images/{name}_{shot}.jpg", f"masks/{name}_{shot}.png"
            write_jpeg(folder / image_path, image)
            if mask.any():
                write_png(folder / mask_path, mask)
            rows.append((image_path, label, name, mask_path if mask.any() else ""))
        return rows

    rows = chain.from_iterable(spread(write_scene, range(scenes)))
    write_labels(folder / "labels.csv", ("path", "damage", "scene", "mask"), rows)
