"""Which of a model's classes alarm, and from what confidence."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from flawline.live.settings import Levels
from flawline.runtime.results import Finding
from flawline.support.errors import FlawlineError, some

if TYPE_CHECKING:
    from flawline.runtime.spec import Head, Spec

# For models that carry no threshold of their own.
FIXED_STOP = 0.8
FIXED_OVERWHELMING = 0.9


def gives_places(spec: "Spec") -> bool:
    """Whether the model says where a defect is, and not only what the whole picture shows."""
    return spec.geometry.mode != "whole"


def main_head(spec: "Spec") -> "Head":
    """The head whose classes an operator chooses from."""
    return spec.defect_head or spec.heads[0]


def class_key(spec: "Spec", head: str, label: str) -> str:
    """The name of a class in the settings and in events."""
    return label if head == _heads(spec)[0].name else f"{head}:{label}"


def is_overwhelming(spec: "Spec", finding: Finding) -> bool:
    """Whether this finding in a single frame is enough for a warning."""
    if spec.alarm and gives_places(spec):
        return finding.score >= spec.alarm.overwhelming
    return finding.confidence >= FIXED_OVERWHELMING


def default_levels(spec: "Spec") -> dict[str, Levels]:
    """Every defect class warns, and each head's first `stop_count` stop the belt. Most severe class first."""
    # A model with a threshold of its own gives only the findings that are over it.
    least = 0.0 if spec.alarm and gives_places(spec) else FIXED_STOP
    levels = {}
    for head in _heads(spec):
        # A `whole` model names one class for the picture, which may hide a worse defect. So with such a model
        # every class of damage stops the belt.
        stopping = head.severity[: head.stop_count] if gives_places(spec) else head.severity
        for label in head.severity:
            levels[class_key(spec, head.name, label)] = Levels(stop=least if label in stopping else None)
    return levels


def get_stop_classes(spec: "Spec") -> list[str]:
    """The keys of the classes that stop the belt by default."""
    return [key for key, levels in default_levels(spec).items() if levels.stop is not None]


def resolve_levels(spec: "Spec", given: Mapping[str, Levels]) -> dict[str, Levels]:
    """The user's levels over the defaults, for each class that can alarm. Worst class first."""
    levels = default_levels(spec)
    if gives_places(spec):
        known = list(levels)
    else:
        known = [class_key(spec, head.name, label) for head in spec.heads for label in head.classes]
    if unknown := [label for label in given if label not in known]:
        raise FlawlineError(f"alarms: this model cannot alarm on {some(unknown)}, only on {some(known)}")
    for label, chosen in given.items():
        levels[label] = levels.get(label, Levels()).model_copy(update=chosen.model_dump(exclude_unset=True))
    return {label: each for label, each in levels.items() if each.warn is not None or each.stop is not None}


def levels_reached(levels: Mapping[str, Levels], label: str, confidence: float) -> set[str]:
    """The levels, `warn` and `stop`, that a finding of this class and confidence reaches."""
    return {level for level, least in levels.get(label) or () if least is not None and confidence >= least}


def in_words(levels: Levels) -> str:
    if levels.stop == 0:
        return "stop for every finding"
    steps = [(level, least) for level, least in levels if least is not None]
    return ", ".join(
        f"{level} from {least:g}" if least else f"{level} for every finding" for level, least in steps
    )


def unreliable_heads(spec: "Spec", levels: Mapping[str, Levels]) -> list[str]:
    """The heads that alarms depend on, but that failed their test on unseen groups."""
    names = []
    for head in _heads(spec):
        alarms = any(class_key(spec, head.name, label) in levels for label in head.classes)
        if alarms and not head.reliable:
            names.append(head.name)
    return names


def _heads(spec: "Spec") -> list["Head"]:
    """Placed findings come from one head alone."""
    return [main_head(spec)] if gives_places(spec) else spec.heads
