"""The review page in a real browser, before any model is trained."""

import json
from pathlib import Path

import pytest
from review_desk import (
    SCREENS,
    drag,
    noise,
    on_screen,
    open_image,
    overflows,
    regions,
    reviewing,
    rows,
    saved,
    unlabelled_task,
    write_project,
)

from flawline.config.params import load_task
from flawline.support.errors import FlawlineError
from flawline.support.layout import EDITS
from flawline.web.review.settings import Settings

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)


def press(tab, key):
    with saved(tab):
        tab.keyboard.press(key)


def touch(tab, *moments):
    """Fingers go down, move and lift. Each moment has every finger's place on the screen."""
    session = tab.context.new_cdp_session(tab)
    for index, places in enumerate(moments):
        points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(places)]
        session.send(
            "Input.dispatchTouchEvent",
            {"type": "touchMove" if index else "touchStart", "touchPoints": points},
        )
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_a_folder_is_labelled_with_mouse_keys_and_fingers(project, tab):
    write_project(belt=unlabelled_task())
    tab.on("dialog", lambda dialog: dialog.accept("<b>rip"))
    with reviewing(tab):
        tab.get_by_title("day0/0.png").click()
        tab.get_by_role("button", name="New class").click()
        tab.get_by_label("Zoom in").click()
        drag(tab, (80, 50), (120, 70))
        [box] = regions("0.png")
        assert box["label"] == "<b>rip" and box["box"] == pytest.approx([80, 50, 120, 70], abs=0.3)
        expect(tab.locator(".verdict")).to_have_text("<b>rip")
        press(tab, "Control+z")
        assert regions("0.png") is None
        press(tab, "Control+y")
        assert regions("0.png") == [box]

        tab.keyboard.press("ArrowRight")
        expect(tab.locator("#editor-name")).to_have_text("day0/1.png")
        for key in ("0", "n", "Shift+ArrowRight"):
            tab.keyboard.press(key)
        press(tab, "Enter")
        left, top, right, bottom = regions("1.png")[0]["box"]
        assert right - left > bottom - top
        press(tab, "Delete")
        press(tab, "s")
        expect(tab.locator("#editor-name")).to_have_text("day0/2.png")
        assert regions("1.png") == []

        tab.set_viewport_size(dict(zip(("width", "height"), SCREENS["phone"], strict=True)))
        tab.get_by_role("button", name="Brush", exact=True).click()
        before, lines = on_screen(tab, 150, 60), EDITS.read_text()
        touch(
            tab,
            [on_screen(tab, 90, 60), on_screen(tab, 110, 60)],
            [on_screen(tab, 80, 60), on_screen(tab, 120, 60)],
        )
        assert (
            on_screen(tab, 150, 60)[0] > before[0] + 40 and EDITS.read_text() == lines
        )  # A pinch draws nothing.
        with saved(tab):
            touch(tab, *([on_screen(tab, x, 60)] for x in (80, 100, 120)))
        assert "counts" in regions("2.png")[0] and not overflows(tab)

        tab.keyboard.press("0")
        tab.keyboard.press("i")
        drag(tab, (20, 10), (180, 110))
        assert load_task("belt").image.roi == (20, 10, 180, 110)
        press(tab, "Control+z")
        assert load_task("belt").image.roi is None

        tab.keyboard.press("Escape")
        tab.get_by_role("button", name="No label 3").click()
        expect(tab.locator("#cards li")).to_have_count(3)
        tab.get_by_role("button", name="Select all").click()
        with saved(tab):
            tab.get_by_role("button", name="Call sound").click()
        assert [name for name in rows() if regions(name) == []] == ["1.png", "3.png", "4.png", "5.png"]
        assert not overflows(tab)

        tab.reload()  # An edit of another day is withdrawn from its image's own list.
        open_image(tab, "day0/0.png")
        with saved(tab):
            tab.get_by_role("button", name="Withdraw").click()
        assert regions("0.png") is None

        EDITS.unlink()
        EDITS.mkdir()
        tab.keyboard.press("s")
        expect(tab.locator("#toast.bad")).to_be_visible()
        expect(tab.locator("#editor-name")).to_have_text("day0/0.png")


def test_a_specimen_s_attributes_are_set_at_once_in_a_gallery_that_loads_as_it_scrolls(project, tab):
    lines = ["path,metal,heat,specimen"]
    for number in range(300):
        noise(f"raw/{number:03}.png", number, (32, 32))
        lines.append(f"{number:03}.png,{'iron' if number % 2 else 'tin'},200,s{number // 3}")
    Path("raw/labels.csv").write_text("\n".join(lines))
    write_project(
        belt={"data": {"path": "raw/labels.csv", "targets": ["metal", "heat"], "group": "specimen"}}
    )
    with reviewing(tab):
        expect(tab.locator("#cards li").first).to_be_visible()
        first = tab.locator("#cards li").count()
        assert first < 150
        tab.mouse.wheel(0, 5000)
        expect(tab.locator("#cards li").nth(first)).to_be_attached()
        tab.get_by_label("Group", exact=True).select_option("s7")
        tab.get_by_label("Class", exact=True).select_option("metal=tin")
        tab.locator("#cards li:only-child").get_by_title("022.png").click()
        tab.get_by_label("Set for all 3 images of s7").check()
        tab.once("dialog", lambda dialog: dialog.accept("450"))
        with saved(tab):
            tab.get_by_label("heat", exact=True).select_option(label="New…")
    assert [name for name, row in rows().items() if row["label:heat"] == "450"] == [
        "021.png",
        "022.png",
        "023.png",
    ]
    assert len(json.loads(EDITS.read_text())["images"]) == 3


def test_a_training_that_fails_or_is_stopped_says_so(project, tab):
    write_project(belt=unlabelled_task())
    Path(".dvc").mkdir()
    Path(".dvc/config").write_text("[core]\nno_scm = true\nanalytics = false\ncheck_update = false\n")
    script = (
        "import sys, time; time.sleep(int(open('wait').read())); sys.exit('Error: No image has a label.')"
    )
    stage = {"foreach": ["belt"], "do": {"cmd": f'python -c "{script}"'}}
    Path("dvc.yaml").write_text(json.dumps({"stages": {"report": stage}}))
    with reviewing(tab) as desk:
        Path("wait").write_text("600")
        tab.locator("#retrain").click()
        expect(tab.locator("#job-words")).to_contain_text("Writing the report", timeout=120_000)
        with pytest.raises(FlawlineError, match="during a training"):
            desk.configure(Settings(values={"image.roi": None}))
        tab.get_by_role("button", name="Stop").click()
        expect(tab.locator("#job-error")).to_contain_text("was stopped")
        Path("wait").write_text("0")
        tab.locator("#retrain").click()
        expect(tab.locator("#job-error")).to_have_text("No image has a label.", timeout=120_000)
