"""The boxes and masks in a label table, which may then have several rows, or several classes, for an image."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from flawline.data import shapes
from flawline.data.class_names import DEFECT, is_normal
from flawline.data.readers.dataset import Entry, add_sample, note_images
from flawline.data.readers.legend import regions_by_legend, values_in
from flawline.data.readers.locate import Locator
from flawline.data.regions import Region, check, colour_code, mask_codes
from flawline.runtime.decode import probe
from flawline.runtime.files import is_image
from flawline.runtime.pairing import MASK_WORD
from flawline.runtime.tables.cells import Table
from flawline.runtime.tables.spelling import MISSING, key
from flawline.support.errors import FlawlineError, some
from flawline.support.threads import spread

# The three ways to give a box. The table below has the column names for each.
_CORNERS = "left, top, right, bottom"
_CORNER_AND_SIZE = "left, top, width, height"
_CENTRE_AND_SIZE = "centre and size"
_BOXES = [
    (
        _CORNERS,
        (
            "xmin|minx|x1|left|xtl",
            "ymin|miny|y1|top|ytl",
            "xmax|maxx|x2|right|xbr",
            "ymax|maxy|y2|bottom|ybr",
        ),
    ),
    (_CORNERS, ("x0", "y0", "x1", "y1")),
    (
        _CENTRE_AND_SIZE,
        ("xc|cx|xcent(er|re)|cent(er|re)x", "yc|cy|ycent(er|re)|cent(er|re)y", "w|width", "h|height"),
    ),
    (_CORNER_AND_SIZE, ("x|xmin|x1|left", "y|ymin|y1|top", "w|width", "h|height")),
]
_ONE_CELL = re.compile(r"b?box(es)?|bounding_?box")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_FILE_WORD = re.compile(r"[ _.-]?(file|path|name|image)s?", re.IGNORECASE)


class Columns(NamedTuple):
    """The table's columns that place defects."""

    masks: list[str]
    box: list[str]  # Four columns, or one that holds four numbers.
    form: str = ""

    @property
    def names(self) -> list[str]:
        return [*self.masks, *self.box]


def mask_columns(table: Table) -> list[str]:
    """Those that are called masks and name pictures."""
    called = [
        index for index, name in enumerate(table.columns) if MASK_WORD.search(name) or "mask" in key(name)
    ]
    return [table.columns[index] for index in called if any(map(is_image, table.cells(index)))]


def find(table: Table, images: Sequence[Path], notes: list[str]) -> Columns:
    """`images` has each row's."""
    columns = _by_name(table)
    if columns.form and _are_crops(table, columns, images):
        notes.append(
            f"The columns {some(columns.box)} span whole images, so they are not read as defects' places."
        )
        return Columns(columns.masks, [])
    return columns


def _are_crops(table: Table, columns: Columns, images: Sequence[Path]) -> bool:
    """Whether the boxes have their images' own size, and so say where each was cut from a larger one."""
    rows = list(zip(zip(*map(table.cells, columns.box), strict=True), table.origins, images, strict=True))
    whole = []
    for cells, origin, image in rows[:: 1 + len(rows) // 20]:
        for box in _numbers(cells, origin, columns):
            left, top, right, bottom = _corners(box, columns.form)
            with contextlib.suppress(FlawlineError):
                whole.append(probe(image).size == (right - left, bottom - top))
    return bool(whole) and all(whole)


def _by_name(table: Table) -> Columns:
    # Drop prefixes, so that bbox_x and "Box X" are both x. Prefixed columns sort last and so win: a bare
    # "width" may be the image's.
    plain = {_plain(name): name for name in sorted(table.columns, key=lambda name: "box" in key(name))}
    masks = mask_columns(table)
    for form, patterns in _BOXES:
        found = [[name for text, name in plain.items() if re.fullmatch(each, text)] for each in patterns]
        if all(found):
            return Columns(masks, [min(names, key=lambda name: len(_plain(name))) for names in found], form)
    return Columns(masks, [name for name in table.columns if _ONE_CELL.fullmatch(key(name))][:1])


def _plain(name: str) -> str:
    return re.sub(r"^b?box|[_.-]", "", key(name))


def entries(
    table: Table,
    columns: Columns,
    rows: list[Entry],
    labels: Sequence[str],
    locator: Locator,
    notes: list[str],
) -> list[Entry]:
    """One entry for each image, from one for each row. `labels` are the cells of the class column."""
    classes = [[name.strip() for name in re.split(r"[,;|]", cell) if name.strip()] for cell in labels]
    # A column of 0 and 1 only says which rows have a defect.
    if {name for names in classes for name in names} == {"0", "1"} and not columns.box:
        classes = [[DEFECT] if names == ["1"] else [] for names in classes]
    defects = [[name for name in names if not is_normal(name)] for names in classes]
    boxes, masks = _boxes(table, columns, notes), _masks(table, columns.masks, defects, locator, notes)
    merged: dict[Path, Entry] = {}
    for row, names, own_boxes, own_masks in zip(rows, classes, boxes, masks, strict=True):
        row.regions = own_masks + [{"label": name} | box for box in own_boxes for name in names or [DEFECT]]
        row.tags = [] if row.regions else names
        add_sample(merged, row)
    partly = [
        entry.path for entry in merged.values() if entry.regions and not all(map(is_normal, entry.tags))
    ]
    note_images(
        notes,
        "Images have a row with a class but no place, beside rows with one",
        partly,
        "That row is not used.",
    )
    return list(merged.values())


def _boxes(table: Table, columns: Columns, notes: list[str]) -> list[list[Region]]:
    if not columns.box:
        return [[] for _ in table.rows]
    cells = zip(*map(table.cells, columns.box), strict=True)
    numbers = [_numbers(own, origin, columns) for own, origin in zip(cells, table.origins, strict=True)]
    every = [box for boxes in numbers for box in boxes]
    form = columns.form
    if not form:
        # If the last two numbers exceed the first two in every row, they are a corner. A width and height would
        # hardly always do so.
        form = _CORNERS if all(c > a and d > b for a, b, c, d in every) else _CORNER_AND_SIZE
        notes.append(
            f"Column '{columns.box[0]}' is read as {form}. If that is wrong, give four columns: xmin, ymin, xmax, ymax."
        )
    unit = max((value for box in every for value in box), default=2) <= 1.1
    found = []
    for boxes, size, origin in zip(numbers, _sizes(table, columns), table.origins, strict=True):
        extent: Region = {"unit": True} if unit else {"size": size} if size else {}
        try:
            found.append([check(shapes.box(_corners(box, form)) | extent) for box in boxes])
        except ValueError as error:
            raise FlawlineError(f"{origin} has an unusable box: {error}.") from error
    return found


def _numbers(cells: Sequence[str], origin: str, columns: Columns) -> list[list[float]]:
    """A row's boxes: none where its cells are empty, 0 or -1."""
    texts = [cell for cell in cells if cell and cell not in MISSING]
    if len(cells) == 1:
        texts = _NUMBER.findall("".join(texts))
    texts = [key(text).replace(",", ".") for text in texts]
    if len(texts) % 4 or not all(map(_NUMBER.fullmatch, texts)):
        raise FlawlineError(f"{origin} needs four numbers in {some(columns.box)}, or none: {some(cells)}.")
    boxes = [[float(text) for text in texts[start : start + 4]] for start in range(0, len(texts), 4)]
    return [box for box in boxes if max(box) > 0]


def _corners(box: list[float], form: str) -> list[float]:
    x, y, across, down = box
    if form == _CENTRE_AND_SIZE:
        return [x - across / 2, y - down / 2, x + across / 2, y + down / 2]
    return box if form == _CORNERS else [x, y, x + across, y + down]


def _sizes(table: Table, columns: Columns) -> list[list[int] | None]:
    """The size of image that each row's box was drawn on, where the table states it."""
    spare = {
        re.sub(r"^(image|img)", "", _plain(name)): name for name in table.columns if name not in columns.box
    }
    if not {"width", "height"} <= spare.keys():
        return [None] * len(table.rows)
    pairs = list(zip(table.cells(spare["width"]), table.cells(spare["height"]), strict=True))
    sizes = [[int(side) for side in pair] if all(map(str.isdecimal, pair)) else None for pair in pairs]
    if columns.form == _CORNERS and _are_spans(table, columns, sizes):
        return [None] * len(table.rows)
    return [size if size and min(size) > 0 else None for size in sizes]


def _are_spans(table: Table, columns: Columns, sizes: list[list[int] | None]) -> bool:
    """Whether every width is that of its row's box."""
    cells = zip(*map(table.cells, columns.box), strict=True)
    for size, own, origin in zip(sizes, cells, table.origins, strict=True):
        for left, _, right, _ in _numbers(own, origin, columns):
            if size and abs(right - left - size[0]) > 1:
                return False
    return True


def _masks(
    table: Table, columns: list[str], defects: list[list[str]], locator: Locator, notes: list[str]
) -> list[list[Region]]:
    if not columns:
        return [[] for _ in table.rows]
    tree = locator.trees[0]
    files = [_mask_files(table, column, locator) for column in columns]
    every = {mask for cells in files for masks in cells for mask in masks}
    by_legend = regions_by_legend(tree, sorted(every), notes)
    # Each mask with the classes that it may show. A column for each class, such as mask_crack, names its own.
    claims: list[list[tuple[Path, list[str]]]] = [[] for _ in table.rows]
    for column, cells in zip(columns, files, strict=True):
        own = _FILE_WORD.sub("", MASK_WORD.sub("", column)).strip(" _.-") if len(columns) > 1 else ""
        for row, masks, names in zip(claims, cells, defects, strict=True):
            names = [own] if own and not own.isdecimal() else names or [DEFECT]
            one_each = len(masks) == len(names)
            row += [(mask, [names[index]] if one_each else names) for index, mask in enumerate(masks)]
    unnamed = [
        (mask, names)
        for mask, names in chain.from_iterable(claims)
        if mask not in by_legend and not tree.is_blank(mask)
    ]
    by_value = _split_by_value(unnamed, notes)

    def regions_of(mask: Path, names: list[str]) -> list[Region]:
        found = by_legend.get(mask) or by_value.get((mask, *names), [])
        return [dict(region) for region in found]  # Copies, since rows may share a mask.

    return [[region for claim in row for region in regions_of(*claim)] for row in claims]


def _mask_files(table: Table, column: str, locator: Locator) -> list[list[Path]]:
    """Each row's files."""
    masks = Locator(locator.trees, masks=True)
    found = []
    for cell, origin in zip(table.cells(column), table.origins, strict=True):
        names = [name.strip() for name in re.split(r"[;|]", cell) if is_image(name.strip())]
        files = [masks.one(name, origin, "", near=table.path.parent) for name in names]
        if None in files:
            raise FlawlineError(f"{origin} names the mask '{names[files.index(None)]}', which was not found.")
        found.append(list(filter(None, files)))
    return found


def _split_by_value(claims: list[tuple[Path, list[str]]], notes: list[str]) -> dict[tuple, list[Region]]:
    """The regions of each mask and its classes. Rows of one class show which value stands for it, as in VisA."""
    regions: dict[tuple, list[Region]] = {
        (mask, *names): [{"label": name, "mask": str(mask)} for name in names] for mask, names in claims
    }
    if all(len(names) == 1 for _, names in claims):
        return regions

    def marks(claim: tuple[Path, list[str]]) -> list[int]:
        return [
            code for code in values_in(mask_codes(str(claim[0]))) if code not in (0, colour_code(0, 0, 0))
        ]

    shown = list(spread(marks, claims))
    meanings = defaultdict(set)
    for (_, names), codes in zip(claims, shown, strict=True):
        for code in codes if len(names) == 1 else ():
            meanings[code].add(names[0])
    known = {code: min(names) for code, names in meanings.items() if len(names) == 1}
    shared = []
    for (mask, names), codes in zip(claims, shown, strict=True):
        if len(names) > 1 and {known.get(code) for code in codes} == set(names):
            regions[mask, *names] = [
                {"label": known[code], "mask": str(mask), "code": code} for code in codes
            ]
        elif len(names) > 1:
            shared.append(mask)
    advice = "Each class gets the whole mask. If its values stand for classes, list them in a _classes.csv."
    note_images(notes, "Masks have several classes", shared, advice)
    return regions
