"""The state that all cameras share: the stop latch, the buzzer and the faults."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from flawline.live.events import Event, now
from flawline.live.health import Health
from flawline.live.snapshots import Snapshot

Message = dict[str, Any]
FAULT_HOLD = 1.0  # seconds for which the briefest fault stays on, so that a PLC sees it
PLC, LOG, MQTT, LINES = "PLC", "event log", "MQTT", "JSON lines"  # the outputs


class Signals(NamedTuple):
    stop: bool
    buzzer: bool
    fault: bool


class _Condition(NamedTuple):
    level: str  # fault or warn
    note: str


class Reason(NamedTuple):
    """Why the state is not `ok`."""

    level: str  # stop, fault or warn
    camera: str  # or the output that fails
    label: str
    note: str = ""


class Panel:
    """Memory only: listeners must not block, so nothing here waits for a disk or a network."""

    def __init__(self, cameras: Sequence[Health], model: str, buzzer_seconds: float, carrier: str) -> None:
        """`carrier` is the output that takes a stop to the belt. Its failure, or the log's, is a fault."""
        self.cameras, self.model = cameras, model
        self.listeners: list[Callable[[Message], None]] = []
        self.outputs: dict[str, Callable[[], str | None]] = {}  # each tells what is wrong with it
        self.record: Callable[[int, Event, Snapshot | None], None] | None = None
        self.belt_running = True  # unless the PLC says otherwise
        self.stops: frozenset[int] = frozenset()  # the events that hold the latch
        self._stopped_for: dict[int, Reason] = {}  # each of those, for a page that cannot read the log
        self._passing: dict[Reason, float] = {}  # warnings and faults, with the time until which they show
        self._vital = {carrier, LOG}
        self._numbers = itertools.count(1)
        self._lock = threading.RLock()
        self._buzzer_seconds = buzzer_seconds
        self._buzzer_until = self._fault_until = 0.0
        self._conditions: dict[tuple[str, str], _Condition] = {}  # by camera and name
        self._failing: dict[str, str] = {}  # outputs, with the reason
        self._announced: Message = {}
        self._beat = [0] * len(cameras)
        self._closed = False

    def restore(self, last_number: int, stops: Iterable[Mapping[str, Any]]) -> None:
        """Go on from the log, given the rows of its latched stops."""
        self._stopped_for = {row["id"]: Reason("stop", row["camera"], row["label"]) for row in stops}
        self._numbers, self.stops = itertools.count(last_number + 1), frozenset(self._stopped_for)

    def raise_event(self, event: Event, snapshot: Snapshot | None, was: tuple[str, str] | None = None) -> int:
        """A new event; it may be the worse form of a defect that `was` of another level or class."""
        with self._lock:
            number, values = next(self._numbers), asdict(event)
            reason = Reason(event.level, event.camera, event.label)
            if event.level == "stop":
                self.stops |= {number}
                self._stopped_for[number] = reason
            elif event.level == "warn":
                self._buzzer_until = self._passing[reason] = time.monotonic() + self._buzzer_seconds
            elif event.level == "fault":
                self._fault_until = self._passing[reason] = time.monotonic() + FAULT_HOLD
            self._announce()
            heading = {"type": "escalation", "was": was} if was else {"type": event.kind}
            self.publish({**heading, "id": number, **values})
            if self.record:
                self.record(number, event, snapshot)
            return number

    def acknowledge(self, numbers: Iterable[int]) -> None:
        """Release these stops alone: one that the operator has not seen yet stays."""
        with self._lock:
            released = self.stops & set(numbers)
            self.stops -= released
            self._stopped_for = {number: self._stopped_for[number] for number in self.stops}
            self._buzzer_until = 0
            self._passing = {
                reason: until for reason, until in self._passing.items() if reason.level != "warn"
            }
            self.publish({"type": "acknowledged", "time": now(), "ids": sorted(released)})
            self._announce()

    def refresh(self) -> None:
        """Turn changes in the health of cameras and outputs into events. Called for each frame, and by the clock."""
        with self._lock:
            self._refresh_cameras()
            self._refresh_outputs()
            self._announce()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._announce()

    def publish(self, message: Message) -> None:
        for listener in self.listeners:
            listener(message)

    def signals(self) -> Signals:
        with self._lock:
            warned = time.monotonic() < self._buzzer_until and not self._closed
            blind = self._closed or self._faulty() or self._starting()
            return Signals(bool(self.stops), bool(self.stops) or warned, blind)

    def beat(self) -> bool:
        """Whether the heartbeat may advance: no fault, and a new frame of every camera since it last did."""
        with self._lock:
            counts = [health.inspected for health in self.cameras]
            moved = all(
                count > before or health.resting(self.belt_running)
                for health, count, before in zip(self.cameras, counts, self._beat, strict=True)
            )
            if not moved or self.signals().fault:
                return False
            self._beat = counts
            return True

    def state(self) -> Message:
        with self._lock:
            return {"type": "state", "time": now(), **self._state()}

    def send_state(self, listener: Callable[[Message], None]) -> None:
        """Under the lock, so that `listener` gets it in order with the announced states."""
        with self._lock:
            listener(self.state())

    def status(self) -> Message:
        with self._lock:
            cameras = [self._camera_status(health) for health in self.cameras]
            stop_counts = Counter(self._stopped_for.values())
            reasons = [reason._asdict() | {"stop_count": stop_counts[reason]} for reason in self._reasons()]
            why = {"stops": sorted(self.stops), "reasons": reasons}
            return self._state() | why | {"model": self.model, "cameras": cameras}

    def _reasons(self) -> list[Reason]:
        """Worst first, and each thing once: a warning that has become a stop is named as the stop."""
        reasons = list(self._stopped_for.values())
        reasons += [Reason(each.level, *key, each.note) for key, each in self._conditions.items()]
        for name, note in self._failing.items():
            reasons.append(Reason("fault" if name in self._vital else "warn", name, "output", note))
        reasons += [reason for reason, until in self._passing.items() if time.monotonic() < until]
        worst: dict[tuple[str, str], Reason] = {}
        for reason in sorted(reasons, key=lambda reason: ("stop", "fault", "warn").index(reason.level)):
            worst.setdefault((reason.camera, reason.label), reason)
        return list(worst.values())

    def _refresh_cameras(self) -> None:
        before, self._conditions = self._conditions, {}
        begun = []
        for health in self.cameras:
            for level, notes in (("fault", health.faults(self.belt_running)), ("warn", health.warnings())):
                for name, note in notes.items():
                    key = health.camera.name, name
                    self._conditions[key] = _Condition(level, note)
                    # Each unreadable file is named, also when one follows another.
                    if key not in before or (name == "unreadable" and note != before[key].note):
                        begun.append((health, name, level, note))
        for condition in begun:
            self._raise_condition(*condition)
        for camera, name in before.keys() - self._conditions.keys():
            self.publish({"type": "cleared", "time": now(), "camera": camera, "label": name})

    def _refresh_outputs(self) -> None:
        before = self._failing
        self._failing = {name: note for name, ask in self.outputs.copy().items() if (note := ask())}
        for name in self._vital:
            if name in self._failing and name not in before:
                self.raise_event(
                    Event(name, "fault", "output", "fault", self.model, note=self._failing[name]), None
                )
            elif name in before and name not in self._failing:
                self.publish({"type": "cleared", "time": now(), "camera": name, "label": "output"})

    def _raise_condition(self, health: Health, name: str, level: str, note: str) -> None:
        kind = "fault" if level == "fault" else "unsure"
        pictured = name not in ("lost", "unreadable", "behind", "unreliable")
        place, snapshot = health.evidence() if pictured else ({}, None)
        self.raise_event(
            Event(health.camera.name, kind, name, level, self.model, note=note, **place), snapshot
        )

    def _camera_status(self, health: Health) -> Message:
        name = health.camera.name
        conditions = {
            label: each.note for (camera, label), each in self._conditions.items() if camera == name
        }
        return {
            "name": name,
            **health.counts(),
            "fps": 0 if "lost" in conditions or health.ended else round(health.fps, 1),
            "delay": round(health.delay, 3),
            "ended": health.ended,
            "conditions": conditions,
        }

    def _faulty(self) -> bool:
        return (
            time.monotonic() < self._fault_until
            or any(condition.level == "fault" for condition in self._conditions.values())
            or not self._vital.isdisjoint(self._failing)
        )

    def _starting(self) -> bool:
        return any(not (health.inspected or health.resting(self.belt_running)) for health in self.cameras)

    def _state(self) -> Message:
        signals = self.signals()
        ranked = {
            "stop": signals.stop,
            "offline": self._closed,
            "fault": self._faulty(),
            "warn": signals.buzzer or self._conditions or self._failing,
            "starting": signals.fault,
        }
        state = next((name for name, holds in ranked.items() if holds), "ok")
        return {"state": state, **signals._asdict(), "failing_outputs": self._failing}

    def _announce(self) -> None:
        if (state := self._state()) != self._announced:
            self._announced = state
            self.publish({"type": "state", "time": now(), **state})
