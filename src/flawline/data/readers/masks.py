"""Images with mask images, wherever `runtime.pairing` finds them."""

import re
from collections.abc import Mapping
from pathlib import Path

from flawline.data.class_names import DEFECT, is_defect, is_normal
from flawline.data.readers import folder_roles
from flawline.data.readers.dataset import Dataset, Entry, annotated, note_images
from flawline.data.readers.legend import regions_by_legend
from flawline.data.readers.tree import Tree, subset_of
from flawline.data.readers.unlabelled import UNPLACED
from flawline.data.regions import Region
from flawline.runtime.pairing import IMAGE_WORD, MASK_WORD, place_of
from flawline.support.errors import FlawlineError

# Copies of the images with their marks drawn on, which tools export beside the masks.
_PREVIEW = re.compile(r"viz|visuali[sz]|overlay|preview|masks_human", re.IGNORECASE)


def read(tree: Tree, told: str = "") -> Dataset | None:
    """`told` is "class" or "group" if the user has said what an image's folder is."""
    if not any(tree.images.values()):
        return None
    notes: list[str] = []
    by_legend = regions_by_legend(tree, [mask for masks in tree.images.values() for mask in masks], notes)
    drawn = _drawn_regions(tree, by_legend)
    _check_background(tree, by_legend)
    images = {image: tree.images[image] for image in without_previews(tree)}
    marked = {image: bool(drawn[image]) if masks else None for image, masks in images.items()}
    roles = folder_roles.of_marked(tree, marked, told)
    # Without a mask, an image is sound only among images that have them, in a folder that names no defect.
    masked_folders = {image.parent for image, masks in tree.images.items() if masks}
    masked_subsets = {tree.subset(image) for image, masks in tree.images.items() if masks}
    legend_classes = {region["label"] for regions in by_legend.values() for region in regions}
    entries, remarks = [], _Remarks()
    for image, masks in images.items():
        folder, regions = roles.classes[image], drawn[image]
        sound = is_normal(folder)
        if by_legend and not sound and not is_defect(folder) and folder not in legend_classes:
            folder = ""  # The legend names the classes, and this is not among them.
        entry = Entry(image, tree.name(image), tree.subset(image), regions, group=roles.groups.get(image, ""))
        if regions:
            for region in regions:
                region["label"] = region["label"] or (DEFECT if sound else folder) or DEFECT
            if sound:
                remarks.marked_sound.append(image)
        elif folder and not sound:
            entry.regions, entry.label = None, folder
            (remarks.empty if masks else remarks.unplaced).append(image)
        elif sound:
            entry.tags = [folder]
        elif not masks:
            in_labelled_group = entry.group and entry.subset in masked_subsets
            if image.parent not in masked_folders and not in_labelled_group:
                remarks.left_out.append(image)
                continue
            remarks.bare.append(image)
        entries.append(entry)
    if _are_class_folders(entries):
        return None
    notes += [*roles.notes(), *remarks.notes()]
    _note_values(tree, by_legend, notes)
    note_images(notes, "Previews of the marks are left out", sorted(tree.images.keys() - images.keys()))
    note_images(notes, "Masks with no image are left out", tree.stray_masks)
    return annotated("masks", entries, notes)


def without_previews(tree: Tree) -> list[Path]:
    """The images, less the copies that show their marks. Without masks there are no such copies."""
    if not any(tree.images.values()):
        return list(tree.images)
    return [image for image, masks in tree.images.items() if masks or not _PREVIEW.search(tree.name(image))]


class _Remarks:
    """The images about which something was assumed."""

    def __init__(self) -> None:
        self.empty: list[Path] = []
        self.unplaced: list[Path] = []
        self.marked_sound: list[Path] = []
        self.bare: list[Path] = []
        self.left_out: list[Path] = []

    def notes(self) -> list[str]:
        notes: list[str] = []
        note_images(notes, "Images in a defect's folder have an empty mask", self.empty, UNPLACED, most=10)
        note_images(notes, "Images in a defect's folder have no mask", self.unplaced, UNPLACED)
        defective = "They count as defective. Empty the masks if they are sound."
        note_images(notes, "Images in the normal class's folder have marks", self.marked_sound, defective)
        note_images(
            notes, "Images with no mask have no defect", self.bare, "Move any that nobody has looked at."
        )
        note_images(notes, "Images with no mask are left out", self.left_out, "If sound, put them in good/.")
        return notes


def _check_background(tree: Tree, by_legend: Mapping[Path, list[Region]]) -> None:
    """Without a legend 0 is the background, which cannot be so if most masks have hardly any."""
    unexplained = [mask for masks in tree.images.values() for mask in masks if mask not in by_legend]
    surveys = {mask: found for mask in unexplained if (found := tree.look(mask))}
    # Masks that cover nearly everything are suspect. The limit is lower for a mask with many values, in which 0
    # is likely a class like the others.
    full = [
        mask for mask, found in surveys.items() if found.cover > (0.6 if 4 < len(found.values) <= 32 else 0.9)
    ]
    if 2 * len(full) > len(unexplained):
        raise FlawlineError(
            f"Masks such as {full[0]} mark nearly everything, so 0 cannot be their background. Say what their values "
            f"mean in {tree.root / '_classes.csv'}, with the columns Pixel Value and Class, and 'background' as a class."
        )


def _are_class_folders(entries: list[Entry]) -> bool:
    """With no sound image, and most defects not placed, the masks are strays among class folders."""
    unplaced = sum(entry.regions is None for entry in entries)
    return 2 * unplaced > len(entries) and not any(entry.regions == [] for entry in entries)


def _drawn_regions(tree: Tree, by_legend: Mapping[Path, list[Region]]) -> dict[Path, list[Region]]:
    """Each image's regions. Their label is "" where neither a legend nor the mask's own path gives one."""
    own_names = {
        (image, mask): _own_name(tree, image, mask) for image, masks in tree.images.items() for mask in masks
    }
    # If all masks have the same suffix, such as _L, it only says that they are masks, and is no class name.
    names_differ = len({name.casefold() for name, _ in own_names.values()} - {""}) > 1
    regions: dict[Path, list[Region]] = {image: [] for image in tree.images}
    for (image, mask), (name, certain) in own_names.items():
        if mask in by_legend:
            regions[image] += [dict(region) for region in by_legend[mask]]
        elif not tree.is_blank(mask):
            label = name if certain or names_differ or is_defect(name) else ""
            regions[image].append({"label": "" if is_normal(label) else label, "mask": str(mask)})
    return regions


def _own_name(tree: Tree, image: Path, mask: Path) -> tuple[str, bool]:
    """What the mask's path adds to its image's, and whether that is surely a class, as in masks/<class>/."""
    folder = mask.parent.relative_to(tree.root)
    image_place = place_of(image.parent.relative_to(tree.root))[0]
    known = {*image_place, image.stem.lower()}
    says_nothing = (
        folder.name.lower() in known or subset_of([folder.name]) or not place_of(Path(folder.name))[0]
    )
    if place_of(folder.parent)[1] and not says_nothing:
        return folder.name, True
    known |= set(_words(" ".join(known)))
    texts = [
        folder.name,
        mask.stem if image.stem.lower() in mask.stem.lower() or _names_a_defect(mask.stem) else "",
    ]
    for text in reversed(texts):
        text = re.sub(re.escape(image.stem), "", text, flags=re.IGNORECASE) if len(image.stem) > 3 else text
        words = _words(IMAGE_WORD.sub(" ", MASK_WORD.sub(" ", text)))
        if added := [word for word in words if word.lower() not in known and not _is_filler(word)]:
            return "_".join(added), False
    return "", False


def _names_a_defect(stem: str) -> bool:
    return is_defect(stem) and not re.search(r"[0-9a-f]{12}", stem)  # A hash may spell "bad".


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text)


def _is_filler(word: str) -> bool:
    return (
        len(word) == 1
        or bool(subset_of([word]))
        or word.lower() in ("jpg", "jpeg", "png", "bmp", "tif", "copy")
    )


def _note_values(tree: Tree, by_legend: Mapping[Path, list[Region]], notes: list[str]) -> None:
    unexplained = [mask for masks in tree.images.values() for mask in masks if mask not in by_legend]
    values = {value for mask in unexplained if (found := tree.look(mask)) for value in found.values}
    if 1 < len(values - {0}) <= 32:  # More are the shades of soft outlines.
        notes.append(
            "The masks hold several values, and all but 0 are read alike. If they stand for classes, list them "
            "in a _classes.csv beside the masks, with the columns Pixel Value and Class."
        )
