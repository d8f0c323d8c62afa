"""Running jobs here, or on a Ray cluster whose machines share the project folder."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from flawline.support.errors import FlawlineError
from flawline.support.process import collect_seldom
from flawline.support.threads import cores

ADDRESS = "FLAWLINE_RAY"
T = TypeVar("T")


def on_ray() -> bool:
    return bool(os.environ.get(ADDRESS))


def each(job: Callable[[T], Any], items: Sequence[T], workers: int = 1) -> None:
    """Jobs leave their results in files, and must be safe to run again: Ray retries one whose worker dies."""
    if on_ray():
        _on_ray(job, items)
    elif workers > 1:
        os.environ["OMP_NUM_THREADS"] = str(max(1, cores() // workers))  # Read by the new processes.
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker) as pool:
            list(pool.map(job, items))
    else:
        for item in items:
            job(item)


def _start_worker() -> None:
    collect_seldom()
    _die_with_parent()


def _die_with_parent() -> None:
    """A worker process would otherwise outlive a `kill -9` of the command."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait, daemon=True).start()


def _on_ray(job: Callable[[T], Any], items: Sequence[T]) -> None:
    try:
        import ray
    except ImportError as error:
        raise FlawlineError(
            f"{ADDRESS} is set, but Ray is not installed. Install Flawline's `ray` extra."
        ) from error
    if not ray.is_initialized():
        ray.init(address=os.environ[ADDRESS], logging_level=logging.ERROR)
    gpus = 1 if ray.cluster_resources().get("GPU") else 0
    remote: Any = ray.remote(_in_project).options(num_gpus=gpus, max_retries=3)
    settings = {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_")}
    shared = ray.put(job)
    try:
        ray.get([remote.remote(os.getcwd(), settings, shared, item) for item in items])
    except FlawlineError as error:  # Ray wraps it, with the worker's traceback in the text.
        raise FlawlineError(str(getattr(error, "cause", error))) from error


def _in_project(root: str, settings: dict[str, str], job: Callable[[T], Any], item: T) -> None:
    os.chdir(root)
    os.environ.update(settings)
    job(item)
