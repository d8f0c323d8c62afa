"""When each image was taken, by its video, its name or its EXIF data."""

import contextlib
import math
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from flawline.runtime.decode import time_taken
from flawline.support.frames import split_frame
from flawline.support.threads import spread

TRIED = 30  # Files. If none of so many has a time in its EXIF data, the others are not opened.

_YEAR, _APART = r"(?P<year>(19|20)\d\d)", r"[-_.:/]?"
_CLOCK = (
    r"(\D{1,4})?(?P<hour>\d\d|\d(?=\D))[-_.:h]?(?P<minute>\d\d)"
    r"([-_.:m]?(?P<second>\d\d)([-_.,]?(?P<milli>\d{3}))?)?(\W?(?P<half>[AP]M))?"
)
# A date, then a time of day. The date may be the folder's name.
_SPELLINGS = [
    re.compile(rf"(?<!\d){date}{_CLOCK}", re.IGNORECASE)
    for date in (
        rf"{_YEAR}{_APART}(?P<month>\d\d){_APART}(?P<day>\d\d)",
        rf"(?P<day>\d\d){_APART}(?P<month>\d\d){_APART}{_YEAR}",
        rf"(?P<month>\d\d){_APART}(?P<day>\d\d){_APART}{_YEAR}",
        r"(?P<year>\d\d)(?P<month>\d\d)(?P<day>\d\d)(?=[-_T ]\d{6}(?!\d))",
    )
]
_UNIX = re.compile(
    r"(?<![0-9a-f])(?P<seconds>1[4-9]\d{8}|20\d{8})(\.?(?P<milli>\d{3})(\d{3}){0,2})?(?![0-9a-f])"
)
_EPOCH = datetime(1970, 1, 1)  # Times are taken as the camera's clock showed them, in no time zone.


def times_of(paths: Sequence[str]) -> list[float]:
    """Seconds since 1970, or for a frame since its video began. NaN where nothing tells."""
    names = ["/".join(Path(path).parts[-4:]) for path in paths]
    # All names are read in one spelling. So 02-03-2026 is in February if another name, such as 02-13-2026, can
    # only be read that way.
    readings = [[_spelt(spelling, name) for name in names] for spelling in _SPELLINGS]
    readings.append([_unix(Path(path).stem) for path in paths])
    times = max(readings, key=lambda reading: sum(not math.isnan(time) for time in reading))
    for row, path in enumerate(paths):
        if (seconds := split_frame(path)[1]) is not None:
            times[row] = seconds
    unknown = [row for row, time in enumerate(times) if math.isnan(time)]
    if any(time_taken(paths[row]) for row in unknown[:: 1 + len(unknown) // TRIED]):
        for row, text in zip(unknown, spread(time_taken, [paths[row] for row in unknown]), strict=True):
            times[row] = _spelt(_SPELLINGS[0], text)
    return times


def _spelt(spelling: re.Pattern[str], text: str) -> float:
    """The time in the file's own name, or else the one that its folders begin."""
    name_start = text.rfind("/") + 1
    for match in filter(None, (spelling.search(text, name_start), spelling.search(text))):
        # 2026-02-01/0012.jpg is a numbered picture, and so is 20260201_0012.jpg.
        if not match["second"] and match.start("minute") == match.end("hour"):
            continue
        year, month, day, hour, minute, second, milli = (
            int(match[name] or 0) for name in ("year", "month", "day", "hour", "minute", "second", "milli")
        )
        if match["half"]:
            hour = hour % 12 + 12 * (match["half"].upper() == "PM")
        with contextlib.suppress(ValueError):  # Digits that only look like a time.
            taken = datetime(year if year > 99 else 2000 + year, month, day, hour, minute, second)
            return (taken + timedelta(milliseconds=milli) - _EPOCH).total_seconds()
    return math.nan


def _unix(name: str) -> float:
    match = _UNIX.search(name)
    return int(match["seconds"]) + int(match["milli"] or 0) / 1000 if match else math.nan
