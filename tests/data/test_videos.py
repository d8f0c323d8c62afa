"""Frames of videos as images."""

from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from flawline.config.data import Image
from flawline.data.clean import clean
from flawline.data.ingest import decoded, measure
from flawline.data.pixels import Pixels
from flawline.data.readers import read, videos
from flawline.runtime import video
from flawline.runtime.decode import decode, probe
from flawline.support.digests import file_digests
from flawline.support.frames import file_of, split_frame

WIDTH, HEIGHT, RATE = 96, 64, 10


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("set").mkdir()


def record(name, frames, codec="libx264", keys=25):
    with av.open(name, "w") as container:
        stream = container.add_stream(
            codec, RATE, options={"g": str(keys), "sc_threshold": "0"} if keys else {}
        )
        stream.width, stream.height, stream.bit_rate = WIDTH, HEIGHT, 400_000
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray")))
        container.mux(stream.encode())
    return Path(name)


def belt(places, contrast=25):
    """A frame for each place along a belt, with a sensor's noise."""
    rng = np.random.default_rng(0)
    surface = cv2.GaussianBlur(rng.normal(size=(max(places) + HEIGHT, WIDTH)), (0, 0), 1.5)
    surface = 110 + contrast * surface / surface.std()
    for place in places:
        yield (
            (surface[place : place + HEIGHT] + rng.normal(0, 2, (HEIGHT, WIDTH)))
            .clip(0, 255)
            .astype(np.uint8)
        )


def every_frame(file):
    with av.open(str(file)) as container:
        return [frame.to_ndarray(format="gray") for frame in container.decode(video=0)]


@pytest.mark.parametrize(
    "name, codec",
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.ts", "libx264"), ("a.AVI", "mjpeg"), ("a.avi", "mpeg4")],
)
def test_a_frame_s_path_gives_that_frame_in_any_order(name, codec):
    truth = every_frame(file := record(name, belt(range(0, 240, 4)), codec))
    paths = list(read(file, good=True).frame["path"])
    assert len(paths) == 60 and probe(paths[9]).size == (WIDTH, HEIGHT)
    for number in (0, 1, 30, 31, 59, 59, 24, 25, 49, 3, 58):
        assert np.array_equal(decode(paths[number], colour=False)[0].image, truth[number]), number


def test_a_long_video_gives_an_even_sample_for_bounded_work(monkeypatch):
    monkeypatch.setattr(videos, "MOST_FRAMES", 20)
    monkeypatch.setattr(videos, "MOST_DECODED_PIXELS", 20 * 4 * WIDTH * HEIGHT)
    paths = read(record("a.mp4", belt(range(1000))), good=True).frame["path"]
    times = np.array([split_frame(path)[1] for path in paths])
    assert 10 <= len(times) <= 20 and times[-1] > 90 and np.ptp(np.diff(times)) <= 2.5
    assert all(round((time - video.opened("a.mp4").key_time(time)) * RATE) <= 4 for time in times)


@pytest.mark.parametrize("contrast", [4, 25])
def test_a_stopped_belt_is_kept_once(contrast):
    places = [*range(0, 80, 8), *[80] * 20, *range(88, 168, 8)]
    frame = read(record("a.mp4", belt(places, contrast), keys=7), good=True).frame
    pixels = Pixels(measure(list(frame["path"]), Image(mode="detector")))
    kept, removed = clean(decoded(frame, pixels), pixels, [])
    assert len(kept) == 21 and set(removed["reason"]) == {"nothing has moved since a.mp4#t=1.000"}


def test_damaged_videos_are_named_and_the_rest_is_read():
    record("set/whole.mp4", belt(range(0, 80, 4)))
    Path("set/unfinished.mp4").write_bytes(Path("set/whole.mp4").read_bytes()[:3000])
    Path("set/list.mp4").write_text("ffconcat version 1.0\nfile whole.mp4\n")
    cut = record("set/cut.mkv", belt(range(0, 400, 4)))
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    dataset = read(Path("set"), good=True)
    assert "set/list.mp4 (it is damaged" in dataset.notes[1] and "set/unfinished.mp4" in dataset.notes[1]
    manifest = decoded(dataset.frame, Pixels(measure(["set/whole.mp4#t=0.000"], Image())))
    good = (manifest["fault"] == "").groupby(manifest["path"].map(file_of)).mean()
    assert (good["set/whole.mp4"], good["set/unfinished.mp4"], good["set/list.mp4"]) == (1, 0, 0)
    assert 0.2 < good["set/cut.mkv"] < 0.7


def test_a_frame_s_digest_follows_its_video_and_its_time():
    paths = ["a.mp4#t=0.000", "a.mp4#t=0.100"]
    record("a.mp4", belt(range(5)))
    before = file_digests(paths)
    record("a.mp4", belt(range(1, 6)))
    assert len({*before, *file_digests(paths)}) == 4
