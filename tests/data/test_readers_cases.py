"""Public data sets, and files like those that users reported as misread, just as they come."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from drawn import bounds, classes

from flawline.config.data import Image
from flawline.data.ingest import measure
from flawline.data.readers import read
from flawline.data.regions import rasterise
from flawline.runtime.decode import decode
from flawline.support.errors import FlawlineError

SHARED = Path(__file__).parents[3] / "shared"
CASES = SHARED / "cases"
pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="needs ../shared")

MAGNETIC = {
    "MT_Blowhole": 115,
    "MT_Break": 85,
    "MT_Crack": 57,
    "MT_Fray": 32,
    "MT_Uneven": 99,
    "MT_Uneven?": 4,
}


@pytest.mark.parametrize(
    "name, counts, groups",
    [
        ("data/kolektor", {"": 348, "defect": 52}, 50),
        ("data/magnetic", {"": 952} | MAGNETIC, 0),
        ("data/wood", {"": 140, "defect": 71}, 0),
        ("cases/same_stem_masks", {"": 6, "MT_Blowhole": 6, "MT_Crack": 6}, 0),
        ("cases/specimen_folders", {"": 12, "defect": 6}, 6),
        ("cases/table_with_mask_column/part", {"": 8, "pit": 4, "stain": 4, "pit stain": 2}, 0),
        ("cases/inverting_lut/masked", {"": 4, "defect": 8}, 0),
        ("cases/heic_among_jpeg", {"crack?": 10, "good?": 10}, 0),
    ],
)
def test_images_classes_and_groups(name, counts, groups):
    dataset = read(SHARED / name)
    assert Counter(classes(dataset).values()) == counts
    assert len(set(dataset.frame["group"]) - {""}) == groups
    for path, regions in dataset.frame[["path", "regions"]].to_numpy()[:: 1 + len(dataset.frame) // 20]:
        (page,) = decode(path, colour=False)
        assert all(0 < mask.mean() < 0.6 for mask in rasterise(regions, page.size).values())


def test_rotated_boxes():
    assert bounds(read(CASES / "rotated_boxes"), size=(768, 768)) == {"crack": (374, 44, 394, 724)}


def test_exif_swapped_size():
    with pytest.raises(FlawlineError, match="EXIF rotation"):
        read(CASES / "exif_swapped_size")


def test_inverting_lut():
    pictures = [
        np.asarray(decode(path, colour=False)[0].image) for path in (CASES / "inverting_lut/same").iterdir()
    ]
    assert len(pictures) == 4 and all(np.array_equal(each, pictures[0]) for each in pictures)


def test_floats_in_their_own_range():
    paths = sorted(read(CASES / "float_own_range").frame["path"], key=lambda path: Path(path).name)
    geometry = measure(paths, Image())
    brightest = [geometry.views(path)[0].pixels.max() for path in paths]
    assert min(brightest[:-2]) > 180 and max(brightest[-2:]) < 20
