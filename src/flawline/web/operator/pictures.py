"""How findings and events are pictured."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from flawline.live import boxes
from flawline.live.boxes import Box
from flawline.live.levels import levels_reached
from flawline.live.settings import Levels
from flawline.live.snapshots import Found, jpeg
from flawline.runtime.decode import decode

THUMBNAIL = 192  # pixels a side


class _Outline(NamedTuple):
    label: str
    level: str
    box: Box


def outlines(findings: Iterable[Found], levels: Mapping[str, Levels]) -> list[dict[str, Any]]:
    """One box for each patch of a class: a classifier finds one defect in many overlapping windows.

    A finding that is too faint for any alarm gets none.
    """
    drawn: list[_Outline] = []
    for found in findings:
        if not (reached := levels_reached(levels, found.label, found.confidence)):
            continue
        touching = [
            each for each in drawn if each.label == found.label and boxes.overlap(each.box, found.box)
        ]
        reached |= {each.level for each in touching}
        box = boxes.around([found.box, *(each.box for each in touching)])
        drawn = [each for each in drawn if each not in touching]
        drawn.append(_Outline(found.label, "stop" if "stop" in reached else "warn", box))
    return [each._asdict() for each in drawn]


def thumbnail(picture: Path, box: Box | None) -> bytes:
    """The box with some surface round it, or with None the whole picture."""
    image = decode(picture, colour=True)[0].image
    if box:
        side = max(THUMBNAIL // 2, round(1.3 * max(boxes.size(box))))
        image = image.crop(boxes.square_at(*boxes.centre(box), side, image.size))
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    return jpeg(image, 80)
