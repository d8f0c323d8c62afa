from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from flawline.data.sample import belt, metal, steel, write_sample

SMALL = {"scenes": 2, "strips": 6, "specimens": 2, "metal_size": (96, 64)}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    write_sample(folder, **SMALL)
    return folder


def contents(folder, pattern="*.*"):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob(pattern)}


def test_the_seed_decides_every_byte(sample, tmp_path):
    write_sample(tmp_path / "same", **SMALL)
    write_sample(tmp_path / "other", seed=1, **SMALL)
    assert contents(tmp_path / "same") == contents(sample)
    assert not set(contents(tmp_path / "other", "*.jpg").values()) & set(contents(sample).values())


def test_each_set_says_that_it_is_generated(sample):
    assert {path.parent.name for path in sample.glob("*/GENERATED")} == {"belt", "steel", "metal"}


@pytest.mark.parametrize(
    ("name", "rows", "mode", "size"), [("belt", 16, "L", (256, 256)), ("metal", 8, "RGB", (96, 64))]
)
def test_tables_name_their_images(sample, name, rows, mode, size):
    paths = pd.read_csv(sample / name / "labels.csv").path
    assert paths.nunique() == rows
    for path in paths:
        with Image.open(sample / name / path) as image:
            assert (image.mode, image.size) == (mode, size)


def test_every_scene_has_every_class(sample):
    assert (pd.read_csv(sample / "belt/labels.csv").groupby("scene").damage.nunique() == 3).all()


@pytest.mark.parametrize("size", [(1, 1), (40, 300), (640, 200)])
@pytest.mark.parametrize("label", ["tear", "crack", "perfect"])
def test_belt_images_come_in_any_size(label, size):
    for seed in range(4):
        image = belt.belt_image(label, np.random.default_rng(seed), size)
        assert (image.shape, image.dtype) == (size[::-1], np.uint8)


def test_run_lengths_go_down_columns_from_one():
    assert steel.run_lengths(np.array([[1, 0, 1], [0, 1, 1]], bool)) == "1 1 4 3"


def test_steel_masks_lie_on_the_defects(sample):
    table = pd.read_csv(sample / "steel/train.csv")
    assert set(table.ClassId) == {1, 2, 3, 4}
    assert table.ImageId.nunique() < len(list((sample / "steel/train_images").iterdir()))
    for name, _, runs in table.itertuples(index=False):
        pixels = np.asarray(Image.open(sample / "steel/train_images" / name)).T.ravel()
        pairs = np.array(runs.split(), int).reshape(-1, 2)
        inside = np.concatenate([pixels[start - 1 : start - 1 + length] for start, length in pairs])
        assert inside.std() > 0.09 * inside.mean()


@pytest.mark.parametrize("seed", range(2))
def test_metal_attributes_are_balanced_and_independent(seed):
    table = pd.DataFrame(metal.design(np.random.default_rng(seed), 48))
    for name, values in metal.ATTRIBUTES.items():
        assert table[name].value_counts().to_dict() == dict.fromkeys(values, 48 // len(values))
    for a, b in combinations(table, 2):
        counts = pd.crosstab(table[a], table[b]).to_numpy()
        assert np.abs(counts - counts.mean()).max() < 1.5
