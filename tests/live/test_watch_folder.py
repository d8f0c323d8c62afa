"""A folder that is being written into."""

import io
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image
from watch_scene import TEAR, ScriptedModel, belt, torn, until, write_frames

from flawline import FlawlineError
from flawline.live.progress import Progress


def names(run):
    return [Path(line["file"]).name for line in run.lines("frame")]


@pytest.mark.parametrize("suffix", ["png", "bmp", "tiff"])
def test_a_preallocated_file_with_unwritten_rows_is_not_inspected(start, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("flawline.live.folder.PATIENCE", 0.05)
    scan, buffer = write_frames(tmp_path / "scan", [belt()]), io.BytesIO()
    Image.fromarray(belt()).save(buffer, suffix)
    unwritten_size = 96 * 320  # whole rows, which look like a black margin
    (scan / f"1.{suffix}").write_bytes(buffer.getvalue()[:-unwritten_size] + bytes(unwritten_size))
    run = start({"source": scan, "settle_seconds": 0.01}, once=True).finish()
    assert (run.summary[0]["inspected"], run.labels("fault")) == (1, ["unreadable"])


@pytest.mark.parametrize("suffix", ["png", "jpeg", "bmp", "tiff"])
def test_a_half_written_file_waits_and_keeps_its_place(start, tmp_path, suffix):
    scan, buffer = write_frames(tmp_path / "scan", [belt()], 8), io.BytesIO()
    Image.fromarray(belt((99, 180, TEAR))).save(buffer, suffix)
    run = start({"source": scan, "settle_seconds": 0.05}, every_frame=True)
    until(run.inspected)
    with (scan / f"9.{suffix}").open("wb", buffering=0) as file:
        file.write(buffer.getvalue()[:-2000])
        write_frames(scan, [belt()], 10)
        (scan / "11.png.tmp").write_text("no image")
        time.sleep(0.3)
        assert run.inspected() == 1
        file.write(buffer.getvalue()[-2000:])
    until(lambda: run.inspected() == 3)
    assert names(run.stop()) == ["8.png", f"9.{suffix}", "10.png"]
    assert (run.labels("defect"), run.labels("fault")) == (["tear"], [])


def test_a_file_that_stays_broken_is_named_and_the_rest_go_on(start, tmp_path):
    scan = write_frames(tmp_path / "scan", [belt() for _ in range(3)])
    (scan / "1.png").write_bytes((scan / "1.png").read_bytes()[:500])
    run = start(scan, once=True, every_frame=True).finish()
    assert names(run) == ["0.png", "2.png"]
    assert "1.png" in run.lines("fault")[0]["note"]


def test_a_restart_goes_on_where_it_left_off_and_a_reused_name_is_new(start, tmp_path):
    scan = write_frames(tmp_path / "scan", [belt((99, 99, TEAR)), belt()])
    first = start(scan)
    until(lambda: first.inspected() == 2)
    first.stop()
    write_frames(scan, [belt(), belt()], 1)
    second = start(scan, every_frame=True)
    until(lambda: second.inspected() == 2)
    assert names(second.stop()) == ["1.png", "2.png"]


def test_a_silent_or_missing_folder_is_lost_until_it_comes_back(start, tmp_path):
    scan = write_frames(tmp_path / "scan", [belt()])
    run = start({"source": scan, "lost_seconds": 0.5, "settle_seconds": 0.01})
    until(lambda: run.inspected() and run.labels("fault") == ["lost"])
    shutil.rmtree(scan)
    until(lambda: "Cannot list" in run.panel.status()["cameras"][0]["conditions"]["lost"])
    write_frames(scan, [belt()], 1)
    assert until(lambda: run.labels("cleared"))[0] == "lost"


def test_a_backlog_is_a_fault_and_still_inspected_in_full(start, tmp_path):
    scan = write_frames(tmp_path / "scan", [belt() for _ in range(10)])
    run = start({"source": scan, "behind_seconds": 0.2}, model=ScriptedModel(delay=0.02))
    until(lambda: run.inspected() == 10)
    assert run.stop().labels("fault") == ["behind"]


def test_an_empty_recording_is_an_error(start, tmp_path):
    with pytest.raises(FlawlineError, match="holds no images"):
        start(write_frames(tmp_path / "scan", []), once=True).finish()


def test_a_restart_goes_on_at_the_next_page_of_a_tiff(start, tmp_path):
    scan = write_frames(tmp_path / "scan", [])
    pages = [Image.fromarray(belt(size=(64, 64 + number))) for number in range(31)]
    pages[0].save(scan / "roll.tif", save_all=True, append_images=pages[1:])
    runs, heights = [], []

    class Interrupted(ScriptedModel):
        def inspect(self, image):
            heights.append(len(image))
            if len(heights) == 2:
                until(lambda: runs)[0].watch.stop.set()
            return super().inspect(image)

    camera = {"source": scan, "line_scan": False}
    runs.append(start(camera, model=Interrupted()))
    runs[0].finish()
    second = start(camera, model=Interrupted())
    until(lambda: second.inspected() == 29)
    second.stop()
    assert heights == list(range(64, 95))
    third = start(camera)
    assert until(lambda: [line for line in third.said if "passing over 1 files" in line])


def test_a_restart_finds_old_files_that_were_moved_in_under_an_earlier_name(start, tmp_path):
    late = write_frames(tmp_path / "a", [torn()])
    scan = write_frames(tmp_path / "scan", [])
    write_frames(scan / "b", [belt()])
    first = start(scan)
    until(first.inspected)
    first.stop()
    late.rename(scan / "a")  # its file keeps its time stamps
    second = start(scan)
    until(lambda: second.panel.stops)
    assert second.stop().inspected() == 1


def test_deleted_files_are_forgotten(start, tmp_path):
    scan = write_frames(tmp_path / "scan", [belt(), belt()])
    run = start(scan)
    until(lambda: run.inspected() == 2)
    (scan / "0.png").unlink()
    write_frames(scan, [belt()], 2)
    until(lambda: run.inspected() == 3)
    with closing(Progress(run.stop().log)) as progress:
        assert sorted(Path(file).name for file in progress.read(f"scan:{scan}")) == ["1.png", "2.png"]


def test_a_bookmark_of_format_1_is_honoured_but_for_a_tiff_that_it_may_have_cut_short(start, tmp_path):
    scan = write_frames(tmp_path / "scan", [belt(), belt()])
    Image.fromarray(belt()).save(scan / "2.tif")
    write_frames(scan, [belt()], 3)
    (tmp_path / "log").mkdir()
    shutil.copy(
        Path(__file__).parents[1] / "fixtures" / "events-v1.sqlite", tmp_path / "log" / "events.sqlite"
    )
    with closing(sqlite3.connect(tmp_path / "log" / "events.sqlite")) as database, database:
        bookmark = f"scan:{scan}", str(scan / "2.tif"), time.time_ns() + 10**9
        database.execute("INSERT INTO bookmarks VALUES (?, ?, ?)", bookmark)
    run = start(scan, every_frame=True)
    until(lambda: run.inspected() == 2)
    assert names(run.stop()) == ["2.tif", "3.png"]


def test_no_picture_is_passed_over_without_a_word(start, tmp_path):
    scan = write_frames(tmp_path / "scan", [belt()])
    Image.fromarray(torn()).save(scan / "0_mask.png")
    for name in ("1.cr2", "2.nef"):
        (scan / name).write_bytes(b"II*\0" + bytes(99))
    (scan / "0.json").write_text("{}")
    run = start(scan, once=True, every_frame=True).finish()
    assert names(run) == ["0.png", "0_mask.png"] and run.labels("defect") == ["tear"]
    (note,) = [line["note"] for line in run.lines("fault")]
    assert "1.cr2" in note and "2.nef" in note and "0.json" not in note


def test_in_a_watched_folder_each_is_named_once(start, tmp_path, monkeypatch):
    monkeypatch.setattr("flawline.live.folder.PATIENCE", 0.3)
    scan = write_frames(tmp_path / "scan", [belt()])
    run = start({"source": scan, "lost_seconds": 99, "behind_seconds": 99})
    until(run.inspected)
    for count, name in enumerate(["1.dng", "2.dng"], 1):
        (scan / name).write_bytes(b"II*\0")
        until(lambda count=count: len(run.lines("fault")) == count)
    write_frames(scan, [belt()], 3)
    until(lambda: run.inspected() == 2)
    assert [line["note"].count(".dng") for line in run.stop().lines("fault")] == [1, 1]
