"""The event log: its contents, quota, format and CSV export."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.request import urlopen

import pytest
from PIL import Image
from watch_scene import CRACK, TEAR, ScriptedModel, belt, torn, until, write_frames, write_video

from flawline import FlawlineError
from flawline.cli.watch import acknowledge, events
from flawline.live.corrections import correct
from flawline.live.events import FORMAT, Event, EventLog
from flawline.live.snapshots import Snapshot

FIXTURES = Path(__file__).parents[1] / "fixtures"


def exported(folder):
    events(folder, folder / "out.csv")
    with (folder / "out.csv").open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def query(folder, statement):
    with closing(sqlite3.connect(folder / "events.sqlite")) as database:
        return database.execute(statement).fetchall()


@pytest.fixture
def old_log(tmp_path, request):
    fixture = FIXTURES / f"events-v{getattr(request, 'param', 1)}.sqlite"
    (tmp_path / "log").mkdir()
    return Path(shutil.copy(fixture, tmp_path / "log" / "events.sqlite")).parent


@pytest.fixture
def torn_video(tmp_path):
    return write_video(tmp_path / "belt.mkv", [belt((100, 60, TEAR, half)) for half in (7, 7, 8, 8)])


@pytest.fixture
def plain_video(tmp_path):
    return write_video(tmp_path / "belt.mkv", [torn(), torn()])


def test_an_escalation_is_a_second_row_with_its_own_snapshot(start, torn_video):
    log = start(torn_video).finish().log
    first, row = exported(log)
    assert (first["level"], first["snapshot"], row["escalates"]) == ("warn", "snapshots/1.jpg", "1")
    expected = {
        "camera": "belt.mkv",
        "label": "tear",
        "level": "stop",
        "confidence": "1.0",
        "x": "99",
        "y": "59",
    }
    assert row.items() >= (expected | {"model": "scripted-1", "frame": "3", "seconds": "0.12"}).items()
    with Image.open(log / row["snapshot"]) as snapshot:
        assert snapshot.size == (320, 192) and snapshot.getpixel((100, 60)) > 225


def test_names_stay_text_in_a_spreadsheet(start, plain_video):
    model = ScriptedModel(classes=("=cmd|'/c calc'!A1", "crack", "perfect"))
    (row,) = exported(start({"source": plain_video, "name": '@皮带,"1"\n'}, model=model).finish().log)
    assert (row["label"], row["camera"]) == ("'=cmd|'/c calc'!A1", '\'@皮带,"1"\n')


def test_a_file_name_that_is_not_utf8_is_logged(start, tmp_path):
    scan = write_frames(tmp_path / "scan", [belt((99, 99, TEAR))])
    (scan / "0.png").rename(scan / "\udce9.png")
    assert exported(start(scan, once=True).finish().log)[0]["file"].endswith(r"\udce9.png")


@pytest.mark.parametrize("old_log", [1, 2, 3], indirect=True)
def test_every_format_opens_whole_holds_its_stop_and_takes_new_events(start, old_log, plain_video):
    stored = (old_log / "events.sqlite").read_bytes()
    rows = exported(old_log)
    assert (old_log / "events.sqlite").read_bytes() == stored  # reading migrates nothing
    assert [(row["label"], row["level"], bool(row["acknowledged"]), row["correction"]) for row in rows] == [
        ("tear", "stop", True, ""),
        ("crack", "warn", False, "perfect"),
        ("lost", "fault", False, ""),
        ("tear", "stop", False, ""),
    ]
    assert start(plain_video).finish().panel.stops == {4, 5}
    assert exported(old_log)[:4] == rows
    assert query(old_log, "PRAGMA user_version") == [(FORMAT,)]
    assert query(old_log, "SELECT event, label FROM corrections")[-1] == (2, "perfect")
    acknowledge(old_log)
    assert not EventLog(old_log).latched()


def test_the_present_format_has_a_fixture():
    assert (FIXTURES / f"events-v{FORMAT}.sqlite").is_file()


def test_a_worse_class_erases_no_stop_release_picture_or_correction(start, camera):
    camera.picture = lambda: belt((99, 99, CRACK))
    run = start(camera.url, alarms={"crack": {"stop": 0.8}})
    (first,) = until(lambda: run.panel.stops)
    log = EventLog(run.log)
    run.panel.acknowledge([first])
    until(lambda: (row := log.get(first)) and row["acknowledged"] and row["snapshot"])
    for label in ("tear", "perfect"):
        correct(log, ScriptedModel().spec, first, label, (91, 91, 107, 107))
    row = log.get(first)
    picture = (run.log / row["snapshot"]).read_bytes()
    camera.picture = torn
    (second,) = until(log.latched)
    run.stop()
    assert log.get(second)["label"] == "tear" and log.get(first) == row
    assert (run.log / row["snapshot"]).read_bytes() == picture
    assert query(run.log, "SELECT label FROM corrections ORDER BY id") == [("tear",), ("perfect",)]


def test_a_long_read_by_another_program_holds_up_nothing(start, camera):
    run = start(camera.url)
    until(run.inspected)
    with closing(sqlite3.connect(run.log / "events.sqlite")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM events").fetchall()
        camera.picture = torn
        until(EventLog(run.log).latched)
        assert json.load(urlopen(run.watch.page.url + "api/state"))["events"]
        acknowledge(run.log)
        until(lambda: not run.panel.stops)
        assert "output" not in run.stop().labels("fault")
        assert until(start(camera.url).inspected)


def test_a_read_only_copy_can_be_exported(start, plain_video, monkeypatch):
    log = start(plain_video).finish().log
    monkeypatch.setattr("os.access", lambda *_: False)  # permissions do not bind root
    with closing(EventLog(log)) as copy:
        assert len(list(copy.rows())) == 1 and not list(log.glob("events.sqlite-*"))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 99", "format 99.*upgrade"),
        ("PRAGMA application_id = 0", "not a Flawline event log"),
    ],
)
def test_a_newer_or_foreign_log_is_refused_untouched(start, old_log, torn_video, statement, message):
    with closing(sqlite3.connect(old_log / "events.sqlite")) as database:
        database.execute(statement)
    before = (old_log / "events.sqlite").read_bytes()
    with pytest.raises(FlawlineError, match=message):
        start(torn_video).finish()
    assert (old_log / "events.sqlite").read_bytes() == before


def test_a_missing_or_damaged_log_is_named(tmp_path):
    with pytest.raises(FlawlineError, match="no event log in"):
        events(tmp_path)
    (tmp_path / "events.sqlite").write_text("rubbish" * 99)
    with pytest.raises(FlawlineError, match=r"events\.sqlite: file is not a database"):
        events(tmp_path)


def test_two_watches_cannot_share_a_log(start, camera):
    until(start(camera.url).inspected)
    with pytest.raises(FlawlineError, match="another `flawline watch`"):
        start(camera.url).finish()


def test_the_quota_drops_the_oldest_but_never_a_latched_stop(start, tmp_path):
    run = start(write_frames(tmp_path / "scan", []), quota_mb=1)
    until(lambda: run.lines("state"))
    for level in ["stop"] + ["warn"] * 150:
        event = Event("camera", "defect", "tear", level, "model", note="long " * 600)
        last = run.panel.raise_event(event, Snapshot(belt(), (0, 0), 1))
    rows = exported(run.stop().log)
    (run.log / "out.csv").unlink()
    assert sum(file.stat().st_size for file in run.log.rglob("*.*")) <= 1.02e6
    assert (rows[0]["id"], rows[-1]["id"]) == ("1", str(last)) and len(rows) < last
    named = {run.log / row["snapshot"] for row in rows if row["snapshot"]}
    assert rows[-1]["snapshot"] and named == set(run.log.glob("snapshots/*"))
