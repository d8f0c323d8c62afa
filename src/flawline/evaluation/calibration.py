"""Temperatures and thresholds, fitted on answers for groups that the network did not train on."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from flawline.config.task import Task
from flawline.evaluation.budget import FEW_DEFECTS, alarm_for
from flawline.models.heldout import Scored
from flawline.runtime.decision import decide
from flawline.runtime.spec import Head
from flawline.support.errors import FlawlineError, some


def temperature(logits: np.ndarray, truth: np.ndarray) -> float:
    """The one with the best Brier score; by likelihood, a few wild logits would flatten all the others.

    The range keeps a few lucky answers from meaning certainty.
    """
    right = np.eye(logits.shape[1])[truth]
    candidates = np.geomspace(0.3, 10, 100).tolist() if len(truth) else [1.0]
    return min(candidates, key=lambda value: np.square(softmax(logits / value, 1) - right).sum())


def platt(evidence: np.ndarray, damaged: np.ndarray) -> dict[str, float]:
    """A detector's gain and offset, which turn an image's strongest evidence into its chance of damage.

    The targets are softened as Platt (1999) did, so that three marks cannot mean certainty.
    """
    if damaged.all() or not damaged.any():
        return {}
    targets = np.where(damaged, 1 - 1 / (damaged.sum() + 2), 1 / ((~damaged).sum() + 2))
    both_ways = np.tile(evidence, 2)[:, None], np.repeat([1, 0], len(evidence))
    line = LogisticRegression(C=100).fit(*both_ways, sample_weight=np.r_[targets, 1 - targets])
    slope = float(np.clip(line.coef_[0, 0], 0.1, 3.0))
    return {"gain": slope, "offset": float(-line.intercept_[0] / slope)}


def threshold(probabilities: np.ndarray, recall: float) -> float:
    """The highest cut-off expected to keep `recall` of new members of the class.

    A new value falls below the r-th smallest of n with probability r / (n + 1).
    """
    rank = max(1, math.floor((1 - recall) * (len(probabilities) + 1) + 1e-9))
    return float(np.sort(probabilities)[rank - 1])


def check_catch(catch: Mapping[str, float], heads: Sequence[Head]) -> None:
    classes = [name for head in heads for name in head.classes]
    if unknown := set(catch) - set(classes):
        raise FlawlineError(
            f"decide.catch names {some(sorted(unknown))}, but the classes are {some(classes)}."
        )


def with_confidence(
    head: Head, index: int, task: Task, units: Sequence[Scored], made: Sequence[Scored] = ()
) -> Head:
    """The head, with probabilities that mean what they say on these tiles or images."""
    known = [each for each in units if each.truth[index] >= 0]
    if sum(each.truth[index] != head.normal_index for each in known) < FEW_DEFECTS:
        known += made
    truth = np.array([each.truth[index] for each in known], int)
    if task.image.mode == "detector":
        return head.model_copy(update=platt(_strongest(head, index, known), truth != head.normal_index))
    logits = np.array([each.pages[index][0].logits[0] for each in known], float).reshape(
        -1, len(head.classes)
    )
    return head.model_copy(update={"temperature": temperature(logits, truth)})


def with_thresholds(
    head: Head,
    index: int,
    task: Task,
    units: Sequence[Scored],
    images: Sequence[Scored],
    made: Sequence[Scored] = (),
) -> Head:
    """The head, with the thresholds that `decide` asks for. False alarms are counted by whole images."""
    thresholds, alarm = {}, None
    for k, name in enumerate(head.classes):
        members = [each for each in units if each.truth[index] == k]
        if name in task.decide.catch and members:
            highest = [decide(head, each.pages[index]).place_probabilities[:, k].max() for each in members]
            thresholds[name] = threshold(np.array(highest), task.decide.catch[name])
    if task.budgeted or task.image.mode == "detector":
        sound = [each for each in images if each.truth[index] == head.normal_index]
        extent = max((page.extent for each in sound for page in each.pages[index]), default=1)
        damaged = [each for each in images if each.truth[index] not in (-1, head.normal_index)]
        groups, defects = np.array([each.group for each in sound]), _strongest(head, index, damaged).tolist()
        alarm = alarm_for(
            _strongest(head, index, sound),
            groups,
            extent,
            task,
            defects,
            _strongest(head, index, made).tolist(),
        )
    return head.model_copy(update={"thresholds": thresholds, "alarm": alarm})


def _strongest(head: Head, index: int, images: Sequence[Scored]) -> np.ndarray:
    return np.array([decide(head, each.pages[index]).place_evidence.max() for each in images])
