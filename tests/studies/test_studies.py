import functools
import json
from pathlib import Path

import optuna
import pandas as pd
import pytest
from mlflow import MlflowClient
from projects import background, committed, configure, sh, until

from flawline.config import edit
from flawline.config.params import load_task
from flawline.data.readers import read
from flawline.models.training.run import Training
from flawline.studies import study, tune
from flawline.studies.compare import compare_task
from flawline.studies.generate import generate_images
from flawline.studies.setup import definition
from flawline.studies.tune import tune_task
from flawline.support.errors import FlawlineError


@pytest.fixture
def project(copied, monkeypatch):
    monkeypatch.chdir(copied)
    monkeypatch.setenv("PATH", sh("printenv", "PATH").stdout.strip())
    return copied


@pytest.fixture
def classifier(enter, belt, sample, monkeypatch):
    """A task that borrows defects, and is quick to train."""
    monkeypatch.setenv("PATH", sh("printenv", "PATH").stdout.strip())
    mapping = {"2": "tear", "3": "tear", "4": "crack"}
    options = {"targets": ["damage"], "group": "scene", "sources": [sample / "steel"], "mapping": mapping}
    project = enter(belt / "labels.csv", **options)
    committed("validate_splits")
    return project


def children(name):
    client = MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    parent = client.search_runs(["1", "2"], f"attributes.run_name = '{name}'")[0].info.run_id
    return client.search_runs(["1", "2"], f"tags.`mlflow.parentRunId` = '{parent}'")


def trials(states=None):
    return optuna.load_study(study_name=None, storage="sqlite:///studies/belt.db").get_trials(states=states)


def test_a_grid_gives_one_paired_table_and_resumes(classifier, capsys, monkeypatch):
    compare_task("belt", "transfer-scarce", [], [], 1, estimate=True)
    assert "21 trainings to go" in capsys.readouterr().out and not Path("reports/belt/grids").exists()
    compare_task("belt", "transfer-scarce", [], ["train.epochs=2"], 1, estimate=False)
    table = pd.read_csv("reports/belt/grids/transfer-scarce/table.csv")
    assert len(table) == len(children("compare transfer-scarce")) == 7
    assert list(table["gain"]) == pytest.approx(list(table["macro_f1"] - table["macro_f1"][0]), abs=1e-3)
    assert (table["gain_low"] <= table["gain_high"]).all() and table["training_loss"].is_unique
    monkeypatch.delattr(Training, "result")
    compare_task("belt", "transfer-scarce", ["real only", "fusion"], ["train.epochs=2"], 1, estimate=False)
    assert list(pd.read_csv("reports/belt/grids/transfer-scarce/table.csv")["macro_f1"]) == list(
        table["macro_f1"][[0, 4]]
    )


def test_a_timing_grid_runs_with_another_preset_s_geometry(project):
    compare_task("metal", "metal-times", ["MobileNet / batch 8"], [], None, estimate=False)
    [row] = pd.read_csv("reports/metal/grids/metal-times/table.csv").to_dict("records")
    assert row["seconds_per_step"] > 0 and row["seconds_per_image"] > 0


def test_a_grid_that_needs_a_source_says_so(project):
    with pytest.raises(FlawlineError, match="needs a source"):
        compare_task("metal", "transfer-all", [], [], None, estimate=True)


@pytest.mark.slow
def test_a_killed_study_ends_as_an_undisturbed_one(classifier, monkeypatch):
    tune_task("belt", "default", 4, 1, None, write=False)
    calm = [(trial.params, trial.value) for trial in trials()]
    assert len(children("tune default")) == 4 and set(calm[0][0]) == {"translate.k", "train.batch"}
    storage = optuna.storages.get_storage("sqlite:///studies/belt.db")
    optuna.delete_study(study_name=optuna.get_all_study_names(storage)[0], storage=storage)
    with background("flawline", "tune", "belt", "--trials", 4):
        until(
            lambda: (
                optuna.get_all_study_names(storage)
                and len(each := trials()) == 2
                and len(each[1].params) == 2
            )
        )
    for module in (study, tune):
        monkeypatch.setattr(module, "GRACE", 1)
    tune_task("belt", "default", 4, 1, None, write=False)
    assert [(trial.params, trial.value) for trial in trials([optuna.trial.TrialState.COMPLETE])] == calm
    best = max(calm, key=lambda each: each[1])[0]
    assert {file.name for file in Path("reports/belt/studies/default").iterdir()} == {
        "history.svg",
        "importance.svg",
    }
    [name] = optuna.get_all_study_names(storage)
    shown = sh(
        "optuna", "best-trial", "--storage", "sqlite:///studies/belt.db", "--study-name", name, "-f", "json"
    )
    assert json.loads(shown.stdout)["params"] == best


@pytest.fixture
def search(project, monkeypatch):
    """Runs a study whose scores come from a function of the settings, and returns the detector's settings that it tried."""
    monkeypatch.setattr(tune, "Variants", functools.cache(tune.Variants))

    def search(space, score, count=20):
        edit.write(Path("mine.yaml"), {"folds": 1, "space": space})
        tried = []

        def scored(training):
            tried.append(training.task.train.detector)
            return score(tried[-1])

        monkeypatch.setattr(study, "validation_score", scored)
        tune_task("belt", "mine.yaml", count, 1, None, write=True)
        return tried

    return search


def test_the_current_settings_go_first_and_stay_unless_they_are_beaten(search):
    configure(Path(), {"train.detector.batch": 24})
    before, space = Path("params.yaml").read_text(), {"train.batch": {"choices": [8, 16, 32]}}
    batches = [each.batch for each in search(space, lambda train: 0.5)]
    assert batches[0] == 24 and sorted(batches) == [8, 16, 24, 32]
    assert Path("params.yaml").read_text() == before and search(space, lambda train: 0.5) == []
    configure(Path(), {"train.detector.batch": 12})  # A value that the finished study never scored.
    assert [each.batch for each in search(space, lambda train: 0.9, 4)] == [12]
    assert load_task("belt").train.detector.batch == 12 and not load_task("belt").tuned
    search({"train.batch": {"low": 2, "high": 5, "integer": True}}, lambda train: 1 / train.batch)
    assert load_task("belt").train.detector.batch == 2 and load_task("belt").tuned
    assert "# the fusion constant" in Path("params.yaml").read_text()


def test_a_study_goes_on_past_trials_that_fail(search):
    def broken(train):
        raise FlawlineError("Cannot download the weights.")

    def diverging(train):
        if train.rate > 0.1:
            raise FlawlineError("The loss is no longer a number.")
        return float("nan") if train.rate > 0.01 else train.rate

    space = {"train.rate": {"low": 1e-4, "high": 10, "log": True}}
    with pytest.raises(FlawlineError, match=r"Every trial failed\. Cannot download"):
        search(space, broken, 2)
    rates = [each.rate for each in search(space, diverging, 8)]
    assert len(set(rates)) == 8 and max(rates) > 0.1
    assert load_task("belt").train.detector.rate == max(rate for rate in rates if rate <= 0.01)
    assert search(space, diverging, 8) == []


def test_a_pruned_trial_does_not_look_finished_in_mlflow(project, monkeypatch):
    edit.write(Path("mine.yaml"), {"space": {"train.batch": {"low": 2, "high": 6, "integer": True}}})
    scores = iter([0.9] * 8 + [0.1])  # Four trials of two folds, and one whose first fold is far worse.
    monkeypatch.setattr(study, "validation_score", lambda _: next(scores))
    tune_task("belt", "mine.yaml", 5, 1, None, write=False)
    statuses = {run.info.run_name: run.info.status for run in children("tune mine")}
    assert statuses == {f"trial {number}": "FINISHED" for number in range(4)} | {"trial 4, pruned": "KILLED"}


def test_the_default_study_searches_only_what_a_task_reads(project):
    default = definition(study.Study, study.STUDIES, "default")
    assert set(tune._fitted(default, load_task("belt"), None).space) == {
        "train.detector.batch",
        "train.detector.rate",
    }
    assert set(tune._fitted(default, load_task("metal"), None).space) == {"train.batch"}


@pytest.mark.slow
def test_two_workers_share_a_study_and_other_settings_start_another(classifier):
    sh("flawline", "tune", "belt", "--trials", 4, "--workers", 2)
    assert 4 <= len(trials([optuna.trial.TrialState.COMPLETE, optuna.trial.TrialState.PRUNED])) <= 5
    configure(classifier, {"train.epochs": 1})
    tune_task("belt", "default", 1, 1, None, write=False)
    assert len(optuna.get_all_study_names("sqlite:///studies/belt.db")) == 2


def test_generated_images_load_as_a_labelled_set(project):
    assert generate_images("belt", Path("out"), 3) == 9
    assert read(Path("out")).frame["label:damage"].value_counts().to_dict() == {
        "crack": 3,
        "perfect": 3,
        "tear": 3,
    }
    with pytest.raises(FlawlineError, match="not empty"):
        generate_images("belt", Path("out"), 3)
