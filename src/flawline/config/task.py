"""The settings of one task. docs/parameters.md describes each."""

import contextlib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from flawline.config.augment import Augment
from flawline.config.base import Section, Share, Side
from flawline.config.data import Data, Image
from flawline.config.detector import Detector
from flawline.config.translator import Translate


class Clean(Section):
    drop: list[str] = []


class Labels(Section):
    known: dict[str, list[str]] = {}
    map: dict[str, str] = {}
    normal: str | None = None
    severity: list[str] = []
    warn_only: list[str] | None = None  # None stands for the classes in `severity`, except the first.
    ordered: list[str] = []


class Split(Section):
    folds: Annotated[int, Field(ge=2, le=100)] = 5
    holdout: bool = False
    by: Literal["group", "random"] = "group"
    find_groups: bool = True
    compare_random: bool = True
    seed: NonNegativeInt = 0


class Source(Section):
    paths: list[Path] = []
    map: dict[str, str] = {}
    drop: list[str] = []


class Network(Section):
    backbone: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    pretrained: bool = True
    stride: Literal[4, 8, 16, 32] = 16
    head: Literal["statistics", "mlp", "linear", "critic"] = "statistics"
    finest: Literal[4, 8, 16, 32] = 16
    peaks: bool = True
    log: bool = True
    frozen: Literal[0, 2, 4, 8, 16, 32] = 4
    sharpness: NonNegativeFloat = 1.0
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    separate: bool = False

    @model_validator(mode="after")
    def _can_be_separate(self) -> Self:
        if self.separate and self.head == "statistics":
            raise ValueError("separate needs a head other than statistics, whose backbone is never trained")
        if self.finest > self.stride and self.head == "statistics":
            raise ValueError("finest cannot be above stride")
        return self


class Train(Section):
    epochs: PositiveInt = 20
    epoch_images: tuple[PositiveInt, PositiveInt] | None = (2000, 8000)
    batch: Annotated[int, Field(ge=2)] = 64
    copies: PositiveInt = 6
    view: Side | None = None
    optimiser: Literal["adamw", "adam", "adagrad", "sgd"] = "adam"
    rate: PositiveFloat = 2e-4
    head_rate: PositiveFloat = 3.0
    decay: bool = True
    weight_decay: NonNegativeFloat = 0.2
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.1
    class_balance: Share = 0.7
    group_balance: Share = 0.5
    stop_loss: PositiveFloat | None = None
    seed: NonNegativeInt = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    mixed: bool = True
    compile: bool = False
    network: Network = Network()
    augment: Augment = Augment()
    detector: Detector = Detector()


class Decide(Section):
    false_alarms: Annotated[float, Field(gt=0, le=0.5)] | None = 0.01
    catch: dict[str, Annotated[float, Field(gt=0, le=1)]] = {}
    unsure: Share = 0.6
    unfamiliar: Annotated[float, Field(ge=0, le=0.5)] = 0.05


class Task(Section):
    name: str
    preset: str = "default"
    tuned: bool = False
    weights: Path | None = None
    data: Data
    image: Image = Image()
    clean: Clean = Clean()
    labels: Labels = Labels()
    split: Split = Split()
    source: Source = Source()
    translate: Translate = Translate()
    train: Train = Train()
    decide: Decide = Decide()

    @model_validator(mode="before")
    @classmethod
    def _for_the_detector(cls, values: Any) -> Any:
        """`train.batch` and `train.rate` hold for a detector too where they are given. Its defaults differ."""
        with contextlib.suppress(KeyError, TypeError):  # A malformed section gets its own error later.
            if values["image"]["mode"] == "detector":
                train = {"detector": {}, **values["train"]}
                given = {key: train[key] for key in ("batch", "rate") if key in train}
                return values | {"train": train | {"detector": given | train["detector"]}}
        return values

    @property
    def method(self) -> str:
        """Where made defects come from. With no source to borrow from, a detector draws its own."""
        method = self.translate.method
        if self.source.paths or method in ("none", "drawn", "blend-real"):
            return method
        return "drawn" if self.image.mode == "detector" else "none"

    @property
    def guarded(self) -> bool:
        """Whether borrowing must prove itself on validation groups. A detector has too few marks to spare."""
        return self.translate.guard and self.method != "none" and self.image.mode != "detector"

    @property
    def validates(self) -> bool:
        """Whether a choice is made from data, so that each fold must set validation groups aside."""
        # A threshold needs validation images. A frozen-backbone classifier trains in seconds, so it keeps them
        # all and a second model is trained for the threshold.
        quick = self.train.network.head == "statistics" and self.method == "none"
        for_budget = self.budgeted and self.image.mode == "tiles" and not quick
        return self.guarded or self.train.stop_loss is not None or bool(self.decide.catch) or for_budget

    @property
    def budgeted(self) -> bool:
        """Whether the threshold is set from a share of false alarms."""
        return self.image.mode != "whole" and self.decide.false_alarms is not None
