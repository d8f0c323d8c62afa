"""Writes the event log on a thread of its own, so that a slow or full disk never stalls inspection."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial

from flawline.live.events import Event, EventLog
from flawline.live.frames import Done
from flawline.live.panel import LOG, Message, Panel
from flawline.live.progress import Note, Progress
from flawline.live.snapshots import Snapshot
from flawline.live.worker import BACKLOG, Worker

PICTURE_BYTES = 64e6  # snapshots that wait; beyond this, events go without
PROBE = 5.0  # seconds between trial writes, which find a failed disk before a stop needs it


class Recorder:
    def __init__(self, log: EventLog, panel: Panel, quota_mb: float) -> None:
        self.log, self._panel, self._quota = log, panel, quota_mb * 1e6
        self.progress = Progress(log.folder)
        self._rows: deque[Callable[[], None]] = deque()
        self._pictures: deque[tuple[int, Snapshot]] = deque()
        self._notes: deque[Note] = deque(maxlen=100 * BACKLOG)
        self._saved_stops = log.latched()
        self._probe_at = 0.0
        files = [file for file in log.folder.glob("snapshots/*.jpg") if file.stem.isdecimal()]
        self._sizes = dict(sorted((int(file.stem), file.stat().st_size) for file in files))  # oldest first
        self._worker = Worker(self._work)
        panel.restore(log.last_number(), filter(None, map(log.get, self._saved_stops)))
        panel.record = self._record
        panel.listeners.append(self._hear)
        panel.outputs[LOG] = self._worker.fault
        self._worker.start()

    def note(self, folder: str, file: str, done: Done | None = None) -> None:
        """Note how much of a file is inspected, or with None that it has gone."""
        self._notes.append((folder, file, done))

    def close(self) -> None:
        self._worker.finish()
        try:
            self._work()  # raises if something is still unwritten
        finally:
            self.progress.close()

    def _record(self, number: int, event: Event, snapshot: Snapshot | None) -> None:
        # With a full backlog, events are dropped. The one that first latches a stop is always kept.
        if len(self._rows) >= BACKLOG and self._panel.stops != {number}:
            return
        self._rows.append(partial(self._save, number, event))
        held = {id(waiting.image): waiting.image.nbytes for _, waiting in self._pictures.copy()}
        if snapshot and (id(snapshot.image) in held or sum(held.values()) < PICTURE_BYTES):
            self._pictures.append((number, snapshot))
        self._worker.wake.set()

    def _hear(self, message: Message) -> None:
        if message["type"] == "acknowledged" and message["ids"]:
            self._rows.append(partial(self._acknowledge, message["ids"]))
            self._worker.wake.set()

    def _work(self) -> None:
        # Read these before writing the events. They are saved afterwards, so no file counts as inspected while
        # its event is unwritten.
        notes, asked = list(self._notes.copy()), self.log.flag("asked")
        self._take_acknowledgements()
        self._write_rows()
        if asked or time.monotonic() >= self._probe_at:
            self.log.show_life()
            self._probe_at = time.monotonic() + PROBE
        if notes:
            self.progress.write(notes)
            for _ in notes:
                self._notes.popleft()
        for _ in range(len(self._pictures)):
            number, snapshot = self._pictures.popleft()
            self._write_rows()  # rows hold the latch, so they never wait behind pictures
            self._sizes[number] = self.log.attach(number, snapshot).stat().st_size
            self._keep_quota()
            self._worker.progress()

    def _write_rows(self) -> None:
        while self._rows:
            self._rows[0]()  # stays for another try if it fails
            self._rows.popleft()
            self._worker.progress()

    def _save(self, number: int, event: Event) -> None:
        self.log.save(number, event)
        if event.level == "stop":
            self._saved_stops.add(number)
        self._keep_quota()

    def _acknowledge(self, numbers: list[int]) -> None:
        self.log.acknowledge(numbers)
        self._saved_stops -= set(numbers)

    def _take_acknowledgements(self) -> None:
        """Those that `flawline acknowledge` wrote."""
        if self._saved_stops and (released := self.log.acknowledged(self._saved_stops)):
            self._saved_stops -= released
            self._panel.acknowledge(released)

    def _keep_quota(self) -> None:
        """Rows get a quarter of the quota and snapshots the rest. The oldest go first."""
        while self.log.size() > self._quota / 4 and (forgotten := self.log.forget_oldest(100)):
            for number in self._sizes.keys() & forgotten:
                self._drop_snapshot(number)
        excess = sum(self._sizes.values()) - self._quota * 3 / 4
        while excess > 0:
            excess -= self._drop_snapshot(next(iter(self._sizes)))

    def _drop_snapshot(self, number: int) -> int:
        self.log.detach(number)
        return self._sizes.pop(number)
