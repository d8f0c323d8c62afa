"""Verdicts for the groups that each fold never saw, from the answers that training saved."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from flawline.config.task import Task
from flawline.data.prepared import Prepared
from flawline.evaluation.calibration import with_confidence, with_thresholds
from flawline.evaluation.metrics import Outcome
from flawline.models import heldout
from flawline.models.heldout import Record, Scored
from flawline.runtime.decision import decide
from flawline.runtime.predictions import is_unsure
from flawline.runtime.spec import Head
from flawline.support.layout import is_from_line


def outcome_of(scored: Sequence[Scored], index: int, head: Head, unsure: float = 0.0) -> Outcome:
    """`head` is the `index`-th, with the thresholds to apply."""
    decisions = [decide(head, each.pages[index]) for each in scored]
    return Outcome(
        truth=np.array([each.truth[index] for each in scored], int),
        predicted=np.array([each.label for each in decisions], int),
        probabilities=np.array([each.probabilities for each in decisions]).reshape(-1, len(head.classes)),
        groups=np.array([each.group for each in scored], object),
        score=np.array([each.score for each in decisions]),
        alarmed=np.array([each.alarmed for each in decisions], bool),
        unsure=np.array([is_unsure(head, each, unsure) for each in decisions], bool),
    )


def _units(record: Record) -> list[Scored]:
    return record.get(heldout.UNITS, record[heldout.IMAGES])


def _validation(record: Record) -> tuple[list[Scored], list[Scored]]:
    """Units, and the images that set the alarm's threshold."""
    images = record.get(heldout.VALIDATION_IMAGES, [])
    return record.get(heldout.VALIDATION_UNITS, images), images + record.get(heldout.TAUGHT, [])


def without_corrections(folds: list[Record], index: int, data: Prepared) -> list[Record]:
    """Take the label off false alarms that were corrected at the line, so that they train but are not counted.

    They were picked for being the worst of thousands. Counted, they would lift the threshold over real defects.
    """
    sound = data.image_labels[:, index] == data.heads[index].normal_index
    corrected = sound & data.images["path"].map(is_from_line).to_numpy(bool)
    if not corrected.any() or corrected.sum() == sound.sum():
        return folds

    def counted(scored: Scored) -> Scored:
        is_sound = scored.truth[index] == data.heads[index].normal_index  # Not so with a made defect on it.
        return (
            replace(scored, truth=[-1] * len(scored.truth)) if corrected[scored.row] and is_sound else scored
        )

    return [{part: list(map(counted, every)) for part, every in fold.items()} for fold in folds]


@dataclass(frozen=True)
class HeldOut:
    """One head's outcomes, pooled over the folds."""

    scored: list[Scored]  # The test images.
    deciders: list[Head]  # For each of them, the head with its fold's thresholds.
    images: Outcome
    units: Outcome
    made: Outcome  # For a detector: sound test images with a drawn defect.
    made_scored: list[Scored]
    stressed: dict[str, Outcome]
    shipped: Head  # Calibrated on all held-out answers.

    @classmethod
    def pool(cls, folds: list[Record], index: int, task: Task, data: Prepared) -> "HeldOut":
        """A fold's thresholds come from its validation and training groups alone, never from test groups."""
        folds = without_corrections(folds, index, data)
        head, heads = data.heads[index], []
        for fold in folds:
            others = [each for other in folds if other is not fold for each in _units(other)]
            validation_units, validation_images = _validation(fold)
            own_made = fold.get(heldout.VALIDATION_MADE, [])
            confident = with_confidence(head, index, task, others or validation_units, own_made)
            heads.append(
                with_thresholds(confident, index, task, validation_units, validation_images, own_made)
            )

        def pooled(parts: list[list[Scored]]) -> Outcome:
            pairs = zip(parts, heads, strict=True)
            return Outcome.join([outcome_of(part, index, own, task.decide.unsure) for part, own in pairs])

        by_fold = [fold[heldout.IMAGES] for fold in folds]
        images = [each for own in by_fold for each in own]
        units = [each for fold in folds for each in _units(fold)]
        made_by_fold = [fold.get(heldout.MADE, []) for fold in folds]
        made = [each for own in made_by_fold for each in own]
        stresses = [part for part in folds[0] if part.startswith(heldout.STRESS)]
        return cls(
            scored=images,
            deciders=[own for own, members in zip(heads, by_fold, strict=True) for _ in members],
            images=pooled(by_fold),
            units=pooled([_units(fold) for fold in folds]),
            made=pooled(made_by_fold),
            made_scored=made,
            stressed={
                part.removeprefix(heldout.STRESS): pooled([fold.get(part, []) for fold in folds])
                for part in stresses
            },
            shipped=with_thresholds(
                with_confidence(head, index, task, units, made), index, task, units, images, made
            ),
        )
