"""A new model against the one in use. No image counts for a model that it trained."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from flawline.data.tables import label_column
from flawline.live.levels import get_stop_classes
from flawline.project.opinions import Opinion
from flawline.project.promotion import made
from flawline.runtime.model import Model
from flawline.runtime.spec import Head
from flawline.support.errors import some

MOST_ASKED = 300  # Images of each class that a model is run on, to keep the comparison short.
MORE_FALSE_ALARMS = 0.02  # The share of the sound images by which they may rise, as they do by chance.

Answer = dict[str, Any]  # An opinion's `labels` and `alarm`.


class Rival(NamedTuple):
    model: Model
    # The keys are the digests of the model's training images. A value is the answer of the fold that held the
    # image out, or None if no fold did. The whole is None if the model's training images were not recorded.
    answers: dict[str, Answer | None] | None


class Count(NamedTuple):
    what: str
    of: int
    old: int
    new: int
    worse: bool = False


@dataclass
class Comparison:
    version: str  # The new model's.
    counts: list[Count] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)  # With any, only the user can promote the new model.
    notes: list[str] = field(default_factory=list)

    def add(self, what: str, old: Sequence[bool], new: Sequence[bool], *, wanted: bool | None) -> None:
        """A count that is `wanted` must not fall. One that is not may rise a little. With None it is only shown."""
        if not len(old):
            return
        before, after = int(sum(old)), int(sum(new))
        rose = after > before + max(1, MORE_FALSE_ALARMS * len(old))
        worse = {True: after < before, False: rose, None: False}[wanted]
        self.counts.append(Count(what, len(old), before, after, worse))
        if worse:
            self.objections.append(f"{what}: {after} of {len(old)}, where the model in use has {before}.")


def compare(old: Rival, new: Rival, images: pd.DataFrame, unlabelled: Sequence[str]) -> Comparison:
    """`images` are the new model's labelled ones."""
    comparison, spec = Comparison(new.model.spec.version), new.model.spec
    old_answers, new_answers = (_answers(rival, images, spec.heads) for rival in (old, new))
    judged = images.assign(old=old_answers, new=new_answers).dropna(subset=["old", "new"])
    for head in spec.heads:
        truth = judged[label_column(head.name)]
        _count_labelled(comparison, head, judged[truth != ""].assign(truth=truth))
    comparison.notes.append(_note_on(judged, old))

    if (main := spec.defect_head) and old.model.spec.defect_head:
        _count_made(comparison, old.model, new.model, images[images[label_column(main.name)] == main.normal])
        _count_unlabelled(comparison, old.model, new.model, unlabelled)
        if not any(count.what.startswith("Damaged") for count in comparison.counts):
            comparison.notes.append(
                "No real defect could be kept from both models, so catches are of made ones alone."
            )
    if not comparison.counts:
        comparison.objections.append("There is nothing to compare the two models on.")
    if lost_stops := [
        name for name in get_stop_classes(old.model.spec) if name not in get_stop_classes(spec)
    ]:
        comparison.objections.append(
            f"These classes stop the belt with the model in use, but not with the new one: {some(lost_stops)}. "
            f"The new one stops it for: {some(get_stop_classes(spec)) or 'no class'}."
        )
    if old.model.spec.reliable and not spec.reliable:
        comparison.objections.append(
            "Unlike the model in use, it is not shown to be reliable: see its report."
        )
    return comparison


def _answers(rival: Rival, images: pd.DataFrame, heads: Sequence[Head]) -> pd.Series:
    """For each image, an answer that owes nothing to training on it, or None."""
    answers = dict(rival.answers or {})
    if rival.answers is not None:
        unseen = images[~images["digest"].isin(answers)]
        for path, digest in _sample_stratified(unseen, heads)[["path", "digest"]].to_numpy():
            [prediction] = rival.model.predict(path)
            answers[digest] = None if prediction.status == "error" else Opinion.of(prediction)._asdict()
    return pd.Series([answers.get(digest) for digest in images["digest"]], images.index, object)


def _count_labelled(comparison: Comparison, head: Head, judged: pd.DataFrame) -> None:
    def alarms(rows: pd.DataFrame) -> list[list[bool]]:
        return [[answer["alarm"] for answer in rows[side]] for side in ("old", "new")]

    def right(rows: pd.DataFrame) -> list[pd.Series]:
        said = [rows[side].map(lambda answer: answer["labels"].get(head.name)) for side in ("old", "new")]
        return [labels == rows["truth"] for labels in said]

    if not head.normal:
        comparison.add(f"{head.name} right", *right(judged), wanted=True)
        return
    sound = judged["truth"] == head.normal
    comparison.add("Damaged images caught", *alarms(judged[~sound]), wanted=True)
    if len(head.severity) > 1:  # The class decides whether the line stops.
        for name in head.severity:
            comparison.add(f"{name} called {name}", *right(judged[judged["truth"] == name]), wanted=True)
    comparison.add("False alarms on sound images", *alarms(judged[sound]), wanted=False)


def _count_made(comparison: Comparison, old: Model, new: Model, sound: pd.DataFrame) -> None:
    if sound.empty:
        return
    before, after = made.found_as([old, new], list(sound["path"]))
    comparison.add("Made defects caught", list(map(bool, before)), list(map(bool, after)), wanted=True)
    if any(set(model.spec.severity) - set(get_stop_classes(model.spec)) for model in (old, new)):
        old_stops, new_stops = get_stop_classes(old.spec), get_stop_classes(new.spec)
        stopped = [name in old_stops for name in before], [name in new_stops for name in after]
        comparison.add("Made defects that stop the belt", *stopped, wanted=True)
    comparison.notes.append(
        "The made defects are drawn on sound images that may have trained both models. "
        "They show a change between the two, not how many real defects either will catch."
    )


def _count_unlabelled(comparison: Comparison, old: Model, new: Model, paths: Sequence[str]) -> None:
    alarms = [[bool(each.findings) for each in model.predict(_subsample(paths))] for model in (old, new)]
    comparison.add("Alarms on pictures with no label", *alarms, wanted=None)


def _note_on(judged: pd.DataFrame, old: Rival) -> str:
    if old.answers is None:
        return "Nothing records which images trained the model in use, so no labelled image could be used."
    if judged.empty:
        return "Every labelled image trained one of the models, so none could be used."
    return (
        "Where an image trained a model, a copy trained without that image's group answered in its place. "
        "Each threshold was set from its model's own sound images, which flatters both on false alarms."
    )


def _sample_stratified(images: pd.DataFrame, heads: Sequence[Head]) -> pd.DataFrame:
    """Up to `MOST_ASKED` rows for each class of each head, so that a rare class keeps all its rows."""
    selected: set[Any] = set()
    for head in heads:
        for _, rows in images.groupby(label_column(head.name)):
            selected.update(_subsample(list(rows.index)))
    return images.loc[sorted(selected)]


def _subsample(items: Sequence[Any]) -> list[Any]:
    """Up to `MOST_ASKED` evenly spaced items."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(len(items), MOST_ASKED), dtype=int)]
