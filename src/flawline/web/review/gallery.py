"""Which pictures are most worth a look."""

from collections import Counter
from typing import Any, NamedTuple

from flawline.config.base import Section
from flawline.evaluation.summary import SURE
from flawline.web.review.catalogue import Catalogue, Item, corrections_of
from flawline.web.review.opinions import Opinions

# Most urgent first. A picture is sorted by the first that holds for it.
VIEWS = {
    "missed": "Missed defects",
    "false": "False alarms",
    "doubtful": "Doubtful labels",
    "waiting": "Corrections to finish",
    "unplaced": "Not yet marked",
    "line": "From the line",
    "unlabelled": "No label",
    "oddest": "Oddest",
    "edited": "Edited",
    "left": "Left out",
}
_RANKS = {view: rank for rank, view in enumerate(VIEWS)}


class Filter(Section):
    view: str = ""
    label: str = ""  # "<head>=<class>"
    group: str = ""
    name: str = ""  # Any part of it.


class Standing(NamedTuple):
    views: list[str]  # In the order of VIEWS.
    oddness: float  # The score or, with no normal class, the model's doubt.


def standing_of(item: Item, catalogue: Catalogue, opinions: Opinions) -> Standing:
    if item.known.left_out:
        return Standing(["left"], 0.0)
    opinion, known = opinions.of(item), item.known
    classes = {head: catalogue.classes_of(item, head) for head in catalogue.heads}
    labelled, main = any(classes.values()), classes[catalogue.main]
    sound = main == {catalogue.normal}
    damaged = bool(catalogue.normal and main) and not sound
    said = opinion.labels if opinion else {}
    contradicted = [head for head, name in said.items() if classes.get(head) and name not in classes[head]]
    # A classifier takes a tile of a corrected frame, and not the frame.
    taken = labelled or any(each.name in catalogue.corrected for each in corrections_of(item))
    holds = {
        "missed": opinion and damaged and not opinion.alarm,
        "false": opinion and sound and opinion.alarm and said,
        "doubtful": opinion and any(opinion.confidences[head] >= SURE for head in contradicted),
        "waiting": corrections_of(item) and not taken,
        "unplaced": damaged and catalogue.task.image.mode == "detector" and not known.regions,
        "line": item.shots,
        "unlabelled": not labelled,
        "oddest": said and labelled and not damaged,
        "edited": item.edits,
    }
    oddness = 0.0
    if opinion:
        oddness = 1 - min(opinion.confidences.values()) if opinion.score is None else opinion.score
    return Standing([view for view, true in holds.items() if true], oddness)


def listing(wanted: Filter, catalogue: Catalogue, opinions: Opinions) -> dict[str, Any]:
    """The ids of the pictures to show, in order, and how many each view would have."""
    head, _, label = wanted.label.partition("=")
    counts, shown = Counter[str](), []
    for item in catalogue.items.values():
        if wanted.group not in ("", item.row["group"]) or wanted.name.casefold() not in item.name.casefold():
            continue
        if head in catalogue.heads and label not in catalogue.classes_of(item, head):
            continue
        standing = standing_of(item, catalogue, opinions)
        counts.update(["", *standing.views])
        if wanted.view in ("", *standing.views):
            shown.append((_place(item, standing, wanted.view, opinions.trained_at), item.id))
    views = [{"view": view, "title": title, "count": counts[view]} for view, title in VIEWS.items()]
    return {
        "ids": [number for _, number in sorted(shown, key=lambda pair: pair[0])],
        "views": [{"view": "", "title": "All", "count": counts[""]}, *views],
    }


def _place(item: Item, standing: Standing, view: str, trained_at: float) -> tuple[bool, int, float]:
    """What the user has already dealt with since the last training goes last."""
    if view == "edited":
        return False, 0, -item.edits[-1].time.timestamp()
    reason = view or next(iter(standing.views), "edited")
    seen = item.reviewed(since=trained_at) or item.known.left_out
    return seen, _RANKS[reason], standing.oddness if reason == "missed" else -standing.oddness
