"""Signs that a data set was misread, as columns for the validation suite. Only a sample of the files is opened."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pandas as pd

from flawline.data.class_names import are_numbered
from flawline.data.regions import rasterise
from flawline.data.tables import label_columns
from flawline.runtime.decode import probe
from flawline.runtime.masks import survey
from flawline.support.errors import FlawlineError
from flawline.support.threads import spread

FEWEST, MOST, MOST_PIXELS = 30, 300, 150_000_000  # Bounds on a sample, which keep it to a few seconds.


def quick_sample(frame: pd.DataFrame) -> pd.DataFrame:
    """Rows chosen at random, but the same each time, and in their own order. All of a small data set."""
    shuffled = frame.sample(min(len(frame), MOST), random_state=0)
    pixels = np.cumsum([np.prod(size_of(path)) for path in shuffled["path"]])
    return shuffled[: max(FEWEST, np.count_nonzero(pixels <= MOST_PIXELS))].sort_index()


def size_of(path: str) -> tuple[int, int]:
    """0 by 0 if the file cannot be read."""
    with contextlib.suppress(FlawlineError):
        return probe(path).size
    return 0, 0


def signs(manifest: pd.DataFrame) -> pd.DataFrame:
    """`looks_like_mask`, `marked_share` and `class_is_a_specimen`. Rows that were not looked at have no value."""
    readable = manifest[manifest["fault"] == ""]
    sample = quick_sample(readable)
    marked = quick_sample(readable[~readable["regions"].isin(["", "[]"])])
    shares = map(_marked_share, marked["path"], marked["regions"])
    columns = {
        "looks_like_mask": pd.Series(list(spread(_looks_like_mask, sample["path"])), sample.index, object),
        "marked_share": pd.Series(list(shares), marked.index, float),
        "class_is_a_specimen": _class_is_a_specimen(manifest),
    }
    return pd.DataFrame(columns, manifest.index)


def _looks_like_mask(path: str) -> bool:
    found = survey(path)
    return bool(found and found.few_tones and 0 < found.cover < 1)


def _marked_share(path: str, regions: str) -> float:
    try:
        masks = rasterise(regions, size_of(path), (128, 128))
    except FlawlineError:
        return np.nan  # Tiling names the fault.
    return float(np.logical_or.reduce(list(masks.values())).mean())


def _class_is_a_specimen(manifest: pd.DataFrame) -> pd.Series:
    """Whether an image's class is the name of its folder, among folders that only count things off."""
    classes = manifest[label_columns(manifest)[0]]
    names = set(classes) - {""}
    from_folder = [name in Path(path).parts for name, path in zip(classes, manifest["path"], strict=True)]
    # Dozens of classes with a handful of images each are specimens, whatever they are called.
    too_many = len(names) >= 20 and len(manifest) < 10 * len(names)
    return pd.Series(from_folder, manifest.index) & (too_many or count_off(names))


def count_off(names: set[str]) -> bool:
    """Such as kos01 to kos50, or dates, but not measures such as 400C and 500C."""
    if len(names) < 4 or not are_numbered(names):
        return False
    digits = [re.findall(r"\d+", name) for name in names]
    last = [int(numbers[-1]) for numbers in digits]
    is_date = len("".join(digits[0])) >= 6
    return is_date or max(last) - min(last) < 2 * len(names)
