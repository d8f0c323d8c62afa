"""Frames from video files, streams and USB cameras."""

import math
import os
import sys
import threading
import time
import zlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import av
import numpy as np

from flawline.live.frames import Frame, Source, Trouble
from flawline.live.settings import Camera
from flawline.live.video import DAMAGED, Decoded, decoded
from flawline.runtime.video import open_container, picture
from flawline.support.errors import FlawlineError

if TYPE_CHECKING:
    from flawline.runtime.geometry import Geometry

RETRY = 0.5  # seconds between attempts to reconnect
SNAPSHOT_FPS = 25  # requests a second to a snapshot URL, at most, unless the camera has `fps`
CLOCK_DRIFT = 1e-3  # how much slower than ours a camera's clock may run


def recorded(camera: Camera, geometry: "Geometry") -> Source:
    """Every frame of a video file."""
    try:
        # Absolute, or FFmpeg reads a name with a colon as a protocol.
        container = open_container(str(Path(camera.source).resolve()))
    except av.FFmpegError as error:
        raise FlawlineError(f"Cannot read {camera.source}: {error.strerror}") from error
    with container:
        if not container.streams.video:
            raise FlawlineError(f"Cannot read {camera.source}: it holds no video")
        stream = container.streams.video[0]
        # For a bare stream, `average_rate` is FFmpeg's default of 25, and `guessed_rate` is from the header.
        stated_rate = stream.average_rate if _has_timestamps(container) else stream.guessed_rate
        rate, start, index = camera.fps or float(stated_rate or 25), None, 0
        for item in _decode_video(container, camera):
            if isinstance(item, Trouble):
                yield item
                index += item == DAMAGED  # so that a later frame's number still finds it
                continue
            frame = item.frame
            seconds = index / rate if camera.fps or frame.pts is None else frame.time
            start = seconds if start is None else start
            image = _pixels(frame, stream, geometry)
            yield Frame(image, index, seconds - start, key=frame.key_frame, tainted=item.tainted)
            index += 1
        if start is None:
            raise FlawlineError(f"Cannot read {camera.source}: no frame could be decoded")


def live(camera: Camera, geometry: "Geometry", stop: threading.Event) -> Source:
    """The frames of a stream, a device or a snapshot URL, reconnecting for ever."""
    index, start = 0, time.monotonic()
    input_format = camera.format
    # A snapshot URL serves one image until the camera refreshes it. Repeats must not confirm each other.
    snapshot_digests: deque[int] = deque(maxlen=camera.n_of_m[1])
    while not stop.is_set():
        trouble = Trouble("lost", "the stream ended")
        request_time, image_count, is_snapshot = time.monotonic(), 0, False
        try:
            with _connect(camera, input_format) as container:
                is_snapshot = _is_image_response(camera, container)
                if is_snapshot and not input_format and _is_jpeg_by_extension(container):
                    input_format = "jpeg_pipe"  # `image2` fails on a response without Content-Length
                    continue
                lag, first = _Lag(container), index
                for item in _decode_video(container, camera) if container.streams.video else ():
                    if isinstance(item, Trouble):
                        # A live stream is joined between key frames, so damage before its first whole frame is
                        # normal, and not reported.
                        if item == DAMAGED and (index > first or is_snapshot):
                            image_count += 1
                            yield item
                        continue
                    image_count += 1
                    frame = item.frame
                    if lag.after(frame) > camera.behind_seconds:  # a new connection sheds the backlog
                        trouble = Trouble("behind", "the stream arrives late, or decodes too slowly")
                        break
                    image = _pixels(frame, container.streams.video[0], geometry)
                    if is_snapshot and image_count == 1:
                        if (digest := zlib.crc32(image.tobytes())) in snapshot_digests:
                            continue
                        snapshot_digests.append(digest)
                    seconds = time.monotonic() - start
                    yield Frame(image, index, seconds, key=frame.key_frame, tainted=item.tainted)
                    index += 1
        except av.FFmpegError as error:
            trouble = Trouble("lost", str(error.strerror))  # the full message holds the URL
        if is_snapshot and image_count == 1:
            stop.wait(request_time + 1 / (camera.fps or SNAPSHOT_FPS) - time.monotonic())
        else:
            input_format = camera.format
            yield trouble
            stop.wait(RETRY)


def _decode_video(container: Any, camera: Camera) -> Iterator[Decoded | Trouble]:
    return decoded(container, camera.lost_seconds, camera.options.get("err_detect"))


def _is_image_response(camera: Camera, container: Any) -> bool:
    name = container.format.name
    return camera.source.lower().startswith("http") and (
        name in ("image2", "mjpeg") or name.endswith("_pipe")
    )


def _is_jpeg_by_extension(container: Any) -> bool:
    return container.format.name == "image2" and container.streams.video[0].codec_context.name == "mjpeg"


def _has_timestamps(container: Any) -> bool:
    return not container.format.flags & av.format.Flags.no_timestamps.value


def _connect(camera: Camera, input_format: str | None) -> Any:
    address, driver = camera.source, input_format
    if camera.kind == "device" and not driver:
        number = address.removeprefix("usb:")
        if sys.platform == "darwin":
            address, driver = number, "avfoundation"
        else:
            address, driver = f"/dev/video{number}" if number.isdigit() else address, "v4l2"
    # By default FFmpeg studies a stream for five seconds, and RTSP over UDP loses parts of frames.
    options = {"analyzeduration": "300000", "fpsprobesize": "0", "rtsp_transport": "tcp"}
    # FFmpeg would send the camera's login to the environment's proxy. It connects directly if this option is no
    # http:// URL, but the connections that RTSP opens for a tunnel or for TLS read only the environment.
    options["http_proxy"] = "direct"
    os.environ.pop("http_proxy", None)
    options |= camera.options
    try:
        return open_container(address, format=driver, container_options=options, timeout=camera.lost_seconds)
    except av.FFmpegError:
        raise
    except ValueError as error:
        raise FlawlineError(f"{camera.name}: there is no capture format {driver} here") from error


class _Lag:
    """How much later than its time stamp a frame comes, against the promptest frame so far."""

    def __init__(self, container: Any) -> None:
        self._stamped = _has_timestamps(container)
        self._least = math.inf

    def after(self, frame: Any) -> float:
        if not self._stamped or frame.pts is None:
            return 0
        offset = time.monotonic() * (1 - CLOCK_DRIFT) - frame.time
        self._least = min(self._least, offset)
        return offset - self._least


def _pixels(frame: Any, stream: Any, geometry: "Geometry") -> np.ndarray:
    return picture(frame, stream, geometry.colour, geometry.black, geometry.white)
