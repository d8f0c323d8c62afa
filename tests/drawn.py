"""Small data sets for the readers' tests, written below the current folder."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from flawline.data.regions import labels_of, rasterise

ROOT = Path("set")
SIZE = (40, 30)
FLAW = np.s_[10:16, 8:28]  # The box from 8,10 to 28,16.


def save(name, pixels, **options):
    (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(ROOT / name, **options)


def photos(names, size=SIZE, **options):
    for name in names.split():
        rng = np.random.default_rng(list(name.encode()))
        save(name, rng.integers(60, 200, size[::-1], np.uint8), **options)


def masks(names, value=255, ground=0, place=FLAW):
    for name in names.split():
        pixels = np.full((*SIZE[::-1], np.size(value)), ground, np.uint8)
        pixels[place] = value
        save(name, pixels.squeeze(), quality=90)


def write(name, content):
    (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
    (ROOT / name).write_text(content if isinstance(content, str) else json.dumps(content))


def classes(dataset):
    """Path -> its regions' classes. A class without a place ends in a question mark."""
    rows = dataset.frame[["path", f"label:{dataset.heads[0]}", "regions"]].to_numpy()
    return {
        path.removeprefix("set/"): " ".join(labels_of(regions)) if regions else f"{label}?"
        for path, label, regions in rows
    }


def bounds(dataset, row=0, size=SIZE):
    """Class -> the left, top, right and bottom of what is drawn for it."""
    found = {}
    for label, mask in rasterise(dataset.frame["regions"][row], size).items():
        rows, columns = np.nonzero(mask)
        found[label] = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    return found
