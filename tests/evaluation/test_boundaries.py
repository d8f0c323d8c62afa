"""Figures and intervals where a model makes no error, or a figure is undefined."""

import numpy as np
import pytest
from scipy.stats import binom

from flawline.evaluation import metrics as m
from flawline.evaluation.detection import detection, doubts
from flawline.evaluation.final_check import limit_to_exported_model
from flawline.evaluation.summary import _drop_undefined
from flawline.runtime.spec import Alarm, Head

ALARM = Alarm(false_alarms=0.01, threshold=0, strict=True)
HEAD = Head(name="a", classes=["fine", "tear"], normal="fine", severity=["tear"], alarm=ALARM)


def make_outcome(truth, predicted, group_size=1):
    truth, predicted = np.asarray(truth), np.asarray(predicted)
    groups, alarmed = np.arange(len(truth)) // group_size, predicted == 1
    return m.Outcome(truth, predicted, np.eye(2)[predicted], groups, alarmed * 1.0, alarmed, truth < 0)


def measure(missed=0, false_alarms=0):
    """Of 195 defective and 45 normal images."""
    predicted = np.repeat([0, 1, 1, 0], [missed, 195 - missed, false_alarms, 45 - false_alarms])
    outcome = make_outcome(np.repeat([1, 0], [195, 45]), predicted)
    return detection(outcome, HEAD) | m.intervals(outcome) | m.over_guessing(outcome, HEAD)


@pytest.mark.parametrize("group_size", [1, 10])
def test_48_errorless_specimens_show_no_more_than_93_percent(group_size):
    truth = np.arange(48).repeat(group_size) % 2
    right, wrong = (make_outcome(truth, each, group_size) for each in (truth, 1 - truth))
    figures = m.intervals(right) | detection(right, HEAD) | m.over_guessing(right, HEAD)
    assert (figures["accuracy_low"], figures["accuracy_high"]) == pytest.approx((0.926, 1), abs=1e-3)
    # Each class has 24 specimens.
    assert (figures["macro_f1_low"], figures["caught_low"]) == pytest.approx((0.858, 0.858), abs=1e-3)
    assert (figures["false_alarms_low"], figures["false_alarms_high"]) == pytest.approx((0, 0.142), abs=1e-3)
    assert figures["gain_low"] < 0.5
    figures = m.intervals(wrong)
    assert (figures["accuracy_low"], figures["accuracy_high"]) == pytest.approx((0, 0.074), abs=1e-3)


def test_the_interval_covers_the_true_accuracy_when_whole_groups_fail():
    group_count, error_counts = 24, np.arange(13)
    bounds = []
    for error_count in error_counts:
        is_right = (np.arange(group_count) >= error_count).repeat(5)
        outcome = make_outcome(np.ones_like(is_right, int), is_right.astype(int), 5)
        figures = m.intervals(outcome)
        bounds.append((figures["accuracy_low"], figures["accuracy_high"]))
    low, high = np.transpose(bounds)
    for accuracy in np.linspace(0.8, 0.999, 50):
        is_covered = (low <= accuracy) & (accuracy <= high)
        assert binom.pmf(error_counts, group_count, 1 - accuracy) @ is_covered > 0.9


def test_undefined_figures_are_left_out():
    figures = _drop_undefined(m.scores(make_outcome([0, 0, 0], [0, 0, 1]), HEAD))
    assert "average_precision" not in figures and figures["macro_precision"] == 0.5
    assert figures["classes"]["tear"] == {"precision": 0, "count": 0, "groups": 0}
    figures = _drop_undefined(m.scores(make_outcome([0, 1], [0, 0]), HEAD))
    assert "precision" not in figures["classes"]["tear"] and figures["macro_precision"] == 0.25


@pytest.mark.parametrize("check", ["at_shipped_threshold", "final_model"])
def test_the_headline_is_the_worst_measurement(check):
    checks = {"at_shipped_threshold": measure(), "final_model": measure()}
    figures = limit_to_exported_model(measure(), checks | {check: measure(missed=9, false_alarms=7)})
    assert (figures["caught"], figures["false_alarms"]) == pytest.approx((186 / 195, 7 / 45))
    assert figures["caught_high"] < 1 and figures["false_alarms_low"] > 0
    assert figures["cross_validation"]["caught"] == 1 and not doubts(figures, HEAD)
    assert doubts(limit_to_exported_model(measure(), checks | {check: measure(missed=120)}), HEAD)


def test_a_check_on_training_images_never_improves_a_figure():
    cross_validation = measure(missed=20, false_alarms=3)
    figures = limit_to_exported_model(cross_validation, {"final_model": measure()})
    assert cross_validation.items() <= figures.items()


@pytest.mark.parametrize(("false_alarm_count", "is_reliable"), [(3, True), (7, False)])
def test_without_real_defects_a_noisy_final_model_is_unreliable(false_alarm_count, is_reliable):
    def measure_normal_images(alarm_count):
        return detection(make_outcome(np.zeros(45, int), (np.arange(45) < alarm_count).astype(int)), HEAD)

    made = {"caught": 0.9, "separation_low": 0.5}
    figures = limit_to_exported_model(
        measure_normal_images(0), {"final_model": measure_normal_images(false_alarm_count)}
    )
    figures["made"] = limit_to_exported_model(made, {"final_model": made})
    assert (not doubts(figures, HEAD)) == is_reliable
