import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from flawline.data.banner import find_banner
from flawline.runtime.decode import decode
from flawline.runtime.files import find_images

DATA = Path(__file__).parents[3] / "shared" / "data"
NOTHING = (0, 0, 0, 0)


def texture(rng, width=400, height=300):
    grains = cv2.resize(rng.normal(size=(height // 8, width // 8)), (width, height))
    pixels = rng.uniform(80, 170, 3) + 25 * grains[..., None] + rng.normal(0, 3, (height, width, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def saved(image):
    image.save(stream := io.BytesIO(), "JPEG", quality=85)
    return np.asarray(Image.open(stream).convert("L"))


def scale_bar(image, rng, ink="white", panel=None):
    """Draws in the bottom 44 rows, with a length and a caption that vary."""
    draw, (right, bottom) = ImageDraw.Draw(image), image.size
    if panel:
        draw.rectangle((right - 110, bottom - 44, right - 6, bottom - 6), fill=panel)
    length = rng.integers(50, 90)
    draw.rectangle((right - 14 - length, bottom - 16, right - 14, bottom - 13), fill=ink)
    text = f"{rng.choice([5, 20, 100, 500])} um"
    draw.text((right - 14 - length / 2, bottom - 21), text, ink, ImageFont.load_default(15), "ms")
    return image


@pytest.mark.parametrize(
    "ink, panel", [("white", None), ("black", None), ("yellow", None), ("black", "white"), ("white", "black")]
)
def test_scale_bar_in_a_corner_goes_with_its_caption(ink, panel):
    rng = np.random.default_rng(0)
    *others, bottom = find_banner([saved(scale_bar(texture(rng), rng, ink, panel)) for _ in range(24)])
    assert others == [0, 0, 0]
    assert (44 if panel else 32) <= bottom * 300 <= 52


def test_caption_at_the_top():
    rng = np.random.default_rng(1)
    images = [texture(rng) for _ in range(16)]
    for image in images:
        ImageDraw.Draw(image).text(
            (8, 6), f"Heat {rng.integers(1000)} C", "white", ImageFont.load_default(16)
        )
    left, top, right, bottom = find_banner([saved(image) for image in images])
    assert (left, right, bottom) == (0, 0, 0)
    assert 22 <= top * 300 <= 34


@pytest.mark.parametrize("resized", [False, True])
def test_every_image_of_another_size(resized):
    rng = np.random.default_rng(2)
    sizes = [(400 + 12 * n, 300 + 9 * n) for n in range(12)]
    drawn = [
        scale_bar(texture(rng, *((400, 300) if resized else size)), rng, panel="black") for size in sizes
    ]
    *others, bottom = find_banner(
        [saved(image.resize(size)) for image, size in zip(drawn, sizes, strict=True)]
    )
    assert others == [0, 0, 0]
    assert 44 <= bottom * 300 <= 54


def fixed_camera(rng, moving_belt):
    image = Image.new("RGB", (400, 300), (70, 70, 70))
    if moving_belt:
        image.paste(texture(rng, 400, 200), (0, 50))
    draw = ImageDraw.Draw(image)
    draw.rectangle((60, 280, 160, 283), fill="white")  # a slot and a row of bolts
    for x in range(200, 300, 14):
        draw.ellipse((x, 14, x + 7, 21), fill="white")
    draw.line(rng.integers(0, 300, 4).tolist(), fill="black", width=2)
    return saved(
        Image.fromarray((np.asarray(image) + rng.normal(0, 2, (300, 400, 3))).clip(0, 255).astype("u1"))
    )


@pytest.mark.parametrize("moving_belt", [False, True])
def test_nothing_for_a_fixed_camera(moving_belt):
    rng = np.random.default_rng(3)
    assert find_banner([fixed_camera(rng, moving_belt) for _ in range(16)]) == NOTHING


@pytest.mark.parametrize("scenery", [25, 0])
def test_nothing_for_signs_in_a_fixed_camera_s_surroundings_whatever_the_light(scenery):
    rng = np.random.default_rng(5)
    surroundings = 110 + scenery * cv2.resize(rng.normal(size=(60, 80)), (400, 300))
    images = []
    for light in np.linspace(0.3, 1.3, 16):
        image = Image.fromarray(
            (light * surroundings + rng.normal(0, 2, (300, 400))).clip(0, 255).astype("u1")
        )
        image.paste(texture(rng, 200, 300).convert("L"), (120, 0))
        ImageDraw.Draw(image).text((14, 130), "Belt 14 West", 255, ImageFont.load_default(14))
        images.append(saved(image))
    assert find_banner(images) == NOTHING


def test_nothing_for_flat_areas_borders_and_dead_lines():
    rng = np.random.default_rng(4)
    images = np.stack([saved(texture(rng)) for _ in range(12)])
    images[:, -40:] = 0
    images[:, 20] = images[:, :, 30] = 255
    assert find_banner(list(images)) == NOTHING
    assert find_banner([np.full((64, 64), level, np.uint8) for level in range(0, 250, 25)]) == NOTHING


def test_too_little_to_go_on():
    assert find_banner([]) == NOTHING
    assert find_banner([np.zeros((1, n), np.uint8) for n in range(1, 9)]) == NOTHING


def real(name):
    if not DATA.is_dir():
        pytest.skip("needs ../shared/data")
    files = find_images([DATA / name])
    return [np.asarray(decode(file, colour=False)[0].image) for file in files[:: len(files) // 12]]


def test_uhcs_banner():
    *others, bottom = find_banner(real("uhcs"))
    assert others == [0, 0, 0]
    assert 480 <= 522 * (1 - bottom) <= 484


@pytest.mark.parametrize("name", ["belt-tiles", "belt-yolo", "x-sdd", "steel-masks", "severstal", "belt-run"])
def test_nothing_in_real_surfaces(name):
    assert find_banner(real(name)) == NOTHING
