"""Groups, folds and magnifications, from a column of the label table or from a table of their own."""

import os
from pathlib import Path

from flawline.data.readers.dataset import Dataset, note_images
from flawline.data.readers.folder_roles import FOLDER
from flawline.data.readers.locate import Locator
from flawline.data.readers.table import image_paths, path_column
from flawline.runtime.tables import cells
from flawline.runtime.tables.spelling import categories, magnifications
from flawline.support.errors import FlawlineError, some


def attach(dataset: Dataset, role: str, name: str, table: cells.Table | None, locator: Locator) -> None:
    """Fill the frame's `role` column from the column, or the side table, called `name`."""
    if name == FOLDER and not (table and table.has(name)):
        dataset.frame[role] = [_folder_name(Path(path), locator) for path in dataset.frame["path"]]
        return
    if table and (table.has(name) or not os.path.isfile(name)):
        values, origins = table.cells(name), table.origins
        if len(values) != len(dataset.frame):  # An image has a row for each of its regions, or none.
            values, origins = _by_image(dataset, role, table, name, locator)
    elif os.path.isfile(name):
        name, values, origins = _from_side_table(dataset, role, Path(name), locator)
    else:
        raise FlawlineError(
            f"The {role} '{name}' is not a file, and the {dataset.format} layout has no columns. "
            f"Give '{FOLDER}', or the path of a table with two columns: each image's path and its {role}."
        )
    parse = magnifications if role == "magnification" else categories
    dataset.frame[role] = parse(values, origins, name, dataset.notes)


def _folder_name(image: Path, locator: Locator) -> str:
    """The whole path below the data's folder, since day1/left and day2/left are two folders."""
    return Path(os.path.relpath(image.parent, locator.trees[0].root)).as_posix()


def _from_side_table(
    dataset: Dataset, role: str, path: Path, locator: Locator
) -> tuple[str, list[str], list[str]]:
    """The column's name, and a value and origin for each of the data set's rows."""
    table = cells.load(path, [role])
    names = path_column(table, locator)
    others = [name for index, name in enumerate(table.columns) if name and index != names]
    if len(others) != 1 and not table.has(role):
        raise FlawlineError(
            f"{path} needs one column beside the paths, or one called '{role}': {some(others)}."
        )
    column = role if table.has(role) else others[0]
    return column, *_by_image(dataset, role, table, column, locator)


def _by_image(
    dataset: Dataset, role: str, table: cells.Table, column: str, locator: Locator
) -> tuple[list[str], list[str]]:
    names = path_column(table, locator)
    rows: dict[str, tuple[str, str]] = {}
    for file, *row in zip(
        image_paths(table, names, locator), table.cells(column), table.origins, strict=True
    ):
        value, origin = rows.setdefault(os.path.abspath(file), (row[0], row[1]))
        if value != row[0]:
            raise FlawlineError(f"{origin} and {row[1]} give {file} different values.")
    found = {file: rows.get(os.path.abspath(file), ("", "")) for file in dataset.frame["path"]}
    absent = [file for file, (_, origin) in found.items() if not origin]
    note_images(dataset.notes, f"Images with no row in {table.path.name} have no {role}", absent)
    values, origins = zip(*(found[file] for file in dataset.frame["path"]), strict=True)
    return list(values), list(origins)
