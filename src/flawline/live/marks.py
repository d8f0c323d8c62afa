"""How a defect looked where it last stood, to tell the same mark from new damage beside it or on it.

Findings alone cannot tell: a window that is sure of a mark is no surer when a tear joins it. The model's heat
map shows damage beside the mark, whatever dust runs past. The pixels show what is too close for the heat map.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from flawline.live import boxes
from flawline.live.sightings import Grain, Picture, Sighting, outline

NOISE = 6  # grey levels by which a cell of a standing picture may waver
LEAST_CONTRAST = 12  # grey levels; anything fainter may be noise or compression
LEAST_CELLS = 8  # of changed pixels; fewer are grit
SIGMAS = 5  # a change must stand this far out of the changes around it, such as a running belt's texture
LIGHTING = 0.25  # the share by which lighting and exposure may change a mark's contrast


class Change(NamedTuple):
    """How a later picture differs from a mark's."""

    new: np.ndarray | None = None  # bool [rows, columns]: the cells in which damage has joined the mark
    moved: bool = False  # about as much has left the mark as has appeared near it, or more
    remains: bool = False  # the pixels still show it, even if no finding does
    same: bool = False  # nothing at all has changed, whatever the model makes of it this time


class Mark:
    """A defect's findings, and the heat and the grey levels around them, on a grid of small cells."""

    def __init__(self, group: Sequence[Sighting], picture: Picture, grain: Grain) -> None:
        self._grain, self._shape = grain, picture.image.shape
        self._boxes: set[boxes.Box] = set()
        self._points: set[tuple[int, int]] = set()
        self.learn(group)
        height, width = picture.image.shape[:2]
        left, top, right, bottom = boxes.grow(outline(group), grain.tile // 2)
        left, top = max(0, min(left, width - 1)), max(0, min(top, height - 1))
        self._region = left, top, max(left + 1, right), max(top + 1, bottom)
        self._cell = max(2, grain.tile // 32, max(boxes.size(self._region)) // 256)
        self._contrast = self._read(picture.image)
        rows, columns = self._contrast.shape
        # The centre of each cell, in the frame: x is [1, columns] and y is [rows, 1].
        self._x = left + self._cell // 2 + self._cell * np.arange(columns)[None, :]
        self._y = top + self._cell // 2 + self._cell * np.arange(rows)[:, None]
        self._level = max(sighting.level for sighting in group)
        self._core = (self._level + picture.hottest(outline(group))) / 2
        self._own = self._hot(picture) & self._under(group)
        self._blur = math.ceil(picture.coarseness / self._cell)  # in cells: heat wavers by one of its own
        self._zone = _widen(self._own, self._blur)
        self._known = _widen(self._hot(picture), self._blur)  # with the other marks that were in view
        self.area = int(self._own.sum()) * self._cell**2  # in pixels

    def learn(self, group: Sequence[Sighting]) -> None:
        """Take these findings as the mark's too: doubtful ones come and go from frame to frame."""
        self._boxes |= {sighting.box for sighting in group}
        self._points |= {sighting.point for sighting in group}

    def compare(self, picture: Picture, sightings: Sequence[Sighting]) -> Change:
        if picture.image.shape != self._shape:
            return Change(moved=True)
        before, after = self._contrast, self._read(picture.image)
        # A faint mark is found in some frames and not in others, so the heat map cannot show whether it is
        # still there. Compare its pixels instead.
        was, now = before[self._own], after[self._own]
        remains = bool((np.abs(was) > NOISE).any() and was @ now > was @ was / 2)
        if np.abs(after - before).max() <= NOISE:
            return Change(remains=remains, same=True)
        hot = self._hot(picture)
        found = hot & self._under(sightings)
        change = self._compare_heat(picture, hot, found) or self._compare_pixels(after, found) or Change()
        return change._replace(remains=remains)

    def sees(self, sighting: Sighting) -> bool:
        """Whether the finding reaches into the part of the picture that the mark remembers."""
        return boxes.overlap(sighting.box, self._region)

    def peaks_near(self, sighting: Sighting) -> bool:
        """Whether the finding's strongest point is one of the mark's, or next to one."""
        return any(math.dist(sighting.point, point) <= self._grain.tile / 8 for point in self._points)

    def owns(self, sighting: Sighting, change: Change) -> bool:
        """Whether the finding is one that this mark would cause by itself."""
        if change.same and boxes.inside(sighting.box, self._region):
            return True
        if self._grain.windows:
            return self.peaks_near(sighting) or (
                sighting.picture.heat is not None and self._in_zone(sighting)
            )
        for box in self._boxes:
            if boxes.inside(sighting.box, boxes.grow(box, self._grain.slack)):
                # A finding inside the mark is a part of it, unless it is tiny and far from the mark's peaks: a
                # speck in a large stain is a new defect.
                speck = math.prod(boxes.size(sighting.box)) < math.prod(boxes.size(box)) / 16
                if not speck or self.peaks_near(sighting):
                    return True
        return False

    def hiding(
        self, taken: Sequence[Sighting], others: Sequence[Sighting], new: np.ndarray
    ) -> list[Sighting]:
        """Copies of the findings that marks have taken but that hold these new cells too, pointing at them."""
        if not self._grain.windows:  # what has a tight finding of its own is not hidden
            new = new & ~_widen(self._under(others), self._blur)
        copies, least = [], new.sum() / 8
        while taken:
            held = {sighting: new & self._under([sighting]) for sighting in taken}
            most = max(cells.sum() for cells in held.values())
            if most <= least:
                break
            holders = [sighting for sighting, cells in held.items() if cells.sum() > most / 2]
            sighting = max(holders, key=lambda holder: holder.finding.confidence)
            cells = np.argwhere(held[sighting])
            row, column = cells[np.abs(cells - cells.mean(0)).sum(1).argmin()]  # the one nearest their middle
            point = int(self._x[0, column]), int(self._y[row, 0]) - sighting.picture.top
            copies.append(replace(sighting, finding=replace(sighting.finding, point=point)))
            new = new & ~held[sighting]
        return copies

    def _compare_heat(self, picture: Picture, hot: np.ndarray, found: np.ndarray) -> Change | None:
        gained = found & ~self._known
        # Harmless scuffs also warm the heat map. New damage must cover more cells than those, and have a strong
        # peak.
        least = min(self._own.sum() / 4, (self._grain.tile / 4 / self._cell) ** 2)
        if gained.sum() <= least or picture.heat_at(self._x, self._y)[gained].max() < self._core:
            return None
        return _weigh(gained, self._own & ~_widen(hot, self._blur), least)

    def _compare_pixels(self, after: np.ndarray, found: np.ndarray) -> Change | None:
        before = self._contrast
        # The median size of normal noise is 0.6745 sigma, whatever the outliers.
        least = max(LEAST_CONTRAST, SIGMAS * float(np.median(np.abs(after - before))) / 0.6745)
        faded = np.abs(after) < np.abs(before) / 2
        appeared = _beyond(after, before, least) & ~faded & found
        vanished = _beyond(before, after, least) & faded & self._own
        return _weigh(appeared, vanished, LEAST_CELLS)

    def _read(self, image: np.ndarray) -> np.ndarray:
        """Each cell's grey level, less the surface's."""
        left, top, right, bottom = self._region
        region = Image.fromarray(image[top:bottom, left:right])
        cells = np.asarray(region.reduce(self._cell).convert("L"), np.float32)
        return cells - np.median(cells)

    def _hot(self, picture: Picture) -> np.ndarray:
        return picture.heat_at(self._x, self._y) >= self._level

    def _in_zone(self, sighting: Sighting) -> bool:
        x, y = sighting.point
        return bool(self._zone[self._cells((x, y, x, y))].any())

    def _under(self, sightings: Sequence[Sighting]) -> np.ndarray:
        cells = np.zeros(self._contrast.shape, bool)
        for sighting in sightings:
            cells[self._cells(sighting.box)] = True
        return cells

    def _cells(self, box: boxes.Box) -> tuple[slice, slice]:
        """The rows and columns of the cells that a box reaches into."""
        left, top, right, bottom = boxes.grow(box, (self._cell + 1) // 2)
        rows = np.searchsorted(self._y[:, 0], (top, bottom))
        columns = np.searchsorted(self._x[0], (left, right))
        return slice(*rows), slice(*columns)


def _weigh(gained: np.ndarray, lost: np.ndarray, least: float) -> Change | None:
    """A mark that moves loses at its tail what it gains at its head. None if too little has changed to tell."""
    if max(gained.sum(), lost.sum()) <= least:
        return None
    return Change(moved=True) if lost.sum() > gained.sum() / 3 else Change(new=gained)


def _beyond(cells: np.ndarray, other: np.ndarray, least: float) -> np.ndarray:
    """The cells that are brighter or darker than anything in `other` within one cell: cameras shake."""
    lowest, highest = -_widen(-other, 1), _widen(other, 1)
    margin = least + LIGHTING * np.minimum(np.abs(cells), np.abs(other))
    return (cells > highest + margin) | (cells < lowest - margin)


def _widen(cells: np.ndarray, reach: int) -> np.ndarray:
    """The greatest value within `reach` cells of each."""
    for _ in range(2):  # down the rows, and then, transposed, along them
        padded = np.pad(cells, ((reach, reach), (0, 0)), "edge")
        cells = np.max([padded[i : i + len(cells)] for i in range(2 * reach + 1)], axis=0).T
    return cells
