"""What a model makes of each image, in one form whether training held it out or the model is asked now."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from flawline.live import boxes
from flawline.live.snapshots import Found
from flawline.models import heldout
from flawline.models.training.plan import RANDOM
from flawline.runtime.cells import peaks_of
from flawline.runtime.decision import Decision, Places, decide
from flawline.runtime.decode import probe
from flawline.runtime.findings import Placement, finding_of, outlines_of
from flawline.runtime.reading import Reading
from flawline.runtime.results import Finding, Prediction
from flawline.runtime.spec import Head, Spec
from flawline.support import atomic
from flawline.support.errors import FlawlineError
from flawline.support.layout import Files

MOST_FINDINGS = 20
IMPOSSIBLE = -1e3  # As a logit.


class Opinion(NamedTuple):
    labels: dict[str, str]  # By head.
    confidences: dict[str, float]
    score: float | None  # None for a model with no normal class.
    alarm: bool
    findings: list[Found]

    @classmethod
    def of(cls, prediction: Prediction) -> "Opinion":
        return cls(
            {head: verdict.label for head, verdict in prediction.heads.items()},
            {head: verdict.confidence for head, verdict in prediction.heads.items()},
            prediction.score,
            bool(prediction.findings),
            _briefly(prediction.findings),
        )


def evaluated_spec(files: Files) -> Spec | None:
    """That of the newest training, unless the pipeline has not got as far as evaluating it."""
    spec_file, run_file = files.evaluation / "spec.json", files.trained / "run.json"
    if not (spec_file.exists() and run_file.exists() and files.predictions.exists()):
        return None
    spec = Spec.model_validate(atomic.read_json(spec_file))
    return spec if spec.data_hash == atomic.read_json(run_file)["settings"]["data_hash"] else None


def held_out(files: Files, spec: Spec) -> dict[str, Opinion]:
    """By path: the answer of the fold that never saw the image, at the thresholds of the shipped model."""
    by_row = {scored.row: scored for scored in _of_folds(files, heldout.IMAGES)}
    # The table of images may have changed since the training. predictions.csv has the paths as they were then,
    # in the order of the rows.
    paths = pd.read_csv(files.predictions, usecols=["path"], dtype=str, keep_default_na=False)["path"]
    if len(paths) != len(by_row):
        return {}
    pairs = zip(paths.str.removeprefix("'"), sorted(by_row), strict=True)  # See `sheets` for the apostrophe.
    return {path: _opinion(spec, by_row[row], path) for path, row in pairs}


def made_evidence(files: Files, spec: Spec) -> list[float]:
    """A detector's strongest evidence in each held-out image on which training drew a defect."""
    return [
        float(decide(spec.heads[0], each.pages[0]).place_evidence.max())
        for each in _of_folds(files, heldout.MADE)
    ]


def _of_folds(files: Files, part: str) -> Iterator[heldout.Scored]:
    for name in atomic.read_json(files.trained / "run.json")["scored"]:
        if name != RANDOM:
            yield from heldout.load_record(files.trained / f"{name}.parquet").get(part, [])


def _opinion(spec: Spec, scored: heldout.Scored, path: str) -> Opinion:
    decisions = [decide(head, pages) for head, pages in zip(spec.heads, scored.pages, strict=True)]
    labels, confidences = {}, {}
    for head, decision in zip(spec.heads, decisions, strict=True):
        labels[head.name] = head.classes[decision.label]
        confidences[head.name] = float(decision.probabilities[decision.label])
    if not (main := spec.defect_head):
        return Opinion(labels, confidences, None, False, [])
    index, findings = spec.heads.index(main), []
    if decisions[index].alarmed and spec.geometry.mode != "whole":
        with contextlib.suppress(FlawlineError):  # The image may have gone since.
            evidence = scored.support[index].astype(np.float32)
            findings = _findings(spec, main, decisions[index], evidence, probe(path).size)
    return Opinion(labels, confidences, decisions[index].score, decisions[index].alarmed, findings)


def _findings(
    spec: Spec, head: Head, whole: Decision, evidence: np.ndarray, size: tuple[int, int]
) -> list[Found]:
    """Training keeps each cell's evidence of any defect, so all of an image's findings take the image's class."""
    placement = Placement.of(spec, size)
    if spec.geometry.mode == "tiles":  # The tile round the strongest cell.
        row, column = np.unravel_index(evidence.argmax(), evidence.shape)
        side = round(spec.geometry.tile / spec.geometry.scale)
        box = boxes.square_at(*placement.point(row + 0.5, column + 0.5), side, size)
        return [Found(head.classes[whole.label], float(whole.probabilities[whole.label]), box, whole.score)]
    logits = np.full((len(head.classes), *evidence.shape), IMPOSSIBLE, np.float32)  # [K, h, w]
    logits[head.normal_index], logits[whole.label] = 0, evidence
    peaks = peaks_of(evidence)
    places = Places(logits[:, peaks[:, 0], peaks[:, 1]].T, evidence.size)
    decision = decide(head, [places])
    outlines = outlines_of(spec, head, Reading([places], peaks, [logits], 0.0), decision)
    return _briefly([finding_of(outline, head, decision, placement) for outline in outlines])


def _briefly(findings: list[Finding]) -> list[Found]:
    return [Found(each.label, each.confidence, each.box, each.score) for each in findings[:MOST_FINDINGS]]
