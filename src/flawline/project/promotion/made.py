"""Two models tried on the same made defects, which need no real defect to spare."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from flawline.live import boxes
from flawline.runtime.decode import decode, probe
from flawline.runtime.geometry import Geometry
from flawline.runtime.model import Model
from flawline.synthesis.drawn import draw_on

DEFECTS = 60
SEED = 20_000  # Fixed, so that asking twice gives one answer.


def found_as(models: Sequence[Model], sound: Sequence[str]) -> list[list[str]]:
    """For each model and each defect, the class that it is found as, or "" if it is missed."""
    found: list[list[str]] = [[] for _ in models]
    for image, box in _damaged(models[-1].spec.geometry, sound):
        for own, model in zip(found, models, strict=True):
            # An alarm somewhere else in the image has not caught this defect.
            there = [each.label for each in model.predict(image)[0].findings if boxes.overlap(each.box, box)]
            own.append(next((name for name in model.spec.severity if name in there), ""))
    return found


def _damaged(geometry: Geometry, sound: Sequence[str]) -> Iterator[tuple[np.ndarray, boxes.Box]]:
    """Raw images with one defect each, and its box.

    It is drawn at working size and carried over to the raw image, which each model then scales in its own way.
    """
    random = np.random.default_rng(SEED)
    for index in np.linspace(0, len(sound) - 1, DEFECTS).round().astype(int):
        colour = geometry.colour or probe(sound[index]).colour  # The other model may want it.
        page = decode(sound[index], colour=colour, black=geometry.black, white=geometry.white)[0]
        raw = np.atleast_3d(np.array(page.image))
        left, top, right, bottom = geometry.kept(*page.size)
        width, height = geometry.working_size(*page.size)
        view = geometry.views(page.image)[0]
        working = view.pixels[:height, :width]  # Without its padding.
        drawn, mask = draw_on(working, random, None if view.inside is None else view.inside[:height, :width])

        kept_size = right - left, bottom - top
        change = np.atleast_3d(cv2.resize(drawn.astype(np.float32) - working, kept_size))
        raw[top:bottom, left:right] = (raw[top:bottom, left:right] + change).round().clip(0, 255)
        x, y, across, down = cv2.boundingRect(cv2.resize(255 * mask.astype(np.uint8), kept_size))
        yield raw, (left + x, top + y, left + x + across, top + y + down)
