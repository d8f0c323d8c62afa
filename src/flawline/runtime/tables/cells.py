"""CSV, TSV, xlsx and Parquet files as a header and rows of tidy text."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from flawline.runtime.files import is_image
from flawline.runtime.tables.spelling import key, tidy
from flawline.runtime.tables.text import check_bytes, read_text
from flawline.support.errors import FlawlineError, some
from flawline.support.limits import MAX_CELLS, MAX_COLUMNS, MAX_LABEL_BYTES, MAX_ROWS

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".parquet", ".pq")
PATH_COLUMN = re.compile(r"((image|img|file|photo|picture|micrograph)s?[_.-]?)+(path|name|id)?|(rel)?path")
_TOP = 50  # rows searched for the header

Row = tuple[int, list[str]]  # its number in a spreadsheet, and its cells


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    rows: list[list[str]]  # each as long as `columns`
    origins: list[str]

    def has(self, name: str) -> bool:
        return key(name) in map(key, self.columns)

    def index(self, name: str) -> int:
        found = [index for index, column in enumerate(self.columns) if key(column) == key(name)]
        if len(found) == 1:
            return found[0]
        problem = f"{len(found)} columns called" if found else "no column"
        columns = some(filter(None, self.columns), 30)
        raise FlawlineError(f"{self.path} has {problem} '{name}'. Its columns are: {columns}.")

    def cells(self, column: int | str) -> list[str]:
        index = self.index(column) if isinstance(column, str) else column
        return [row[index] for row in self.rows]


def load(path: Path, expected: Sequence[str] = ()) -> Table:
    """The table in a file. `expected` column names help to tell the header from titles above it."""
    names = {key(name) for name in expected}
    sheets = [rows for rows in _sheets(path) if rows]
    if not sheets:
        raise FlawlineError(f"{path} is empty.")
    rows = max(sheets, key=lambda rows: max(_known(cells, names) for _, cells in rows[:_TOP]))
    start = _header(rows[:_TOP], names)
    number, header = rows[start]
    _check_separated(path, rows[:_TOP])
    if any(map(is_image, header)):
        raise FlawlineError(
            f"{path} has no header: row {number} names an image. Add a row of column names above it."
        )
    body = [row for row in rows[start + 1 :] if row[1] != header]  # joined files repeat their header
    if body and key(body[-1][1][0]) in ("total", "total:", "grandtotal", "sum"):
        body.pop()
    if not body:
        raise FlawlineError(f"{path} has no rows below its header.")
    _check_shape(path, len(body), len(header))
    return Table(
        path,
        header,
        [_fit(path, row, len(header)) for row in body],
        [f"{path.name} row {n}" for n, _ in body],
    )


def _check_separated(path: Path, top: Sequence[Row]) -> None:
    """Names and classes may hold spaces themselves, so spaces cannot separate columns."""
    whole = [cells[0] for _, cells in top if len(cells) == 1 and " " in cells[0]]
    spaced = [text for text in whole if not is_image(text) or is_image(text.split()[0])]
    if 2 * len(spaced) > len(top) > 1:
        headless = any(map(is_image, top[0][1][0].split()))
        raise FlawlineError(
            f"{path} has spaces between its columns, as in '{spaced[-1][:60]}'. Separate them with commas or tabs."
            + " It has no header either: add a row of column names." * headless
        )


def _known(cells: Sequence[str], names: set[str]) -> int:
    return sum(name in names or bool(PATH_COLUMN.fullmatch(name)) for name in set(map(key, cells)))


def _header(top: Sequence[Row], names: set[str]) -> int:
    """Of the rows above the first image's name, the one with most known names, then most cells."""
    named = (index for index, (_, cells) in enumerate(top) if len(cells) > 1 and any(map(is_image, cells)))
    end = max(next(named, len(top)), 1)
    return max(range(end), key=lambda index: (_known(top[index][1], names), len(top[index][1])))


def _fit(path: Path, row: Row, width: int) -> list[str]:
    number, cells = row
    if len(cells) > width:
        raise FlawlineError(
            f"{path} row {number} has a value, '{cells[-1][:40]}', beyond the last column. "
            "Name its column, or put quotes round values that hold the separator."
        )
    return cells + [""] * (width - len(cells))


def _check_shape(path: Path, rows: int, columns: int, cells: int | None = None) -> None:
    cells = rows * columns if cells is None else cells
    sizes = {"rows": (rows, MAX_ROWS), "columns": (columns, MAX_COLUMNS), "cells": (cells, MAX_CELLS)}
    for what, (size, limit) in sizes.items():
        if size > limit:
            raise FlawlineError(f"{path} is over the limit of {limit:,} {what}.")


def _filled(path: Path, rows: Iterable[Sequence[Any]]) -> list[Row]:
    """The rows that are not empty, without their empty last cells."""
    kept: list[Row] = []
    total = 0
    for number, row in enumerate(rows, 1):
        total += len(row)
        cells = ["" if cell is None else tidy(str(cell)) for cell in row] if total <= MAX_CELLS else []
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            kept.append((number, cells))
        if len(kept) > MAX_ROWS or len(cells) > MAX_COLUMNS or total > MAX_CELLS:
            _check_shape(path, len(kept) - 1, len(cells), total)
    return kept


def _sheets(path: Path) -> list[list[Row]]:
    suffix = path.suffix.lower()
    try:
        if suffix in (".xlsx", ".xlsm"):
            return _workbook(path)
        return [_filled(path, _parquet(path) if suffix in (".parquet", ".pq") else _delimited(path))]
    except (FlawlineError, ModuleNotFoundError):  # A line-side install reads text tables only.
        raise
    except Exception as error:  # openpyxl and Arrow raise many types on a damaged file
        raise FlawlineError(f"Cannot read {path} as a {suffix} file: {error}") from error


def _delimited(path: Path) -> Iterator[list[str]]:
    text = read_text(path)
    if text.count("\n") > 2 * MAX_ROWS:  # refuses at once, with room for an empty line after each row
        _check_shape(path, text.count("\n"), 1)
    csv.field_size_limit(MAX_LABEL_BYTES)  # one run-length mask can pass the default of 128 kB
    head = text[:1_000_000]
    delimiter = max("\t;,|", key=lambda delimiter: _regularity(head, delimiter))
    number = 0
    try:
        for row in csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True):
            number += 1
            yield row
    except csv.Error as error:
        raise FlawlineError(f"{path} row {number + 1} has a stray or unclosed quote ({error}).") from error


def _regularity(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows this delimiter splits, and how many of them it splits alike."""
    rows = islice(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 200)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return widths.total(), max(widths.values(), default=0)


def _parquet(path: Path) -> Iterator[Sequence[Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        textless = (pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary)
        names = [field.name for field in file.schema_arrow if not any(test(field.type) for test in textless)]
        _check_shape(path, file.metadata.num_rows, len(names))
        yield names
        for batch in file.iter_batches(columns=names):
            yield from zip(*(column.cast(pa.string()).to_pylist() for column in batch.columns), strict=True)


def _workbook(path: Path) -> list[list[Row]]:
    import openpyxl

    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):  # warns of styles it drops
        check_bytes(path, sum(member.file_size for member in zipfile.ZipFile(stream).infolist()))
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        return [_worksheet(path, sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _worksheet(path: Path, sheet: Any) -> list[Row]:
    from openpyxl.utils import range_boundaries

    sheet.reset_dimensions()  # some writers declare a wrong size
    rows = dict(_filled(path, sheet.iter_rows(values_only=True)))
    # A cell merged down several rows holds for them all. Read-only mode has no public list of merges.
    for area in re.findall(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', sheet._get_source().read()):
        left, top, _, bottom = range_boundaries(area.decode())
        value = rows.get(top, [])[left - 1 : left]
        for cells in filter(None, map(rows.get, range(top + 1, bottom + 1) if value else ())):
            cells += [""] * (left - len(cells))
            cells[left - 1] = value[0]
    return list(rows.items())
