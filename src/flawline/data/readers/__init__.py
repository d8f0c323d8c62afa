"""Any supported layout of images and labels, as one frame."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from flawline.data.class_names import is_defect, is_normal
from flawline.data.readers import (
    coco,
    cvat,
    folder_roles,
    folders,
    label_studio,
    labelme,
    masks,
    severstal,
    table,
    unmarked,
    videos,
    voc,
    yolo,
)
from flawline.data.readers.attributes import attach
from flawline.data.readers.dataset import Dataset, note_images
from flawline.data.readers.folder_roles import FOLDER
from flawline.data.readers.joined import label_table
from flawline.data.readers.locate import Locator
from flawline.data.readers.sizes import fit_regions
from flawline.data.readers.tree import Tree
from flawline.data.regions import labels_of
from flawline.data.tables import label_column, raw_classes
from flawline.runtime.files import is_unread_picture, unread_notes
from flawline.runtime.tables import cells
from flawline.runtime.tables.text import starts_with
from flawline.support.errors import FlawlineError, some
from flawline.support.frames import is_video
from flawline.support.limits import MAX_CLASSES, MAX_ROWS

__all__ = ["Dataset", "NoLabelsError", "read"]

_LAYOUTS = (
    "class folders, a label table (CSV, TSV, xlsx, Parquet), YOLO, COCO, Pascal VOC, LabelMe JSON, "
    "CVAT XML, Label Studio JSON, or images with masks"
)


class NoLabelsError(FlawlineError):
    """A folder holds images, and nothing that could be meant as their labels."""


def read(
    path: Path,
    *,
    targets: Sequence[str] = (),
    group: str | None = None,
    fold: str | None = None,
    magnification: str | None = None,
    images: Path | None = None,
    good: bool = False,
    sound_folders: Sequence[str] = (),
    unlabelled: bool = False,
) -> Dataset:
    """Read a folder, a label table, a COCO file or YOLO's data.yaml.

    `group`, `fold` and `magnification` are each a column of the label table, or the path of a side
    table, or "folder" for each image's own folder.
    `images` is one more folder in which to look for the images that labels name.
    With `good`, images that have no label are sound, as are those in `sound_folders`. With `unlabelled`, they
    are listed with an empty label.
    """
    for given in filter(None, (path, images)):
        if not os.path.exists(given):
            raise FlawlineError(f"{given} does not exist.")
    named = {"group": group, "fold": fold, "magnification": magnification}
    roles = {role: name for role, name in named.items() if name}
    locator = Locator([Tree(folder) for folder in (_root(path), images) if folder])
    if good or unlabelled:
        dataset = _open_ended(path, locator, targets, roles, unmarked.Start(good, sound_folders))
    else:
        dataset = _detect(path, locator, targets, roles)
        unread = locator.trees[0].videos if path.is_dir() else []
        note_images(
            dataset.notes, "Videos are not read", unread, "With --good, their frames are taken as sound."
        )
    rows = dataset.table if dataset.format == "table" else None  # Only then does each image have a row.
    if good or unlabelled:
        dataset.frame["group"] = dataset.frame["group"] if rows else ""  # The split goes by folders and time.
    elif "group" not in roles and dataset.format in (
        "coco",
        "cvat",
        "label studio",
        "labelme",
        "voc",
        "yolo",
    ):
        _group_by_folders(dataset, locator.trees[0])
    for role, name in roles.items():
        attach(dataset, role, name, rows, locator)
    if rows is None and targets:
        dataset = _name_head(dataset, targets)
    _check_limits(dataset, path)
    fit_regions(dataset.frame)
    dataset.notes.extend(unread_notes(list(filter(is_unread_picture, _files_about(path, dataset, locator)))))
    return replace(dataset, trees=locator.trees)


def _open_ended(
    path: Path, locator: Locator, targets: Sequence[str], roles: Mapping[str, str], start: unmarked.Start
) -> Dataset:
    """Every image has a row, whether or not anything labels it."""
    tree = locator.trees[0]
    notes: list[str] = []
    if path.is_file() and is_video(path):
        dataset = unmarked.completed(None, tree, videos.sample([path], notes), start)
        return replace(dataset, notes=notes)
    if not path.is_dir():
        return unmarked.completed(_detect(path, locator, targets, roles), tree, [], start)
    if not tree.images and not tree.videos:
        raise _nothing_found(tree, [])
    found = (
        _from_label_files(locator)
        or _table_of_defects(locator, targets, roles, notes)
        or masks.read(tree, "group")
    )
    frames = videos.sample(tree.videos, notes)
    dataset = unmarked.completed(found, tree, [*masks.without_previews(tree), *frames], start)
    return replace(dataset, notes=dataset.notes + notes)


def _table_of_defects(
    locator: Locator, targets: Sequence[str], roles: Mapping[str, str], notes: list[str]
) -> Dataset | None:
    """A table among sound images is often only a camera's log, so it counts if it marks or names defects."""
    rows = None
    try:
        rows = label_table(locator, [*targets, *roles.values(), *severstal.COLUMNS], roles.values(), notes)
        if rows is None:
            return None
        # A table that came after `init` may not call its column what params.yaml calls the target.
        found = _from_table(rows, locator, list(filter(rows.has, targets)), roles)
    except FlawlineError as error:
        # If the table names defects, its fault must stop us: ignoring the table would train on those images as
        # sound.
        names_defects = rows and any(map(is_defect, {cell for row in rows.rows for cell in row}))
        if names_defects and not isinstance(error, table.NoImagesError):
            raise
        notes.append(f"A table is not read as labels. {error}")
        return None
    names = raw_classes(found.frame, found.heads[0])
    telling = (found.frame["regions"] != "").any() or any(map(is_normal, names)) or any(map(is_defect, names))
    if telling and len(found.heads) == 1:
        return _name_head(found, targets) if targets else found
    notes.append(f"{rows.path} is not read as labels: it has no class such as good or tear.")
    return None


def _files_about(path: Path, dataset: Dataset, locator: Locator) -> list[Path]:
    """A label file may lie in a folder of other things, so then only its images' own folders count."""
    if path.is_dir():
        return locator.trees[0].files
    places = filter(os.path.isdir, sorted({os.path.dirname(image) or "." for image in dataset.frame["path"]}))
    return [file for place in places for file in sorted(Path(place).glob("[!.]*"))]


def _group_by_folders(dataset: Dataset, tree: Tree) -> None:
    frame = dataset.frame
    marked = {Path(path): regions != "[]" for path, regions in frame[["path", "regions"]].to_numpy()}
    roles = folder_roles.of_marked(tree, marked)
    if len(set(roles.groups.values())) > 2 and (frame["regions"] != "").any():
        frame["group"] = [roles.groups[Path(path)] for path in frame["path"]]
        dataset.notes.extend(roles.notes())


def _root(path: Path) -> Path:
    if path.is_dir():
        return path
    apart = path.suffix.lower() == ".json" and path.parent.name.lower() == "annotations"
    return path.parent.parent if apart else path.parent


def _detect(path: Path, locator: Locator, targets: Sequence[str], roles: Mapping[str, str]) -> Dataset:
    suffix = path.suffix.lower()
    columns = [*targets, *roles.values(), *severstal.COLUMNS]
    if path.is_dir():
        return _from_folder(locator, columns, targets, roles)
    if is_video(path):
        raise NoLabelsError(f"{path} is a video, which has no labels. If all of it is sound, give --good.")
    if suffix in (*cells.TABLE_SUFFIXES, ".txt"):
        return _from_table(cells.load(path, columns), locator, targets, roles)
    if suffix == ".json" and (found := _from_json(locator, [path])):
        return found
    if suffix == ".xml" and (found := cvat.read(locator, [path])):
        return found
    if suffix in (".yaml", ".yml") and (found := yolo.read(locator, path)):
        return found
    advice = (
        "Save it as xlsx or CSV." if suffix in (".xls", ".ods", ".numbers") else f"Flawline reads {_LAYOUTS}."
    )
    raise FlawlineError(f"No labels were found in {path}. {advice}")


def _from_json(locator: Locator, files: Sequence[Path]) -> Dataset | None:
    return coco.read(locator, files) or labelme.read(locator, files) or label_studio.read(locator, files)


def _from_table(
    rows: cells.Table, locator: Locator, targets: Sequence[str], roles: Mapping[str, str]
) -> Dataset:
    found = (
        severstal.read(rows, locator)
        if severstal.matches(rows)
        else table.read(rows, locator, targets, roles)
    )
    return replace(found, table=rows)


def _from_folder(
    locator: Locator, columns: Sequence[str], targets: Sequence[str], roles: Mapping[str, str]
) -> Dataset:
    tree = locator.trees[0]
    in_mask_folders = any("SegmentationClass" in tree.parts(image) for image in tree.images)
    if in_mask_folders and not any(tree.images.values()):
        raise FlawlineError(f"{tree.root} has masks without their images. Export the images too.")
    if found := _from_label_files(locator):
        return found
    notes: list[str] = []
    if rows := label_table(locator, columns, roles.values(), notes):
        try:
            return _from_table(rows, locator, targets, roles)
        except table.NoImagesError as error:
            notes.append(str(error))
    told = "class" if FOLDER in targets else "group" if roles.get("group") == FOLDER else ""
    found = masks.read(tree, told) or folders.read(tree, told)
    if found is None or (found.format == "folders" and found.frame["label:label"].nunique() < 2):
        # A table may be called labels.txt. Loading it says what is amiss, such as spaces between its columns.
        for text in tree.ending(".txt"):
            if text.parent == tree.root and starts_with(text, rb"(?is).*\.(jpe?g|png|bmp|tiff?)[ \t,;]+\w"):
                return _from_table(cells.load(text, columns), locator, targets, roles)
    if found:
        return replace(found, notes=notes + found.notes)
    raise _nothing_found(tree, notes)


def _from_label_files(locator: Locator) -> Dataset | None:
    """The formats of labelling tools."""
    tree = locator.trees[0]
    return (
        coco.read(locator, tree.ending(".json"))
        or yolo.read(locator)
        or voc.read(tree, locator)
        or cvat.read(locator, tree.ending(".xml"))
        or labelme.read(locator, tree.ending(".json"))
        or label_studio.read(locator, tree.ending(".json"))
    )


def _nothing_found(tree: Tree, table_notes: list[str]) -> FlawlineError:
    notes = [*table_notes, *unread_notes([file for file in tree.files if is_unread_picture(file)])]
    if not tree.images and not tree.videos:
        advice = "If they are elsewhere, give --images."
        return FlawlineError(" ".join([f"No images were found in {tree.root}.", *notes, advice]))
    advice = f"Flawline reads {_LAYOUTS}. If every image is sound, give --good."
    # A table, or a file named like an image, may hold labels in a form that was not understood.
    doubtful = table_notes or tree.twins(tree.ending(".json", ".xml", ".txt", ".mat"))
    kind = FlawlineError if doubtful else NoLabelsError
    return kind(" ".join([f"No labels were found in {tree.root}.", *notes, advice]))


def _name_head(dataset: Dataset, targets: Sequence[str]) -> Dataset:
    if len(targets) > 1:
        raise FlawlineError(
            f"The {dataset.format} layout has one label. Several targets ({some(targets)}) need a table."
        )
    frame = dataset.frame.rename(columns={label_column(dataset.heads[0]): label_column(targets[0])})
    return replace(dataset, frame=frame, heads=[targets[0]])


def _check_limits(dataset: Dataset, path: Path) -> None:
    if len(dataset.frame) > MAX_ROWS:
        raise FlawlineError(f"{path} is over the limit of {MAX_ROWS:,} images.")
    drawn = {label for regions in dataset.frame["regions"] if regions for label in labels_of(regions)}
    for head in dataset.heads:
        if (count := len({*dataset.frame[f"label:{head}"], *drawn} - {""})) > MAX_CLASSES:
            raise FlawlineError(
                f"'{head}' in {path} has {count:,} classes, over the limit of {MAX_CLASSES:,}. "
                "Is it an id or a measurement?"
            )
