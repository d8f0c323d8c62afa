import numpy as np
import pytest
import torch
from projects import configure, read_json, stages

import flawline
from flawline.config.task import Task
from flawline.evaluation import metrics as m
from flawline.evaluation.budget import alarm_for, budget_threshold, provable_rate
from flawline.evaluation.calibration import platt, temperature, threshold
from flawline.evaluation.detection import detection, doubts
from flawline.evaluation.final_check import limit_to_exported_model
from flawline.models.nets import windows
from flawline.models.nets.familiarity import Familiarity
from flawline.runtime.decision import Places, decide
from flawline.runtime.spec import Alarm, Head

HEAD = Head(name="a", classes=["10", "20", "40"], ordered=True)
BELT = Head(name="a", classes=["crack", "fine", "tear"], normal="fine", severity=["tear", "crack"])


def outcome(truth, predicted, groups=None):
    groups = np.arange(len(truth)) if groups is None else groups
    alarmed = np.array(predicted) != BELT.normal_index
    probabilities = np.eye(3)[predicted] * 0.7 + 0.1
    return m.Outcome(
        np.array(truth), np.array(predicted), probabilities, groups, alarmed * 1.0, alarmed, ~alarmed
    )


def test_scores_by_hand():
    scores = m.scores(outcome([0, 0, 0, 1, 2, -1], [0, 0, 1, 1, 0, 2]), HEAD)
    assert scores["accuracy"] == pytest.approx(3 / 5)
    assert scores["macro_recall"] == pytest.approx((2 / 3 + 1 + 0) / 3)
    assert scores["macro_f1"] == pytest.approx((2 / 3 + 2 / 3 + 0) / 3)
    assert scores["mean_absolute_error"] == pytest.approx((10 + 30) / 5)
    assert scores["calibration_error"] == pytest.approx(0.8 - 0.6)


def test_the_same_gain_is_reliable_over_many_groups_and_not_over_few():
    truth, predicted = np.repeat([0, 0, 1, 2], 50), np.repeat([0, 0, 1, 0], 50)
    assert not doubts(m.over_guessing(outcome(truth, predicted), HEAD), HEAD)
    assert doubts(m.over_guessing(outcome(truth, predicted, np.arange(200) // 50), HEAD), HEAD)


def test_the_temperature_undoes_overconfidence():
    logits = torch.randn(5000, 3, generator=(rng := torch.Generator().manual_seed(0))) * 2
    truth = torch.multinomial(logits.softmax(1), 1, generator=rng)[:, 0]
    assert temperature(3 * logits.numpy(), truth.numpy()) == pytest.approx(3, rel=0.08)


def test_a_threshold_keeps_its_recall_on_new_values():
    draws = torch.rand(2000, 59, generator=torch.Generator().manual_seed(0))
    assert 1 - np.mean([threshold(row, 0.95) for row in draws.numpy()]) == pytest.approx(0.95, abs=0.005)


@pytest.mark.parametrize("images", [20, 60, 400])
@pytest.mark.parametrize("shape", ["gumbel", "normal", "exponential"])
def test_the_threshold_keeps_new_sound_images_within_the_budget(shape, images):
    draw = getattr(np.random.default_rng(0), shape)
    thresholds = [budget_threshold(draw(size=images), 0.01) for _ in range(500)]
    new = np.sort(draw(size=200_000))
    rate = 1 - np.searchsorted(new, thresholds).mean() / len(new)
    assert 0.005 < rate < 0.02


@pytest.mark.parametrize("between_belts", [0, 4])
def test_the_budget_holds_for_a_frame_of_a_hundred_windows(between_belts):
    rng, task = np.random.default_rng(0), Task(name="t", data={"path": "."}, image={"mode": "tiles"})
    head = Head(name="a", classes=["fine", "tear"], normal="fine", severity=["tear"])

    def belts(count, windows):
        return rng.normal(0, between_belts, (count, 1)) + rng.gumbel(size=(count, windows))

    head = head.model_copy(
        update={"alarm": alarm_for(belts(200, 10).ravel(), np.arange(2000) // 10, 1, task)}
    )
    frames = np.stack([np.zeros((2000, 105)), belts(2000, 105)], 2)
    assert np.mean([decide(head, [Places(frame, 1)]).alarmed for frame in frames]) > 0.08
    assert 0.003 < np.mean([decide(head, [Places(frame, 105)]).alarmed for frame in frames]) < 0.03


def test_with_few_sound_images_the_threshold_lies_between_them_and_the_defects():
    sound, defects = np.r_[np.linspace(-4, -2, 16), 0, 1], np.linspace(1.5, 4, 50).tolist()
    loose, usual, strict = (budget_threshold(sound, budget, defects) for budget in (0.05, 0.01, 1e-6))
    assert sound.max() < loose < usual < strict and np.mean(np.array(defects) > strict) == 0.9


def test_no_frame_is_so_large_that_a_detector_misses_a_plain_defect_or_finds_it_ordinary():
    task = Task(name="t", data={"path": "."}, image={"mode": "detector"})
    sound, defects = np.random.default_rng(0).gumbel(-3, 1, 300), np.linspace(3.5, 4.5, 20).tolist()
    alarm = alarm_for(sound, np.arange(300), 1024, task, defects)
    head = Head(name="a", classes=["fine", "tear"], normal="fine", severity=["tear"], alarm=alarm)
    decision = decide(head, [Places(np.array([[0, 4.0]]), 10**7)])
    assert decision.alarmed and decision.score > alarm.overwhelming


def test_few_sound_images_prove_little():
    assert provable_rate(299) == pytest.approx(0.01, rel=0.01)
    assert budget_threshold(np.array([-5.0, -3]), 0.01) == pytest.approx(0, abs=0.01)
    assert budget_threshold(np.array([-5.0, 3]), 0.01) > 3


def test_a_detector_s_confidence_is_fitted_and_three_marks_never_mean_certainty():
    rng = np.random.default_rng(0)
    evidence = rng.normal(0, 6, 5000)
    fitted = platt(evidence, rng.random(5000) < 1 / (1 + np.exp((3 - evidence) / 2)))
    assert fitted == pytest.approx({"gain": 0.5, "offset": 3}, rel=0.1)
    few = platt(np.r_[rng.normal(-5, 1, 100), 5, 6, 7], np.arange(103) >= 100)
    assert 0.5 < 1 / (1 + np.exp((few["offset"] - 6) * few["gain"])) < 0.95


@pytest.mark.parametrize(
    ("strict", "caught", "damaged", "false_alarms", "doubt"),
    [
        (True, 3, 3, 8, None),
        (True, 100, 400, 8, "misses most defects"),
        (True, 0, 0, 8, "no defect could be kept back"),
        (False, 350, 400, 520, "raises false alarms on"),
        (False, 350, 400, 60, None),
    ],
)
def test_reliable_means_useful_at_the_threshold(strict, caught, damaged, false_alarms, doubt):
    head = BELT.model_copy(update={"alarm": Alarm(false_alarms=0.01, threshold=0, strict=strict)})
    truth = np.repeat([2, 1], [damaged, 950])
    own = outcome(
        truth, np.repeat([2, 1, 2, 1], [caught, damaged - caught, false_alarms, 950 - false_alarms])
    )
    found = detection(own, head) | m.intervals(own) | m.over_guessing(own, head)
    found = limit_to_exported_model(found, {"at_shipped_threshold": found, "final_model": found})
    assert (
        found["false_alarms_low"] < found["false_alarms"] == false_alarms / 950 < found["false_alarms_high"]
    )
    assert [doubt in each for each in doubts(found, head)] == [True] * bool(doubt)


@pytest.mark.parametrize("side", [1, 7, 8, 9, 12, 13, 30])
def test_windows_reach_every_cell(side):
    maps = torch.ones(1, 1, side, side + 3, requires_grad=True)
    pooled = windows.mean(maps, 8)
    assert torch.allclose(pooled, torch.ones(1)) and torch.autograd.grad(pooled.sum(), maps)[0].min() > 0


def test_distance_sees_a_broken_correlation():
    x = torch.randn(500, 1, generator=torch.Generator().manual_seed(0))
    along, across = Familiarity(torch.cat([x, x], 1))(torch.tensor([[1.0, 1], [1, -1]]))
    assert across > 3 * along


def test_catching_a_class_raises_its_recall_and_travels_in_the_model(here):
    configure(here, {"decide.catch": {"crack": 0.99}, "split.folds": 3})
    files = stages("export")
    cost = read_json(files.metrics)["damage"]["catch"]["crack"]
    assert cost["tile_recall"] > 0.8 and cost["frame_false_alarms"] < 0.5
    model = flawline.load(files.model)
    cut = model.spec.heads[0].thresholds["crack"]
    verdicts = [each.heads["damage"] for each in model.predict(here.parent / "belt")]
    for each in verdicts:  # A likelier tear is worse, and keeps its label.
        if each.probabilities["crack"] >= cut:
            is_tear = each.probabilities["tear"] == max(each.probabilities.values())
            assert each.label == ("tear" if is_tear else "crack")
    assert any(
        each.label == "crack" and max(each.probabilities.values()) > each.confidence for each in verdicts
    )
