"""Frames of one camera are held out by stretches of time."""

import math
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

from flawline.config.task import Split
from flawline.data.grouping.geometry import Overlap
from flawline.data.grouping.linking import link
from flawline.data.split import split
from flawline.data.times import times_of

MOMENT = datetime(2026, 2, 1, 13, 23, 3, tzinfo=UTC)


def images(paths, group="", label="good"):
    columns = {"group": group, "fold": "", "subset": "", "regions": "[]", "label:label": label}
    return pd.DataFrame({"path": paths, "taken": times_of(paths), **columns})


def held_out(frame, scenes=None, open_ended=True):
    return split(frame, scenes, Split(), detector=True, open_ended=open_ended)


def minutely(minutes, name="{:%Y%m%d_%H%M%S}.jpg"):
    return [name.format(MOMENT + timedelta(minutes=minute)) for minute in minutes]


def runs(values):
    return int((values != values.shift()).sum())


@pytest.mark.parametrize(
    "name",
    [
        "20260201_132303.jpg",
        "cam2_20260201132303000.jpg",
        "IMG_2026-02-01T13-23-03Z.png",
        "Shot 2026-02-01 at 1.23.03 PM.png",
        "01.02.2026 13h23m03.jpg",
        "260201-132303.jpg",
        "2026-02-01/132303.jpg",
        "2026/02/01/13-23-03.jpg",
        "20260101_0900/20260201_132303.jpg",
        "1769952183.jpg",
        "belt_1769952183000.jpg",
    ],
)
def test_spellings_of_a_time(name):
    assert times_of([name]) == [MOMENT.timestamp()]


@pytest.mark.parametrize(
    "name", ["0002cc93b.jpg", "frame_000123.jpg", "20261341_250000.jpg", "2026-02-01/0012.jpg"]
)
def test_other_numbers_are_no_time(name):
    assert math.isnan(times_of([name])[0])


def test_the_month_comes_first_if_any_name_says_so_and_exif_serves_for_the_rest(tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2026:02:01 13:23:03"
    Image.new("L", (8, 8)).save(photo := str(tmp_path / "a.jpg"), exif=exif)
    first, _, last = times_of(["02-01-2026_13-23-03.jpg", "02-13-2026_13-23-03.jpg", photo])
    assert first == last == MOMENT.timestamp()


@pytest.mark.parametrize("open_ended", [True, False])
def test_a_long_recording_is_held_out_by_hours_though_all_of_it_is_one_scene(open_ended):
    frame = images(minutely([*range(360), *range(800, 870)], "{:%d-%m-%Y %H.%M.%S}.jpg"))
    splits = held_out(frame, np.zeros(len(frame), int), open_ended)
    assert splits.groupby(frame["taken"] // 3600)[["fold", "inner"]].nunique().max().max() == 1
    assert splits["inner"].value_counts(normalize=True).min() > 0.1
    assert splits["fold"].nunique() == 5 and splits["fold"].value_counts(normalize=True).max() < 0.3


def test_a_short_recording_is_cut_at_its_pauses():
    minutes = [start + step / 10 for start, count in ((0, 17), (5, 40), (15, 23)) for step in range(count)]
    groups = held_out(images(minutely(minutes)))["group"]
    assert groups[16] != groups[17] and groups[56] != groups[57] and runs(groups) == groups.nunique() == 10


def test_numbered_frames_go_in_their_natural_order_and_only_a_few_copies_move():
    frame = images(sorted(f"belt/f{number}.jpg" for number in range(100)))
    in_turn = frame["path"].str.extract(r"(\d+)")[0].astype(int).sort_values().index
    assert runs(held_out(frame, np.arange(100) % 7)["group"][in_turn]) == 10
    assert (folds := held_out(frame, np.arange(100) % 99)["fold"])[0] == folds[99]


def test_several_videos_or_folders_stay_whole_and_validation_takes_a_stretch_of_each():
    for pattern in ("{}.mp4#t={}.000", "{}/good/{}.jpg"):
        frame = images([pattern.format(name, number) for name in "abc" for number in range(20)])
        splits = held_out(frame, np.zeros(60, int))
        assert runs(splits["fold"]) == splits["fold"].nunique() == 3
        assert runs(splits["inner"]) == 15


def test_cameras_that_ran_together_are_cut_at_the_same_times():
    frame = images([f"{camera}/{name}" for camera in "abc" for name in minutely(range(300))])
    assert held_out(frame).groupby(frame["taken"])["fold"].nunique().max() == 1


def test_a_fixed_camera_does_not_join_the_days_that_the_user_gave():
    frame = images([f"{number}.jpg" for number in range(60)], [f"day{number // 10}" for number in range(60)])
    assert list(held_out(frame, np.zeros(60, int))["group"]) == list(frame["group"])


def test_pictures_from_the_line_and_in_a_defect_s_folder_leave_the_stretches_alone():
    own, added = [f"good/{number}.jpg" for number in range(40)], [f"data/added/t/{n}.png" for n in range(3)]
    assert held_out(images(own + added, ["belt"] * 40 + ["cam 1", "cam 2", "cam 3"]))["group"].nunique() == 13
    frame = images(own + [f"tear/{number}.jpg" for number in range(5)], label=["good"] * 40 + ["tear"] * 5)
    frame.loc[40:, "regions"] = ""
    assert held_out(frame)["fold"][40:].nunique() == 5


def test_neighbours_in_a_sequence_join_if_they_look_alike_and_numbering_alone_joins_nothing():
    rng, order = np.random.default_rng(0), [np.arange(300)]
    burst = np.arange(300) // 3
    frames = rng.normal(size=(100, 64))[burst] + 0.4 * rng.normal(size=(300, 64))
    groups = pd.Series(link(frames, lambda a, b: Overlap(0, 0), order))
    assert groups.groupby(burst).nunique().max() == 1 and groups.nunique() > 90
    # Separate parts, numbered class by class, are as like their neighbours as the rest of their class.
    parts = 2 * rng.normal(size=(3, 64))[np.arange(300) // 100] + rng.normal(size=(300, 64))
    assert len(set(link(parts, lambda a, b: Overlap(0, 0), order))) == 300
