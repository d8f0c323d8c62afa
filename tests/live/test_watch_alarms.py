"""Recordings: which frames give which events."""

import io

import numpy as np
import pytest
from PIL import Image
from watch_scene import CRACK, TEAR, UNFAMILIAR, UNSURE, ScriptedModel, belt, torn, write_frames, write_video

from flawline import FlawlineError
from flawline.data.sample.belt import belt_image
from flawline.live.alarms import Alarms
from flawline.live.seams import continues
from flawline.live.settings import Camera, Levels
from flawline.live.sightings import Grain, Picture, Sighting
from flawline.runtime.results import Finding


@pytest.fixture
def video(start, tmp_path):
    def video(frames, camera=None, **values):
        source = write_video(tmp_path / "belt.mkv", frames)
        return start({"source": source, **(camera or {})}, **values).finish()

    return video


@pytest.fixture
def folder(start, tmp_path):
    def folder(frames, camera=None, **values):
        source = write_frames(tmp_path / "scan", frames)
        return start(
            {"source": source, "settle_seconds": 0.01, **(camera or {})}, once=True, **values
        ).finish()

    return folder


def test_a_passing_defect_is_one_event_and_the_next_one_another(video):
    passing = [belt((100, y, TEAR)) for y in range(10, 190, 20)]
    run = video([belt(), *passing, *passing, belt()])
    assert [(e["label"], e["level"], e["frame"]) for e in run.lines("defect")] == [
        ("tear", "stop", 2),
        ("tear", "stop", 11),
    ]
    assert run.lines("defect")[0]["x"] == pytest.approx(100, abs=2)
    assert run.summary[0]["inspected"] == 20


def test_two_defects_in_a_frame_are_two_events_even_in_the_corners(video):
    run = video([belt((8, 8, TEAR), (312, 184, CRACK)) for _ in range(5)])
    found = sorted((e["label"], e["level"], e["x"], e["y"]) for e in run.lines("defect"))
    assert found == [("crack", "warn", 311, 183), ("tear", "stop", 7, 7)]


@pytest.mark.parametrize(
    ("pattern", "confirm", "alarms"),
    [
        ("..x....x..", None, 0),
        ("..x.x..", None, 1),
        ("..x..", [1, 1], 1),
        ("xx..xx", [3, 4], 0),
        ("xx.x", [3, 4], 1),
    ],
)
def test_n_of_m(video, pattern, confirm, alarms):
    run = video([belt((99, 99, CRACK, 7)) if c == "x" else belt() for c in pattern], {"confirm": confirm})
    assert len(run.lines("defect")) == alarms


@pytest.mark.parametrize("pattern", ["..x....", "x", "....x", "..x#####"])
def test_one_overwhelming_frame_warns_even_if_it_is_the_last(video, pattern):
    pictures = {".": belt, "x": torn, "#": lambda: np.zeros((192, 320), np.uint8)}
    run = video([pictures[c]() for c in pattern])
    (event,) = run.lines("defect")
    assert (event["level"], event["label"], event["frame"]) == ("warn", "tear", pattern.index("x"))
    with Image.open(run.log / f"snapshots/{event['id']}.jpg") as snapshot:
        assert snapshot.getpixel((99, 99)) > 225


def test_a_warning_that_grows_into_a_stop_counts_once(video):
    run = video([belt((99, 99, TEAR, half)) for half in (7, 7, 7, 9, 9, 7, 9)])
    (first,), (second,) = run.lines("defect"), run.lines("escalation")
    assert (first["level"], second["level"], second["escalates"]) == ("warn", "stop", first["id"])
    assert (run.summary[0]["stop"], run.summary[0]["warn"]) == ({"tear": 1}, {})


def test_levels_are_per_class_and_keep_the_defaults_that_they_do_not_name(video):
    frames = [belt((40, 40, TEAR), (280, 40, CRACK), (160, 150, TEAR, 7)) for _ in range(3)]
    run = video(frames, alarms={"tear": {"warn": 0.79}, "crack": {"stop": 0.9}})
    assert sorted((e["label"], e["level"]) for e in run.lines("defect")) == [
        ("crack", "stop"),
        ("tear", "stop"),
    ]


def test_an_alarm_on_an_unknown_class_is_refused(video):
    with pytest.raises(FlawlineError, match="cannot alarm on taer, only on tear, crack"):
        video([belt()], alarms={"taer": {}})


def test_the_region_hides_the_rest_and_positions_stay_in_the_full_frame(video):
    frames = [belt((20, 20, TEAR), (250, 150, CRACK)) for _ in range(3)]
    (event,) = video(frames, {"roi": [100, 50, 320, 192]}).lines("defect")
    assert (event["label"], event["x"], event["y"]) == ("crack", 249, 149)
    with pytest.raises(FlawlineError, match="mkv: the region of interest lies outside the 320x192"):
        video(frames, {"roi": [400, 0, 500, 100]})


def test_the_scale_reaches_the_model(video):
    (event,) = video([belt((8, 8, TEAR)) for _ in range(3)], {"scale": 2}).lines("defect")
    assert (event["right"], event["bottom"]) == (32, 32)


def test_separate_pictures_have_no_seam_unless_told_so(folder):
    # Each holds half of what would be a tear, and they differ in brightness.
    frames = [belt((100, 192, TEAR), level=60), belt((100, 0, TEAR), level=90)]
    assert folder(frames).lines("defect") == []
    assert len(folder(frames, {"line_scan": True}).lines("defect")) == 1


@pytest.mark.parametrize("seed", range(10))
def test_the_pixels_tell_a_cut_belt_from_separate_pictures(seed):
    def saved(image):
        buffer = io.BytesIO()
        Image.fromarray(image).save(buffer, "JPEG", quality=75)
        return np.asarray(Image.open(buffer))

    rng = np.random.default_rng(seed)
    first, second = (belt_image(label, rng, (256, 256)) for label in ("tear", "perfect"))
    for row in (40, 100, 128, 201):
        assert continues(first[:row], first[row:]) and continues(saved(first[:row]), saved(first[row:]))
    assert not continues(first, second)


def test_a_defect_that_only_the_seam_shows_is_found_once(folder):
    frames = np.split(belt((100, 192, TEAR), size=(320, 384)), 2)
    assert folder(frames, {"line_scan": False}).lines("defect") == []
    (event,) = folder(frames).lines("defect")
    assert (event["frame"], event["x"], event["y"]) == (1, 99, -1)


@pytest.mark.parametrize("height", [8, 50, 64, 200])
def test_line_scan_frames_of_any_height_give_each_defect_once(folder, height):
    rng = np.random.default_rng(height)
    spots = [(int(rng.integers(8, 312)), y + int(rng.integers(60)), TEAR) for y in (20, 280, 540)]
    strip = belt(*spots, size=(320, 700))
    run = folder([strip[top : top + height] for top in range(0, 700, height)])
    found = [(e["x"], e["frame"] * height + e["y"]) for e in run.lines("defect")]
    np.testing.assert_allclose(found, [spot[:2] for spot in spots], atol=8)


def test_a_rip_along_many_line_scan_frames_is_one_event(folder):
    strip = belt(size=(320, 192 * 12))
    strip[100:, 100:110] = TEAR
    assert len(folder(np.split(strip, 12)).lines("defect")) == 1


def test_defects_in_neighbouring_line_scan_frames_are_separate(folder):
    assert len(folder([belt((100, 96, TEAR)) for _ in range(3)]).lines("defect")) == 3


@pytest.mark.parametrize("seed", range(20))
def test_a_defect_at_any_speed_and_of_wavering_class_alarms_once(seed):
    rng = np.random.default_rng(seed)
    alarms = Alarms(
        Camera(source="belt.mp4"), {"tear": Levels(), "crack": Levels()}, Grain(64, True), lambda _: False
    )
    picture = Picture(np.zeros((9000, 9000), np.uint8))
    step = int(rng.integers(0, 300)) * np.roll([rng.choice([-1, 1]), 0], seed % 2)
    defects = set()
    for frame in range(12):
        x, y = (5000 + frame * step + rng.integers(-8, 8, 2)).tolist()
        windows = [
            Finding(rng.choice(["tear", "crack"]), 0.7, (x + d, y, x + d + 64, y + 64), (x, y))
            for d in (0, 32)
        ]
        defects |= {
            alarm.defect for alarm in alarms.update([Sighting(w, picture) for w in windows], picture, 0, ())
        }
    assert len(defects) == 1


def test_black_is_a_fault_and_no_defect(video):
    run = video([belt(), *[np.zeros((192, 320), np.uint8)] * 5, *[belt() for _ in range(10)]])
    assert (run.labels("fault"), run.labels("cleared"), run.lines("defect")) == (["black"], ["black"], [])


def test_unfamiliar_is_a_fault_and_does_not_hide_damage(video):
    run = video([belt((99, 99, TEAR), level=UNFAMILIAR) for _ in range(4)])
    assert (run.labels("fault"), run.labels("defect")) == (["unfamiliar"], ["tear"])


def test_only_sustained_doubt_warns(video):
    brief = [belt(level=UNSURE if i % 4 == 0 else 80) for i in range(20)]
    assert video(brief, {"unsure_frames": 10}).lines("unsure") == []
    run = video([belt(level=UNSURE) for _ in range(20)], {"unsure_frames": 10})
    assert [event["level"] for event in run.lines("unsure")] == ["warn"]


def test_a_frozen_camera_is_a_fault_and_a_standing_belt_is_not(video):
    still, rng = belt(), np.random.default_rng(1)
    standing = [still + rng.integers(0, 2, still.shape, np.uint8) for _ in range(40)]
    assert video(standing, {"frozen_seconds": 1}).lines("fault") == []
    assert video([still] * 40, {"frozen_seconds": 1}).labels("fault") == ["frozen"]


@pytest.mark.parametrize("rate", [{"crf": "23"}, {"b": "200k", "maxrate": "200k", "bufsize": "200k"}])
def test_compression_blurs_neither_a_freeze_nor_a_standing_belt(start, tmp_path, rate):
    still, rng = belt(size=(128, 96)), np.random.default_rng(1)
    for noise, faults in [(1, ["frozen"]), (3, [])]:
        frames = [still + rng.integers(0, noise, still.shape, np.uint8) for _ in range(400)]
        path = write_video(tmp_path / "belt.mp4", frames, "libx264", g="25", tune="zerolatency", **rate)
        assert start({"source": path, "frozen_seconds": 2}).finish().labels("fault")[:1] == faults


def test_a_folder_of_repeats_is_frozen(folder):
    assert folder([belt()] * 8).labels("fault") == ["frozen"]


def test_a_dry_run_gives_alarms_per_hour_and_touches_nothing(video, plc):
    frames = [belt((99, 99, TEAR)) if 5 < i < 10 else belt() for i in range(50)]
    run = video(frames, dry_run=True, modbus=plc.settings)
    assert (run.summary[0]["seconds"], run.summary[0]["alarms_per_hour"]) == (2, 1800)
    assert not plc.requests and not run.log.exists()


def test_several_cameras_share_a_process(start, tmp_path):
    left = write_video(tmp_path / "left.mkv", [belt((99, 99, TEAR)) for _ in range(4)])
    right = write_video(tmp_path / "rtsp: é.mp4", [belt((99, 99, CRACK)) for _ in range(6)], "libx264")
    run = start(left, right).finish()
    assert {e["camera"]: e["label"] for e in run.lines("defect")} == {
        "left.mkv": "tear",
        "rtsp: é.mp4": "crack",
    }
    assert [camera["inspected"] for camera in run.summary] == [4, 6]


def test_video_keeps_the_grey_levels_of_a_still(start, tmp_path):
    ramp, seen = np.tile(np.arange(256, dtype=np.uint8), (64, 1)), []
    model = ScriptedModel()
    model.inspect = lambda image: seen.append(image) or ScriptedModel().inspect(image)
    start(write_video(tmp_path / "ramp.mp4", [ramp], "libx264"), model=model).finish()
    assert np.abs(seen[0].astype(int) - ramp).max() <= 4


def test_a_video_cut_short_is_a_fault(start, tmp_path):
    path = write_video(tmp_path / "cut.avi", [belt() for _ in range(10)], "libx264")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    run = start(path).finish()
    assert run.labels("fault") == ["unreadable"] and run.summary[0]["unreadable"]


@pytest.mark.parametrize("content", [b"", b"not a video" * 99])
def test_a_file_that_is_no_video_is_named(start, tmp_path, content):
    (tmp_path / "bad.mp4").write_bytes(content)
    with pytest.raises(FlawlineError, match=r"Cannot read .*bad\.mp4"):
        start(tmp_path / "bad.mp4").finish()


def test_the_pages_of_one_tiff_are_frames(start, tmp_path):
    pages, buffer = [Image.fromarray(belt()), Image.fromarray(belt((99, 99, TEAR)))], io.BytesIO()
    pages[0].save(buffer, "TIFF", save_all=True, append_images=pages[1:])
    (tmp_path / "scan.tif").write_bytes(buffer.getvalue())
    assert [event["frame"] for event in start(tmp_path / "scan.tif").finish().lines("defect")] == [1]
