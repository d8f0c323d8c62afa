"""A frame as it is kept: its pixels, and what the model found in them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image

from flawline.live import boxes
from flawline.live.boxes import Box
from flawline.runtime.results import Finding

MOST_FINDINGS = 100  # of one picture; a model that sees damage everywhere must not fill the log


class Found(NamedTuple):
    """A finding, in the pixels of the kept picture."""

    label: str
    confidence: float
    box: Box
    score: float


@dataclass(frozen=True)
class Snapshot:
    image: np.ndarray = field(repr=False)
    point: tuple[int, int]  # what the event is about
    scale: float  # what brings the frame to the size of the training images
    task: str | None = None
    findings: Sequence[Found] = ()
    inspected: Box | None = None  # the part that the model saw
    whole: bool = True  # False for a strip across the seam of a line scan


def placed(findings: Sequence[Finding], left: int, top: int) -> list[Found]:
    """The strongest findings of a part of the picture, whose corner is at `left`, `top`."""
    return [
        Found(each.label, round(each.confidence, 4), boxes.shift(each.box, left, top), round(each.score, 6))
        for each in findings[:MOST_FINDINGS]
    ]


def jpeg(image: Image.Image, quality: int = 95) -> bytes:
    """By default good enough to train on."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
