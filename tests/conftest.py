import os
import shutil

import pandas as pd
import pytest
from filelock import FileLock
from projects import QUICK, configure, make, readme_commands, sh, uv_run

from flawline.config import edit
from flawline.data.sample import write_sample
from flawline.support.process import collect_seldom

os.environ["OMP_NUM_THREADS"] = "1"  # Two workers share two cores.
collect_seldom()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:  # One worker runs the sample pipeline, for all the tests that read it.
        if "finished" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("finished"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    """A whole file skips if it asks for a package that is not installed."""
    return _forbid_skip((yield))


def _forbid_skip(report):
    if report.skipped and os.environ.get("FLAWLINE_NO_SKIPS") and "needs a GPU" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"Only a GPU test may skip here: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _own_tracking(monkeypatch):
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_RUN_ID", "FLAWLINE_RAY", "FLAWLINE_STORAGE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    write_sample(folder, scenes=12, strips=12, specimens=12, metal_size=(160, 120))
    # `marked` is the belt with its masks. `belt` has one label an image, and so trains a classifier.
    shutil.copytree(folder / "belt", folder / "marked")
    shutil.rmtree(folder / "belt/masks")
    pd.read_csv(folder / "belt/labels.csv").drop(columns="mask").to_csv(
        folder / "belt/labels.csv", index=False
    )
    return folder


@pytest.fixture
def belt(sample, tmp_path):
    """A copy of the sample's belt images that a test may damage."""
    return shutil.copytree(sample / "belt", tmp_path / "belt")


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Makes a quick project and goes to it."""

    def enter(path, values=None, name="project", **options):
        monkeypatch.chdir(make(tmp_path / name, path, values, **options))
        return tmp_path / name

    return enter


@pytest.fixture
def here(enter, belt):
    return enter(belt / "labels.csv", targets=["damage"], group="scene")


@pytest.fixture(scope="session")
def finished(tmp_path_factory, worker_id):
    """The sample project, made small, after the README's first command. All workers share it."""
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent
    folder, done = shared / "finished/a 100% projéct", shared / "finished.done"
    with FileLock(shared / "finished.lock"):
        if not done.exists():
            _run_sample(folder)
            done.touch()
    return folder


def _run_sample(folder):
    sh("flawline", "init", folder)
    document = edit.read(folder / "params.yaml")
    edit.assign(document, {"samples.sample": {"scenes": 14, "strips": 12, "specimens": 12}})
    edit.write(folder / "params.yaml", document)
    configure(
        folder,
        QUICK
        | {"split.find_groups": True, "split.compare_random": True, "train.epochs": 10, "image.side": 192},
    )
    configure(folder, QUICK | {"train.epochs": 10}, "metal")
    uv_run(*readme_commands()[0].removeprefix("uv run ").split(), cwd=folder)
    sh("git", "add", "-A", cwd=folder)
    sh("git", "commit", "-m", "Run the sample", cwd=folder)


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "moved", symlinks=True)


@pytest.fixture
def tab():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking"]
        )
        yield browser.new_page()
        browser.close()
