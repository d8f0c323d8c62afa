"""What a model file says about itself."""

from flawline.config.base import Section
from flawline.runtime.geometry import Geometry
from flawline.runtime.pieces import Layout

FORMAT = 4
KEY = "flawline"
FORMAT_KEY = "flawline_format"
UNLIMITED = 1e3  # More evidence than any image has. JSON has no infinity.


class Alarm(Section):
    """When evidence of a defect raises an alarm. Evidence is the log-odds of any defect against sound."""

    false_alarms: float | None  # The share of sound images that the threshold was set to let through.
    threshold: float
    # A larger image has more places to go wrong. Past `extent` windows or cells, its evidence is lowered by
    # `slope` times the logarithm of how many times larger it is, which keeps the rate for each image.
    extent: int = 1
    slope: float = 0.0
    most_lowered: float = UNLIMITED  # But never by more than this, which would leave a detector blind.
    strict: bool = False  # Under the threshold the verdict is the normal class, even if a defect is likelier.
    overwhelming: float = 1.0  # The score from which one frame of a video is enough.


class Head(Section):
    name: str
    classes: list[str]
    normal: str | None = None
    severity: list[str] = []  # With a normal class: the other classes, worst first.
    stop_count: int = 1  # The first `stop_count` classes in `severity` stop the belt. Formats 1 to 3 imply 1.
    ordered: bool = False  # The classes are numbers on a scale.
    temperature: float = 1.0  # Logits are divided by this to become calibrated probabilities.
    # A detector's calibrated log-odds of a defect are gain * (evidence - offset).
    gain: float = 1.0
    offset: float = 0.0
    thresholds: dict[str, float] = {}  # From this probability up, a class wins even if not the likeliest.
    alarm: Alarm | None = None  # Without one, every verdict but the normal class alarms.
    reliable: bool = True  # It was shown to be useful on unseen groups.

    @property
    def normal_index(self) -> int | None:
        return self.classes.index(self.normal) if self.normal else None


class Usual(Section):
    """The ranges of `runtime.picture`'s measures in the training images."""

    light: tuple[float, float]
    sharpness: tuple[float, float]
    step: float  # The largest.
    side: tuple[int, int]  # The shorter side of an image, in working pixels.
    # How many times darker or softer than the usual range an image may be. It is more if the stress test showed
    # the model to bear that.
    darker: float
    softer: float
    min_detail: float = 0.0  # Of any quarter of an image, by `runtime.detail`. Formats up to 3 have none.


class Spec(Section):
    task: str
    geometry: Geometry
    heads: list[Head]
    stride: int  # Working pixels to one cell of a class map.
    reach: int = 0  # Working pixels on each side that a detector's cell depends on.
    mirrors: bool = True  # The graph mirrors its input out to whole cells by itself.
    unsure: float = 0.0  # Confidence below which a head is unsure.
    unfamiliar: float | None = None  # Distance above which an image is unfamiliar.
    usual: Usual | None = None  # Formats 1 and 2 have none.
    magnification: tuple[float, float] | None = None  # The range seen in training.
    caveats: list[str] = []
    data_hash: str = ""
    run_id: str = ""
    version: str = ""

    @property
    def defect_head(self) -> Head | None:
        """The head that tells defects from sound surface: the first that has a normal class."""
        return next((head for head in self.heads if head.normal), None)

    @property
    def normal(self) -> str | None:
        return self.defect_head.normal if self.defect_head else None

    @property
    def severity(self) -> list[str]:
        return self.defect_head.severity if self.defect_head else []

    @property
    def alarm(self) -> Alarm | None:
        return self.defect_head.alarm if self.defect_head else None

    @property
    def reliable(self) -> bool:
        """Whether the model's main answer can be acted on: its alarms, or else any of its heads."""
        if self.defect_head:
            return self.defect_head.reliable
        return any(head.reliable for head in self.heads)

    @property
    def layout(self) -> Layout:
        return Layout.of(self.geometry, self.stride, self.reach)

    def metadata(self) -> dict[str, str]:
        return {FORMAT_KEY: str(FORMAT), KEY: self.model_dump_json()}
