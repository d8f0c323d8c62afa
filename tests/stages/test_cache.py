"""`.flawline/` is only a cache."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from projects import sh, stages

from flawline.data import pixels
from flawline.data.prepared import Prepared
from flawline.support import atomic, cache
from flawline.support.errors import FlawlineError
from flawline.support.layout import CACHE, Files
from flawline.synthesis import borrow

MAPPING = {"2": "tear", "3": "tear", "4": "crack"}


def results(files):
    kept = [*files.trained.rglob("*.safetensors"), *files.translation.glob("*.safetensors"), files.metrics]
    return {str(file): file.read_bytes() for file in kept}


@pytest.fixture
def borrowing(enter, belt, sample):
    options = {"targets": ["damage"], "group": "scene", "sources": [sample / "steel"], "mapping": MAPPING}
    return enter(belt / "labels.csv", {"split.holdout": True, "translate.method": "translated"}, **options)


def test_deleting_the_cache_in_the_middle_of_any_stage_changes_no_result(borrowing, monkeypatch):
    calm = results(stages("evaluate"))
    for folder in (CACHE, "data/processed"):
        shutil.rmtree(folder)
    replace, writes = Path.replace, []

    def replace_amid_deletions(draft, target):
        """Of every three writes to the cache, one is cut short, one is lost at once, and one lasts a while."""
        if not Path(target).is_relative_to(CACHE):
            return replace(draft, target)
        writes.append(target)
        if len(writes) % 3:
            if len(writes) % 3 == 2:
                replace(draft, target)
            shutil.rmtree(CACHE, ignore_errors=True)
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", replace_amid_deletions)
    assert results(stages("evaluate")) == calm and len(writes) > 12


def test_pixels_are_decoded_again_unless_their_file_has_changed(here, belt):
    data = Prepared.load(stages("split"))
    before = np.array(data.pages(0))

    def lose_the_cache():
        shutil.rmtree(CACHE)
        pixels._open.cache_clear()

    lose_the_cache()
    assert (data.pages(0) == before).all()
    lose_the_cache()
    shutil.copy(data.images["path"][1], data.images["path"][0])
    with pytest.raises(FlawlineError, match="changed since ingest"):
        data.pages(0)


def test_translators_are_outputs_that_later_stages_use_and_a_rerun_trains_again(
    borrowing, monkeypatch, capsys
):
    files, steps, train = stages("translate"), [], borrow.train_translator
    assert len(list(files.translation.glob("*.safetensors"))) == 1

    def counted(*values, **options):
        return train(*values, **options | {"on_step": lambda step, *_: steps.append(step)})

    monkeypatch.setattr(borrow, "train_translator", counted)
    shutil.rmtree(files.translation)  # As `dvc repro --force` does.
    stages("translate", first="translate")
    assert steps == [1, 2, 3, 4]
    shutil.rmtree(CACHE)  # As in a second clone.
    stages("train", first="train")
    assert steps == [1, 2, 3, 4]


def test_the_cache_is_pruned_to_its_limit_oldest_and_large_first(here, monkeypatch):
    for age, (name, size) in enumerate(
        [("new", 400_000), ("old", 400_000), ("older", 400_000), ("score", 90)]
    ):
        atomic.write(file := CACHE / "part" / name, bytes(size))
        os.utime(file, (1e9 - age, 1e9 - age))
    cache.prune()
    assert len(os.listdir(CACHE / "part")) == 4
    sh("flawline", "stage", "stamp", FLAWLINE_CACHE_GB="0.0009")
    assert sorted(os.listdir(CACHE / "part")) == ["new", "old", "score"] and Files("belt").stamp.exists()
    monkeypatch.setenv(cache.LIMIT, "plenty")
    with pytest.raises(FlawlineError, match="FLAWLINE_CACHE_GB must be a number"):
        cache.prune()
