"""What every reader returns."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from flawline.data.class_names import is_normal, is_superficial, severity_rank
from flawline.data.readers.tree import Tree
from flawline.data.regions import Region
from flawline.runtime.tables.cells import Table
from flawline.runtime.tables.spelling import tidy, unify
from flawline.support.errors import FlawlineError, some


@dataclass(frozen=True)
class Dataset:
    """`frame` has path, origin, group, fold, subset, magnification, regions and one label:<head> per head."""

    format: str
    frame: pd.DataFrame
    heads: list[str]
    notes: list[str]
    table: Table | None = None  # The one that the labels came from.
    trees: Sequence[Tree] = ()  # The folders that were searched.
    normal: str = ""  # Among images with regions: what the user calls those that have none.


@dataclass
class Entry:
    path: Path
    origin: str
    subset: str = ""
    regions: list[Region] | None = None  # None where the label is for the whole image
    label: str = ""  # Among images with regions: the class of one whose defect has no known place.
    group: str = ""
    tags: list[str] = field(default_factory=list)  # Classes given to the whole image.


def add_sample(samples: dict[Path, Entry], sample: Entry) -> None:
    """An image that is there already gains the regions."""
    if (first := samples.setdefault(sample.path, sample)) is not sample:
        first.regions = [*(first.regions or ()), *(sample.regions or ())]
        first.tags += sample.tags


def frame_of(samples: Sequence[Entry], notes: list[str]) -> pd.DataFrame:
    """Every column but the labels, with folds and magnifications still blank."""
    regions = [region for sample in samples for region in sample.regions or ()]
    names = [region["label"] for region in regions] + [sample.label for sample in samples]
    spelling = dict(zip(names, unify(names, "the class names", notes), strict=True))
    for region in regions:
        region["label"] = spelling[region["label"]]
    for sample in samples:
        sample.label = spelling[sample.label]
    return pd.DataFrame(
        {
            "path": [str(sample.path) for sample in samples],
            "origin": [sample.origin for sample in samples],
            "group": [sample.group for sample in samples],
            "fold": "",
            "subset": [sample.subset for sample in samples],
            "magnification": math.nan,
            "regions": ["" if sample.regions is None else json.dumps(sample.regions) for sample in samples],
        }
    )


def annotated(format: str, samples: Sequence[Entry], notes: list[str]) -> Dataset:
    """A data set whose labels are in its regions, or in its tags if nothing is drawn."""
    _apply_tags(samples, notes)
    frame = frame_of(samples, notes)
    frame["label:label"] = [sample.label for sample in samples]
    sound = Counter(tidy(tag) for sample in samples if sample.regions == [] for tag in sample.tags)
    return Dataset(
        format, frame, ["label"], notes, normal=max(sorted(sound), key=sound.__getitem__, default="")
    )


def _apply_tags(samples: Sequence[Entry], notes: list[str]) -> None:
    """A tag counts where nothing is drawn: the class is then known, but not its place."""
    tagged = [sample for sample in samples if sample.tags and not sample.regions]
    has_defects = any(not is_normal(tag) for sample in tagged for tag in sample.tags)
    only_tags = has_defects and not any(sample.regions for sample in samples)
    for sample in tagged:
        worst = min(sample.tags, key=lambda tag: (is_normal(tag), is_superficial(tag), severity_rank(tag)))
        if only_tags or not is_normal(worst):
            sample.regions, sample.label = None, worst
    note_images(
        notes, "Images with several tags keep the worst", (s.path for s in tagged if len(set(s.tags)) > 1)
    )
    if only_tags:
        for sample in samples:
            sample.regions = None
        note_images(notes, "Images with no tag are left out", (s.path for s in samples if not s.label))
    else:
        note_images(
            notes, "Images with a class but no marks have no place", (s.path for s in tagged if s.label)
        )


@contextmanager
def faults_of(file: Path, format: str) -> Iterator[None]:
    """Whatever goes wrong with a label file's contents in the block becomes a message that names the file."""
    try:
        yield
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        SyntaxError,
        RecursionError,
        OSError,
    ) as error:
        reason = f"an entry has no {error}" if isinstance(error, KeyError) else error
        raise FlawlineError(f"{file} is not valid {format}: {reason}.") from error


def note_images(
    notes: list[str], what: str, images: Iterable[Path | str], advice: str = "", most: int = 3
) -> None:
    if names := list(images):
        notes.append(f"{what} ({len(names):,} in all): {some(names, most)}. {advice}".strip())
