"""How a classifier's training images are varied."""

from pydantic import NonNegativeFloat, PositiveFloat

from flawline.config.base import Section, Share


class Augment(Section):
    share: Share = 1.0
    turn: bool = True
    rotate: NonNegativeFloat = 0.0
    zoom: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    shift: Share = 0.0
    light: NonNegativeFloat = 0.25
    hue: Share = 0.0
    camera: Share = 0.0
    steady: NonNegativeFloat = 0.0
