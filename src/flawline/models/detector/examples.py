"""What the detector learns from. All places are in working pixels."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Mark:
    label: int  # Counts the defect classes from 0.
    box: tuple[int, int, int, int]  # Left, top, right, bottom; the last two lie just outside.
    mask: np.ndarray | None = None  # bool [bottom - top, right - left]. None is a loose box.


@dataclass(frozen=True, eq=False)
class Example:
    pixels: Callable[[], np.ndarray]  # uint8 [H, W, C]. It is called for every crop, so it must be quick.
    marks: list[Mark] = field(default_factory=list)
    classes: tuple[int, ...] = ()  # Known to be somewhere in the image, without a place.
    group: str = ""
    vouched: bool = False  # A person has looked at it closely, so no defect went unnoticed.
    inside: Callable[[], np.ndarray | None] = lambda: None  # bool [H, W]: what is inspected, if not all.

    @property
    def sound(self) -> bool:
        return not self.marks and not self.classes
