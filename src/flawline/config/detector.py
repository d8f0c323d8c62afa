"""The detector's settings. The defaults are the recipe for every surface."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from flawline.config.base import Section


class Detector(Section):
    backbone: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    pretrained: bool = True
    narrow: bool = False  # About half the work for each frame. It needs some dozens of marked images.
    frozen: Literal[0, 4, 8, 16] = 0  # The backbone keeps its pretrained weights up to this stride.
    steps: PositiveInt | None = None  # None grows with the number of defective images and their size.
    # Small crops in a step. Every third step has a third as many large ones.
    batch: Annotated[int, Field(ge=2)] = 24
    rate: PositiveFloat = 2e-3  # The backbone's learning rate.
    head_rate: PositiveFloat = 4e-3  # That of the other layers.
    weight_decay: NonNegativeFloat = 0.1
    zoom: Annotated[float, Field(ge=0, le=1)] = 0.3  # Crops are resized by up to exp(zoom), either way.
    light: Annotated[float, Field(ge=0, le=1)] = 0.3  # Likewise their brightness and contrast.
    paste: Annotated[float, Field(ge=0, le=1)] = 0.35  # The share of masked defects moved onto another image.
