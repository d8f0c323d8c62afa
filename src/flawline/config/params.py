"""params.yaml, laid over a preset, as typed tasks."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from flawline.config.base import Section, parse, read_yaml
from flawline.config.task import Task
from flawline.support.errors import FlawlineError, some

PARAMS = Path("params.yaml")
PRESETS = Path("pipeline/presets")


class SampleSize(Section):
    seed: NonNegativeInt = 0
    scenes: PositiveInt = 30
    strips: PositiveInt = 24
    specimens: PositiveInt = 48


class Params(Section):
    format: Literal[1]
    samples: dict[Literal["sample"], SampleSize] = {}
    tasks: dict[str, dict[str, Any]]


class Preset(Section):
    """Values for every task, then by what the task is."""

    all: dict[str, Any] = {}
    tiles: dict[str, Any] = {}
    whole: dict[str, Any] = {}
    texture: dict[str, Any] = {}
    detector: dict[str, Any] = {}


def load_params() -> Params:
    if not PARAMS.exists():
        raise FlawlineError(
            "There is no params.yaml here. Go to a project, or make one with `flawline init`."
        )
    return parse(Params, read_yaml(PARAMS), PARAMS)


def load_task(name: str, overrides: Mapping[str, Any] | None = None) -> Task:
    """`overrides` has dotted keys, such as `train.batch`."""
    tasks = load_params().tasks
    if name not in tasks:
        raise FlawlineError(f"params.yaml has no task {name!r}. It has: {some(tasks)}.")
    return resolve(name, tasks[name], overrides or {})


def resolve(name: str, values: dict[str, Any], overrides: Mapping[str, Any], presets: Path = PRESETS) -> Task:
    check_name(name)
    given = merge({"name": name}, values, keep_null=False)
    for key, value in overrides.items():
        given = merge(given, nested(key, value))
    first = parse(Task, given, PARAMS, f"tasks.{name}.")
    file = presets / f"{first.preset}.yaml"
    if not file.exists():
        known = some(sorted(path.stem for path in presets.glob("*.yaml")))
        raise FlawlineError(f"There is no preset {first.preset!r}. The presets are: {known}.")
    preset = parse(Preset, read_yaml(file), file)
    mode = first.image.mode
    # The paper's presets have no detector. They set its mode to `tiles`, so such a task trains a classifier.
    if mode == "detector" and preset.detector.get("image", {}).get("mode") == "tiles":
        mode, given = "tiles", merge(given, nested("image.mode", "tiles"))
    layers = merge(preset.all, getattr(preset, mode))
    if first.image.mode == "whole" and first.image.texture:
        layers = merge(layers, preset.texture)
    return parse(Task, merge(layers, given), file)


def check_name(name: str) -> None:
    # The name becomes a folder and a word in each stage's command.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", name):
        raise FlawlineError(f"The task name {name!r} may hold only letters, digits, _ and -.")


def nested(key: str, value: Any) -> dict[str, Any]:
    head, _, rest = key.partition(".")
    return {head: nested(rest, value) if rest else value}


def merge(base: Mapping[str, Any], over: Mapping[str, Any], keep_null: bool = True) -> dict[str, Any]:
    """In params.yaml a null means "as the preset has it"; elsewhere it is a value."""
    merged = dict(base)
    for key, value in over.items():
        if isinstance(value, Mapping):
            below = merged.get(key)
            merged[key] = merge(below if isinstance(below, Mapping) else {}, value, keep_null)
        elif value is not None or keep_null:
            merged[key] = value
    return merged


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat
