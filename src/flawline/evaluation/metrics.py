"""Scores of held-out predictions, with intervals from resampling whole groups."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import (
    average_precision_score,
    confusion_matrix,
    precision_recall_fscore_support,
    roc_auc_score,
)

from flawline.runtime.spec import Head

RESAMPLES = 1000


@dataclass(frozen=True)
class Outcome:
    """One head's predictions. A `truth` of -1 is a missing label."""

    truth: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray  # [N, K]
    groups: np.ndarray
    score: np.ndarray  # The evidence of a defect, from 0 to 1.
    alarmed: np.ndarray
    unsure: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Outcome":
        return Outcome(*(values[rows] for values in vars(self).values()))

    @classmethod
    def join(cls, parts: list["Outcome"]) -> "Outcome":
        fields = vars(parts[0])
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in fields})

    @property
    def labelled(self) -> "Outcome":
        return self[self.truth >= 0]

    @property
    def confidence(self) -> np.ndarray:
        return np.take_along_axis(self.probabilities, self.predicted[:, None], 1)[:, 0]

    @property
    def right(self) -> np.ndarray:
        return self.truth == self.predicted

    def counts(self, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: hits, true members, and predicted members. scikit-learn is too slow to resample with."""
        weights, size = np.ones(len(self.truth)) if weights is None else weights, self.probabilities.shape[1]
        hits = np.bincount(self.truth, weights * self.right, size)
        return hits, np.bincount(self.truth, weights, size), np.bincount(self.predicted, weights, size)


def accuracy(outcome: Outcome, weights: np.ndarray | None = None) -> float:
    """The metal paper's Eq. 8."""
    return float(np.average(outcome.right, weights=weights))


def macro_recall(outcome: Outcome, weights: np.ndarray | None = None) -> float:
    """The metal paper's Eq. 10."""
    hits, true, _ = outcome.counts(weights)
    return float((hits[true > 0] / true[true > 0]).mean())


def macro_f1(outcome: Outcome, weights: np.ndarray | None = None) -> float:
    hits, true, predicted = outcome.counts(weights)
    seen = true + predicted > 0
    return float((2 * hits[seen] / (true + predicted)[seen]).mean())


def resamples(groups: np.ndarray) -> Iterator[np.ndarray]:
    """Weights for the rows, from drawing as many groups as there are, with replacement."""
    names, codes = np.unique(groups, return_inverse=True)
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        yield np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))[codes]


def compute_unseen_fraction(sample_count: int) -> float:
    """The largest fraction of a population that `sample_count` draws may miss entirely, at the 95% level.

    It is the upper end of the Clopper-Pearson interval for a count of 0.
    """
    return 1 - 0.025 ** (1 / sample_count)


def interval(statistic: Callable[[np.ndarray], float], groups: np.ndarray) -> tuple[float, float]:
    """A 95% bootstrap interval. Where all groups agree the bootstrap has no width, so the row count sets a minimum."""
    low, high = np.percentile([statistic(weights) for weights in resamples(groups)], [2.5, 97.5])
    estimate, min_margin = statistic(np.ones(len(groups))), compute_unseen_fraction(len(groups))
    return float(min(low, estimate - min_margin)), float(max(high, estimate + min_margin))


def estimate_score(
    name: str,
    statistic: Callable[[np.ndarray], float],
    groups: np.ndarray,
    unseen_fraction: float | None = None,
) -> dict[str, float]:
    """A score from 0 to 1 under the key `name`, and its 95% interval under `name_low` and `name_high`.

    Resampling cannot produce a kind of group that was never seen, so the interval also allows for `unseen_fraction`
    of all groups scoring 0, or 1. By default that follows from the number of groups.
    """
    unseen = unseen_fraction or compute_unseen_fraction(len(set(groups)))
    estimate, (low, high) = float(statistic(np.ones(len(groups)))), interval(statistic, groups)
    return {
        name: estimate,
        f"{name}_low": max(0.0, min(low, estimate * (1 - unseen))),
        f"{name}_high": min(1.0, max(high, estimate * (1 - unseen) + unseen)),
    }


def over_guessing(outcome: Outcome, head: Head) -> dict[str, Any]:
    """Compare, on the same groups, with always answering the commonest class.

    Where damage is rare, "always normal" is accurate and useless, so such a head is compared by macro recall.
    """
    commonest = np.full_like(outcome.truth, np.bincount(outcome.truth).argmax())
    guess = replace(outcome, predicted=commonest)
    score = macro_recall if head.normal else accuracy
    low, high = interval(lambda weights: score(outcome, weights) - score(guess, weights), outcome.groups)
    return {"guess_accuracy": accuracy(guess), "gain_low": low, "gain_high": high}


def reliability_bins(outcome: Outcome, bins: int = 10) -> np.ndarray:
    """[filled bins, 3]: mean confidence, accuracy and count, in bins of equal width."""
    which = np.minimum((outcome.confidence * bins).astype(int), bins - 1)
    rows = [which == index for index in np.unique(which)]
    return np.array([(outcome.confidence[row].mean(), outcome.right[row].mean(), row.sum()) for row in rows])


def calibration_error(outcome: Outcome) -> float:
    confidence, right, count = reliability_bins(outcome).T
    return float(np.average(np.abs(confidence - right), weights=count))


def by_class(outcome: Outcome, head: Head) -> dict[str, dict[str, float]]:
    """Recall is the metal paper's Eq. 9. It is NaN for a class with no image, as is precision for one never predicted."""
    seen = np.union1d(outcome.truth, outcome.predicted)
    measured = precision_recall_fscore_support(
        outcome.truth, outcome.predicted, labels=seen, zero_division=np.nan
    )
    scores = {}
    for k, precision, recall, _, count in zip(seen, *measured, strict=True):
        member, score = outcome.truth == k, outcome.probabilities[:, k]
        scores[head.classes[k]] = {
            "precision": precision,
            "recall": recall,
            "count": int(count),
            "groups": len(set(outcome.groups[member])),
        }
        if member.any() and not member.all():
            scores[head.classes[k]] |= {
                "average_precision": average_precision_score(member, score),
                "auroc": roc_auc_score(member, score),
            }
    return scores


def scores(outcome: Outcome, head: Head) -> dict[str, Any]:
    """A figure that is undefined for these rows is NaN."""
    outcome = outcome.labelled
    classes = by_class(outcome, head)
    ranked = [each["average_precision"] for each in classes.values() if "average_precision" in each]
    found: dict[str, Any] = {
        "macro_f1": macro_f1(outcome),
        "accuracy": accuracy(outcome),
        # A class that is never predicted counts as 0, or ignoring it would raise the mean.
        "macro_precision": float(np.nan_to_num([each["precision"] for each in classes.values()]).mean()),
        "macro_recall": macro_recall(outcome),
        "average_precision": float(np.mean(ranked)) if ranked else np.nan,
        "calibration_error": calibration_error(outcome),
    }
    if head.ordered:
        values = np.array(head.classes, float)
        found["mean_absolute_error"] = float(np.abs(values[outcome.predicted] - values[outcome.truth]).mean())
        found["guess_absolute_error"] = float(
            np.abs(np.median(values[outcome.truth]) - values[outcome.truth]).mean()
        )
    return found | {"classes": classes}


def intervals(outcome: Outcome) -> dict[str, float]:
    """Accuracy and macro-F1, each with its interval. Macro-F1 weighs classes alike, however few groups one has."""
    group_counts = [len(set(outcome.groups[outcome.truth == label])) for label in np.unique(outcome.truth)]
    unseen_fraction = float(np.mean([compute_unseen_fraction(count) for count in group_counts]))
    f1 = estimate_score("macro_f1", partial(macro_f1, outcome), outcome.groups, unseen_fraction)
    return f1 | estimate_score("accuracy", partial(accuracy, outcome), outcome.groups)


def confusion(outcome: Outcome) -> np.ndarray:
    """[true, predicted]."""
    return confusion_matrix(outcome.truth, outcome.predicted, labels=range(outcome.probabilities.shape[1]))
