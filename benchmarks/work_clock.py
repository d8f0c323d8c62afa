"""Stands in for `flawline` in dvc.yaml, and appends each stage's seconds of real work to work.csv.

Imports, MLflow and the stamps are not work. Nor is anything outside a stage's `run`, such as DVC itself.
"""

import sys
import threading
import time
import traceback

import flawline.cli
from flawline.cli import main

worked = 0.0
flawline.cli.exit_quickly = sys.exit  # The quick exit would skip the line for work.csv.


def _is_work() -> bool:
    stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
    modules = {frame.f_globals.get("__name__", "") for frame, _ in stack}
    chores: tuple[str, ...] = ("importlib._bootstrap", "mlflow", "flawline.stages.tracking")
    if "flawline.stages.sample" not in modules:  # `stamp` also generates the sample, which is work.
        chores += ("flawline.stages.stamp",)
    return any(name.startswith("flawline.stages.") for name in modules) and not any(
        name.startswith(chores) for name in modules
    )


def _sample() -> None:
    global worked
    while True:
        start = time.perf_counter()
        time.sleep(0.02)
        worked += (time.perf_counter() - start) * _is_work()


if __name__ == "__main__":  # Training's worker processes import this file too.
    threading.Thread(target=_sample, daemon=True).start()
    try:
        main()
    finally:
        with open("work.csv", "a") as log:
            print(" ".join(sys.argv[2:]), worked, sep=",", file=log)
