"""Which detections confirm each other, and when frames that were not inspected are a fault."""

import numpy as np
import pytest
from belt_simulator import BeltSimulator
from PIL import Image, ImageDraw
from watch_scene import CRACK, TEAR, Line, ScriptedModel, belt, torn, write_video

LOCALISING_MODES = ["detector", "tiles"]


@pytest.mark.parametrize("mode", LOCALISING_MODES)
@pytest.mark.parametrize(
    ("first", "second"), [((12, 12), (308, 180)), ((308, 12), (12, 180)), ((20, 170), (220, 30))]
)
def test_detections_that_no_travel_connects_do_not_confirm_each_other(mode, first, second):
    line = Line(ScriptedModel(mode))
    line.show([belt((*first, TEAR)), belt((*second, TEAR)), belt(), belt(), belt()])
    assert not line.panel.stops


@pytest.mark.parametrize("mode", LOCALISING_MODES)
@pytest.mark.parametrize("step", [(0, 150), (280, 0), (30, 150), (60, 60), (140, 80), (80, -80)])
def test_two_detections_confirm_a_tear_at_any_speed_and_on_a_slanted_belt(mode, step):
    x, y = 20, 20 if step[1] >= 0 else 170
    line = Line(ScriptedModel(mode))
    line.show([belt((x, y, TEAR)), belt((x + step[0], y + step[1], TEAR))])
    assert line.panel.stops


def test_a_rip_that_is_detected_in_every_fourth_frame_stops_the_belt():
    ripped = belt()
    ripped[:, 95:105] = TEAR
    line = Line(ScriptedModel("detector"))
    line.show([ripped, belt(), belt(), belt(), ripped])
    assert line.panel.stops


@pytest.mark.parametrize("mode", [*LOCALISING_MODES, "whole"])
@pytest.mark.parametrize("greys", [[TEAR] * 2, [CRACK, CRACK, TEAR, TEAR]])
def test_confirmation_continues_across_reconnects(mode, greys):
    line = Line(ScriptedModel(mode))
    for index, grey in enumerate(greys):
        line.show([belt((100, 20 + 40 * index, grey))])
        line.disconnect()
    assert ("stop", "tear") in [
        (reason["level"], reason["label"]) for reason in line.panel.status()["reasons"]
    ]


def get_faults(line):
    return list(line.health.faults(line.panel.belt_running))


@pytest.mark.parametrize(
    ("step", "blur", "skipped", "expected"),
    [
        (0, 1, 3, []),
        (10, 1, 3, []),  # The inspected frames show all of the belt at least twice.
        (40, 1, 3, ["behind"]),
        (90, 20, 3, ["behind"]),
        (90, 20, 1, ["behind"]),
        (90, 20, 0, []),
    ],
)
def test_skipped_frames_are_a_fault_unless_the_inspected_ones_overlap(step, blur, skipped, expected):
    simulator = BeltSimulator(np.random.default_rng(0), (320, 192), TEAR, 8000)
    line = Line(ScriptedModel("detector"), recording=False)
    line.show((simulator.capture(step * (1 + skipped), blur) for _ in range(14)), skipped)
    assert get_faults(line) == expected
    line.show(simulator.capture(step, blur) for _ in range(25))
    assert get_faults(line) == []


def test_one_detection_stops_the_belt_if_the_frames_that_could_confirm_it_were_skipped():
    for skipped, has_stopped in [(1, False), (3, True)]:
        line = Line(ScriptedModel("detector"), recording=False)
        line.show([belt(), torn()], skipped)
        assert bool(line.panel.stops) == has_stopped


def test_any_skipped_frame_of_a_line_scan_is_a_fault():
    line = Line(ScriptedModel("detector"), recording=False, line_scan=True)
    line.show([belt()])
    line.show([belt()], skipped=1)
    assert get_faults(line) == ["behind"]


@pytest.mark.parametrize(
    ("codec", "options"), [("ffv1", {}), ("libx264", {"g": "10", "tune": "zerolatency"})]
)
@pytest.mark.parametrize(("is_frozen", "expected"), [(True, ["frozen"]), (False, [])])
def test_a_burnt_in_clock_does_not_hide_a_frozen_camera(start, tmp_path, codec, options, is_frozen, expected):
    simulator = BeltSimulator(np.random.default_rng(0), (192, 128), TEAR, 200)
    first_frame, frames = simulator.capture(0), []
    for index in range(120):
        image = Image.fromarray(first_frame if is_frozen else simulator.capture(0)).copy()
        ImageDraw.Draw(image).text((4, 4), f"12:00:{index / 25:05.2f}", fill=200)
        frames.append(np.asarray(image))
    path = write_video(tmp_path / "belt.mkv", frames, codec, **options)
    assert start({"source": path, "frozen_seconds": 1}).finish().labels("fault")[:1] == expected
