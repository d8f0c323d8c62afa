"""What an image's folder says of it, where its label file is missing or marks nothing."""

from collections.abc import Iterable
from pathlib import Path

from flawline.data.class_names import is_defect, is_normal
from flawline.data.readers.dataset import Entry, note_images
from flawline.data.readers.tree import Tree
from flawline.runtime.tables.spelling import key

UNPLACED = "They keep their class, with no place. Mark them, or put them among the sound images."


def add_unlabelled(
    tree: Tree,
    entries: dict[Path, Entry],
    lacking: str,
    notes: list[str],
    *,
    sound_beside_labelled: bool,
    images: Iterable[Path] | None = None,
) -> None:
    """Add those of the images, by default the tree's, that have no entry but whose folder says what they are."""
    classes = {
        key(region["label"]): region["label"] for entry in entries.values() for region in entry.regions or ()
    }
    labelled_folders = {image.parent for image in entries}
    sound, unplaced, left_out = [], [], []
    images = list(tree.images if images is None else images)
    folders = dict(zip(images, tree.class_folders(images), strict=True))
    # If all images lie in one folder, such as cracks/, its name describes the data set and is no class.
    several_folders = len(set(folders.values())) > 1
    for image in images:
        entry = entries.get(image) or Entry(image, tree.name(image), tree.subset(image), [])
        if entry.regions or entry.tags:
            continue
        names = folders[image]
        # An image in a defect's folder is taken for that defect if it has no label file. With an empty one, the
        # folder must also be a class of this data set.
        defects = [
            name for name in names if key(name) in classes or (is_defect(name) and image not in entries)
        ]
        if normal := list(filter(is_normal, names)):
            entry.tags = normal[:1]
            entries[image] = entry
        elif defects and several_folders:
            entry.regions, entry.label = None, min(classes.values()) if len(classes) == 1 else defects[-1]
            entries[image] = entry
            unplaced.append(image)
        elif image in entries:
            continue
        elif sound_beside_labelled and image.parent in labelled_folders:
            entries[image] = entry
            sound.append(image)
        else:
            left_out.append(image)
    note_images(
        notes, f"Images with no {lacking} have no defect", sound, "Move any that nobody has looked at."
    )
    note_images(notes, "Images in a defect's folder have no marks", unplaced, UNPLACED)
    note_images(
        notes, f"Images with no {lacking} are left out", left_out, "If they are sound, put them in good/."
    )
