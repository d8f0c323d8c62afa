from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from flawline.config.base import read_yaml
from flawline.config.translator import GeneratorShape, Translate, Translator
from flawline.evaluation.translation import assess, distance, sheet
from flawline.support.checkpoint import Checkpoint
from flawline.support.device import generator
from flawline.support.errors import FlawlineError
from flawline.synthesis.filters import affine_grid, box_blur, enlarge
from flawline.synthesis.gan import CycleGAN, Domain, losses, train_translator
from flawline.synthesis.gan.augment import augment, crop
from flawline.synthesis.gan.domain import pick
from flawline.synthesis.gan.generator import normalise
from flawline.synthesis.gan.pool import gather, pastings, translations

CPU = torch.device("cpu")
SMALL = Translator(steps=6, batch=4, crop=16)
PAPER = Translator(
    **read_yaml(Path(__file__).parents[2] / "pipeline/presets/paper.yaml")["tiles"]["translate"]["gan"]
)


def tiles(labels, level, mark, channels=1, size=32):
    """Noisy tiles around `level`, with a bar of brightness `mark` on those that are not class 0."""
    labels, rng = torch.tensor(labels).long(), generator(level)
    images = torch.randint(level - 8, level + 8, (len(labels), channels, size, size), generator=rng).byte()
    masks = torch.zeros(len(labels), size, size, dtype=torch.bool)
    for row in labels.nonzero()[:, 0]:
        masks[row, 4:-4, 8 + row % 12 : 12 + row % 12] = True
    return Domain(images.masked_fill(masks[:, None], mark), labels, masks)


def domains(**shape):
    """Bright marks on dark steel, which has no sound tiles, and dark marks on a bright belt."""
    return tiles([1, 2] * 8, 60, 160, **shape), replace(
        tiles([0, 1, 2] * 8, 180, 60, **shape), masks=None, normal=0
    )


def train(settings=SMALL, data=None, device=CPU, **options):
    return train_translator(*(data or domains()), 3, settings, seed=0, device=device, **options)


def make_pool(gan, source, target, labels=(0, 1, 2) * 6):
    """With no `gan`, the defects are only pasted."""
    labels = torch.tensor(labels)
    made = translations(gan, source, target, labels) if gan else pastings(source, target, labels)
    return gather(made, source, target.normal)


def striped(seed):
    """Sound tiles alone, whose grain runs down the image."""
    lines = torch.randint(130, 190, (24, 1, 1, 32), generator=generator(seed))
    return Domain(lines.repeat(1, 1, 32, 1).byte(), torch.zeros(24).long(), normal=0)


def batch(size=32):
    source, target = torch.rand(2, 2, 1, size, size, generator=generator(1))
    return {"source": source, "target": target}, torch.tensor([1, 2]), torch.ones(2, 1, size, size)


def weights(gan):
    networks = [*gan.generators.values(), *gan.discriminators.values()]
    return [torch.cat([p.detach().flatten() for p in network.parameters()]) for network in networks]


def changed(gan, before):
    return [not torch.equal(old, new) for old, new in zip(before, weights(gan), strict=True)]


def embed(images):
    """Brightness, and roughness down and across."""
    measures = images, images.diff(dim=2).abs(), images.diff(dim=3).abs()
    return torch.stack([each.mean((1, 2, 3)) for each in measures], 1)


def test_hinge_loss_is_equation_2():
    real, fake = torch.tensor([2.0, 0.5, -1.0]), torch.tensor([-3.0, 0.0, 0.6])
    assert losses.generator_hinge(fake) == pytest.approx(0.8)
    assert losses.discriminator_hinge(real, fake) == pytest.approx((0 + 0.5 + 2) / 3 + (0 + 1 + 1.6) / 3)


def test_cycle_loss_is_equation_3():
    assert losses.cycle_loss(torch.tensor([0.1, 0.9]), torch.tensor([0.4, 0.8])) == pytest.approx(0.2)


def test_contrast_loss_counts_only_a_large_loss_or_gain():
    mask = torch.zeros(1, 1, 16, 16)
    mask[..., 6:9] = 1
    original = 0.6 - 0.4 * mask
    assert losses.contrast(original, mask) == pytest.approx(-0.4)
    assert losses.contrast_loss(0.3 - 0.1 * mask, original, mask) == pytest.approx(0.8 - 0.25)
    assert losses.contrast_loss(0.9 - 0.8 * mask, original, mask) == pytest.approx(2 - 1.5, 1e-4)
    assert losses.contrast_loss(0.9 - 0.5 * mask, original, mask) == 0
    assert losses.contrast(original, torch.ones_like(mask)) == losses.contrast(original, 0 * mask) == 0


def test_a_step_follows_algorithm_1_and_equations_5_and_6():
    """Against the equations written out, by plain gradient descent: Adam would hide a wrong weight."""
    shape = {"width": 4, "fold": 1, "levels": 1, "blocks": 1, "residual": False}
    values = PAPER.model_dump() | {
        "generator": shape,
        "discriminator": {"width": 4},
        "mixed": False,
        "rate": 0.02,
    }
    gan = CycleGAN(Translator(**values), 3, 1, 0, CPU)
    gan.generator_adam = torch.optim.SGD(gan.generators.parameters())
    gan.discriminator_adam = torch.optim.SGD(gan.discriminators.parameters())
    expected, start = deepcopy(gan), weights(gan)
    (g_x, g_y), (d_x, d_y) = expected.generators.values(), expected.discriminators.values()
    real, labels, masks = batch()
    x, y = real.values()

    def descend(loss, networks):
        slopes = torch.autograd.grad(loss, list(networks.parameters()))
        for parameter, slope in zip(networks.parameters(), slopes, strict=True):
            parameter.data -= 0.02 * slope

    for _ in range(3):
        fake_x, fake_y = g_x(y, labels), g_y(x, labels)
        cycle = (g_x(fake_y, labels) - x).abs().mean() + (g_y(fake_x, labels) - y).abs().mean()
        descend(10 * cycle - d_x(fake_x, labels).mean() - d_y(fake_y, labels).mean(), expected.generators)
    margins = d_x(x, labels), d_y(y, labels), -d_x(g_x(y, labels), labels), -d_y(g_y(x, labels), labels)
    hinge = sum((1 - margin).clamp(min=0).mean() for margin in margins)
    descend(hinge, expected.discriminators)

    reported = gan.step(real, labels, masks, generator(0))
    assert (reported["cycle"], reported["discriminator"]) == pytest.approx((cycle.item(), hinge.item()), 1e-4)
    for ours, theirs, old in zip(weights(gan), weights(expected), start, strict=True):
        assert (ours - theirs).norm() < 0.01 * (theirs - old).norm()


def test_each_step_changes_only_its_own_networks():
    gan = CycleGAN(SMALL, 3, 1, 0, CPU)
    real, labels, masks = batch()
    for _ in range(2):
        before = weights(gan)
        gan.generator_step(real, labels, masks, generator(0))
        assert changed(gan, before) == [True, True, False, False]
        before = weights(gan)
        gan.discriminator_step(real, labels, generator(0))
        assert changed(gan, before) == [False, False, True, True]


def test_paper_networks_match_table_1_heed_the_label_and_take_real_steps():
    gan = CycleGAN(PAPER.model_copy(update={"mixed": False}), 3, 1, 0, CPU)
    before = weights(gan)
    assert [len(vector) for vector in before] == pytest.approx([9_523_319] * 2 + [6_721_426] * 2, rel=0.05)
    twins, labels = (
        torch.rand(1, 1, 256, 256, generator=generator(0)).repeat(2, 1, 1, 1),
        torch.tensor([0, 1]),
    )
    with torch.no_grad():
        images, scores = gan.translate(twins, labels, "target"), gan.discriminators["target"](twins, labels)
    assert images.shape == (2, 1, 256, 256) and scores.shape == (2, 1)
    assert (images[0] - images[1]).abs().mean() > 1e-3 and (scores[0] - scores[1]).abs() > 1e-3
    assert set(gan.step(*batch(64), generator(0))) == {"adversarial", "cycle", "discriminator"}
    assert all(changed(gan, before))


def test_a_resumed_run_equals_a_straight_one(tmp_path):
    def stop(step, total, losses):
        if step == 4:
            raise KeyboardInterrupt

    checkpoint, steps = Checkpoint(tmp_path / "gan.pt", "key", seconds=0), []
    with pytest.raises(KeyboardInterrupt):
        train(checkpoint=checkpoint, on_step=stop)
    resumed = train(checkpoint=checkpoint, on_step=lambda step, total, losses: steps.append((step, total)))
    straight = train()
    assert steps == [(5, 6), (6, 6)]
    assert not any(changed(resumed, weights(straight))) and resumed.curves == straight.curves
    assert torch.equal(make_pool(resumed, *domains()).images, make_pool(straight, *domains()).images)


def test_compiled_networks_learn_the_same_and_keep_their_checkpoint_keys():
    settings = SMALL.model_copy(update={"steps": 2, "mixed": False, "generator": GeneratorShape(blocks=1)})
    plain = train(settings)
    with torch.compiler.set_stance(
        force_backend="eager"
    ):  # Tracing is ours to get right; kernels take minutes.
        compiled = train(settings.model_copy(update={"compile": True}))
    assert all(map(torch.allclose, weights(plain), weights(compiled)))
    assert plain.generators.state_dict().keys() == compiled.generators.state_dict().keys()


def test_a_nan_loss_stops_and_keeps_the_last_good_checkpoint(tmp_path):
    checkpoint = Checkpoint(tmp_path / "gan.pt", "key", seconds=0)
    train(SMALL.model_copy(update={"steps": 2}), checkpoint=checkpoint)
    with pytest.raises(FlawlineError, match=r"NaN or infinite at step 3.*translate.gan.rate"):
        train(SMALL.model_copy(update={"rate": 1e38}), checkpoint=checkpoint)
    state = checkpoint.load()
    assert state["steps"] == 2
    assert all(w.isfinite().all() for part in ("generators", "discriminators") for w in state[part].values())


def test_an_empty_source_is_refused():
    with pytest.raises(FlawlineError, match="no labelled source images"):
        train(data=(tiles([], 60, 160), domains()[1]))


def test_tiles_too_small_for_the_discriminators_are_refused():
    with pytest.raises(FlawlineError, match="need 8 px, and get 6"):
        train(data=domains(size=6))


def test_from_sound_tiles_alone_it_learns_the_grain_and_keeps_the_defect_as_an_untrained_one_does_not():
    source, settings = domains()[0], Translator(steps=150, batch=4, crop=24, mixed=False)
    gan = train(settings, (source, striped(0)))
    measured = assess(gan, source, striped(1), embed)
    assert not measured["unlearnt"] and not measured["erases"] and not measured["collapsed"]
    assert assess(CycleGAN(settings, 3, 1, 0, CPU), source, striped(1), embed)["unlearnt"]

    blank = Domain(torch.full((1, 1, 32, 32), 128).byte(), torch.tensor([0]), normal=0)
    pool = make_pool(gan, source, blank, [1] * 24)
    masks = pool.masks[:, None].float()
    contrast = losses.contrast(pool.images / 255, masks)
    assert len(contrast) > 16 and contrast.min() < -0.05 and contrast.max() > 0.05, "dark ones and bright"
    assert (pool.images[losses.widen(masks, 3) == 0] == 128).all(), "the backdrop is real"


def test_the_discriminators_learn_nothing_from_a_hidden_defect():
    real, labels, masks = batch()
    masks[..., 8:] = 0
    gans = [CycleGAN(SMALL, 3, 1, 0, CPU) for _ in range(3)]
    for gan, brightness, hidden in zip(gans, (0, 1, 1), (masks, masks, None), strict=True):
        images = real | {"source": real["source"].masked_fill(masks > 0, brightness)}
        gan.discriminator_step(images, labels, generator(0), hidden)
    assert not any(changed(gans[0], weights(gans[1]))) and any(changed(gans[0], weights(gans[2])))


def test_a_marked_defect_decides_whether_borrowed_ones_are_dark():
    source, target = tiles([1] * 4, 60, 160), replace(tiles([0, 1] * 4, 100, 70), normal=0)
    target.images[target.labels == 1, :, :, 26:29] = 255  # Glare, which is stronger than the defect.
    for masks, sign in (target.masks, -1), (None, 1):
        pool = make_pool(None, source, replace(target, masks=masks), [1] * 8)
        assert (losses.contrast(pool.images / 255, pool.masks[:, None].float()).sign() == sign).all()


def test_a_defect_that_cannot_be_seen_is_left_out_of_the_pool():
    black = Domain(torch.zeros(1, 1, 32, 32).byte(), torch.tensor([0]), normal=0)
    pool = make_pool(None, domains()[0], black, [1] * 24)
    assert 0 < len(pool.labels) < 24 and pool.images.flatten(1).any(1).all()


def test_the_settings_of_older_projects_keep_their_meaning():
    old = Translate(method="paste", gan={"restyle": False})
    assert (old.method, old.blend, old.gan.paste) == ("translated", False, False)
    assert Translate(method="fusion") == Translate(method="translated", blend=True)
    assert Translate(method="paste-source") == Translate(method="pasted", blend=False)


@pytest.mark.parametrize("translated", [False, True])
@pytest.mark.parametrize(("channels", "size"), [(1, 32), (3, 37)])
def test_the_pool_has_every_class_with_its_defect_under_its_mask(channels, size, translated):
    source, target = domains(channels=channels, size=size)
    target.labels[target.labels == 2] = -1
    pool = make_pool(train(data=(source, target)) if translated else None, source, target)
    assert pool.images.shape == (18, channels, size, size) and pool.images.dtype == torch.uint8
    assert pool.labels.bincount().tolist() == [6, 6, 6]
    assert torch.equal(pool.masks.any((1, 2)), pool.labels > 0)
    contrast = losses.contrast(pool.images / 255, pool.masks[:, None].float())
    assert (contrast[pool.labels == 1] < -0.02).all(), "dark like the belt's marks, not bright like steel's"
    assert pool.images.flatten(1).median(1).values.min() > 140, "on belt, not on steel"


@pytest.mark.parametrize("normal", [0, None])
def test_a_source_needs_no_masks(normal):
    source, target = domains()
    source, target = replace(source, masks=None), replace(target, normal=normal)
    gan = train(data=(source, target))
    assert make_pool(gan, source, target).masks is None
    assert "contrast_kept" not in assess(gan, source, target, embed)


def test_collapse_and_erasing_are_detected():
    gan = CycleGAN(SMALL, 3, 1, 0, CPU)
    untrained = assess(gan, *domains(), embed)
    assert not untrained["erases"] and not untrained["collapsed"]
    gan.generators["target"].grain.last.bias.data[:] = 100
    white = assess(gan, *domains(), embed)
    assert white["collapsed"] and white["erases"] and white["unlearnt"]


def test_distance_is_worked_out_right_and_unbiased_on_small_samples():
    # The kernel's width is 4, both pairs lie 2 apart, and the distances across are 1, 1, 1 and 3.
    worked = 2 * 0.367879 - 2 * (3 * 0.778801 + 0.105399) / 4
    assert distance(torch.tensor([[1.0], [3.0]]), torch.tensor([[0.0], [2.0]])) == pytest.approx(worked, 1e-4)
    first, second = torch.randn(2, 40, 500, generator=generator(0))
    assert abs(distance(first, second)) < 0.002 < 0.05 < distance(first + 0.5, second)


def test_the_sheet_shows_real_tiles_above_their_sources():
    page = sheet(train(), *domains(), k=5).convert("L")
    assert page.size == (72 + 9 * 34 + 2, 8 * 34 + 2)
    real, source = (page.getpixel((72 + 34 + 3, 34 * row + 3)) for row in (0, 1))
    assert real > 160 and source < 80


def test_pick_matches_classes_and_uses_every_row_before_repeating():
    among, wanted = torch.tensor([0, 1, 1, 1, -1]), torch.tensor([1, 2, 1, 0, 1, 0])
    for seed in range(10):
        rows = pick(among, wanted, generator(seed))
        assert sorted(rows[wanted == 1].tolist()) == [1, 2, 3] and rows[wanted != 1].tolist() == [-1, 0, 0]


def test_crops_hold_the_point_of_interest():
    points = torch.eye(24 * 24).view(-1, 1, 24, 24)
    crops = crop(points, points, 8, generator(0))
    assert crops.shape[1:] == (1, 8, 8) and (crops.sum((1, 2, 3)) == 1).all()


def test_augmentation_passes_gradients():
    images = torch.rand(4, 1, 8, 8, generator=generator(0), requires_grad=True)
    seen = augment(images, generator(0))
    seen.sum().backward()
    assert not torch.allclose(seen, images) and torch.allclose(images.grad, torch.ones(1), atol=1e-4)


def test_filters_equal_torchs_own():
    images, functional = torch.rand(2, 3, 9, 9, generator=generator(0)), torch.nn.functional
    torch.testing.assert_close(enlarge(images, 31), functional.interpolate(images, 31, mode="bicubic"))
    theta = images[:, 0, :2, :3]
    torch.testing.assert_close(affine_grid(theta, 5, 8), functional.affine_grid(theta, [2, 1, 5, 8], False))
    wide = images[..., :7, :].requires_grad_()
    blurs = box_blur(wide, 2), functional.avg_pool2d(wide, 5, 1, 2, count_include_pad=False)
    torch.testing.assert_close(*blurs)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), wide) for each in blurs))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_instance_norm_equals_its_formula_with_its_gradients(count, layout):
    features, slope = torch.randn(2, count, 8, 6, 6, generator=generator(0))
    features = features.contiguous(memory_format=torch.channels_last).requires_grad_()
    slope = slope.contiguous(memory_format=layout)
    ours = normalise(8, True)(features)
    # Not torch's instance_norm: in 2.16 its gradient is wrong for one channels-last image.
    variance, mean = torch.var_mean(features, (2, 3), correction=0, keepdim=True)
    theirs = (features - mean) / (variance + 1e-5).sqrt()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(out, features, slope) for out in (ours, theirs)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_paper_preset_fits_in_8_gb_of_a_gpu():
    torch.cuda.reset_peak_memory_stats()
    data = domains(size=256)
    gan = train(PAPER.model_copy(update={"steps": 2, "pool": 2}), data, torch.device("cuda"))
    assert torch.cuda.max_memory_allocated() < 8e9
    assert make_pool(gan, *data).images.device == CPU
