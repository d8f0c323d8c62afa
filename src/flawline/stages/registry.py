"""A task's models in MLflow's registry. Unlike tracking, nothing here may fail quietly."""

import functools
import json
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar

import onnx

from flawline.runtime.model import Model
from flawline.stages import tracking
from flawline.support.errors import FlawlineError

IN_USE, PREVIOUS = "in-use", "previous"  # Aliases of the task's registered model.
_PUBLISHED = "flawline.published_in_use"  # Its tag: the version to which Flawline last set IN_USE.
_LEGACY_REJECTED, _LEGACY_ANSWERS = "flawline.turned_down", "held-out.json"

P = ParamSpec("P")
T = TypeVar("T")


class Version(NamedTuple):
    number: int
    run_id: str
    tags: dict[str, str]

    @classmethod
    def of(cls, found: Any) -> "Version":
        return cls(int(found.version), found.run_id, dict(found.tags))

    @property
    def content_hash(self) -> str:
        return self.tags.get(tracking.CONTENT, "")


def _or_error(call: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(call)
    def guarded(*values: P.args, **options: P.kwargs) -> T:
        try:
            return call(*values, **options)
        except FlawlineError:
            raise
        except Exception as error:  # Only its type is shown: its text may hold the address's password.
            raise FlawlineError(
                f"MLflow's model registry cannot be used ({type(error).__name__})."
            ) from error

    return guarded


class Registry:
    """Only `publish_aliases` changes the store. No other method creates or repairs it."""

    def __init__(self, task: str) -> None:
        self._task = task

    @_or_error
    def find_number(self, content_hash: str) -> int | None:
        version = self._find_version(content_hash)
        return version.number if version else None

    @_or_error
    def find_moved_alias(self) -> Version | None:
        """The version that `IN_USE` names, if a user has moved that alias since `publish_aliases`."""
        model = self._get_project_model()
        if not model or _PUBLISHED not in model.tags:
            return None
        version = self._get_alias(model, IN_USE)
        return version if version and str(version.number) != model.tags[_PUBLISHED] else None

    @_or_error
    def publish_aliases(self, production: Path, previous: Path) -> None:
        """Point both aliases at these files. A file is registered if it has no version, as in a fresh clone."""
        self._client = tracking.client()
        files = {PREVIOUS: previous, IN_USE: production}
        numbers = {alias: str(self._register(file).number) for alias, file in files.items() if file.exists()}
        name = tracking.claim_model_name(self._client, self._task)
        for alias, number in numbers.items():
            self._client.set_registered_model_alias(name, alias, number)
        self._client.set_registered_model_tag(name, _PUBLISHED, numbers[IN_USE])

    @_or_error
    def fetch_model(self, version: Version) -> bytes:
        return self._download(version, "model/model.onnx")

    @_or_error
    def get_legacy_alias(self, alias: str) -> Version | None:
        """Up to release 0.4.1, every project on a server used the registered model named after the task."""
        model = self._client and tracking.find_registered_model(self._client, self._task)
        return self._get_alias(model, alias) if model else None

    @_or_error
    def read_legacy_state(self, content_hashes: Collection[str]) -> tuple[list[str], dict[str, Any]]:
        """The rejected models, and these models' out-of-fold answers, as releases up to 0.4.1 stored them."""
        rejected, answers = set[str](), dict[str, Any]()
        for version in self._search_versions(self._task) if self._client else []:
            if version.tags.get(_LEGACY_REJECTED) == "yes":
                rejected.add(version.content_hash)
            if version.content_hash in content_hashes:
                artifacts = tracking.client().list_artifacts(version.run_id)
                if _LEGACY_ANSWERS in [artifact.path for artifact in artifacts]:
                    answers[version.content_hash] = json.loads(self._download(version, _LEGACY_ANSWERS))
        return sorted(rejected), answers

    @functools.cached_property
    def _client(self) -> Any:
        return tracking.open_existing_store()

    def _get_project_model(self) -> Any:
        if not self._client:
            return None
        return tracking.find_registered_model(self._client, tracking.get_model_name(self._client, self._task))

    def _get_alias(self, model: Any, alias: str) -> Version | None:
        """None also if the alias names another project's model."""
        if alias not in model.aliases:
            return None
        version = self._client.get_model_version(model.name, model.aliases[alias])
        return Version.of(version) if tracking.is_project_version(self._client, version) else None

    def _search_versions(self, name: str, condition: str = "") -> list[Version]:
        versions = self._client.search_model_versions(
            f"name = '{name}'{condition}", order_by=["version_number DESC"]
        )
        return list(map(Version.of, versions))

    def _find_version(self, content_hash: str) -> Version | None:
        """There are several if training came back to an earlier model. Prefers one with an alias, then the newest."""
        if not (model := self._get_project_model()):
            return None
        versions = self._search_versions(model.name, f" AND tags.`{tracking.CONTENT}` = '{content_hash}'")
        aliased = set(map(int, model.aliases.values()))
        return max(versions, key=lambda version: (version.number in aliased, version.number), default=None)

    def _register(self, file: Path) -> Version:
        content_hash = tracking.content_of(onnx.load(file))
        if not self._find_version(content_hash):
            spec = Model(file).spec
            with tracking.start(
                self._task, f"{self._task}: model {spec.version}, trained elsewhere", {}
            ) as log:
                log.register(file, self._task, spec.geometry.channels)
        if not (version := self._find_version(content_hash)):
            raise FlawlineError(f"MLflow did not take {file}.")
        return version

    def _download(self, version: Version, artifact: str) -> bytes:
        with tempfile.TemporaryDirectory() as directory:
            # `tracking.client` repairs the artifact paths of a moved project.
            return Path(
                tracking.client().download_artifacts(version.run_id, artifact, directory)
            ).read_bytes()
