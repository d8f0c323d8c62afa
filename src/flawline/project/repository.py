"""A new project's place in git, and its raw data's in DVC."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from flawline.config.data import Data
from flawline.data.edits import log
from flawline.data.inputs import named_paths, watched_read
from flawline.support import project_id
from flawline.support.errors import FlawlineError
from flawline.support.layout import EDITS, PROJECT_ID

RAW = Path("data/raw")


def commit(folder: Path, names: list[str]) -> None:
    """`dvc exp run` and `dvc metrics diff` need a first commit. An existing repository is left to its owner."""

    def git(*words: str) -> bool:
        return not subprocess.run(["git", *words], cwd=folder, capture_output=True, check=False).returncode

    log.start(folder)
    project_id.create_id(folder)
    # Use the surrounding git repository, unless it ignores this folder. DVC cannot work in an ignored folder,
    # so that one gets its own.
    if git("rev-parse", "--git-dir") and not git("check-ignore", "-q", "dvc.yaml"):
        return
    git("init")
    if not (git("config", "user.name") and git("config", "user.email")):  # Experiments commit too.
        git("config", "user.name", "Flawline")
        git("config", "user.email", "flawline@localhost")
    if not (
        git("add", *names, str(EDITS), str(PROJECT_ID), log.ATTRIBUTES)
        and git("commit", "-m", "Start a Flawline project")
    ):
        print(f"Warning: git could not commit in {folder}. Commit its files before `dvc exp run`.")


def copy_raw(sets: list[Data], copy: Path) -> Path:
    """Copy the files that these data sets are read from, as they lie. Returns the folder that `copy` mirrors."""
    if copy.exists():
        raise FlawlineError(f"{copy} is already there. Give the task another name with --task.")
    files = {os.path.abspath(file) for data in sets for file in watched_read(data)[1] if os.path.isfile(file)}
    folders = [
        path for data in sets for path in named_paths(data) if os.path.isabs(path) and os.path.isdir(path)
    ]
    origin = Path(os.path.commonpath([*folders, *map(os.path.dirname, files)]))
    for folder in folders:
        (copy / Path(folder).relative_to(origin)).mkdir(parents=True, exist_ok=True)
    for file in files:
        target = copy / Path(file).relative_to(origin)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    return origin


def track(folder: Path, path: Path) -> None:
    command = [sys.executable, "-m", "dvc", "add", "--quiet", str(path)]
    if subprocess.run(command, cwd=folder, check=False).returncode:
        print(f"Warning: DVC did not take the data. Run `dvc add {path}` in {folder} to see why.")
