"""The limits past which an image is `unfamiliar`, from the task's images and their held-out distances."""

from typing import Any

import numpy as np

from flawline.config.task import Task
from flawline.data.prepared import Prepared, at_most
from flawline.evaluation.heldout import HeldOut
from flawline.evaluation.stress import share_changed
from flawline.models.heldout import AS_TAKEN, BLUR, COMPRESSED, DIM, DIM_LIGHT, STRESS, Record
from flawline.runtime.detail import measure_detail
from flawline.runtime.picture import measure
from flawline.runtime.spec import Usual

# A camera's frames drift together, and `watch` takes a run of unfamiliar ones for a fault. So a detector's
# limit is 15% wider.
DETECTOR_MARGIN = 1.15
MEASURED_IMAGES = 2000
STEADY = 0.05  # A model withstands a condition that changes no more than this share of its verdicts.


def limits(task: Task, data: Prepared, folds: list[Record], held: list[HeldOut]) -> dict[str, Any]:
    """The spec's `unfamiliar` and `usual`."""
    share = task.decide.unfamiliar
    if not share:
        return {}

    def furthest(part: str) -> float:
        return float(np.quantile([each.distance for fold in folds for each in fold[part]], 1 - share))

    # Widen the limit by as much as JPEG compression raises the distance, so that another quality setting is no
    # fault.
    compressed = furthest(STRESS + COMPRESSED) / furthest(STRESS + AS_TAKEN)
    margin = max(compressed, DETECTOR_MARGIN if task.image.mode == "detector" else 1)
    distance = float(np.quantile([each.distance for each in held[0].scored], 1 - share))
    return {"unfamiliar": margin * distance, "usual": _usual(data, held, share)}


def _usual(data: Prepared, held: list[HeldOut], share: float) -> Usual:
    rows = at_most(np.arange(len(data.images)), MEASURED_IMAGES)
    pages = (data.pages(row)[0] for row in rows)
    light, sharpness, step, detail = np.array(
        [(*measure(page), measure_detail(page).lowest) for page in pages]
    ).T
    sizes = {tuple(data.pixels.pages[key][0].size) for key in data.images["digest"]}
    sides = [min(data.geometry.working_size(*size)) for size in sizes]
    ends = [share / 10, 1 - share / 10]  # A few odd images must not widen a range.

    def withstands(condition: str) -> bool:
        return all(share_changed(each, condition) <= STEADY for each in held)

    return Usual(
        light=np.quantile(light, ends).tolist(),
        sharpness=np.quantile(sharpness, ends).tolist(),
        step=np.quantile(step, ends[1]),
        side=(min(sides), max(sides)),
        darker=1 / DIM if withstands(DIM_LIGHT) else 1.5,
        softer=1.6 if withstands(BLUR) else 1.3,
        min_detail=np.quantile(detail, ends[0]),
    )
