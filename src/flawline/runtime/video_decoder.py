"""Decodes a video stream's packets, and reports the corruption that FFmpeg conceals by default."""

import re
from collections.abc import Iterator
from typing import Any

import av

from flawline.support.limits import MAX_PIXELS

# These decoders never set `frame.is_corrupt`, and raise only if `err_detect` asks them to.
_STRICT_CODECS = ("mjpeg", "hevc")
_STRICT_ERR_DETECT = "explode+bitstream+buffer+crccheck"
# Emulation prevention keeps three zero bytes out of a valid slice. The run is longer, because some recorders
# append headers of their own to a slice.
_ZERO_RUN = bytes(64)
_START_CODE = re.compile(b"\0\0\1")
_HEVC_PREFIX_SEI, _HEVC_UNSPECIFIED = 39, 48  # NAL unit types


class PacketDecoder:
    """Configures the decoder of `stream`, so create it before any packet is decoded."""

    def __init__(self, stream: Any, err_detect: str | None = None) -> None:
        context = stream.codec_context
        self._codec = context.name
        err_detect = err_detect or (_STRICT_ERR_DETECT if self._codec in _STRICT_CODECS else None)
        context.options = {"max_pixels": str(MAX_PIXELS)} | ({"err_detect": err_detect} if err_detect else {})
        context.thread_count = 1  # With more threads, FFmpeg does not notice a missing H.264 slice.
        # MP4 and Matroska put a length before each NAL unit, whose size is in the configuration record.
        record, offset = context.extradata or b"", 21 if self._codec == "hevc" else 4
        self._length_size = (record[offset] & 3) + 1 if len(record) > offset and record[0] == 1 else 0

    def decode(self, packet: Any) -> tuple[list[Any], bool]:
        """The frames that are ready, and whether `packet` is corrupt. With B-frames, they are of earlier packets."""
        is_corrupt = packet.is_corrupt
        if self._codec in ("h264", "hevc") and packet.size:
            data = bytearray(packet)
            is_corrupt |= self._has_zeroed_slice(data)
            if self._codec == "hevc":
                self._disable_prefix_sei(data)
                packet.update(data)
        try:
            return packet.decode(), is_corrupt
        except av.FFmpegError:
            return [], True

    def _has_zeroed_slice(self, data: bytearray) -> bool:
        for start, end in self._find_nal_units(data) if _ZERO_RUN in data else ():
            is_slice = data[start] >> 1 < 32 if self._codec == "hevc" else data[start] & 31 in (1, 5)
            if is_slice and _ZERO_RUN in data[start:end].rstrip(b"\0"):
                return True
        return False

    def _disable_prefix_sei(self, data: bytearray) -> None:
        """A prefix SEI affects no pixel, but under `explode` a malformed one would fail its intact frame."""
        for start, _ in self._find_nal_units(data):
            if data[start] >> 1 == _HEVC_PREFIX_SEI:
                data[start] = _HEVC_UNSPECIFIED << 1 | data[start] & 1

    def _find_nal_units(self, data: bytearray) -> Iterator[tuple[int, int]]:
        """The start and end offset of each NAL unit."""
        if self._length_size:
            end = 0
            while (start := end + self._length_size) < len(data):
                end = start + int.from_bytes(data[end:start])
                yield start, end
        else:
            starts = [match.end() for match in _START_CODE.finditer(data, 0, len(data) - 1)]
            yield from zip(starts, [*(start - 3 for start in starts[1:]), len(data)], strict=False)
