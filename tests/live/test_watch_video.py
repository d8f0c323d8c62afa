"""A video gives the model the pixels that a still would, or a fault."""

import errno
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image
from watch_scene import ScriptedModel, belt, write_video

from flawline.live.frames import Frame, Trouble
from flawline.live.settings import Camera
from flawline.live.sources import recorded
from flawline.live.video import DAMAGED, Decoded, decoded
from flawline.runtime.decode import decode


def items(path, **geometry):
    geometry = ScriptedModel().spec.geometry.model_copy(update=geometry)
    return list(recorded(Camera(source=str(path)), geometry))


def write_deep(path, values, given, stored):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 25, pix_fmt=stored, width=values.shape[1], height=len(values))
        container.mux(stream.encode(av.VideoFrame.from_ndarray(values, given)))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("levels", [{}, {"white": 1023}, {"white": 4095}, {"white": 3000, "black": 1000}])
def test_deep_video_is_as_bright_as_a_png_of_the_same_values(tmp_path, colour, levels):
    values = np.tile(np.arange(0, 4096, 64, dtype=np.uint16), (16, 1))
    Image.fromarray(values).save(tmp_path / "still.png")
    still = np.asarray(decode(tmp_path / "still.png", colour=colour, **levels)[0].image)
    for form, stored in [("gray16le", values), ("rgb48le", np.dstack([values] * 3))]:
        path = write_deep(tmp_path / "deep.mkv", stored, form, form)
        np.testing.assert_array_equal(items(path, colour=colour, **levels)[0].image, still)


@pytest.mark.parametrize("stored", ["gray10le", "gray12le", "yuv420p10le", "gbrp12le"])
@pytest.mark.parametrize("white", [None, 4095, 65535])
def test_video_of_10_or_12_bits_is_white_at_its_own_top(tmp_path, stored, white):
    ramp = np.tile(np.arange(256, dtype=np.uint16), (16, 1))
    (frame,) = items(write_deep(tmp_path / "deep.mkv", ramp * 257, "gray16le", stored), white=white)
    np.testing.assert_allclose(frame.image.astype(int), ramp, atol=2)


def test_a_dim_12_bit_camera_keeps_the_models_white(tmp_path):
    values = np.full((16, 16), 512 << 4, np.uint16)
    (frame,) = items(write_deep(tmp_path / "deep.mkv", values, "gray16le", "gray12le"), white=1023)
    assert frame.image[0, 0] == 128


@pytest.mark.parametrize(("ratio", "width"), [(Fraction(2), 640), (Fraction(1, 2), 160), (Fraction(1), 320)])
def test_pixels_are_made_square(tmp_path, ratio, width):
    with av.open(str(tmp_path / "wide.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, width=320, height=192)
        stream.codec_context.sample_aspect_ratio = ratio
        container.mux(stream.encode(av.VideoFrame.from_ndarray(belt((160, 96, 250, 20)), "gray")))
        container.mux(stream.encode())
    (frame,) = items(tmp_path / "wide.mp4")
    assert frame.image.shape == (192, width)
    assert (frame.image[96] > 165).sum() == pytest.approx(40 * ratio, abs=2)


@pytest.fixture
def holed(tmp_path, monkeypatch):
    """Twenty frames with a key frame in every ten. Half of frame 3's slices are missing, in a sound container."""
    # The noise decides where the cut falls, so it must not depend on which tests ran before.
    monkeypatch.setattr("watch_scene._noise", np.random.default_rng(0))
    with av.open(str(tmp_path / "holed.mkv"), "w") as container:
        options = {
            "g": "10",
            "tune": "zerolatency",
            "sc_threshold": "0",
            "threads": "1",
            "slices": "4",
        }
        stream = container.add_stream("libx264", 25, options, width=320, height=192)
        for index in range(20):
            (packet,) = stream.encode(av.VideoFrame.from_ndarray(belt(), "gray"))
            if index == 3:
                whole, packet = packet, av.Packet(bytes(packet)[: packet.size // 2])
                packet.stream, packet.time_base = stream, whole.time_base
                packet.pts = packet.dts = whole.pts
            container.mux(packet)
    return tmp_path / "holed.mkv"


def test_a_frame_that_ffmpeg_patched_is_a_fault_until_the_next_key_frame(start, holed):
    with av.open(str(holed)) as container:
        container.streams.video[0].thread_count = 1
        assert [i for i, frame in enumerate(container.decode(video=0)) if frame.is_corrupt] == [3]
    kinds = ["!" if item == DAMAGED else "?" if item.tainted else "." for item in items(holed)]
    assert "".join(kinds) == "...!??????.........."
    run = start(holed, every_frame=True).finish()
    assert run.labels("fault") == run.labels("cleared") == ["unreadable"]
    assert (run.summary[0]["inspected"], run.summary[0]["unreadable"]) == (19, 1)


def test_a_damaged_frame_is_counted_so_that_later_ones_can_be_found_again(holed):
    assert [item.index for item in items(holed) if isinstance(item, Frame)][2:4] == [2, 4]


@pytest.mark.parametrize("answers", [True, False])
def test_a_driver_that_says_try_again_is_asked_again_but_not_for_ever(tmp_path, answers):
    with av.open(str(write_video(tmp_path / "belt.mkv", [belt() for _ in range(5)]))) as container:
        packets = list(container.demux())

        def demux(stream):  # as avfoundation does, between any two frames
            if answers:
                yield packets.pop(0)
            if packets:
                raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

        found = decoded(SimpleNamespace(streams=container.streams, demux=demux), 20 if answers else 0.01)
        assert [type(item) for item in found] == ([Decoded] * 5 if answers else [Trouble])
