"""Which of a folder's tables hold its labels, and one table from those of train/, valid/ and test/."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from flawline.data.readers import severstal
from flawline.data.readers.legend_files import is_legend
from flawline.data.readers.locate import Locator
from flawline.data.readers.table import path_column
from flawline.data.readers.tree import subset_of
from flawline.runtime.tables import cells
from flawline.runtime.tables.spelling import key
from flawline.support.errors import FlawlineError, some


def label_table(
    locator: Locator, columns: Sequence[str], side_tables: Iterable[str], notes: list[str]
) -> cells.Table | None:
    tree, side = locator.trees[0], set(map(os.path.abspath, side_tables))
    files = [file for file in tree.ending(*cells.TABLE_SUFFIXES) if os.path.abspath(file) not in side]
    # Kaggle's sample submission has made-up labels.
    files = [file for file in files if file.stem != "sample_submission" and not is_legend(file)]
    files = [file for file in files if file.parent == tree.root] or files
    if len(files) <= 1:
        return cells.load(files[0], columns) if files else None
    tables = [table for file in files if (table := _naming_images(file, columns, locator))]
    if not tables:
        notes.append(f"These tables are unreadable or name no images: {some(files, 3)}.")
        return None
    subsets = [subset_of([file.stem]) or tree.subset(file) for file in files]
    headers = {tuple(map(key, table.columns)) for table in tables}
    parts_of_one = len(tables) == len(files) == len(set(subsets) - {""}) and len(headers) == 1
    if not parts_of_one or severstal.matches(tables[0]):
        raise FlawlineError(f"{tree.root} holds several tables. Give the path of one: {some(files)}.")
    return _joined(tables, subsets, locator)


def _naming_images(file: Path, columns: Sequence[str], locator: Locator) -> cells.Table | None:
    try:
        table = cells.load(file, columns)
        return table if severstal.matches(table) or path_column(table, locator) >= 0 else None
    except FlawlineError:
        return None


def _joined(tables: list[cells.Table], subsets: list[str], locator: Locator) -> cells.Table:
    """Names are resolved first, since train/ and test/ may both hold a 1.jpg."""
    tree, rows, origins = locator.trees[0], [], []
    for table, subset in zip(tables, subsets, strict=True):
        column = path_column(table, locator)
        own = [origin.replace(table.path.name, tree.name(table.path), 1) for origin in table.origins]
        paths = locator.find(table.cells(column), own, subset, near=table.path.parent)
        for row, path in zip(table.rows, paths, strict=True):
            name = os.path.relpath(path, tree.root) if row[column] else ""
            rows.append([*row[:column], name, *row[column + 1 :], subset])
        origins += own
    return cells.Table(tree.root, [*tables[0].columns, "subset"], rows, origins)
