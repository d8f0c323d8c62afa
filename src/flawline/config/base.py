"""What every settings file shares: frozen typed sections, and errors that name the key."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from ruamel.yaml import YAML, YAMLError

from flawline.support.errors import FlawlineError

MAX_NESTING_DEPTH = 50
Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=32, le=2048)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


S = TypeVar("S", bound=Section)


def read_yaml(path: Path, loader: YAML | None = None) -> Any:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise FlawlineError(f"Cannot read {path}: {error.strerror}") from error
    return parse_yaml(content, path, loader) or {}


def parse_yaml(content: str | bytes, where: object, loader: YAML | None = None) -> Any:
    """`where` names the content's origin in errors."""
    try:
        # pure=True, because Python's recursion limit does not apply to the optional C parser.
        values = (loader or YAML(typ="safe", pure=True)).load(content)
    except (YAMLError, ValueError, TypeError) as error:  # The last two: an invalid date, an unhashable key.
        raise FlawlineError(f"{where} is not valid YAML: {error}") from error
    except RecursionError as error:
        raise FlawlineError(f"{where} is nested more than {MAX_NESTING_DEPTH} levels deep.") from error
    check_nesting(values, where)
    return values


def check_nesting(values: Any, where: object) -> None:
    """Reject parsed values that would exhaust the stack in later code, such as a recursive YAML alias."""
    level = [values]
    for _ in range(MAX_NESTING_DEPTH):
        containers = {id(value): value for value in level if isinstance(value, dict | list)}.values()
        level = [
            child for value in containers for child in (value.values() if isinstance(value, dict) else value)
        ]
        if not level:
            return
    raise FlawlineError(f"{where} is nested more than {MAX_NESTING_DEPTH} levels deep.")


def parse(section: type[S], values: Any, where: object, prefix: str = "") -> S:
    """Validate `values`; `where` is the file to blame and `prefix` the keys that lead to them."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            setting = prefix + ".".join(map(str, fault["loc"]))
            reason = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
            faults.append(f"{setting.rstrip('.')}: {reason}")
        raise FlawlineError(f"{where}: {'; '.join(faults)}") from error
