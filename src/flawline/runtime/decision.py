"""From logits to a verdict. Evaluation, `predict` and `watch` all decide here, and nowhere else.

A model answers for places: the windows of a frame, the peaks of a detector's map, or an image as a whole.
The exported graph repeats this rule for those who run it without Flawline, and a test holds it to this.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flawline.runtime.spec import Head


class Places(NamedTuple):
    """One head's raw answer for one page."""

    logits: np.ndarray  # [N, K]
    extent: int = 1  # How many windows or cells were searched.


class Decision(NamedTuple):
    """The verdict, and behind it the answer at each of the N places."""

    label: int
    probabilities: np.ndarray  # [K], calibrated
    place_labels: np.ndarray  # [N]
    place_probabilities: np.ndarray  # [N, K]
    place_evidence: np.ndarray  # [N]; zeros for a head with no normal class
    place_alarms: np.ndarray  # [N] of bool

    @property
    def alarmed(self) -> bool:
        return bool(self.place_alarms.any())

    @property
    def score(self) -> float:
        return float(score_of(self.place_evidence.max()))


def decide(head: Head, pages: Sequence[Places]) -> Decision:
    """One verdict for the pages of an image, or for the images of a specimen. The worst finding wins."""
    logits = np.concatenate([_allowing_for_size(head, page) for page in pages], dtype=float)
    probabilities = calibrate(head, logits)
    evidence = evidence_of(logits, head.normal_index, axis=1) if head.normal else np.zeros(len(logits))
    labels, alarms = _at_each_place(head, probabilities, evidence)
    confidence = probabilities[np.arange(len(labels)), labels]
    ranks = np.array(ranks_of(head))[labels]

    if ranks.any():  # The last key sorts first: an alarm, then the worst class, then the surest place.
        deciding = np.lexsort((confidence, ranks, alarms))[-1]
    elif head.normal:  # All is sound, and the verdict is only as sure as its least sure place.
        deciding = confidence.argmin()
    else:  # An attribute, such as the metal: every place has an equal vote.
        mean = probabilities.mean(0)
        return Decision(int(mean.argmax()), mean, labels, probabilities, evidence, alarms)
    return Decision(int(labels[deciding]), probabilities[deciding], labels, probabilities, evidence, alarms)


def _at_each_place(
    head: Head, probabilities: np.ndarray, evidence: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each place's class, and whether it alarms."""
    labels = probabilities.argmax(1)
    is_defect = np.array([name in head.severity for name in head.classes])
    if head.alarm:
        alarms = evidence >= head.alarm.threshold
        likeliest_defect = np.where(is_defect, probabilities, -1).argmax(1)
        labels = np.where(alarms, likeliest_defect, head.normal_index if head.alarm.strict else labels)
    else:
        alarms = is_defect[labels]
    for k in caught_classes(head):
        caught = probabilities[:, k] >= head.thresholds[head.classes[k]]
        labels = np.where(caught & ~np.array(list_worse_classes(head, k))[labels], k, labels)
        alarms = np.where(caught, is_defect[k], alarms)
    return labels, alarms


def ranks_of(head: Head) -> list[int]:
    """For each class, how far it outranks the others: 0 for those that never win by one place alone."""
    worst_first = head.severity or list(head.thresholds)
    return [len(worst_first) - worst_first.index(name) if name in worst_first else 0 for name in head.classes]


def caught_classes(head: Head) -> list[int]:
    """The classes with a threshold of their own. The worst comes last, to have the last word."""
    classes = [head.classes.index(name) for name in head.thresholds]
    return sorted(classes, key=ranks_of(head).__getitem__)


def list_worse_classes(head: Head, label: int) -> list[bool]:
    """For each class, whether it is a worse defect than `label`, whose threshold must then not replace it."""
    name = head.classes[label]
    worse = head.severity[: head.severity.index(name)] if name in head.severity else []
    return [other in worse for other in head.classes]


def size_allowance(head: Head, extent: int) -> float:
    """How much evidence is taken off in an image larger than those that set the threshold."""
    if not (alarm := head.alarm):
        return 0.0
    return min(alarm.most_lowered, alarm.slope * math.log(max(1.0, extent / alarm.extent)))


def _allowing_for_size(head: Head, page: Places) -> np.ndarray:
    allowance = size_allowance(head, page.extent)
    return page.logits + allowance * _is_normal(head) if allowance else page.logits


def _is_normal(head: Head) -> np.ndarray:
    return np.array([name == head.normal for name in head.classes], float)


def calibrate(head: Head, logits: np.ndarray) -> np.ndarray:
    """Logits [N, K] to probabilities [N, K]."""
    if (head.gain, head.offset) != (1, 0):
        # Moving the normal class alone keeps the odds between the defects.
        evidence = evidence_of(logits, head.normal_index, axis=1)[:, None]
        logits = logits + (evidence - head.gain * (evidence - head.offset)) * _is_normal(head)
    scaled = logits / head.temperature
    odds = np.exp(scaled - scaled.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def evidence_of(logits: np.ndarray, normal: int | None, axis: int) -> np.ndarray:
    """The log-odds of any defect against the normal class. The classes lie along `axis`."""
    assert normal is not None
    defects = logits.take([k for k in range(logits.shape[axis]) if k != normal], axis)
    highest = defects.max(axis, keepdims=True)  # Taken off first, so that nothing overflows.
    any_defect = highest + np.log(np.exp(defects - highest).sum(axis, keepdims=True))
    return any_defect.squeeze(axis) - logits.take(normal, axis)


def score_of(evidence: np.ndarray | float) -> np.ndarray:
    """Evidence on a scale from 0 to 1. Halving it keeps very sure images apart, where they would all be 1."""
    return np.exp(-np.logaddexp(0, np.negative(evidence) / 2))


def evidence_from(scores: np.ndarray) -> np.ndarray:
    """Undo `score_of`."""
    scores = scores.clip(1e-15, 1 - 1e-15)
    return 2 * np.log(scores / (1 - scores))
