"""Settings of borrowing defects, and of the MCC-CycleGAN. The defaults are the `default` preset."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from flawline.config.base import Section, Share


class GeneratorShape(Section):
    width: PositiveInt = 32
    fold: PositiveInt = 4  # Squares of this many pixels a side become channels before the first layer.
    kernel: PositiveInt = 3  # Of the first and last layers.
    levels: NonNegativeInt = 0  # Halvings before the residual blocks; each doubles the width.
    blocks: NonNegativeInt = 2
    norm: bool = False  # Instance norm, whose statistics differ between a crop and a whole tile.
    residual: bool = True  # Predict a change to the input, not a new image.


class DiscriminatorShape(Section):
    width: PositiveInt = 16
    levels: PositiveInt = 3  # Halvings; each doubles the width, up to eight times the first.
    norm: bool = False
    sharpen: NonNegativeFloat = 6.0  # Gain on fine detail, which a short training would overlook.


class Translator(Section):
    steps: PositiveInt | None = 1000  # With `joint`, null goes on as long as the classifier does.
    batch: PositiveInt = 8  # `joint` takes the classifier's batches instead.
    crop: int | None = Field(default=48, ge=16)  # Side of the training crops; null trains on whole tiles.
    generator_steps: PositiveInt = 1  # Algorithm 1's n.
    rate: PositiveFloat = 5e-4
    lead: PositiveFloat = 3.0  # The discriminators' rate, as a multiple of `rate`.
    decay: bool = True  # Lower the rate to zero over the second half of `steps`.
    cycle: NonNegativeFloat = 2.0  # Eq. 5's lambda.
    keep: NonNegativeFloat = 10.0  # Weight of the loss on a change of the defect's contrast.
    paste: bool = True  # Translate cut-out defects and lay them on sound tiles; false translates whole tiles.
    augment: bool = True  # Differentiable augmentation of all that the discriminators see.
    mixed: bool = True  # bfloat16 where the hardware has it.
    compile: bool = False
    pool: PositiveInt = 300  # Pasted or translated images of each class.
    generator: GeneratorShape = GeneratorShape()
    discriminator: DiscriminatorShape = DiscriminatorShape()

    @model_validator(mode="before")
    @classmethod
    def _read_older_name(cls, values: Any) -> Any:
        """Up to release 0.3, `paste` was `restyle`."""
        if not isinstance(values, dict) or "restyle" not in values:
            return values
        others = dict(values)
        return {"paste": others.pop("restyle")} | others


Method = Literal[
    "none",
    "drawn",  # Cracks and spots that need no source. For a detector.
    "pasted",  # The source's defects, laid on sound images. No GAN is trained.
    "translated",  # The same, once a CycleGAN has given them the look of the surface.
    # For classifiers alone:
    "joint",  # The belt paper's Algorithm 1: CycleGAN and classifier train together.
    "blend-real",  # A control: real images are blended with real ones.
    "blend-source",  # A control: they are blended with the source as it is.
]
# As params.yaml, presets and grids have them in a project made by release 0.3 or earlier.
_OLDER_METHODS: dict[str, dict[str, Any]] = {
    "fusion": {"method": "translated"},
    "paste": {"method": "translated", "blend": False},
    "paste-source": {"method": "pasted", "blend": False},
}


class Translate(Section):
    method: Method = "pasted"
    blend: bool = True  # For a classifier: blend every tile by Eq. 7, or put defects on `share` of the sound.
    k: Annotated[float, Field(ge=1, le=1e6)] = 5.0
    share: Share = 0.3
    guard: bool = True
    gan: Translator = Translator()

    @model_validator(mode="before")
    @classmethod
    def _read_older_names(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return values | _OLDER_METHODS.get(str(values.get("method")), {})

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if self.method == "translated" and self.gan.steps is None:
            raise ValueError("the method translated needs a number in gan.steps")
        return self
