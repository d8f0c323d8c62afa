from dataclasses import replace

import numpy as np
import pytest
import torch

from flawline.config.task import Train
from flawline.config.translator import Translator
from flawline.models.training.feeds import Examples, ImageFeed, StatisticsFeed
from flawline.support.checkpoint import Checkpoint
from flawline.support.device import generator
from flawline.support.errors import FlawlineError
from flawline.synthesis.fusion import Blend, Joint, Paste, ratio
from flawline.synthesis.gan import CycleGAN, Domain

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
]


def flat(levels):
    return torch.tensor(levels).view(-1, 1, 1, 1).repeat(1, 1, 32, 32)


def marked():
    """A sound tile, a square 51 levels darker than its tile, and one 51 levels brighter."""
    images, masks = flat([30, 200, 100]).byte(), torch.zeros(3, 32, 32, dtype=torch.bool)
    masks[1:, 12:20, 12:20] = True
    images[1, 0][masks[1]], images[2, 0][masks[2]] = 149, 151
    return Domain(images, torch.arange(3), masks)


def joint(device="cpu", steps=None):
    source = Domain(flat([51, 102]).byte(), torch.tensor([1, 2]))
    return Joint(
        CycleGAN(Translator(steps=steps, paste=False, generator_steps=3), 3, 1, 0, torch.device(device)),
        source,
        5,
    )


@pytest.mark.parametrize(
    ("epoch", "k", "share"), [(0, 5, 0.91987), (100, 5, 0.65583), (0, 1, 1), (200, 10_000, 0.53237)]
)
def test_ratio_is_equation_7(epoch, k, share):
    assert ratio(epoch, k) == pytest.approx(share, abs=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_blend_is_equation_8_within_each_class(device):
    pool = Domain(flat([0, 255, 51]).byte(), torch.arange(3))
    images, labels = flat([0.5] * 4).to(device), torch.tensor([2, -1, 0, 1], device=device)
    fused, after = Blend(pool, 5)(images, labels, 100, generator(0))
    torch.testing.assert_close(fused.cpu(), flat([0.39675, 0.5, 0.32792, 0.67208]), atol=1e-4, rtol=0)
    assert torch.equal(after, labels) and (images == 0.5).all()


def test_blend_refuses_to_leave_a_class_unblended():
    with pytest.raises(FlawlineError, match="class 3"):
        Blend(marked(), 5)(flat([0.5] * 2), torch.tensor([0, 3]), 0, generator(0))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("first", [0, 1], ids=["with sound tiles", "without"])
def test_paste_moves_the_defects_contrast_and_label_onto_clean_rows(device, first):
    pool = marked()
    pool = Domain(pool.images[first:], pool.labels[first:], pool.masks[first:])
    labels = torch.tensor([1, -1] + [0] * 200, device=device)
    pasted, after = Paste(pool, 0, 0.3)(flat([0.5] * 202).to(device), labels, 0, generator(0))
    pasted, after = pasted.cpu(), after.cpu()
    assert after[:2].tolist() == [1, -1] and (pasted[:2] == 0.5).all() and not labels[2:].any()
    assert 40 < (after[2:] > 0).sum() < 80
    centres = torch.tensor([0.5, 0.3, 0.7])[after[2:]]
    torch.testing.assert_close(pasted[2:, 0, 16, 16], centres, atol=0.01, rtol=0)
    assert (pasted[..., :6] == 0.5).all()


def test_paste_leaves_a_seam_on_sound_rows_too():
    pool = marked()
    pool.images[0] = torch.randint(20, 40, (1, 32, 32), generator=generator(0))
    pasted, labels = Paste(pool, 0, 0)(flat([0.5] * 4), torch.zeros(4).long(), 0, generator(0))
    assert not labels.any() and (pasted[..., 12:20, 12:20].std((1, 2, 3)) > 0.01).all()


def test_paste_needs_masks():
    with pytest.raises(FlawlineError, match="masks"):
        Paste(replace(marked(), masks=None), 0, 0.5)


@pytest.mark.parametrize("device", DEVICES)
def test_joint_trains_the_translator_then_fuses_its_output(device):
    mixer = joint(device)
    images, labels = flat([0.8] * 3).to(device), torch.tensor([2, -1, 0], device=device)
    fused, _ = mixer(images, labels, 100, generator(0))
    state = mixer.state_dict()
    assert [state[f"{side}_adam"]["state"][0]["step"] for side in ("generator", "discriminator")] == [3, 1]
    assert mixer.measures()["discriminator_loss"] > 0 and not fused.requires_grad
    # The source has no class 0, so that row goes round the cycle, from generators that began as copies.
    translated = mixer.gan.translate(flat([0.4, 0.8]).to(device), labels[[0, 2]], "target")
    torch.testing.assert_close(fused[[0, 2]], 0.65583 * 0.8 + 0.34417 * translated, atol=1e-4, rtol=0)
    assert torch.equal(fused[1], images[1])


def test_joint_stops_training_the_translator_after_its_steps():
    mixer = joint(steps=2)
    for epoch in range(3):
        mixer(flat([0.8]), torch.tensor([1]), epoch, generator(epoch))
    assert mixer.gan.steps == 2 and mixer.measures()["fusion_ratio"] == ratio(2, 5)


def test_images_are_fused_by_equation_7_at_the_epoch_that_they_are_in():
    white = Examples(
        lambda rows: np.full((len(rows), 32, 32, 1), 255, np.uint8), np.zeros((2, 1), int), [0, 1]
    )
    settings = Train(epochs=3, batch=2, device="cpu", augment={"share": 0})
    feed = ImageFeed(white, settings, Blend(Domain(flat([0]).byte(), torch.tensor([0])), 5))
    shares = [float(feed.batch(step, 6)[0].mean()) for step in range(6)]
    assert shares == pytest.approx([ratio(epoch, 5) for epoch in (0, 0, 1, 1, 2, 2)], abs=1e-4)


def test_statistics_of_fused_copies_take_their_turns():
    copies = torch.arange(5.0).view(5, 1, 1).repeat(1, 4, 1)  # Two of real images, then three fused.
    feed = StatisticsFeed(copies, torch.zeros(5, 4, 1).long(), np.arange(4), Train(batch=400), borrowed=3)
    for step in range(3):
        drawn = feed.batch(step, 3)[0]
        assert drawn.unique().tolist() == [0, 1, 2 + step] and 160 < (drawn > 1).sum() < 240


def test_joint_resumes_exactly(tmp_path):
    images, labels = torch.rand(3, 1, 32, 32, generator=generator(0)), torch.arange(3)
    straight, resumed, checkpoint = joint(), joint(), Checkpoint(tmp_path / "joint.pt", "key")
    straight(images, labels, 0, generator(1))
    checkpoint.save(straight.state_dict())
    resumed.load_state_dict(checkpoint.load())
    assert torch.equal(*(mixer(images, labels, 1, generator(2))[0] for mixer in (straight, resumed)))
