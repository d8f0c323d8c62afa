"""The region of interest and the scale: the model's own, or a camera's in their place."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from watch_scene import CRACK, TEAR, Line, ScriptedModel, belt, write_frames

import flawline
from flawline.cli.watch import _mention_model_in_use
from flawline.data.sample.belt import belt_image
from flawline.live import boxes
from flawline.live.history import read_events
from flawline.live.lens import Lens
from flawline.live.settings import Camera
from flawline.runtime.roi import roi_of

MODEL = Path(__file__).parents[1] / "fixtures" / "model-v1.onnx"


def with_geometry(model, **values):
    model.spec = model.spec.model_copy(update={"geometry": model.spec.geometry.model_copy(update=values)})
    return model


def two_lanes():
    """Leaves out the left edge, and a roller in the middle."""
    mask = np.zeros((192, 320), bool)
    mask[:, 40:140] = mask[:, 180:] = True
    return mask


@pytest.fixture
def found(start, tmp_path):
    """Where the defects of these frames are reported."""

    def found(frames, model, **camera):
        shutil.rmtree(tmp_path / "log", ignore_errors=True)
        run = start({"source": write_frames(tmp_path / "scan", frames), **camera}, model=model, once=True)
        return sorted((event["x"], event["y"]) for event in run.finish().lines("defect"))

    return found


def test_the_models_region_is_the_default_and_a_cameras_replaces_it(found, tmp_path):
    frames = [belt((20, 20, TEAR), (160, 60, CRACK), (250, 150, CRACK))]
    model = with_geometry(ScriptedModel("detector"), roi=roi_of((100, 50, 320, 192)))
    Image.fromarray(two_lanes()).save(tmp_path / "lanes.png")  # beside the settings file
    assert found(frames, model) == [(160, 60), (250, 150)]
    assert found(frames, model, roi=[0, 0, 200, 100]) == [(20, 20), (160, 60)]
    assert found(frames, model, roi="lanes.png") == [(250, 150)]
    assert len(found(frames, model, roi="all")) == 3


def test_a_cameras_scale_replaces_the_models_and_events_keep_the_ratio(found, tmp_path):
    model = with_geometry(ScriptedModel(), scale=2)
    for given, window, ratio in [(None, 32, 1), (0.5, 128, 0.25)]:
        found([belt((8, 8, TEAR))], model, scale=given)
        (event,) = read_events(tmp_path / "log")
        assert (event.findings[0].box, event.scale) == ((0, 0, window, window), ratio)


@pytest.mark.parametrize(
    "geometry", [{"roi": roi_of(two_lanes())}, {"roi": roi_of((200, 0, 320, 192))}, {"crop": (0.6, 0, 0, 0)}]
)
def test_a_seam_is_inspected_within_the_region_alone(found, geometry):
    # Each tear is halved by the seam, and half of one is too small for the model.
    long_belt = belt((20, 192, TEAR), (160, 192, TEAR), (230, 192, TEAR), size=(320, 384))
    assert found(np.split(long_belt, 2), with_geometry(ScriptedModel(), **geometry)) == [(229, -1)]


def test_a_clock_outside_the_mask_hides_no_freeze():
    line, still = Line(with_geometry(ScriptedModel(), roi=roi_of(two_lanes())), frozen_seconds=0.1), belt()
    for second in range(9):
        frame = still.copy()
        frame[:, 150:170] = 60 + second
        line.show([frame])
    assert "frozen" in line.panel.status()["cameras"][0]["conditions"]


@pytest.mark.parametrize("masked", [False, True])
def test_a_real_model_finds_in_watch_what_it_finds_in_predict(masked):
    frame = belt_image("tear", np.random.default_rng(0), (640, 384))
    roi = two_lanes().repeat(2, 0).repeat(2, 1) if masked else (80, 30, 600, 384)
    model = with_geometry(flawline.load(MODEL, threads=1), roi=roi_of(roi), scale=0.8, crop=(0, 0, 0, 0.1))
    look, (predicted,) = Lens(model, Camera(source="belt.mp4")).look(frame), model.predict(frame)
    watched = [(each.score, boxes.shift(each.box, *look.region[:2])) for each in look.prediction.findings]
    assert watched and watched == [(each.score, each.box) for each in predicted.findings]


def test_a_newest_model_that_is_not_in_use_is_pointed_out(tmp_path, capsys):
    newest, in_use = tmp_path / "model.onnx", tmp_path / "in-use.onnx"
    newest.write_text("new")
    for content, told in [("new", False), ("old", True)]:
        in_use.write_text(content)
        _mention_model_in_use(newest)
        assert (str(in_use) in capsys.readouterr().err) == told
