"""Defects caught against false alarms, for each value that `decide` may be given."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from flawline.config.task import Task
from flawline.evaluation.budget import FEW_DEFECTS, is_lone_condition, sound_threshold
from flawline.evaluation.calibration import threshold
from flawline.project.opinions import evaluated_spec, made_evidence
from flawline.runtime.decision import evidence_from, score_of
from flawline.runtime.spec import Head
from flawline.support.layout import Files, is_from_line

BUDGETS = [0.5, 0.3, 0.2, 0.15, 0.1, 0.07, 0.05, 0.03, 0.02, 0.01, 0.005, 0.002, 0.001]
RECALLS = [1.0, 0.99, 0.98, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6, 0.5]
BARS = 40


class Series(NamedTuple):
    title: str
    alarms: str  # What to call those of them that alarm.
    values: np.ndarray


def chart(task: Task) -> dict[str, Any]:
    """Histograms of the held-out scores, and the choices from the lowest threshold to the highest."""
    if (spec := evaluated_spec(Files(task.name))) is None:
        return {
            "absent": "Train the task first. The threshold is set from scores on images kept out of training."
        }
    if not (head := spec.defect_head):
        return {"absent": "This task has no normal class, so it raises no alarms and has no threshold."}
    rows = pd.read_csv(Files(task.name).predictions, dtype={f"{head.name}_true": str}, keep_default_na=False)
    truth = rows[f"{head.name}_true"].str.removeprefix("'")  # See `sheets` for the apostrophe.
    rows = rows.assign(truth=truth)[truth != ""]
    if not (rows["truth"] == head.normal).any():
        return {
            "absent": "No sound image was held out, so false alarms cannot be counted. Label some as sound."
        }
    if not head.alarm:
        return _by_recall(task, head, rows)
    return _by_budget(task, head, rows, made_evidence(Files(task.name), spec))


def _by_budget(task: Task, head: Head, rows: pd.DataFrame, made: list[float]) -> dict[str, Any]:
    evidence = evidence_from(rows["score"].to_numpy())
    is_sound = (rows["truth"] == head.normal).to_numpy()
    counted = is_sound & ~rows["path"].map(is_from_line).to_numpy()
    if not counted.any():  # Then the line's are all there is.
        counted = is_sound
    sound, damaged = evidence[counted], evidence[~is_sound]
    lone = is_lone_condition(sound, rows["group"].to_numpy(str)[counted], task)
    sound = sound[~lone]
    now = task.decide.false_alarms
    choices = [
        {
            "values": {"decide.false_alarms": budget},
            "words": f"{100 * budget:g}% of sound images may alarm",
            "current": budget == now,
            "at": sound_threshold(sound, budget, task, damaged.tolist(), made),
        }
        for budget in sorted({*BUDGETS, now or BUDGETS[0]}, reverse=True)
    ]
    series = [Series("Sound images", "false alarms", sound), Series("Damaged images", "caught", damaged)]
    notes = ["decide.catch is set too, and alarms on more than is shown here."] if task.decide.catch else []
    if lone.any():
        notes.append(f"{lone.sum()} sound images of a stretch like no other are left out: see the report.")
    if made and len(damaged) < FEW_DEFECTS:
        series.append(Series("Made defects", "caught", np.array(made)))
        notes.append("Made defects stand in for real ones, which may be easier or harder to catch.")
    return _drawn(series, choices, "Score", score_of) | {"notes": notes}


def _by_recall(task: Task, head: Head, rows: pd.DataFrame) -> dict[str, Any]:
    """A model of whole images has no budget for false alarms, only a share of its worst class to catch."""
    worst = head.severity[0]
    chance, catch = rows[f"{head.name}_probability_{worst}"], task.decide.catch
    sound, damaged = (chance[rows["truth"] == name].to_numpy() for name in (head.normal, worst))
    if not len(damaged):
        return {"absent": f"No image of {worst} was held out."}
    choices = [
        {
            "values": {"decide.catch": catch | {worst: recall}},
            "words": f"Catch at least {100 * recall:g}% of {worst}",
            "current": recall == catch.get(worst),
            "at": threshold(damaged, recall),
        }
        for recall in sorted({*RECALLS, catch.get(worst, 1.0)}, reverse=True)
    ]
    series = [Series("Sound images", "false alarms", sound), Series(f"Images of {worst}", "caught", damaged)]
    note = "An image also alarms when a defect is its likeliest class, which is not counted here."
    return _drawn(series, choices, f"Chance of {worst}", float) | {"notes": [note]}


def _drawn(
    series: list[Series], choices: list[dict[str, Any]], axis: str, shown: Callable[[float], Any]
) -> dict[str, Any]:
    """`shown` turns a place along the axis into the number that the user knows."""
    series = [each for each in series if len(each.values)]
    cuts = [choice["at"] for choice in choices]
    edges = np.histogram_bin_edges(np.concatenate([cuts, *(each.values for each in series)]), BARS)
    for choice in choices:
        choice["alarms"] = [int((each.values >= choice["at"]).sum()) for each in series]
    bars = [np.histogram(each.values, edges)[0].tolist() for each in series]
    return {
        "axis": axis,
        "range": [float(edges[0]), float(edges[-1])],
        "ticks": [f"{shown(place):.2f}" for place in np.linspace(edges[0], edges[-1], 5)],
        "series": [
            {"title": each.title, "alarms": each.alarms, "bars": own}
            for each, own in zip(series, bars, strict=True)
        ],
        "choices": choices,
    }
