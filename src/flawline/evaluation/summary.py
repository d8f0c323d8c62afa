"""One head's figures: `metrics` for DVC and MLflow, and `details` for the report."""

from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_curve

from flawline.config.task import Task
from flawline.data.prepared import Prepared
from flawline.evaluation import metrics as m
from flawline.evaluation.detection import detection, doubts, judged_on_made, on_made
from flawline.evaluation.errors import gravest_first
from flawline.evaluation.final_check import limit_to_exported_model
from flawline.evaluation.heldout import HeldOut, outcome_of, without_corrections
from flawline.evaluation.localisation import localisation
from flawline.evaluation.stress import stress_table
from flawline.models.heldout import IMAGES, MADE, Record
from flawline.runtime.spec import Head

SURE = 0.8  # A held-out prediction this confident, against the label, casts doubt on the label.
ODDEST = "The oddest sound images"
SHOWN = 8  # Pictures in a gallery.


def metrics(
    held: HeldOut,
    task: Task,
    data: Prepared,
    stride: int,
    random: m.Outcome | None,
    final: Record | None = None,
) -> dict[str, Any]:
    """`final` has the final model's own answers. A benchmark trains no final model."""
    head, images = held.shipped, held.images.labelled
    index = [each.name for each in data.heads].index(head.name)
    records = {"at_shipped_threshold": {IMAGES: held.scored, MADE: held.made_scored}}
    if final:
        [records["final_model"]] = without_corrections([final], index, data)
    checks = {name: outcome_of(record[IMAGES], index, head).labelled for name, record in records.items()}
    found = limit_to_exported_model(
        _measure_headline(images, head),
        {name: _measure_headline(outcome, head) for name, outcome in checks.items()},
    )
    if held.made_scored:
        made = {name: outcome_of(record[MADE], index, head) for name, record in records.items()}
        found["made"] = limit_to_exported_model(
            on_made(held.made, images, head),
            {name: on_made(made[name], checks[name], head) for name in checks},
        )
    found = m.scores(images, head) | found
    classes = found.pop("classes")
    found["reliable"] = not doubts(found, head)
    found["unsure_rate"] = float(images.unsure.mean())
    if not images.unsure.all():
        found["accuracy_when_sure"] = m.accuracy(images[~images.unsure])
    if random is not None and len(random.labelled.truth):
        found["random_split"] = {
            "macro_f1": m.macro_f1(random.labelled),
            "accuracy": m.accuracy(random.labelled),
        }
    if task.image.mode == "tiles":
        found["tiles"] = {key: value for key, value in m.scores(held.units, head).items() if key != "classes"}
    if task.image.mode == "detector":
        found |= localisation(held, data, stride)
    if costs := {name: _cost(held, head, name) for name in task.decide.catch if name in head.classes}:
        found["catch"] = costs
    return _drop_undefined(found | {"classes": classes})


def _measure_headline(outcome: m.Outcome, head: Head) -> dict[str, Any]:
    alarms = detection(outcome, head) if head.normal else {}
    return alarms | m.intervals(outcome) | m.over_guessing(outcome, head)


def _drop_undefined(figures: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN, so an undefined figure is left out."""
    return {
        name: _drop_undefined(value) if isinstance(value, dict) else value
        for name, value in figures.items()
        if not (isinstance(value, float) and np.isnan(value))
    }


def in_words(head: Head, found: dict[str, Any]) -> str:
    parts = []
    if "caught" in found:
        parts.append(f"catches {found['caught']:.0%} of {found['damaged_images']} damaged images")
    if judged_on_made(found):
        parts.append(f"catches {found['made']['caught']:.0%} of {found['made']['images']} made defects")
    if "false_alarms" in found:
        parts.append(f"false alarms on {found['false_alarms']:.1%} of {found['sound_images']} sound ones")
    if not judged_on_made(found):  # With next to no defects, these would only restate the false alarms.
        parts.append(f"macro-F1 {found['macro_f1']:.3f}, accuracy {found['accuracy']:.3f}")
    doubt = "" if found["reliable"] else f" (unreliable: {'; '.join(doubts(found, head))})"
    return f"{head.name}: {', '.join(parts)}{doubt}"


def _cost(held: HeldOut, head: Head, name: str) -> dict[str, float]:
    """What a class's threshold catches, and how often it fires on tiles and frames without that class."""
    k, cost = head.classes.index(name), {}
    for unit, outcome in (("tile", held.units.labelled), ("frame", held.images.labelled)):
        member, fired = outcome.truth == k, outcome.predicted == k
        for figure, rows in (("recall", member), ("false_alarms", ~member)):
            if rows.any():
                cost[f"{unit}_{figure}"] = float(fired[rows].mean())
    return cost


def details(held: HeldOut, data: Prepared, found: dict[str, Any]) -> dict[str, Any]:
    """`found` is the head's metrics."""
    head, outcome, images = held.shipped, held.images, held.images.labelled
    rows, confidence = data.images.iloc[[each.row for each in held.scored]], outcome.confidence

    def cases(chosen: np.ndarray, worst_first: np.ndarray) -> list[dict[str, Any]]:
        items = np.flatnonzero(chosen & (outcome.truth >= 0))
        return [
            {
                "item": int(item),
                "path": rows["path"].iat[item],
                "truth": head.classes[outcome.truth[item]],
                "predicted": head.classes[outcome.predicted[item]],
                "confidence": float(confidence[item]),
                "score": float(outcome.score[item]),
            }
            for item in items[np.argsort(worst_first[items], kind="stable")]
        ]

    mistakes = cases(~outcome.right, -confidence)
    galleries = {"The worst errors": mistakes}
    if head.normal:
        damaged = outcome.truth != head.normal_index
        galleries = {
            "Missed defects": cases(damaged & ~outcome.alarmed, outcome.score),
            "False alarms": cases(~damaged & outcome.alarmed, -outcome.score),
            "Caught, but under another class": cases(damaged & outcome.alarmed & ~outcome.right, -confidence),
            "The faintest defects that were caught": cases(
                damaged & outcome.alarmed & outcome.right, outcome.score
            ),
        }
        if judged_on_made(found):  # An unnoticed defect would be among these, whether it alarms or not.
            galleries[ODDEST] = cases(~damaged, -outcome.score)[
                : max(SHOWN, len(galleries.pop("False alarms")))
            ]
    doubted = [each for each in mistakes if each["confidence"] >= SURE]
    return {
        "doubts": doubts(found, head),
        "confusion": m.confusion(images).tolist(),
        "reliability": m.reliability_bins(images).tolist(),
        "curves": _curves(images, head),
        "stress_test": stress_table(held),
        "magnification": _by_magnification(images, rows["magnification"].to_numpy()[outcome.truth >= 0]),
        "galleries": {title: gravest_first(own, head)[:SHOWN] for title, own in galleries.items() if own},
        "gallery_sizes": {title: len(own) for title, own in galleries.items()},
        "doubted": doubted[:50],
        "doubted_count": len(doubted),
    }


def _curves(outcome: m.Outcome, head: Head) -> dict[str, list[list[float]]]:
    """Precision against recall, for each class. With one class alone, precision is 1 whatever the model does."""
    curves, labels = {}, np.unique(outcome.truth)
    for k in labels if len(labels) > 1 else ():
        precision, recall, _ = precision_recall_curve(outcome.truth == k, outcome.probabilities[:, k])
        step = 1 + len(recall) // 300  # More points would only make the page heavier.
        curves[head.classes[k]] = [recall[::step].tolist(), precision[::step].tolist()]
    return curves


def _by_magnification(outcome: m.Outcome, values: np.ndarray) -> list[dict[str, float]]:
    """Accuracy in bands of half a decade."""
    bands = np.floor(2 * np.log10(np.where(values > 0, values, np.nan)))
    members = [bands == band for band in np.unique(bands[~np.isnan(bands)])]
    return [
        {
            "low": values[rows].min(),
            "high": values[rows].max(),
            "count": int(rows.sum()),
            "accuracy": m.accuracy(outcome[rows]),
        }
        for rows in members
    ]
