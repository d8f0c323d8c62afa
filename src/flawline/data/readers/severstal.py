"""Kaggle's Severstal steel data, with run-length masks in either of its CSV layouts."""

import re
from pathlib import Path

from flawline.data.readers.dataset import Dataset, Entry, add_sample, annotated
from flawline.data.readers.locate import Locator
from flawline.data.readers.table import unlisted
from flawline.runtime.tables.cells import Table
from flawline.support.errors import FlawlineError

COLUMNS = ("ImageId", "ClassId", "ImageId_ClassId", "EncodedPixels")
_NUMBERS = re.compile(r"[0-9 ]+")


def matches(table: Table) -> bool:
    return table.has("EncodedPixels")


def read(table: Table, locator: Locator) -> Dataset:
    names, classes = _ids(table)
    paths = locator.find(names, table.origins, "train", near=table.path.parent / "train_images")
    samples: dict[Path, Entry] = {}
    for path, label, runs, origin in zip(
        paths, classes, table.cells("EncodedPixels"), table.origins, strict=True
    ):
        if marked := runs not in ("", "-1", "nan", "NaN", "NA"):
            _check(label, runs, origin)
        add_sample(samples, Entry(path, origin, regions=[{"label": label, "runs": runs}] if marked else []))
    clean = [Entry(path, path.name, regions=[]) for path in unlisted(paths)]
    notes = (
        [f"Strips with no row in {table.path.name} have no defect ({len(clean):,} in all)."] if clean else []
    )
    return annotated("severstal", sorted([*samples.values(), *clean], key=lambda sample: sample.path), notes)


def _ids(table: Table) -> tuple[list[str], list[str]]:
    if not table.has("ImageId_ClassId"):
        names, classes = table.cells("ImageId"), table.cells("ClassId")
    else:
        pairs = [cell.rpartition("_") for cell in table.cells("ImageId_ClassId")]
        names, classes = [pair[0] for pair in pairs], [pair[2] for pair in pairs]
    if "" in names:
        raise FlawlineError(f"{table.origins[names.index('')]} names no image.")
    return names, classes


def _check(label: str, runs: str, origin: str) -> None:
    if not label:
        raise FlawlineError(f"{origin} has a mask but no class.")
    if not _NUMBERS.fullmatch(runs) or runs.count(" ") % 2 == 0:
        raise FlawlineError(
            f"{origin}: EncodedPixels must be pairs of whole numbers, a start and a length. "
            "A spreadsheet may have cut the cell short: use the original file."
        )
