"""The log of a running watch, opened by a process that cannot see its locks, as over a network share."""

import shutil
import subprocess
import sys

import pytest
from watch_scene import until, write_frames

from flawline.live.events import Event, EventLog

PRELUDE = "import sys, sqlite3, pathlib; directory = pathlib.Path(sys.argv[1])\n"


@pytest.fixture
def run(start, tmp_path, monkeypatch):
    """A watch with one latched stop in its log, and no visible locks."""
    monkeypatch.setattr("flawline.live.recorder.PROBE", 0.05)
    run = start({"source": write_frames(tmp_path / "scan", []), "lost_seconds": 999}, page={"enabled": False})
    until(lambda: run.lines("state"))
    latch_stop(run)
    until(EventLog(run.log).latched)
    for name in ("events.sqlite", "events.sqlite-shm", "lock"):
        (run.log / name).open().close()  # Closing any descriptor drops the process's POSIX locks on the file.
    return run


def latch_stop(run):
    run.panel.raise_event(Event("north", "defect", "tear", "stop", "model"), None)


def run_remotely(run, code):
    return subprocess.run([sys.executable, "-c", PRELUDE + code, run.log], capture_output=True, text=True)


def test_a_remote_reader_gets_the_events_and_leaves_the_wal(run):
    inode = (run.log / "events.sqlite-wal").stat().st_ino
    result = run_remotely(run, "from flawline.cli.watch import events; events(directory)")
    assert ",tear,stop," in result.stdout, result.stderr
    assert (run.log / "events.sqlite-wal").stat().st_ino == inode and not run.panel.status()[
        "failing_outputs"
    ]


def test_a_remote_acknowledgement_is_refused_and_leaves_the_wal(run):
    result = run_remotely(run, "from flawline.cli.watch import acknowledge; acknowledge(directory)")
    assert "from another computer" in result.stderr
    assert (run.log / "events.sqlite-wal").exists() and EventLog(run.log).latched() == run.panel.stops == {1}


def test_a_wal_that_another_program_deleted_is_a_fault_and_loses_no_stop(run, tmp_path):
    def read_stops_after_crash():
        shutil.copy(run.log / "events.sqlite", tmp_path)
        return EventLog(tmp_path).latched()

    (run.log / "events.sqlite-wal").unlink()
    until(lambda: "deleted events.sqlite-wal" in run.panel.status()["failing_outputs"].get("event log", ""))
    latch_stop(run)
    assert len(run.panel.stops) == 2 and until(lambda: read_stops_after_crash() == run.panel.stops)
