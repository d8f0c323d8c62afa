"""Corrections made at the line join the task, and claim no more than the operator said."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from projects import ROOT, sh
from review_desk import change, listed, noise, rows, unlabelled_task, write_project

from flawline.config.params import load_task
from flawline.data.edits import line
from flawline.live import EVENTS
from flawline.live.corrections import correct, undo
from flawline.live.events import Event, owned
from flawline.live.snapshots import Found, Snapshot
from flawline.project import repository
from flawline.runtime.geometry import Geometry
from flawline.runtime.spec import Head, Spec
from flawline.stages import stamp
from flawline.support.layout import ADDED, EDITS, is_from_line
from flawline.web.review.desk import Desk

HERE, THERE = (20, 20, 40, 40), (150, 60, 190, 100)
SPEC = Spec(
    task="belt",
    geometry=Geometry(mode="detector", colour=False, size=(64, 64), tile=64),
    heads=[Head(name="label", classes=["good", "tear"], normal="good", severity=["tear"])],
    stride=8,
)


@pytest.fixture
def events(project):
    write_project(belt=unlabelled_task())
    with owned(EVENTS) as log:
        yield log


def alarm(log, *boxes, scale=1.0, task="belt"):
    """A frame with an event for each box. Returns their numbers."""
    first = log.last_number() + 1
    frame = np.random.default_rng(first).integers(90, 160, (120, 200), np.uint8)
    findings = [Found("tear", 0.9, box, 0.9) for box in boxes]
    for number, box in enumerate(boxes, first):
        log.save(
            number,
            Event("north", "defect", "tear", "warn", "v1", time=f"2026-03-04T05:06:07.{number:03}+00:00"),
        )
        log.attach(number, Snapshot(frame, box[:2], scale, task, findings))
    return range(first, first + len(boxes))


def joined():
    """The group, regions and class of each picture from the line, once the stamp stage has run."""
    stamp.run()
    added = [row for row in rows().values() if is_from_line(row["path"])]
    return [(row["group"], row["regions"], row["label:label"]) for row in added]


def test_a_false_alarm_joins_once_and_outlasts_the_event_folder(events):
    [number] = alarm(events, HERE)
    assert joined() == []
    correct(events, SPEC, number, "good", HERE)
    assert joined() == joined() == [("north 2026-03-04 05h", "[]", "")]
    assert len(EDITS.read_text().splitlines()) == 1 and "north, 2026-03-04T05:06:07" in EDITS.read_text()
    shutil.rmtree(EVENTS)
    EVENTS.mkdir()
    assert len(joined()) == 1


def test_a_frame_is_not_sound_while_another_of_its_findings_stands(events):
    first, second = alarm(events, HERE, THERE)
    correct(events, SPEC, first, "good", HERE)
    assert joined() == [] and listed(Desk("belt", EVENTS), view="waiting") == ["north 2026-03-04 05:06:07"]
    correct(events, SPEC, second, "tear", THERE)
    [(_, regions, label)] = joined()
    assert regions == '[{"label": "tear", "box": [150, 60, 190, 100], "size": [200, 120]}]' and not label
    undo(events, first)  # The rest of the frame is in doubt again, and must not be taught as sound.
    assert [each[1:] for each in joined()] == [("", "tear")]
    undo(events, second)
    assert joined() == []


def test_the_review_page_has_the_last_word(events):
    [number] = alarm(events, HERE)
    change(Desk("belt", EVENTS), "05:06:07", mark=[{"label": "tear", "box": THERE}])
    correct(events, SPEC, number, "good", None)
    [(group, regions, _)] = joined()
    assert "tear" in regions and group == "north 2026-03-04 05h"


def test_a_frame_comes_to_the_task_s_scale_and_a_classifier_takes_only_the_tile(events):
    first, _ = alarm(events, HERE, THERE, scale=0.5)
    correct(events, SPEC, first, "good", None)
    [other] = alarm(events, HERE, task="other")
    correct(events, SPEC, other, "good", None)
    assert len(joined()) == 1 and [Image.open(file).size for file in ADDED.glob("belt/line/*")] == [(100, 60)]

    write_project(belt=unlabelled_task(image={"mode": "tiles", "tile": 32}))
    correct(events, SPEC, first, "tear", HERE)
    assert [each[1:] for each in joined()] == [("", "tear")]
    assert [Image.open(file).size for file in ADDED.glob("belt/line/*.png")] == [(32, 32)]


@pytest.mark.parametrize("version", [1, 2])
def test_corrections_that_older_releases_stored_join_the_one_task_that_has_their_class(project, version):
    shutil.copytree(ROOT / f"tests/fixtures/corrections-v{version}", EVENTS)
    labels = {"normal": "perfect", "severity": ["cut/crack"]}
    write_project(belt=unlabelled_task(labels=labels), other=unlabelled_task(labels={"normal": "perfect"}))
    assert line.take_in(load_task("other"), EVENTS) == 0
    assert [each[1:] for each in joined()] == [("", "cut/crack")]
    write_project(belt=unlabelled_task(labels=labels))
    assert sorted(each[1:] for each in joined()) == [("", "cut/crack"), ("[]", "")]
    with owned(Path("another line")) as other:
        alarm(other, HERE, THERE, task=None)
    line.take_in(load_task("belt"), other.folder)  # Its events have the same numbers, and no corrections.
    with owned(EVENTS) as log:
        undo(log, 1)
    assert [each[1:] for each in joined()] == [("", "cut/crack")]


def test_the_most_severe_answer_follows_labels_severity(events):
    write_project(belt=unlabelled_task(labels={"normal": "good", "severity": ["gash", "tear"]}))
    head = Head(name="label", classes=["gash", "good", "tear"], normal="good", severity=["gash", "tear"])
    spec = SPEC.model_copy(update={"heads": [head]})
    first, second, _ = alarm(events, HERE, THERE, (90, 90, 110, 110))
    correct(events, spec, first, "tear", HERE)
    correct(events, spec, second, "gash", THERE)
    assert [row[1:] for row in joined()] == [("", "gash")]


def test_a_renamed_task_keeps_its_corrections_and_imports_those_under_its_former_name(events, capsys):
    [first], [second] = alarm(events, HERE), alarm(events, THERE)
    correct(events, SPEC, first, "good", None)
    assert len(joined()) == 1
    write_project(conveyor=unlabelled_task())
    stamp.run()
    assert "has corrections for belt, which is no task" in capsys.readouterr().out
    EDITS.write_text(EDITS.read_text().replace('"belt"', '"conveyor"'))
    correct(events, SPEC, second, "tear", THERE)
    stamp.run()
    assert sum(map(is_from_line, (row["path"] for row in rows("conveyor").values()))) == 2
    assert len(EDITS.read_text().splitlines()) == 2 and "Warning" not in capsys.readouterr().out


@pytest.mark.parametrize("mode", ["detector", "whole"])
@pytest.mark.parametrize("note_has_flag", [True, False])
def test_a_renamed_normal_class_stays_normal(events, mode, note_has_flag):
    head = Head(name="label", classes=["rubber", "tear"], normal="rubber", severity=["tear"])
    spec = SPEC.model_copy(update={"heads": [head]})
    for normal in ("rubber", "intact"):
        task = unlabelled_task(image={"mode": mode}, labels={"normal": normal})
        if mode == "whole":  # The directories are classes.
            task["data"] = {"path": "raw", "targets": ["folder"]}
        write_project(belt=task)
        [number] = alarm(events, HERE)
        correct(events, spec, number, "rubber", None)
        for note in [] if note_has_flag else EVENTS.glob("corrected-frames/*.json"):
            note.write_text(note.read_text().replace(', "is_normal": true', ""))
        stamp.run()
    added = [row for row in rows().values() if is_from_line(row["path"])]
    labels = [(row["regions"], row.get("label:label", row.get("label:folder"))) for row in added]
    assert labels == [("[]", "") if mode == "detector" else ("", "intact")] * 2


def test_added_images_survive_dvc_exp_apply_and_reach_a_clone(events, tmp_path):
    Path(".dvc").mkdir()
    for path in (".gitignore", ".dvc/config", ".dvc/.gitignore"):
        shutil.copy(ROOT / path, path)
    Path("dvc.yaml").write_text("stages: {train: {cmd: echo > result, outs: [{result: {cache: false}}]}}")
    repository.commit(Path.cwd(), ["."])

    def run_commands(*commands):
        for command in commands:
            sh(*command.split())

    def add_image():
        correct(events, SPEC, alarm(events, HERE)[0], "good", None)
        stamp.run()

    noise(ADDED / "belt/old.png", 99)
    run_commands("dvc add data/added")  # As the manual of release 0.4.1 said.
    add_image()
    run_commands(f"dvc remote add -d store {tmp_path}/store", "git add -A", "git commit -m First")
    run_commands("dvc exp run --name trial")
    add_image()
    run_commands("git add -A", "git commit -m Second", "dvc push", f"git clone . {tmp_path}/clone")
    add_image()
    images = sorted([*ADDED.rglob("*.jpg"), *ADDED.rglob("*.png")])
    run_commands("dvc exp apply trial")
    assert len(images) == 4 and all(image.exists() for image in images)
    sh("dvc", "pull", "--allow-missing", cwd=tmp_path / "clone")
    assert sum((tmp_path / "clone" / image).exists() for image in images) == 3
