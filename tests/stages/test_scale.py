"""Ray, PostgreSQL and Kubeflow, all on this machine."""

import glob
import os
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import optuna
import psutil
import pytest
from projects import (
    background,
    committed,
    configure,
    free_port,
    read_json,
    sh,
    stages,
    train_under_torchrun,
    until,
    uv_run,
)
from ruamel.yaml import YAML

import flawline
from flawline.studies.tune import tune_task


@pytest.fixture
def postgres():
    pytest.importorskip("psycopg")
    if not (programs := glob.glob("/usr/lib/postgresql/*/bin")):
        pytest.skip("PostgreSQL is not installed")
    user = ["runuser", "-u", "postgres", "--"] if os.geteuid() == 0 else []  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, "postgres")
        sh(
            *user,
            f"{programs[0]}/initdb",
            "-D",
            folder,
            "-U",
            "flawline",
            "-A",
            "trust",
            "--no-sync",
            cwd=folder,
        )
        options = "-D", folder, "-k", folder, "-h", "127.0.0.1", "-p", (port := free_port())
        with background(*user, f"{programs[0]}/postgres", *options, cwd=folder):
            until(
                lambda: (
                    not sh(f"{programs[0]}/pg_isready", "-h", "127.0.0.1", "-p", port, check=False).returncode
                )
            )
            yield f"postgresql+psycopg://flawline@127.0.0.1:{port}/postgres"


# `local` starts a cluster for the one command, and the second setting keeps it on loopback.
# Ray lowers its workers' priority, and the other tests would then starve them.
RAY = {"RAY_worker_niceness": "0", "FLAWLINE_RAY": "local", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")
TRAIN_AND_LIST_UPLOADS = """
from flawline.cli import app
app(["stage", "train", "belt"], standalone_mode=False)
import ray
print("Uploaded:", ray.get_runtime_context().runtime_env.get("working_dir"))
"""


@needs_ray
@pytest.mark.slow
def test_a_study_on_ray_and_postgres_survives_a_killed_worker(here, postgres):
    committed("validate_splits")
    with background(
        "flawline", "tune", "belt", "--trials", 4, "--workers", 2, "--storage", postgres, **RAY
    ) as command:
        until(lambda: list(Path(".flawline").glob("features/*/*/*.npy")))
        next(each for each in command.children(recursive=True) if _is_worker(each)).kill()
        assert command.wait(300) == 0
    trials = optuna.load_study(study_name=None, storage=postgres).trials
    states = {trial.state.name for trial in trials}
    scored = {trial.params["train.batch"] for trial in trials if trial.value is not None}
    assert scored == {8, 16, 32, 64} and "FAIL" in states and "RUNNING" not in states


def _is_worker(process):
    try:
        return process.cmdline()[:1] == ["ray::_in_project"]
    except psutil.Error:
        return False


@needs_ray
@pytest.mark.slow
def test_a_detector_learns_alike_alone_under_torchrun_and_on_ray_and_can_be_tuned(enter, sample, capsys):
    def score_and_forget():
        files = stages("evaluate", first="evaluate")
        shutil.rmtree(files.trained)
        return read_json(files.metrics)["damage"]["defect_auroc"]

    values = {
        "split.holdout": True,
        "image.side": 192,
        "image.tile": 256,
        "train.epochs": 8,
        "train.mixed": False,
    }
    enter(sample / "marked/labels.csv", values, group="scene")
    committed("validate_splits")
    stages("train", first="translate")
    alone = score_and_forget()

    train_under_torchrun()  # Its two halves of each batch are summed in another order.
    together = score_and_forget()
    assert together == pytest.approx(alone, abs=0.1) and together > 0.85

    assert "Uploaded: None" in uv_run(sys.executable, "-c", TRAIN_AND_LIST_UPLOADS, **RAY).stdout
    assert score_and_forget() == pytest.approx(alone, abs=0.01)

    tune_task("belt", "default", 1, 1, None, write=False)
    assert "Best validation score" in capsys.readouterr().out


@pytest.mark.slow
def test_the_kubeflow_pipeline_compiles_and_runs_locally(here):
    pytest.importorskip("kfp")
    configure(here, {"split.holdout": True})
    sh(sys.executable, "pipeline/kubeflow.py", "flawline:test", "--volume", "project")
    compiled, platform = YAML(typ="safe").load_all(Path("kubeflow.yaml").read_text())
    tasks = compiled["root"]["dag"]["tasks"]
    needs = {
        task["taskInfo"]["name"]: {tasks[name]["taskInfo"]["name"] for name in task.get("dependentTasks", [])}
        for task in tasks.values()
    }
    assert {"train@belt", "evaluate@belt"} <= needs["export@belt"] and "pvcMount" in str(platform)
    code = (
        "import os, runpy; from kfp import local; local.init(local.SubprocessRunner(use_venv=False));"
        "runpy.run_path('pipeline/kubeflow.py')['build']('flawline:test')(project=os.getcwd())"
    )
    sh(sys.executable, "-c", code)
    assert flawline.load("models/belt/model.onnx").spec.task == "belt"
    assert "Running stage 'train" not in sh("dvc", "repro").stdout
