"""A stop ends by acknowledgement alone, whatever happens to the log, the PLC or the process."""

import json
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
from watch_scene import ScriptedModel, belt, torn, until, write_video
from watch_servers import FAULT, STOP

from flawline import FlawlineError
from flawline.cli.watch import acknowledge
from flawline.live.events import EventLog
from flawline.live.loop import Watch
from flawline.live.settings import read_settings


@pytest.fixture
def torn_video(tmp_path):
    return write_video(tmp_path / "torn.mkv", [torn(), torn()])


@pytest.fixture
def full_disk(monkeypatch):
    """While it is set, a watch can write nothing to its log."""
    full, run = threading.Event(), EventLog._run

    def failing(log, statement, *values):
        if full.is_set() and statement.startswith(("INSERT", "UPDATE watch SET alive")):
            raise FlawlineError("database or disk is full")
        return run(log, statement, *values)

    monkeypatch.setattr(EventLog, "_run", failing)
    monkeypatch.setattr("flawline.live.latch.PATIENCE", 0.5)
    return full


def failing(run):
    return run.panel.status()["failing_outputs"]


@pytest.mark.parametrize("by_old_rule", [False, True])
def test_the_working_folder_does_not_matter_to_a_settings_file(
    tmp_path, torn_video, monkeypatch, by_old_rule
):
    def watch(video, config):
        with open(tmp_path / "out", "w") as out:
            run = Watch(ScriptedModel(), read_settings(config, [str(video)]), out, print)
            run.run()
        return run.panel.stops

    for name in ("first", "second", "etc"):
        (tmp_path / name).mkdir()
    config, clean = tmp_path / "etc" / "watch.yaml", write_video(tmp_path / "clean.mkv", [belt()])
    config.write_text(json.dumps({"page": {"port": 0}}))
    monkeypatch.chdir(tmp_path / "first")
    assert watch(torn_video, None if by_old_rule else config) == watch(clean, config) == {1}
    monkeypatch.chdir(tmp_path / "second")
    assert watch(clean, config) == {1}
    acknowledge(config=config)
    assert not watch(clean, config) and len(list(tmp_path.rglob("events.sqlite"))) == 1


@pytest.mark.parametrize("late", [False, True])
def test_a_stop_coil_found_on_is_latched_until_acknowledged(start, camera, plc, relay, late):
    plc.client.write_coil(STOP, True)
    link = relay(plc.port)
    link.cut = late
    run = start(camera.url, modbus=plc.settings | {"port": link.port})
    until(run.inspected)
    link.cut = False
    plc.beats()
    assert plc.coil(STOP) and run.labels("latch") == ["stop coil"]
    acknowledge(run.log)
    until(lambda: not plc.coil(STOP))


def test_an_acknowledgement_while_no_watch_runs_clears_the_coil_at_the_next_start_alone(
    start, camera, plc, torn_video
):
    acknowledge(start(torn_video, modbus=plc.settings).finish().log)
    assert plc.coil(STOP)
    run = start(camera.url, modbus=plc.settings)
    until(lambda: not plc.coil(STOP))
    run.stop()
    plc.client.write_coil(STOP, True)
    run = start(camera.url, modbus=plc.settings)
    assert until(lambda: run.panel.stops)


def test_a_stop_that_the_log_cannot_take_is_a_fault_and_outlasts_a_restart(start, camera, plc, full_disk):
    run = start(camera.url, modbus=plc.settings)
    plc.beats()
    full_disk.set()
    camera.picture = torn
    until(lambda: plc.coil(STOP) and plc.coil(FAULT) and "event log" in failing(run))
    with pytest.raises(FlawlineError, match="cannot write its log"):
        acknowledge(run.log)
    with pytest.raises(FlawlineError, match="disk is full"):
        run.stop()
    camera.picture = belt
    full_disk.clear()
    run = start(camera.url, modbus=plc.settings)
    plc.beats()
    assert plc.coil(STOP) and run.panel.stops


def test_a_full_disk_is_found_before_a_stop_needs_it_and_the_log_catches_up(
    start, camera, full_disk, monkeypatch
):
    monkeypatch.setattr("flawline.live.recorder.PROBE", 0.1)
    run = start(camera.url)
    until(lambda: run.state() == "ok")
    full_disk.set()
    until(lambda: "event log" in failing(run))
    assert run.state() == "fault"
    camera.picture = torn
    until(lambda: run.panel.stops)
    full_disk.clear()
    assert until(EventLog(run.log).latched) == run.panel.stops
    until(lambda: not run.panel.signals().fault)


def test_deleting_the_row_or_the_log_releases_nothing(start, camera, monkeypatch):
    monkeypatch.setattr("flawline.live.recorder.PROBE", 0.1)
    camera.picture = torn
    run = start(camera.url)
    until(lambda: run.panel.stops and list(run.log.glob("snapshots/[0-9]*.jpg")))
    with closing(sqlite3.connect(run.log / "events.sqlite")) as database, database:
        database.execute("DELETE FROM events")
    before = run.inspected()
    until(lambda: run.inspected() > before + 15)
    shutil.rmtree(run.log)
    until(lambda: "event log" in failing(run))
    assert run.panel.stops and run.panel.signals().fault


def test_a_log_that_hangs_is_a_fault(start, camera, monkeypatch):
    release, save = threading.Event(), EventLog.save
    monkeypatch.setattr("flawline.live.worker.STALLED", 0.3)
    monkeypatch.setattr(EventLog, "save", lambda *arguments: release.wait() and save(*arguments))
    camera.picture = torn
    run = start(camera.url)
    try:
        until(lambda: "stalled" in failing(run).get("event log", "") and run.panel.signals().fault)
    finally:
        release.set()


def test_a_plc_that_is_away_from_the_start_is_never_green(start, camera, plc):
    plc.kill()
    run = start(camera.url, modbus=plc.settings)
    until(lambda: run.inspected() > 30)
    assert {line["state"] for line in run.lines("state")} == {"fault"}


# An answer is a header of seven bytes, the function, the address and the value.
@pytest.mark.parametrize(
    ("function", "tail", "named"),
    [(5, b"\0\0\0\0", "coil 0"), (5, b"\0\x09\xff\0", "coil 0"), (6, b"\0\0\0\0", "register 0")],
    ids=["says off", "another coil", "another count"],
)
def test_a_write_with_a_wrong_echo_is_a_fault(start, camera, plc, function, tail, named):
    camera.picture = torn
    run = start(camera.url, modbus=plc.settings)
    until(lambda: plc.coil(STOP))
    plc.answer = lambda data: data[:8] + tail if data[7:10] == bytes([function, 0, 0]) else data
    until(lambda: f"{named} was not set" in failing(run).get("PLC", "") and plc.coil(FAULT))
    assert plc.stands_still() and "PLC" in failing(run)
    plc.answer = lambda data: data
    assert plc.beats()
