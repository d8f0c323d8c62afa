"""An operator's "this was wrong": saved as the frame, a note of the answer and a tile, or undone."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from flawline.live import boxes
from flawline.live.boxes import Box
from flawline.live.events import EventLog, Row, now
from flawline.live.levels import gives_places, main_head
from flawline.live.snapshots import Found
from flawline.runtime.decode import decode
from flawline.support import atomic
from flawline.support.errors import FlawlineError

if TYPE_CHECKING:
    from flawline.runtime.spec import Spec

TILES, FRAMES = "corrections", "corrected-frames"  # folders beside the log, which the quota leaves alone
NOTE_FORMAT = 1
# The note repeats these columns of its event, whose row the quota may delete.
_NOTED = ("id", "camera", "time", "task", "model", "scale", "whole", "inspected")


def name_of(event: Row) -> str:
    """The event's number, and a tail that keeps it unique when several logs are pooled."""
    return f"{event['id']}-{hashlib.sha256(event['time'].encode()).hexdigest()[:8]}"


def picture_of(folder: Path, event: Row) -> Path | None:
    """The event's snapshot or, once the quota has taken that, the copy that its correction keeps."""
    if event["snapshot"]:
        return folder / event["snapshot"]
    name = find_correction_name(folder, event)
    return folder / FRAMES / f"{name}.jpg" if name else None


def find_correction_name(directory: Path, event: Row) -> str | None:
    """The file stem of the event's correction. The ID alone is ambiguous: a new log restarts IDs at 1."""
    if not event["correction"]:
        return None
    if (directory / FRAMES / f"{name_of(event)}.jpg").is_file():
        return name_of(event)
    # Releases 0.2 and 0.3 named a correction after its image's hash, and wrote no note.
    frames = directory.glob(f"{FRAMES}/{event['id']}-*.jpg")
    return next((frame.stem for frame in frames if not frame.with_suffix(".json").exists()), None)


def read_is_normal(frame: Path) -> bool | None:
    """Whether the correction of `frame` names its model's normal class. None for notes up to release 0.4.1."""
    note = frame.with_suffix(".json")
    return atomic.read_json(note).get("is_normal") if note.exists() else None


def box_of(event: Row) -> Box | None:
    """The box round the event's defect, in the pixels of its picture."""
    if event["x"] is None or event["snapshot_x"] is None:
        return None
    in_frame = event["left"], event["top"], event["right"], event["bottom"]
    return boxes.shift(in_frame, event["snapshot_x"] - event["x"], event["snapshot_y"] - event["y"])


def findings_of(event: Row) -> list[Found]:
    """All that the model found in the event's picture."""
    if (stored := event["findings"]) is not None:
        return [Found(label, confidence, tuple(box), score) for label, confidence, box, score in stored]
    # Before format 3, a log kept only the finding that alarmed, and not its score.
    box = box_of(event)
    return [Found(event["label"], event["confidence"], box, event["confidence"])] if box else []


def correct(log: EventLog, spec: "Spec", number: int, label: str, box: Box | None) -> Path:
    """Say what `box`, or with None the whole picture, really shows, in place of any earlier answer.

    Returns the tile's file.
    """
    check_answer(spec, label, box)
    event = log.get(number)
    if not event or not (picture := picture_of(log.folder, event)):
        raise FlawlineError(f"The picture of event {number} is not kept")
    image = decode(picture, colour=spec.geometry.colour)[0].image
    if box and not (box := boxes.common(box, (0, 0, *image.size))):
        raise FlawlineError("The marked place lies outside the picture")

    name, earlier_name = name_of(event), find_correction_name(log.folder, event)
    tile = log.folder / TILES / class_folder(label) / f"{name}.png"
    frame, note = (log.folder / FRAMES / f"{name}{suffix}" for suffix in (".jpg", ".json"))
    answer: dict[str, Any] = {column: event[column] for column in _NOTED}
    answer["findings"] = findings_of(event)
    answer |= {"format": NOTE_FORMAT, "label": label, "box": box, "answered": now()}
    answer["is_normal"] = label == main_head(spec).normal  # `labels.normal` may be renamed later.
    sample = _tile(image, spec, event, box)
    # The tile is written last, inside the log's transaction. If the disk is full, neither the files nor the log
    # show the answer.
    with log.correcting(number, label), atomic.replacing(tile) as draft:
        sample.save(draft, "PNG")
        atomic.write(frame, picture.read_bytes())
        atomic.write(note, json.dumps(answer))
    _delete_files(log.folder, earlier_name or name, but={tile, frame, note})
    return tile


def check_answer(spec: "Spec", label: str, box: Box | None) -> None:
    head = main_head(spec)
    if label not in head.classes:
        raise FlawlineError(f"The model has no class {label}")
    if gives_places(spec) and label != head.normal and not box:
        raise FlawlineError(f"Mark where the {label} is")


def undo(log: EventLog, number: int) -> None:
    """Withdraw the event's answer, so that nothing is trained on it."""
    event = log.get(number)
    if not event or not event["correction"]:
        raise FlawlineError(f"Event {number} has no correction")
    with log.correcting(number, None):
        _delete_files(log.folder, find_correction_name(log.folder, event) or name_of(event), but=set())


def _delete_files(folder: Path, name: str, but: set[Path]) -> None:
    """Tiles first: a correction stands for as long as it has one."""
    for path in [*folder.glob(f"{TILES}/*/{name}.png"), *folder.glob(f"{FRAMES}/{name}.*")]:
        if path not in but:
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                raise FlawlineError(f"Cannot delete {path}: {error.strerror}") from error


def _tile(image: Image.Image, spec: "Spec", event: Row, box: Box | None) -> Image.Image:
    """One tile at training scale, or for a `whole` model the picture."""
    if not gives_places(spec):
        return image
    x, y = event["snapshot_x"], event["snapshot_y"]  # the strongest evidence
    if box and not boxes.inside((x, y, x, y), box):
        x, y = boxes.centre(box)
    trained_side = spec.geometry.tile / spec.geometry.scale  # in the pixels of a training image
    side = round(trained_side / event["scale"])
    tile = image.crop(boxes.square_at(x, y, side, image.size))
    width, height = (max(1, round(length * trained_side / side)) for length in tile.size)
    return tile.resize((width, height))


def class_folder(label: str) -> str:
    """The class name, except for what no visible folder's name can hold, which is percent-encoded."""
    unfit = [c in '/\\:*?"<>|' or c < " " or (c == "." and not i) for i, c in enumerate(label)]
    return "".join(f"%{ord(c):02X}" if bad else c for c, bad in zip(label, unfit, strict=True))
