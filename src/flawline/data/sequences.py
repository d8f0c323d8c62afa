"""Images in the order in which they were taken, and that order cut into stretches.

Frames that follow each other share their light, dust and wet marks. With one in training and the next held out,
the score would say nothing about tomorrow.
"""

import os
import re
from itertools import pairwise, takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from flawline.data.class_names import is_normal
from flawline.data.tables import label_columns
from flawline.support.frames import file_of, is_frame

HOUR = 3600
PAUSE = 5  # A gap of this many times the usual one is a pause in the recording.
_NUMBER = re.compile(r"(\d{1,18})")


def taken(images: pd.DataFrame) -> pd.Series:
    """Each image's time, as `data.times` gives it."""
    return images["taken"] if "taken" in images else pd.Series(np.nan, images.index)


def natural(text: str) -> list[str | int]:
    """A key that sorts frame9 before frame10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(_NUMBER.split(text.casefold()))]


def in_sequence(images: pd.DataFrame) -> pd.Index:
    """The rows by video and time. Those with no time follow, by their paths."""
    times = taken(images).fillna(np.inf)
    keys = {
        row: (natural(file_of(path)) if is_frame(path) else [], times[row], natural(path))
        for row, path in images["path"].items()
    }
    return pd.Index(sorted(keys, key=keys.__getitem__))


def is_recording(images: pd.DataFrame) -> bool:
    """Whether a machine took these at a steady pace, as nobody with a camera in their hand would."""
    times = taken(images).dropna()
    gaps = np.diff(np.unique(times))
    if len(times) < 0.9 * len(images) or len(gaps) < 10:
        return False
    usual = np.median(gaps)
    return bool(np.mean(np.abs(gaps - usual) <= 0.05 * usual) > 0.5)


def orderings(images: pd.DataFrame) -> list[list[int]]:
    """Orders of the rows in which neighbours may have been taken one after the other.

    They are by time and path, by name alone, since frames get sorted into folders, and by the name's last number.
    """
    names = [natural(Path(path).stem) for path in images["path"]]
    last_numbers = [name[-2] if len(name) > 1 else -1 for name in names]
    rows = range(len(images))
    by_time = images.index.get_indexer(in_sequence(images)).tolist()
    return [by_time, sorted(rows, key=names.__getitem__), sorted(rows, key=last_numbers.__getitem__)]


def in_class_folder(images: pd.DataFrame) -> pd.Series:
    """Whether each image's own folder is named for its class."""
    folders = images["path"].map(lambda path: Path(path).parent.name.casefold())
    return folders == images[label_columns(images)[0]].str.casefold()


def origins_of(images: pd.DataFrame) -> pd.Series:
    """The video or folder that each image came from. good/ and tear/ beside it are one origin."""
    places = []
    for path, sorted_by_class in zip(images["path"], in_class_folder(images), strict=True):
        folder = Path(os.path.abspath(path)).parent
        folder = folder.parent if sorted_by_class or is_normal(folder.name) else folder
        places.append(os.path.abspath(file_of(path)) if is_frame(path) else str(folder))
    # The names must not depend on where the project lies.
    names = {place: Path(place).parts for place in places}
    levels = zip(*names.values(), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    short = {place: "/".join(parts[shared:] or parts[-1:]) for place, parts in names.items()}
    origins = pd.Series(places, images.index).map(short)
    return origins.replace(_simultaneous(images, origins))


def _simultaneous(images: pd.DataFrame, origins: pd.Series) -> dict[str, str]:
    """One name for folders that were filled during the same hours, as by two cameras over one belt."""
    stills = ~images["path"].map(is_frame)
    spans = taken(images)[stills].groupby(origins).agg(["min", "max"]).dropna().sort_values("min")
    together: list[list[str]] = []
    end = -np.inf
    for name, first, last in spans.itertuples():
        if first > end:
            together.append([])
        together[-1].append(name)
        end = max(end, last)
    return {name: f"{names[0]} and others" for names in together if len(names) > 1 for name in names}


def stretches(images: pd.DataFrame, count: int) -> pd.Series:
    """For each image, the number of its stretch, from 0. There are `count`, or fewer if that keeps hours whole."""
    order = in_sequence(images)
    merit = _merit_of_cuts(taken(images)[order].to_numpy(), count)
    bounds = [0, len(order)]
    for _ in range(count - 1):
        longest_first = sorted(pairwise(bounds), key=lambda span: span[0] - span[1])
        cuts = (_best_cut(merit, start, end) for start, end in longest_first)
        if (cut := next(filter(None, cuts), None)) is None:
            break
        bounds = sorted([*bounds, cut])
    numbers = np.repeat(range(len(bounds) - 1), np.diff(bounds))
    return pd.Series(numbers, order).reindex(images.index)


def _merit_of_cuts(times: np.ndarray, count: int) -> np.ndarray:
    """How good a place for a cut lies before each image: 1 as a rule, more at a pause, and 0 for none."""
    gaps = np.nan_to_num(np.diff(times, prepend=times[0]))
    usual = np.median(gaps[gaps > 0]) if (gaps > 0).any() else np.inf
    is_pause = gaps >= PAUSE * usual
    merit = np.where(is_pause, gaps / usual, 1.0)
    # A recording of many hours is cut on the hour, or at a pause of half an hour, and nowhere else.
    hours = times // HOUR
    images_an_hour = np.unique(hours, return_counts=True)[1]
    if np.isfinite(times).all() and images_an_hour.max() <= 3 * len(times) / max(count, 6):
        merit *= (np.diff(hours, prepend=hours[0]) != 0) | (is_pause & (gaps >= HOUR / 2))
    return merit


def _best_cut(merit: np.ndarray, start: int, end: int) -> int | None:
    """Near the middle, unless there is a pause. No cut leaves a sliver of under a sixth."""
    places = np.arange(start + 1, end)
    evenness = np.minimum(places - start, end - places) / (end - start)
    scores = merit[places] * evenness * (evenness >= 1 / 6)
    return int(places[scores.argmax()]) if scores.any() else None
