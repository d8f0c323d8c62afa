"""Final classes for images and tiles, in the one order that the model carries."""

import re
from collections.abc import Collection, Iterable

import pandas as pd

from flawline.config.task import Labels
from flawline.data.class_names import DEFECT, is_normal, severity_rank
from flawline.data.tables import class_column, label_column, label_columns
from flawline.runtime.geometry import Geometry
from flawline.runtime.spec import Head
from flawline.support.errors import FlawlineError, some

NORMAL = "normal"  # The class of a tile outside every region, unless labels.normal names another.
_RESERVED = {"path", "group", "status", "window"}
_SHOWN = "shown"  # With regions, a column of all the classes that an image or a tile shows.


def is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?\d+(\.\d+)?", text))


def in_order(classes: Iterable[str]) -> list[str]:
    names = sorted(set(classes) - {""})
    return sorted(names, key=float if all(map(is_number, names)) else str.casefold)


def label(
    images: pd.DataFrame, tiles: pd.DataFrame, labels: Labels, drop: Collection[str], geometry: Geometry
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Images and their usable tiles, each with a `label:<head>` column per head: its worst class."""
    columns = label_columns(images)
    images = images.assign(
        **{column: images[column].map(lambda x: labels.map.get(x, x)) for column in columns}
    )
    if _has_regions(images):
        images, tiles = _from_regions(images, tiles, columns[0], labels, drop)
        columns = [*columns, _SHOWN]
    else:
        tiles = tiles.merge(images[["path", *columns]], on="path")
        if geometry.mode == "tiles":
            _check_one_tile(tiles[tiles[columns[0]] != labels.normal], geometry)
    return images, tiles.loc[~tiles["blank"], ["path", "page", "x", "y", *columns]].reset_index(drop=True)


def _has_regions(images: pd.DataFrame) -> bool:
    return bool((images["regions"] != "").any())


def _from_regions(
    images: pd.DataFrame, tiles: pd.DataFrame, column: str, labels: Labels, drop: Collection[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    normal = labels.normal or NORMAL
    # A class given for a whole image, with no place, may be in any of its tiles.
    unplaced = {path: name for path, name in images[["path", column]].to_numpy() if name not in ("", normal)}
    tile_counts = tiles["path"].value_counts().to_dict()
    in_tiles: list[set[str]] = []
    in_images = {path: {unplaced.get(path, normal)} for path in images["path"]}
    for path, found, touched in zip(tiles["path"], tiles["found"], tiles["touched"], strict=True):
        names = {labels.map.get(name, name) for name in found if name not in drop}
        if path in unplaced:
            names = names - {normal} | ({unplaced[path]} if tile_counts[path] == 1 else set())
        elif not touched:
            names = {normal}
        in_tiles.append(names)
        in_images[path] |= names or {
            ""
        }  # A tile that is neither sound nor of a class leaves its image in doubt.

    defects = set().union(*in_images.values()) - {normal, ""}
    order = [*sort_by_severity(defects, labels), "", normal]

    def with_classes(frame: pd.DataFrame, shown: Iterable[set[str]]) -> pd.DataFrame:
        ranked = [sorted(names & defects or names or {""}, key=order.index) for names in shown]
        worst = [names[0] for names in ranked]
        return frame.assign(**{column: worst, _SHOWN: [names if names[0] else [] for names in ranked]})

    return with_classes(images, in_images.values()), with_classes(tiles, in_tiles)


def sort_by_severity(classes: Collection[str], labels: Labels) -> list[str]:
    """Stop classes, then warn-only classes. Each part follows `labels.severity`, then `severity_rank`.

    Stop classes come first because the most severe class becomes the verdict for overlapping detections.
    """
    unlisted = sorted(in_order(classes), key=severity_rank)
    ranked = [name for name in dict.fromkeys([*labels.severity, *unlisted]) if name in classes]
    return sorted(ranked, key=_get_warn_only_classes(classes, labels).__contains__)


def _get_warn_only_classes(classes: Collection[str], labels: Labels) -> set[str]:
    """Only `labels` can remove a class's stop. The first class in `labels.severity` always keeps it."""
    listed = [name for name in labels.severity if name in classes]
    return set(listed if labels.warn_only is None else labels.warn_only) - set(listed[:1])


def _check_one_tile(damaged: pd.DataFrame, geometry: Geometry) -> None:
    if len(large := damaged[damaged[["x", "y"]].max(axis=1) > geometry.size[0] / 2]):
        raise FlawlineError(
            f"{large['path'].iloc[0]} is much larger than a {geometry.tile} px tile, and its label does not say "
            "where the damage is. Set image.mode to whole, raise image.tile, or label with boxes or masks."
        )


def heads_of(
    images: pd.DataFrame,
    tiles: pd.DataFrame,
    labels: Labels,
    geometry: Geometry,
    borrowed: Collection[str] = (),
) -> list[Head]:
    """`borrowed` are the classes that a detector learns from a source, even if no image shows them."""
    names = [column.removeprefix("label:") for column in label_columns(tiles)]
    normal = labels.normal or (NORMAL if _has_regions(images) else None)
    if taken := set(names) & (_RESERVED | {"score"} if normal else _RESERVED):
        raise FlawlineError(
            f"A target cannot be called {some(taken)}: the outputs use that name. Rename the column."
        )
    if unknown := {*labels.ordered, *labels.known} - set(names):
        raise FlawlineError(
            f"labels in params.yaml names {some(unknown)}, but the targets are {some(names)}."
        )
    if geometry.mode != "whole" and (len(names) > 1 or normal is None):
        raise FlawlineError(
            f"image.mode {geometry.mode} needs one target, and labels.normal to name its undamaged class."
        )
    if geometry.mode == "detector":
        return [_detector_head(names[0], images, normal or NORMAL, labels, borrowed)]
    heads = [_head(name, in_order(tiles[label_column(name)]), normal, labels) for name in names]
    if normal and not any(head.normal for head in heads) and (labels.normal or geometry.mode == "tiles"):
        raise FlawlineError(
            f"No image or tile has the normal class {normal!r}. Found: {some(heads[0].classes)}."
        )
    return heads


def _detector_head(
    name: str, images: pd.DataFrame, normal: str, labels: Labels, borrowed: Collection[str]
) -> Head:
    """It has the normal class even if no image does: there is sound surface between the marks."""
    if not _has_regions(images) and normal not in set(images[label_column(name)]):
        raise FlawlineError(f"A detector needs marked regions, or images of the normal class {normal!r}.")
    defects = {*_shown(images, name).explode().dropna(), *borrowed} - {normal, ""}
    # With sound images alone there is no defect class yet, so add one for the defects that training draws.
    return _head(name, in_order([normal, *(defects or [DEFECT])]), normal, labels)


def _head(name: str, classes: list[str], normal: str | None, labels: Labels) -> Head:
    if len(classes) < 2:
        raise FlawlineError(
            f"{name!r} needs two classes or more, but after cleaning it has: {some(classes) or 'none'}."
        )
    if name in labels.ordered and not all(map(is_number, classes)):
        raise FlawlineError(
            f"{name!r} is in labels.ordered, but not all its values are numbers: {some(classes)}."
        )
    defects = set(classes) - {normal} if normal in classes else set()
    if ambiguous := sorted(label for label in defects - set(labels.severity) if is_normal(label)):
        raise FlawlineError(
            f"The class {ambiguous[0]!r} would be a defect, because labels.normal is {normal!r}. If it is normal, "
            f"add `{ambiguous[0]}: {normal}` to labels.map in params.yaml. Otherwise list it in labels.severity."
        )
    return Head(
        name=name,
        classes=classes,
        normal=normal if normal in classes else None,
        severity=sort_by_severity(defects, labels),
        stop_count=max(1, len(defects - _get_warn_only_classes(defects, labels))),
        ordered=name in labels.ordered,
    )


def _shown(frame: pd.DataFrame, head: str) -> pd.Series:
    """For each row, the list of its classes."""
    return frame[_SHOWN] if _SHOWN in frame else frame[label_column(head)].map(lambda name: [name])


def one_hot(frame: pd.DataFrame, heads: list[Head]) -> pd.DataFrame:
    """Add a 0/1 column `<head>=<class>` for each class. A row may show several. Training reads these."""
    columns = {}
    for head in heads:
        shown = _shown(frame, head.name).explode()
        for name in head.classes:
            columns[class_column(head.name, name)] = (shown == name).groupby(level=0).any().astype("uint8")
    return pd.concat([frame.drop(columns=_SHOWN, errors="ignore"), pd.DataFrame(columns)], axis=1)
