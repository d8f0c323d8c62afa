"""What a model found in one frame, and which of those findings show one defect."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from flawline.live import boxes, motion
from flawline.live.boxes import Box
from flawline.live.snapshots import Snapshot
from flawline.runtime.results import Finding

HOT = 0.65  # of the way from sound surface to a finding's hottest place


class Grain(NamedTuple):
    """How finely a model places its findings."""

    tile: int  # the side of a tile, in this camera's pixels
    windows: bool  # a box is a tile-sized window with the defect somewhere in it, and not tight round it
    whole: bool = False  # a box is the whole frame

    @property
    def slack(self) -> int:
        """Boxes that come this near each other count as touching."""
        return 0 if self.windows else self.tile // 8


@dataclass(frozen=True, eq=False)
class Picture:
    """What the model was shown: a frame, or a strip across a seam."""

    image: np.ndarray = field(repr=False)
    heat: np.ndarray | None = field(default=None, repr=False)  # coarse, over the whole of `image`
    top: int = 0  # its first row in the frame; negative for a strip
    place: dict[str, Any] = field(default_factory=dict)  # where to find the frame again
    origin: tuple[int, int] = (0, 0)  # the corner of the region of interest, from which all places here count
    snapshot: Snapshot | None = None  # what an event keeps of it

    @property
    def coarseness(self) -> float:
        """Pixels to one cell of the heat map."""
        return 0 if self.heat is None else len(self.image) / len(self.heat)

    @property
    def cell_size(self) -> int:
        return motion.get_cell_size(self.image)

    @cached_property
    def cells(self) -> np.ndarray:
        """The reduced grey image on which motion is measured."""
        return motion.reduce_to_cells(self.image, self.cell_size)

    def get_cell_slices(self, box: Box) -> tuple[slice, slice]:
        """The rows and columns of `cells` under `box`."""
        left, top, right, bottom = (max(0, edge // self.cell_size) for edge in box)
        return slice(top, bottom + 1), slice(left, right + 1)

    @cached_property
    def cold(self) -> float:
        """The heat of sound surface, which for some models is far from 0."""
        return 0 if self.heat is None else float(np.percentile(self.heat, 25))

    def heat_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """At places in the frame. With no heat map, all places are alike."""
        if self.heat is None:
            return np.zeros(np.broadcast(x, y).shape)
        return self.heat[self._cell(x, y)]

    def hottest(self, box: Box) -> float:
        if self.heat is None:
            return 0
        (top, bottom), (left, right) = self._cell(
            np.array([box[0], box[2] - 1]), np.array([box[1], box[3] - 1])
        )
        return float(self.heat[top : bottom + 1, left : right + 1].max(initial=0))

    def _cell(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.heat is not None
        (height, width), (rows, columns) = self.image.shape[:2], self.heat.shape
        return np.clip((y - self.top) * rows // height, 0, rows - 1), np.clip(
            x * columns // width, 0, columns - 1
        )


@dataclass(frozen=True, eq=False)
class Sighting:
    """A finding, with the picture that it was made in. Its box and point are in the frame."""

    finding: Finding
    picture: Picture

    @property
    def box(self) -> Box:
        return boxes.shift(self.finding.box, 0, self.picture.top)

    @property
    def point(self) -> tuple[int, int]:
        return self.finding.point[0], self.finding.point[1] + self.picture.top

    @cached_property
    def level(self) -> float:
        """The heat from which a place counts as part of this defect."""
        cold, hottest = self.picture.cold, self.picture.hottest(self.box)
        return min(hottest, cold + HOT * (hottest - cold))

    def spot(self, grain: Grain) -> Box:
        """Where the defect is known to be: in a window, that is only the strongest point."""
        return (*self.point, *self.point) if grain.windows else self.box

    def get_tight_box(self, grain: Grain) -> Box:
        """The box around the defect itself. For a classifier, that is the hot part of the finding's box."""
        if self.picture.heat is None or not (grain.windows or grain.whole):
            return self.box
        left, top, right, bottom = self.box
        step = self.picture.cell_size
        x, y = np.arange(left, right, step), np.arange(top, bottom, step)
        is_hot = self.picture.heat_at(x[None, :], y[:, None]) >= self.level
        if not is_hot.any():
            return self.box
        x, y = x[is_hot.any(0)], y[is_hot.any(1)]
        return int(x[0]), int(y[0]), int(x[-1]) + step, int(y[-1]) + step


def outline(group: Sequence[Sighting]) -> Box:
    return boxes.around(sighting.box for sighting in group)


def spot(group: Sequence[Sighting], grain: Grain) -> Box:
    return boxes.around(sighting.spot(grain) for sighting in group)


def enclose_tight_boxes(group: Sequence[Sighting], grain: Grain) -> Box:
    return boxes.around(sighting.get_tight_box(grain) for sighting in group)


def merge(sightings: Sequence[Sighting], grain: Grain) -> list[list[Sighting]]:
    """Group touching findings, whatever their class: the rim of a tear often reads as a crack."""
    edges = np.array([boxes.grow(sighting.box, grain.slack // 2) for sighting in sightings]).reshape(-1, 4)
    free = np.ones(len(edges), bool)
    groups = []
    while free.any():
        members = [int(free.argmax())]
        free[members] = False
        for i in members:  # grows as it goes
            touching = free & (edges[:, :2] < edges[i, 2:]).all(1) & (edges[:, 2:] > edges[i, :2]).all(1)
            joined = [
                j for j in np.flatnonzero(touching).tolist() if _joined(sightings[i], sightings[j], grain)
            ]
            free[joined] = False
            members += joined
        groups.append([sightings[i] for i in members])
    return groups


def _joined(a: Sighting, b: Sighting, grain: Grain) -> bool:
    """Windows overlap far beyond their defects, so sound surface between their points parts them."""
    if not grain.windows or math.dist(a.point, b.point) <= grain.tile / 4:
        return True
    x, y = np.linspace(a.point, b.point, 32).astype(int).T
    heat = np.maximum(a.picture.heat_at(x, y), b.picture.heat_at(x, y))
    return bool((heat >= min(a.level, b.level)).all())
