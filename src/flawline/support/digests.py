"""Content hashes, remembered by size and time of change so that a file is read once."""

import functools
import hashlib
import json
import os
import time
from collections.abc import Sequence

from flawline.support import atomic, cache
from flawline.support.frames import split_frame
from flawline.support.layout import CACHE, PACKAGE
from flawline.support.threads import spread

DIGITS = 24
CLOCK_TICK = 2.0  # Seconds, on the coarsest file systems.


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:DIGITS]


@functools.cache
def code_hash() -> str:
    """A hash of Flawline's own source, so that nothing made by other code is taken for current."""
    sources = sorted(file for file in PACKAGE.rglob("*") if file.suffix in (".py", ".html"))
    return digest([file.read_text("utf-8") for file in sources])


def file_digests(paths: Sequence[str]) -> list[str]:
    """An empty string stands for a file that cannot be opened. A frame's is of its video and its time."""
    places = [split_frame(path) for path in paths]
    hashes = _whole_files([file for file, _ in places])
    return [
        digest(value, seconds) if value and seconds is not None else value
        for value, (_, seconds) in zip(hashes, places, strict=True)
    ]


def _whole_files(paths: Sequence[str]) -> list[str]:
    store = CACHE / "digests.json"
    known = cache.read_json(store) or {}
    marks = {path: _mark(path) for path in paths}
    stale = [path for path, mark in marks.items() if not mark or known.get(path, [None])[0] != mark]
    fresh = {path: [marks[path], value] for path, value in zip(stale, spread(_hash, stale), strict=True)}
    known |= fresh
    if any(mark for mark, _ in fresh.values()):
        atomic.write(store, json.dumps(known))
    return [known[path][1] for path in paths]


def _mark(path: str) -> str:
    """What changes whenever the file does, even if its time is set back. Empty if we cannot be sure."""
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return ""
    if abs(time.time() - stat.st_ctime) < CLOCK_TICK:  # A second change could still get the same time.
        return ""
    return f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"


def _hash(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:DIGITS]
    except (OSError, ValueError):
        return ""
