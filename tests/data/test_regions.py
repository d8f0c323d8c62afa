import json

import numpy as np
import pytest
from PIL import Image

from flawline.data.regions import labels_of, rasterise
from flawline.support.errors import FlawlineError


def draw(size, out=None, /, **shape):
    return rasterise(json.dumps([{"label": "a", **shape}]), size, out)["a"]


def edges(mask):
    return np.flatnonzero(np.diff(mask.T.ravel(), prepend=False, append=False))


def runs(mask):
    return " ".join(f"{start + 1} {end - start}" for start, end in edges(mask).reshape(-1, 2))


@pytest.mark.parametrize("seed", range(30))
def test_run_lengths_round_trip_and_survive_any_resize(seed):
    rng = np.random.default_rng(seed)
    size, out = rng.integers(1, 60, (2, 2)).tolist()
    mask = rng.random(size[::-1]) < rng.choice([0, 0.002, 0.05, 0.5, 1])
    assert np.array_equal(draw(size, runs=runs(mask)), mask)
    assert np.array_equal(draw(size, counts=np.diff(edges(mask), prepend=0, append=mask.size).tolist()), mask)
    small = draw(size, out, runs=runs(mask))
    assert small.shape == tuple(out[::-1]) and small.any() == mask.any()
    for y, x in np.argwhere(mask) * out[::-1] // size[::-1]:
        assert small[y : y + 2, x : x + 2].any()


def test_runs_count_from_one_down_the_columns_and_may_overlap():
    assert draw((3, 2), runs="6 2 1 3 2 1").tolist() == [[True, True, False], [True, False, True]]


def test_packed_coco_counts():
    # 40 needs two characters; the fourth and fifth counts are differences, -1 and +50.
    assert np.array_equal(draw((10, 10), counts="X132Ob1"), draw((10, 10), counts=[40, 3, 2, 2, 52]))


@pytest.mark.parametrize("seed", range(30))
def test_boxes_and_polygons(seed):
    rng = np.random.default_rng(seed)
    left, top = rng.integers(0, [100, 50]).tolist()
    right, bottom = rng.integers([left + 1, top + 1], [106, 53]).tolist()  # may overhang a little
    expected = np.zeros((50, 100), bool)
    expected[top:bottom, left:right] = True
    box = [left, top, right, bottom]
    assert np.array_equal(draw((100, 50), box=box), expected)
    assert np.array_equal(
        draw((100, 50), box=(np.array(box) / [100, 50, 100, 50]).tolist(), unit=True), expected
    )
    assert np.array_equal(draw((100, 50), box=[2 * side for side in box], size=[200, 100]), expected)
    assert np.array_equal(
        draw((100, 50), polygon=[left, top, right, top, right, bottom, left, bottom]), expected
    )
    assert draw((100, 50), (3, 2), box=[left, top, left, top]).sum() == 1


def test_a_sliver_stays_unbroken_when_reduced():
    mask = draw((1000, 1000), (20, 20), polygon=[0, 0, 999, 999, 999.2, 999])
    assert mask.diagonal().all() and mask.sum() <= 40


@pytest.mark.parametrize(
    "shape",
    [
        *[{"runs": text} for text in ("1", "1 -2", "190 50", "-5 2", "a b", f"1 {10**30}")],
        *[{"box": box} for box in ([0, 0, 30, 5], [-9, 0, 5, 5], [0, 0, float("nan"), 5])],
        *[{"box": [0, 0, 5, 5], "size": [10, 20]}, {"box": [0, 0, 5, 5], "unit": True}],
        *[
            {"polygon": [1, 2, 3]},
            {"counts": "~~"},
            {"counts": [5, -1, 3]},
            {"counts": [1], "size": [2e9, 1e9]},
        ],
    ],
)
def test_far_out_of_range(shape):
    with pytest.raises(FlawlineError, match="labelled 'a'"):
        draw((20, 10), **shape)


@pytest.mark.parametrize(
    "kind", ["255.png", "1.png", "red.png", "alpha.png", "palette.png", "bits.png", "a.jpg"]
)
def test_mask_files(tmp_path, kind):
    on = np.zeros((20, 30), np.uint8)
    on[3:9, 5:22] = 1
    image = Image.fromarray(
        {
            "1.png": on,
            "palette.png": on,
            "bits.png": on > 0,
            "red.png": np.dstack([on * 128, on * 0, on * 0]),
            "alpha.png": np.dstack([on * 0 + 255] * 3 + [on * 255]),
        }.get(kind, on * 255)
    )
    if kind == "palette.png":
        image.putpalette([255, 255, 255, 0, 0, 0])
    image.save(path := str(tmp_path / kind))
    assert np.array_equal(draw((30, 20), mask=path), on)
    with pytest.raises(FlawlineError, match=f"{kind} is 30x20, but the image is 20x30"):
        draw((20, 30), mask=path)


def test_labels():
    regions = json.dumps([{"label": label, "box": [x, 0, x + 1, 1]} for x, label in enumerate("bab")])
    assert labels_of(regions) == ["a", "b"]
    assert rasterise(regions, (3, 1))["b"].tolist() == [[True, False, True]]
    assert labels_of("") == labels_of("[]") == [] and rasterise("", (3, 1)) == {}
