"""Every setting and every kind of input, changed in turn, makes the right stages stale."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dvc.repo import Repo
from PIL import Image
from projects import ROOT, configure, read_json, sh, stages

from flawline.config import edit
from flawline.config.base import read_yaml
from flawline.config.params import flatten, load_task
from flawline.config.task import Task
from flawline.data import inputs
from flawline.stages import STAGES, stamp
from flawline.support import digests
from flawline.support.errors import FlawlineError
from flawline.support.layout import Files

PIPELINE = read_yaml(ROOT / "dvc.yaml")["stages"]


def declared(stage):
    """The keys of the stamp that dvc.yaml gives a stage."""
    [keys] = PIPELINE[stage]["do"]["params"][-1].values()
    return keys


def stamped():
    stamp.run()
    return read_json(Files("belt").stamp)


def stale():
    with Repo() as repo:
        return {name.removesuffix("@belt") for name in repo.status(["dvc.yaml"])} - {"stamp"}


def picture(path, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 255, (48, 48), np.uint8)).save(path)
    return path


def mask(path, side):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.pad(np.full((side, side), 255, np.uint8), (0, 48 - side))).save(path)


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def replace_keeping_size_and_time(path):
    before = path.stat()
    path.write_bytes(path.read_bytes()[:-1] + b"\x07")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (path.stat().st_size, path.stat().st_mtime_ns) == (before.st_size, before.st_mtime_ns)


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """A project whose one task has tiny data in several layouts to choose from."""
    monkeypatch.setattr(digests, "CLOCK_TICK", 0.02)  # Or files this new would never be remembered.
    sh("flawline", "init", tmp_path / "plant")
    monkeypatch.chdir(tmp_path / "plant")
    raw = Path("../raw")
    names = [f"{label}/{index}.bmp" for label in ("good", "tear") for index in range(3)]
    for seed, name in enumerate(names):
        for folder in ("table", "folders", "source", "masked/test"):
            picture(raw / folder / name, seed)
        picture(raw / f"yolo/images/{seed}.bmp", seed)
    rows = pd.DataFrame({"path": names, "label": [name.split("/")[0] for name in names]})
    rows.to_csv(raw / "table/labels.csv", index=False)
    rows.to_parquet(raw / "table/labels.parquet")
    rows.to_csv(raw / "source/labels.tsv", sep="\t", index=False)
    rows[["path"]].assign(fold=[0, 1, 2] * 2).to_csv(raw / "folds.csv", index=False)
    (raw / "folders/tear").rename(raw / "elsewhere")
    (raw / "folders/tear").symlink_to("../elsewhere")
    for index in range(2):
        mask(raw / f"masked/ground_truth/tear/{index}_mask.png", 8)
    (raw / "export").mkdir()
    (raw / "export/data.yaml").write_text("names: [tear]")
    (raw / "export/0.txt").write_text("0 0.5 0.5 0.2 0.2")
    (raw / "weights").mkdir()
    (raw / "weights/model.safetensors").write_bytes(b"first")
    shutil.copytree(raw / "table", "data/processed/mine")
    far = [picture(tmp_path / root / "a.bmp", seed) for seed, root in enumerate(["north", "south"])]
    pd.DataFrame({"path": far, "label": ["good", "tear"]}).to_csv(raw / "table/far.csv", index=False)

    def use(values):
        task = {"data": {"path": "../raw/table/labels.csv"}}
        edit.assign(task, values)
        edit.write(Path("params.yaml"), {"format": 1, "tasks": {"belt": task}})

    return use


RAW = Path("../raw")
YOLO = {"data.path": "../raw/export/data.yaml", "data.images": "../raw/yolo/images"}
SOURCE = {"source.paths": ["../raw/source/labels.tsv"]}
CHANGES = {
    "a label": ({}, lambda: replace_text(RAW / "table/labels.csv", ",good", ",tear")),
    "an image": ({}, lambda: picture(RAW / "table/good/0.bmp", 9)),
    "an image of the same size and time": (
        {},
        lambda: replace_keeping_size_and_time(RAW / "table/good/0.bmp"),
    ),
    "a deleted image": ({}, (RAW / "table/good/0.bmp").unlink),
    "a Parquet table": (
        {"data.path": "../raw/table/labels.parquet"},
        lambda: pd.read_csv(RAW / "table/labels.csv")[1:].to_parquet(RAW / "table/labels.parquet"),
    ),
    "a fold table": ({"data.fold": "../raw/folds.csv"}, lambda: replace_text(RAW / "folds.csv", ",0", ",1")),
    "an image under another root": (
        {"data.path": "../raw/table/far.csv"},
        lambda: picture(Path("../south/a.bmp"), 9),
    ),
    "an image under data/processed": (
        {"data.path": "data/processed/mine/labels.csv"},
        lambda: picture(Path("data/processed/mine/good/0.bmp"), 9),
    ),
    "a new image": ({"data.path": "../raw/folders"}, lambda: picture(RAW / "folders/good/new.bmp", 9)),
    "a new class": ({"data.path": "../raw/folders"}, lambda: picture(RAW / "folders/hole/0.bmp", 9)),
    "an image deleted behind a link": ({"data.path": "../raw/folders"}, (RAW / "elsewhere/0.bmp").unlink),
    "a mask": ({"data.path": "../raw/masked"}, lambda: mask(RAW / "masked/ground_truth/tear/0_mask.png", 9)),
    "a new mask": (
        {"data.path": "../raw/masked"},
        lambda: mask(RAW / "masked/ground_truth/tear/2_mask.png", 9),
    ),
    "a box": (YOLO, lambda: replace_text(RAW / "export/0.txt", "0.2", "0.3")),
    "a new label file": (YOLO, lambda: shutil.copy(RAW / "export/0.txt", RAW / "export/1.txt")),
    "the marker of generated data": ({}, (RAW / "table/GENERATED").touch),
    "source: a label": (SOURCE, lambda: replace_text(RAW / "source/labels.tsv", "\tgood", "\ttear")),
    "source: an image": (SOURCE, lambda: picture(RAW / "source/tear/0.bmp", 9)),
    "weights: the file": (
        {"weights": "../raw/weights"},
        lambda: replace_keeping_size_and_time(RAW / "weights/model.safetensors"),
    ),
}


@pytest.mark.parametrize("what", CHANGES)
def test_a_changed_input_changes_its_own_key_of_the_stamp(plant, what):
    values, change = CHANGES[what]
    plant(values)
    before = stamped()
    assert stamped() == before
    change()
    after = stamped()
    key = f"{what.split(':')[0]}_files" if ":" in what else "data_files"
    assert {name for name in before if before[name] != after[name]} == {key}
    shutil.rmtree(".flawline")
    assert stamped() == after


def test_unchanged_inputs_are_not_read_again_and_clutter_changes_nothing(plant, monkeypatch):
    plant({"data.path": "../raw/folders"})
    before = stamped()
    (RAW / "folders/notes.docx").write_text("call the supplier")
    (RAW / "folders/good/0.bmp").touch()
    assert stamped()["data_files"] == before["data_files"]
    monkeypatch.delattr(inputs, "read")
    assert stamped() == before


def test_ingest_lists_the_files_that_it_read(plant):
    plant({"data.fold": "../raw/folds.csv"})
    read = read_json(stages("ingest").inputs)
    expected = ["../raw/folds.csv", "../raw/table/labels.csv", *map(str, RAW.glob("table/*/*.bmp"))]
    del read["edits.jsonl"]
    assert {path: value for path, value in read.items() if value} == dict(
        zip(expected, digests.file_digests(expected), strict=True)
    )


def test_images_where_a_stage_writes_stop_the_run_before_it(plant):
    kept = picture(Path("reports/belt/figures/mine.bmp"))
    Path("labels.csv").write_text(f"path,label\n{kept},good\n../raw/table/tear/0.bmp,tear\n")
    plant({"data.path": "labels.csv"})
    with pytest.raises(FlawlineError, match=r"mine\.bmp lies where a stage writes"):
        stamp.run()


def test_a_task_of_one_line_runs_and_keeps_its_meaning_and_comments(plant):
    Path("params.yaml").write_text("format: 1\ntasks:\n  belt:\n    data: {path: ../raw/folders} # mine\n")
    before = load_task("belt")
    assert "Running stage 'ingest@belt'" in sh("dvc", "repro", "ingest").stdout
    assert load_task("belt") == before and "# mine" in Path("params.yaml").read_text()
    assert "ingest" not in stale()


def test_every_setting_is_a_parameter_of_some_stage():
    keys = flatten(Task(name="t", data={"path": "."}).model_dump(mode="json"))
    watched = tuple(f"{key}." for stage in STAGES for key in declared(stage))
    # These three only say where to find what is watched.
    assert {key for key in keys if not f"{key}.".startswith(watched)} == {"name", "preset", "weights"}
    assert all("code" in declared(stage) for stage in STAGES)
    direct = [key for stage in STAGES for key in PIPELINE[stage]["do"]["params"][:-1]]
    assert {key.split(".")[-1] for key in direct} == {"data", *stamp.SECTIONS}


def test_dvc_status_names_the_stages_that_a_change_makes_stale(copied, monkeypatch):
    monkeypatch.chdir(copied)
    original = Path("params.yaml").read_bytes()
    assert stale() == set()
    for key, value, expected in [
        ("data.group", None, {"ingest"}),
        ("image.side", 128, {"ingest"}),
        ("clean.drop", ["crack"], {"clean", "label"}),
        ("labels.severity", ["crack", "tear"], {"validate", "label"}),
        ("split.seed", 1, {"split", "train"}),
        ("source.drop", ["1", "2"], {"translate", "train"}),
        ("translate.k", 50, {"train"}),
        ("train.epochs", 2, {"train"}),
        ("decide.unsure", 0.9, {"evaluate"}),
    ]:
        configure(copied, {key: value})
        assert stale() == expected, key
        Path("params.yaml").write_bytes(original)


def test_a_preset_or_a_release_reaches_the_stages_through_the_stamp(copied, monkeypatch):
    monkeypatch.chdir(copied)
    preset = edit.read(file := Path("pipeline/presets/default.yaml"))
    edit.assign(preset, {"all.decide.unsure": 0.9})
    edit.write(file, preset)
    assert "default.yaml" in sh("git", "status").stdout and "presets" in sh("dvc", "status").stdout
    stamp.run()
    assert stale() == {"evaluate", "evaluate@metal"}
    monkeypatch.setattr(stamp, "code_hash", lambda: "another release")
    stamp.run()
    assert stale() >= set(STAGES)


@pytest.mark.parametrize("data", ["belt", "marked"])
def test_each_stage_reads_only_the_settings_and_files_that_it_declares(enter, sample, data, monkeypatch):
    mapping = {"2": "tear", "3": "tear", "4": "crack"}
    options = {"targets": ["damage"], "group": "scene", "sources": [sample / "steel"], "mapping": mapping}
    project = enter(sample / data / "labels.csv", {"split.holdout": True}, **options)
    sections, undeclared = set(), []

    def spy(task, name):
        # What a property reads is covered by declaring the property, and pydantic's own reads are no use.
        caller = sys._getframe(1).f_globals["__name__"]
        if caller.startswith("flawline.") and not caller.startswith("flawline.config."):
            sections.add(name)
        return object.__getattribute__(task, name)

    monkeypatch.setattr(Task, "__getattribute__", spy, raising=False)
    for stage in STAGES:
        sections.clear()
        with inputs._listening() as heard:
            stages(stage, first=stage)
        own = json.loads(json.dumps(PIPELINE[stage]["do"]).replace("${key}", "belt"))
        allowed = {key.split(".")[0].removesuffix("_files") for key in declared(stage)}
        read = sections & {*Task.model_fields, "method", "validates", "budgeted"}
        if "method" in read and {"source", "translate"} <= allowed:
            allowed.add("method")
        undeclared += [(stage, key) for key in read - allowed - {"name", "preset"}]
        entries = [entry for field in ("deps", "outs", "metrics", "plots") for entry in own.get(field, [])]
        places = [project / (entry if isinstance(entry, str) else next(iter(entry))) for entry in entries]
        for file in map(Path.absolute, map(Path, heard["files"])):
            results = any(
                file.is_relative_to(project / top) for top in ("data", "reports", "models", "pipeline")
            )
            known = "presets" in file.parts or any(file.is_relative_to(place) for place in places)
            if results and file.is_file() and not known:
                undeclared.append((stage, file.name))
    assert not undeclared, str(undeclared)
