"""Frames of a video file by their time, and the pixels that a still of the same scene would give."""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from PIL import Image

from flawline.runtime.levels import Samples, to_bytes
from flawline.runtime.video_decoder import PacketDecoder
from flawline.support.frames import split_frame

MOST_STRETCH = 8  # a pixel's width over its height; a header that claims more is wrong
END_SLACK = 1.0  # Seconds by which a file's stated length may pass its last frame.
MAX_DECODE_DELAY = 2.0  # Seconds by which decoding time stamps, which a seek uses, may precede the start.
# Whatever a file is called, it may be a playlist, which would have FFmpeg open other files or addresses.
_CONTAINERS = "mov,avi,matroska,asf,flv,mpeg,mpegts,mxf"
# Before version 19, PyAV raises on metadata that is not UTF-8 unless given this argument, which 19 removed.
_METADATA_OPTIONS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)
_last = threading.local()


class Video:
    """One file's first video stream. Times are seconds from its start. Not for sharing between threads."""

    def __init__(self, file: str) -> None:
        # Seeking in the one that decodes would lose its place, so the other looks up key frames.
        self._decoding, self._seeking = _open(file), _open(file)
        self.stream = self._decoding.streams.video[0]
        self._decoder = PacketDecoder(self.stream)
        self.rate = float(self.stream.guessed_rate or self.stream.average_rate or 25)
        self._start = self.stream.start_time or 0
        self._frames: Iterator[Any] = iter(())
        self._reached: float | None = None  # The time of the last frame that `_frames` gave.

    @functools.cached_property
    def first(self) -> Any:
        return self.frame_at(0)

    def duration(self) -> float:
        if self.stream.duration:
            return float(self.stream.duration * self.stream.time_base)
        if self._decoding.duration:
            return self._decoding.duration / av.time_base
        # A recording that was cut off states no length.
        return max(map(self._time, self._packets_from(self._seeking, 0)), default=0) + 1 / self.rate

    def key_time(self, seconds: float) -> float:
        """The time of the key frame from which this moment is decoded."""
        return self._time(next(self._packets_from(self._seeking, seconds)))

    def frame_at(self, seconds: float) -> Any:
        """Decoding carries on from the last frame where it can, so frames are quickest in their order."""
        earliest = seconds - 0.5 / self.rate
        reached, self._reached = self._reached, None  # It stays None if decoding fails.
        if reached is None or not self.key_time(seconds) <= reached < earliest:
            packets = self._packets_from(self._decoding, seconds)
            self._frames = self._decode_intact_frames(packets)
        frame = None
        for frame in self._frames:
            if self._time(frame) >= earliest:
                self._reached = self._time(frame)
                return frame
        if frame is None and reached is not None:  # The last call took the last frame.
            return self.frame_at(seconds)
        if frame is None or self._time(frame) < seconds - END_SLACK:
            raise ValueError("the video breaks off before it")
        return frame

    def _decode_intact_frames(self, packets: Iterator[Any]) -> Iterator[Any]:
        for packet in packets:
            frames, is_corrupt = self._decoder.decode(packet)
            if is_corrupt or any(frame.is_corrupt for frame in frames):
                raise ValueError("the video is damaged there")
            yield from frames

    def _packets_from(self, container: Any, seconds: float) -> Iterator[Any]:
        """From the last key frame that is not after this moment, or else from the first one."""
        stream, back = container.streams.video[0], 0.0
        while True:
            # Some containers have no index, and a seek may land after the key frame. Then go further back.
            with contextlib.suppress(av.error.PermissionError):  # FFmpeg's answer to a seek before the start.
                container.seek(self._start + round((seconds - back) / stream.time_base), stream=stream)
            packets = container.demux(stream)
            key = next((packet for packet in packets if packet.is_keyframe), None)
            from_start = back > seconds + MAX_DECODE_DELAY
            if key is not None and (from_start or self._time(key) <= seconds + 0.5 / self.rate):
                return itertools.chain([key], packets)
            if from_start:
                raise ValueError("the video has no whole frame")
            back = max(0.5, 2 * back)

    def _time(self, timed: Any) -> float:
        """Of a packet or a frame."""
        stamp = timed.dts if timed.pts is None else timed.pts
        return float(((stamp or 0) - self._start) * self.stream.time_base)


def open_container(address: str, **options: Any) -> Any:
    """`av.open` for reading, whatever the encoding of the metadata."""
    return av.open(address, **_METADATA_OPTIONS, **options)


def _open(file: str) -> Any:
    options = {"protocol_whitelist": "file", "format_whitelist": _CONTAINERS}
    try:
        container = open_container(os.path.abspath(file), container_options=options)
    except (av.error.InvalidDataError, av.error.ArgumentError, av.error.EOFError) as error:
        raise ValueError("it is damaged, or not a video of a supported kind") from error
    if not container.streams.video or container.streams.video[0].codec_context is None:
        raise ValueError("it holds no video that can be decoded")
    return container


def opened(file: str) -> Video:
    """Each thread keeps its last video open, since the next frame is usually from the same one."""
    stat = os.stat(file)
    key = os.path.abspath(file), stat.st_size, stat.st_ctime_ns
    if getattr(_last, "key", None) != key:
        _last.video, _last.key = Video(file), key
    return _last.video


def frame_at(path: str | os.PathLike[str]) -> tuple[Any, Any]:
    """The frame that a path such as `belt.mp4#t=12.480` names, and its stream."""
    file, seconds = split_frame(path)
    video = opened(file)
    return video.frame_at(seconds or 0), video.stream


def first_frame(file: str) -> tuple[Any, Any]:
    """With its stream. It stands for all the frames' size and depth, since only a decoded frame tells its turn."""
    video = opened(file)
    return video.first, video.stream


def picture(frame: Any, stream: Any, colour: bool, black: float | None, white: float | None) -> np.ndarray:
    """Upright uint8 [h, w] or [h, w, 3], in square pixels."""
    width = _square_width(frame, stream)
    if bits_of(frame) <= 8:
        image = frame.to_ndarray(width=width, format="rgb24" if colour else "gray")
    else:
        values = to_bytes(deep_samples(frame, width), black, white)
        image = np.asarray(Image.fromarray(values).convert("RGB" if colour else "L"))
    return np.rot90(image, round(frame.rotation / 90))


def upright_size(frame: Any, stream: Any) -> tuple[int, int]:
    width = _square_width(frame, stream)
    return (frame.height, width) if round(frame.rotation / 90) % 2 else (width, frame.height)


def _square_width(frame: Any, stream: Any) -> int:
    stretch = stream.sample_aspect_ratio or 1
    return (
        max(1, round(frame.width * stretch)) if 1 / MOST_STRETCH <= stretch <= MOST_STRETCH else frame.width
    )


def bits_of(frame: Any) -> int:
    form = frame.format
    return form.bits_per_pixel if form.is_bayer else max(component.bits for component in form.components)


def deep_samples(frame: Any, width: int | None = None) -> Samples:
    """The values that the camera gave, for a frame of more than 8 bits."""
    grey, bits = len(frame.format.components) < 3, bits_of(frame)
    if bits > 16:
        return Samples(frame.to_ndarray(width=width, format="grayf32le" if grey else "gbrpf32le"))
    spread = frame.to_ndarray(width=width, format="gray16le" if grey else "rgb48le")  # over all 16 bits
    return Samples(spread >> (16 - bits), full=2**bits - 1)
