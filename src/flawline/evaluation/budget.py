"""The threshold that keeps false alarms within their budget, from the evidence in held-out sound images."""

import math
from collections.abc import Sequence

import numpy as np

from flawline.config.task import Task
from flawline.runtime.decision import score_of
from flawline.runtime.spec import UNLIMITED, Alarm

FEWEST = 8  # With fewer sound images, nothing can be said of how their evidence tails off.
LONGEST_TAIL = 30
FAINTEST = 0.1  # This share of the defects counts as the faintest.
# Evidence is overwhelming if sound images reach it this many times less often than the threshold.
RARER = 100
JUST_ABOVE = 1e-3  # More than the exported model's rounding.
FEW_DEFECTS = 5  # With fewer real defects to test on, made ones stand in.
FEWEST_LONE = 4  # Images in a stretch. Fewer may all be odd by chance.
MOST_LONE = 1 / 3  # The largest share of sound images that may be taken for lone conditions.
MOST_UNNOTICED = 0.05  # The largest share of sound images that may be taken for unnoticed defects.


def alarm_for(
    evidence: np.ndarray,
    groups: np.ndarray,
    extent: int,
    task: Task,
    defects: Sequence[float] = (),
    made: Sequence[float] = (),
) -> Alarm:
    """`evidence` is each sound image's strongest, and `extent` the most windows or cells in one.

    `defects` is the same for some damaged images, if there are any, and `made` for images with a drawn defect.
    """
    budget = task.decide.false_alarms
    usual = ~is_lone_condition(evidence, groups, task)
    evidence, groups = evidence[usual], groups[usual]
    cut = sound_threshold(evidence, budget, task, defects, made) if budget else 0.0
    if len(defects) < FEW_DEFECTS and len(made):
        # Some made defects are barely visible, so only the stronger half stands in for real damage.
        defects = [*defects, *sorted(made)[len(made) // 2 :]]
    slope = _tail_slope(evidence) if len(evidence) >= FEWEST else 1.0
    detects = task.image.mode == "detector"
    # A detector's evidence does not grow without limit: plain defects all score about alike. So the threshold
    # may be raised, for a large image or a single frame, by at most half of the way to the faintest defects.
    room = UNLIMITED
    if detects and (faintest := _faintest(defects, above=cut)) is not None:
        room = (faintest - cut) / 2
    return Alarm(
        false_alarms=budget,
        threshold=cut,
        extent=extent,
        # `catch` promises a recall, which must hold in a frame of any size.
        slope=0.0 if task.decide.catch else _slope_with_size(evidence, groups),
        most_lowered=room,
        strict=detects,
        overwhelming=float(score_of(cut + min(room, slope * math.log(RARER)))),
    )


def is_lone_condition(evidence: np.ndarray, groups: np.ndarray, task: Task) -> np.ndarray:
    """For each sound image of a camera, whether it is in a stretch like no other, such as the only night.

    The model that was tested on such a stretch had never seen its light, and finds nearly all of it odd. The shipped
    model has learnt it. A threshold that made room for those scores would let real damage pass.
    """
    lone = np.zeros(len(evidence), bool)
    if not task.data.good:
        return lone
    members = [groups == name for name in np.unique(groups)]
    for own in sorted(members, key=lambda own: -np.median(evidence[own])):
        if own.sum() < FEWEST_LONE or (lone | own).mean() > MOST_LONE:
            continue
        if np.median(evidence[own]) > np.quantile(evidence[~lone & ~own], 1 - MOST_UNNOTICED):
            lone |= own
    return lone


def sound_threshold(
    evidence: np.ndarray, budget: float, task: Task, defects: Sequence[float], made: Sequence[float]
) -> float:
    """The threshold for `budget`, allowing for few real defects, and for unnoticed ones among the sound images."""
    cut = budget_threshold(evidence, budget, [*defects, *made] if len(defects) < FEW_DEFECTS else defects)
    if not (task.data.good and len(made) and len(evidence) >= FEWEST):
        return cut
    # Images that were called sound by the folder may hide a few defects, which would lift the threshold to
    # their own level. So it goes at most a third of the way from the bulk of the sound images to a typical made
    # defect. Real defects are not what the network was taught, and score lower than made ones.
    bulk = float(np.quantile(evidence, 1 - MOST_UNNOTICED, method="higher")) + JUST_ABOVE
    return min(cut, bulk + max(0, float(np.median(made)) - bulk) / 3)


def budget_threshold(evidence: np.ndarray, budget: float, defects: Sequence[float] = ()) -> float:
    """The lowest threshold that a new sound image is expected to reach no more often than `budget`."""
    highest_first, count = np.sort(evidence)[::-1], len(evidence)
    if count < FEWEST:  # Above even odds and all that was seen, and halfway from there to the defects.
        highest = float(evidence.max(initial=0.0))
        return (highest + (_faintest(defects, above=highest) or highest)) / 2 + JUST_ABOVE
    # A new value exceeds the r-th highest of n with probability r / (n + 1), whatever their distribution.
    rank = budget * (count + 1)
    if rank >= 1:
        return float(np.interp(rank, np.arange(count) + 1, highest_first)) + JUST_ABOVE

    # Too few images to show so small a share, so the threshold lies above them all. Evidence levels off
    # where the defects are, so go towards the faintest of those, and never past them: that would blind the model.
    highest = float(highest_first[0])
    if (faintest := _faintest(defects, above=highest)) is not None:
        return rank * highest + (1 - rank) * faintest + JUST_ABOVE
    return highest + _tail_slope(evidence) * math.log(1 / rank) + JUST_ABOVE


def _faintest(defects: Sequence[float], above: float) -> float | None:
    caught = [each for each in defects if each > above]
    return float(np.quantile(caught, FAINTEST)) if caught else None


def _slope_with_size(evidence: np.ndarray, groups: np.ndarray) -> float:
    """How much an image's strongest evidence grows with the logarithm of its size.

    A larger image shows more of one belt, not more belts, so only the variation within groups counts.
    """
    codes = np.unique(groups, return_inverse=True)[1]
    members = np.bincount(codes)[codes]
    from_mean = evidence - np.bincount(codes, evidence)[codes] / members
    shared = members > 1
    if shared.sum() >= FEWEST:  # A value lies closer to a mean that it is part of, which the root undoes.
        return _tail_slope(from_mean[shared] * np.sqrt(members[shared] / (members[shared] - 1)))
    return _tail_slope(evidence) if len(evidence) >= FEWEST else 0.0


def _tail_slope(evidence: np.ndarray) -> float:
    """How far the highest quarter lies above the rest, on average. If the tail is exponential, a value
    that is this much higher is e times rarer."""
    highest_first = np.sort(evidence)[::-1]
    length = int(np.clip(len(evidence) // 4, FEWEST // 2, LONGEST_TAIL))
    return float((highest_first[:length] - highest_first[length]).mean())


def provable_rate(sound_images: int) -> float:
    """The lowest share of false alarms that so many images could prove, with 95% confidence, by raising none."""
    return 1 - 0.05 ** (1 / sound_images)
