"""What the benchmarks share: commands and projects."""

import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flawline.config import edit
from flawline.support.threads import cores

os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def command(*words: object, cwd: Path | None = None) -> tuple[float, float]:
    """Seconds from start to exit, and the peak resident MB of its largest process. Linux only."""
    # A child starts with its parent's peak, so a small Python stands between us and the command.
    watcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    done = subprocess.run(
        [sys.executable, "-c", watcher, *map(str, words)], cwd=cwd, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    taken, memory = map(float, done.stdout.split())
    return taken, memory


def cpu_seconds() -> float:
    """The processor time of all the commands that have ended so far."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextmanager
def busy_pc() -> Iterator[None]:
    """Other programs that want every core all the time."""
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(cores())]
    try:
        yield
    finally:
        for other in others:
            other.kill()
            other.wait()


def project(folder: Path, *options: object, settings: dict | None = None) -> Path:
    """A project with one task, named `task`."""
    command("flawline", "init", folder, "--task", "task", *options)
    configure(folder, settings or {})
    return folder


def configure(folder: Path, settings: dict, task: str = "task") -> None:
    document = edit.read(folder / "params.yaml")
    edit.assign(document["tasks"][task], settings)
    edit.write(folder / "params.yaml", document)
