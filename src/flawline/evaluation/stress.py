"""The stress test's figures: the same held-out images under each condition, against themselves as taken."""

from typing import Any

import numpy as np

from flawline.evaluation.heldout import HeldOut
from flawline.evaluation.metrics import Outcome, interval, macro_f1
from flawline.models.heldout import AS_TAKEN


def share_changed(held: HeldOut, condition: str) -> float:
    """Of the verdicts. This needs no labels, and so also measures a model that has seen no defect."""
    taken, stressed = held.stressed[AS_TAKEN], held.stressed[condition]
    return float(((taken.predicted != stressed.predicted) | (taken.alarmed != stressed.alarmed)).mean())


def stress_table(held: HeldOut) -> dict[str, dict[str, Any]]:
    """A row for each condition. A figure is left out if the sample lacks the images that it needs."""
    taken, normal, table = held.stressed[AS_TAKEN].labelled, held.shipped.normal_index, {}
    if not len(taken.truth):
        return {}
    for condition, outcome in held.stressed.items():
        stressed = outcome.labelled
        row: dict[str, Any] = {"count": len(stressed.truth), "changed": share_changed(held, condition)}
        if len(set(taken.truth)) > 1:
            row["macro_f1"] = macro_f1(stressed)
            row |= {} if condition == AS_TAKEN else _change(taken, stressed)
        if normal is not None:
            damaged = stressed.truth != normal
            for name, members in (("caught", damaged), ("false_alarms", ~damaged)):
                if members.any():  # As a count out of a count, which shows how little a few images say.
                    row[name] = [int(stressed.alarmed[members].sum()), int(members.sum())]
        table[condition] = row
    return table


def _change(taken: Outcome, stressed: Outcome) -> dict[str, float]:
    """In macro-F1, with its 95% interval. Each resampling draws the same groups for both."""

    def change(weights: np.ndarray | None = None) -> float:
        return macro_f1(stressed, weights) - macro_f1(taken, weights)

    low, high = interval(change, taken.groups)
    return {"change": change(), "change_low": low, "change_high": high}
