"""When a defect alarms: once it is confirmed, again if it gets worse, and after one overwhelming frame."""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from flawline.live import boxes
from flawline.live.boxes import Box
from flawline.live.levels import levels_reached
from flawline.live.settings import Camera, Levels
from flawline.live.sightings import Grain, Picture, Sighting, enclose_tight_boxes, outline
from flawline.live.tracker import Defect, Group, Tracker
from flawline.runtime.results import Finding

LEVELS = ("stop", "warn")  # worst first
GLIMPSE_WAIT = 2  # frames that an overwhelming sighting waits to be confirmed, which makes it one event


@dataclass(frozen=True)
class Alarm:
    defect: Defect
    level: str
    sighting: Sighting  # the most confident finding of the class that alarms
    box: Box  # around all of the defect's findings
    was: tuple[str, str] | None  # the level and class that it had


@dataclass(frozen=True)
class _Glimpse:
    sighting: Sighting
    box: Box
    frame: int


class Alarms:
    """One camera's alarms."""

    def __init__(
        self,
        camera: Camera,
        levels: Mapping[str, Levels],
        grain: Grain,
        overwhelming: Callable[[Finding], bool],
    ) -> None:
        self._levels, self._grain, self._overwhelming = levels, grain, overwhelming
        self._need, self._of = camera.n_of_m
        self._tracker = Tracker(camera, grain)
        # Every (level, class) that can be raised, worst first.
        self._ladder = [(level, label) for level in LEVELS for label in levels]
        # For each of a defect's last M frames, the levels that it reached.
        self._history: dict[Defect, deque[set[str]]] = {}
        self._glimpses: dict[Defect, _Glimpse] = {}
        self._frame = 0

    def update(
        self,
        sightings: Sequence[Sighting],
        picture: Picture,
        skipped: int,
        latched: Collection[int],
        *,
        missed_count: int = 0,
        belt_running: bool = True,
    ) -> list[Alarm]:
        """Take the next frame; return the defects that alarm for the first time, or worse than before.

        `missed_count` is the number of `skipped` frames that may have shown belt which no inspected frame does.
        """
        self._frame += 1
        for defect in self._tracker.defects:
            has_stopped = defect.raised and defect.raised[0] == "stop"
            if has_stopped and defect.event not in latched and not defect.acknowledgement:
                self._tracker.acknowledge(defect)
        counted = [sighting for sighting in sightings if self._reached(sighting.finding)]
        seen = self._tracker.update(counted, picture, skipped)
        self._history = {defect: self._history.get(defect) or deque(maxlen=self._of) for defect in seen}
        for defect, group in seen.items():
            self._record(defect, group)
        # N of M tolerates M - N frames without a detection. Each further missed frame could have confirmed one.
        required_count = max(1, min(self._need, self._of - missed_count))
        alarms = self._confirm(seen, required_count)
        acknowledged = {defect: group for defect, group in seen.items() if defect.acknowledgement}
        if any(alarm.level == "stop" for alarm in alarms) or any(defect.event in latched for defect in seen):
            # This camera holds the belt anyway, and releasing that stop acknowledges all that it shows.
            for defect in acknowledged:
                self._tracker.acknowledge(defect)
        else:
            for defect, group in acknowledged.items():
                if self._tracker.expire_acknowledgement(defect, group, belt_running):
                    alarms += self._confirm({defect: group}, required_count)
        return alarms + self._warn_of_glimpses(self._frame - GLIMPSE_WAIT)

    def interrupt(self) -> list[Alarm]:
        """No frame follows on the last, so nothing more can confirm what it showed."""
        alarms = self._warn_of_glimpses(self._frame)
        self._tracker.interrupt()
        return alarms

    def _reached(self, finding: Finding) -> set[str]:
        return levels_reached(self._levels, finding.label, finding.confidence)

    def _worse(self, defect: Defect) -> list[tuple[str, str]]:
        """The alarms that the defect can still raise, worst first."""
        return self._ladder[: self._ladder.index(defect.raised)] if defect.raised else self._ladder

    def _record(self, defect: Defect, group: Group) -> None:
        levels = set().union(*(self._reached(sighting.finding) for sighting in group))
        self._history[defect].append(levels)
        if "stop" in levels:
            defect.detected_length += self._measure_length(group)

    def _confirm(self, groups: Mapping[Defect, Group], required_count: int) -> list[Alarm]:
        alarms = (self._advance(defect, group, required_count) for defect, group in groups.items())
        return [alarm for alarm in alarms if alarm]

    def _advance(self, defect: Defect, group: Group, required_count: int) -> Alarm | None:
        best = {
            s.finding.label: s for s in sorted(group, key=lambda s: (s.finding.confidence, s.finding.score))
        }
        reached = {label: self._reached(sighting.finding) for label, sighting in best.items()}
        history = self._history[defect]
        worse = [(level, label) for level, label in self._worse(defect) if label in best]
        for level, label in worse:
            # The level must be reached in N of the last M frames. Any class counts, so a label that wavers
            # between frames cannot hide a defect.
            is_frequent = sum(level in frame for frame in history) >= required_count
            # A rip that the model detects only now and then counts too, once it exceeds N - 1 full frames.
            if level in reached[label] and (is_frequent or defect.detected_length > self._need - 1):
                defect.is_confirmed = True
                return self._raise(defect, level, best[label], outline(group))
        for level, label in worse:
            if level == "warn" and self._overwhelming(best[label].finding):
                self._glimpses.setdefault(defect, _Glimpse(best[label], outline(group), self._frame))
        return None

    def _measure_length(self, group: Group) -> float:
        """The longer side of the findings, as a fraction of the frame."""
        height, width = group[0].picture.image.shape[:2]
        box_width, box_height = boxes.size(enclose_tight_boxes(group, self._grain))
        return min(1, max(box_width / width, box_height / height))

    def _warn_of_glimpses(self, until: int) -> list[Alarm]:
        alarms = []
        for defect in [defect for defect, glimpse in self._glimpses.items() if glimpse.frame <= until]:
            glimpse = self._glimpses.pop(defect)
            if ("warn", glimpse.sighting.finding.label) in self._worse(defect):
                alarms.append(self._raise(defect, "warn", glimpse.sighting, glimpse.box))
        return alarms

    def _raise(self, defect: Defect, level: str, sighting: Sighting, box: Box) -> Alarm:
        was, defect.raised = defect.raised, (level, sighting.finding.label)
        return Alarm(defect, level, sighting, box, was)
