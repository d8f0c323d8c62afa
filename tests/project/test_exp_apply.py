"""What `dvc exp apply` must not reset, with real git and DVC and a one-stage pipeline."""

import re
import shutil
from pathlib import Path

import pytest
from dvc.exceptions import CheckoutError
from dvc.repo import Repo
from projects import ROOT, sh

from flawline.cli.project import stage
from flawline.data.dvc_files import track_added_images
from flawline.data.edits import log
from flawline.project import repository
from flawline.project.promotion import in_use
from flawline.stages import stamp
from flawline.support import atomic
from flawline.support.errors import FlawlineError
from flawline.support.layout import ADDED, EDITS, Files

FILES = Files("belt")
PIPELINE = """
stages:
  train: {cmd: cp params.yaml data/result, deps: [data/raw/belt], params: [tasks], outs: [data/result]}
"""


class OfflineRegistry:
    def __init__(self, task):
        pass

    def get_legacy_alias(self, alias):
        return None

    def find_moved_alias(self):
        raise FlawlineError("MLflow is offline.")

    def publish_aliases(self, *paths):
        pass


def write_params(data_path):
    Path("params.yaml").write_text(f"format: 1\ntasks: {{belt: {{data: {{path: {data_path}}}}}}}\n")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Model `first` is in production, and experiment `trial` was run with it."""
    monkeypatch.setattr(in_use, "Registry", OfflineRegistry)
    monkeypatch.setattr(
        in_use, "_hash_model", lambda model: getattr(model, "read_bytes", lambda: model)().hex()
    )
    monkeypatch.setattr(stamp, "run", lambda: None)
    (tmp_path / "plant/.dvc").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "plant")
    for path in (".gitignore", ".dvc/config", ".dvc/.gitignore"):
        shutil.copy(ROOT / path, path)
    Path("dvc.yaml").write_text(PIPELINE)
    Path("reports").mkdir()
    Path("reports/metrics.json").write_text("{}")
    write_params("baseline")
    atomic.write(Path("data/raw/belt/old.png"), "old")
    repository.commit(Path.cwd(), ["."])
    promote_model(b"first")
    with Repo() as dvc:
        dvc.add("data/raw/belt")
        commit_all()
        write_params("trial")
        dvc.experiments.run(name="trial")
    write_params("baseline")
    commit_all()


def promote_model(content):
    promotion = in_use.Promotion("belt")
    promotion.sync_production_model()
    promotion._replace_production_model(content, promotion._read_state())


def commit_all():
    sh("git", "add", "-A")
    sh("git", "commit", "--allow-empty", "-m", "Update")


def apply_experiment():
    with Repo() as dvc:
        dvc.experiments.apply("trial")
    assert "trial" in Path("data/result").read_text()


def read_production_files():
    return {path.name: path.read_bytes() for path in FILES.model.parent.iterdir()}


@pytest.mark.parametrize("is_committed", [True, False])
def test_apply_keeps_a_later_promotion_and_rollback(is_committed):
    promote_model(b"second")
    promote_model(b"third")
    in_use.Promotion("belt").go_back()
    if is_committed:
        commit_all()
    expected = read_production_files()
    apply_experiment()
    assert FILES.in_use.read_bytes() == b"second" and read_production_files() == expected
    stage("stamp")
    assert read_production_files() == expected


def test_a_pulled_model_is_restored_after_apply_and_follows_git_checkout(tmp_path, monkeypatch):
    def run_dvc(command):
        with Repo() as dvc:
            getattr(dvc, command)()

    with Repo() as dvc, dvc.config.edit() as config:
        config["core"]["remote"], config["remote"]["store"] = "store", {"url": str(tmp_path / "store")}
    commit_all()
    run_dvc("push")
    sh("git", "clone", "-c", "user.name=Test", "-c", "user.email=test@localhost", ".", tmp_path / "clone")
    with monkeypatch.context() as context:
        context.chdir(tmp_path / "clone")
        run_dvc("pull")
        assert FILES.in_use.read_bytes() == b"first"
        promote_model(b"second")
        atomic.write(image := ADDED / "belt/frame.png", "frame")
        track_added_images()
        commit_all()
        run_dvc("push")
    sh("git", "pull", tmp_path / "clone")
    run_dvc("pull")
    expected = read_production_files()
    apply_experiment()
    apply_experiment()
    with pytest.raises(FlawlineError, match="dvc exp apply"):
        in_use.Promotion("belt").status()
    stage("stamp")
    assert read_production_files() == expected and image.read_text() == "frame"
    assert not sh("git", "status", "--short", "models", "data/added").stdout
    apply_experiment()
    assert read_production_files() == expected

    sh("git", "checkout", "--force", "HEAD~")
    run_dvc("checkout")
    stage("stamp")
    assert FILES.in_use.read_bytes() == b"first"


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_model_is_restored_after_a_failed_apply_of_an_outdated_hash(is_committed):
    outdated_hash = sh("git", "for-each-ref", "--format=%(objectname)", "refs/exps/*/*/trial").stdout.strip()
    promote_model(b"second")
    apply_experiment()
    if is_committed:
        commit_all()
    expected = read_production_files()
    Path("untrained").mkdir()
    Path("untrained/dvc.yaml").write_text("stages: {export: {cmd: exit, outs: [model]}}")
    with Repo() as dvc, pytest.raises(CheckoutError):
        dvc.experiments.apply(outdated_hash)
    assert FILES.in_use.read_bytes() == b"first"
    stage("stamp")
    assert read_production_files() == expected


def test_committed_and_uncommitted_edits_are_restored_after_repeated_apply():
    log.append([log.Edit(task="belt", note="committed")])
    commit_all()
    log.append([log.Edit(task="belt", note="uncommitted")])
    apply_experiment()
    apply_experiment()
    log.append([log.Edit(task="belt", note="later")])
    stage("stamp")
    assert [edit.note for edit in log.load("belt").edits] == ["committed", "uncommitted", "later"]
    assert len(EDITS.read_text().splitlines()) == 3

    sh("git", "checkout", "HEAD", "--", EDITS)
    stage("stamp")
    assert [edit.note for edit in log.load("belt").edits] == ["committed"]


def test_the_documented_commands_adopt_an_experiment_and_keep_new_raw_images():
    promote_model(b"second")
    log.append([log.Edit(task="belt")])
    atomic.write(image := Path("data/raw/belt/new.png"), "new")
    atomic.write(Path("data/result"), "baseline")
    [commands] = re.findall(r"```sh\n(git restore .*?)```", (ROOT / "docs/experiments.md").read_text(), re.S)
    revision = sh("git", "for-each-ref", "--format=%(objectname)", "refs/exps/*/*/trial").stdout[:7]
    sh("sh", "-ec", commands.replace("REV", revision))
    assert "trial" in Path("params.yaml").read_text() and "trial" in Path("data/result").read_text()
    assert image.exists() and FILES.in_use.read_bytes() == b"second" and log.load("belt").edits
