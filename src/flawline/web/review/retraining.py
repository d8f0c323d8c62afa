"""`dvc repro` for one task, followed line by line."""

import os
import re
import signal
import subprocess
import sys
import sysconfig
from collections import deque

from flawline.config.task import Task
from flawline.support.errors import FlawlineError

# For each stage, what the page says, and how far along the bar it starts.
STEPS = {
    "stamp": ("Reading your edits", 0.01),
    "ingest": ("Reading the images", 0.04),
    "validate": ("Checking the data", 0.08),
    "clean": ("Preparing the images", 0.12),
    "split": ("Setting images aside for testing", 0.16),
    "translate": ("Preparing to train", 0.22),
    "train": ("Training", 0.25),
    "evaluate": ("Testing", 0.8),
    "export": ("Writing the model", 0.85),
    "report": ("Writing the report", 0.9),
}
_STAGE = re.compile(r"(?:Running stage|Stage) '(\w+)")
_TRAINING = re.compile(r"(\S+) \(\d+ of (\d+)\): step (\d+) of (\d+)")  # As `support.progress` prints it.
_ERROR = re.compile(r"^Error: (.*?)(?=^ERROR|\Z)", re.MULTILINE | re.DOTALL)


class Retraining:
    def __init__(self, task: Task) -> None:
        self._task, self._stopped = task.name, False
        # One for each fold, and the one to ship.
        self._models = 1 if task.split.holdout else task.split.folds + 1
        self._trained: dict[str, float] = {}  # How far along each is.
        self._process: subprocess.Popen[str] | None = None
        self.stage = "stamp"
        self.words, self.done = STEPS[self.stage]
        self.lines: deque[str] = deque(maxlen=200)

    @property
    def reading_edits(self) -> bool:
        """An edit made now could reach the model without reaching DVC's record of what the model was made from."""
        return self.stage in ("stamp", "ingest")

    def run(self) -> None:
        # The stages call `flawline`, which must be this one even if its environment was not activated.
        path = sysconfig.get_path("scripts") + os.pathsep + os.environ.get("PATH", "")
        with subprocess.Popen(
            [sys.executable, "-m", "dvc", "repro", f"report@{self._task}"],
            env=os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # So that it can be stopped with all its stages.
        ) as self._process:
            if self._stopped:
                self.stop()
            for line in self._process.stdout or ():
                self._hear(line.rstrip())
        self.stage = ""
        if self._stopped:
            raise FlawlineError("Training was stopped. The model in use is unchanged.")
        if self._process.returncode:
            reason = _ERROR.search("\n".join(self.lines))
            raise FlawlineError(reason[1].strip() if reason else "Training failed. Its log says why.")

    def stop(self) -> None:
        self._stopped = True
        if not self._process or self._process.poll() is not None:
            return
        if sys.platform == "win32":
            subprocess.run(
                ["taskkill", "/T", "/F", "/PID", str(self._process.pid)], capture_output=True, check=False
            )
        else:
            os.killpg(self._process.pid, signal.SIGTERM)

    def _hear(self, line: str) -> None:
        if line:
            self.lines.append(line)
        if stage := _STAGE.match(line):
            self.stage = stage[1]
            self.words, self.done = STEPS.get(self.stage, (self.words, self.done))
        elif self.stage == "train" and (found := _TRAINING.match(line)):
            jobs, step, steps = map(int, found.groups()[1:])
            self._trained[found[1]] = step / steps
            # Models that train side by side each say "1 of 1", so they are counted here.
            models = max(self._models, jobs, len(self._trained))
            start, end = STEPS["train"][1], STEPS["evaluate"][1]
            self.done = start + (end - start) * sum(self._trained.values()) / models
            self.words = f"Training model {len(self._trained)} of {models}"
