"""Defects drawn on sound images."""

import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt

from flawline.synthesis.drawn import damage, draw, draw_on
from flawline.synthesis.drawn.light import shaded
from flawline.synthesis.drawn.surface import grain_of, pixels_of, surface_of


def test_every_grey_level_survives_the_logarithm():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    assert np.array_equal(pixels_of(surface_of(levels)), levels)


@pytest.mark.parametrize("level", [0, 30, 128, 255])
@pytest.mark.parametrize("shape", [(32, 32, 1), (96, 96, 3), (33, 700, 1)])
def test_any_image_gets_a_defect_where_its_mask_says(level, shape):
    random, plain = np.random.default_rng(level), np.full(shape, level, np.uint8)
    seen = []
    for _ in range(30):
        pixels, mask = draw_on(plain, random)
        change = np.abs(pixels.astype(int) - level).max(2)
        assert pixels.shape == shape and pixels.dtype == np.uint8 and mask.any()
        assert change[distance_transform_edt(~mask) > 40].max(initial=0) <= 12
        seen.append(change[mask].max() > 4)
    assert (plain == level).all() and np.mean(seen) > 0.7
    assert shaded(plain, random).shape == shape


def test_the_same_seed_draws_the_same_defect():
    plain = np.random.default_rng(0).integers(90, 140, (96, 96, 1), np.uint8)
    first, again, other = (draw(plain, np.random.default_rng(seed))[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_defects_keep_to_what_is_inspected():
    random, inside = np.random.default_rng(0), np.zeros((300, 600), bool)
    inside[:, 400:] = True
    masks = [draw_on(np.full((300, 600, 1), 120, np.uint8), random, inside)[1] for _ in range(20)]
    assert min(inside[mask].mean() for mask in masks) > 0.5


def test_many_cracks_run_along_the_grain():
    random = np.random.default_rng(0)
    streaked = surface_of(np.tile(random.integers(90, 140, (1, 96, 1), np.uint8), (96, 1, 1)))
    assert abs(np.sin(grain_of(streaked))) > 0.99
    covers = [damage.crack(streaked, random)[1] > 0.2 for _ in range(100)]
    assert 0.35 < np.mean([cover.any(0).sum() < cover.any(1).sum() / 3 for cover in covers]) < 0.75
