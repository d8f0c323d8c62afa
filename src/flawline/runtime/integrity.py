"""Detects partly written image files that the decoders would accept.

A writer that preallocates its file, or a PC that loses power, leaves a file of full length with a tail of zero
bytes. The `check_*` functions raise ValueError if the file cannot be complete.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import numpy as np
from PIL import Image

from flawline.support.errors import FlawlineError

BLOCK_BYTES = 65_536
MIN_TAIL_BYTES = 16  # A shorter run of zeros can be valid compressed data, or dark pixels.
CONTEXT_ROWS = 8  # Rows that a partly written row is compared with.
TAIL_TOLERANCE = 0.01  # As a fraction of the file size.
# LZW, JPEG, Deflate, PackBits and old-style Deflate. Their streams never end in a long run of zeros.
_TIFF_COMPRESSIONS = (5, 7, 8, 32773, 32946)
_PNG_AND_JPEG_SIGNATURES = (b"\x89PN", b"\xff\xd8\xff")
_JPEG_END_MARKER = b"\xff\xd9"

T = TypeVar("T")


def check_image(image: Any, stream: IO[bytes]) -> None:
    """For an image that Pillow has just opened from `stream`, in any format but TIFF."""
    header_end, file_size = stream.tell(), stream.seek(0, os.SEEK_END)
    if image.format == "PNG":
        try:
            Image.open(stream, formats=["PNG"]).verify()
        except (SyntaxError, OSError) as error:
            raise ValueError("it is partly written or damaged: a PNG checksum is wrong or missing") from error
    elif image.format in ("JPEG", "MPO"):
        if _count_trailing_zeros(stream, header_end, file_size) >= MIN_TAIL_BYTES:
            stream.seek(header_end)  # Past the EXIF thumbnail, which has an end marker of its own.
            if _JPEG_END_MARKER not in stream.read():
                raise ValueError("it is partly written: the JPEG data ends in zeros, with no end marker")
    elif image.format == "BMP" and image.tile[0].codec_name == "raw":
        _check_rows(stream, image.tile[0].offset, image.tile[0].args[1], image.height)
    elif image.format == "PPM":
        stride, padding = divmod(file_size - image.tile[0].offset, image.height)
        if not padding and not stride % image.width:
            _check_rows(stream, image.tile[0].offset, stride, image.height)


def check_tiff_page(page: Any, stream: IO[bytes]) -> None:
    """For a tifffile page."""
    start, byte_count = max(zip(page.dataoffsets, page.databytecounts, strict=False), default=(0, 0))
    if page.compression in _TIFF_COMPRESSIONS:
        if _count_trailing_zeros(stream, start, start + byte_count) >= MIN_TAIL_BYTES:
            raise ValueError("it is partly written: the compressed TIFF data ends in zeros")
    elif page.is_contiguous:
        _check_rows(stream, page.dataoffsets[0], page.nbytes // page.imagelength, page.imagelength)


def check_tiff_chain(tiff: Any, stream: IO[bytes]) -> None:
    """tifffile stops without an error at a link to a page that is missing. A complete chain ends in offset 0."""
    stream.seek(tiff.pages.next_page_offset)
    if any(stream.read(tiff.tiff.offsetsize)):
        raise ValueError(
            f"it is partly written or damaged: the TIFF page after page {len(tiff.pages)} is missing"
        )


def _check_rows(stream: IO[bytes], start: int, stride: int, row_count: int) -> None:
    """Uncompressed rows have no checksum. A black margin starts between rows or along a slope, and a write stops
    in mid-row: the last row with data is like the rows before it, but shorter."""
    end = start + stride * row_count
    zero_count = _count_trailing_zeros(stream, start, end)
    if not 0 < stride <= zero_count:
        return
    last_row = (end - zero_count - 1 - start) // stride
    if last_row < CONTEXT_ROWS:
        return
    stream.seek(start + (last_row - CONTEXT_ROWS) * stride)
    rows = np.frombuffer(stream.read((CONTEXT_ROWS + 1) * stride), np.uint8).reshape(-1, stride)
    starts, ends = (rows > 0).argmax(1), stride - (rows[:, ::-1] > 0).argmax(1)
    # The tolerance of 3 bytes is for pixels at a row's ends in which some channels or bytes are 0.
    has_straight_sides = np.ptp(starts) <= 3 and np.ptp(ends[:-1]) <= 3
    is_cut = ends[-1] + MIN_TAIL_BYTES <= ends[-2]
    # Resampling and chroma bleed leave one faint, ragged row beside a margin.
    is_equally_bright = rows[-1, : ends[-1]].mean() >= rows[-2, : ends[-1]].mean() / 2
    is_photograph = len(np.unique(rows)) > 4  # A mask may have any shape.
    if has_straight_sides and is_cut and is_equally_bright and is_photograph:
        raise ValueError(f"it is partly written: the pixel data stops in row {last_row + 1} of {row_count}")


def _count_trailing_zeros(stream: IO[bytes], start: int, end: int) -> int:
    """The length of the run of zero bytes that ends the byte range from `start` to `end`."""
    position = min(end, stream.seek(0, os.SEEK_END))
    for block_end in range(position, start, -BLOCK_BYTES):
        block_start = stream.seek(max(start, block_end - BLOCK_BYTES))
        if data := stream.read(block_end - block_start).rstrip(b"\0"):
            return position - block_start - len(data)
    return max(0, position - start)


class ZeroTailGuard(Generic[T]):
    """Wraps `read` for the files of one camera, and raises FlawlineError for an unexpected tail of zero bytes.

    In BMP, uncompressed TIFF and other formats without a checksum, unwritten rows and a black margin are the same
    bytes. A margin repeats from frame to frame, so a tail is accepted if the previous file had one as long.
    """

    def __init__(self, read: Callable[[Path], T]) -> None:
        self._read = read
        self._path: Path | None = None
        self._tail = self._previous_tail = 0.0

    def __call__(self, path: Path) -> T:
        if path != self._path:  # Otherwise it is a retry.
            self._path, self._previous_tail = path, self._tail
        # Measured first: if the writer finishes in between, the read is of the complete file.
        self._tail = _measure_zero_tail(path)
        if self._tail > TAIL_TOLERANCE and abs(self._tail - self._previous_tail) > TAIL_TOLERANCE:
            raise FlawlineError(
                f"Cannot read {path}: it may be partly written. Its last {self._tail:.0%} is zero bytes, "
                "unlike the previous file. Save images whose black margins vary as PNG."
            )
        return self._read(path)


def _measure_zero_tail(path: Path) -> float:
    """As a fraction of the file size. It is 0 for PNG and JPEG files, whose end `check_image` verifies."""
    try:
        with open(path, "rb") as stream:
            signature, file_size = stream.read(3), stream.seek(0, os.SEEK_END)
            if not file_size or signature in _PNG_AND_JPEG_SIGNATURES:
                return 0.0
            return _count_trailing_zeros(stream, 0, file_size) / file_size
    except OSError:  # `read` reports it.
        return 0.0
