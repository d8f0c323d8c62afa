"""MLflow. No other module imports it, and no failure of a tracking server stops training."""

import contextlib
import hashlib
import logging
import os
import re
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from filelock import FileLock, Timeout

from flawline.config.params import flatten
from flawline.support import project_id
from flawline.support.digests import digest
from flawline.support.errors import some
from flawline.support.layout import home

# MLflow's own retries wait four minutes for a server that is down.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")

DATABASE = Path("mlflow.db")
ARTIFACTS = Path("mlruns")
_RUNNING = ARTIFACTS / ".running"  # A lock for each run under way, which a killed process lets go.
CONTENT = "flawline.content"  # A model version's tag; see `content_of`.
_PROJECT = "flawline.project"  # The tag of a registered model, and of a version, that holds the project ID.
_COMMIT = "mlflow.source.git.commit"
_TASK, _NUMBER = "flawline.task", "flawline.number"  # Tags that count a task's trainings.
_LOCATIONS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


class Run:
    def __init__(self, client: Any, run_id: str) -> None:
        self._client, self.id, self._lost = client, run_id, client is None
        self.outcome = "FINISHED"  # Its status, if no error ends it.

    def _send(self, method: str, *values: Any, **options: Any) -> None:
        if not self._lost:
            with self._tolerant():
                getattr(self._client, method)(self.id, *values, **options)

    @contextlib.contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._lost = True
            print(f"Warning: MLflow stopped answering ({type(error).__name__}). The work goes on without it.")

    def params(self, values: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        self._send("log_batch", params=[Param(*pair) for pair in _as_text(values).items()])

    def metrics(self, values: Mapping[str, Any], step: int = 0) -> None:
        self.curves({step: values})

    def curves(self, steps: Mapping[int, Mapping[str, Any]]) -> None:
        """The values at each step, sent together. Nested keys are joined with dots."""
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        points = [
            Metric(_key(key), float(value), now, step)
            for step, values in steps.items()
            for key, value in flatten(values).items()
            if isinstance(value, int | float)
        ]
        self._send("log_batch", metrics=points)

    def epochs(self, name: str, epochs: Sequence[Mapping[str, float]]) -> None:
        """One model's curves. Their names say `training`, lest they be taken for scores on unseen images."""
        for epoch in epochs:
            model = f"{name}-head-{epoch['head']}" if "head" in epoch else name
            values = {}
            for key, value in epoch.items():
                if key.endswith(("loss", "accuracy", "ratio")):
                    figure = key if key.startswith("validation") else f"training_{key}"
                    values[f"{figure}.{model}"] = value
            self.metrics(values, int(epoch["epoch"]))

    def pruned(self, name: str) -> None:
        """Show the run as cut short, under this name. MLflow's nearest status is KILLED."""
        self.outcome = "KILLED"
        self._send("update_run", name=name)

    def attach(self, path: Path, folder: str | None = None) -> None:
        self._send("log_artifacts" if path.is_dir() else "log_artifact", str(path), folder)

    def register(self, model: Path, task: str, channels: int) -> None:
        """Keep the ONNX file as a registered model that `mlflow models serve` can open."""
        if self._lost:
            return
        import mlflow.onnx
        import numpy as np
        import onnx
        from mlflow.models import ModelSignature
        from mlflow.types import Schema, TensorSpec

        image = TensorSpec(np.dtype("uint8"), (-1, -1, -1, channels), "image")
        with tempfile.TemporaryDirectory() as folder, self._tolerant():
            graph = onnx.load(model)
            content = content_of(graph)
            name = claim_model_name(self._client, task)
            newest = self._client.search_model_versions(f"name = '{name}'", 1, ["version_number DESC"])
            if newest and newest[0].tags.get(CONTENT) == content:
                print(f"The model is unchanged: it is version {newest[0].version} of {name} in MLflow.")
                return
            mlflow.onnx.save_model(
                graph,
                f"{folder}/model",
                signature=ModelSignature(Schema([image])),
                pip_requirements=["onnx", "onnxruntime"],
                onnx_execution_providers=["CPUExecutionProvider"],
                save_as_external_data=False,
            )
            self._client.log_artifacts(self.id, f"{folder}/model", "model")
            source = f"{self._client.get_run(self.id).info.artifact_uri}/model"
            tags = {CONTENT: content, _PROJECT: project_id.read_id()}
            self._client.create_model_version(name, source, self.id, tags=tags)

    def end(self, status: str) -> None:
        self._lost = self._client is None  # One more try, so that the run does not stay "running".
        self._send("set_terminated", status)


@contextlib.contextmanager
def start(
    experiment: str, name: str | None, params: Mapping[str, Any], parent: str | None = None
) -> Iterator[Run]:
    """A new run. Under `mlflow run` it is a child of the project's run.

    With no `name`, `params` are a task's settings, and the run is named after what is new in them.
    """
    run = _create(experiment, name, params, parent or os.environ.get("MLFLOW_RUN_ID"))
    lock, status = home() / _RUNNING / (run.id or "untracked"), "FAILED"
    with FileLock(lock) if run.id else contextlib.nullcontext():
        try:
            run.params(params)
            yield run
            status = run.outcome
        finally:
            run.end(status)
    lock.unlink(missing_ok=True)


def awaiting_results(run_id: str) -> Run | None:
    """An earlier training's run, if no report or model has been added to it yet."""
    for uri in _stores():
        with contextlib.suppress(Exception):
            client = _client(uri)
            if client.get_run(run_id).info.status == "FINISHED" and not client.list_artifacts(run_id):
                return Run(client, run_id)
    return None


def git_commit() -> str:
    found = subprocess.run(
        ["git", "rev-parse", "--verify", "-q", "HEAD"], capture_output=True, text=True, check=False
    )
    return found.stdout.strip()


def store() -> str:
    """The address that runs go to."""
    return _stores()[0]


def client() -> Any:
    """MLflow's client for that address."""
    return _client(store())


def open_existing_store() -> Any:
    """A client for queries, which neither creates nor repairs the project's own store. None if that is absent."""
    uri = _get_store_uris()[0]
    return None if uri == _own_store() and not (home() / DATABASE).exists() else _client(uri)


def find_registered_model(client: Any, name: str) -> Any:
    """None if there is none."""
    return client.get_registered_model(name) if client.search_registered_models(f"name = '{name}'") else None


def get_model_name(client: Any, task: str) -> str:
    """The task's name, with the project ID appended if another project on this store has that name."""
    if client.tracking_uri == _own_store():
        return task
    suffixed = f"{task}-{project_id.read_id()}"
    if find_registered_model(client, suffixed):
        return suffixed
    if not (model := find_registered_model(client, task)):
        return task
    if _PROJECT in model.tags:
        return task if model.tags[_PROJECT] == project_id.read_id() else suffixed
    versions = client.search_model_versions(f"name = '{task}'")
    return task if all(is_project_version(client, version) for version in versions) else suffixed


def claim_model_name(client: Any, task: str) -> str:
    """`get_model_name`, with the registered model created and tagged as this project's."""
    if client.tracking_uri != _own_store():
        project_id.create_id(home())
    name, tags = get_model_name(client, task), {_PROJECT: project_id.read_id()}
    if not (model := find_registered_model(client, name)):
        client.create_registered_model(name, tags)
    elif _PROJECT not in model.tags:
        client.set_registered_model_tag(name, _PROJECT, tags[_PROJECT])
    return name


def is_project_version(client: Any, version: Any) -> bool:
    """Versions from releases up to 0.4.1 have no project ID, and are identified by their run's git commit."""
    if client.tracking_uri == _own_store():
        return True
    if _PROJECT in version.tags:
        return version.tags[_PROJECT] == project_id.read_id()
    commit = client.get_run(version.run_id).data.tags.get(_COMMIT, "") if version.run_id else ""
    if not re.fullmatch("[0-9a-f]{40,64}", commit):
        return False
    return not subprocess.run(["git", "cat-file", "-e", commit], capture_output=True, check=False).returncode


def _stores() -> list[str]:
    if (home() / DATABASE).exists():
        with contextlib.suppress(sqlite3.Error):  # Opening the store will say what is wrong with it.
            _follow_move()
    return _get_store_uris()


def _get_store_uris() -> list[str]:
    """The store that MLFLOW_TRACKING_URI names, if any, and then the project's own."""
    own, given = _own_store(), os.environ.get("MLFLOW_TRACKING_URI", "")
    # `mlflow run` sets the variable to the project's own store.
    return [own] if unquote(given) in ("", unquote(own), f"sqlite:///{DATABASE}") else [given, own]


def _own_store() -> str:
    return f"sqlite:///{quote((home() / DATABASE).as_posix(), safe='/: ')}"


def _setting_up() -> FileLock:
    """Two processes that both set up a new database corrupt it."""
    return FileLock(home() / f"{DATABASE}.lock")


def _client(uri: str) -> Any:
    from mlflow import MlflowClient

    logging.getLogger("alembic").setLevel(logging.ERROR)
    with _setting_up():
        return MlflowClient(uri, uri)


def _create(experiment: str, name: str | None, params: Mapping[str, Any], parent: str | None) -> Run:
    """In the first store that takes it."""
    for uri in _stores():
        own = uri == _own_store()
        try:
            client = _client(uri)
            _close_killed_runs(client)
            place = _experiment(client, experiment, str(home() / ARTIFACTS / experiment) if own else None)
            tags = {_COMMIT: git_commit()}
            if parent:
                tags["mlflow.parentRunId"] = parent
                with contextlib.suppress(Exception):  # The UI nests only within one experiment.
                    place = client.get_run(parent).info.experiment_id
            title = name
            if title is None:
                number, earlier = _last_training(client, place, experiment)
                tags |= {_TASK: experiment, _NUMBER: str(number + 1)}
                title = f"{experiment} {number + 1}: {news(_as_text(params), earlier)}"
            return Run(client, client.create_run(place, run_name=title, tags=tags).info.run_id)
        except Exception as error:  # Only its type is shown: its text may hold the address's password.
            fault = type(error).__name__
            if own:
                print(f"Warning: {DATABASE} cannot be used ({fault}). The work goes on without MLflow.")
            else:
                print(
                    f"Warning: the MLflow server cannot be reached, or refuses ({fault}). Using {DATABASE}."
                )
    return Run(None, "")


def _last_training(client: Any, place: str, task: str) -> tuple[int, dict[str, str]]:
    """Its number and its settings."""
    newest = client.search_runs([place], f"tags.`{_TASK}` = '{task}'", max_results=1)
    return (int(newest[0].data.tags[_NUMBER]), newest[0].data.params) if newest else (0, {})


def news(settings: Mapping[str, str], earlier: Mapping[str, str]) -> str:
    """What tells a training from the one before it, in a few words."""
    if not earlier:
        return f"{settings['image.mode']}, {settings['preset']} preset"
    changed = [key for key, value in settings.items() if value != earlier.get(key) and key != "trained_in"]
    words = [f"{key}={settings[key][:24]}" for key in changed if key != "data_hash"]
    if not words:  # Many settings change the data's hash too, so it is news only by itself.
        return "new data" if changed else "same settings"
    return some(words, 3)


def _experiment(client: Any, name: str, location: str | None) -> str:
    with _setting_up():
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            return client.create_experiment(name, location)
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


def _close_killed_runs(client: Any) -> None:
    from mlflow.exceptions import MlflowException

    for lock in (home() / _RUNNING).glob("*"):
        # If the lock is held, its run is still alive. If MLflow does not know the run, it is in another store.
        # Both are left alone.
        with contextlib.suppress(Timeout, MlflowException), FileLock(lock, timeout=0):
            if client.get_run(lock.name).info.status == "RUNNING":
                client.set_terminated(lock.name, "KILLED")
            lock.unlink(missing_ok=True)


def content_of(graph: Any) -> str:
    """The same for two files that differ only in the run that trained them."""
    notes = [re.sub(r'"run_id": ?"\w*"', "", each.value) for each in graph.metadata_props]
    return digest(hashlib.sha256(graph.graph.SerializeToString()).hexdigest(), notes)


def _follow_move() -> None:
    """MLflow stores absolute paths, so a moved project would lose its artifacts and write to the old place.

    Its API can neither store a relative location nor change one, which leaves only its tables.
    """
    here = str(home() / ARTIFACTS)
    with contextlib.closing(sqlite3.connect(home() / DATABASE, timeout=30)) as database, database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'model_versions'").fetchone():
            return
        places = [
            Path(row[0]).parent for row in database.execute("SELECT artifact_location FROM experiments")
        ]
        for old in {
            str(place) for place in places if place.is_absolute() and place.name == ARTIFACTS.name
        } - {here}:
            for table, columns in _LOCATIONS.items():
                for column in columns:
                    database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, here))


def _as_text(params: Mapping[str, Any]) -> dict[str, str]:
    """As MLflow stores them."""
    return {_key(key): str(value)[:6000] for key, value in flatten(params).items()}


def _key(key: str) -> str:
    """Class names are free text, and MLflow's keys are not."""
    letters = [each if each.isalnum() or each in "_-. " else f"_{ord(each):x}" for each in key]
    return "".join(letters).strip(".")[:250]
