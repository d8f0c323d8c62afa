"""The detector's network, crops, loss and rules, each alone and together on drawn defects."""

import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from flawline.config.detector import Detector
from flawline.data.sample.belt import belt_image
from flawline.models.detector import mining
from flawline.models.detector.crops import Cell, Spot, cut
from flawline.models.detector.examples import Example, Mark
from flawline.models.detector.feed import MOST_STEPS, CropFeed, steps_for
from flawline.models.detector.lighting import bring_out_detail, shade_of
from flawline.models.detector.losses import detector_loss
from flawline.models.detector.network import DetectorNet
from flawline.models.detector.optimiser import DetectorOptimiser
from flawline.models.detector.pasting import paste
from flawline.models.detector.scale import Size, needs_colour, propose_scale
from flawline.models.nets import pruning
from flawline.models.nets.backbone import Backbone
from flawline.models.nets.folding import fold_norms
from flawline.models.training.loop import rate_factor
from flawline.support.errors import FlawlineError

CPU = torch.device("cpu")


def surface(seed, shape=(120, 150), channels=1):
    return np.random.default_rng(seed).integers(110, 140, (*shape, channels), np.uint8)


def sound(seed, **options):
    pixels = surface(seed, **options)
    return Example(lambda: pixels, group=str(seed))


def spotted(seed, label=0, told="mask", side=6, at=None, **options):
    """A dark square for class 0, a light one for class 1."""
    pixels = surface(seed, **options)
    y, x = at or np.random.default_rng(seed).integers(np.array(pixels.shape[:2]) - side).tolist()
    pixels[y : y + side, x : x + side] = 240 if label else 20
    if told == "class":
        return Example(lambda: pixels, classes=(label,), group=str(seed))
    mask = np.ones((side, side), bool) if told == "mask" else None
    return Example(lambda: pixels, [Mark(label, (x, y, x + side, y + side), mask)], group=str(seed))


def network(classes=2, channels=1):
    torch.manual_seed(0)
    net = DetectorNet(Detector(), classes, channels, True, None)
    return net.to(memory_format=torch.channels_last)


def training(examples, **settings):
    net, chosen = network(), Detector(**settings)
    return net, CropFeed(examples, 2, chosen, 0, CPU), DetectorOptimiser(net, chosen)


def take_steps(net, feed, optimiser, steps):
    for step in steps:
        images, targets = feed.batch(step, net)
        detector_loss(net(images), targets).backward()
        optimiser.step(rate_factor(step, feed.steps))


@torch.no_grad()
def logits_of(net, example):
    return net.eval().maps(torch.tensor(example.pixels()).permute(2, 0, 1)[None] / 255)[0][0]


def spot_on(example):
    mark = example.marks[0]
    return Spot(example.pixels(), example.marks, *mark.box[:2], mark)


@pytest.mark.parametrize("told", ["mask", "box", "class"])
def test_it_learns_where_and_what_from_any_kind_of_label(told):
    examples = [spotted(seed, seed % 2, told, shape=(90, 100)) for seed in range(8)]
    net, feed, optimiser = training(examples + [sound(seed) for seed in range(8, 12)], steps=70, batch=12)
    take_steps(net, feed, optimiser, range(feed.steps))
    strongest_sound = max(logits_of(net, sound(seed)).logsumexp(0).max() for seed in range(20, 24))
    for label in (0, 1):
        logits = logits_of(net, spotted(30 + label, label, at=(49, 81)))
        evidence = logits.logsumexp(0)
        row, column = divmod(int(evidence.argmax()), evidence.shape[1])
        assert evidence.max() > strongest_sound
        assert logits[:, row, column].argmax() == label
        assert max(abs(row - 6), abs(column - 10)) <= (4 if told == "class" else 1)


def test_a_resumed_training_equals_a_straight_one():
    examples = [spotted(0), spotted(1, 1, "class"), sound(2), sound(3)]
    straight, resumed = (training(examples, steps=8, batch=6) for _ in range(2))
    take_steps(*straight, range(7))
    file = io.BytesIO()
    torch.save([part.state_dict() for part in straight], file)
    file.seek(0)
    for part, state in zip(resumed, torch.load(file, weights_only=True), strict=True):
        part.load_state_dict(state)
    assert resumed[1].false_alarms and resumed[1].places
    for parts in (straight, resumed):
        take_steps(*parts, [7])
    torch.testing.assert_close(resumed[0].state_dict(), straight[0].state_dict(), rtol=0, atol=0)


def test_maps_cover_any_size_and_are_the_same_in_training():
    net = network(3, 3)
    for height, width in [(32, 32), (33, 47), (100, 65)]:
        images = torch.rand(2, 3, height, width)
        logits, embedding = net.eval().maps(images)
        assert logits.shape == (2, 3, -(-height // 8), -(-width // 8))
        assert embedding.shape[1] <= 256
        torch.testing.assert_close(logits, net.train().maps(images)[0], rtol=0, atol=1e-3)


def test_a_piece_with_its_reach_gives_the_whole_images_cells():
    net, images = network().eval(), torch.rand(1, 1, 40, 1000)
    whole = net.maps(images)[0][..., 48:64]
    piece = net.maps(images[..., 384 - net.reach : 512 + net.reach])[0]
    start = net.reach // net.stride
    torch.testing.assert_close(piece[..., start : start + 16], whole, rtol=0, atol=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_pruned_backbone_is_smaller_and_gives_nearly_the_same_features(channels):
    backbone = Backbone(Detector().backbone, channels, 16, True, None).eval()
    fold_norms(backbone, torch.zeros(1, channels, 64, 64))
    pixels = np.stack([belt_image("tear", np.random.default_rng(seed)) for seed in range(4)])
    images = torch.from_numpy(pixels)[:, None].expand(-1, channels, -1, -1) / 255
    with torch.no_grad():
        before = backbone(images)[0]
        pruning.prune(backbone, pruning.ALWAYS, channels, pretrained=True)
        after = backbone(images)[0]
    assert backbone.body.conv_stem.weight.shape[0] == 16
    assert (after - before).square().mean() < 0.1 * before.var()


def test_a_narrow_network_s_weights_load_into_one_built_without_pretraining():
    trained, empty = (DetectorNet(Detector(narrow=True), 2, 1, each, None).eval() for each in (True, False))
    empty.load_state_dict(trained.state_dict())
    images = torch.rand(1, 1, 64, 80)
    torch.testing.assert_close(empty.maps(images), trained.maps(images), rtol=0, atol=1e-4)
    sizes = [sum(weight.numel() for weight in net.parameters()) for net in (trained, network())]
    assert sizes[0] < sizes[1] / 2


def test_lighting_equals_plain_pooling_and_resizing():
    images = torch.rand(2, 3, 48, 112)
    shade = F.avg_pool2d(images, 16)
    smooth = F.avg_pool2d(shade, 5, 1, 2, count_include_pad=False)
    around = F.interpolate(smooth, scale_factor=16, mode="bilinear")
    expected = around + 0.68 * ((images - around) / (around + 0.04)).clamp(-1.5, 1.5)
    torch.testing.assert_close(shade_of(images), shade)
    torch.testing.assert_close(bring_out_detail(images, shade), expected)


def test_a_backbone_without_fine_features_is_refused():
    with pytest.raises(FlawlineError, match="strides 4, 8 and 16"):
        DetectorNet(Detector(backbone="alexnet"), 1, 1, False, None)


@pytest.mark.parametrize("pasted", [False, True])
def test_targets_follow_the_defect_through_every_change(pasted):
    random, moved = np.random.default_rng(0), 0
    for seed in range(150):
        shape, channels = tuple(random.integers(32, 400, 2)), int(random.choice([1, 3]))
        spot = spot_on(spotted(seed, side=int(random.integers(3, 20)), shape=shape, channels=channels))
        if pasted:
            onto = sound(seed, shape=tuple(random.integers(32, 700, 2)), channels=channels)
            before, spot = spot, paste(spot, onto, random)
            moved += spot is not before
            assert onto.pixels().min() >= 110
        crop, (states, _, subject) = cut(spot, 96, 0.3, random)
        dark = crop.reshape(12, 8, 12, -1).min((1, 3)) < 70
        assert (dark & (states == Cell.MARKED) & (subject == 1)).any()
        assert not (dark & (states == Cell.SOUND)).any()
    assert moved > 100 or not pasted


def test_a_defect_is_not_pasted_onto_the_dark_behind_a_part():
    spot, black = spot_on(spotted(0)), np.zeros((200, 200, 1), np.uint8)
    assert paste(spot, Example(lambda: black), np.random.default_rng(0)) is spot


def test_an_image_whose_defect_has_no_place_is_never_taught_as_sound():
    marked = spotted(0)
    pixels = marked.pixels()
    partly = Example(lambda: pixels, marked.marks, classes=(1,))
    net, feed, _ = training([partly, sound(1)], steps=4, paste=0)
    for step in range(4):
        states = feed.batch(step, net)[1][:, 0]
        assert not (states[: len(states) // 2] == Cell.SOUND).any()


def test_false_alarms_lie_outside_the_marks_and_the_search_is_bounded():
    examples = [spotted(seed, side=40) for seed in range(50)]
    budget, random = 3 * 120 * 150, np.random.default_rng(0)
    peaks = mining.false_alarms(network(), examples, list(range(50)), [], budget, random)
    assert {peak.example for peak in peaks} == {0, 1, 2}
    for peak in peaks:
        left, top, right, bottom = examples[peak.example].marks[0].box
        assert not (left <= peak.x < right and top <= peak.y < bottom)


def test_a_class_is_placed_in_an_image_larger_than_one_block():
    net, feed, optimiser = training([spotted(0), sound(1)], steps=25, batch=6)
    take_steps(net, feed, optimiser, range(feed.steps))
    strip = spotted(2, told="class", shape=(64, 2 * mining.BLOCK + 1), at=(30, 1500))
    x, y = mining.likely_places(net, [strip], [0], 1)[0, 0]
    assert abs(x - 1503) < 24 and abs(y - 33) < 24


def test_one_marked_image_is_enough_even_when_a_class_is_absent():
    net, feed, optimiser = training([spotted(0, label=1, side=32, shape=(33, 33))], steps=4, batch=4)
    take_steps(net, feed, optimiser, range(4))
    assert logits_of(net, sound(1)).isfinite().all()


@pytest.mark.parametrize(
    ("example", "message"), [(sound(0), "no defect"), (spotted(0, told="class"), "needs sound images")]
)
def test_nothing_to_tell_apart_is_an_error(example, message):
    with pytest.raises(FlawlineError, match=message):
        CropFeed([example], 1, Detector(), 0, CPU)


def test_steps_grow_with_defects_and_image_size_up_to_a_limit():
    few = steps_for([spotted(0)] * 3 + [sound(1)] * 100)
    assert few < steps_for([sound(1)] * 800)
    assert few < steps_for([spotted(0)] * 100) < steps_for([spotted(0)] * 12_000) == MOST_STEPS
    assert few < steps_for([spotted(0, shape=(256, 4096))] * 3)


def test_the_loss_of_a_batch_is_the_mean_of_its_parts():
    net, feed, _ = training([spotted(0), spotted(1, 1, "box"), sound(2)], batch=8)
    targets = feed.batch(0, net)[1]
    outputs = torch.randn(8, 3, 12, 12)
    halves = [detector_loss(outputs[start::2], targets[start::2]) for start in (0, 1)]
    torch.testing.assert_close(detector_loss(outputs, targets), sum(halves) / 2)


def test_a_loose_box_need_not_be_damaged_all_over():
    outputs = torch.full((1, 2, 4, 4), -4.0)
    outputs[:, 0, :2] = 4
    targets = torch.zeros(1, 3, 4, 4, dtype=torch.long)
    targets[:, 0], targets[:, 2] = Cell.BOXED, 1
    assert detector_loss(outputs, targets) < 0.5
    targets[:, 0] = Cell.MARKED
    assert detector_loss(outputs, targets) > 2


def test_a_cell_beside_a_mark_may_be_in_doubt_but_not_the_peak():
    targets = torch.zeros(1, 3, 1, 1, dtype=torch.long)
    targets[:, 0] = Cell.BESIDE
    low, doubtful, high = (
        detector_loss(torch.full((1, 2, 1, 1), each), targets) for each in (-4.0, 0.0, 4.0)
    )
    assert low == doubtful < high


STAINS = [Size("stain", 900, 700, 400_000)] * 200


@pytest.mark.parametrize(
    ("regions", "image", "scale"),
    [
        ([Size("speck", 8, 8, 50)], (4096, 256), 1),
        ([Size("crack", 900, 40, 2700)], (2048, 1024), 1),
        ([Size("dent", 40, 40, 1200)], (2048, 1024), 0.25),
        ([Size("dent", 40, 40, None)], (2048, 1024), 0.375),
        (STAINS, (2048, 1024), 0.125),
        (STAINS, (1000, 100), 1),
        ([*STAINS, Size("speck", 8, 8, 50)], (2048, 1024), 1),
        ([*STAINS, Size("stain", 8, 8, 50)], (2048, 1024), 1),
        ([*STAINS, Size("stain", 1, 2, 2)], (2048, 1024), 0.125),
        ([Size("pinhole", 2, 2, 3)] * 5, (2048, 1024), 1),
        ([], (2048, 1024), 1),
    ],
)
def test_the_scale_keeps_the_smallest_defects(regions, image, scale):
    assert propose_scale(regions, [image]) == scale


@pytest.mark.parametrize(
    ("defect", "needed"), [((90, 60, 40), False), ((150, 135, 80), True), ((180, 120, 110), True)]
)
def test_colour_is_needed_when_a_defect_is_more_than_darker(defect, needed):
    patch, mask = np.full((20, 20, 3), (180, 120, 80), np.uint8), np.zeros((20, 20), bool)
    mask[5:15, 5:15] = True
    patch[mask] = defect
    assert needs_colour([(patch, mask)]) is needed
