"""Folds that are stratified by class and disjoint by group."""

from pathlib import Path

import numpy as np
import pandas as pd

from flawline.config.task import Split, Task
from flawline.data import sequences
from flawline.data.label import in_order
from flawline.data.tables import label_columns
from flawline.support.errors import FlawlineError, some
from flawline.support.layout import ADDED

INNER = 5  # One of this many parts of a fold's training groups validates.
BLANK = "(no group)"
STRETCH = ", stretch "  # In the name of a part of a group that had to be cut.
STRETCHES = 2  # To a fold, so that each holds out more than one time of day.
SEVERAL = 3  # Videos or folders. With fewer, holding one out whole would leave training only one condition.
MOST_COPIES = 0.1  # The share of a sequence that may be copies of other stretches of it.


def deal(images: pd.DataFrame, groups: pd.Series, parts: int, seed: int) -> np.ndarray:
    """Give each group, weightiest first, to the part that most lacks its classes, over all heads."""
    codes, _ = pd.factorize(groups, sort=True)
    classes = pd.get_dummies(images[label_columns(images)].replace("", None))
    shares = (classes / classes.sum()).assign(size=1 / len(images)).groupby(codes).sum().to_numpy()
    shuffled = np.random.default_rng(seed).permutation(len(shares))
    load, part = np.zeros((parts, shares.shape[1])), np.zeros(len(shares), int)
    for group in shuffled[np.argsort(-(shares**2).sum(1)[shuffled], kind="stable")]:
        part[group] = (load @ shares[group]).argmin()
        load[part[group]] += shares[group]
    return part[codes]


def split(
    images: pd.DataFrame,
    found: np.ndarray | None,
    settings: Split,
    detector: bool = False,
    open_ended: bool = False,
) -> pd.DataFrame:
    """`path`, `group`, `fold`, `inner` and `leak` for each image. `found` marks images of one scene."""
    scenes = pd.Series(np.arange(len(images)) if found is None else found)
    fixed = settings.by == "group" and (images["fold"] != "").any()
    fold = _given_folds(images) if fixed else None
    by_time = settings.by == "group" and not fixed and goes_by_time(images, open_ended)
    if settings.by == "random":
        groups = images["path"]
    elif not by_time:
        groups = _groups(images, scenes, fold)
    elif (images["group"] != "").any():
        groups = _joined_unless_fixed(images["group"].replace("", BLANK), scenes, settings.folds)
    else:
        groups = _by_origin(images, scenes, settings.folds)
    if fold is None and detector:
        groups = _with_lone_group_cut(images, groups, settings.folds)
    if fold is None:
        fold = _dealt_folds(images, groups, settings)
    if settings.holdout:
        fold = fold.where(fold == fold.min(), fold.min() + 1)
    few_groups = by_time and detector and groups.nunique() < INNER * fold.nunique()
    inner = _inner_of_few(images, groups, fold) if few_groups else _inner(images, groups, fold, settings.seed)
    supplied = fold if fixed else images["subset"]
    return pd.DataFrame(
        {
            "path": images["path"],
            "group": groups,
            "fold": fold,
            "inner": inner,
            "leak": supplied.groupby(scenes).transform("nunique") > 1,
        }
    )


def split_for(task: Task, images: pd.DataFrame, found: np.ndarray | None = None) -> pd.DataFrame:
    return split(images, found, task.split, task.image.mode == "detector", task.data.open_ended)


def goes_by_time(images: pd.DataFrame, open_ended: bool) -> bool:
    """Whether the images are taken for a camera's frames. Separate parts lose nothing by that."""
    return open_ended or sequences.is_recording(images)


def _by_origin(images: pd.DataFrame, scenes: pd.Series, folds: int) -> pd.Series:
    """Whole videos and folders where there are several. One that holds most of the images is cut into stretches."""
    origins = sequences.origins_of(images)
    shares = origins.value_counts(normalize=True)
    large = list(shares.index if len(shares) < SEVERAL else shares.index[shares > 0.5])
    if not large:
        return _joined_unless_fixed(origins, scenes, folds)
    # Images that were sorted into a defect's folder, and have no time, cannot be placed in a stretch. They are
    # grouped by scene.
    sorted_out = sequences.in_class_folder(images) & ~_sound(images) & sequences.taken(images).isna()
    groups = origins.mask(sorted_out & origins.isin(large), _found_names(scenes))
    for name in large:
        groups = _cut(images, groups, name, round(STRETCHES * folds * shares[name]))
    # Move each copy to the stretch of its original, unless that moves many images: a fixed camera's frames all
    # look like copies.
    with_originals = groups.groupby(scenes).transform("first")
    return with_originals if (with_originals != groups).mean() <= MOST_COPIES else groups


def _joined_unless_fixed(groups: pd.Series, scenes: pd.Series, folds: int) -> pd.Series:
    """A fixed camera's background would join all its days into one group."""
    joined = _joined(groups, scenes)
    largest = joined.value_counts(normalize=True).max()
    fills_folds = joined.nunique() >= min(folds, groups.nunique()) and largest <= 0.5
    return joined if fills_folds else groups


def _sound(images: pd.DataFrame) -> pd.Series:
    return images["regions"] == "[]"


def _with_lone_group_cut(images: pd.DataFrame, groups: pd.Series, folds: int) -> pd.Series:
    """A detector's threshold needs sound images that it never saw, even if all are of one belt."""
    # Pictures that were added from the line have groups of their own, but are too few to stand in for the rest.
    own = ~images["path"].map(lambda path: Path(path).is_relative_to(ADDED))
    alone = groups[own].unique()
    alone = alone if len(alone) == 1 else groups[own & _sound(images)].unique()
    return _cut(images, groups, alone[0], STRETCHES * folds) if len(alone) == 1 else groups


def _cut(images: pd.DataFrame, groups: pd.Series, name: str, count: int) -> pd.Series:
    members = groups == name
    if count < 2 or not members.any():
        return groups
    numbers = sequences.stretches(images[members], count) + 1
    return groups.mask(members, name + STRETCH + numbers.astype(str))


def _dealt_folds(images: pd.DataFrame, groups: pd.Series, settings: Split) -> pd.Series:
    if groups.nunique() < 2:
        raise FlawlineError(
            f"All images are of one group, {groups.iloc[0]}, so none is left to test on. "
            "Add images of another belt or specimen, or set split.by to random for an optimistic score."
        )
    return pd.Series(deal(images, groups, 5 if settings.holdout else settings.folds, settings.seed))


def _inner(images: pd.DataFrame, groups: pd.Series, fold: pd.Series, seed: int) -> pd.Series:
    parts = pd.Series(0, index=images.index)
    for value, rows in images.groupby(fold):
        # Shift the part numbers by the fold's number. Otherwise part 0 would get the largest group of every
        # fold.
        parts[rows.index] = (deal(rows, groups[rows.index], INNER, seed) + value) % INNER
    return parts


def _inner_of_few(images: pd.DataFrame, groups: pd.Series, fold: pd.Series) -> pd.Series:
    """Few groups cannot be dealt into even parts again, and a threshold must not rest on a handful of frames.

    So another fold validates. Where training cannot spare a whole one, each group gives a stretch.
    """
    if fold.nunique() >= INNER:
        return fold % INNER
    stretches = pd.concat([sequences.stretches(rows, INNER) for _, rows in images.groupby(groups)])
    # Shift the part numbers by the group's number. Otherwise groups of one or two images would all fall into
    # part 0.
    return (stretches.sort_index() + pd.factorize(groups)[0]) % INNER


def _given_folds(images: pd.DataFrame) -> pd.Series:
    if len(lacking := images.loc[images["fold"] == "", "origin"]):
        raise FlawlineError(f"The fold column is empty in {some(lacking)}.")
    names = in_order(images["fold"])
    if len(names) < 2:
        raise FlawlineError(f"The fold column has one value, {names[0]}. It needs two or more.")
    return images["fold"].map(int if all(map(str.isdecimal, names)) else names.index)


def _groups(images: pd.DataFrame, scenes: pd.Series, fold: pd.Series | None) -> pd.Series:
    """The given groups, joined where they share a scene. Given folds are never crossed."""
    given = images["group"]
    if not (given != "").any():
        keys = scenes if fold is None else scenes * (fold.max() + 1) + fold
        return _found_names(keys)
    given = given.replace("", BLANK)
    return _joined(given, scenes) if fold is None else given


def _found_names(scenes: pd.Series) -> pd.Series:
    return pd.Series([f"found-{code:04d}" for code in pd.factorize(scenes)[0]])


def _joined(given: pd.Series, scenes: pd.Series) -> pd.Series:
    joined = {name: {name} for name in given}
    for names in given.groupby(scenes).unique():
        if len(names) > 1:
            together = set().union(*(joined[name] for name in names))
            joined |= dict.fromkeys(together, together)
    return given.map({name: "+".join(sorted(names)) for name, names in joined.items()})
