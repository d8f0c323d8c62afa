"""Projects to review, made without `init`'s checks so that they take no time, and ways to act on them."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from projects import ROOT

from flawline.config.params import load_task
from flawline.data.inputs import read
from flawline.live import EVENTS
from flawline.web.review import editing, gallery
from flawline.web.review.app import review_app
from flawline.web.review.desk import Desk
from flawline.web.server import Server

SCREENS = {"desktop": (1440, 900), "tablet": (820, 1180), "phone": (375, 700)}
SIZE = 200, 120


def noise(path, seed, size=SIZE):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(90, 160, size[::-1], np.uint8)).save(path)


def write_project(**tasks):
    """In the current folder."""
    shutil.copytree(ROOT / "pipeline/presets", "pipeline/presets", dirs_exist_ok=True)
    Path("params.yaml").write_text(json.dumps({"format": 1, "tasks": tasks}, indent=1))


def unlabelled_task(**sections):
    """Six images in two groups, none with a label."""
    for number in range(6):
        noise(f"raw/day{number // 3}/{number}.png", number)
    data = {"path": "raw", "unlabelled": True, "group": "folder", "targets": ["label"]}
    return {"data": data, "image": {"mode": "detector"}, "labels": {"normal": "good"}} | sections


def rows(task="belt"):
    """What the pipeline reads, by file name."""
    frame = read(load_task(task).data, task).frame
    return {Path(row["path"]).name: row for row in frame.to_dict("records")}


def regions(name, task="belt"):
    return json.loads(rows(task)[name]["regions"] or "null")


def item(desk, name):
    [found] = [each for each in desk.catalogue.items.values() if each.name.endswith(name)]
    return found


def change(desk, *names, **parts):
    """Returns the edit's id."""
    return desk.edit(editing.Change(ids=[item(desk, name).id for name in names], **parts))["edit"]


def undo(desk, edit):
    return desk.undo(editing.Undo(edit=edit))["edit"]


def listed(desk, **wanted):
    found = gallery.listing(gallery.Filter(**wanted), desk.catalogue, desk.opinions)
    return [desk.catalogue.items[each].name for each in found["ids"]]


@contextmanager
def reviewing(tab, task="belt"):
    """The page, open in the tab. It must raise no error and ask nothing of another host."""
    faults = []
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on(
        "request", lambda request: request.url.startswith("http://127.0.0.1") or faults.append(request.url)
    )
    with Desk(task, EVENTS) as desk:
        server = Server(review_app(desk), "127.0.0.1", 0)
        try:
            tab.goto(server.url)
            yield desk
        finally:
            tab.goto("about:blank")
            server.close()
    assert not faults


def open_image(tab, name):
    tab.get_by_label("Find by name").fill(name)
    tab.locator("#cards li:only-child").get_by_title(name).click()
    tab.locator("#editor[open]").wait_for()


def on_screen(tab, x, y):
    """Where a pixel of the editor's picture is."""
    script = "(stage, [x, y]) => new DOMPoint(x, y).matrixTransform(stage.getScreenCTM()).toJSON()"
    point = tab.locator("#stage").evaluate(script, [x, y])
    return point["x"], point["y"]


def drag(tab, *points):
    """Through these pixels of the picture, and wait until that is saved."""
    first, *others = [on_screen(tab, *map(float, point)) for point in points]
    tab.mouse.move(*first)
    tab.mouse.down()
    for point in others:
        tab.mouse.move(*point)
    with saved(tab):
        tab.mouse.up()


@contextmanager
def saved(tab):
    """Waits for the block's change to be taken, and then for the page to have drawn it."""
    with tab.expect_response(lambda reply: reply.request.method == "POST") as waiting:
        yield
    assert waiting.value.ok, waiting.value.text()
    for _ in ("the change", "the drawing that it asked for"):
        tab.evaluate("async () => (await import('/store.js')).inTurn(() => {})")


def train(tab, minutes=15):
    """Press the button, and wait for the outcome."""
    with saved(tab):
        tab.locator("#retrain").click()
    finish(tab, minutes)


def finish(tab, minutes=15):
    tab.evaluate("async () => (await import('/model.js')).follow()")
    tab.locator("#job").wait_for(state="hidden", timeout=minutes * 60_000)
    assert not tab.locator("#job-error").is_visible(), tab.locator("#model-screen").text_content()


def overflows(tab):
    """Whether anything makes the page, or the editor, scroll sideways."""
    return tab.evaluate(
        "[document.documentElement, editor].some((each) => each.scrollWidth > each.clientWidth)"
    )
