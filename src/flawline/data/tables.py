"""The files that stages hand each other."""

from pathlib import Path

import pandas as pd

from flawline.data.regions import labels_of
from flawline.runtime.sheets import save_csv
from flawline.support import atomic


def label_column(head: str) -> str:
    return f"label:{head}"


def class_column(head: str, name: str) -> str:
    """The column that is 1 where a row shows this class."""
    return f"{head}={name}"


def label_columns(frame: pd.DataFrame) -> list[str]:
    return [column for column in frame if column.startswith("label:")]


def has_labels(frame: pd.DataFrame) -> bool:
    return bool((frame[["regions", *label_columns(frame)]] != "").any(axis=None))


def raw_classes(frame: pd.DataFrame, head: str) -> set[str]:
    drawn = {name for regions in frame["regions"] for name in labels_of(regions)}
    return {*frame[label_column(head)], *drawn} - {""}


def save(frame: pd.DataFrame, path: Path) -> None:
    """Parquet, or CSV that is safe in a spreadsheet, by the suffix."""
    if path.suffix == ".parquet":
        with atomic.replacing(path) as draft:
            frame.to_parquet(draft, index=False)
    else:
        save_csv(path, list(frame), frame.to_dict("records"))
