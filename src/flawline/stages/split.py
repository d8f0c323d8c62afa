from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from flawline.config.task import Task
from flawline.data import sequences
from flawline.data.grouping import EMBEDDER, find_groups
from flawline.data.inputs import weights_digest
from flawline.data.prepared import load_facts, open_pixels
from flawline.data.split import goes_by_time, split_for
from flawline.data.tables import save
from flawline.support.digests import digest
from flawline.support.layout import CACHE, Files


class _Views(Sequence):
    """Images on demand, so that only some shards are mapped at a time."""

    def __init__(self, files: Files, images: pd.DataFrame) -> None:
        self.pixels, self.keys = open_pixels(load_facts(files).geometry, images), list(images["digest"])

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> Any:
        return self.pixels.view(self.keys[index])


def scenes(task: Task, files: Files, images: pd.DataFrame) -> np.ndarray | None:
    if not task.split.find_groups or task.split.by == "random":
        return None
    by_time = goes_by_time(images, task.data.open_ended)
    if by_time and sequences.taken(images).notna().all() and not task.data.fold:
        return None  # Times say all that is needed, and a fixed camera's frames are all one scene.
    # Joining neighbours by likeness is only a guess, so it is done only if the user gave no groups, folds or
    # times.
    unaided = not by_time and not (images[["group", "fold"]] != "").any(axis=None)

    def embedder() -> Any:
        import torch

        from flawline.models.nets.backbone import create
        from flawline.models.nets.folding import fold_norms

        net = create(EMBEDDER, True, task.weights, num_classes=0, in_chans=1).eval()
        fold_norms(net, torch.zeros(1, 1, 96, 96))
        return net.to(memory_format=torch.channels_last)

    views = _Views(files, images)
    return find_groups(
        views,
        views.keys,
        CACHE / "groups" / digest(views.pixels.key, weights_digest(task)),
        embedder,
        sequences.orderings(images) if unaided else [],
    )


def run(task: Task, files: Files) -> None:
    images = pd.read_parquet(files.labelled_images)
    splits = split_for(task, images, scenes(task, files, images))
    save(splits, files.splits)
    print(f"{splits['group'].nunique()} groups in {splits['fold'].nunique()} folds.")
