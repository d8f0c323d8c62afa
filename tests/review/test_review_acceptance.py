"""The review loop on real data, at the default settings. Each takes minutes: run them with `-m acceptance -s`."""

import random
import runpy
import shutil

import numpy as np
import pytest
from PIL import Image
from projects import ROOT, SHARED, answers, background, free_port, sh, until
from review_desk import drag, open_image, reviewing, saved, train
from sklearn.metrics import average_precision_score

import flawline
from flawline.live import EVENTS, boxes
from flawline.live.history import read_corrections, read_events

pytestmark = [pytest.mark.acceptance, pytest.mark.skipif(not SHARED.is_dir(), reason="no shared data")]


def crack_of(image):
    return np.asarray(Image.open(image.with_name(f"{image.stem}_label.png"))) > 127


def test_three_marks_on_60_unlabelled_images_find_the_cracks_of_other_specimens(tmp_path, monkeypatch, tab):
    every = sorted((SHARED / "kolektor").glob("kos*/*.jpg"))
    given = {f"{image.parent.name}/{image.name}": image for image in every[:60]}
    for name, image in given.items():
        (tmp_path / "raw" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(image, tmp_path / "raw" / name)
    sh(
        "flawline",
        "init",
        tmp_path / "project",
        "--data",
        tmp_path / "raw",
        "--task",
        "belt",
        "--group",
        "folder",
    )
    monkeypatch.chdir(tmp_path / "project")

    cracked = [name for name, image in given.items() if crack_of(image).any()]
    with reviewing(tab):
        for name in cracked[:3]:
            open_image(tab, name)
            rows, columns = np.nonzero(crack_of(given[name]))
            drag(tab, (columns.min(), rows.min()), (columns.max() + 1, rows.max() + 1))
            tab.keyboard.press("Escape")
        # All the others are called sound, but for those with a crack, which stay without a label.
        tab.get_by_label("Find by name").fill("")
        tab.get_by_role("button", name="No label 57").click()
        tab.locator("#views [aria-pressed=true]:has-text('No label')").wait_for()
        tab.get_by_role("button", name="Select all").click()
        tab.locator("#more").scroll_into_view_if_needed()
        for name in cracked[3:]:
            tab.get_by_label(f"Select {name}").uncheck()
        with saved(tab):
            tab.get_by_role("button", name="Call sound").click()
        train(tab, minutes=40)

    seen = {image.parent.name for image in given.values()} | {"kos26"}  # It repeats kos01.
    others = [image for image in every if image.parent.name not in seen]
    predictions = flawline.load("models/belt/in-use.onnx").predict(others)
    damaged = np.array([crack_of(image).any() for image in others])
    alarmed = np.array([bool(each.findings) for each in predictions])
    precision = average_precision_score(damaged, [each.score for each in predictions])
    print(f"AP {precision:.3f}; caught {alarmed[damaged].sum()} of {damaged.sum()}", end="; ")
    print(f"false alarms {alarmed[~damaged].sum()} of {(~damaged).sum()}")
    assert precision >= 0.95


def copy(frames, folder):
    folder.mkdir()
    for frame in frames:
        shutil.copy(frame, folder)
    return folder


def false_alarms_and_rips_caught(frames):
    model, dice = flawline.load("models/belt/in-use.onnx"), random.Random(0)
    ripped = runpy.run_path(ROOT / "benchmarks/rips.py")["ripped"]  # Training shares none of that code.
    caught = 0
    for frame in frames:
        image, box = ripped(Image.open(frame).convert("RGB"), 240, 720, dice)
        caught += any(boxes.overlap(each.box, box) for each in model.inspect(image).findings)
    return sum(bool(each.findings) for each in model.predict(frames)), caught


def correct_at_the_line(tab, frames):
    """Watch the frames, and call every one that alarms sound, on the operator's page."""
    watch = "flawline", "watch", "models/belt/in-use.onnx", frames
    sh(*watch, "--once", "--no-page")
    alarms = [event.event for event in read_events(EVENTS) if event.kind == "defect"]
    port = free_port()
    with background(*watch, "--port", port):
        until(lambda: answers(f"http://127.0.0.1:{port}/"))
        tab.goto(f"http://127.0.0.1:{port}/")
        for number in alarms[::-1][:40]:  # Those on the first page.
            tab.click(f"#events [data-id='{number}'] button")
            tab.get_by_role("radio", name="good").check()
            tab.click("#whole")
            tab.click("#save")
            tab.locator("dialog").wait_for(state="hidden")
        tab.goto("about:blank")
    return len(read_corrections(EVENTS))


def test_false_alarms_corrected_at_the_line_fall_and_rips_are_still_caught(tmp_path, monkeypatch, tab):
    # The first hour trains. Of the rest, stretches of ten frames go in turn to the line and to the test.
    every = sorted((SHARED / "belt-run").glob("*.jpg"))
    first, later = every[:60], every[60:]
    watched, unseen = ([frame for n, frame in enumerate(later) if n // 10 % 2 == turn] for turn in (0, 1))
    data = "--data", copy(first, tmp_path / "raw"), "--good", "--roi", "150,0,810,540"
    sh("flawline", "init", tmp_path / "project", "--task", "belt", *data)
    monkeypatch.chdir(tmp_path / "project")
    with reviewing(tab):
        train(tab, minutes=40)
    alarms_before, rips_before = false_alarms_and_rips_caught(unseen)
    print(f"Of {len(unseen)} frames, {alarms_before} alarm, and {rips_before} rips are caught.", flush=True)

    print(f"{correct_at_the_line(tab, copy(watched, tmp_path / 'line'))} events are corrected.", flush=True)
    with reviewing(tab):
        train(tab, minutes=40)
        print(tab.locator("#candidate").inner_text())
        if (anyway := tab.get_by_role("button", name="Use the new model anyway")).is_visible():
            anyway.click()
        tab.locator("#in-use:has-text('Version 2 is in use')").wait_for(timeout=120_000)
    alarms, rips = false_alarms_and_rips_caught(unseen)
    print(f"Of {len(unseen)} frames, {alarms} alarm, and {rips} rips are caught.")
    assert alarms <= alarms_before / 2 and alarms < alarms_before
    assert rips >= 0.95 * len(unseen)
