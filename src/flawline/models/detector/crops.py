"""Cutting one training crop out of an image, with what each of its cells should say."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

from flawline.models.detector.examples import Mark
from flawline.models.detector.lighting import COARSE
from flawline.models.detector.network import STRIDE

UNNAMED = -1  # The class of a drawn defect, which is only known to be one.
MARKED_SHARE = 1 / 12  # Of a cell's area.
# Masks grow by 3 px, so that a speck counts wherever the cells' borders fall.
GROWTH = np.ones((7, 7), np.uint8)


class Cell(IntEnum):
    SOUND = 0
    UNKNOWN = 1  # Outside the image, or in an image whose defect has no place.
    MARKED = 2
    BOXED = 3  # In a loose box, so perhaps damage.
    BESIDE = 4  # Next to a mark, whose outline may be a little off.


class Spot(NamedTuple):
    """A place in an image, to cut a crop round."""

    pixels: np.ndarray  # uint8 [H, W, C]
    marks: list[Mark]
    x: float
    y: float
    subject: Mark | None = None  # The mark that the crop is meant to show.
    unplaced: int | None = None  # Or a class that is only thought to be here.
    complete: bool = True  # Whether all that lies outside the marks is sound.
    inside: np.ndarray | None = None  # bool [H, W]: what is inspected, if not all.


class Window(NamedTuple):
    left: int
    top: int
    width: int
    height: int


def cut(
    spot: Spot, side: int, zoom: float, random: np.random.Generator, ranks: Sequence[int] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """A resized and flipped crop [side, side, C], and its targets [3, cells, cells].

    The targets are each cell's `Cell`, its class, and whether it is part of the crop's subject.
    """
    window = _window(spot, side, zoom, random)
    left, top, width, height = window
    rows, columns, channels = spot.pixels.shape
    above, below = max(0, -top), max(0, top + height - rows)
    before, after = max(0, -left), max(0, left + width - columns)
    inside = spot.pixels[top + above : top + height, left + before : left + width]
    crop = cv2.copyMakeBorder(inside, above, below, before, after, cv2.BORDER_REPLICATE)
    crop = cv2.resize(crop, (side, side)).reshape(side, side, channels)

    cells = side // STRIDE
    targets = _targets(spot, window, cells, ranks)
    states = targets[0]
    states[: above * cells // height] = Cell.UNKNOWN
    states[cells - below * cells // height :] = Cell.UNKNOWN
    states[:, : before * cells // width] = Cell.UNKNOWN
    states[:, cells - after * cells // width :] = Cell.UNKNOWN

    inspected = None if spot.inside is None else paint(Mark(0, (0, 0, columns, rows), spot.inside), window)
    if inspected is not None:
        states[cv2.resize(inspected, states.shape, interpolation=cv2.INTER_AREA) == 0] = Cell.UNKNOWN

    for axis in (0, 1):
        if random.random() < 0.5:
            crop, targets = np.flip(crop, axis), np.flip(targets, axis + 1)
    return crop, targets


def paint(mark: Mark, window: Window) -> np.ndarray | None:
    """1 where the mark covers the window and 0 elsewhere, or None if its box lies outside."""
    left, top, right, bottom = mark.box
    x0, x1 = max(left, window.left), min(right, window.left + window.width)
    y0, y1 = max(top, window.top), min(bottom, window.top + window.height)
    if x0 >= x1 or y0 >= y1:
        return None
    canvas = np.zeros((window.height, window.width), np.float32)
    shared = canvas[y0 - window.top : y1 - window.top, x0 - window.left : x1 - window.left]
    shared[:] = 1 if mark.mask is None else mark.mask[y0 - top : y1 - top, x0 - left : x1 - left]
    return canvas


def point_on(mark: Mark, random: np.random.Generator) -> tuple[float, float]:
    left, top, right, bottom = mark.box
    if mark.mask is None or not mark.mask.any():  # The damage is likelier near the middle of a box.
        across, down = random.uniform(0.2, 0.8, 2)
        return left + across * (right - left), top + down * (bottom - top)
    counts = np.count_nonzero(mark.mask, axis=1)
    row = random.choice(len(counts), p=counts / counts.sum())
    return left + random.choice(np.flatnonzero(mark.mask[row])), top + row


def _window(spot: Spot, side: int, zoom: float, random: np.random.Generator) -> Window:
    width = height = side
    if random.random() < 0.7:  # The rest stay as sharp as the images that the model will inspect.
        size, stretch = random.uniform(-zoom, zoom), random.uniform(-zoom, zoom) / 2
        width, height = round(side * np.exp(size + stretch)), round(side * np.exp(size - stretch))
    rows, columns = spot.pixels.shape[:2]
    return Window(_start(spot.x, width, columns, random), _start(spot.y, height, rows, random), width, height)


def _start(point: float, length: int, whole: int, random: np.random.Generator) -> int:
    """Along one axis, where a window that holds `point` starts.

    It stops at the image's border, or overhangs it by as much as the network pads an uneven image.
    """
    if whole < length:
        return int(random.integers(whole - length, 1))
    overhang = int(random.integers(COARSE)) if random.random() < 0.5 else 0
    start = int(point - length * random.uniform(0.2, 0.8))
    return min(max(start, -overhang), whole - length + overhang)


def with_drawn(targets: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A crop's targets, once a defect has been drawn on it."""
    targets = targets.copy()
    _mark_cells(targets, mask.astype(np.float32), UNNAMED, loose=False, is_subject=True)
    return targets


def _targets(spot: Spot, window: Window, cells: int, ranks: Sequence[int]) -> np.ndarray:
    targets = np.zeros((3, cells, cells), np.int64)
    states, labels, subject = targets
    if spot.unplaced is not None:
        states[:], labels[:], subject[:] = Cell.BOXED, spot.unplaced, 1
    elif not spot.complete:
        states[:] = Cell.UNKNOWN
    # Where marks overlap, the last one wins: the worst class, and within a class the subject.
    for mark in sorted(
        spot.marks, key=lambda mark: (ranks[mark.label] if ranks else 0, mark is spot.subject)
    ):
        canvas = paint(mark, window)
        if canvas is not None and canvas.any():
            _mark_cells(targets, canvas, mark.label, mark.mask is None, mark is spot.subject)
    return targets


def _mark_cells(targets: np.ndarray, canvas: np.ndarray, label: int, loose: bool, is_subject: bool) -> None:
    """Write one defect into `targets`. `canvas` is 1 where it covers the crop."""
    states, labels, subject = targets
    if not loose:
        canvas = cv2.dilate(canvas, GROWTH)
    cover = cv2.resize(canvas, states.shape, interpolation=cv2.INTER_AREA)
    # However small the subject is, it has a cell.
    on = cover >= (min(MARKED_SHARE, cover.max()) if is_subject else MARKED_SHARE)
    states[on] = Cell.BOXED if loose else Cell.MARKED
    labels[on], subject[on] = label, is_subject
    beside = cv2.dilate((cover > 0).astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
    states[beside & (states == Cell.SOUND)] = Cell.BESIDE
