"""The production model across clones, and across projects on one MLflow store, with real git, DVC and MLflow."""

import shutil
from pathlib import Path

import onnx
import pytest
from mlflow import MlflowClient
from projects import ROOT, sh

from flawline.cli.project import stage
from flawline.cli.review import promote
from flawline.project import repository
from flawline.project.promotion.in_use import Promotion
from flawline.runtime.model import Model
from flawline.stages import stamp, tracking
from flawline.support import atomic
from flawline.support.errors import FlawlineError
from flawline.support.layout import Files
from flawline.web.review.models import Models

FILES = Files("belt")


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    """Copied into each project, because creating MLflow's schema takes seconds."""
    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}")
    return path


@pytest.fixture
def create_project(tmp_path, monkeypatch, empty_database):
    def create_project(name):
        (directory := tmp_path / name).mkdir()
        monkeypatch.chdir(directory)
        shutil.copytree(ROOT / "pipeline/presets", "pipeline/presets")
        Path(".dvc").mkdir()
        for path in (".gitignore", ".dvc/config", ".dvc/.gitignore"):
            shutil.copy(ROOT / path, path)
        Path("params.yaml").write_text(f"format: 1\ntasks: {{belt: {{data: {{path: {name}}}}}}}\n")
        repository.commit(directory, ["."])
        shutil.copy(empty_database, "mlflow.db")
        return directory

    return create_project


@pytest.fixture
def shared_store(tmp_path, monkeypatch, empty_database):
    uri = f"sqlite:///{shutil.copy(empty_database, tmp_path / 'shared.db')}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    return MlflowClient(uri, uri)


def write_model(version):
    """Write model.onnx, as a training would."""
    model = onnx.load(path := ROOT / "tests/fixtures/model-v2.onnx")
    onnx.helper.set_model_props(model, Model(path).spec.model_copy(update={"version": version}).metadata())
    atomic.write(FILES.model, model.SerializeToString())


def promote_version(version):
    write_model(version)
    promote(anyway=True)


def get_production_version():
    return Model(FILES.in_use).spec.version


def read_project_files():
    return {
        path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.suffix != ".lock"
    }


def open_review_page():
    models = Models("belt", list, lambda: None)
    models.look()
    models.wait()
    return models


def register_as_0_4_1(client, version, *aliases, **tags):
    """Register a model without a project ID. Its run has out-of-fold answers that name `version`."""
    write_model(version)
    if not client.search_registered_models("name = 'belt'"):
        client.create_registered_model("belt")
    with tracking.start("belt", version, {}) as run:
        run.attach(FILES.model, "model")
    client.log_dict(run.id, {version: None}, "held-out.json")
    tags[tracking.CONTENT] = tracking.content_of(onnx.load(FILES.model))
    number = client.create_model_version("belt", f"runs:/{run.id}/model", run.id, tags=tags).version
    for alias in aliases:
        client.set_registered_model_alias("belt", alias, number)
    if "in-use" in aliases:
        shutil.copy(FILES.model, FILES.in_use)


def test_a_status_query_changes_no_file_and_promotes_no_model(create_project):
    create_project("plant")
    Path("mlflow.db").rename("unused.db")
    write_model("first")
    before = read_project_files()
    models = open_review_page()
    versions = models.status()["versions"]
    assert read_project_files() == before and versions["newest"] and not versions["in_use"]

    Path("unused.db").rename("mlflow.db")
    models.promote()
    models.wait()
    promote_version("second")
    tracking.client().set_registered_model_alias("belt", "in-use", "1")
    write_model("third")
    before = read_project_files()
    assert open_review_page().status()["versions"]["in_use"] == 2 and read_project_files() == before
    Promotion("belt").sync_production_model()
    assert get_production_version() == "first"


def test_projects_with_one_task_name_keep_their_own_models(create_project, shared_store, monkeypatch):
    first_project = create_project("north")
    promote_version("north-1")
    promote_version("north-2")
    create_project("south")
    write_model("south-1")
    promote()
    assert get_production_version() == "south-1"
    with pytest.raises(FlawlineError, match="none to go back to"):
        promote(back=True)
    south_name = f"belt-{Path('.flawline-id').read_text().strip()}"
    aliases = {model.name: int(model.aliases["in-use"]) for model in shared_store.search_registered_models()}
    assert aliases == {"belt": 2, south_name: 1}

    monkeypatch.chdir(first_project)
    open_review_page()
    assert get_production_version() == "north-2"
    promote(back=True)
    assert get_production_version() == "north-1"


def test_an_alias_of_another_0_4_1_project_is_not_followed(create_project, shared_store, monkeypatch):
    create_project("north")
    register_as_0_4_1(shared_store, "north-1", "previous")
    south = create_project("south")
    Path(".flawline-id").unlink()
    register_as_0_4_1(shared_store, "south-1", "in-use")
    monkeypatch.chdir(south.with_name("north"))
    register_as_0_4_1(shared_store, "north-2", "in-use")
    monkeypatch.chdir(south)
    promote()
    assert get_production_version() == "south-1" and not FILES.previous.exists()
    assert int(shared_store.get_registered_model("belt").aliases["in-use"]) == 3


def test_a_0_4_1_registry_is_migrated_and_a_clone_keeps_the_rejected_model_out(
    create_project, tmp_path, monkeypatch, empty_database
):
    create_project("plant")
    shutil.copy(ROOT / "tests/fixtures/project-v1/gitignore", ".gitignore")
    register_as_0_4_1(tracking.client(), "good", "in-use")
    register_as_0_4_1(tracking.client(), "rejected", "previous", **{"flawline.turned_down": "yes"})
    assert Promotion("belt").status() == {"in_use": 1, "previous": 2, "newest": 2}
    monkeypatch.setattr(stamp, "run", lambda: None)
    stage("stamp")
    for command in (
        f"dvc remote add -d store {tmp_path}/store",
        "git add -A",
        "git commit -m Share",
        "dvc push",
    ):
        sh(*command.split())
    assert not [name for name in sh("git", "ls-files").stdout.split() if name.endswith(".onnx")]

    sh("git", "clone", ".", tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")
    shutil.copy(empty_database, "mlflow.db")
    write_model("rejected")
    with pytest.raises(FlawlineError, match="Run `dvc pull`"):
        promote()
    sh("dvc", "pull")
    open_review_page()
    assert get_production_version() == "good" and Model(FILES.previous).spec.version == "rejected"
    state = atomic.read_json(FILES.promotion_state)
    assert state["rejected"] == [tracking.content_of(onnx.load(FILES.model))]
    assert sorted(map(list, state["answers"].values())) == [["good"], ["rejected"]]


def test_a_rollback_works_without_mlflow_and_after_a_manual_copy(create_project, capsys):
    create_project("plant")
    promote_version("first")
    write_model("copied")
    shutil.copy(FILES.model, FILES.in_use)
    Path("mlflow.db").write_bytes(b"not a database" * 100)
    promote(back=True)
    assert get_production_version() == "first" and "out of date" in capsys.readouterr().out
