"""The production model: `models/<task>/in-use.onnx`, shared through DVC and mirrored to MLflow's aliases.

`dvc repro` replaces model.onnx with whatever it trained last, so that file cannot be the one that a line runs.
"""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal

import onnx
import pandas as pd
from google.protobuf.message import DecodeError

from flawline.config.base import Section, parse
from flawline.data.dvc_files import read_tracked_content, track_files
from flawline.project import experiments
from flawline.project.migrate import unignore_model_pointers
from flawline.project.opinions import evaluated_spec, held_out
from flawline.project.promotion.comparison import Comparison, Rival, compare
from flawline.runtime.model import Model
from flawline.stages.registry import IN_USE, PREVIOUS, Registry
from flawline.stages.tracking import content_of
from flawline.support import atomic
from flawline.support.errors import FlawlineError
from flawline.support.layout import Files


class PromotionState(Section):
    """promotion.json. Models are identified by content hash."""

    format: Literal[1] = 1
    rejected: list[str] = []  # The models that the user rolled back from.
    # `Rival.answers` of the production and previous models. The next training deletes their source.
    answers: dict[str, dict[str, Any]] = {}


class Promotion:
    def __init__(self, task: str) -> None:
        self._files, self._registry = Files(task), Registry(task)

    def status(self) -> dict[str, Any]:
        """The production, previous and newest versions; None where there is none. Writes nothing.

        A version is MLflow's number or, for a model that MLflow does not have, the start of its content hash.
        """
        files = self._files
        if any(pointer.parent == files.in_use.parent for pointer in experiments.find_reset_pointers()):
            raise FlawlineError(
                f"`dvc exp apply` has reset {files.in_use}. Run `dvc repro stamp` to restore it."
            )
        read_tracked_content(files.in_use)  # Raises in a clone that has not pulled it.
        paths = {"in_use": files.in_use, "previous": files.previous, "newest": files.model}
        hashes = {role: _hash_model(path) for role, path in paths.items() if path.exists()}
        numbers: dict[str, int | None] = {}
        with suppress(FlawlineError):
            is_legacy = files.in_use.exists() and not files.promotion_state.exists()
            if is_legacy and (previous := self._registry.get_legacy_alias(PREVIOUS)):
                hashes["previous"] = previous.content_hash
            numbers = {value: self._registry.find_number(value) for value in hashes.values()}
        return dict.fromkeys(paths) | {
            role: numbers.get(value) or value[:8] for role, value in hashes.items()
        }

    def sync_production_model(self) -> None:
        """Record what changed outside Flawline: a file that was copied into place, or a moved MLflow alias."""
        files = self._files
        experiments.recover_from_apply()
        tracked, _, _ = map(read_tracked_content, (files.in_use, files.previous, files.promotion_state))
        if not files.promotion_state.exists() and (files.in_use.exists() or files.model.exists()):
            self._migrate_from_registry()
        if not files.in_use.exists():
            return
        if tracked is None:
            self._write({}, self._read_state())
        elif tracked != files.in_use.read_bytes():
            self._write({files.previous: tracked}, self._read_state())
        try:
            moved = self._registry.find_moved_alias()
        except FlawlineError:  # An unreachable server must not prevent a rollback.
            return
        if moved:
            self._replace_production_model(self._registry.fetch_model(moved), self._read_state())
            print(f"{files.in_use} is now version {moved.number}, which MLflow's alias {IN_USE} names.")

    def newest(self) -> Model:
        if not self._files.model.exists():
            raise FlawlineError(f"There is no {self._files.model} yet. Run `dvc repro`.")
        return Model(self._files.model)

    def compare(self, unlabelled: Sequence[str] = ()) -> Comparison:
        """The newest model against the one in use. `unlabelled` are more pictures that trained neither."""
        self.sync_production_model()
        new, state = self.newest(), self._read_state()
        answers = self._answers(new)
        if answers is None:
            raise FlawlineError(
                f"The pipeline stopped before it had replaced {self._files.model}. Run it again."
            )
        old = Rival(Model(self._files.in_use), state.answers.get(_hash_model(self._files.in_use)))
        comparison = compare(
            old, Rival(new, answers), pd.read_parquet(self._files.labelled_images), unlabelled
        )
        if _hash_model(self._files.model) in state.rejected:
            comparison.objections.append("You went back from this model before.")
        return comparison

    def promote(self, compared: str) -> None:
        """Put the newest model in use. `compared` is its `spec.version`, lest a later training slip in."""
        self.sync_production_model()
        content = self._files.model.read_bytes()
        model, state = self.newest(), self._read_state()
        if model.spec.version != compared or content != self._files.model.read_bytes():
            raise FlawlineError(f"{self._files.model} has changed since it was compared. Compare it again.")
        if answers := self._answers(model):
            state = state.model_copy(update={"answers": state.answers | {_hash_model(content): answers}})
        self._replace_production_model(content, state)

    def go_back(self) -> None:
        """To the model that was in use before this one."""
        self.sync_production_model()
        if not (self._files.in_use.exists() and self._files.previous.exists()):
            raise FlawlineError("No other model has been in use, so there is none to go back to.")
        state = self._read_state()
        rejected = sorted({*state.rejected, _hash_model(self._files.in_use)})
        self._replace_production_model(
            self._files.previous.read_bytes(), state.model_copy(update={"rejected": rejected})
        )

    def _replace_production_model(self, content: bytes, state: PromotionState) -> None:
        files, models = self._files, {self._files.in_use: content}
        if files.in_use.exists() and _hash_model(files.in_use) != _hash_model(content):
            models[files.previous] = files.in_use.read_bytes()
        self._write(models, state)
        try:
            self._registry.publish_aliases(files.in_use, files.previous)
        except FlawlineError as error:
            print(f"Warning: {error} Its alias {IN_USE} is out of date until the next `flawline promote`.")

    def _write(self, models: dict[Path, bytes], state: PromotionState) -> None:
        """Write `models` and `state`, and track them. No file is replaced until all are written."""
        files = self._files
        current = {path: path for path in (files.in_use, files.previous) if path.exists()} | models
        hashes = set(map(_hash_model, current.values()))
        answers = {key: value for key, value in state.answers.items() if key in hashes}
        state_json = state.model_copy(update={"answers": answers}).model_dump_json().encode()
        with ExitStack() as stack:
            for path, content in (models | {files.promotion_state: state_json}).items():
                stack.enter_context(atomic.replacing(path)).write_bytes(content)
        unignore_model_pointers()
        track_files([*current, files.promotion_state])
        experiments.protect_production_models()

    def _read_state(self) -> PromotionState:
        path = self._files.promotion_state
        try:
            return parse(PromotionState, atomic.read_json(path) if path.exists() else {}, path)
        except ValueError as error:
            raise FlawlineError(
                f"{path} is damaged. Restore it with `dvc checkout --force {path}`."
            ) from error

    def _migrate_from_registry(self) -> None:
        """Up to release 0.4.1, only MLflow held the previous model and the fields of `PromotionState`."""
        files, registry = self._files, self._registry
        models = {
            path: registry.fetch_model(version)
            for path, alias in ((files.in_use, IN_USE), (files.previous, PREVIOUS))
            if not path.exists() and (version := registry.get_legacy_alias(alias))
        }
        if files.in_use.exists() or files.in_use in models:
            hashes = set(map(_hash_model, ({files.in_use: files.in_use} | models).values()))
            rejected, answers = registry.read_legacy_state(hashes)
            self._write(models, PromotionState(rejected=rejected, answers=answers))

    def _answers(self, model: Model) -> dict[str, Any] | None:
        """`Rival.answers`, if the pipeline's results are those of this model."""
        spec = evaluated_spec(self._files)
        if not spec or (spec.data_hash, spec.heads) != (model.spec.data_hash, model.spec.heads):
            return None
        if not self._files.labelled_images.exists():
            return None
        opinions, answers = held_out(self._files, spec), dict[str, Any]()
        images = pd.read_parquet(self._files.labelled_images, columns=["path", "digest"])
        for path, digest in images.to_numpy():
            opinion = opinions.get(path)
            answers[digest] = {"labels": opinion.labels, "alarm": opinion.alarm} if opinion else None
        return answers


def _hash_model(model: Path | bytes) -> str:
    try:
        return content_of(onnx.load(model) if isinstance(model, Path) else onnx.load_from_string(model))
    except DecodeError as error:
        name = model if isinstance(model, Path) else "A stored model"
        raise FlawlineError(f"{name} is not a valid ONNX file.") from error
