"""Borrowing in a project, from its files to the pool."""

import numpy as np
import pytest
import torch
from projects import stages

from flawline.config.params import load_task
from flawline.data.prepared import Prepared
from flawline.support.atomic import read_json
from flawline.support.errors import FlawlineError
from flawline.synthesis.borrow import Borrower
from flawline.synthesis.fusion import ratio


@pytest.fixture
def borrowing(enter, belt, sample):
    def borrowing(values):
        source = {"sources": [sample / "steel"], "mapping": {"2": "tear", "3": "tear", "4": "crack"}}
        enter(belt / "labels.csv", values, targets=["damage"], group="scene", **source)

    return borrowing


def test_the_default_pastes_and_trains_no_translator(borrowing):
    borrowing({})
    files = stages("translate")
    assert [file.name for file in files.translation.iterdir()] == ["quality.json"]
    data = Prepared.load(files)
    borrower, rows = Borrower(load_task("belt"), data), np.arange(len(data.images))
    assert borrower.task.method == "pasted"
    assert borrower.mixer("pasted", rows).pool.classes.tolist() == [0, 1, 2], "every class is blended alike"
    with pytest.raises(FlawlineError, match="drawn is for a detector"):
        borrower.mixer("drawn", rows)


def test_the_small_preset_runs_both_cycles_and_equation_7_by_epoch(borrowing):
    short = {"train.epochs": 2, "train.epoch_images": [8, 8], "train.batch": 4}
    borrowing({"preset": "paper-small", "image.side": 64} | short)
    files = stages("train")
    epochs, quality = read_json(files.trained / "final.json"), read_json(files.trained / "quality.json")
    assert [epoch["fusion_ratio"] for epoch in epochs] == pytest.approx([ratio(0, 5), ratio(1, 5)])
    steps, cycle = quality["curves"]["cycle"]
    assert steps == [1, 2, 3, 4] and epochs[1]["cycle_loss"] == pytest.approx(np.mean(cycle[2:]))
    assert quality["held_out"]

    # The same generators give a detector tiles of each defect class, with the source's own masks.
    task = load_task("belt", {"translate.method": "translated"})
    task = task.model_copy(update={"image": task.image.model_copy(update={"mode": "detector"})})
    borrower = Borrower(task, Prepared.load(files))
    pool = borrower.pool(np.arange(len(borrower.data.images)))
    assert len(pool.classes) == 2 and borrower.normal not in pool.classes
    for mask, label in zip(pool.masks, pool.labels, strict=True):
        own = borrower.source.masks[borrower.source.labels == label]
        assert mask.any() and any(torch.equal(mask, each) for each in own)


def test_the_target_s_masks_are_the_user_s_marks(enter, sample):
    enter(sample / "marked/labels.csv", targets=["damage"], group="scene")
    data = Prepared.load(stages("split"))
    borrower, (row, defects) = Borrower(load_task("belt"), data), next(iter(data.defects.items()))
    [mask] = borrower.target(np.array([row])).masks
    assert mask.sum() == sum(defect.mask.sum() for defect in defects)
    left, top, right, bottom = defects[0].box
    assert mask[top:bottom, left:right][defects[0].mask].all()
