"""Images as a browser can show them, whatever their format and depth."""

import io
import os
from contextlib import suppress

from PIL import Image

from flawline.runtime.decode import decode, extents, probe
from flawline.runtime.levels import levels_for
from flawline.support import atomic
from flawline.support.digests import digest
from flawline.support.frames import file_of
from flawline.support.layout import CACHE

THUMBNAIL_PIXELS = 160_000
FULL_PIXELS = 32_000_000  # More than a browser on a tablet can hold.
LONGEST = 16_000  # Browsers draw nothing of a longer image.


def version_of(path: str) -> str:
    """It changes when the file does, so that a browser may keep a picture."""
    try:
        stat = os.stat(file_of(path))
    except (OSError, ValueError):
        return ""
    return digest(path, stat.st_size, stat.st_mtime_ns)[:16]


def full(path: str) -> bytes:
    return _jpeg(path, FULL_PIXELS, quality=95)


def thumbnail(path: str) -> bytes:
    kept = CACHE / "thumbnails" / f"{digest(path, version_of(path))}.jpg"
    with suppress(FileNotFoundError):
        return kept.read_bytes()
    atomic.write(kept, content := _jpeg(path, THUMBNAIL_PIXELS, quality=85))
    return content


def _jpeg(path: str, most_pixels: int, quality: int) -> bytes:
    header = probe(path)
    width, height = header.size
    factor = min(1.0, (most_pixels / (width * height)) ** 0.5, LONGEST / max(width, height))
    black, white = levels_for(extents(path)) if header.deep else (None, None)
    image = decode(path, colour=header.colour, black=black, white=white, scale=lambda *_: factor)[0].image
    size = max(1, round(width * factor)), max(1, round(height * factor))
    buffer = io.BytesIO()
    image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
