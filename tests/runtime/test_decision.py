"""The one rule that turns logits into a verdict, and what stands on it."""

import numpy as np
import pytest
import scipy.ndimage
import torch

from flawline.models.export.shipped import graph_verdict
from flawline.runtime.cells import patches_of
from flawline.runtime.decision import Places, decide
from flawline.runtime.findings import Placement, finding_of, outlines_of
from flawline.runtime.geometry import Geometry
from flawline.runtime.pieces import Layout
from flawline.runtime.reading import Answer, read_page
from flawline.runtime.spec import Alarm, Head, Spec

BELT = Head(name="a", classes=["crack", "fine", "tear"], normal="fine", severity=["tear", "crack"])
DETECTING = BELT.model_copy(update={"alarm": Alarm(false_alarms=0.01, threshold=1, strict=True)})


def pages(*probabilities):
    return [Places(np.log([each])) for each in probabilities]


def test_a_class_over_its_threshold_wins_and_the_worst_page_decides():
    three = pages([0.9, 0.05, 0.05], [0.05, 0.9, 0.05], [0.1, 0.6, 0.3])
    assert decide(BELT, three).place_labels.tolist() == [0, 1, 1] and decide(BELT, three).label == 0
    catching = decide(BELT.model_copy(update={"thresholds": {"tear": 0.2}}), three)
    assert (catching.label, catching.place_alarms.tolist()) == (2, [True, False, True])
    sound = decide(BELT, three[1:])
    assert sound.label == 1 and not sound.alarmed and sound.probabilities[1] == pytest.approx(0.6)


def test_attributes_are_averaged():
    metal = Head(name="a", classes=["copper", "iron"])
    decision = decide(metal, pages([0.9, 0.1], [0.2, 0.8], [0.1, 0.9]))
    assert (
        decision.label == 1 and decision.probabilities == pytest.approx([0.4, 0.6]) and not decision.alarmed
    )


def test_a_faint_tear_does_not_hide_an_alarming_crack():
    classifier = BELT.model_copy(update={"alarm": Alarm(false_alarms=0.01, threshold=2)})
    faint, plain = [0.05, 0.3, 0.65], [0.95, 0.02, 0.03]
    assert decide(classifier, pages(faint)).label == 2 and not decide(classifier, pages(faint)).alarmed
    assert decide(classifier, pages(faint, plain)).label == 0
    assert decide(DETECTING, pages(faint)).label == 1


def test_very_sure_images_still_rank():
    scores = [decide(BELT, [Places(np.array([[-9.0, 0, logit]]))]).score for logit in (-5, 0, 40, 41, 60)]
    assert scores[0] > 0 and scores[-1] < 1 and (np.diff(scores) > 0).all()


@pytest.mark.parametrize("seed", range(60))
def test_the_graph_decides_as_the_runtime_does(seed):
    rng, detects = np.random.default_rng(seed), seed % 3 == 0
    alarm = Alarm(
        false_alarms=0.01,
        threshold=rng.normal(2, 2),
        extent=20,
        slope=rng.random(),
        most_lowered=rng.uniform(0, 2),
        strict=detects,
    )
    caught = rng.choice(BELT.classes, rng.integers(3), replace=False)
    head = BELT.model_copy(
        update={
            "alarm": alarm if seed % 3 < 2 else None,
            "thresholds": {str(name): rng.uniform(0.1, 0.9) for name in caught},
            "temperature": rng.uniform(0.5, 3),
            "offset": rng.normal() * detects,
            "gain": rng.uniform(0.1, 2) if detects else 1,
        }
    )
    layout = Layout(8, reach=0) if detects else Layout(8, window=4)
    logits = rng.normal(0, 1.5, (20, 3, *rng.integers(1, 14, 2))).astype(np.float32)
    logits[:, 1] += rng.uniform(-1, 8, (20, 1, 1))
    probabilities, labels, scores = graph_verdict(head, torch.from_numpy(logits), detects)
    for row, own in enumerate(logits):
        decision = decide(head, read_page([Answer([own], [own], 0)], (1, 1), layout, [head]).places)
        assert labels[row] == decision.label and scores[row] == pytest.approx(decision.score, abs=1e-5)
        np.testing.assert_allclose(probabilities[row], decision.probabilities, atol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_patches_are_the_connected_components(seed):
    rng = np.random.default_rng(seed)
    marked = rng.random(rng.integers(1, 40, 2)) < rng.random()
    ours, (theirs, count) = patches_of(marked), scipy.ndimage.label(marked, np.ones((3, 3)))
    assert len(set(ours[marked])) == len(set(zip(ours[marked], theirs[marked], strict=True))) == count
    assert not ours[~marked].any()


@pytest.mark.parametrize("layout", [Layout(8, reach=256), Layout(16, window=16)], ids=["detector", "tiles"])
@pytest.mark.parametrize("shape", [(300, 2305), (5001, 100), (2400, 4099)])
def test_the_pieces_answer_for_every_cell_once(layout, shape):
    numbered = np.arange(np.prod(shape), dtype=np.int32).reshape(*shape, 1)

    def cells(pixels):
        return pixels[:: layout.stride, :: layout.stride].transpose(2, 0, 1)

    pieces = layout.cut(numbered)
    assert len(pieces) > 1 and max(max(piece.shape) for piece in pieces) <= 2304
    np.testing.assert_array_equal(layout.join_cells(list(map(cells, pieces)), shape), cells(numbered))


def test_a_detector_s_findings_are_whole_defects_in_raw_pixels():
    """At half scale with the top tenth cut off, so that a cell is 16 raw pixels and row 0 starts at 64."""
    geometry = Geometry(mode="detector", colour=False, size=(256, 256), tile=512, crop=(0, 0.1, 0, 0))
    spec = Spec(task="t", geometry=geometry, heads=[DETECTING], stride=8)
    logits = np.full((3, 36, 60), -9.0)
    logits[1] = 0
    logits[0, 5, 10:40] = 0.5  # A long crack with two peaks,
    logits[0, 5, [12, 30]] = 3, 4
    logits[2, 6:16, 39] = np.linspace(1, 5, 10)  # a tear that touches its end,
    logits[0, 35, 59] = 2  # a speck in the corner,
    logits[2, 25, 5] = 0.5  # and something too faint to count.
    reading = read_page([Answer([], [logits], 0)], (288, 480), spec.layout, spec.heads)
    decision, placement = decide(DETECTING, reading.places), Placement.of(spec, (960, 640))
    tear, crack, speck = (
        finding_of(each, DETECTING, decision, placement)
        for each in outlines_of(spec, DETECTING, reading, decision)
    )
    assert [each.label for each in (tear, crack, speck)] == ["tear", "crack", "crack"]
    assert (crack.box, crack.point) == ((160, 144, 640, 160), (488, 152))
    assert tear.box[::2] == (624, 640) and tear.box[3] == 320 and tear.score == decision.score
    assert (speck.box, speck.point, speck.area) == ((944, 624, 960, 640), (952, 632), 256)


def test_the_threshold_of_a_lesser_class_never_replaces_a_worse_one():
    catching = BELT.model_copy(update={"thresholds": {"crack": 0.05}})
    decision = decide(catching, pages([0.08, 0.02, 0.9], [0.08, 0.9, 0.02]))
    assert decision.place_labels.tolist() == [2, 0] and decision.place_alarms.all() and decision.label == 2


@pytest.mark.parametrize(("tear_probability", "expected"), [(0.9, ["crack", "tear"]), (0.6, ["crack"])])
def test_a_clear_tear_inside_a_stronger_patch_of_cracks_is_a_finding(tear_probability, expected):
    geometry = Geometry(mode="detector", colour=False, size=(256, 256), tile=256)
    spec = Spec(task="t", geometry=geometry, heads=[DETECTING], stride=8)
    evidence = 6 - np.hypot(*(np.indices((32, 32)) - 16)) / 2  # One peak, at the centre.
    tear = np.full((32, 32), 0.01)
    tear[12:21, 18] = tear_probability
    logits = np.stack([evidence + np.log(1 - tear), 0 * evidence, evidence + np.log(tear)])
    reading = read_page([Answer([], [logits], 0)], (256, 256), spec.layout, spec.heads)
    decision, placement = decide(DETECTING, reading.places), Placement.of(spec, (256, 256))
    outlines = outlines_of(spec, DETECTING, reading, decision)
    findings = [finding_of(outline, DETECTING, decision, placement) for outline in outlines]
    assert [finding.label for finding in findings] == expected
    assert all(finding.box == (144, 96, 152, 168) for finding in findings[1:])
    graph_label = graph_verdict(DETECTING, torch.from_numpy(logits)[None].float(), True)[1]
    assert DETECTING.classes[decision.label] == DETECTING.classes[graph_label[0]] == expected[-1]
