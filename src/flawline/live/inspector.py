"""One camera's work on each frame. Alarms come first; all bookkeeping follows them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from flawline.live import boxes
from flawline.live.alarms import Alarm, Alarms
from flawline.live.boxes import Box
from flawline.live.events import Event, now
from flawline.live.frames import Frame, Trouble
from flawline.live.health import Health, Inspected
from flawline.live.lens import Lens
from flawline.live.levels import class_key, gives_places, is_overwhelming
from flawline.live.motion import frames_overlap
from flawline.live.panel import Message, Panel
from flawline.live.seams import Seams
from flawline.live.settings import Levels
from flawline.live.sightings import Grain, Picture, Sighting
from flawline.live.snapshots import Snapshot, placed
from flawline.runtime.results import Finding, Prediction
from flawline.support.errors import FlawlineError

if TYPE_CHECKING:
    from flawline.runtime.model import Model


class Inspector:
    def __init__(
        self, model: "Model", health: Health, panel: Panel, levels: Mapping[str, Levels], every_frame: bool
    ) -> None:
        self._model, self._health, self._panel = model, health, panel
        self._camera = camera = health.camera
        self._placed = gives_places(model.spec)
        self._every_frame = every_frame or not self._placed
        self._lens = Lens(model, camera)
        geometry = self._lens.geometry
        tile_size = max(2, round(geometry.tile / geometry.scale))
        grain = Grain(tile_size, windows=geometry.mode == "tiles", whole=not self._placed)
        self._alarms = Alarms(camera, levels, grain, partial(is_overwhelming, model.spec))
        self._seams = Seams(grain.tile, known=bool(camera.line_scan))
        self._previous_picture: Picture | None = None

    def take(self, item: Frame | Trouble) -> None:
        if isinstance(item, Trouble):
            self._fail(item)
        else:
            try:
                self._inspect(item)
            except FlawlineError as error:
                if not self._health.inspected:  # the settings are wrong, not the picture
                    raise
                self._fail(Trouble("unreadable", str(error)))
        self._panel.refresh()

    def interrupt(self) -> None:
        """The frames break off here, or end."""
        self._seams.interrupt()
        self._raise(self._alarms.interrupt())

    def _fail(self, trouble: Trouble) -> None:
        self._health.fail(*trouble)
        self.interrupt()

    def _inspect(self, frame: Frame) -> None:
        region, image, prediction, sample = self._lens.look(frame.image)
        snapshot = self._snapshot(frame.image, prediction, region, whole=True)
        picture = Picture(image, prediction.heat, 0, frame.place(), region[:2], snapshot)
        missed_count, self._previous_picture = self._count_missed_frames(frame, picture), picture
        if prediction.blank:  # a fault; there is nothing in the picture to find
            self.interrupt()
        else:
            sightings = self._sightings(prediction, picture)
            if not self._camera.overlapping:
                sightings += self._across_seam(picture, frame)
            alarms = self._alarms.update(
                sightings,
                picture,
                frame.skipped,
                self._panel.stops,
                missed_count=missed_count,
                belt_running=self._panel.belt_running,
            )
            self._raise(alarms)
        self._health.observe(Inspected(frame, snapshot, now()), sample, prediction, missed_count)
        if self._every_frame:
            self._panel.publish(self._verdict(frame, prediction))

    def _count_missed_frames(self, frame: Frame, picture: Picture) -> int:
        """The frames skipped before this one, unless the inspected frames still show all the belt N times."""
        previous = self._previous_picture
        if not frame.skipped or not self._camera.overlapping:
            return frame.skipped
        if not previous or not self._panel.belt_running:
            return 0
        max_fraction = 1 / self._camera.n_of_m[0]
        is_covered = frames_overlap(previous.cells, picture.cells, picture.cell_size, max_fraction)
        return 0 if is_covered else frame.skipped

    def _snapshot(self, image: np.ndarray, prediction: Prediction, region: Box, *, whole: bool) -> Snapshot:
        """`prediction` is of that `region` of the image."""
        findings = placed(prediction.findings, *region[:2])
        task = self._model.spec.task
        return Snapshot(image, boxes.centre(region), self._lens.enlargement, task, findings, region, whole)

    def _sightings(self, prediction: Prediction, picture: Picture) -> list[Sighting]:
        findings = prediction.findings
        if not self._placed:
            height, width = picture.image.shape[:2]
            box, centre = (0, 0, width, height), (width // 2, height // 2)
            findings = [
                Finding(class_key(self._model.spec, head, verdict.label), verdict.confidence, box, centre)
                for head, verdict in prediction.heads.items()
            ]
        return [Sighting(finding, picture) for finding in findings]

    def _across_seam(self, below: Picture, frame: Frame) -> list[Sighting]:
        """Inspect a strip that lies half in this frame and half in those before it, if it continues them."""
        if frame.skipped:
            self._seams.interrupt()
        seam = self._seams.strip(below.image) if self._camera.seamed and self._placed else None
        if not seam:
            self._raise(self._alarms.interrupt())
            return []
        strip, top = seam
        prediction = self._lens.look_across(frame.image, strip, top)
        snapshot = self._snapshot(strip, prediction, (0, 0, strip.shape[1], strip.shape[0]), whole=False)
        picture = Picture(strip, prediction.heat, top, below.place, below.origin, snapshot)
        return [] if prediction.blank else self._sightings(prediction, picture)

    def _raise(self, alarms: list[Alarm]) -> None:
        for alarm in alarms:
            defect, event = alarm.defect, self._event(alarm)
            snapshot, (x, y) = alarm.sighting.picture.snapshot, alarm.sighting.finding.point
            assert snapshot
            left, top = alarm.sighting.picture.origin if snapshot.whole else (0, 0)
            defect.event = self._panel.raise_event(
                event, replace(snapshot, point=(left + x, top + y)), alarm.was
            )
            defect.first_event = defect.first_event or defect.event

    def _event(self, alarm: Alarm) -> Event:
        sighting, origin = alarm.sighting, alarm.sighting.picture.origin
        left, top, right, bottom = boxes.shift(alarm.box, *origin)
        return Event(
            self._camera.name,
            "defect",
            sighting.finding.label,
            alarm.level,
            self._panel.model,
            confidence=round(sighting.finding.confidence, 4),
            x=sighting.point[0] + origin[0],
            y=sighting.point[1] + origin[1],
            left=left,
            top=top,
            right=right,
            bottom=bottom,
            escalates=alarm.defect.first_event,
            **sighting.picture.place,
        )

    def _verdict(self, frame: Frame, prediction: Prediction) -> Message:
        heads = {
            name: {"label": head.label, "confidence": round(head.confidence, 4), "status": head.status}
            for name, head in prediction.heads.items()
        }
        about = {"type": "frame", "time": now(), "camera": self._camera.name, **frame.place()}
        return about | {"status": prediction.status, "heads": heads}
