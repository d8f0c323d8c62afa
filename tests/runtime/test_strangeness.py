"""Why an image is unfamiliar, from its light, focus, size and grey levels alone."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

from flawline.data.sample.belt import belt_image
from flawline.runtime.detail import measure_detail
from flawline.runtime.geometry import Geometry
from flawline.runtime.picture import measure
from flawline.runtime.spec import Head, Spec, Usual
from flawline.runtime.strangeness import UNLIKE, strangeness_of

GEOMETRY = Geometry(mode="tiles", colour=False, size=(256, 256), tile=256)
NEAR, FAR = 0.5, 2.0


def belts(seeds, label="perfect", size=(256, 256)):
    return [belt_image(label, np.random.default_rng(seed), size) for seed in seeds]


@pytest.fixture(scope="module")
def spec():
    light, sharpness, _ = np.array([measure(each[..., None]) for each in belts(range(60))]).T
    ranges = {"light": (light.min(), light.max()), "sharpness": (sharpness.min(), sharpness.max())}
    min_detail = min(measure_detail(each[..., None]).lowest for each in belts(range(60)))
    usual = Usual(**ranges, step=1, side=(256, 256), darker=1.5, softer=1.3, min_detail=min_detail)
    heads = [Head(name="damage", classes=["perfect", "tear"])]
    return Spec(task="belt", geometry=GEOMETRY, heads=heads, stride=16, unfamiliar=1, usual=usual)


def notes(spec, images, distance=NEAR):
    return [strangeness_of(spec, GEOMETRY.views(each)[0], distance, blank=False) for each in images]


@pytest.mark.parametrize(
    ("cause", "alter"),
    [
        ("light:", lambda pixels: pixels // 6),
        ("light:", lambda pixels: np.clip(4.0 * pixels, 0, 255).astype(np.uint8)),
        ("focus:", lambda pixels: Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(3))),
        ("scale:", lambda pixels: Image.fromarray(pixels).resize((768, 768))),
        ("bit depth:", lambda pixels: pixels // 16 * 17),
        ("light or bit depth:", lambda pixels: pixels.astype(np.uint16) * 16),  # 12 bits in a 16-bit file
    ],
)
def test_a_plain_fault_is_named_even_if_the_network_does_not_see_it(spec, cause, alter):
    for note in notes(spec, map(alter, belts(range(100, 110)))):
        assert note.startswith(f"{UNLIKE} in {cause}")


@pytest.mark.parametrize("fraction", [1 / 3, 1 / 2])
@pytest.mark.parametrize("grey", [25, 90, 160])
def test_a_lens_that_is_partly_covered_from_any_side_is_unfamiliar(spec, fraction, grey):
    rng, images = np.random.default_rng(0), []
    for side, pixels in enumerate(belts(range(100, 104), size=(480, 272))):
        covered = np.rot90(pixels, side)[:, : round(fraction * pixels.shape[1 - side % 2])]
        covered[:] = rng.normal(grey, 2, covered.shape)
        images.append(pixels)
    assert all(notes(spec, images))
    assert "partly covered" in notes(spec, images)[0]


def test_a_plain_background_that_training_showed_is_no_cover(spec):
    [pixels] = belts([0])
    pixels[:, :100] = 90
    usual = spec.usual.model_copy(update={"min_detail": measure_detail(pixels[..., None]).lowest})
    assert notes(spec.model_copy(update={"usual": usual}), [pixels]) == [""]


def test_new_belts_defects_larger_frames_and_16_bits_are_no_cause(spec):
    deep = [each.astype(np.uint16) * 257 for each in belts(range(100, 104))]
    frames = belts(range(100, 104), size=(900, 600))
    assert not any(notes(spec, [*belts(range(100, 120)), *belts(range(100, 120), "tear"), *frames, *deep]))


def test_a_slight_fault_is_named_only_if_the_network_finds_the_image_strange(spec):
    [pixels] = belts([0])
    dimmer = (pixels * (0.8 * spec.usual.light[0] / pixels.mean())).astype(np.uint8)
    assert notes(spec, [pixels, dimmer]) == ["", ""]
    assert notes(spec, [pixels, dimmer], FAR) == [UNLIKE, f"{UNLIKE} in light: it is darker"]


@pytest.mark.parametrize("shape", [(1, 1, 1), (20, 900, 3), (32, 32, 1)])
def test_any_image_can_be_measured(shape):
    assert measure(np.full(shape, 7, np.uint8)) == (7, 1, 1)
    assert measure_detail(np.full(shape, 7, np.uint8)) == (0, 0)
