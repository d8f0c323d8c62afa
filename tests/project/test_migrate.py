"""A project as version 0.2.0 or 0.3.0 left it."""

import functools
import operator
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import optuna
import pytest
from mlflow import MlflowClient
from projects import QUICK, ROOT, configure, sh

from flawline.config import edit
from flawline.config.base import read_yaml
from flawline.project import migrate
from flawline.stages import tracking
from flawline.studies.tune import tune_task
from flawline.support.errors import FlawlineError

OLD = ROOT / "tests/fixtures/project-v1"


@pytest.fixture
def old(tmp_path, monkeypatch):
    sh("flawline", "init", project := tmp_path / "old")
    shutil.copytree(OLD, project, dirs_exist_ok=True)
    monkeypatch.chdir(project)
    Path("gitignore").replace(".gitignore")
    for dump in (Path("mlflow.sql"), Path("studies/belt.sql")):
        with closing(sqlite3.connect(dump.with_suffix(".db"))) as database:
            database.executescript("PRAGMA synchronous = OFF;" + dump.read_text())
    return project


def unordered(file):
    """Each stage's fields, with lists in any order."""
    stages = {name: stage.get("do", stage) for name, stage in read_yaml(file)["stages"].items()}
    return {
        (name, field): sorted(map(str, value)) if isinstance(value, list) else value
        for name, stage in stages.items()
        for field, value in stage.items()
    }


def test_an_unedited_pipeline_becomes_the_current_one(old):
    assert migrate.is_due()
    migrate.migrate()
    assert unordered(old / "dvc.yaml") == unordered(ROOT / "dvc.yaml") and not migrate.is_due()
    assert sh("git", "check-ignore", "data/raw/a.jpg", "data/raw.dvc").stdout == "data/raw/a.jpg\n"


def test_a_project_of_0_3_0_comes_to_watch_its_edits(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/project-v2", tmp_path / "old"))
    document = edit.read(Path("params.yaml"))
    edit.assign(document, {"samples.sample": {"scenes": 2, "strips": 1, "specimens": 1}})
    edit.write(Path("params.yaml"), document)
    before = read_yaml(Path("dvc.yaml"))
    assert migrate.is_due()
    migrate.migrate()
    assert not migrate.is_due() and Path("edits.jsonl").exists()
    stages, current = (read_yaml(file)["stages"] for file in (Path("dvc.yaml"), ROOT / "dvc.yaml"))
    assert stages["stamp"] == current["stamp"]
    stamp = read_yaml(Path("data/processed/stamps/belt.json"))
    for name in set(stages) - {"stamp"}:
        keys = migrate._stamp_keys(stages[name]["do"])
        assert set(keys) >= set(migrate._stamp_keys(current[name]["do"]))
        # The `dvc repro` that migrates goes on with the old keys, so the stamp must still have those too.
        for key in {*keys, *migrate._stamp_keys(before["stages"][name]["do"])}:
            functools.reduce(operator.getitem, key.split("."), stamp)


def test_the_owner_s_edits_stay(old):
    text = Path("dvc.yaml").read_text()
    text = text.replace(
        "cmd: flawline stage train ${key}", "cmd: nice flawline stage train ${key} # shared PC"
    )
    text += (
        "\n  # Ours.\n  publish:\n    cmd: cp models/belt/model.onnx /line\n"
        "    deps: [models/belt/model.onnx, data/processed/stamps/belt/export.json]\n"
    )
    Path("dvc.yaml").write_text(text)
    settings = {file: file.read_bytes() for file in [Path("params.yaml"), *Path("pipeline").rglob("*.yaml")]}
    migrate.migrate()
    stages = read_yaml(Path("dvc.yaml"))["stages"]
    assert stages["train"]["do"]["cmd"].startswith("nice ")
    assert stages["publish"]["deps"] == ["models/belt/model.onnx", "data/processed/stamps/belt.json"]
    assert all(comment in Path("dvc.yaml").read_text() for comment in ("# shared PC", "# Ours."))
    assert {file: file.read_bytes() for file in settings} == settings


def test_the_old_sample_stage_is_not_let_near_the_owner_s_photos(old):
    (photo := Path("data/sample/mine.jpg")).parent.mkdir(parents=True)
    photo.write_bytes(b"mine")
    done = sh("dvc", "repro", check=False)
    assert done.returncode and "mine.jpg" in done.stderr and photo.read_bytes() == b"mine"
    with pytest.raises(FlawlineError, match=r"mine\.jpg"):
        migrate.sample.run()


def test_dvc_repro_works_at_once_and_old_runs_and_studies_open_whole(old):
    document = edit.read(Path("params.yaml"))
    del document["tasks"]["metal"]
    edit.assign(document, {"samples.sample": {"scenes": 8, "strips": 1, "specimens": 1}})
    edit.write(Path("params.yaml"), document)
    configure(old, QUICK | {"source.paths": []})
    assert "Running stage 'ingest@belt'" in sh("dvc", "repro", "ingest").stdout  # By the old dvc.yaml.
    tune_task("belt", "default", 1, 1, None, write=False)  # By the new one, as far as the splits.

    client = MlflowClient(uri := tracking.store(), uri)
    [version] = client.search_model_versions("name = 'belt'")
    run = client.get_run(version.run_id)
    assert run.data.metrics["damage.accuracy"] == pytest.approx(0.833, abs=1e-3)
    assert version.source == f"{old}/mlruns/belt/{version.run_id}/artifacts/model"
    assert len(client.search_runs(["1"])) == 4 + 2
    storage = "sqlite:///studies/belt.db"
    first, _ = sorted(optuna.get_all_study_names(storage), key=lambda name: name != "belt-default-b3e65a44")
    trials = optuna.load_study(study_name=first, storage=storage).trials
    assert [(trial.params, round(trial.value, 3)) for trial in trials] == [({"train.batch": 16}, 0.903)] * 2
