"""The few settings that the page writes to params.yaml, and the advice that it gives on them."""

import json
from typing import Any, Literal

import pandas as pd

from flawline.config import edit
from flawline.config.base import Section
from flawline.config.params import PARAMS, load_params, merge, nested, resolve
from flawline.project.detection import detector_settings
from flawline.web.review.catalogue import Catalogue

Key = Literal["image.roi", "image.scale", "image.colour", "decide.false_alarms", "decide.catch"]


class Settings(Section):
    values: dict[Key, Any]


def write(task: str, settings: Settings) -> dict[str, Any]:
    """Returns the values as they were, with which this can be undone."""
    entry = load_params().tasks[task]
    before: dict[str, Any] = {}
    for key, value in settings.values.items():
        section, name = key.split(".")
        before[key] = (entry.get(section) or {}).get(name)
        entry = merge(entry, nested(key, value))
    resolve(task, entry, {})  # Raises before anything is written.
    document = edit.read(PARAMS)
    entries = {str(name): values for name, values in document["tasks"].items()}
    edit.assign(entries[task], {str(key): value for key, value in settings.values.items()})
    edit.write(PARAMS, document)
    return before


def advice(catalogue: Catalogue) -> list[dict[str, Any]]:
    """Settings under which the model would not see what the user has marked. Only the user changes them.

    A few marks cannot show that a coarser scale, or grey, would do for every defect, so neither is proposed.
    """
    image = catalogue.task.image
    marked = [item for item in catalogue.items.values() if item.known.regions and item.edits]
    if image.mode != "detector" or not marked:
        return []
    regions = [json.dumps(item.known.regions) for item in marked]
    proposed, _ = detector_settings(
        pd.DataFrame({"path": [item.file for item in marked], "regions": regions})
    )
    now, needed, found = image.scale * image.side / image.tile, proposed["image.scale"], []
    if needed > now:
        words = f"Your thinnest marks need {needed:.0%} of full resolution, and the model works at {now:.0%}."
        values = {"image.scale": round(needed * image.tile / image.side, 4)}
        found.append({"words": words, "action": f"Use {needed:.0%} (slower)", "values": values})
    if proposed["image.colour"] and image.colour is False:
        words = "Some of your marks show best in colour, and the model works in grey."
        found.append({"words": words, "action": "Use colour", "values": {"image.colour": True}})
    return found
