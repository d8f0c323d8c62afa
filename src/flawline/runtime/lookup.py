"""What a user's table says about the files given to `flawline predict`."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from flawline.runtime.files import is_image
from flawline.runtime.names import Finder
from flawline.runtime.tables import cells, spelling
from flawline.support.errors import FlawlineError, some


def groups(table: Path | None, name: str, files: Sequence[Path]) -> list[str]:
    return spelling.categories(*_column(table, name, files), name, [])


def magnifications(table: Path | None, given: str | None, files: Sequence[Path]) -> list[float]:
    """`given` is one magnification for all, or a column of the table. NaN is unknown."""
    if not given:
        return [math.nan] * len(files)
    [value] = spelling.magnifications([given], ["--magnification"], "magnification", [])
    if not math.isnan(value):
        return [value] * len(files)
    if given[0].isdigit() and not table:
        raise FlawlineError(f"{given!r} is not a magnification. Write it like 1964 or 1964x.")
    texts, origins = _column(table, given, files)
    values = spelling.magnifications(texts, origins, given, [])
    for value, text, origin in zip(values, texts, origins, strict=True):
        if math.isnan(value) and text and text not in spelling.MISSING:
            raise FlawlineError(f"{origin}: {text!r} is not a magnification. Write it like 1964 or 1964x.")
    return values


def _column(path: Path | None, name: str, files: Sequence[Path]) -> tuple[list[str], list[str]]:
    """Each file's cell and its origin, from the row that fits the file most exactly."""
    if path is None:
        raise FlawlineError(f"To read the column {name!r}, give a table with --table.")
    table = cells.load(path, [name])
    absolute = [Path(os.path.abspath(file)) for file in files]
    finder = Finder([Path(os.path.commonpath([file.parent for file in absolute]))], lambda _: absolute)
    # For each file, the cells of the rows that give its very path, and of those that only fit it.
    exact: dict[str, dict[str, str]] = defaultdict(dict)
    fitting: dict[str, dict[str, str]] = defaultdict(dict)
    for image, cell, origin in zip(_images(table), table.cells(name), table.origins, strict=True):
        as_path = os.path.abspath(path.parent / image.replace("\\", "/"))
        for file in map(os.path.abspath, finder.matches(image)):
            fitting[file].setdefault(cell, origin)
        exact[as_path].setdefault(cell, origin)
    found = [exact[str(file)] or fitting[str(file)] for file in absolute]
    if unclear := [file for file, own in zip(files, found, strict=True) if len(own) != 1]:
        raise FlawlineError(f"{path} has no row, or rows that disagree, for {some(unclear)}.")
    return [min(own) for own in found], [min(own.values()) for own in found]


def _images(table: cells.Table) -> list[str]:
    """The column that is called `path` or, failing that, holds images' names or is named for them."""
    if table.has("path"):
        return table.cells("path")
    columns = [index for index, cell in enumerate(table.rows[0]) if is_image(cell)]
    columns += [i for i, name in enumerate(table.columns) if cells.PATH_COLUMN.fullmatch(spelling.key(name))]
    return table.cells(columns[0] if columns else "path")
