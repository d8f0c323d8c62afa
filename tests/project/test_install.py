"""The README's commands, and installs outside the checkout."""

import re
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
from projects import QUICK, ROOT, configure, readme_commands, sh

from flawline.config.params import flatten
from flawline.config.task import Network, Task
from flawline.models.nets.backbone import weights_file

uv = pytest.mark.skipif(not shutil.which("uv"), reason="uv is not installed")
# Runs in every Python process of the test, and refuses what is not on this machine.
NO_NETWORK = """
import os, sys
def refuse(event, values):
    host = values[0] if event == "socket.getaddrinfo" else None
    if event == "socket.connect" and isinstance(values[1], tuple):
        host = values[1][0]
    if host not in (None, "127.0.0.1", "::1", "localhost"):
        open(os.environ["CONNECTIONS"], "a").write(f"{host}\\n")
        raise OSError("no network")
sys.addaudithook(refuse)
"""


@pytest.fixture
def wheel(tmp_path):
    sh("uv", "build", "--wheel", "--out-dir", tmp_path, cwd=ROOT)
    return next(tmp_path.glob("*.whl"))


def install(folder, requirement, *extras):
    """A new environment, at the versions of the lock file."""
    pins = sh(
        "uv", "export", "--frozen", "--no-dev", "--no-hashes", "--no-emit-project", *extras, cwd=ROOT
    ).stdout
    folder.mkdir()
    (folder / "pins.txt").write_text(pins)
    sh("uv", "venv", "--python", sys.executable, "venv", cwd=folder)
    sh("uv", "pip", "install", "--python", "venv", "--constraint", "pins.txt", requirement, cwd=folder)
    return folder / "venv"


@uv
def test_the_readme_s_own_data_commands_run_from_a_new_install_with_no_network(wheel, tmp_path, sample):
    weights_file(Network().backbone, None)  # Cached, as after a first run.
    package = wheel.as_uri()
    venv = install(tmp_path / "office", f"flawline[train] @ {package}", "--extra", "train")
    (tmp_path / "sitecustomize.py").write_text(NO_NETWORK)
    shutil.copytree(sample / "belt", tmp_path / "photos")
    settings = {
        "PATH": f"{venv}/bin:/usr/bin:/bin",
        "PYTHONPATH": str(tmp_path),
        "CONNECTIONS": str(tmp_path / "connections"),
    }
    [block] = [
        code
        for code in re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
        if "flawline init" in code
    ]
    first, *rest = block.splitlines()
    sh("bash", "-ec", first, cwd=tmp_path, **settings)
    configure(
        tmp_path / "plant",
        QUICK | {"split.find_groups": True, "train.epochs": 10, "decide.false_alarms": 0.1},
    )
    answers = sh("bash", "-ec", "\n".join(rest), cwd=tmp_path, **settings).stdout
    assert not (tmp_path / "connections").exists()

    runtime = install(tmp_path / "line", f"flawline @ {package}")
    assert sum(file.stat().st_size for file in runtime.rglob("*") if file.is_file()) < 400e6
    run = partial(sh, runtime / "bin/flawline", cwd=tmp_path / "plant")
    again = run("predict", model := "models/belt/model.onnx", "../photos").stdout
    assert again.count("\n") == 97 and answers.endswith(again)
    assert "tear" in run("watch", model, "../photos/images", "--once").stdout
    assert "`train` extra" in run("validate", check=False).stderr


@uv
def test_a_wheel_and_an_install_from_git_both_carry_the_pages_and_the_template(wheel, tmp_path):
    def not_code(folder):
        files = [file for file in folder.rglob("*") if file.is_file()]
        return {file.relative_to(folder).as_posix() for file in files if file.suffix not in (".py", ".pyc")}

    carried = {}
    for name, package in (("wheel", wheel), ("git", f"git+{ROOT.as_uri()}")):
        options = "--python", sys.executable, "--no-deps", "--target", name
        sh("uv", "pip", "install", *options, package, cwd=tmp_path)
        carried[name] = not_code(tmp_path / name / "flawline")
    assert carried["git"] == carried["wheel"]
    assert carried["git"] > not_code(ROOT / "src/flawline") | {"template/dvc.yaml", "template/.dvc/config"}


def test_ci_runs_the_readme_s_second_command():
    """The `finished` fixture runs the first."""
    assert readme_commands()[1] in (ROOT / ".ci/run").read_text().splitlines()


def test_init_writes_the_repository_s_own_files(tmp_path):
    sh("flawline", "init", tmp_path)
    for name in ("dvc.yaml", "params.yaml", "MLproject", "pipeline/presets/default.yaml", ".dvc/config"):
        assert (tmp_path / name).read_text() == (ROOT / name).read_text()


def test_the_docs_name_every_setting_and_link_only_to_what_exists():
    text = (ROOT / "docs/parameters.md").read_text()
    keys = flatten(
        Task(name="t", data={"path": "."}).model_dump(exclude={"name": True, "translate": {"gan"}})
    )
    assert [key for key in keys if f"`{key.rsplit('.')[-1]}`" not in text] == []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / Path(link)).exists(), f"{page.name}: {link}"
