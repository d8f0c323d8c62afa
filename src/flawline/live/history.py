"""What `watch` has stored, read for review and training. Nothing here writes, so a `watch` may be running."""

import functools
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from PIL import Image

from flawline.live.boxes import Box
from flawline.live.corrections import (
    FRAMES,
    NOTE_FORMAT,
    TILES,
    class_folder,
    find_correction_name,
    findings_of,
    name_of,
    picture_of,
)
from flawline.live.events import EventLog, Row
from flawline.live.location import DATABASE
from flawline.live.snapshots import Found
from flawline.runtime.decode import decode
from flawline.support import atomic
from flawline.support.errors import FlawlineError

# Stands in for the row of an old correction's event, once the quota has deleted it.
_FORGOTTEN: Row = {
    "camera": "",
    "time": "",
    "task": None,
    "model": "",
    "scale": 1.0,
    "whole": None,
    "inspected": None,
    "findings": [],
    "correction": "",
}


@dataclass(frozen=True)
class Shot:
    """A stored picture, and where it came from."""

    name: str  # unique and lasting, and fit for a file's name
    event: int
    picture: Path
    camera: str
    time: str  # UTC
    task: str | None  # Flawline 0.2 and 0.3 did not store it
    model: str  # the version
    scale: float  # what brings the picture to the size of the training images
    whole: bool  # False for a strip across a seam, and for 0.2 and 0.3, which kept only the `roi`
    inspected: Box | None  # nothing is known outside it; None for all of the picture
    findings: list[Found]


@dataclass(frozen=True)
class Seen(Shot):
    """An event that still has its picture."""

    kind: str
    label: str
    level: str


@dataclass(frozen=True)
class Correction(Shot):
    """An operator's answer. It speaks for `box` alone, or with None for the whole picture."""

    label: str
    box: Box | None
    answered: str


def read_events(folder: Path, task: str | None = None) -> list[Seen]:
    """Oldest first. With a `task`, those known to be another task's are left out."""
    if not (folder / DATABASE).is_file():
        return []
    seen = []
    with closing(EventLog(folder)) as log:
        for row in log.rows():
            if _is_of(task, row["task"]) and (picture := picture_of(folder, row)) and picture.is_file():
                shot = _shot(row, name_of(row), picture)
                seen.append(Seen(**shot, kind=row["kind"], label=row["label"], level=row["level"]))
    return seen


def read_corrections(folder: Path, task: str | None = None) -> list[Correction]:
    """The answers that stand, oldest first. With a `task`, those known to be another task's are left out."""
    corrections = _read(folder, "*")
    own = [each for each in corrections if _is_of(task, each.task)]
    return sorted(own, key=lambda each: (each.answered, each.event))


def correction_of(folder: Path, event: Row) -> Correction | None:
    name = find_correction_name(folder, event)
    return next(iter(_read(folder, name)), None) if name else None


def _read(folder: Path, names: str) -> list[Correction]:
    tiles = {tile.stem: tile for tile in folder.glob(f"{TILES}/*/{names}.png")}
    corrections = []
    for name, tile in tiles.items():
        frame = folder / FRAMES / f"{name}.jpg"
        if frame.with_suffix(".json").is_file():
            corrections.append(_from_note(frame))
        elif frame.is_file():
            corrections.append(_from_tile(folder, frame, tile))
    return corrections


def _from_note(frame: Path) -> Correction:
    path = frame.with_suffix(".json")
    try:
        note = atomic.read_json(path)
        if note["format"] > NOTE_FORMAT:
            raise FlawlineError(f"{path} has format {note['format']}: upgrade Flawline")
        box = note["box"] and tuple(note["box"])
        return Correction(
            **_shot(note, frame.stem, frame), label=note["label"], box=box, answered=note["answered"]
        )
    except (ValueError, KeyError, TypeError) as error:
        raise FlawlineError(
            f"{path} is damaged. Delete it, and its correction is read from the tile"
        ) from error


def _from_tile(folder: Path, frame: Path, tile: Path) -> Correction:
    """Flawline 0.2 and 0.3 wrote no note: the class is the tile's folder, and the place is where it fits."""
    number, row = int(frame.stem.partition("-")[0]), None
    if (folder / DATABASE).is_file():
        with closing(EventLog(folder)) as log:
            row = log.get(number)
    row = row or _FORGOTTEN | {"id": number}
    # Prefer the class as the log spells it. A folder's name is percent-encoded, and cannot always be decoded
    # back.
    label = row["correction"] or ""
    if class_folder(label) != tile.parent.name:
        label = unquote(tile.parent.name)
    box = _place_of(tile, frame, row["scale"])
    return Correction(**_shot(row, frame.stem, frame), label=label, box=box, answered=row["time"])


@functools.cache
def _place_of(tile_file: Path, frame_file: Path, scale: float) -> Box | None:
    """Where the tile was cut from its frame: the place at which the two differ least."""
    tile, frame = (decode(path, colour=False)[0].image for path in (tile_file, frame_file))
    if tile.size == frame.size:  # a `whole` model's
        return None
    width = min(frame.width, round(tile.width / scale))
    height = min(frame.height, round(tile.height / scale))
    part = np.asarray(tile.resize((width, height), Image.Resampling.BICUBIC), float)
    pixels = np.asarray(frame, float)

    def slide(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The sum of `values` times `weights`, for every place of the weights' corner."""
        sums = np.fft.irfft2(np.fft.rfft2(values) * np.fft.rfft2(weights, values.shape).conj(), values.shape)
        return sums[: frame.height - height + 1, : frame.width - width + 1]

    # The squared difference, less the tile's own sum of squares, which is the same everywhere.
    difference = slide(pixels**2, np.ones_like(part)) - 2 * slide(pixels, part)
    top, left = map(int, np.unravel_index(difference.argmin(), difference.shape))
    return left, top, left + width, top + height


def _shot(row: Row, name: str, picture: Path) -> dict[str, Any]:
    stored = {column: row[column] for column in ("camera", "time", "task", "model", "scale")}
    own = {"name": name, "event": row["id"], "picture": picture}
    inspected = row["inspected"] and tuple(row["inspected"])
    return own | stored | {"whole": bool(row["whole"]), "inspected": inspected, "findings": findings_of(row)}


def _is_of(task: str | None, stored: str | None) -> bool:
    return task is None or stored in (task, None)
