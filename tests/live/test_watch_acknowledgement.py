"""An acknowledgement covers only the belt that was in view."""

from pathlib import Path

import numpy as np
import pytest
from belt_simulator import DAMAGE_KINDS, BeltSimulator
from watch_scene import TEAR, Line, ScriptedModel, belt

import flawline
from flawline.live.levels import levels_reached, resolve_levels

FIXTURES = Path(__file__).parents[1] / "fixtures"
SCRIPTED_MODES = ["detector", "tiles", "whole"]


class Conveyor:
    """A simulated belt and its inspection, with an account of the detected damage that no stop has signalled."""

    def __init__(self, rng, model, simulator, line_scan):
        self._rng, self._model, self._line_scan, self.simulator = rng, model, line_scan, simulator
        self._levels = resolve_levels(model.spec, {})
        self._speed = simulator.height if line_scan else int(simulator.height * rng.uniform(0.15, 0.7) ** 2)
        self._blur = 1 if line_scan else int(self._speed * rng.choice([0, 0.2]))
        self._is_flipped = not line_scan and rng.random() < 0.5
        self._unsignalled = np.zeros(len(simulator.damage), bool)  # for each row of the belt
        self._signalled_until = 0  # the first row that has not been in view during a stop
        self.line = Line(model, line_scan=line_scan)
        self.acknowledgement_count = self.max_unsignalled_length = 0

    def _inspect(self, step):
        simulator = self.simulator
        image = simulator.capture(step, self._blur if step else 1)
        self.line.show([image[::-1].copy() if self._is_flipped else image])
        top, bottom = simulator.position, simulator.position + simulator.height
        if self.line.panel.stops:
            self._signalled_until, self._unsignalled[:] = bottom, False
            return
        self._unsignalled[top:bottom] |= self._get_detected_rows()
        passed_length = self._unsignalled[self._signalled_until : top].sum()
        self.max_unsignalled_length = max(self.max_unsignalled_length, passed_length)
        assert passed_length <= simulator.height

    def _get_detected_rows(self):
        simulator = self.simulator
        damage = simulator.damage[simulator.position : simulator.position + simulator.height]
        detected = np.zeros(damage.shape, bool)
        if self._model.spec.geometry.mode == "whole":  # The scripted model detects every tear.
            detected[:] = True
        for finding in self.line.health.latest.snapshot.findings:
            if "stop" in levels_reached(self._levels, finding.label, finding.confidence):
                left, top, right, bottom = finding.box
                detected[top:bottom, left:right] = True
        return ((detected[::-1] if self._is_flipped else detected) & damage).any(1)

    def add_damage(self):
        self.simulator.add_damage(self._rng.choice(DAMAGE_KINDS), int(self._rng.integers(100)))

    def run(self):
        """Until a stop, after which the belt coasts for up to two frames."""
        for _ in range(self._rng.integers(1, 6 + 3 * self.simulator.height // self._speed)):
            if self.line.panel.stops:
                break
            self._inspect(self._speed)
        for _ in range(self._rng.integers(3) if self.line.panel.stops else 0):
            self._inspect(self._speed)

    def acknowledge_and_run(self):
        if self.line.panel.stops:
            self.line.acknowledge()
            self.acknowledgement_count += 1
        if self._rng.random() < 0.5:
            self.stand_still()
        self.run()

    def stand_still(self):
        """A line-scan camera that the belt triggers sends nothing."""
        for _ in range(0 if self._line_scan else self._rng.integers(1, 8)):
            self._inspect(0)

    def reconnect(self):
        """Once, or after each frame. The belt that moves on during an outage passes under a fault."""
        for _ in range(self._rng.integers(1, 6)):
            self.line.disconnect()
            self._inspect(0 if self.line.panel.stops and not self._line_scan else self._speed)

    def restart(self):
        """The latched stops come back from the log; the tracked defects do not."""
        stops = [{"id": number, "camera": "", "label": "tear"} for number in self.line.panel.stops]
        self.line = Line(self._model, line_scan=self._line_scan)
        self.line.panel.restore(max((stop["id"] for stop in stops), default=0), stops)


def run_random_sequence(seed, model, size, damage_level, line_scan, action_count, texture=None):
    rng = np.random.default_rng(seed)
    conveyor = Conveyor(rng, model, BeltSimulator(rng, size, damage_level, texture=texture), line_scan)
    conveyor.simulator.add_damage(DAMAGE_KINDS[2 + seed % 3], length=20 * size[1])
    actions = [conveyor.acknowledge_and_run] * 7 + [conveyor.add_damage] * 2
    actions += [conveyor.stand_still, conveyor.reconnect, conveyor.restart]
    for action in rng.choice(actions, action_count):
        action()
    return conveyor


@pytest.mark.parametrize("line_scan", [False, True])
@pytest.mark.parametrize("seed", range(9))
def test_at_most_one_frame_length_of_unacknowledged_damage_passes(seed, line_scan):
    model = ScriptedModel(SCRIPTED_MODES[seed // 3])
    assert run_random_sequence(seed, model, (320, 192), TEAR, line_scan, 25).acknowledgement_count > 3


@pytest.mark.parametrize("line_scan", [False, True])
@pytest.mark.parametrize(
    ("seed", "file_name"), [(1, "model-v1.onnx"), (2, "model-v2.onnx"), (4, "model-v2.onnx")]
)
def test_at_most_one_frame_length_passes_with_a_trained_model(seed, file_name, line_scan):
    model = flawline.load(FIXTURES / file_name, threads=1)
    assert run_random_sequence(seed, model, (384, 320), 20, line_scan, 20).acknowledgement_count > 3


def stop_on(kind, mode, speed, length=None):
    """An acknowledged stop, with the belt at a standstill."""
    simulator, line = (
        BeltSimulator(np.random.default_rng(0), (320, 192), TEAR, 4000),
        Line(ScriptedModel(mode)),
    )
    simulator.add_damage(kind, length=length)
    while not line.panel.stops or (kind.endswith("rip") and simulator.position < 200):
        line.show([simulator.capture(speed)])
    line.show(simulator.capture(0) for _ in range(3))
    line.acknowledge()
    return simulator, line


@pytest.mark.parametrize("mode", SCRIPTED_MODES)
@pytest.mark.parametrize("speed", [4, 30, 90])
def test_an_acknowledged_rip_may_stand_in_view_but_stops_the_belt_once_more_of_it_arrives(mode, speed):
    simulator, line = stop_on("straight rip", mode, speed, length=3000)
    assert line.show(simulator.capture(0) for _ in range(12)) == []
    assert line.show(simulator.capture(speed) for _ in range(192 // speed))
    assert line.panel.stops


@pytest.mark.parametrize("speed", [6, 25, 60])
@pytest.mark.parametrize("distance", [0, 100, 300])
def test_an_acknowledged_splice_leaves_and_a_slit_behind_it_stops_the_belt(speed, distance):
    simulator, line = stop_on("splice", "detector", speed)
    slit_rows = simulator.add_damage("tear", distance)
    while simulator.position + speed + simulator.height <= slit_rows.start:
        assert line.show([simulator.capture(speed)]) == []
    while not line.panel.stops:
        assert simulator.position < slit_rows.stop
        line.show([simulator.capture(speed)])


def test_a_rip_that_starts_at_a_fixed_point_in_view_is_no_mark_on_the_lens():
    def capture():
        image = belt()
        image[140:, 95:105] = TEAR
        return image

    line = Line(ScriptedModel("detector"))
    line.show(capture() for _ in range(8))
    line.acknowledge()
    assert line.show(capture() for _ in range(2)) and line.panel.stops


@pytest.mark.parametrize("line_scan", [False, True])
def test_a_rip_stays_acknowledged_while_the_plc_says_that_the_belt_is_stopped(line_scan):
    def capture():
        image = belt()
        image[:, 95:105] = TEAR
        return image

    line = Line(ScriptedModel("detector"), line_scan=line_scan)
    line.show(capture() for _ in range(3))
    line.panel.belt_running = False
    line.acknowledge()
    assert line.show(capture() for _ in range(10)) == []
    line.panel.belt_running = True
    assert line.show(capture() for _ in range(2)) and line.panel.stops
