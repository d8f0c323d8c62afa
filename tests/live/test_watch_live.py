"""Real streams and a real Modbus server, each killed mid-run."""

import io
import json
import random
import socket
import threading

import pytest
from watch_scene import CRACK, TEAR, ScriptedModel, belt, torn, until, write_frames, write_video
from watch_servers import BUZZER, FAULT, RUNNING, STOP

from flawline import FlawlineError
from flawline.cli.watch import acknowledge
from flawline.live.events import EventLog


@pytest.mark.parametrize("camera", ["mjpeg", "mpegts", "rtsp"], indirect=True)
def test_a_killed_stream_is_a_fault_until_it_is_back(start, camera, plc):
    run = start(camera.url, modbus=plc.settings)
    plc.beats()
    assert not plc.coil(FAULT)
    camera.kill()
    until(lambda: plc.coil(FAULT))
    assert plc.stands_still() and run.labels("fault")[-1] == "lost"
    camera.picture = torn
    camera.start()
    until(lambda: plc.coil(STOP) and not plc.coil(FAULT))
    assert plc.beats() and run.labels("defect") == ["tear"]


def test_one_hung_camera_stops_the_heartbeat_of_all(start, camera, plc):
    pattern = {
        "source": "testsrc2=size=128x96,noise=alls=20:allf=t,lut=y=val/4+50,realtime",
        "format": "lavfi",
    }
    run = start({"source": camera.url, "lost_seconds": 1.5}, pattern, modbus=plc.settings)
    plc.beats()
    camera.hung = True
    assert plc.stands_still()
    until(lambda: plc.coil(FAULT))
    camera.hung = False
    assert plc.beats() and run.panel.cameras[1].inspected


def test_slow_inspection_skips_frames_and_keeps_to_the_newest(start, camera):
    run = start({"source": camera.url, "max_skipped": 0.5}, model=ScriptedModel(delay=0.2))
    until(lambda: "behind" in run.labels("fault"))
    camera.picture, before = torn, run.inspected()
    until(lambda: run.panel.stops)
    assert run.inspected() - before <= 5  # a queue would hold some sixty frames by now
    assert run.panel.status()["cameras"][0]["skipped"] > run.inspected()


@pytest.mark.parametrize("camera", ["mpegts"], indirect=True)
def test_a_stream_that_lags_its_time_stamps_is_behind_and_opened_afresh(start, camera):
    run = start({"source": camera.url, "behind_seconds": 0.4})
    until(run.inspected)
    camera.pause = 0.15
    until(lambda: "behind" in run.labels("fault"))
    assert until(lambda: len(camera.requests) > 1)


def test_a_stop_waits_for_a_plc_that_is_away_and_outlasts_its_restart(start, camera, plc):
    run = start(camera.url, modbus=plc.settings)
    plc.beats()
    plc.kill()
    until(lambda: "PLC" in run.panel.status()["failing_outputs"])
    assert run.state() == "fault" and until(lambda: "PLC" in [line["camera"] for line in run.lines("fault")])
    camera.picture = torn
    until(lambda: run.panel.stops)
    camera.picture = belt
    for _ in range(2):
        plc.start()
        until(lambda: plc.coil(STOP) and plc.coil(BUZZER))
        until(lambda: not run.panel.status()["failing_outputs"])
        plc.kill()
    with pytest.raises(FlawlineError, match="A stop is pending"):
        run.stop()


def test_a_stop_is_latched_across_a_restart_until_acknowledged(start, camera, plc, tmp_path):
    start(write_video(tmp_path / "torn.mkv", [torn(), torn()]), modbus=plc.settings).finish()
    assert plc.coil(STOP) and plc.coil(FAULT)  # nobody watches now
    plc.client.write_coil(STOP, False)
    run = start(camera.url, modbus=plc.settings)
    plc.beats()
    assert plc.coil(STOP) and all(line["stop"] for line in run.lines("state"))
    acknowledge(run.log)
    until(lambda: not plc.coil(STOP) and not plc.coil(BUZZER))
    assert not EventLog(run.stop().log).latched()


def test_an_acknowledged_defect_in_view_does_not_stop_again_but_a_new_one_does(start, camera):
    camera.picture = torn
    run = start(camera.url)
    run.panel.acknowledge(first := until(lambda: run.panel.stops))
    before = run.inspected()
    until(lambda: run.inspected() > before + 12)
    assert run.state() == "ok"
    camera.picture = lambda: belt((99, 99, TEAR), (280, 99, TEAR))
    until(lambda: run.panel.stops)
    run.panel.acknowledge(first)  # a click on a page that had not shown the second yet
    assert run.panel.stops


def test_a_warning_sounds_the_buzzer_for_a_while_and_only_named_addresses_are_written(start, camera, plc):
    plc.client.write_coil(STOP, True)
    start(
        camera.url, modbus={"host": "127.0.0.1", "port": plc.port, "buzzer_coil": BUZZER}, buzzer_seconds=0.5
    )
    camera.picture = lambda: belt((99, 99, CRACK))
    until(lambda: plc.coil(BUZZER))
    until(lambda: not plc.coil(BUZZER))
    assert plc.coil(STOP) and not plc.heartbeat()


def test_a_refused_coil_is_shown_and_holds_the_heartbeat(start, camera, plc):
    run = start(camera.url, modbus=plc.settings | {"stop_coil": 5000})
    until(run.inspected)
    assert "coil 5000 refused" in until(lambda: run.panel.status()["failing_outputs"])["PLC"]
    assert plc.stands_still() and until(lambda: plc.coil(FAULT))


def test_a_line_scan_camera_may_be_silent_while_the_plc_says_that_the_belt_stands(start, plc, tmp_path):
    scan = {"source": write_frames(tmp_path / "scan", []), "lost_seconds": 0.5}
    run = start(scan, modbus=plc.settings | {"running_coil": RUNNING})
    assert plc.beats() and plc.beats() and not run.lines("fault")
    plc.client.write_coil(RUNNING, True)
    assert until(lambda: run.labels("fault")) == ["lost"]


def test_outputs_that_hang_do_not_stall_the_inspection(start, camera, monkeypatch):
    release = threading.Event()

    class Stalled(io.StringIO):
        def write(self, text):
            release.wait()
            return super().write(text)

    save = EventLog.save
    monkeypatch.setattr(EventLog, "save", lambda *arguments: release.wait() and save(*arguments))
    camera.picture = torn
    with socket.create_server(("127.0.0.1", 0)) as mute:  # takes connections, and never answers
        modbus = {"host": "127.0.0.1", "port": mute.getsockname()[1], "stop_coil": 0}
        run = start(camera.url, out=Stalled(), modbus=modbus)
        try:
            until(lambda: run.panel.stops and run.inspected() > 20)
        finally:
            release.set()
    assert until(lambda: run.labels("defect")) == ["tear"]
    assert until(EventLog(run.log).latched) == run.panel.stops


def test_logins_reach_the_camera_and_nothing_else(start, camera, capfd, caplog):
    url = camera.url.replace("//", "//admin:hunter2@") + "/pw=hunter2?key=hunter2"
    run = start(url)
    until(run.inspected)
    camera.kill()
    until(lambda: "refused" in str(run.panel.status()))
    shown = json.dumps(run.panel.status())
    run.stop()
    shown += run.out.getvalue() + str(run.said) + str(capfd.readouterr()) + caplog.text
    shown += (run.log / "events.sqlite").read_bytes().decode("latin-1")
    assert "hunter2" in camera.requests[0]
    assert "hunter2" not in shown and "admin" not in shown and f"127.0.0.1:{camera.port}" in shown


@pytest.mark.parametrize("camera", ["rtsp"], indirect=True)
def test_a_cut_rtsp_link_is_a_fault_until_it_is_mended(start, camera, plc, relay):
    link = relay(camera.port, rtsp=True)
    run = start({"source": f"rtsp://127.0.0.1:{link.port}/live", "lost_seconds": 2}, modbus=plc.settings)
    plc.beats()
    link.cut, connections = True, link.connections
    until(lambda: plc.coil(FAULT) and link.connections > connections)
    assert plc.stands_still() and "lost" in run.labels("fault")
    camera.picture, link.cut = torn, False
    until(lambda: plc.coil(STOP) and not plc.coil(FAULT))


@pytest.mark.parametrize("camera", ["rtsp"], indirect=True)
def test_lost_rtsp_packets_are_a_fault_until_whole_pictures_come(start, camera, plc, relay):
    link = relay(camera.port, rtsp=True)
    run = start(f"rtsp://127.0.0.1:{link.port}/live", modbus=plc.settings)
    plc.beats()
    chance = random.Random(0)
    link.loses = lambda packet: chance.random() < 0.05
    until(lambda: plc.coil(FAULT) and "unreadable" in run.labels("fault"))
    link.loses = lambda packet: False
    assert plc.beats()
    camera.picture = torn
    until(lambda: plc.coil(STOP))
