"""What MLflow holds is never lost or changed."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from mlflow import MlflowClient
from projects import configure, read_json, sh, stages

from flawline.stages import tracking


def client():
    return MlflowClient(uri := tracking.store(), uri)


def history():
    """Every run with its files, and every registered version."""
    runs = {run.info.run_id: run.to_dictionary() for run in client().search_runs(["1"])}
    files = {str(file): file.read_bytes() for file in Path("mlruns/belt").rglob("*") if file.is_file()}
    return (
        runs | files | {each.version: dict(each) for each in client().search_model_versions("name = 'belt'")}
    )


def registered():
    versions = sorted(client().search_model_versions("name = 'belt'"), key=lambda each: int(each.version))
    return [Path(each.source, "model.onnx").read_bytes() for each in versions]


def test_a_rerun_adds_to_the_history_and_registers_only_a_changed_model(here):
    configure(here, {"decide.catch": {"tear": 0.95}, "split.holdout": True})
    files = stages("report")
    before, first = history(), files.model.read_bytes()
    configure(here, {"decide.catch": {"tear": 0.7}, "decide.unsure": 0.7})
    stages("report", first="evaluate")
    after = history()
    assert {key: after[key] for key in before} == before
    assert registered() == [first, second := files.model.read_bytes()] and first != second
    newest = client().search_runs(["1"])[0].data.params
    assert newest["decide.catch.tear"] == "0.7"
    assert newest["trained_in"] == read_json(files.trained / "run.json")["run_id"]
    stages("report", first="train")  # The same weights from another run.
    assert {key: history()[key] for key in after} == after and len(registered()) == 2


def test_runs_are_named_after_what_is_new_and_say_what_their_figures_are(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"preset": "default", "image": {"mode": "tiles"}, "train": {"epochs": 20}, "data_hash": "a"}
    for change in ({}, {"data_hash": "b"}, {"train": {"epochs": 40}}, {}):
        settings |= change
        with tracking.start("belt", None, settings) as log:
            log.epochs("final", [{"epoch": 1, "accuracy": 0.99, "validation_loss": 0.5}])
    with tracking.start("belt", "trial 1", {}) as trial:
        trial.curves({step: {"translator": {"cycle": 1 / step}} for step in range(1, 1201)})
        trial.pruned("trial 1, pruned")
    assert [(run.info.run_name, run.info.status) for run in client().search_runs(["1"])][::-1] == [
        ("belt 1: tiles, default preset", "FINISHED"),
        ("belt 2: new data", "FINISHED"),
        ("belt 3: train.epochs=40", "FINISHED"),
        ("belt 4: same settings", "FINISHED"),
        ("trial 1, pruned", "KILLED"),
    ]
    figures = client().get_run(log.id).data.metrics
    assert figures == {"training_accuracy.final": 0.99, "validation_loss.final": 0.5}
    assert len(client().get_metric_history(trial.id, "translator.cycle")) == 1200


class Refusing(BaseHTTPRequestHandler):
    """A tracking server on which we may look, but not write."""

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.answer(200, {"experiment": {"experiment_id": "7", "name": "belt", "lifecycle_stage": "active"}})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.refused.append(self.path)
        self.answer(403, {"error_code": "PERMISSION_DENIED", "message": "read only"})


def test_a_server_that_refuses_a_run_loses_no_training(here, monkeypatch, capsys):
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        server.refused = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        run_id = read_json(stages("train").trained / "run.json")["run_id"]
        assert tracking.awaiting_results(run_id).id == run_id
        server.shutdown()
    assert server.refused[0].endswith("runs/search") and "Using mlflow.db" in capsys.readouterr().out
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert client().get_run(run_id).info.status == "FINISHED"


def test_a_damaged_database_stops_nothing_and_is_left_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mlflow.db").write_bytes(damaged := b"not a database" * 100)
    with tracking.start("belt", "run", {"a": 1}) as log:
        log.metrics({"loss": 1})
    assert "goes on without MLflow" in capsys.readouterr().out and Path("mlflow.db").read_bytes() == damaged


@pytest.mark.parametrize("under_mlflow_run", [False, True])
def test_a_moved_project_writes_nothing_to_its_old_place(tmp_path, monkeypatch, under_mlflow_run):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    (note := tmp_path / "note.txt").write_text("kept")
    monkeypatch.chdir(old)
    with tracking.start("belt", "before", {}) as first:
        first.attach(note)
    monkeypatch.chdir(old.rename(new))
    if under_mlflow_run:  # It makes a run of its own, in the default experiment, and names the store.
        uri = f"sqlite:///{new}/mlflow.db"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        monkeypatch.setenv("MLFLOW_RUN_ID", MlflowClient(uri).create_run("0").info.run_id)
    with tracking.start("belt", "after", {}) as second:
        second.attach(note)
    assert not old.exists()
    for run in (first, second):
        assert [each.path for each in client().list_artifacts(run.id)] == ["note.txt"]


@pytest.mark.slow
def test_an_experiment_in_a_temporary_copy_finds_the_data_and_keeps_its_run(here):
    assert "../belt" in Path("params.yaml").read_text()
    sh("dvc", "exp", "run", "--temp", "-S", "tasks.belt.train.epochs=2", "train@belt")
    shutil.rmtree(".dvc/tmp/exps")
    [run] = client().search_runs(["1"])
    assert (run.info.status, run.data.params["train.epochs"]) == ("FINISHED", "2")
    assert run.info.artifact_uri.startswith(str(here / "mlruns")) and not Path("data/processed").exists()
