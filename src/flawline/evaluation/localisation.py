"""Whether a detector's held-out maps light up where the marks are. Only an image's first page counts."""

from typing import Any

import numpy as np
from scipy.ndimage import binary_dilation
from sklearn.metrics import average_precision_score

from flawline.data.annotations import Defect
from flawline.data.prepared import Prepared
from flawline.evaluation.heldout import HeldOut
from flawline.runtime.decision import size_allowance
from flawline.runtime.spec import Head

SIZES = {"under 100": 100, "100 to 1,000": 1e3, "1,000 to 10,000": 1e4, "over 10,000": np.inf}  # raw pixels
LEVELS = np.linspace(-40, 40, 4001)  # Cells are counted by their evidence, since a large set has billions.


def localisation(held: HeldOut, data: Prepared, stride: int) -> dict[str, Any]:
    marked_pixels, all_pixels = np.zeros(len(LEVELS) + 1), np.zeros(len(LEVELS) + 1)
    peak_on_defect, found_by_size = [], {name: list[bool]() for name in SIZES}
    for scored, head in zip(held.scored, held.deciders, strict=True):
        evidence, defects = scored.support[0].astype(np.float32), data.defects.get(scored.row, [])
        if scored.truth[0] != head.normal_index and not defects:
            continue  # Its defect has no known place.
        covered = np.zeros(evidence.shape)
        alarming = evidence >= alarm_level(head, evidence.size)
        for defect in defects:
            own = coverage(defect, evidence.shape, stride)
            covered = np.maximum(covered, own)
            size = next(name for name, limit in SIZES.items() if defect.area < limit)
            found_by_size[size].append(bool(alarming[_near(own)].any()))
        if defects:
            peak_on_defect.append(_near(covered).flat[evidence.argmax()])
        levels = np.digitize(evidence.ravel(), LEVELS)
        marked_pixels += np.bincount(levels, covered.ravel(), len(marked_pixels))
        all_pixels += np.bincount(levels, None, len(all_pixels))
    if not peak_on_defect:
        return {}

    is_marked, level = np.repeat([1, 0], len(all_pixels)), np.tile(np.arange(len(all_pixels)), 2)
    pixels = np.r_[marked_pixels, all_pixels - marked_pixels]
    there = pixels > 0
    return {
        "pixel_average_precision": float(
            average_precision_score(is_marked[there], level[there], sample_weight=pixels[there])
        ),
        "peak_on_defect": float(np.mean(peak_on_defect)),
        "by_size": {
            name: {"defects": len(own), "found": float(np.mean(own))}
            for name, own in found_by_size.items()
            if own
        },
    }


def alarm_level(head: Head, cells: int) -> float:
    """The evidence from which a cell of a detector's map alarms."""
    assert head.alarm
    return head.alarm.threshold + size_allowance(head, cells)


def coverage(defect: Defect, shape: tuple[int, ...], stride: int) -> np.ndarray:
    """[h, w]: the share of each cell that a defect covers."""
    left, top, right, bottom = defect.box
    padded = np.pad(defect.mask, ((top % stride, -bottom % stride), (left % stride, -right % stride)))
    shares = padded.reshape(len(padded) // stride, stride, -1, stride).mean((1, 3))
    cells = np.zeros(shape)
    cells[top // stride :, left // stride :][: shares.shape[0], : shares.shape[1]] = shares
    return cells


def _near(covered: np.ndarray) -> np.ndarray:
    """The cells that hold part of a defect, and those beside them."""
    return binary_dilation(covered > 0, np.ones((3, 3), bool))
