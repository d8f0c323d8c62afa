"""CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from flawline.support import atomic

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def as_text(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) and not _NUMBER.fullmatch(value):
        return "'" + value
    return value


def write_csv(stream: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(as_text, columns))
    writer.writerows([as_text(row.get(column)) for column in columns] for row in rows)


def save_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    with (
        atomic.replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="replace", newline="") as stream,
    ):
        write_csv(stream, columns, rows)
