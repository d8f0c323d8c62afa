"""One picture as the page draws it. Places are in the pixels of `size`."""

import functools
import json
from typing import Any

import cv2
import numpy as np

from flawline.data.edits.log import Edit
from flawline.data.edits.replay import key_of
from flawline.data.regions import Region, Size, rasterise
from flawline.live import boxes
from flawline.live.history import Correction
from flawline.live.snapshots import Found
from flawline.runtime.decode import probe
from flawline.support.digests import digest
from flawline.support.errors import FlawlineError
from flawline.web.review import pictures
from flawline.web.review.catalogue import Catalogue, Item, corrections_of
from flawline.web.review.gallery import standing_of
from flawline.web.review.opinions import Opinions

OUTLINE_SIDE = 2048  # A mask is outlined at no more than this many pixels a side.


def card_of(item: Item, catalogue: Catalogue, opinions: Opinions, *, ask: bool = False) -> dict[str, Any]:
    """With `ask`, wait for the model's answer if the background has not come to this picture."""
    opinion = opinions.of(item, ask=ask)
    try:
        size, fault = probe(item.file).size, ""
        marks = [_mark(region, catalogue, size) for region in item.known.regions]
    except FlawlineError as error:
        size, fault, marks = (400, 300), str(error), []
    findings = [_finding(each, marks) for each in opinion.findings] if opinion else []
    return {
        "id": item.id,
        "name": item.name,
        "group": item.row["group"],
        "picture": f"/api/picture/{item.id}?v={pictures.version_of(item.file)}",
        "size": size,
        "fault": fault,
        "views": standing_of(item, catalogue, opinions).views,
        "reviewed": item.reviewed(),
        "classes": {head: sorted(catalogue.classes_of(item, head)) for head in catalogue.heads},
        "marks": marks,
        "findings": [each for each in findings if each["key"] not in item.known.rejected],
        "opinion": opinion and opinion._replace(findings=[])._asdict() | {"source": opinions.source_of(item)},
        "corrections": [_correction(item, each) for each in corrections_of(item)],
        "edits": [
            {"id": edit.id, "time": edit.time.isoformat(), "words": in_words(edit)} for edit in item.edits
        ],
    }


def in_words(edit: Edit) -> str:
    images = f" ({len(edit.images):,} images)" if len(edit.images) > 1 else ""
    return _act(edit) + images + (" at the line" if edit.events else "")


def _act(edit: Edit) -> str:
    if edit.sound:
        return "Called sound"
    if edit.labels:
        return "Set " + ", ".join(f"{head} to {name or 'unknown'}" for head, name in edit.labels.items())
    if edit.mark:
        return "Marked " + ", ".join(sorted({region["label"] for region in edit.mark}))
    if edit.left_out is not None:
        return "Left out" if edit.left_out else "Brought back"
    return "Erased a mark" if edit.erase else "Rejected a finding"


def _finding(found: Found, marks: list[dict[str, Any]]) -> dict[str, Any]:
    marked = any(boxes.overlap(found.box, mark["box"]) for mark in marks)
    return found._asdict() | {"key": digest(found.label, found.box)[:12], "marked": marked}


def _correction(item: Item, correction: Correction) -> dict[str, Any]:
    return {"label": correction.label, "box": correction.box and item.from_line(correction.box)}


def _mark(region: Region, catalogue: Catalogue, size: Size) -> dict[str, Any]:
    outline, box = _outline(json.dumps([region]), size, pictures.version_of(region.get("mask", "")))
    return {"key": key_of(region), "label": catalogue.named(region["label"]), "outline": outline, "box": box}


@functools.lru_cache(maxsize=4096)
def _outline(regions: str, size: Size, _mask_version: str) -> tuple[str, list[float]]:
    """An SVG path round the very pixels that training takes for the region, and their box."""
    factor = min(1.0, OUTLINE_SIDE / max(size))
    reduced = max(1, round(size[0] * factor)), max(1, round(size[1] * factor))
    [mask] = rasterise(regions, size, reduced).values()
    pixels = np.ascontiguousarray(mask, np.uint8)
    contours, _ = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    loops = []
    for contour in contours:
        points = (contour[:, 0] + 0.5) / factor  # [n, 2]: the centres of the pixels on its edge
        loops.append("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points) + "Z")
    x, y, width, height = cv2.boundingRect(pixels)
    return "".join(loops), [side / factor for side in (x, y, x + width, y + height)]
