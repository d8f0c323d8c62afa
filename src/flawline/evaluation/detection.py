"""Defect against sound, by whole images: how many are caught, at the price of how many false alarms."""

from functools import partial
from typing import Any

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, roc_auc_score

from flawline.evaluation.budget import FEW_DEFECTS, provable_rate
from flawline.evaluation.metrics import Outcome, estimate_score, interval
from flawline.runtime.spec import Head

USEFUL_CATCH = 0.5  # An alarm that misses most defects guards nothing.
TOLERABLE_FALSE_ALARMS = 0.05


def detection(outcome: Outcome, head: Head) -> dict[str, Any]:
    """A figure is left out if the test images lack what it needs."""
    damaged = outcome.truth != head.normal_index
    found: dict[str, Any] = {"damaged_images": int(damaged.sum()), "sound_images": int((~damaged).sum())}
    if damaged.any():
        found |= _share_alarmed("caught", outcome[damaged])
    if not damaged.all():
        found |= _share_alarmed("false_alarms", outcome[~damaged])
        found["provable_false_alarms"] = provable_rate(found["sound_images"])
    if damaged.any() and not damaged.all():
        found["defect_average_precision"] = float(average_precision_score(damaged, outcome.score))
        found["defect_auroc"] = float(roc_auc_score(damaged, outcome.score))
        found["separation_low"] = _compute_separation(outcome[damaged], outcome[~damaged])
    return found


def on_made(made: Outcome, images: Outcome, head: Head) -> dict[str, Any]:
    """The same figures for drawn defects. They show that the model works, not what it will catch of real ones."""
    sound = images[images.truth == head.normal_index]
    is_made = np.repeat([False, True], [len(sound.score), len(made.score)])
    return _share_alarmed("caught", made) | {
        "images": len(made.score),
        "auroc": float(roc_auc_score(is_made, np.r_[sound.score, made.score])),
        "separation_low": _compute_separation(made, sound),
    }


def judged_on_made(found: dict[str, Any]) -> bool:
    return "made" in found and found["damaged_images"] < FEW_DEFECTS


def _share_alarmed(name: str, outcome: Outcome) -> dict[str, float]:
    """With its 95% interval, which is never narrower than that of independent images."""
    low, high = _compute_exact_interval(outcome)
    figures = estimate_score(name, partial(_compute_alarm_rate, outcome), outcome.groups)
    return figures | {
        f"{name}_low": min(low, figures[f"{name}_low"]),
        f"{name}_high": max(high, figures[f"{name}_high"]),
    }


def _compute_alarm_rate(outcome: Outcome, weights: np.ndarray) -> float:
    return float(np.average(outcome.alarmed, weights=weights))


def _compute_exact_interval(outcome: Outcome) -> tuple[float, float]:
    exact = binomtest(int(outcome.alarmed.sum()), len(outcome.alarmed)).proportion_ci()
    return float(exact.low), float(exact.high)


def _compute_separation(defective: Outcome, normal: Outcome) -> float:
    """A lower bound on the alarm rate of defective images minus that of normal images.

    It is for groups like those tested, so unlike the reported intervals it does not allow for unseen kinds.
    """
    defective_bounds, normal_bounds = (
        [*_compute_exact_interval(each), *interval(partial(_compute_alarm_rate, each), each.groups)]
        for each in (defective, normal)
    )
    return max(0.0, min(defective_bounds)) - min(1.0, max(normal_bounds))


def doubts(found: dict[str, Any], head: Head) -> list[str]:
    """Why a head is not shown to be useful at its threshold, given all its figures. Empty if it is."""
    reasons = []
    if not (head.alarm and head.alarm.strict) and found["gain_low"] <= 0:
        reasons.append("it is not shown to beat guessing")
    if not head.normal:
        return reasons
    false_alarms_of_final = found.get("final_model", {}).get("false_alarms", 0.0)
    if with_made := judged_on_made(found):
        found = found | found["made"]
    if "caught" not in found:
        return [*reasons, "no defect could be kept back to test it on"]
    if "false_alarms" not in found:
        return [*reasons, "there was no sound image to test it on"]
    budget = head.alarm.false_alarms if head.alarm else None
    max_rate = max(TOLERABLE_FALSE_ALARMS, 2 * (budget or 0))
    if (
        with_made
    ):  # A fold's rate includes conditions that only the final model has learnt, so judge that one.
        rate, image_count = false_alarms_of_final, found["sound_images"]
        is_noisy = binomtest(round(rate * image_count), image_count).proportion_ci().low > max_rate
    else:
        rate = found["false_alarms"]
        is_noisy = rate > max_rate and found["accuracy"] < found["guess_accuracy"]
    if is_noisy:
        reasons.append(f"it raises false alarms on {rate:.0%} of sound images")
    if head.alarm and found["separation_low"] <= 0:
        reasons.append("it is not shown to alarm more often on defects than on sound images")
    caught = min(
        found[check]["caught"] for check in ("at_shipped_threshold", "final_model") if check in found
    )
    if head.alarm and caught < USEFUL_CATCH:
        remedy = "add sound images, or see decide.false_alarms and decide.catch"
        reasons.append(f"it misses most defects: at its threshold it catches {caught:.0%} ({remedy})")
    return reasons
