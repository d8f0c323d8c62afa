"""A quick start and end for a process that imports large libraries to do one job, as each stage does."""

import atexit
import gc
import os
import sys
from typing import NoReturn


def collect_seldom() -> None:
    """Torch and MLflow make many lasting objects at import, and every search for garbage visits them all."""
    gc.set_threshold(50_000)


def exit_quickly() -> NoReturn:
    """End with status 0, once all files are closed. Python's own exit frees each object, for over a second."""
    atexit._run_exitfuncs()  # Ray, for one, stops its processes here.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
