"""Pictures of held-out answers, for the report: each image above what the model made of it."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from flawline.data.prepared import Prepared
from flawline.evaluation.heldout import HeldOut
from flawline.evaluation.localisation import alarm_level
from flawline.runtime.heat import overlay, warmth_of
from flawline.runtime.spec import Head
from flawline.support import atomic

MARKED, FOUND = (0, 230, 90), (255, 60, 0)
VIEW = 256  # Working pixels a side that a detector's picture shows at least, so that a speck stays visible.


def gravest_first(cases: list[dict[str, Any]], head: Head) -> list[dict[str, Any]]:
    """By true class, and otherwise as given: a gallery is short, and missed scuffs must not crowd out a tear.

    With no normal class there is no order of severity, and the classes under `decide.catch` lead.
    """
    ranks = {name: rank for rank, name in enumerate(head.severity or head.thresholds)}
    return sorted(cases, key=lambda case: ranks.get(case["truth"], len(ranks)))


def save_pictures(
    cases: list[dict[str, Any]], held: HeldOut, index: int, data: Prepared, stride: int, folder: Path
) -> None:
    """Adds the file's name to each case, whose `item` is a place in `held.scored`."""
    for case in cases:
        scored = held.scored[case["item"]]
        plain = Image.fromarray(data.pages(scored.row)[0].squeeze()).convert("RGB")
        support = scored.support[index]
        if data.geometry.mode == "detector":
            level = alarm_level(held.deciders[case["item"]], support.size)
            plain, marked = _outlined(plain, data, scored.row, support.astype(np.float32), level, stride)
        else:
            plain.thumbnail((480, 200))
            sees_nothing = case["predicted"] == data.heads[index].normal
            marked = plain if sees_nothing else overlay(plain, warmth_of(support.astype(np.float32)))
        pair = Image.new("RGB", (plain.width, 2 * plain.height + 2), "white")
        pair.paste(plain)
        pair.paste(marked, (0, plain.height + 2))
        case["picture"] = f"case-{index}-{scored.row}.jpg"
        with atomic.replacing(folder / case["picture"]) as draft:
            pair.save(draft, quality=88)


def _outlined(
    image: Image.Image, data: Prepared, row: int, evidence: np.ndarray, level: float, stride: int
) -> tuple[Image.Image, Image.Image]:
    """The part of the image that matters, plain and with the marks and the alarming cells outlined."""
    marks = np.zeros(image.size[::-1], bool)
    for defect in data.defects.get(row, []):
        left, top, right, bottom = defect.box
        marks[top:bottom, left:right] |= defect.mask
    alarming = (evidence >= level).repeat(stride, 0).repeat(stride, 1)[: image.height, : image.width]
    rows, columns = np.nonzero(marks | alarming)
    if not len(rows):
        rows, columns = (
            np.array([cell * stride]) for cell in np.unravel_index(evidence.argmax(), evidence.shape)
        )
    (left, right), (top, bottom) = _around(columns, image.width), _around(rows, image.height)
    plain = image.crop((left, top, right, bottom))
    plain.thumbnail((480, 200))

    drawn = np.array(plain)
    for mask, colour in ((alarming, FOUND), (marks, MARKED)):
        shown = cv2.resize(
            mask[top:bottom, left:right].astype(np.float32), plain.size, interpolation=cv2.INTER_AREA
        )
        # Grow the outline by a pixel, so that it does not cover the defect.
        grown = cv2.dilate((shown > 0).astype(np.uint8), np.ones((3, 3), np.uint8))
        cv2.drawContours(drawn, cv2.findContours(grown, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0], -1, colour)
    return plain, Image.fromarray(drawn)


def _around(places: np.ndarray, length: int) -> tuple[int, int]:
    """A stretch of one side that holds all the places, with a margin."""
    size = min(length, max(VIEW, int(np.ptp(places)) + 32))
    start = int(np.clip((places.min() + places.max() - size) // 2, 0, length - size))
    return start, start + size
