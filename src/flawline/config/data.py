"""Where a task's images are, and which of their pixels the model sees."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from flawline.config.base import Section, Share, Side

Mode = Literal["whole", "tiles", "detector"]
Scale = Annotated[float, Field(ge=0.02, le=8)]


class Data(Section):
    path: Path
    images: Path | None = None
    targets: list[str] = []
    group: str | None = None
    fold: str | None = None
    magnification: str | None = None
    good: bool = False
    sound_folders: list[str] = []
    unlabelled: bool = False

    @property
    def open_ended(self) -> bool:
        """Whether the task began with no defects, so that its classes are still to come."""
        return self.good or self.unlabelled


class Image(Section):
    mode: Mode = "whole"
    tile: Annotated[int, Field(ge=32)] = 256
    side: Side = 256
    scale: Scale = 1.0
    texture: bool = False
    square: bool = False
    colour: bool | None = None
    roi: tuple[int, int, int, int] | Path | None = None
    crop: tuple[Share, Share, Share, Share] = (0, 0, 0, 0)

    @field_validator("crop")
    @classmethod
    def _leaves_something(cls, crop: tuple[float, ...]) -> tuple[float, ...]:
        if max(crop[0] + crop[2], crop[1] + crop[3]) > 0.9:
            raise ValueError("cuts away more than 90% of a side")
        return crop
