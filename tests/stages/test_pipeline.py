"""The real `dvc repro`, and the tools around it."""

import json
import re
import shutil
import sys
import urllib.request
from urllib.parse import quote

import pandas as pd
import pytest
from mlflow import MlflowClient
from PIL import Image
from projects import ROOT, answers, background, configure, free_port, read_json, sh, stages, until
from sklearn.metrics import accuracy_score, f1_score, precision_score

import flawline
from flawline.config import edit
from flawline.stages import tracking


def ran(folder, *targets):
    return set(re.findall(r"Running stage '(.*)'", sh("dvc", "repro", *targets, cwd=folder).stdout)) - {
        "stamp"
    }


def client(folder):
    return MlflowClient(uri := f"sqlite:///{quote(str(folder))}/mlflow.db", uri)


@pytest.mark.parametrize("task", ["belt", "metal"])
def test_metrics_follow_from_predictions_for_groups_kept_apart(finished, task):
    splits = pd.read_parquet(finished / f"data/processed/{task}/splits.parquet")
    predictions = pd.read_csv(finished / f"reports/{task}/predictions.csv", dtype=str)
    assert splits.groupby("group")["fold"].nunique().max() == 1
    assert sorted(predictions["path"]) == sorted(splits["path"])
    for head, scores in read_json(finished / f"reports/{task}/metrics.json").items():
        pair = predictions[f"{head}_true"], predictions[head]
        assert scores["accuracy"] == pytest.approx(accuracy_score(*pair))
        assert scores["macro_f1"] == pytest.approx(f1_score(*pair, average="macro"))
        assert scores["macro_precision"] == pytest.approx(
            precision_score(*pair, average="macro", zero_division=0)
        )


def test_the_models_learn_and_say_that_their_data_is_generated(finished):
    assert read_json(finished / "reports/belt/metrics.json")["damage"]["macro_f1"] > 0.6
    metal = flawline.load(finished / "models/metal/model.onnx").spec
    assert len(metal.heads) == 7 and metal.geometry.colour
    assert metal.heads[2].classes == ["400", "600", "800", "1000"]
    assert "generated" in metal.caveats[0]
    assert str(ROOT).encode() not in (finished / "models/belt/model.onnx").read_bytes()


def test_a_head_that_does_not_beat_guessing_is_marked_everywhere(finished):
    poor = [
        name
        for name, each in read_json(finished / "reports/metal/metrics.json").items()
        if each["gain_low"] <= 0
    ]
    [prediction, *_] = flawline.load(finished / "models/metal/model.onnx").predict(
        finished / "data/sample/metal"
    )
    assert poor and poor == [
        name for name, verdict in prediction.heads.items() if verdict.status == "unreliable"
    ]
    assert f"Unreliable: {', '.join(poor)}." in (finished / "reports/metal/report.html").read_text()


def test_a_classifier_ships_borrowing_only_if_validation_does_not_find_it_worse(enter, belt, sample):
    mapping = {"2": "tear", "3": "tear", "4": "crack"}
    options = {"targets": ["damage"], "group": "scene", "sources": [sample / "steel"], "mapping": mapping}
    enter(belt / "labels.csv", {"split.holdout": True, "translate.method": "translated"}, **options)
    files = stages("report")
    record = read_json(files.trained / "run.json")
    [scores] = record["guard"].values()
    assert record["method"] == ("translated" if scores["translated"] >= scores["none"] else "none")
    assert "Borrowed defects" in files.report.read_text() and (files.figures / "translation.png").exists()


def test_only_the_stages_that_read_a_setting_rerun(copied):
    assert ran(copied) == set()
    configure(copied, {"decide.unsure": 0.9})
    assert ran(copied, "evaluate") == {"evaluate@belt"}
    assert "unsure_rate" in sh("dvc", "metrics", "diff", cwd=copied).stdout
    sh("dvc", "plots", "show", cwd=copied)
    assert "confusion" in (copied / "dvc_plots/index.html").read_text()


def test_an_image_changed_behind_a_table_is_ingested_again_and_alone(enter, belt):
    folder = enter(belt / "labels.csv", targets=["damage"])
    assert ran(folder, "ingest") == {"ingest@belt"}
    [shard] = folder.glob(".flawline/pixels/*/*.arrow")
    Image.effect_noise((256, 256), 20).save(next(belt.glob("images/*")))
    assert ran(folder, "ingest") == {"ingest@belt"}
    [new] = set(folder.glob(".flawline/pixels/*/*.arrow")) - {shard}
    assert new.stat().st_size < 2 * 96 * 96


def test_an_experiment_overrides_a_setting(copied):
    sh("dvc", "exp", "run", "-S", "tasks.belt.decide.false_alarms=0.5", "evaluate@belt", cwd=copied)
    [head] = read_json(copied / "data/processed/belt/evaluation/spec.json")["heads"]
    assert head["alarm"]["false_alarms"] == 0.5


def test_a_training_is_an_mlflow_run_with_a_registered_model(finished):
    spec = flawline.load(finished / "models/belt/model.onnx").spec
    run = client(finished).get_run(spec.run_id)
    assert run.info.status == "FINISHED"
    assert run.data.params["train.epochs"] == "10" and run.data.params["data_hash"] == spec.data_hash
    assert (
        run.data.tags["mlflow.source.git.commit"]
        == sh("git", "rev-parse", "HEAD~", cwd=finished).stdout.strip()
    )
    assert (
        run.data.metrics["damage.macro_f1"]
        == read_json(finished / "reports/belt/metrics.json")["damage"]["macro_f1"]
    )
    [curve] = [key for key in run.data.metrics if key.startswith("training_loss.fold-0")]
    assert [point.step for point in client(finished).get_metric_history(spec.run_id, curve)] == [
        *range(1, 11)
    ]
    assert [version.run_id for version in client(finished).search_model_versions("name = 'belt'")] == [
        spec.run_id
    ]


def test_a_moved_project_keeps_its_artifacts(copied, monkeypatch):
    monkeypatch.chdir(copied)
    run_id = flawline.load("models/belt/model.onnx").spec.run_id
    tracking.store()
    assert str(copied) in client(copied).get_run(run_id).info.artifact_uri
    assert {"report.html", "figures", "model"} <= {
        each.path for each in client(copied).list_artifacts(run_id)
    }


@pytest.mark.slow
def test_mlflow_run_nests_the_training_under_its_own_run(copied):
    configure(copied, {"train.epochs": 2}, "metal")
    pipeline = edit.read(copied / "dvc.yaml")
    for slow in ("export", "report"):
        del pipeline["stages"][slow]
    edit.write(copied / "dvc.yaml", pipeline)
    sh("mlflow", "run", ".", "--env-manager", "local", cwd=copied)
    run = client(copied).get_run(read_json(copied / "data/processed/metal/trained/run.json")["run_id"])
    parent = client(copied).get_run(run.data.tags["mlflow.parentRunId"])
    assert parent.data.tags["mlflow.project.entryPoint"] == "main"


def test_the_mlflow_ui_opens_on_the_runs_and_shows_one(copied, tab, capfd):
    port = free_port()
    run = client(copied).get_run(flawline.load(copied / "models/belt/model.onnx").spec.run_id).info
    with background("flawline", "ui", "--port", port, cwd=copied):
        address = until(lambda: re.search(r"The runs are at (\S+)", capfd.readouterr().out))[1]
        tab.route(lambda url: not url.startswith("http://127.0.0.1"), lambda route: route.abort())
        tab.goto(address)
        tab.get_by_text("matching run").wait_for(timeout=90_000)  # The table of runs, and not of traces.
        tab.goto(f"http://127.0.0.1:{port}/#/experiments/{run.experiment_id}/runs/{run.run_id}")
        tab.get_by_text("damage.macro_f1", exact=True).first.wait_for(timeout=90_000)
        assert run.run_name in tab.inner_text("body")


def test_the_registered_model_serves_the_same_answer(finished):
    port, model = free_port(), flawline.load(finished / "models/belt/model.onnx")
    image = next(finished.glob("data/sample/belt/images/*"))
    body = json.dumps({"inputs": {"image": [model.spec.geometry.views(image)[0].pixels.tolist()]}}).encode()
    command = "mlflow", "models", "serve", "-m", "models:/belt/1", "--env-manager", "local", "--port", port
    with background(*command, cwd=finished):
        until(lambda: answers(f"http://127.0.0.1:{port}/ping"))
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
        )
        served = json.load(urllib.request.urlopen(request))["predictions"]["damage_probabilities"][0]
    assert served == pytest.approx(
        list(model.predict(image)[0].heads["damage"].probabilities.values()), abs=1e-5
    )


def test_the_onnx_runtime_example_in_the_docs_gives_the_same_answer(finished, tmp_path):
    [example] = [
        code
        for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
        if "InferenceSession" in code
    ]
    shutil.copy(finished / "models/belt/model.onnx", tmp_path)
    shutil.copy(next(finished.glob("data/sample/belt/images/*")), tmp_path / "tile.jpg")
    label, confidence = sh(sys.executable, "-c", example, cwd=tmp_path).stdout.split()
    verdict = (
        flawline.load(tmp_path / "model.onnx").predict(Image.open(tmp_path / "tile.jpg"))[0].heads["damage"]
    )
    assert (label, float(confidence)) == (verdict.label, pytest.approx(verdict.confidence, abs=1e-4))


def test_the_report_opens_offline_with_every_picture(finished, tab):
    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto((finished / "reports/belt/report.html").as_uri())
    assert [url for url in requests if not url.startswith(("data:", "file:"))] == []
    assert tab.evaluate(
        "document.images.length > 5 && [...document.images].every(image => image.naturalWidth > 0)"
    )
    text = tab.inner_text("body")
    assert all(
        words in text for words in ("generated", "random split", "a quarter of the light", "Data hash")
    )


@pytest.mark.parametrize("remote", ["folder", "s3"])
def test_push_and_pull_restore_a_second_clone(copied, tmp_path, remote):
    moto = pytest.importorskip("moto.server")
    server = moto.ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    try:
        urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{port}/flawline", method="PUT"))
        sh(
            "dvc",
            "remote",
            "add",
            "-d",
            "store",
            tmp_path / "store" if remote == "folder" else "s3://flawline",
            cwd=copied,
        )
        if remote == "s3":
            with (copied / ".dvc/config").open("a") as config:
                config.write(f"    endpointurl = http://127.0.0.1:{port}\n    region = us-east-1\n")
        keys = {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        sh("git", "commit", "-am", "Add a remote", cwd=copied)
        sh("dvc", "push", cwd=copied, **keys)
        sh("git", "clone", copied, clone := tmp_path / "clone")
        sh("dvc", "pull", cwd=clone, **keys)
    finally:
        server.stop()
    assert (clone / "models/belt/model.onnx").read_bytes() == (copied / "models/belt/model.onnx").read_bytes()
    assert ran(clone) == set()
