"""What a model says about one image."""

from dataclasses import dataclass, field

import numpy as np

from flawline.runtime.decision import Places

FINDING_COLUMNS = ["path", "class", "score", "x", "y", "left", "top", "right", "bottom", "area", "page"]


@dataclass(frozen=True)
class Verdict:
    """One head's answer."""

    label: str
    confidence: float
    status: str  # ok, unsure or unreliable
    probabilities: dict[str, float]


@dataclass(frozen=True)
class Finding:
    """A defect that alarms. From a classifier it is a whole window, and neighbouring windows overlap."""

    label: str
    confidence: float
    box: tuple[int, int, int, int]  # left, top, right, bottom, in the pixels of the given image
    point: tuple[int, int]  # x, y of the strongest evidence in the box
    score: float = 0.0  # from 0 to 1, on the scale of the image's score
    area: int = 0  # in the pixels of the given image
    page: int = 1  # from 1, among the inspected pages of a TIFF file


@dataclass(frozen=True)
class Prediction:
    path: str
    status: str  # ok, unsure, unfamiliar or error
    heads: dict[str, Verdict] = field(default_factory=dict)
    note: str = ""  # the reason for a status other than ok
    blank: bool = False  # black or featureless; such an image is also unfamiliar
    findings: list[Finding] = field(default_factory=list)  # strongest first
    # [h, w] in 0..1 over the whole image, coarse. Set by `Model.inspect` alone.
    # With several pages, it is the heatmap of the page that has the first finding.
    heat: np.ndarray | None = field(default=None, repr=False, compare=False)
    score: float | None = None  # from 0 to 1: the evidence of a defect, if the model has a normal class
    # Each head's raw answers, from which several predictions are combined.
    pages: dict[str, list[Places]] = field(default_factory=dict, repr=False, compare=False)
    # Like `heat`, for each page in order.
    heatmaps: list[np.ndarray] = field(default_factory=list, repr=False, compare=False)

    def row(self) -> dict[str, str | float]:
        """The columns of `flawline predict`."""
        row: dict[str, str | float] = {"path": self.path, "status": self.status}
        for name, verdict in self.heads.items():
            row[name] = verdict.label
            row[f"{name}_confidence"] = round(verdict.confidence, 4)
            row[f"{name}_status"] = verdict.status
        if self.score is not None:
            row.setdefault("score", self.score)  # A stored model may have a target of that name.
        return row

    def finding_rows(self) -> list[dict[str, str | float]]:
        """The rows of `flawline predict --findings`."""
        rows = [
            (self.path, each.label, each.score, *each.point, *each.box, each.area, each.page)
            for each in self.findings
        ]
        return [dict(zip(FINDING_COLUMNS, row, strict=True)) for row in rows]

    def __getitem__(self, column: str) -> str | float:
        return self.row()[column]
