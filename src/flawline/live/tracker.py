"""Which defect each finding belongs to. Each doubt is settled towards a new defect, so one more alarm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from flawline.live import boxes
from flawline.live.acknowledgement import MARGIN, LineScanAcknowledgement, VideoAcknowledgement
from flawline.live.boxes import Box
from flawline.live.marks import Change, Mark
from flawline.live.motion import find_shift
from flawline.live.settings import Camera
from flawline.live.sightings import Grain, Picture, Sighting, enclose_tight_boxes, merge, outline, spot

SETTLE = 5  # frames that a defect stands unchanged before anything added to it counts as new
HIDDEN = 500  # frames for which a settled mark that is still there may go without a finding of its own
GROWTH = 1.6  # how much larger a settled defect may look as it moves on
MAX_SLOPE = 0.27  # tan(15 degrees): how far perspective and mounting may turn the travel from an image axis

Group = list[Sighting]


@dataclass(eq=False)
class Defect:
    """One defect, followed from frame to frame. In a line scan its boxes move up with the belt."""

    box: Box  # around its findings
    spot: Box  # around the places where it is known to be
    raised: tuple[str, str] | None = None  # the level and class of its alarm
    is_confirmed: bool = False  # its alarm came from N of M frames, and not from one overwhelming frame
    acknowledgement: VideoAcknowledgement | LineScanAcknowledgement | None = None
    group: Group = field(default_factory=list, repr=False)  # its latest findings
    detected_length: float = 0  # frame lengths, summed over the frames in which it reached the stop level
    event: int | None = None  # the latest event about it
    first_event: int | None = None
    mark: Mark | None = None  # how it looked where it last stood
    change: Change | None = None  # from that to the present frame, if it is still in its place
    settled: bool = False  # known in full, by standing still or by acknowledgement: it may move but not grow
    extent: tuple[int, int, int] = (0, 0, 0)  # its width, height and area when it settled
    travel: tuple[float, float] = (0, 0)  # all the way that it has come
    speed: tuple[float, float] = (0, 0)  # pixels a frame
    elapsed: int = 0  # frames since it was seen, with those that were skipped
    unseen: int = 0  # inspected frames since then
    still: int = 0  # frames for which it has stood unchanged
    hidden: int = 0  # frames for which it has stood there with no finding of its own

    def reopen(self) -> None:
        """Forget its alarm, so that its findings count as a new defect's."""
        self.raised = self.event = self.first_event = self.acknowledgement = self.mark = self.change = None
        self.is_confirmed = self.settled = False
        self.still, self.travel, self.speed = 0, (0, 0), (0, 0)


class Tracker:
    """One camera's defects."""

    def __init__(self, camera: Camera, grain: Grain) -> None:
        self.defects: list[Defect] = []
        self._grain, self._video = grain, camera.overlapping
        self._memory = max(camera.n_of_m[1], camera.gap_frames)
        self._picture = Picture(np.zeros((0, 0), np.uint8))

    def acknowledge(self, defect: Defect) -> None:
        """From the next frame on, the defect takes in only findings on the belt that the last frame showed."""
        defect.settled = True
        if self._video:
            box, is_connected = enclose_tight_boxes(defect.group, self._grain), not self._grain.whole
            defect.acknowledgement = VideoAcknowledgement(box, self._picture, is_connected)
        else:
            defect.acknowledgement = LineScanAcknowledgement(self._picture, self._grain.tile // 8)

    def expire_acknowledgement(self, defect: Defect, group: Group, belt_running: bool) -> bool:
        """End the defect's acknowledgement if it does not cover the latest frame; return whether it ended."""
        assert defect.acknowledgement
        box = enclose_tight_boxes(group, self._grain) if group else None
        if defect.acknowledgement.update(box, self._picture, belt_running):
            return False
        defect.reopen()
        if not group:
            self.defects = [other for other in self.defects if other is not defect]
        return True

    def update(self, sightings: Sequence[Sighting], picture: Picture, skipped: int) -> dict[Defect, Group]:
        """Take the next frame; return every defect in mind, with its findings in that frame."""
        self._move_on(picture, skipped)
        seen: dict[Defect, Group] = {defect: [] for defect in self.defects}
        free = list(sightings)
        for defect in self.defects:  # oldest first, so a fixed mark keeps its findings from what passes it
            defect.change = change = self._standing(defect, sightings)
            if change and defect.settled and (mark := defect.mark):
                seen[defect] = [sighting for sighting in free if mark.owns(sighting, change)]
                free = [sighting for sighting in free if sighting not in seen[defect]]
                if change.new is not None:
                    taken = [sighting for group in seen.values() for sighting in group if mark.sees(sighting)]
                    free += mark.hiding(taken, free, change.new)
        seen |= self._match(merge(free, self._grain))
        for defect, group in seen.items():
            if group:
                self._follow(defect, group)
            else:
                self._miss(defect)
        self.defects = [defect for defect in seen if defect.unseen < self._memory]
        return seen

    def interrupt(self) -> None:
        """The next frame does not follow on the last, so a defect that has moved alarms anew.

        In a video its detections still count towards N of M: a camera may reconnect after every frame.
        """
        if not self._video:
            self.defects = [defect for defect in self.defects if not defect.raised]
        for defect in self.defects:
            if defect.is_confirmed and not defect.still:
                defect.reopen()

    def _move_on(self, picture: Picture, skipped: int) -> None:
        height = len(self._picture.image)
        for defect in self.defects:
            defect.elapsed += 1 + skipped
            if not self._video:
                # In a line scan, a fixed mark is a streak from the top of each frame to its bottom.
                _, top, _, bottom = boxes.grow(defect.box, self._grain.slack)
                if top > 0 or bottom < height:
                    defect.mark = None
                defect.box = boxes.shift(defect.box, 0, -height)
                defect.spot = boxes.shift(defect.spot, 0, -height)
        self._picture = picture

    def _standing(self, defect: Defect, sightings: Sequence[Sighting]) -> Change | None:
        """What has changed around a defect that is still in its place; None if it is not."""
        if not (mark := defect.mark):
            return None
        near = [sighting for sighting in sightings if mark.sees(sighting)]
        change = mark.compare(self._picture, near)
        there = change.remains or any(map(mark.peaks_near, near))
        return change if there and not change.moved else None

    def _match(self, groups: list[Group]) -> dict[Defect, Group]:
        """Give each group to the nearest defect that it can be, or to a new one."""
        places = [(outline(group), spot(group, self._grain)) for group in groups]
        tight_boxes = [enclose_tight_boxes(group, self._grain) for group in groups]
        pairs = []
        for defect in self.defects:
            expected = self._expected(defect)
            if defect.is_confirmed:
                candidates = [i for i, (box, place) in enumerate(places) if self._can_be(defect, box, place)]
            else:
                candidates = self._find_confirming_indices(defect, tight_boxes)
            for i in candidates:
                place = places[i][1]
                if not self._outgrows(defect, groups[i]):
                    # If several groups of findings overlap the defect's expected place, the most confident one
                    # is matched first.
                    surest = max(sighting.finding.confidence for sighting in groups[i])
                    distance = math.hypot(*boxes.step(expected, place))
                    pairs.append(((boxes.gap(expected, place), -surest, distance), i, defect))
        seen: dict[Defect, Group] = {}
        taken = set()
        for _, i, defect in sorted(pairs, key=lambda pair: pair[:2]):
            # A defect can break into several groups, which then all lie on it.
            piece = not defect.settled and boxes.gap(self._expected(defect), places[i][1]) == 0
            if i not in taken and (defect not in seen or piece):
                seen.setdefault(defect, []).extend(groups[i])
                taken.add(i)
        return seen | {Defect(*places[i]): group for i, group in enumerate(groups) if i not in taken}

    def _expected(self, defect: Defect) -> Box:
        x, y = (round(speed * defect.elapsed) for speed in defect.speed)
        return boxes.shift(defect.spot, x, y)

    def _find_confirming_indices(self, defect: Defect, candidates: Sequence[Box]) -> list[int]:
        """The candidates that a belt can have carried the defect to, at any speed."""
        if not self._video or self._grain.whole:
            return list(range(len(candidates)))
        before, previous = enclose_tight_boxes(defect.group, self._grain), defect.group[0].picture
        gaps = [sorted(boxes.get_axis_gaps(before, candidate)) for candidate in candidates]
        tolerance = self._grain.tile // 8
        in_lane = [i for i, (across, along) in enumerate(gaps) if across <= tolerance + MAX_SLOPE * along]
        if in_lane or not candidates or previous.image.shape != self._picture.image.shape:
            return in_lane
        # On a slanted belt any two positions could be one lane, so the pixels must match as well.
        rows, columns = previous.cells.shape
        window = previous.get_cell_slices(boxes.grow(before, MARGIN * previous.cell_size))
        shift = find_shift(previous.cells, self._picture.cells, window, (columns // 2, rows // 2))
        if shift is None:
            return []
        expected = boxes.shift(before, *(step * previous.cell_size for step in shift))
        return [i for i, candidate in enumerate(candidates) if boxes.overlap(expected, candidate)]

    def _can_be(self, defect: Defect, box: Box, place: Box) -> bool:
        tile = self._grain.tile
        if defect.change:  # it has not moved, and once it has settled it has all its findings already
            return not defect.settled and boxes.gap(defect.spot, place) <= tile / 2
        axes = boxes.shared_axes(boxes.grow(defect.box, self._grain.slack), box)
        if not self._video:  # it does not move on the belt, but it may go on across the seam
            return axes == 2 and (not defect.settled or boxes.gap(defect.spot, place) <= tile / 2)
        if math.hypot(*defect.travel) < tile / 4:
            # The defect's speed is not known yet, so accept a finding in the same rows or columns, if it was
            # seen in the last frame.
            return axes > 0 and not defect.unseen
        backwards = np.dot(boxes.step(defect.spot, place), defect.travel) < 0
        if backwards and boxes.gap(defect.spot, place) > tile / 4:
            return False
        if defect.still and not defect.unseen:  # the belt has started again
            return axes > 0
        distance = math.hypot(*defect.speed) * defect.elapsed
        return boxes.gap(self._expected(defect), place) <= max(tile, distance) / 2

    def _outgrows(self, defect: Defect, group: Group) -> bool:
        """Whether there is more here than a settled defect can account for."""
        if not defect.settled:
            return False
        width, height = boxes.size(outline(group))
        known_width, known_height, known_area = defect.extent
        if self._grain.windows:  # one more window may catch it on each side
            most_width, most_height = known_width + self._grain.tile, known_height + self._grain.tile
        else:
            most_width, most_height = (round(GROWTH * n) + 8 for n in (known_width, known_height))
        if width > most_width:
            return True
        if not self._video:  # a rip goes on for any length
            return False
        return height > most_height or 0 < GROWTH * known_area < Mark(group, self._picture, self._grain).area

    def _follow(self, defect: Defect, group: Group) -> None:
        place = spot(group, self._grain)
        unchanged = defect.change and defect.change.new is None and boxes.overlap(defect.box, outline(group))
        if defect.mark and (unchanged or (defect.change and defect.settled)):
            defect.still, defect.speed = defect.still + 1, (0, 0)
            if not defect.settled:
                defect.mark.learn(group)
        else:
            defect.still, defect.mark = 0, Mark(group, self._picture, self._grain)
            if self._video and defect.elapsed:
                x, y = boxes.step(defect.spot, place)
                defect.travel = defect.travel[0] + x, defect.travel[1] + y
                defect.speed = x / defect.elapsed, y / defect.elapsed
        defect.box, defect.spot, defect.group = outline(group), place, group
        defect.elapsed = defect.unseen = defect.hidden = 0
        if not defect.settled:
            defect.extent = (*boxes.size(defect.box), defect.mark.area)
            defect.settled = defect.is_confirmed and defect.still >= SETTLE

    def _miss(self, defect: Defect) -> None:
        if not defect.change:  # it has left, so whatever comes to its place later is another
            defect.mark, defect.still = None, 0
        if defect.change and defect.settled and defect.hidden < HIDDEN:
            defect.hidden += 1
        else:
            defect.unseen += 1
