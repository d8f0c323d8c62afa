"""Whether a camera is really being inspected."""

import time
import zlib
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from flawline.live.frames import Frame
from flawline.live.settings import Camera
from flawline.live.snapshots import Snapshot
from flawline.live.video import DAMAGED
from flawline.runtime.results import Prediction

WINDOW = 3.0  # seconds over which the frame rate is taken
SKIP_WINDOW = 30  # camera frames over which the fraction of missed frames is taken
MAX_OVERLAY_FRACTION = 0.25  # of the pixels, and of the rows
MAX_ENCODER_ERROR = 16  # grey levels
FROZEN_FRAMES = 5  # where every frame shows another stretch of belt
UNFAMILIAR = "the picture is unlike the training images"  # if the model names no cause


class Sustained:
    """On once a condition held in N of M frames, off after `clear` frames without it."""

    def __init__(self, need: int, of: int, clear: int) -> None:
        self._need, self._clear = need, clear
        self._recent: deque[bool] = deque(maxlen=of)
        self._clean = 0
        self._on = False

    def update(self, holds: bool) -> bool:
        self._recent.append(holds)
        self._clean = 0 if holds else self._clean + 1
        self._on = self._clean < self._clear if self._on else holds and sum(self._recent) >= self._need
        return self._on


class FrozenFrameDetector:
    """For how long no image has been new. An encoder turns one image into a cycle, hence the digests."""

    def __init__(self) -> None:
        self.frames, self.seconds = 0, 0.0
        self._digests: deque[int] = deque(maxlen=300)
        self._last_new_sample: np.ndarray | None = None
        self._since = 0.0

    def add(self, sample: np.ndarray, clock: float) -> None:
        digest = zlib.crc32(sample.tobytes())
        if digest in self._digests or self._differs_only_by_overlay(sample):
            self.frames += 1
        else:
            self._digests.append(digest)
            self.frames, self._since, self._last_new_sample = 0, clock, sample
        self.seconds = clock - self._since

    def _differs_only_by_overlay(self, sample: np.ndarray) -> bool:
        """Sensor noise changes about half of the pixels. A burnt-in clock changes a few rows, and the encoder's
        prediction carries a trace of that to some other pixels."""
        previous = self._last_new_sample
        if previous is None or previous.shape != sample.shape:
            return False
        is_changed = sample != previous
        unsaturated_count = np.count_nonzero(is_changed | ((sample > 0) & (sample < 255)))
        if np.count_nonzero(is_changed) > MAX_OVERLAY_FRACTION * unsaturated_count:
            return False
        row_differences = np.abs(sample.astype(np.int16) - previous).max(axis=1)
        return bool((row_differences > MAX_ENCODER_ERROR).mean() <= MAX_OVERLAY_FRACTION)


class Inspected(NamedTuple):
    frame: Frame
    snapshot: Snapshot
    time: str


class Health:
    """One camera's counts and faults. Other threads read them, so each is replaced whole."""

    def __init__(self, camera: Camera, recording: bool) -> None:
        self.camera = camera
        self.inspected = self.skipped = self.unreadable = 0
        self.fps = self.delay = 0.0
        self.unsure = self.ended = False
        self.latest: Inspected | None = None
        # Faults and warnings that no frame can clear, because they are the model's.
        self.lasting_faults: dict[str, str] = {}
        self.lasting_warnings: dict[str, str] = {}
        self._recording = recording
        self._heard = time.monotonic()
        self._faults: dict[str, str] = {}
        self._inspection_times: deque[float] = deque()
        self._missed: deque[bool] = deque(maxlen=SKIP_WINDOW)  # for each of the camera's latest frames
        self._pictures, self._keys = FrozenFrameDetector(), FrozenFrameDetector()
        clear = camera.gap_frames if camera.overlapping else 1
        self._black, self._unfamiliar = Sustained(*camera.n_of_m, clear), Sustained(*camera.n_of_m, clear)
        self._unfamiliar_note = UNFAMILIAR
        frames = camera.unsure_frames or (50 if camera.overlapping else 5)
        self._unsure = Sustained(round(0.8 * frames), frames, clear)

    def observe(
        self, inspected: Inspected, sample: np.ndarray, prediction: Prediction, missed_count: int
    ) -> None:
        """`sample` is of the pixels that the model saw. `missed_count` frames before it were not inspected."""
        frame, now = inspected.frame, time.monotonic()
        self._count(frame, now)
        self._missed.extend([*[missed_count > 0] * min(frame.skipped, SKIP_WINDOW), False])
        black = self._black.update(prediction.blank)
        # Black frames count as unfamiliar too, so that a mixture of the two is a fault.
        unfamiliar = self._unfamiliar.update(prediction.status == "unfamiliar") and not black
        if prediction.status == "unfamiliar":  # the fault outlasts it by some frames, and keeps its cause
            self._unfamiliar_note = prediction.note or UNFAMILIAR
        faults = {
            "black": black and "the picture is black or featureless",
            "unfamiliar": unfamiliar and self._unfamiliar_note,
            "frozen": self._frozen(frame, sample) and "the picture repeats",
            "unreadable": frame.tainted and DAMAGED.note,
            "behind": self._describe_lag(missed_count),
        }
        self._faults = {name: note for name, note in faults.items() if note}
        self.unsure = self._unsure.update(prediction.status == "unsure")
        self.latest, self._heard = inspected, now

    def fail(self, name: str, note: str) -> None:
        """A fault that lasts until the next good frame."""
        self.unreadable += name == "unreadable"
        self._faults = self._faults | {name: note}

    def faults(self, belt_running: bool) -> dict[str, str]:
        faults = self.lasting_faults | self._faults
        if not belt_running:
            faults.pop("frozen", None)
        if self.resting(belt_running):
            self._heard = time.monotonic()
        elif not self._recording and time.monotonic() - self._heard > self.camera.lost_seconds:
            faults.setdefault("lost", f"no picture for {self.camera.lost_seconds:g} s")
        return faults

    def warnings(self) -> dict[str, str]:
        unsure = {"unsure": "the model has been unsure for a while"} if self.unsure else {}
        return self.lasting_warnings or unsure

    def resting(self, belt_running: bool) -> bool:
        """A line-scan camera that the belt triggers sends nothing while the belt stands."""
        return self.camera.seamed and not belt_running

    def counts(self) -> dict[str, int]:
        return {"inspected": self.inspected, "skipped": self.skipped, "unreadable": self.unreadable}

    def evidence(self) -> tuple[dict[str, Any], Snapshot | None]:
        """The place and picture of the latest frame, for an event that is not about one spot."""
        latest = self.latest
        return (latest.frame.place(), latest.snapshot) if latest else ({}, None)

    def _count(self, frame: Frame, now: float) -> None:
        self.inspected += 1
        self.skipped += frame.skipped
        self.delay = now - frame.arrived
        times = self._inspection_times
        times.append(now)
        while len(times) > 2 and now - times[1] > WINDOW:
            times.popleft()
        if span := now - times[0]:
            self.fps = (len(times) - 1) / span

    def _describe_lag(self, missed_count: int) -> str:
        """The note of the `behind` fault, or an empty string."""
        if self._recording:
            return ""
        if self.delay > self.camera.behind_seconds:
            return "the inspection cannot keep up with the camera"
        if not self.camera.overlapping:  # Each frame is the only one of its stretch of belt.
            return f"{missed_count} frames were not inspected" if missed_count else ""
        if sum(self._missed) > self.camera.max_skipped * SKIP_WINDOW:
            return f"over max_skipped={self.camera.max_skipped:g} of the frames are skipped, so belt passes uninspected"
        return ""

    def _frozen(self, frame: Frame, sample: np.ndarray) -> bool:
        """A standing belt still has sensor noise; a frozen camera repeats itself, except for any overlay.

        At a constant bit rate an encoder keeps refining a frozen picture, and only its key frames repeat.
        """
        self._pictures.add(sample, frame.seconds or 0)
        if frame.key:
            self._keys.add(sample, frame.seconds or 0)
        if self.camera.overlapping:
            return max(self._pictures.seconds, self._keys.seconds) > self.camera.frozen_seconds
        return self._pictures.frames >= FROZEN_FRAMES
