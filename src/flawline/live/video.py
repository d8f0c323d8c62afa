"""From FFmpeg's packets to frames, with notice of those that are damaged."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import av

from flawline.live.frames import Trouble
from flawline.runtime.video_decoder import PacketDecoder

DAMAGED = Trouble("unreadable", "a frame is damaged or incomplete")
MAX_REORDER_DEPTH = 16  # frames; the limit of H.264 and H.265


class Decoded(NamedTuple):
    frame: Any
    tainted: bool  # no key frame has come since a damaged one, and the frames between build on each other


def decoded(container: Any, patience: float, err_detect: str | None = None) -> Iterator[Decoded | Trouble]:
    """The first video stream's frames, with a Trouble in place of each that is damaged."""
    stream = container.streams.video[0]
    if stream.codec_context is None:
        return
    decoder = PacketDecoder(stream, err_detect)
    tainted = False
    # With B-frames, a frame leaves the decoder some packets after its own. So a key frame that leaves it after
    # a corrupt packet may precede that packet, and the corrupt packet's own frame may still come out.
    key_packet_since_corruption = False
    reported_timestamps: deque[int] = deque(maxlen=MAX_REORDER_DEPTH)
    try:
        for packet in _packets(container, stream, patience):
            frames, is_corrupt = decoder.decode(packet)
            key_packet_since_corruption = not is_corrupt and (
                key_packet_since_corruption or packet.is_keyframe
            )
            if is_corrupt:
                tainted = True
                yield DAMAGED
                if packet.pts is None:
                    continue
                reported_timestamps.append(packet.pts)
            for frame in frames:
                if frame.pts in reported_timestamps:
                    reported_timestamps.remove(frame.pts)
                elif frame.is_corrupt:  # FFmpeg fills its holes from earlier frames, which hides a new tear.
                    tainted = True
                    yield DAMAGED
                else:
                    tainted = tainted and not (frame.key_frame and key_packet_since_corruption)
                    yield Decoded(frame, tainted)
    except av.FFmpegError as error:
        yield Trouble("unreadable", f"the video breaks off: {error.strerror}")


def _packets(container: Any, stream: Any, patience: float) -> Iterator[Any]:
    """Some drivers, such as avfoundation, answer "try again" until the next frame is ready."""
    heard = time.monotonic()
    while True:
        try:
            for packet in container.demux(stream):
                yield packet
                heard = time.monotonic()
            return
        except av.error.BlockingIOError:
            if time.monotonic() - heard > patience:
                raise
            time.sleep(0.002)
