"""`flawline init` loses nothing of the user's, and writes a project that can be shared."""

import os
import pty
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from projects import configure, environment, make, sh

from flawline.config import edit
from flawline.config.base import read_yaml
from flawline.config.data import Data
from flawline.project.create import add_task, sample_project
from flawline.stages import sample as sample_stage
from flawline.support.errors import FlawlineError


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def settings(project):
    [task] = read_yaml(project / "params.yaml")["tasks"].values()
    return task


@pytest.mark.parametrize(
    "path",
    [
        "data/sample/a.jpg",
        "data/processed/stamps/a.jpg",
        "reports/belt/figures/a.jpg",
        "models/belt/model.onnx",
    ],
)
def test_init_refuses_a_folder_where_the_pipeline_would_replace_a_file(tmp_path, sample, path):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_bytes(b"mine")
    with pytest.raises(FlawlineError, match="already has"):
        sample_project(tmp_path, "default")
    if "sample" not in path:
        with pytest.raises(FlawlineError, match="would replace"):
            make(tmp_path, sample / "belt/labels.csv")
    assert contents(tmp_path) == {tmp_path / path: b"mine"}


@pytest.mark.parametrize("place", ["data/sample", "data/processed/photos"])
def test_photos_inside_the_project_are_only_read(tmp_path, sample, place):
    before = contents(photos := shutil.copytree(sample / "belt", tmp_path / place))
    sh("flawline", "init", ".", "--data", place, "--target", "damage", cwd=tmp_path)
    assert "96 images" in sh("dvc", "repro", "ingest", cwd=tmp_path).stdout
    assert contents(photos) == before


def test_a_data_folder_that_would_hold_the_results_is_refused(tmp_path, sample):
    shutil.copytree(sample / "belt", tmp_path / "data")
    with pytest.raises(FlawlineError, match="folder of their own"):
        make(tmp_path, tmp_path / "data")


def test_a_new_sample_replaces_only_an_untouched_one(tmp_path, monkeypatch):
    sample_project(tmp_path, "default")
    monkeypatch.chdir(tmp_path)

    def generate(scenes):
        document = edit.read(Path("params.yaml"))
        edit.assign(document, {"samples.sample": {"scenes": scenes, "strips": 1, "specimens": 1}})
        edit.write(Path("params.yaml"), document)
        sample_stage.run()
        return len(os.listdir("data/sample/belt/images"))

    assert (generate(2), generate(1)) == (16, 8)
    Path("data/sample/belt/images/mine.jpg").write_bytes(b"mine")
    assert generate(1) == 9
    with pytest.raises(FlawlineError, match=r"added or changed: belt/images/mine\.jpg"):
        generate(2)
    assert len(os.listdir("data/sample/belt/images")) == 9


def test_paths_are_relative_so_that_project_and_data_move_together(tmp_path, sample):
    shutil.copytree(sample, tmp_path / "site/raw")
    labels = pd.read_csv(tmp_path / "site/raw/belt/labels.csv")
    labels[[labels.columns[0], "scene"]].to_csv(groups := tmp_path / "site/groups.csv", index=False)
    mapping = {"2": "tear", "3": "tear", "4": "crack"}
    options = {"targets": ["damage"], "group": str(groups), "sources": [tmp_path / "site/raw/steel"]}
    project = make(tmp_path / "site/plant", tmp_path / "site/raw/belt/labels.csv", mapping=mapping, **options)
    assert str(tmp_path) not in (project / "params.yaml").read_text()
    assert settings(project)["data"]["group"] == "../groups.csv"
    (tmp_path / "site").rename(tmp_path / "moved")
    assert "96 images" in sh("dvc", "repro", "ingest", cwd=tmp_path / "moved/plant").stdout


def test_a_colleague_gets_tracked_data_by_clone_and_pull(tmp_path, belt):
    (belt / "holiday.mp3").write_bytes(bytes(100))
    before = contents(belt)
    sh("flawline", "init", project := tmp_path / "plant", "--data", belt / "labels.csv", "--track")
    assert contents(belt) == before
    shutil.rmtree(belt)
    for command in (
        "dvc repro ingest",
        f"dvc remote add -d store {tmp_path}/store",
        "git add -A",
        "git commit -m Share",
        "dvc push",
        "git clone . ../far/clone",
    ):
        sh(*command.split(), cwd=project)
    assert ".jpg" not in sh("git", "ls-files", cwd=project).stdout
    sh("dvc", "pull", "--allow-missing", cwd=(clone := tmp_path / "far/clone"))
    assert len(list(clone.glob("data/raw/belt/images/*"))) == 96
    assert "'ingest@belt' didn't change" in sh("dvc", "repro", "ingest", cwd=clone).stdout


def test_a_table_of_absolute_paths_under_two_roots_is_read_where_it_is(tmp_path, belt):
    labels = pd.read_csv(belt / "labels.csv")
    other = shutil.copytree(belt, tmp_path / "elsewhere")
    labels["path"] = [(other if row % 2 else belt) / path for row, path in enumerate(labels["path"])]
    labels.to_csv(belt / "labels.csv", index=False)
    data = Data(path=belt / "labels.csv", targets=["damage"])
    with pytest.raises(FlawlineError, match="a copy would not be read"):
        add_task(tmp_path / "plant", None, data, [], {}, "default", track=lambda: True)
    assert contents(tmp_path / "plant") == {}
    add_task(tmp_path / "plant", None, data, [], {}, "default")
    assert not settings(tmp_path / "plant")["data"].get("images")
    assert "96 images" in sh("dvc", "repro", "ingest", cwd=tmp_path / "plant").stdout


def test_init_offers_to_track_the_data_only_on_a_terminal(tmp_path, belt):
    def init(name, **streams):
        command = ["flawline", "init", tmp_path / name, "--data", belt / "labels.csv"]
        subprocess.run(command, env=environment(), check=True, timeout=120, **streams)
        return settings(tmp_path / name)["data"]["path"]

    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    assert init("asked", stdin=terminal, stdout=terminal) == "data/raw/belt/labels.csv"
    silent, _ = os.pipe()
    assert init("scripted", stdin=silent) == "../belt/labels.csv"


def test_a_project_inside_a_repository_joins_it_unless_it_is_ignored_there(tmp_path, belt):
    sh("git", "init", tmp_path)
    (tmp_path / ".gitignore").write_text("/scratch\n")
    for name in ("plant", "scratch"):
        add_task(tmp_path / name, None, Data(path=belt / "labels.csv"), [], {}, "default")
    assert not (tmp_path / "plant/.git").exists() and (tmp_path / "scratch/.git").exists()
    assert not sh("git", "ls-files", cwd=tmp_path).stdout
    configure(tmp_path / "plant", {"image.side": 64})
    assert "96 images" in sh("dvc", "repro", "ingest", cwd=tmp_path / "plant").stdout
