import subprocess
import sys
import tracemalloc

import cv2
import numpy as np
import pytest

from flawline.data.grouping import EMBEDDER, find_groups
from flawline.data.grouping.embedding import nearest, unit
from flawline.data.grouping.geometry import Overlap
from flawline.data.grouping.linking import PATIENCE, link
from flawline.data.sample.belt import belt_image


@pytest.fixture(scope="module")
def net():
    import timm

    return timm.create_model(EMBEDDER, pretrained=True, num_classes=0, in_chans=1).eval()


@pytest.fixture
def group(net, tmp_path):
    def run(images, embed_net=lambda: net):
        images = [np.atleast_3d(image) for image in images]
        return find_groups(images, [str(hash(image.tobytes())) for image in images], tmp_path, embed_net)

    return run


def belts(count, size=(160, 160)):
    labels = ["tear", "crack", "perfect"]
    return [belt_image(labels[i % 3], np.random.default_rng(i), size) for i in range(count)]


def partition(groups):
    return {frozenset(np.flatnonzero(groups == group).tolist()) for group in groups}


def turned(image, degrees):
    turn = cv2.getRotationMatrix2D((80, 80), degrees, 1.1)
    return cv2.warpAffine(image, turn, (160, 160), borderMode=cv2.BORDER_REPLICATE)


COPIES = [
    lambda image: image[:, ::-1],
    np.rot90,
    lambda image: turned(image, 20),
    lambda image: image[20:150, 5:135],
    lambda image: (255 * (image / 255) ** 0.6).astype(np.uint8),
    lambda image: cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], 0),
    lambda image: np.dstack([image] * 3),
    np.copy,
]


def test_copies_join_their_originals_and_look_alikes_stay_apart(group):
    images = belts(24)
    groups = group(images + [copy(image) for copy, image in zip(COPIES, images, strict=False)])
    assert len(set(groups[:24])) == 24
    assert groups[24:].tolist() == groups[: len(COPIES)].tolist()


def test_neighbouring_frames_form_one_group(group):
    belt = belt_image("tear", np.random.default_rng(99), (160, 280))
    groups = group([belt[top : top + 160] for top in range(0, 120, 30)] + belts(8))
    assert partition(groups) == {frozenset(range(4)), *(frozenset([i]) for i in range(4, 12))}


def test_a_fixed_camera_does_not_tie_its_images_together(group, caplog):
    frames = np.stack([belt_image("crack", np.random.default_rng(99), (160, 160))] * 30)
    frames[:, :, 45:115] = belts(30, (70, 160))
    groups = group([*frames, frames[0] // 2])
    assert len(set(groups)) == 30
    assert groups[0] == groups[-1]
    assert "fixed camera" in caplog.text


def test_one_shape_on_different_grain_is_not_a_copy(group):
    images = np.random.default_rng(0).normal(120, 8, (8, 128, 128)).astype(np.uint8)
    for i, image in enumerate(images):
        image[:, 20 + 9 * i : 26 + 9 * i] = 30
    assert len(set(group(images))) == 8


def test_blank_tiny_and_absent_images(group):
    shapes = [(1, 1), (1, 900), (31, 31), (24, 400), (200, 200), (200, 200)]
    assert len(set(group([np.zeros(shape, np.uint8) for shape in shapes]))) == 5
    assert group(belts(1)).tolist() == [0]
    assert group([]).tolist() == []


def test_only_new_images_are_embedded_and_order_is_irrelevant(group, net):
    images, seen = belts(6), []
    images.append(images[0].T)
    group(images[:5])
    with net.conv_stem.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0]))):
        groups = group(images)
    assert seen == [2 * 4]  # four views of each
    assert group(images[::-1], embed_net=None).tolist() == groups[::-1].tolist()


@pytest.mark.parametrize("kept", [0, 50, 1000])
def test_a_damaged_cache_is_filled_again(group, tmp_path, kept):
    before = group(belts(3))
    for shard in tmp_path.rglob("*.npy"):
        shard.write_bytes(shard.read_bytes()[:kept])
    assert group(belts(3)).tolist() == before.tolist()


def test_importing_needs_no_torch():
    code = "import sys, flawline.data.grouping; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_crowds_of_frames_do_not_hide_the_rest_of_their_scene():
    rng = np.random.default_rng(0)
    scene, crowd = np.arange(480) // 24, np.arange(480) // 6
    vectors = rng.normal(size=(20, 64))[scene] + 0.3 * rng.normal(size=(80, 64))[crowd]
    groups = link(vectors + rng.normal(0, 0.01, (480, 64)), lambda a, b: Overlap(scene[a] == scene[b], 1))
    assert partition(groups) == partition(scene)


def test_a_large_set_of_distinct_images_is_not_checked_pair_by_pair_but_its_copies_are_found():
    rng = np.random.default_rng(0)
    scene = np.arange(4000) % 3980
    vectors = rng.normal(size=(3980, 64))
    # Look-alikes, such as nearly black strips, are more alike than the copies are, and outnumber the patience.
    vectors[1000:3000] = vectors[1000] + rng.normal(0, 0.05, (2000, 64))
    checked = []

    def compare(a, b):
        checked.append((a, b))
        return Overlap(scene[a] == scene[b], 1)

    groups = link(vectors[scene] + rng.normal(0, 0.3, (4000, 64)) * (scene < 20)[:, None], compare)
    assert partition(groups) == partition(scene)
    assert len(checked) < 2 * PATIENCE


def test_checking_goes_on_while_it_finds_copies():
    rng = np.random.default_rng(0)
    scene = np.arange(4 * PATIENCE) // 2
    vectors = rng.normal(size=(2 * PATIENCE, 64))[scene] + rng.normal(0, 0.4, (len(scene), 64))
    assert partition(link(vectors, lambda a, b: Overlap(scene[a] == scene[b], 1))) == partition(scene)


def test_an_endless_chain_still_fills_five_folds():
    groups = link(np.random.default_rng(0).normal(size=(200, 16)), lambda a, b: Overlap(1, 1))
    assert np.bincount(groups).max() <= 40


def test_blocked_search_is_exact_without_all_pairs_in_memory():
    vectors, rows = unit(np.random.default_rng(0).standard_normal((10_000, 8), np.float32)), np.arange(10_000)
    tracemalloc.start()
    pairs = set(nearest(vectors, rows, rows, 2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # all pairs take 400 MB
    for row in rows[::997]:
        for other in np.argsort(-(vectors @ vectors[row]))[1:3]:
            assert (min(row, other), max(row, other)) in pairs
