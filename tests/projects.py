"""Small projects, and ways to run them."""

import importlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from flawline.config import edit
from flawline.config.data import Data
from flawline.config.params import load_task
from flawline.project.create import add_task
from flawline.stages import STAGES, stamp
from flawline.support.layout import Files

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared/data"
MODEL = ROOT / "tests/fixtures/model-v1.onnx"
QUICK = {
    "image.side": 96,
    "split.folds": 2,
    "split.find_groups": False,
    "split.compare_random": False,
    "train.epochs": 3,
    "train.copies": 1,
    "train.detector.steps": 100,  # for 20 epochs
    "translate.gan": {"steps": 4, "pool": 8},
}


def readme_commands():
    """The two that it opens with, after they have installed uv."""
    return re.findall(r"pip install uv && (.*?)(?: +#.*)?\n", (ROOT / "README.md").read_text())[:2]


def environment(**extra):
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | extra


def sh(*command, cwd=None, check=True, **extra):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment(**extra), capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr or not check, done.stderr
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def uv_run(*command, **options):
    """As the README starts a command, but in the environment that the tests already run in."""
    launcher = ["uv", "run"] if shutil.which("uv") else []
    return sh(*launcher, *command, UV_PROJECT=str(ROOT), UV_NO_SYNC="1", **options)


def train_under_torchrun():
    """Two processes, which talk over loopback alone."""
    meeting = "--master-addr", "127.0.0.1", "--master-port", free_port()
    stage = "-m", "flawline", "stage", "train", "belt"
    sh("torchrun", "--nproc-per-node", 2, *meeting, *stage, GLOO_SOCKET_IFNAME="lo")


@contextmanager
def background(*command, cwd=None, **extra):
    """Ends the way `kill -9` would, with all its children."""
    process = psutil.Popen(list(map(str, command)), cwd=cwd, env=environment(**extra), start_new_session=True)
    try:
        yield process
    finally:
        if process.poll() is None:
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def answers(url):
    try:
        return urllib.request.urlopen(url, timeout=5).status == 200
    except OSError:
        return False


def configure(folder, values, task="belt"):
    document = edit.read(folder / "params.yaml")
    edit.assign(document["tasks"][task], values)
    edit.write(folder / "params.yaml", document)


def make(folder, path, values=None, task="belt", sources=(), mapping=None, **columns):
    add_task(folder, task, Data(path=path, **columns), list(sources), mapping or {}, "default")
    configure(folder, QUICK | (values or {}), task)
    return folder


def stages(last, task="belt", first="ingest"):
    """Runs stages in this process and folder, which spares each the imports."""
    names = list(STAGES)
    for name in names[names.index(first) : names.index(last) + 1]:
        importlib.import_module(f"flawline.stages.{name}").run(load_task(task), Files(task))
    return Files(task)


def committed(last, task="belt"):
    """`stages`, recorded in dvc.lock. A later `dvc repro` then starts no process for them."""
    stamp.run()
    files = stages(last, task)
    sh("dvc", "commit", "--force", "--with-deps", f"{last}@{task}")
    return files


def read_json(path):
    return json.loads(Path(path).read_text())
