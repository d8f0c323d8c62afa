"""What each kind of model may do at a belt."""

import pytest
from watch_scene import CRACK, TEAR, ScriptedModel, belt, torn, until, write_frames, write_video
from watch_servers import FAULT, STOP

from flawline import FlawlineError
from flawline.live.levels import resolve_levels
from flawline.live.settings import Levels
from flawline.runtime.spec import Alarm, Head


def stops(spec, **given):
    return {label: levels.stop for label, levels in resolve_levels(spec, given).items()}


def test_a_whole_model_with_a_normal_class_stops_the_belt_by_default(start, tmp_path, plc):
    scan = write_frames(tmp_path / "scan", [belt(), torn(), torn(), belt()])
    run = start(scan, once=True, model=ScriptedModel("whole"), modbus=plc.settings).finish()
    assert [(event["frame"], event["level"]) for event in run.lines("defect")] == [(1, "stop"), (2, "stop")]
    assert plc.coil(STOP) and len(run.lines("frame")) == 4


def test_a_model_with_its_own_threshold_stops_for_every_finding_of_the_worst_class(start, tmp_path):
    alarm = Alarm(false_alarms=0.01, threshold=0, overwhelming=0.9)
    assert stops(ScriptedModel().spec) == {"tear": 0.8, "crack": None}
    assert stops(ScriptedModel(alarm=alarm).spec, tear=Levels(stop=0.9)) == {"tear": 0.9, "crack": None}
    faint = write_video(tmp_path / "faint.mkv", [belt((99, 99, TEAR, 7)) for _ in range(2)])
    assert [e["level"] for e in start(faint, model=ScriptedModel(alarm=alarm)).finish().lines("defect")] == [
        "stop"
    ]
    # One frame is judged by the finding's score: both of these have confidence 1.
    glimpses = [belt((50, 50, TEAR, 4)), *[belt()] * 3, belt((250, 150, TEAR)), belt()]
    run = start(write_video(tmp_path / "brief.mkv", glimpses), model=ScriptedModel("detector", alarm=alarm))
    assert [(e["frame"], e["level"]) for e in run.finish().lines("defect")] == [(4, "warn")]


def test_every_class_of_damage_in_every_head_of_a_whole_model_stops():
    spec = ScriptedModel("whole").spec
    assert stops(spec) == {"tear": 0.8, "crack": 0.8}
    edge = Head(name="edge", classes=["frayed", "good"], normal="good", severity=["frayed"])
    assert stops(spec.model_copy(update={"heads": [*spec.heads, edge]}))["edge:frayed"] == 0.8


def test_with_no_normal_class_only_the_named_classes_alarm(start, tmp_path):
    scan = write_frames(tmp_path / "scan", [torn(), belt((99, 99, CRACK))])
    model = ScriptedModel("whole", normal=None)
    assert start(scan, once=True, model=model, alarms={"crack": {}}).finish().labels("defect") == ["crack"]
    assert "No class can alarm" in start(scan, once=True, model=model).finish().said[0]


def test_a_plc_is_refused_if_no_class_can_alarm(start, camera, plc):
    never = Levels(warn=None, stop=None).model_dump()
    for values in [
        {"model": ScriptedModel("whole", normal=None)},
        {"alarms": {"tear": never, "crack": never}},
    ]:
        with pytest.raises(FlawlineError, match="No class of this model can alarm"):
            start(camera.url, modbus=plc.settings, **values)
    assert not plc.requests


def test_an_unreliable_model_is_a_fault_and_still_stops_the_belt(start, camera, plc):
    run = start(camera.url, model=ScriptedModel(reliable=False), modbus=plc.settings)
    until(lambda: run.inspected() > 30)
    assert run.state() == "fault" and plc.coil(FAULT) and not plc.heartbeat()
    assert "unreliable" in run.labels("fault") and any("Unreliable" in line for line in run.said)
    camera.picture = torn
    until(lambda: plc.coil(STOP))


def test_an_unreliable_model_that_the_user_accepts_is_never_green(start, camera, plc):
    model = ScriptedModel(reliable=False)
    run = start(camera.url, model=model, modbus=plc.settings, accept_unreliable=True, buzzer_seconds=0.01)
    plc.beats()
    assert run.stop().labels("unsure") == ["unreliable"]
    assert "ok" not in [line["state"] for line in run.lines("state")]
