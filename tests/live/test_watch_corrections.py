"""Corrections and pictured events, as they are stored and read back."""

import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from watch_scene import CRACK, TEAR, TILE, ScriptedModel, belt, write_frames

from flawline import FlawlineError
from flawline.data.readers import read
from flawline.live.corrections import correct, picture_of, undo
from flawline.live.events import Event, EventLog, owned
from flawline.live.history import read_corrections, read_events
from flawline.live.snapshots import Snapshot

FIXTURES = Path(__file__).parents[1] / "fixtures"
SPEC = ScriptedModel().spec
TEAR_BOX, CRACK_BOX = (112, 91, 128, 107), (242, 52, 258, 68)


@pytest.fixture
def logged(start, tmp_path):
    """The log of one frame, whose tear is event 1 and whose crack is event 2."""

    def logged(**camera):
        scan = write_frames(tmp_path / "scan", [belt((120, 99, TEAR), (250, 60, CRACK))])
        run = start({"source": scan, "name": "north", **camera}, model=ScriptedModel("detector"), once=True)
        return EventLog(run.finish().log)

    return logged


def files(log):
    return sorted(path for path in log.folder.glob("correct*/**/*") if path.is_file())


def test_events_keep_the_whole_frame_and_all_its_findings(logged):
    folder = logged(roi=[100, 40, 320, 192]).folder
    tear, crack = read_events(folder, "belt")
    assert (tear.label, tear.level, tear.camera, tear.whole) == ("tear", "stop", "north", True)
    assert [(each.label, each.box) for each in crack.findings] == [("tear", TEAR_BOX), ("crack", CRACK_BOX)]
    with Image.open(tear.picture) as picture:
        assert picture.size == (320, 192) and picture.getpixel((120, 99)) > 225
    assert read_events(folder, "another task") == read_events(folder / "nothing") == []


def test_a_correction_keeps_frame_place_class_camera_and_time_beyond_the_quota(logged):
    log = logged(roi=[100, 40, 320, 192])
    event = read_events(log.folder)[1]
    frame = event.picture.read_bytes()
    correct(log, SPEC, 2, "perfect", CRACK_BOX)
    log.detach(2)
    correct(log, SPEC, 2, "tear", CRACK_BOX)  # with the snapshot gone, from its own copy
    assert log.forget_oldest(9) == [2]
    (kept,) = read_corrections(log.folder, "belt")
    assert (kept.label, kept.box, kept.camera, kept.time) == ("tear", CRACK_BOX, "north", event.time)
    assert (kept.name, kept.findings, kept.picture.read_bytes()) == (event.name, event.findings, frame)
    assert read_corrections(log.folder, "another task") == []


def test_tiles_are_class_folders_at_training_scale(logged):
    log = logged(scale=0.5)
    tile = np.asarray(Image.open(correct(log, SPEC, 1, "perfect", TEAR_BOX)))
    assert tile.shape == (TILE, TILE) and 49 <= (tile > 160).sum() <= 81
    correct(log, SPEC, 2, "crack", CRACK_BOX)
    assert sorted(read(log.folder / "corrections").frame["label:label"]) == ["crack", "perfect"]


def test_undo_leaves_nothing_to_train_on(logged):
    log = logged()
    correct(log, SPEC, 1, "perfect", None)
    undo(log, 1)
    assert not read_corrections(log.folder) and not files(log) and not log.get(1)["correction"]
    with pytest.raises(FlawlineError, match="Event 1 has no correction"):
        undo(log, 1)


def test_an_answer_that_fails_leaves_the_earlier_one(logged):
    log = logged()
    correct(log, SPEC, 1, "perfect", TEAR_BOX)
    before = read_corrections(log.folder)
    (log.folder / "corrections" / "crack").write_text("a file in the folder's place")
    answers = {
        "Cannot write": ("crack", TEAR_BOX),
        "no class rip": ("rip", TEAR_BOX),
        "Mark where the tear is": ("tear", None),
        "outside the picture": ("tear", (400, 0, 500, 9)),
    }
    for message, answer in answers.items():
        with pytest.raises(FlawlineError, match=message):
            correct(log, SPEC, 1, *answer)
    assert read_corrections(log.folder) == before and log.get(1)["correction"] == "perfect"


def test_a_damaged_note_is_named(logged):
    log = logged()
    correct(log, SPEC, 1, "perfect", None)
    (note,) = log.folder.glob("corrected-frames/*.json")
    note.write_text("{")
    with pytest.raises(FlawlineError, match=f"{note.name} is damaged"):
        read_corrections(log.folder)


@pytest.mark.parametrize("written_as", [1, 2])
def test_corrections_of_earlier_releases_load_with_their_place(tmp_path, written_as):
    # The first answer is for the event's own spot. The second was clicked at 110, 40, with a scale of 0.5.
    folder = Path(shutil.copytree(FIXTURES / f"corrections-v{written_as}", tmp_path / "log"))
    stored = read_corrections(folder, "belt")
    assert [(each.camera, each.label, each.box) for each in stored] == [
        ("north", "perfect", (24, 34, 56, 66)),
        ("south", "cut/crack", (78, 8, 142, 72)),
    ]
    assert [each.box for each in read_events(folder)[0].findings] == [(24, 34, 56, 66)]
    with closing(EventLog(folder)) as log:
        assert log.format == written_as  # reading migrates nothing
    with owned(folder) as log:
        assert read_corrections(folder) == stored
        undo(log, 2)
        log.acknowledge([1])
        assert log.forget_oldest(9) == [1, 2]
    assert [(each.label, each.box) for each in read_corrections(folder)] == [("perfect", (24, 34, 56, 66))]


def test_a_new_log_leaves_the_corrections_of_a_removed_log(logged):
    with closing(logged()) as old_log:
        correct(old_log, SPEC, 1, "perfect", None)
    old_files = {path: path.read_bytes() for path in files(old_log)}
    for path in old_log.folder.glob("events.sqlite*"):
        path.unlink()
    with owned(old_log.folder) as log:
        log.save(1, Event("south", "defect", "tear", "warn", "v1"))
        log.attach(1, Snapshot(belt((99, 99, TEAR)), (99, 99), 1.0, "belt", []))
        correct(log, SPEC, 1, "tear", TEAR_BOX)
        assert [correction.label for correction in read_corrections(log.folder)] == ["perfect", "tear"]
        log.detach(1)
        assert picture_of(log.folder, log.get(1)) not in old_files
        undo(log, 1)
    assert {path: path.read_bytes() for path in files(log)} == old_files
