"""Corrupt video frames, in `watch` and in the video reader of training."""

import av
import numpy as np
import pytest
from watch_scene import ScriptedModel

from flawline.live.frames import Frame
from flawline.live.settings import Camera
from flawline.live.sources import recorded
from flawline.live.video import DAMAGED
from flawline.runtime.video import Video

FRAME_COUNT, CORRUPT_INDEX, RATE = 12, 2, 10
X265 = "log-level=none:pools=1:frame-threads=1:keyint=6:min-keyint=6:scenecut=0:qp=20"
ENCODINGS = {
    "mjpeg": ("mjpeg", {}),
    "h264": ("libx264", {"g": "6", "tune": "zerolatency", "sc_threshold": "0", "threads": "1"}),
    "h265": ("libx265", {"preset": "ultrafast", "x265-params": f"{X265}:bframes=0"}),
    "h265 with checksum": ("libx265", {"preset": "ultrafast", "x265-params": f"{X265}:bframes=0:hash=1"}),
    "h265 with b-frames": ("libx265", {"preset": "ultrafast", "x265-params": f"{X265}:bframes=3:hash=1"}),
}


def replace_middle(replacement):
    return lambda data: data[: len(data) // 2] + replacement + data[len(data) // 2 + 200 :]


def write_stream(path, encoding, edit_packet=None, index=CORRUPT_INDEX):
    codec, options = ENCODINGS[encoding]
    surface = np.random.default_rng(0).integers(60, 120, (FRAME_COUNT, 96, 128), dtype=np.uint8)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, RATE, options, width=128, height=96)
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        frames = [*(av.VideoFrame.from_ndarray(image, "gray") for image in surface), None]
        packets = [packet for frame in frames for packet in stream.encode(frame)]
        if edit_packet:
            original, edited = packets[index], av.Packet(edit_packet(bytes(packets[index])))
            edited.stream, edited.time_base, edited.is_keyframe = (
                stream,
                original.time_base,
                original.is_keyframe,
            )
            edited.pts, edited.dts = original.pts, original.dts
            packets[index] = edited
        container.mux(packets)
    return path


def read_items(path, **camera):
    return list(recorded(Camera(source=str(path), **camera), ScriptedModel().spec.geometry))


def describe_items(path, **camera):
    """One character an item: ! is corrupt, ? depends on a corrupt frame, and . is intact."""
    return "".join(
        "!" if item == DAMAGED else "?" if item.tainted else "." for item in read_items(path, **camera)
    )


@pytest.mark.parametrize(
    ("encoding", "edit_packet", "expected"),
    [
        ("mjpeg", lambda data: data[: len(data) // 2], "..!........."),
        ("mjpeg", replace_middle(b""), "..!........."),
        ("h264", replace_middle(bytes(200)), "..!???......"),
        ("h265", replace_middle(bytes(200)), "..!???......"),
        ("h265 with checksum", replace_middle(b"\x55" * 200), "..!???......"),
    ],
)
def test_a_corrupt_frame_is_reported_and_not_used(tmp_path, encoding, edit_packet, expected):
    path = write_stream(tmp_path / "belt.mkv", encoding, edit_packet)
    assert describe_items(path) == expected
    video = Video(str(path))
    with pytest.raises(ValueError, match="damaged"):
        video.frame_at(CORRUPT_INDEX / RATE)
    assert video.frame_at(0.8).time == pytest.approx(0.8)


def test_an_h265_frame_without_its_reference_is_reported_instead_of_dropped(tmp_path):
    access_unit_delimiter = b"\0\0\0\1\x46\1\x50"
    path = write_stream(tmp_path / "belt.mkv", "h265", lambda _: access_unit_delimiter)
    assert describe_items(path) == "..!!!......"


def test_a_corrupt_key_frame_that_leaves_the_decoder_late_is_not_inspected(tmp_path):
    path = write_stream(tmp_path / "belt.mkv", "h265 with b-frames", replace_middle(bytes(200)), index=0)
    items = read_items(path)
    assert items[0] == DAMAGED and len(items) <= FRAME_COUNT
    assert all(item.tainted for item in items if isinstance(item, Frame) and item.index < 6)


@pytest.mark.parametrize(
    ("encoding", "suffix"),
    [
        ("mjpeg", "avi"),
        ("h264", "ts"),
        ("h265", "ts"),
        ("h265 with b-frames", "mp4"),
        ("h265 with b-frames", "ts"),
    ],
)
def test_an_intact_video_has_no_corrupt_frame_in_any_order(tmp_path, encoding, suffix):
    path = write_stream(tmp_path / f"belt.{suffix}", encoding)
    assert describe_items(path) == "." * FRAME_COUNT
    video, frames = Video(str(path)), read_items(path)
    for index in (7, 1, 11, 5, 6, 0, 4):
        np.testing.assert_array_equal(
            video.frame_at(index / RATE).to_ndarray(format="gray"), frames[index].image
        )


@pytest.mark.parametrize("suffix", ["mkv", "ts"])
def test_a_malformed_sei_does_not_make_an_h265_frame_corrupt(tmp_path, suffix):
    truncated_sei = b"\0\0\0\1\x4e\1\5\xf0abcdefgh\x80"
    path = write_stream(tmp_path / f"belt.{suffix}", "h265", lambda data: truncated_sei + data)
    assert describe_items(path) == "." * FRAME_COUNT


def test_a_camera_can_set_its_own_err_detect(tmp_path):
    path = write_stream(tmp_path / "belt.mkv", "mjpeg", replace_middle(b""))
    assert describe_items(path, options={"err_detect": "0"}) == "." * FRAME_COUNT


def test_a_bare_h264_stream_has_the_frame_rate_of_its_header(tmp_path):
    assert read_items(write_stream(tmp_path / "ch01.h264", "h264"))[-1].seconds == (FRAME_COUNT - 1) / RATE
