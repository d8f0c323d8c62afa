"""One folder per class, also under train/, valid/ and test/."""

from flawline.data.readers import folder_roles
from flawline.data.readers.dataset import Dataset, Entry, frame_of, note_images
from flawline.data.readers.tree import Tree
from flawline.runtime.tables.spelling import unify


def read(tree: Tree, told: str = "") -> Dataset | None:
    roles = folder_roles.of_unmarked(tree, list(tree.images), told)
    classes = {image: name for image, name in roles.classes.items() if name}
    if not classes:
        return None
    notes = roles.notes()
    entries = [
        Entry(image, tree.name(image), tree.subset(image), group=roles.groups.get(image, ""))
        for image in classes
    ]
    frame = frame_of(entries, notes)
    frame["label:label"] = unify(list(classes.values()), "the folder names", notes)
    note_images(notes, "Images in no class folder are left out", (i for i in tree.images if i not in classes))
    masks = [mask for masks in tree.images.values() for mask in masks]
    note_images(notes, "Masks are not used, since most images have none and none is sound", masks)
    twins = tree.twins(tree.ending(".json", ".xml", ".mat"))
    unread = "If they mark defects, export the marks in a format that docs/formats.md lists."
    note_images(notes, "Files that are named like images are not read", twins.values(), unread)
    return Dataset("folders", frame, ["label"], notes)
