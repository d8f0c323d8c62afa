"""A model's raw answers for images that it never saw. Training saves these, and evaluation reads nothing else of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flawline.runtime.decision import Places
from flawline.support import atomic

# The parts of a fold's record. A unit is what the model learns from: a tile or, for a detector, an image.
IMAGES, UNITS = "images", "units"
VALIDATION_IMAGES, VALIDATION_UNITS = "validation images", "validation units"
# Some marked training images, where validation has none: they show how strong a defect looks.
TAUGHT = "taught"
# A detector's sound test and validation images, each with a defect drawn on it.
MADE, VALIDATION_MADE = "made", "validation made"
STRESS = "stress: "  # followed by the condition's name
AS_TAKEN, BLUR, DIM_LIGHT, COMPRESSED = "as taken", "blur", "a quarter of the light", "JPEG quality 50"
DIM = 0.25  # The share of the light in DIM_LIGHT.


@dataclass(frozen=True)
class Scored:
    """One image or tile."""

    row: int  # Its image's row in `Prepared.images`.
    group: str
    truth: list[int]  # For each head, its worst class; -1 if unknown.
    pages: list[list[Places]]  # [head][page]
    distance: float  # From the training images.
    support: list[np.ndarray]  # For each head, `heat.support_of` the first page. Test images only.


Record = dict[str, list[Scored]]


def save_record(record: Record, path: Path) -> None:
    rows = [{"part": part} | _to_row(scored) for part, every in record.items() for scored in every]
    with atomic.replacing(path) as draft:
        pq.write_table(pa.Table.from_pylist(rows), draft, compression="zstd")


def load_record(path: Path) -> Record:
    record: Record = {}
    for row in pq.read_table(path).to_pylist():
        record.setdefault(row["part"], []).append(_from_row(row))
    return record


def _to_row(scored: Scored) -> dict[str, Any]:
    def pack(page: Places) -> dict[str, Any]:
        return _pack(page.logits, "float32") | {"extent": page.extent}

    return vars(scored) | {
        "pages": [list(map(pack, pages)) for pages in scored.pages],
        "support": [_pack(each, "float16") for each in scored.support],
    }


def _from_row(row: dict[str, Any]) -> Scored:
    def unpack(page: dict[str, Any]) -> Places:
        return Places(_unpack(page, "float32"), page["extent"])

    pages = [list(map(unpack, pages)) for pages in row["pages"]]
    support = [_unpack(each, "float16") for each in row["support"]]
    return Scored(row["row"], row["group"], row["truth"], pages, row["distance"], support)


def _pack(values: np.ndarray, dtype: str) -> dict[str, Any]:
    return {"shape": values.shape, "bytes": values.astype(dtype).tobytes()}


def _unpack(packed: dict[str, Any], dtype: str) -> np.ndarray:
    return np.frombuffer(packed["bytes"], dtype).reshape(packed["shape"])
