"""The operator page, in a real browser."""

import io
import itertools
import json
import re
import shutil
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from watch_scene import CRACK, TEAR, UNFAMILIAR, ScriptedModel, belt, until, write_frames

from flawline import FlawlineError
from flawline.live.events import Event, EventLog, as_stored
from flawline.live.history import read_corrections
from flawline.live.snapshots import Snapshot

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = pytest.mark.xdist_group("operator page")  # so that one browser serves all

TOKEN = "a-token-of-enough-length"
SCREENS = {"desktop": (1440, 900), "tablet": (820, 1180), "phone": (360, 740)}
TEAR_BOX = (91, 91, 107, 107)


@pytest.fixture(scope="module")
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    expect.set_options(timeout=20_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def tab(chromium):
    errors, login = [], {"username": "anyone", "password": TOKEN}
    with chromium.new_page(http_credentials=login, timezone_id="Asia/Tokyo") as tab:
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
    assert not errors


class Plant:
    """A watch whose cameras are folders, so that a test decides when each frame comes."""

    def __init__(self, start, folder, names=("north",), model=None, **values):
        self._folders = [write_frames(folder / f"camera-{i}", [belt()]) for i in range(len(names))]
        self._numbers = itertools.count(1)
        patient = {"settle_seconds": 0.01, "lost_seconds": 999, "behind_seconds": 999, "line_scan": False}
        cameras = [
            {"source": own, "name": name, **patient} for own, name in zip(self._folders, names, strict=True)
        ]
        self.run = start(*cameras, model=model or ScriptedModel("detector"), buzzer_seconds=999, **values)
        self.panel, self.log = self.run.panel, self.run.log
        self.page = until(lambda: self.run.watch.page)
        until(lambda: self.run.state() == "ok")

    def show(self, image, camera=0):
        before = self.panel.cameras[camera].latest
        write_frames(self._folders[camera], [image], next(self._numbers))
        until(lambda: self.panel.cameras[camera].latest is not before)

    def events(self):
        with closing(EventLog(self.log)) as log:
            return list(log.rows())


@pytest.fixture
def plant(start, tmp_path):
    return lambda *names, **values: Plant(start, tmp_path, *names, **values)


def ask(plant, path, body=None):
    with closing(HTTPConnection("127.0.0.1", plant.page.port)) as connection:
        method, headers = "GET" if body is None else "POST", {"Content-Type": "application/json"}
        connection.request(method, path, body and json.dumps(body), headers)
        reply = connection.getresponse()
        return reply.status, reply.read()


def open_event(tab, number):
    row = tab.locator(f"#events [data-id='{number}']")
    row.locator("img").click()
    expect(tab.locator("#snapshot")).to_be_visible()
    return row


def answer(tab, label):
    tab.get_by_role("radio", name=label).check()
    tab.click("#save")


def drag(tab, start, end):
    """Between two points of the dialog's picture, which is 320 pixels wide."""
    picture = tab.locator("#snapshot").bounding_box()
    for (x, y), act in ((start, tab.mouse.down), (end, tab.mouse.up)):
        tab.mouse.move(picture["x"] + x * picture["width"] / 320, picture["y"] + y * picture["width"] / 320)
        act()


def test_findings_are_outlined_and_the_rest_of_the_picture_is_left_alone(plant, tab):
    def red_and_grey():
        pixels = np.asarray(
            Image.open(io.BytesIO(tab.locator(".camera .frame").screenshot())).convert("RGB"), int
        )
        return pixels[..., 0] - pixels[..., 1] > 10, pixels[..., 1]

    line = plant(model=ScriptedModel("tiles"))
    tab.goto(line.page.url)
    expect(tab.locator("#state")).to_have_text("ok")
    assert not red_and_grey()[0].any()
    line.show(belt((99, 99, TEAR)))
    expect(tab.locator(".camera .outline")).to_have_text(["tear"])  # one, for four windows
    red, grey = red_and_grey()
    spot = (round(99 * len(grey) / 192),) * 2
    assert 0 < red.mean() < 0.04 and not red[:, red.shape[1] // 2 + 9 :].any() and grey[spot] > 225

    line.show(belt())  # the belt moves on, and the banner still shows what stopped it
    expect(tab.locator(".camera .outline")).to_have_count(0)
    tab.click("#damage")
    expect(tab.locator("dialog .outline")).to_have_text(["tear"])


def test_events_are_paged_and_filtered_and_hold_still_under_a_finger(plant, tab):
    def add(number):
        camera, level = ("north", "south")[number % 2], "fault" if number % 10 == 0 else "warn"
        time = as_stored(datetime(2026, 3, 1, tzinfo=UTC) + timedelta(minutes=number))
        snapshot = Snapshot(belt(), (9, 9), 1.0) if number == 3 else None
        line.panel.raise_event(Event(camera, "defect", "crack", level, "model", time), snapshot)

    def expect_rows(numbers):
        expect(tab.locator("#events .since")).to_have_text([f"event {number}" for number in numbers])

    line = plant()
    for number in range(1, 61):
        add(number)
    tab.clock.install()
    tab.goto(line.page.url)
    expect_rows(range(60, 10, -1))
    add(61)  # nobody is at the screen
    expect_rows(range(61, 11, -1))

    row = tab.locator("#events [data-id='60']")
    row.hover()
    place = row.bounding_box()
    line.show(belt((99, 99, TEAR)))  # a stop, which also changes the banner
    expect(tab.locator("#state")).to_have_text("stop")
    expect(tab.locator("#new")).to_have_text("Show 1 new")
    assert row.bounding_box() == place
    tab.clock.fast_forward(31_000)
    expect(tab.locator("#events li").first).to_contain_text("holds the stop")

    tab.click("#older")
    expect_rows(range(12, 0, -1))
    open_event(tab, 3)
    expect(tab.locator("#snapshot")).to_have_attribute("src", "/snapshot/3.jpg")
    tab.keyboard.press("Escape")
    tab.select_option("[name=level]", "fault")
    expect_rows(range(60, 0, -10))
    tab.select_option("[name=level]", "")
    tab.select_option("[name=camera]", "south")  # of an earlier run
    tab.fill("[name=since]", "2026-03-01T09:05")  # the browser is nine hours ahead of UTC
    tab.fill("[name=until]", "2026-03-01T09:09")
    expect_rows([9, 7, 5])


def test_an_open_dialog_shows_a_new_stop_and_still_saves_its_own_frame(start, camera, tab):
    camera.picture, camera.pause = lambda: belt((99, 99, CRACK)), 0.1
    run = start({"source": camera.url, "behind_seconds": 999}, model=ScriptedModel("detector"))
    tab.goto(until(lambda: run.watch.page).url)
    open_event(tab, 1)
    camera.picture = lambda: belt((99, 99, TEAR))
    expect(tab.locator("#state")).to_have_text("stop")
    assert run.lines("escalation")[0]["escalates"] == 1
    tab.click("#acknowledge")  # which fails if anything covers it
    until(lambda: not run.panel.stops)
    answer(tab, "perfect")
    expect(tab.locator("dialog")).to_be_hidden()
    (saved,) = read_corrections(run.log)
    assert (saved.event, saved.box) == (1, TEAR_BOX) and Image.open(saved.picture).getpixel((99, 99)) < 30


def test_acknowledge_keeps_a_stop_that_has_just_appeared_and_each_stop_is_counted(plant, tab):
    def raise_stop():
        return line.panel.raise_event(Event("north", "defect", "tear", "stop", "model"), None)

    line, button = plant(), tab.locator("#acknowledge")
    tab.add_init_script("window.time = 0; performance.now = () => window.time")
    tab.goto(line.page.url)
    raise_stop()
    expect(button).to_be_visible()
    expect(button).to_be_disabled()
    tab.evaluate("window.time = 5000")
    expect(button).to_be_enabled()
    second_stop = raise_stop()
    expect(tab.locator("#reasons")).to_have_text("north: tear \u00d72")
    expect(tab.locator(".status")).to_have_text("STOP tear \u00d72")
    expect(button).to_have_attribute("data-count", "1 of 2 stops")
    tab.evaluate("window.time = 5100")
    button.hover()
    tab.mouse.down()
    tab.evaluate("window.time = 9000")  # A long press counts from its start.
    tab.mouse.up()
    expect(tab.locator("#notice")).to_contain_text("A newer stop is still latched")
    assert line.panel.stops == {second_stop}
    expect(tab.locator("#reasons")).to_have_text("north: tear")
    button.click()
    expect(tab.locator("#state")).to_have_text("ok")


def test_a_live_picture_is_saved_as_it_was_seen_and_cancel_leaves_nothing(plant, tab):
    line = plant()
    line.show(belt((250, 60, 40)))  # a faint crack, which the model misses
    seen = json.loads(ask(line, "/api/live/0")[1])
    tab.goto(line.page.url)
    expect(tab.locator(".camera")).to_have_attribute("data-view", seen["view"])
    tab.click(".camera button")
    tab.click("#cancel")

    tab.route("**/api/live/*", lambda route: route.abort())  # the screen lags behind the camera
    line.show(belt())
    ask(line, "/api/live/0")
    tab.click(".camera button")
    expect(tab.locator("#snapshot")).to_be_visible()
    tab.get_by_role("radio", name="crack").check()
    expect(tab.locator("#save")).to_be_disabled()  # until it has a place
    drag(tab, (240, 50), (260, 70))
    assert not line.events()
    shown = ask(line, tab.get_attribute("#snapshot", "src"))[1]
    tab.click("#save")
    expect(tab.locator("#notice")).to_contain_text("Saved as crack")
    (saved,) = read_corrections(line.log)
    assert (saved.box, saved.camera, saved.time) == ((240, 50, 260, 70), "north", seen["time"])
    assert saved.picture.read_bytes() == shown and Image.open(saved.picture).getpixel((250, 60)) < 50
    assert [event["correction"] for event in line.events()] == ["crack"]


def test_an_answer_is_chosen_changed_in_place_and_undone_and_a_failure_shows(plant, tab):
    line = plant()
    line.show(belt((99, 99, TEAR)))
    tab.goto(line.page.url)
    row = open_event(tab, 1)
    expect(tab.locator("#classes :checked")).to_have_count(0)
    expect(tab.locator("#save")).to_be_disabled()
    drag(tab, (200, 20), (260, 70))
    (line.log / "corrections").write_text("a file in the folder's place")
    answer(tab, "crack")
    expect(tab.locator("#error")).to_contain_text("Not saved. Cannot write")
    (line.log / "corrections").unlink()
    tab.click("#save")
    expect(row).to_contain_text("corrected to crack")

    open_event(tab, 1)
    expect(tab.get_by_role("radio", name="crack")).to_be_checked()
    answer(tab, "tear")
    expect(row).to_contain_text("corrected to tear")
    assert [(each.label, each.box) for each in read_corrections(line.log)] == [("tear", (200, 20, 260, 70))]
    open_event(tab, 1)
    tab.click("#undo")
    expect(row).not_to_contain_text("corrected")
    assert not read_corrections(line.log)


def test_four_cameras_and_their_troubles_can_be_read_on_every_screen(plant, tab):
    line = plant(("north", "south", "return side", "loading point"))
    tab.goto(line.page.url)
    line.show(belt((99, 99, CRACK)), camera=2)
    expect(tab.locator("#state")).to_have_text("warn")
    expect(tab.locator("#reasons")).to_have_text("return side: crack")
    expect(tab.locator(".camera.marked h2")).to_have_text(["return side"])
    line.show(belt(level=UNFAMILIAR), camera=3)
    line.show(belt((99, 99, TEAR)), camera=1)
    expect(tab.locator(".status")).to_have_text(["OK", "STOP tear", "WARN crack", "FAULT unfamiliar"])
    expect(tab.locator("#reasons")).to_contain_text(
        "loading point: unfamiliar the image is unlike the training images in light"
    )
    expect(tab.locator("#events li")).to_have_count(3)

    for width, height in SCREENS.values():
        tab.set_viewport_size({"width": width, "height": height})
        for part in [*tab.locator(".camera .frame").all(), tab.locator("#acknowledge")]:
            expect(part).to_be_in_viewport(ratio=0.99)
        assert tab.evaluate(
            "[document.body, document.querySelector('main')].every((e) => e.scrollWidth <= innerWidth)"
        )
        assert tab.locator("#state").bounding_box()["height"] > min(width / 10, 100)
        for text in ("#reasons", "#events .where"):  # not squeezed into a column of letters
            assert tab.locator(text).first.bounding_box()["width"] > 200


def test_offline_keeps_a_latched_stop_in_view_and_shows_no_frame_rate(plant, tab):
    line = plant()
    line.show(belt((99, 99, TEAR)))
    tab.goto(line.page.url)
    expect(tab.locator(".figures")).to_contain_text("frames/s")
    tab.route("**/api/state", lambda route: route.abort())
    expect(tab.locator("h1")).to_have_text("stop+ offline")
    expect(tab.locator("#reasons")).to_contain_text("north: tear")
    expect(tab.locator(".figures")).to_be_empty()
    expect(tab.locator("#acknowledge")).to_be_hidden()
    tab.unroute("**/api/state")
    tab.click("#acknowledge")
    expect(tab.locator("h1")).to_have_text("ok")
    line.run.stop()
    expect(tab.locator("h1")).to_have_text("offline")


def test_an_open_page_can_hear_the_last_state_before_the_server_closes(plant, monkeypatch):
    line, heard = plant(), []
    ask(line, "/api/state")
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: heard.append(ask(line, "/api/state")[1]))
    monkeypatch.setattr("flawline.web.operator.time", clock)
    line.show(belt((99, 99, TEAR)))
    line.run.stop()
    assert [json.loads(state)["stops"] for state in heard] == [[1]]


def test_a_model_of_whole_pictures_is_corrected_with_no_box(plant, tab):
    line = plant(model=ScriptedModel("whole"))
    line.show(belt((99, 99, TEAR)))
    tab.goto(line.page.url)
    row = open_event(tab, 1)
    answer(tab, "crack")
    expect(row).to_contain_text("corrected to crack")
    assert [(each.label, each.box) for each in read_corrections(line.log)] == [("crack", None)]


def test_names_stay_text_on_a_page_behind_a_token(plant, tab):
    label, name = "../<img src=x onerror=alert(1)>", "<b id=x>皮带</b>"
    model = ScriptedModel(classes=(label, "crack", "perfect"))
    line = plant([name], model=model, page={"port": 0, "token": TOKEN})
    assert ask(line, "/api/state")[0] == 401 and TOKEN not in str(line.run.said)
    line.show(belt((99, 99, TEAR)))
    tab.goto(line.page.url)
    expect(tab.locator("#reasons")).to_have_text(f"{name}: {label}")
    row = open_event(tab, 1)
    answer(tab, label)
    expect(row).to_contain_text(f"corrected to {label}")
    assert tab.locator("#x, img[src=x]").count() == 0
    assert [path.name for path in line.log.glob("corrections/*")] == [
        "%2E.%2F%3Cimg src=x onerror=alert(1)%3E"
    ]
    assert read_corrections(line.log)[0].label == label


def test_a_stop_shows_and_is_released_while_the_log_fails(plant, tab, monkeypatch):
    def broken(*_):
        raise FlawlineError("the disk has failed")

    line = plant()
    tab.goto(line.page.url)
    expect(tab.locator("#state")).to_have_text("ok")
    with monkeypatch.context() as patch:
        patch.setattr(EventLog, "_run", broken)
        expect(tab.locator("h1")).to_have_text("fault")
        line.show(belt((99, 99, TEAR)))
        expect(tab.locator("h1")).to_have_text("stop+ fault")
        expect(tab.locator("#reasons")).to_have_text(
            re.compile("north: tear.*event log.*the disk has failed")
        )
        tab.click("#acknowledge")
        expect(tab.locator("h1")).to_have_text("fault")
    tab.reload()  # After the click, an event that is written late would wait behind "Show 1 new".
    expect(tab.locator("#events")).to_contain_text("acknowledged")


def test_bad_requests_are_answered_and_store_nothing(plant):
    line = plant()
    line.show(belt((99, 99, TEAR)))
    until(lambda: ask(line, "/tile/1.jpg")[0] == 200)
    view = json.loads(ask(line, "/api/live/0")[1])["view"]
    refused = [
        ("/api/correct", {"event": 1, "label": "../x"}),
        ("/api/correct", {"event": 10**30, "label": "perfect"}),
        ("/api/report", {"view": view, "label": "tear"}),
        ("/api/undo", {"event": 1}),
        ("/api/events?level=loud", None),
        ("/api/events?since=0001-01-01T00:00:00%2B09:00", None),
    ]
    missing = [
        ("/api/correct", {"event": 9, "label": "perfect"}),
        ("/api/correct", {"event": 1, "time": "of another log", "label": "perfect"}),
        ("/api/report", {"view": "of another run", "label": "perfect"}),
        *((path, None) for path in ("/live/7.jpg", "/snapshot/9.jpg", "/../events.sqlite")),
    ]
    assert {ask(line, *request)[0] for request in refused} == {400}
    assert {ask(line, *request)[0] for request in missing} == {404}
    assert len(line.events()) == 1 and not read_corrections(line.log)


def test_no_picture_is_made_for_the_page_until_a_browser_asks(plant, monkeypatch):
    made = []
    monkeypatch.setattr("flawline.web.operator.views.jpeg", lambda *_: made.append(1) or b"")
    line = plant()
    line.show(belt())
    assert not made
    assert [ask(line, "/live/0.jpg")[0] for _ in range(3)] == [200] * 3 and len(made) == 1


def test_a_port_in_use_is_named(start, camera):
    with pytest.raises(FlawlineError, match=f"page on 127.0.0.1:{camera.port}"):
        start(camera.url, page={"port": camera.port}).finish()
