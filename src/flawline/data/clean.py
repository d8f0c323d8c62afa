"""Removing images that would mislead training, each with its reason."""

from collections.abc import Collection

import pandas as pd

from flawline.data.pixels import Pixels
from flawline.data.regions import labels_of
from flawline.data.stopped import stopped_frames
from flawline.data.tables import label_columns
from flawline.support.errors import FlawlineError

_NO_LABEL = "no label"


def clean(manifest: pd.DataFrame, pixels: Pixels, drop: Collection[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows kept, and `path` and `reason` for the others."""
    columns = label_columns(manifest)
    rows = manifest.to_dict("records")
    reasons = [_own_fault(row, columns, pixels, drop) for row in rows]
    copies: dict[tuple[str, ...], list[int]] = {}
    for index, row in enumerate(rows):
        if not reasons[index]:
            copies.setdefault(tuple(page.look for page in pixels.pages[row["digest"]]), []).append(index)
    for first, *others in copies.values():
        if others and _conflict([rows[index] for index in (first, *others)], columns):
            for index in (first, *others):
                twin = rows[others[0] if index == first else first]["path"]
                reasons[index] = f"same picture as {twin}, with conflicting labels"
            continue
        for index in others:
            reasons[index] = f"duplicate of {rows[first]['path']}"
            rows[first] |= {column: rows[index][column] for column in columns if rows[index][column]}
            if rows[index]["regions"] and not rows[first]["regions"]:
                rows[first] |= {"regions": rows[index]["regions"], columns[0]: rows[index][columns[0]]}
    left = [row for row, reason in zip(rows, reasons, strict=True) if not reason]
    stopped = {path: f"nothing has moved since {first}" for path, first in stopped_frames(left, pixels)}
    reasons = [stopped.get(row["path"], reason) for row, reason in zip(rows, reasons, strict=True)]
    frame = pd.DataFrame(rows).assign(reason=reasons)
    frame[columns] = frame[columns].mask(frame[columns].isin(drop), "")
    kept = frame[frame["reason"] == ""].drop(columns=["reason", "fault"]).reset_index(drop=True)
    if kept.empty and _NO_LABEL in reasons:
        raise FlawlineError(
            "No image has a label yet. Run `flawline review` to mark some as sound or damaged, "
            "or set data.good in params.yaml if all are sound."
        )
    if kept.empty:
        raise FlawlineError(
            f"Cleaning left no images. The first one, {rows[0]['path']}, went as: {reasons[0]}."
        )
    return kept, frame.loc[frame["reason"] != "", ["path", "reason"]]


def _own_fault(row: dict, columns: list[str], pixels: Pixels, drop: Collection[str]) -> str:
    if row["fault"]:
        return f"unreadable: {row['fault']}"
    if all(page.blank for page in pixels.pages[row["digest"]]):
        return "blank or black"
    labels = {*labels_of(row["regions"]), *(row[column] for column in columns)} - {""}
    if labels and labels <= set(drop):
        return f"dropped class {', '.join(sorted(labels))}"
    return "" if labels or row["regions"] else _NO_LABEL


def _conflict(rows: list[dict], columns: list[str]) -> bool:
    # An image with regions takes its classes from them. One that is labelled but not marked has its class in
    # the label column.
    located = any(row["regions"] for row in rows)
    drawn = {tuple(labels_of(row["regions"]) or filter(None, [row[columns[0]]])) for row in rows if located}
    labels_by_column = ({row[column] for row in rows} - {""} for column in columns)
    return len(drawn) > 1 or any(len(labels) > 1 for labels in labels_by_column)
