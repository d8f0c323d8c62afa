"""Which findings are a defect that has alarmed already, and which are new."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from watch_scene import CRACK, TEAR, Line, ScriptedModel, belt

import flawline
from flawline.data.sample import belt as sample
from flawline.data.sample import paint

MODEL = Path(__file__).parents[1] / "fixtures" / "model-v1.onnx"
MARK = (100, 96, TEAR)
every_mode = pytest.mark.parametrize("mode", ["tiles", "detector", "whole"])
placed = pytest.mark.parametrize("mode", ["tiles", "detector"])


def passing(x, *fixed, speed=20):
    return [belt((x, y, TEAR), *fixed) for y in range(10, 190, speed)]


def acknowledged(mode, *spots, frames=3, **camera):
    line = Line(ScriptedModel(mode), **camera)
    assert len(line.show(belt(*spots) for _ in range(frames))) == 1
    line.acknowledge()
    return line


@every_mode
@pytest.mark.parametrize("aside", [0, 10, 24, 48, 80])
def test_each_tear_that_passes_on_or_beside_an_acknowledged_mark_stops_the_belt(mode, aside):
    line = acknowledged(mode, MARK)
    for _ in range(3):
        assert line.show(belt(MARK) for _ in range(12)) == [] and not line.panel.stops
        assert line.show(passing(MARK[0] + aside, MARK))
        line.acknowledge()


@every_mode
def test_an_acknowledged_mark_that_grows_stops_the_belt_again_and_once(mode):
    line = acknowledged(mode, MARK)
    assert len(line.show(belt(MARK, (100, 108, TEAR)) for _ in range(30))) == 1 and line.panel.stops


@every_mode
@pytest.mark.parametrize("second", [(100, 110, TEAR), (124, 96, TEAR), (250, 60, TEAR)])
def test_marks_acknowledged_one_after_another_hide_no_further_damage(mode, second):
    line, spots = acknowledged(mode, MARK), [MARK]
    for spot in (second, (84, 90, TEAR), (108, 80, TEAR)):
        spots.append(spot)
        assert line.show(belt(*spots) for _ in range(4))
        line.acknowledge()
        assert line.show(belt(*spots) for _ in range(12)) == []


@every_mode
def test_shaking_and_a_change_of_light_are_no_new_damage(mode):
    line, rng = acknowledged(mode, MARK), np.random.default_rng(0)
    shaken = [(100 + rng.integers(-1, 2), 96 + rng.integers(-1, 2), TEAR) for _ in range(60)]
    assert line.show(belt(spot, level=80 + i // 4) for i, spot in enumerate(shaken)) == []


@every_mode
def test_an_acknowledged_mark_that_the_model_finds_only_now_and_then_does_not_stop_again(mode):
    class Doubtful(ScriptedModel):
        blind = False

        def inspect(self, image):
            return super().inspect(belt() if self.blind else image)

    model = Doubtful(mode)
    line = Line(model)
    line.show(belt(MARK) for _ in range(3))
    line.acknowledge()
    for frames in (1, 3, 2, 3, 40, 3):
        model.blind = not model.blind
        assert line.show(belt(MARK) for _ in range(frames)) == []
    assert line.show(passing(MARK[0], MARK))


@placed
@pytest.mark.parametrize("speed", [2, 9, 40])
def test_an_acknowledged_tear_leaves_when_the_belt_starts_and_the_next_one_stops_it(mode, speed):
    line = acknowledged(mode, (100, 70, TEAR), frames=10)
    assert line.show(belt((100, y, TEAR)) for y in range(70, 210, speed)) == []
    assert len(line.show(passing(100))) == 1 and line.panel.stops


@placed
def test_a_tear_beside_a_mark_that_only_warns_is_an_event_of_its_own(mode):
    line, mark = Line(ScriptedModel(mode)), (100, 96, CRACK)
    line.show(belt(mark) for _ in range(10))
    for _ in range(3):
        assert [event["label"] for event in line.show([*passing(130, mark), belt(mark)])] == ["tear"]


@every_mode
@pytest.mark.parametrize("pattern", ["xx...xx", "xxx..xxx", "xxx.....xxx"])
def test_two_tears_five_frames_apart_in_one_place_are_two_events(mode, pattern):
    assert len(Line(ScriptedModel(mode)).show(belt(MARK) if c == "x" else belt() for c in pattern)) == 2


@placed
@pytest.mark.parametrize("speed", [12, 20, 40, 70])
def test_two_tears_five_frames_apart_in_one_lane_are_two_events(mode, speed):
    frames = [belt((100, i * speed, TEAR), (100, (i - 5) * speed, TEAR)) for i in range(25)]
    assert len(Line(ScriptedModel(mode)).show(frames)) == 2


def test_a_speck_inside_an_acknowledged_finding_that_fills_the_frame_is_new():
    standing = belt()  # On a running belt, a finding of this size is a rip that never ends.

    def stained(*spots):
        noise = belt(*spots)
        image = np.where(noise == TEAR, noise, standing + noise % 3)
        image[:4], image[:, :4] = TEAR, TEAR  # its box is the whole frame
        return image

    line = Line(ScriptedModel("detector"))
    line.show(stained() for _ in range(3))
    line.acknowledge()
    assert line.show(stained() for _ in range(10)) == []
    (event,) = line.show(stained((200, y, TEAR, 4)) for y in range(30, 190, 30))
    assert (event["x"], event["level"]) == (200, "stop")


@placed
def test_a_tear_beside_an_acknowledged_streak_in_a_line_scan_is_new(mode):
    def streaked(*spots):
        image = belt(*spots)
        image[:, 95:105] = TEAR
        return image

    line = Line(ScriptedModel(mode), line_scan=True)
    assert len(line.show(streaked() for _ in range(3))) == 1
    line.panel.belt_running = False  # Otherwise each frame of the streak is more of a rip.
    for aside in (0, 14, 40):
        line.acknowledge()
        assert line.show(streaked() for _ in range(4)) == []
        assert line.show([streaked((104 + aside, 96, TEAR))]) and line.panel.stops


@pytest.mark.parametrize("seed", [0, 4])
def test_a_trained_model_tells_tears_from_a_mark_while_a_dusty_belt_runs(seed):
    rng, (width, height), speed = np.random.default_rng(seed), (640, 512), 64
    scene = replace(sample.random_scene(rng), sideways=False, shadow=0)
    surface = sample.photograph("perfect", scene, rng, (width, 4096))[0].astype(np.float32)

    def cut(image, x, y):
        path = paint.wander(rng, np.array([x, y], float), np.pi / 2, 150, 0.16)
        return image * (1 - 0.75 * paint.strokes(rng, image.shape[::-1], [path], 10))

    lens = cut(np.ones((height, width), np.float32), 250, 256)
    # The belt runs down the picture, so the frames climb the surface. Tears come at frames 12, 26 and 40.
    tops = 4096 - height - speed * np.arange(54)
    for x, frame in [(400, 12), (350, 26), (250, 40)]:
        surface = cut(surface, x, tops[frame] - 80)
    frames = [
        paint.to_bytes(surface[top : top + height] * lens + rng.normal(0, 2, lens.shape)) for top in tops
    ]
    line = Line(flawline.load(MODEL))
    assert len(line.show(frames[:3])) == 1
    line.acknowledge()
    assert line.show(frames[3:12]) == []
    for first in (12, 26, 40):
        assert line.show(frames[first : first + 14])
        line.acknowledge()
