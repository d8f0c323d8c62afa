"""A grid's results as one table."""

import html
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from flawline.evaluation import metrics as m
from flawline.runtime.spec import Head
from flawline.studies.grid import Result

Cell = list[list[Result]]  # [seed][fold]


def rows(name: str, cell: Cell, baseline: Cell, heads: list[Head]) -> list[dict[str, Any]]:
    """A row for each head: the mean over seeds of the scores pooled over folds."""
    results = list(chain.from_iterable(cell))
    table = []
    for index, head in enumerate(heads):
        outcomes = _pooled(cell, index)
        scores = pd.json_normalize([m.scores(outcome, head) for outcome in outcomes]).mean()
        row = {"cell": name, "head": head.name, "macro_f1": scores["macro_f1"]}
        row |= _gain(outcomes, _pooled(baseline, index))
        for key in ("accuracy", "macro_recall", "macro_precision", "average_precision"):
            row[key] = scores[key]
        row |= _training(results, index)
        row["recall_by_class"] = _recalls(scores, head)
        table.append(row)
    return table


def _pooled(cell: Cell, head: int) -> list[m.Outcome]:
    """For each seed, the test images of all its folds."""
    outcomes = []
    for folds in cell:
        outcomes.append(m.Outcome.join([result.tested[head] for result in folds]).labelled)
    return outcomes


def _gain(ours: list[m.Outcome], theirs: list[m.Outcome]) -> dict[str, float]:
    """Macro-F1 over the first cell's, with a 95% interval from resampling the same groups for both."""
    if not np.array_equal(ours[0].groups, theirs[0].groups):  # Cleaning kept other images.
        return {}

    def gain(weights: np.ndarray | None) -> float:
        by_seed = [m.macro_f1(a, weights) - m.macro_f1(b, weights) for a, b in zip(ours, theirs, strict=True)]
        return float(np.mean(by_seed))

    low, high = m.interval(gain, ours[0].groups)
    return {"gain": gain(None), "gain_low": low, "gain_high": high}


def _training(results: list[Result], head: int) -> dict[str, Any]:
    endings = [_last_epoch(result, head) for result in results]
    seen = m.Outcome.join([result.trained[head] for result in results]).labelled
    return {
        "training_accuracy": m.accuracy(seen),
        "training_loss": np.mean([epoch["loss"] for epoch in endings]),
        "training_seconds": np.mean([epoch["seconds"] for epoch in endings]),
        "images_per_second": 1 / np.median([result.seconds_per_image for result in results]),
    }


def _last_epoch(result: Result, head: int) -> dict[str, float]:
    """An epoch names its head only where each head has a network of its own."""
    return next(epoch for epoch in reversed(result.history) if epoch.get("head", head) == head)


def _recalls(scores: pd.Series, head: Head) -> str:
    parts = []
    for name in head.classes:
        if (key := f"classes.{name}.recall") in scores:
            parts.append(f"{name}: {scores[key]:.2f}")
    return "; ".join(parts)


def markdown(table: pd.DataFrame) -> str:
    def text(value: object) -> str:
        return f"{value:.3f}" if isinstance(value, float) else html.escape(str(value)).replace("|", r"\|")

    lines = [list(table), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    return "".join(f"| {' | '.join(map(text, line))} |\n" for line in lines)
