"""Putting decisions into words: for one page, and for several pages or images together."""

from collections.abc import Sequence

from flawline.runtime import heat
from flawline.runtime.decision import Decision, decide
from flawline.runtime.findings import Placement, finding_of, outlines_of
from flawline.runtime.geometry import View, is_blank
from flawline.runtime.reading import Reading
from flawline.runtime.results import Prediction, Verdict
from flawline.runtime.spec import Head, Spec
from flawline.runtime.strangeness import strangeness_of


def of_page(
    spec: Spec, path: str, view: View, reading: Reading, with_heat: bool, page: int = 1
) -> Prediction:
    pages = {head.name: [places] for head, places in zip(spec.heads, reading.places, strict=True)}
    decisions = {head.name: decide(head, pages[head.name]) for head in spec.heads}
    head = spec.defect_head or spec.heads[0]
    decision = decisions[head.name]
    outlines = outlines_of(spec, head, reading, decision)
    placement = Placement.of(spec, view.size)

    warmth = None
    if with_heat:
        support = heat.support_of(head, reading.maps[spec.heads.index(head)], decision.label)
        warmth = heat.over_raw_image(heat.cell_heat(spec, head, support, outlines), spec, view.size)

    blank = is_blank(view.pixels)
    strangeness = strangeness_of(spec, view, reading.distance, blank)
    findings = [finding_of(outline, head, decision, placement, page) for outline in outlines]
    words = _in_words(spec, decisions, strangeness)
    heatmaps = [] if warmth is None else [warmth]
    return Prediction(
        path, blank=blank, findings=findings, heat=warmth, heatmaps=heatmaps, pages=pages, **words
    )


def combined(spec: Spec, path: str, parts: Sequence[Prediction]) -> Prediction:
    if failed := [part for part in parts if part.status == "error"]:
        return Prediction(path, "error", note=failed[0].note)
    heatmaps = [heatmap for part in parts for heatmap in part.heatmaps]
    strange = [part for part in parts if part.status == "unfamiliar"]
    # A specimen's attributes are judged on its familiar images only. A search for defects uses every image, so
    # that none is missed.
    if not spec.defect_head and len(strange) * 2 < len(parts):
        parts, strange = [part for part in parts if part.status != "unfamiliar"], []
    pages = {head.name: [page for part in parts for page in part.pages[head.name]] for head in spec.heads}
    decisions = {head.name: decide(head, pages[head.name]) for head in spec.heads}
    findings = [finding for part in parts for finding in part.findings]
    strongest = max(parts, key=lambda part: part.findings[0].score if part.findings else -1)
    return Prediction(
        path,
        blank=all(part.blank for part in parts),
        findings=sorted(findings, key=lambda finding: -finding.score),
        heat=strongest.heat,
        heatmaps=heatmaps,
        pages=pages,
        **_in_words(spec, decisions, strange[0].note if strange else ""),
    )


def _in_words(spec: Spec, decisions: dict[str, Decision], strangeness: str) -> dict:
    """A prediction's `heads`, `score`, `status` and `note`."""
    verdicts = {head.name: _verdict(spec, head, decisions[head.name]) for head in spec.heads}
    if strangeness:
        status, note = "unfamiliar", strangeness
    elif not spec.reliable:
        status, note = "unsure", "the model was not shown to be reliable"
    else:
        status, note = "unsure" if any(each.status == "unsure" for each in verdicts.values()) else "ok", ""
    score = decisions[spec.defect_head.name].score if spec.defect_head else None
    return {"heads": verdicts, "score": score, "status": status, "note": note}


def _verdict(spec: Spec, head: Head, decision: Decision) -> Verdict:
    label = head.classes[decision.label]
    probabilities = dict(zip(head.classes, decision.probabilities.tolist(), strict=True))
    status = "unsure" if is_unsure(head, decision, spec.unsure) else "ok"
    return Verdict(label, probabilities[label], status if head.reliable else "unreliable", probabilities)


def is_unsure(head: Head, decision: Decision, least_confidence: float) -> bool:
    """A defect that is likelier than not, but too faint to alarm, is unsure too."""
    too_faint = head.classes[decision.label] in head.severity and not decision.alarmed
    return too_faint or bool(decision.probabilities[decision.label] < least_confidence)
