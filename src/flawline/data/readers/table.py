"""A label table: one row per image with any number of label columns, or rows with boxes or masks."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from flawline.data.readers import table_regions
from flawline.data.readers.dataset import Dataset, Entry, annotated, frame_of, note_images
from flawline.data.readers.locate import Locator
from flawline.data.readers.tree import subset_of
from flawline.runtime.files import is_image, list_images
from flawline.runtime.tables.cells import PATH_COLUMN, Table
from flawline.runtime.tables.spelling import categories, key
from flawline.support.errors import FlawlineError, some

_GROUP = r"group|scene|specimen|sample|belt|coil|lot|batch|video|source|camera|session"
_SPLIT = r"split|subset|set|partition"
_OTHER = (
    r"(k|cv)?[_-]?fold|id|index|no\.?|number|#|unnamed:\d+|__index_level_\d+__|mag(nification)?|width|height"
    r"|date|timestamp|(created|updated)_at|lead_time|notes?|comments?|remarks?|annotator|operator|url|mask"
    r"|annotation_id|[xy]_?(min|max)|(image|img)_?(width|height)"
)
_GROUP_COLUMN = re.compile(rf"({_GROUP})s?[_-]?(id|no|name|number)?")
_CLASS_COLUMN = re.compile(r"(defect|damage|label|class|category|type|kind|name|[_-]|e?s|id)+")
_NOT_A_LABEL = re.compile(rf"{_GROUP_COLUMN.pattern}|{PATH_COLUMN.pattern}|{_SPLIT}|{_OTHER}")


ONE_HOT = "label"  # The target that columns of 0 and 1 make together.


class NoImagesError(FlawlineError):
    """The table is about something else."""


def read(table: Table, locator: Locator, targets: Sequence[str], roles: Mapping[str, str]) -> Dataset:
    """`roles` holds the columns that the caller will take groups, folds and magnifications from."""
    notes: list[str] = []
    remarks: list[str] = []  # They follow the notes about the labels.
    column = path_column(table, locator, ignore=targets)
    _check_first_row(table, column, locator)
    paths = image_paths(table, column, locator)
    placing = table_regions.find(table, paths, remarks)
    taken = [table.columns[column], *roles.values(), *placing.names]
    samples = list(map(Entry, paths, table.origins, _subsets(table)))
    groups = [name for name in table.columns if _GROUP_COLUMN.fullmatch(key(name))]
    if groups and "group" not in roles:
        remarks.append(f"If column '{groups[0]}' tells which images belong together, name it with --group.")
    note_images(remarks, f"Images with no row in {table.path.name} are left out", unlisted(paths))
    if placing.names and len(targets) <= 1:
        head = targets[0] if targets else _class_column(table, taken, notes)
        named = head != ONE_HOT or table.has(head)
        labels = categories(table.cells(head), table.origins, head, notes) if named else [""] * len(samples)
        entries = table_regions.entries(table, placing, samples, labels, locator, notes)
        found = annotated("table", entries, notes)
        frame = found.frame.rename(columns={"label:label": f"label:{head}"})
        return replace(found, frame=frame, heads=[head], notes=notes + remarks)
    if placing.names:
        remarks.append(f"With several targets, the columns {some(placing.names)} are not used.")
    frame = frame_of(samples, notes)
    heads = list({key(target): target for target in targets}.values())
    if not table.has(ONE_HOT) and list(map(key, heads)) in ([], [ONE_HOT]):
        table = _from_one_hot(table, _candidates(table, taken), notes)
    heads = heads or _likely_targets(table, taken, notes)
    for head in heads:
        frame[f"label:{head}"] = labels = categories(table.cells(head), table.origins, head, notes)
        if not any(labels):
            raise FlawlineError(f"Column '{head}' of {table.path} is empty.")
        if any(label.startswith('[{"') for label in labels):
            raise FlawlineError(
                f"Column '{head}' of {table.path} holds Label Studio's shapes. Export as JSON."
            )
    kinds = frame.drop_duplicates(["path", *(f"label:{head}" for head in heads)])
    kinds = kinds[(kinds.filter(like="label:") != "").all(axis=1)]
    advice = "Cleaning will remove them. An image can have several classes only with a box or mask for each."
    note_images(
        remarks, "Images have rows that disagree", kinds["path"][kinds["path"].duplicated()].unique(), advice
    )
    return Dataset("table", frame, heads, notes + remarks)


def _check_first_row(table: Table, column: int, locator: Locator) -> None:
    """Images that are named without their extension hide a missing header from `cells.load`."""
    name = table.columns[column]
    if name and not PATH_COLUMN.fullmatch(key(name)) and locator.matches(name):
        raise FlawlineError(
            f"{table.path} has no header: '{name}' names an image. Add a row of column names."
        )


def _class_column(table: Table, taken: Sequence[str], notes: list[str]) -> str:
    """Which column has the classes of a table's boxes or masks. ONE_HOT if there is none."""
    spare = _candidates(table, taken)
    likely = [name for name in spare if _CLASS_COLUMN.fullmatch(key(name))] or spare
    if not likely:
        return ONE_HOT
    # Between class_id and class_name, or between label and type, take the column with the most distinct words.
    best = max(likely, key=lambda name: len({cell for cell in table.cells(name) if not cell.isdecimal()}))
    if len(likely) > 1 and not _CLASS_COLUMN.fullmatch(key(best)):
        raise FlawlineError(
            f"Name the column of {table.path} that has the classes, with --target: {some(likely)}."
        )
    notes.append(f"The classes are those in column '{best}'. Name another with --target.")
    return best


def path_column(table: Table, locator: Locator, ignore: Sequence[str] = ()) -> int:
    """The column that names images: by extension if any has them, else by matching the files."""
    rows = table.rows[:: max(1, len(table.rows) // 50)]
    ignore = [*ignore, *table_regions.mask_columns(table)]
    spare = [i for i, name in enumerate(table.columns) if key(name) not in map(key, ignore)]
    columns = {i: [row[i] for row in rows if row[i]] for i in spare}
    named = [i for i, cells in columns.items() if 2 * sum(map(is_image, cells)) > len(cells)]
    found = {i: sum(bool(locator.matches(cell)) for cell in set(columns[i])) for i in named or columns}
    if not named:  # bare numbers must do better than chance
        found = {i: count for i, count in found.items() if 2 * count >= len(rows)}
    known = {i for i in found if PATH_COLUMN.fullmatch(key(table.columns[i]))}
    # Row numbers and class numbers can match files such as 1.jpg by chance, so a column's name comes first.
    ranked = sorted(((i in known, bool(table.columns[i]), n), i) for i, n in found.items() if n)
    if not ranked:
        raise NoImagesError(_no_images(table, locator, [cell for i in named for cell in columns[i]]))
    best = [i for rank, i in ranked if rank == ranked[-1][0]]
    if len(best) > 1 and not named:
        raise FlawlineError(
            f"Columns {some(table.columns[i] for i in best)} of {table.path} all match images' names. "
            "Call the right one 'path'."
        )
    return best[0]


def image_paths(table: Table, column: int, locator: Locator) -> list[Path]:
    names = table.cells(column)
    if "" in names:
        raise FlawlineError(f"{table.origins[names.index('')]} has no image in '{table.columns[column]}'.")
    return locator.find(names, table.origins, subset_of([table.path.stem]))


def unlisted(paths: Sequence[Path]) -> list[Path]:
    """Other images in the folders of these."""
    listed, folders = set(paths), {path.parent for path in paths}
    tops = sorted(
        folder for folder in folders if folders.isdisjoint(folder.parents) and os.path.isdir(folder)
    )
    return [file for file in list_images(tops).images if file.parent in folders and file not in listed]


def _no_images(table: Table, locator: Locator, names: Sequence[str]) -> str:
    where = " or ".join(str(tree.root) for tree in locator.trees)
    if names:
        return f"The images that {table.path} names, such as '{names[0]}', are not under {where}."
    return f"No column of {table.path} names images under {where}. Its columns are: {some(table.columns)}."


def _subsets(table: Table) -> list[str]:
    for index, name in enumerate(table.columns):
        if re.fullmatch(_SPLIT, key(name)):
            return [subset_of([cell]) for cell in table.cells(index)]
    return [""] * len(table.rows)


def _spare(table: Table, taken: Sequence[str]) -> list[str]:
    return [name for name in table.columns if name and key(name) not in map(key, taken)]


def _candidates(table: Table, taken: Sequence[str]) -> list[str]:
    return [name for name in _spare(table, taken) if not _NOT_A_LABEL.fullmatch(key(name))]


def _from_one_hot(table: Table, classes: list[str], notes: list[str]) -> Table:
    """Where each row has a 1 in exactly one of these columns, as from Roboflow, they become one column."""
    marks = list(zip(*map(table.cells, classes), strict=True))
    if len(classes) < 2 or any(row.count("1") != 1 or row.count("0") != len(row) - 1 for row in marks):
        return table
    notes.append(f"Each row has a 1 in one of {some(classes)}, so these are the classes of '{ONE_HOT}'.")
    labels = ["" if key(name) == "unlabeled" else name for name in classes]
    kept = [index for index, name in enumerate(table.columns) if name not in classes]
    rows = [
        [*(row[index] for index in kept), labels[own.index("1")]]
        for row, own in zip(table.rows, marks, strict=True)
    ]
    return replace(table, columns=[*(table.columns[index] for index in kept), ONE_HOT], rows=rows)


def _likely_targets(table: Table, taken: Sequence[str], notes: list[str]) -> list[str]:
    spare, named = _spare(table, taken), _candidates(table, taken)
    heads = named if len(named) == 1 else [name for name in named if _repeats(table.cells(name))]
    if not heads:
        raise FlawlineError(f"Name a target: no column of {table.path} looks like labels ({some(spare)}).")
    rest = some(name for name in spare if name not in heads)
    notes.append(
        f"No target was named, so these columns are labels: {', '.join(heads)}."
        + (f" These are not: {rest}." if rest else "")
    )
    return heads


def _repeats(cells: Sequence[str]) -> bool:
    """Whether a column holds a few values many times, as labels do and ids and measurements do not."""
    filled = [key(cell) for cell in cells if cell]
    return 2 <= len(set(filled)) <= min(100, max(2, len(filled) // 2))
