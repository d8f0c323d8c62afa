"""The edits file, and what the pipeline reads because of it."""

import json
import random
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from projects import sh
from review_desk import SIZE, change, item, listed, noise, regions, rows, undo, unlabelled_task, write_project

from flawline.config.params import load_task
from flawline.data.edits import log, replay
from flawline.data.inputs import read, record
from flawline.data.readers import videos
from flawline.data.regions import rasterise
from flawline.live import EVENTS
from flawline.stages import stamp
from flawline.support.errors import FlawlineError
from flawline.support.layout import EDITS, Files
from flawline.web.review import pictures, settings
from flawline.web.review.desk import Desk

BOX = {"label": "tear", "box": (10, 20, 50, 40)}


def known():
    return {name: (row["regions"], row["label:label"]) for name, row in rows().items()}


def notes():
    return " ".join(read(load_task("belt").data, "belt").notes)


def test_edits_reach_the_pipeline_and_leave_the_raw_files_alone(desk):
    raw = {file: file.read_bytes() for file in Path("raw").rglob("*") if file.is_file()}
    change(desk, "0.png", mark=[BOX])
    change(desk, "1.png", mark=[{"label": " TEAR", "stroke": [(20, 60), (120, 60)], "width": 6}])
    change(desk, "2.png", "3.png", sound=True)
    change(desk, "4.png", left_out=True)
    assert regions("0.png") == [{"box": [10, 20, 50, 40], "size": [200, 120], "label": "tear"}]
    painted = rasterise(rows()["1.png"]["regions"], SIZE)["tear"]
    assert painted[57:62, 20:120].all() and 600 <= painted.sum() <= 720
    assert regions("2.png") == regions("3.png") == [] and regions("5.png") is None and "4.png" not in rows()
    assert {file: file.read_bytes() for file in Path("raw").rglob("*") if file.is_file()} == raw


def test_any_run_of_edits_can_be_undone_and_redone_and_the_order_of_lines_is_nothing(desk):
    rng, states, steps = random.Random(0), [known()], []
    for _ in range(25):
        name = f"{rng.randrange(3)}.png"
        marks = [replay.key_of(region) for region in item(desk, name).known.regions]
        box = {"label": "tear", "box": (rng.randrange(50), 5, 90, 40)}
        parts = [{"mark": [box]}, {"sound": True}, {"erase": marks[:1]}, {"left_out": rng.random() < 0.3}]
        before = EDITS.read_bytes() if steps else b""
        steps.append(change(desk, name, **rng.choice(parts)))
        assert EDITS.read_bytes().startswith(before)
        states.append(known())
    assert len({str(state) for state in states}) > 8
    undos = []
    for step, state in zip(steps[::-1], states[-2::-1], strict=True):
        undos.append(undo(desk, step))
        assert known() == state
    for step, state in zip(undos[:10:-1], states[1:], strict=False):
        undo(desk, step)
        assert known() == state
    last, lines = known(), EDITS.read_text().splitlines(keepends=True)
    EDITS.write_text("".join(rng.sample(lines * 2, 2 * len(lines))))
    assert known() == last


def test_erasing_a_new_mark_does_not_make_an_unlabelled_image_sound(desk):
    change(desk, "0.png", mark=[BOX])
    change(desk, "0.png", erase=[replay.key_of(regions("0.png")[0])])
    assert known()["0.png"] == ("", "")


def test_calling_everything_sound_spares_the_marks(desk):
    change(desk, "0.png", mark=[BOX])
    change(desk, *(f"{number}.png" for number in range(6)), sound=True)
    assert [len(regions(name)) for name in rows()] == [1, 0, 0, 0, 0, 0]


def test_git_merges_two_branches_of_edits_either_way_round(desk):
    def git(*words):
        sh("git", "-c", "user.name=A", "-c", "user.email=a@localhost", *words)

    def commit():
        git("add", EDITS, log.ATTRIBUTES)
        git("commit", "-m", "Edits")

    git("init", "-b", "one")
    first = change(desk, "0.png", mark=[BOX])
    commit()
    git("branch", "two")
    change(desk, "1.png", sound=True)
    with EDITS.open("a") as file:
        file.write('{"format":1,"id":"cut sho')
    commit()
    git("tag", "one-alone")
    git("switch", "two")
    undo(desk, first)
    change(desk, "1.png", mark=[BOX])
    commit()
    git("tag", "two-alone")
    git("merge", "one-alone")
    merged = known()
    git("switch", "one")
    git("merge", "two-alone")
    assert known() == merged and regions("0.png") is None and len(regions("1.png")) == 1


def test_a_torn_line_costs_only_its_own_edit(desk):
    change(desk, "0.png", sound=True)
    change(desk, "1.png", sound=True)
    EDITS.write_bytes(EDITS.read_bytes()[:-30])
    change(desk, "2.png", sound=True)
    assert [name for name in rows() if regions(name) == []] == ["0.png", "2.png"]
    assert "not whole, and are passed over: 2" in notes()


@pytest.mark.parametrize(
    ("values", "words"),
    [({"format": 2}, "line 2 has format 2.*upgrade"), ({"sound": "very"}, "line 2: sound")],
)
def test_a_whole_line_that_is_not_understood_stops_the_run(desk, values, words):
    change(desk, "0.png", sound=True)
    EDITS.write_text(EDITS.read_text() + json.dumps(json.loads(EDITS.read_text()) | values))
    with pytest.raises(FlawlineError, match=words):
        rows()


def test_an_edit_follows_one_from_a_pc_whose_clock_runs_ahead(desk):
    change(desk, "0.png", sound=True)
    EDITS.write_text(json.dumps(json.loads(EDITS.read_text()) | {"time": "2999-01-01T00:00:00Z"}) + "\n")
    change(desk, "0.png", mark=[BOX])
    assert len(regions("0.png")) == 1


def test_edits_follow_a_moved_image_but_never_fall_on_another(desk, project, monkeypatch):
    change(desk, "0.png", mark=[BOX])
    change(desk, "1.png", mark=[BOX])
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    Path("raw/day0/0.png").rename("raw/day1/renamed.png")
    noise("raw/day0/1.png", 99)
    assert len(regions("renamed.png")) == 1 and regions("1.png") is None
    assert "gone or changed (1 in all): 1.png" in notes()


def test_a_marked_frame_of_a_video_stays_when_the_sample_of_frames_thins(project, monkeypatch):
    Path("raw").mkdir()
    with av.open("raw/belt.mkv", "w") as video:
        stream = video.add_stream("ffv1", rate=2, width=64, height=64, pix_fmt="gray")
        for pixels in np.random.default_rng(0).integers(90, 160, (16, 64, 64), np.uint8):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray")))
        video.mux(stream.encode())
    write_project(belt={"data": {"path": "raw", "good": True}, "image": {"mode": "detector"}})
    desk, name = Desk("belt", EVENTS), list(rows())[3]
    change(desk, name, mark=[BOX])
    assert pictures.thumbnail(item(desk, name).file).startswith(b"\xff\xd8")
    monkeypatch.setattr(videos, "MOST_FRAMES", 2)
    assert len(rows()) == 3 and [each for each in rows() if regions(each)] == [name]


def test_an_edit_makes_only_its_own_task_stale_and_an_undo_makes_it_current_again(project):
    write_project(belt=unlabelled_task(), other=unlabelled_task())

    def stamps():
        stamp.run()
        return [Files(name).stamp.read_text() for name in ("belt", "other")]

    desk, before = Desk("belt", EVENTS), stamps()
    edit = change(desk, "0.png", sound=True)
    assert [old == new for old, new in zip(before, stamps(), strict=True)] == [False, True]
    assert str(EDITS) in record(load_task("belt").data, "belt")["files"]
    undo(desk, edit)
    assert stamps() == before


def test_a_mask_can_be_erased_or_given_another_class(project, sample):
    shutil.copytree(sample / "marked", "raw")
    data = {"path": "raw/labels.csv", "targets": ["damage"], "group": "scene"}
    write_project(belt={"data": data, "image": {"mode": "detector"}, "labels": {"normal": "perfect"}})
    desk = Desk("belt", EVENTS)
    first, second = [name for name, row in rows().items() if row["regions"].count('"tear"') == 1][:2]
    size = Image.open(rows()[first]["path"]).size
    mask, key = rasterise(rows()[first]["regions"], size)["tear"], replay.key_of(regions(first)[0])
    change(desk, first, erase=[key], mark=[{"like": key, "label": "crack"}])
    change(desk, second, erase=[replay.key_of(region) for region in regions(second)])
    [(label, renamed)] = rasterise(rows()[first]["regions"], size).items()
    assert label == "crack" and np.array_equal(renamed, mask) and regions(second) == []
    assert "raw/" not in EDITS.read_text()


def test_new_images_join_a_table_with_a_group_and_a_fold(project):
    lines = ["path,metal,heat,specimen,fold"]
    for number in range(4):
        noise(f"raw/s{number // 2}/{number}.png", number)
        lines.append(f"s{number // 2}/{number}.png,iron,{number}00,s{number // 2},{number // 2}")
    Path("raw/labels.csv").write_text("\n".join(lines))
    noise("raw/s1/beside.png", 7)
    noise("elsewhere/far.png", 8)
    data = {"path": "raw/labels.csv", "targets": ["metal", "heat"], "group": "specimen", "fold": "fold"}
    write_project(belt={"data": data})
    desk = Desk("belt", EVENTS, [Path("elsewhere")])
    assert sorted(listed(desk, view="unlabelled")) == ["far.png", "s1/beside.png"] and len(rows()) == 4

    change(desk, "2.png", labels={"metal": "copper"}, whole_group=True)
    change(desk, "far.png", labels={"heat": "900"})
    shutil.rmtree("elsewhere")
    found = {name.split("-")[-1]: row for name, row in rows().items()}
    assert [name for name, row in found.items() if row["label:metal"] == "copper"] == [
        "2.png",
        "3.png",
        "beside.png",
    ]
    assert (found["beside.png"]["group"], found["beside.png"]["fold"]) == ("s1", "1")
    assert (found["far.png"]["group"], found["far.png"]["label:heat"]) == ("elsewhere", "900")
    assert found["far.png"]["fold"] in ("0", "1") and found["3.png"]["label:heat"] == "300"


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"mark": [BOX | {"label": "Good"}]}, "name of a defect"),
        ({"mark": [BOX | {"box": (0, 0, 900, 900)}]}, "outside the image"),
        ({"mark": [{"label": "tear"}]}, "covers no part"),
        ({"mark": [BOX], "size": (120, 200)}, "changed on disk"),
        ({"labels": {"colour": "red"}}, "no target colour"),
    ],
)
def test_a_change_that_would_break_training_is_refused(desk, parts, words):
    with pytest.raises(FlawlineError, match=words):
        change(desk, "0.png", **parts)
    assert not EDITS.exists()


def test_thin_marks_bring_advice_and_the_scale_changes_only_when_it_is_taken(project):
    write_project(belt=unlabelled_task(image={"mode": "detector", "scale": 0.25}))
    desk = Desk("belt", EVENTS)
    change(desk, "0.png", mark=[{"label": "crack", "stroke": [(20, 60), (120, 60)], "width": 3}])
    [advice] = settings.advice(desk.catalogue)
    assert load_task("belt").image.scale == 0.25
    assert desk.configure(settings.Settings(values=advice["values"])) == {"before": {"image.scale": 0.25}}
    assert load_task("belt").image.scale == 1 and not settings.advice(desk.catalogue)
    with pytest.raises(FlawlineError, match="false_alarms"):
        desk.configure(settings.Settings(values={"decide.false_alarms": 7}))
    assert load_task("belt").decide.false_alarms == 0.01
