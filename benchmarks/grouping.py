"""How well and how fast groups are found: python benchmarks/grouping.py DATA_FOLDER [SET]..."""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import timm
from PIL import Image
from sklearn.model_selection import GroupKFold

from flawline.data.grouping import EMBEDDER, find_groups
from flawline.data.grouping.geometry import Overlap
from flawline.data.grouping.linking import link
from flawline.data.sample.steel import write_steel
from flawline.data.sequences import orderings

SETS = ("belt-yolo", "belt-tiles", "uhcs", "x-sdd", "steel-masks", "severstal", "strips", "scale")
SHUFFLES = 20
UHCS_BANNER = 484


def listing(data, name, scratch):
    """Image paths, and the true group of each where it is known."""
    if name == "strips":
        write_steel(scratch / name, 0, 2000)
        return sorted((scratch / name).rglob("*.jpg")), None
    tables = {
        "belt-yolo": ("belt-yolo.scenes.csv", "scene"),
        "belt-tiles": ("belt-tiles/labels.csv", "scene"),
        "uhcs": ("uhcs/labels.csv", "specimen"),
    }
    if name in tables:
        table = pd.read_csv(data / tables[name][0])
        return [data / name / path for path in table.path], table[tables[name][1]]
    patterns = {"x-sdd": "*/*", "steel-masks": "images/*/*", "severstal": "train_images/*"}
    return sorted((data / name).glob(patterns[name])), None


def read(path, name):
    """Grey pixels at about the pipeline's working resolution."""
    image = Image.open(path).convert("L")
    if name == "uhcs":
        image = image.crop((0, 0, image.width, UHCS_BANNER))
    side = {"uhcs": 500, "x-sdd": 160, "steel-masks": 160}.get(name)
    scale = side / max(image.size) if side else 0.625
    size = round(image.width * scale), round(image.height * scale)
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR))[..., None]


def leaks(groups, truth):
    """The share of images with a true mate in another fold, for many draws of five folds."""
    shares = []
    for seed in range(SHUFFLES):
        folds = pd.Series(0, truth.index)
        for fold, (_, rows) in enumerate(
            GroupKFold(shuffle=True, random_state=seed).split(groups, None, groups)
        ):
            folds[rows] = fold
        shares.append((folds.groupby(truth).transform("nunique").dropna() > 1).mean())
    return np.array(shares)


def measure(data, name, net, scratch):
    paths, truth = listing(data, name, scratch)
    images, seconds = [read(path, name) for path in paths], []
    orders = orderings(pd.DataFrame({"path": list(map(str, paths))}))
    for _ in ("cold", "cached"):
        start = time.process_time()
        groups = find_groups(
            images, [str(path) for path in paths], scratch / f"{name}-cache", lambda: net, orders
        )
        seconds.append(time.process_time() - start)
    sizes = np.bincount(groups)
    print(f"{name}: {len(paths)} images, {len(sizes)} groups, largest {sizes.max()}", end="; ")
    print(f"CPU {seconds[0]:.1f} s, cached {seconds[1]:.1f} s")
    if truth is None:
        mixed = pd.Series([path.parent for path in paths]).groupby(groups).nunique() > 1
        print(f"  groups that span class folders: {mixed.sum()}")
        return
    found, random = leaks(groups, truth), leaks(np.arange(len(groups)), truth)
    print(f"  mate in another fold: {found.mean():.1%}, worst {found.max():.1%}, random {random.mean():.1%}")
    print(f"  groups that mix true groups: {(truth.groupby(groups).nunique() > 1).sum()}")


def scale(count=50_000):
    """Search and linking alone, on synthetic embeddings of which one in five has a copy."""
    rng = np.random.default_rng(0)
    scene = np.arange(count) % (count * 9 // 10)
    embeddings = rng.standard_normal((count, 960), np.float32)[scene]
    embeddings = (embeddings + 0.2 * rng.standard_normal((count, 960), np.float32)).astype(np.float16)
    tracemalloc.start()
    start = time.process_time()
    groups = link(embeddings, lambda a, b: Overlap(scene[a] == scene[b], 1))
    seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"scale: {count} embeddings, {groups.max() + 1} groups of {scene.max() + 1}", end="; ")
    print(f"CPU {seconds:.1f} s, peak {peak / 1e6:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=SETS, help=", ".join(SETS))
    args = parser.parse_args()
    net = timm.create_model(EMBEDDER, pretrained=True, num_classes=0, in_chans=1).eval()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.sets:
            if name == "scale":
                scale()
            else:
                measure(args.data, name, net, Path(scratch))


if __name__ == "__main__":
    main()
