"""Changing params.yaml while keeping its comments."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from flawline.config.base import read_yaml
from flawline.support import atomic


def _yaml() -> YAML:
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width, yaml.preserve_quotes = 4096, True
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml


def read(path: Path) -> Any:
    return read_yaml(path, _yaml())


def write(path: Path, document: Any) -> None:
    text = io.StringIO()
    _yaml().dump(document, text)
    atomic.write(path, text.getvalue())


def assign(section: Any, values: Mapping[str, Any]) -> None:
    """Set dotted keys in a section of a document."""
    for key, value in values.items():
        *parents, last = key.split(".")
        place = section
        for parent in parents:
            if place.get(parent) is None:
                place[parent] = {}
            place = place[parent]
        place[last] = inline(value)


def inline(value: Any) -> Any:
    """With each list on one line."""
    if isinstance(value, list | tuple):
        items = _yaml().seq(value)
        items.fa.set_flow_style()
        return items
    return {key: inline(item) for key, item in value.items()} if isinstance(value, dict) else value
