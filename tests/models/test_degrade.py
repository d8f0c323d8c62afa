import numpy as np
import pytest
import torch

from flawline.config.task import Train
from flawline.models.nets.familiarity import Familiarity
from flawline.models.training.degrade import another_camera, degrade
from flawline.models.training.loop import Course
from flawline.models.training.steady import steadied
from flawline.support.device import generator


def test_the_stated_share_is_degraded_in_the_same_way_for_a_seed():
    images = torch.rand(400, 3, 24, 32, generator=generator(0))
    before, degraded = images.clone(), degrade(images, 0.3, generator(1))
    assert (degraded != images).flatten(1).any(1).float().mean() == pytest.approx(0.3, abs=0.07)
    assert torch.equal(degraded, degrade(images, 0.3, generator(1))) and torch.equal(images, before)
    assert degraded.min() >= 0 and degraded.max() <= 1


def test_a_defect_stays_where_its_mask_is():
    images = torch.full((60, 1, 48, 48), 0.6)
    images[:, :, 19:22] = 0.1
    for alter in (degrade(images, 1, generator(0)), another_camera(images, generator(0))):
        assert set(alter.mean((1, 3)).argmin(1).tolist()) <= {19, 20, 21}


def test_steadying_varies_a_batch_along_the_moves_alone_and_keeps_its_middle():
    rows, labels = torch.ones(2000, 3), torch.zeros(2000, 1)
    settings = Train(augment={"steady": 3})
    course = Course(None, settings, 1, lambda *_: (rows, labels), None, None, mixed=False)
    varied, _ = steadied(course, torch.tensor([[0.0, 0.5, 0.0]])).batch(0, 1)
    np.testing.assert_allclose(varied.std(0), [0, 1.5, 0], atol=0.1)
    np.testing.assert_allclose(varied.mean(0), 1, atol=0.1)


def test_one_wild_channel_is_nearer_than_a_slight_move_of_all():
    training = torch.randn(500, 64, generator=generator(0))
    wild = training[0].clone()
    wild[0] = 1000
    near, far = Familiarity(training)(torch.stack([wild, training[0] + 2]))
    assert near < 1.4 < far
