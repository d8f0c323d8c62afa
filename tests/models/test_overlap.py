"""Training targets where defects of two classes overlap."""

import numpy as np
import pytest

from flawline.models.detector.crops import UNNAMED, Cell, Spot, cut
from flawline.models.detector.examples import Mark
from flawline.models.detector.overlap import superimpose

CRACK, TEAR = 0, 1
RANKS = [1, 2]


def make_crop(label, rows, columns):
    """A dark rectangle, given in cells."""
    targets = np.zeros((3, 12, 12), np.int64)
    targets[:, rows, columns] = np.array([Cell.MARKED, label, 1])[:, None, None]
    pixels = np.where(targets[0] > 0, 50, 100).astype(np.uint8).repeat(8, 0).repeat(8, 1)
    return pixels[..., None], targets


@pytest.mark.parametrize("order", [1, -1])
def test_both_defects_show_and_the_worse_class_is_the_target(order):
    crops = [make_crop(CRACK, slice(4, 8), slice(1, 11)), make_crop(TEAR, slice(1, 11), slice(5, 8))]
    pixels, (states, labels, _) = superimpose(*crops[::order], RANKS)
    assert (labels[6, 6], labels[6, 2], labels[1, 5], states[0, 0]) == (TEAR, CRACK, UNNAMED, Cell.SOUND)
    np.testing.assert_allclose(pixels[[52, 52, 20, 0], [52, 20, 52, 0], 0], [25, 50, 50, 100], atol=2)


def test_a_tear_marked_inside_a_crack_keeps_its_class_in_a_crop_of_the_crack():
    crack, tear = Mark(CRACK, (0, 0, 96, 96)), Mark(TEAR, (32, 32, 64, 64), np.ones((32, 32), bool))
    spot = Spot(np.zeros((96, 96, 1), np.uint8), [tear, crack], 48, 48, crack)
    assert cut(spot, 96, 0, np.random.default_rng(0), RANKS)[1][1, 6, 6] == TEAR
