"""Random belts, acknowledgements, restarts and failures. Two promises hold throughout:

every new defect gives an event or a fault, and a stop ends only by acknowledgement.
"""

import itertools
import queue
import shutil
import threading
from contextlib import suppress

import numpy as np
import pytest
from watch_scene import TEAR, Line, ScriptedModel, belt, until
from watch_servers import FAULT, STOP

from flawline import FlawlineError
from flawline.cli.watch import acknowledge
from flawline.live.events import EventLog
from flawline.live.frames import Frame, Trouble
from flawline.live.loop import Watch

MODES = ["tiles", "detector", "whole"]


class Belt:
    """A belt under a camera that may have fixed marks on its glass."""

    def __init__(self, rng):
        self._rng = rng
        self.marks = [self._spot(20, 172) for _ in range(rng.integers(3))]
        self._speed, self._down = int(rng.integers(8, 60)), rng.random() < 0.5

    def _spot(self, top, bottom):
        return (
            int(self._rng.integers(20, 300)),
            int(self._rng.integers(top, bottom)),
            TEAR,
            int(self._rng.integers(8, 12)),
        )

    def clean(self, count):
        return [belt(*self.marks) for _ in range(count)]

    def tear(self):
        """The frames in which a new tear passes, half of them in the lane of a mark or next to it."""
        x, first, grey, half = self._spot(12, 20)
        if self.marks and self._rng.random() < 0.5:
            x = int(np.clip(self.marks[0][0] + self._rng.integers(-40, 40), 20, 300))
        rows = range(first, 182, self._speed)
        return [belt(*self.marks, (x, y if self._down else 192 - y, grey, half)) for y in rows]


@pytest.mark.parametrize("seed", range(24))
def test_each_new_tear_stops_the_belt_and_nothing_else_does(seed):
    rng = np.random.default_rng(seed)
    scene, line = Belt(rng), Line(ScriptedModel(MODES[seed % 3]))
    assert bool(line.show(scene.clean(8))) == bool(scene.marks)
    for _ in range(6):
        if line.panel.stops and rng.random() < 0.7:
            line.acknowledge()
        before = line.panel.stops
        line.show(scene.tear())
        assert line.panel.stops > before
        line.show(scene.clean(3))
        before = line.panel.stops
        assert line.show(scene.clean(rng.integers(12))) == [] and line.panel.stops == before


class Fed(Watch):
    """Its camera shows what the test puts in `feed`."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.feed = queue.Queue()

    def source(self, camera):
        for index in itertools.count():
            if (item := self.feed.get()) is None:
                return
            yield item if isinstance(item, Trouble) else Frame(item, index, index / 25)


class Plant:
    """A watch with its log and a PLC, and what an operator would know of them."""

    def __init__(self, start, plc, link, mode, scene, full):
        self._start, self._plc, self._link, self._mode, self._full = start, plc, link, mode, full
        self._scene = scene
        self.owed = False  # a stop that nobody has acknowledged
        self._begin()

    def _begin(self):
        modbus = self._plc.settings | {"port": self._link.port}
        camera = {"source": __file__}  # a recording, so that no frame is skipped
        self._run = self._start(
            camera, kind=Fed, model=ScriptedModel(self._mode), modbus=modbus, page={"enabled": False}
        )
        self.panel = self._run.panel
        self._show(self._scene.clean(8))
        self.owed |= bool(self._scene.marks)  # they are new to this run

    def _show(self, frames):
        count = self._run.inspected() + len(frames)
        for frame in frames:
            self._run.watch.feed.put(frame)
        until(lambda: self._run.inspected() == count)

    def tear(self):
        before = self.panel.stops
        self._show(self._scene.tear() + self._scene.clean(3))
        assert self.panel.stops > before
        self.owed = True

    def tear_in_damaged_frames(self):
        self._run.watch.feed.put(Trouble("unreadable", "a frame is damaged"))
        until(lambda: "unreadable" in self.panel.status()["cameras"][0]["conditions"])
        assert self.panel.signals().fault
        self._show(self._scene.clean(3))

    def acknowledge_on_the_page(self):
        self.panel.acknowledge(self.panel.stops)
        self.owed = False

    def acknowledge_by_command(self):
        if self._full.is_set():
            with pytest.raises(FlawlineError, match="cannot write"), pytest.MonkeyPatch.context() as patch:
                patch.setattr("flawline.live.latch.PATIENCE", 0.1)
                acknowledge(self._run.log)
        else:
            acknowledge(self._run.log)
            until(lambda: not self.panel.stops)
            self.owed = False

    def fail_or_mend_the_log(self):
        self._full.clear() if self._full.is_set() else self._full.set()

    def fail_or_mend_the_plc(self):
        self._link.refuse(not self._link.refusing)

    def restart(self, lose_log=False):
        """A stop must have reached the log or the coil: with both away, nothing can hold it but the fault."""
        if self._link.refusing and (self._full.is_set() or lose_log):
            self.fail_or_mend_the_plc()
            self.check()
        self.end()
        assert self._link.refusing or self._plc.coil(FAULT)
        if lose_log:
            shutil.rmtree(self._run.log)
        self._full.clear()
        self._begin()

    def restart_without_the_log(self):
        self.restart(lose_log=True)

    def end(self):
        self._run.watch.feed.put(None)
        with suppress(FlawlineError):  # it says which output missed the last state
            self._run.finish()

    def check(self):
        failing = {"PLC"} if self._link.refusing else set()
        failing |= {"event log"} if self._full.is_set() else set()
        until(lambda: self.panel.status()["failing_outputs"].keys() == failing)
        if failing:
            assert self.panel.signals().fault
        if not self._link.refusing:
            assert bool(self.panel.stops) >= self.owed
            until(
                lambda: (
                    self._plc.coil(STOP) == bool(self.panel.stops) and self._plc.coil(FAULT) >= bool(failing)
                )
            )


@pytest.mark.parametrize("seed", range(6))
def test_a_stop_ends_only_by_acknowledgement(seed, start, plc, relay, monkeypatch):
    for name, value in {
        "worker.TICK": 0.02,
        "loop.TICK": 0.02,
        "recorder.PROBE": 0.02,
        "plc.FAREWELL": 0,
    }.items():
        monkeypatch.setattr(f"flawline.live.{name}", value)
    full, write = threading.Event(), EventLog._run

    def failing(log, statement, *values):
        if full.is_set() and statement.startswith(("INSERT", "UPDATE watch SET alive")):
            raise FlawlineError("database or disk is full")
        return write(log, statement, *values)

    monkeypatch.setattr(EventLog, "_run", failing)
    rng = np.random.default_rng(seed)
    scene = Belt(rng)
    scene.marks = scene.marks[: seed % 2]  # a mark stops each new run, which would hide a lost stop
    plant = Plant(start, plc, relay(plc.port), MODES[seed % 3], scene, full)
    steps = [plant.tear] * 3 + [plant.restart, plant.restart_without_the_log, plant.tear_in_damaged_frames]
    steps += [plant.acknowledge_on_the_page, plant.acknowledge_by_command]
    steps += [plant.fail_or_mend_the_log, plant.fail_or_mend_the_plc]
    for step in rng.choice(steps, 25):
        held, clearings = plant.owed and plc.coil(STOP), plc.clearings
        print(step.__name__)
        step()
        plant.check()
        if held and plant.owed:  # not even for a moment
            assert plc.clearings == clearings
    plant.end()
