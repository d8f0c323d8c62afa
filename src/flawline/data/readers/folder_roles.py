"""Whether the folders that hold images stand for classes or for groups, such as specimens or days."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from flawline.data.class_names import are_numbered, is_defect, is_normal
from flawline.data.readers.tree import Tree
from flawline.support.errors import some

FOLDER = "folder"  # As a group or a target, it stands for each image's folder.


@dataclass(frozen=True)
class Roles:
    classes: dict[Path, str]  # "" for an image whose folders name no class
    groups: dict[Path, str]  # Empty unless folders are groups.

    def notes(self) -> list[str]:
        if not self.groups:
            return []
        names = sorted(set(self.groups.values()))
        return [
            f"The {len(names):,} folders such as {some(names[:3])} are taken as groups, not classes. "
            "Give --group to group otherwise, or --target folder if they are classes."
        ]


def of_marked(tree: Tree, marked: Mapping[Path, bool | None], told: str = "") -> Roles:
    """For images with regions. `marked` is False where the labels say sound, and None where they say nothing.

    `told` is "class" or "group" if the user has said what an image's own folder is.
    """
    folders = dict(zip(marked, tree.class_folders(list(marked)), strict=True))
    class_levels, group_level = [], None
    for level in range(max(map(len, folders.values()), default=0)):
        members = defaultdict(list)
        for image, names in folders.items():
            if level < len(names):
                members[names[level]].append(False if any(map(is_normal, names)) else marked[image])
        deepest = all(len(names) <= level + 1 for names in folders.values())
        if _are_groups(members, told if deepest else ""):
            group_level = level if group_level is None else group_level
        else:
            class_levels.append(level)
    return _roles(folders, _telling_level(folders, class_levels[::-1]), group_level)


def of_unmarked(tree: Tree, images: Sequence[Path], told: str = "") -> Roles:
    """For class folders. The class is the top folder, unless that is a specimen with class folders inside."""
    folders = dict(zip(images, tree.class_folders(images), strict=True))
    depth = max(map(len, folders.values()), default=0)
    level = 0
    if told == "class":
        level = depth - 1
    elif depth > 1 and not any(map(is_defect, _names_at(folders, 0))):
        level = _telling_level(folders, range(depth)) or 0
        if level == 0 and are_numbered(_names_at(folders, 0)) and any(map(is_defect, _names_at(folders, 1))):
            level = 1
    return _roles(folders, level, 0 if level else None)


def _are_groups(members: Mapping[str, list[bool | None]], told: str) -> bool:
    """`members` has, for each folder's name, whether each of its images is marked."""
    others = {name: marks for name, marks in members.items() if not is_normal(name)}
    if told == "class" or not others:
        return False
    if are_numbered(others) or (len(members) == 1 and not is_defect(min(members))):
        return True
    if len(others) < len(members):  # Beside good/, the rest are defects.
        return False
    if len(others) > 1 and 2 * sum(map(is_defect, others)) >= len(others):
        return False
    if all(len(marks) == 1 for marks in others.values()) and len(others) > 1:  # A folder for each image.
        return True
    # A defect's folder may have a few masks that were left empty. A specimen's has many sound images.
    mixed = [marks for marks in others.values() if 0 < 4 * marks.count(True) <= 3 * len(marks)]
    all_sound = [marks for marks in others.values() if set(marks) == {False}]
    return told == "group" or 2 * (len(mixed) + len(all_sound)) > len(others)


def _names_at(folders: Mapping[Path, tuple[str, ...]], level: int) -> list[str]:
    return sorted({names[level] for names in folders.values() if level < len(names)})


def _telling_level(folders: Mapping[Path, tuple[str, ...]], levels: Sequence[int]) -> int | None:
    """The first of the levels that has a normal class's name, or else the first."""
    normal = (level for level in levels if any(map(is_normal, _names_at(folders, level))))
    return next(normal, levels[0] if levels else None)


def _roles(
    folders: Mapping[Path, tuple[str, ...]], class_level: int | None, group_level: int | None
) -> Roles:
    classes = dict.fromkeys(folders, "")
    if class_level is not None:
        # Where good/ lies beside bad/crack/, a path is shorter than the level, and ends in its class.
        classes = {image: "".join(names[: class_level + 1][-1:]) for image, names in folders.items()}
    if group_level is None or any(len(names) <= group_level for names in folders.values()):
        return Roles(classes, {})
    groups = {image: "/".join(names[: group_level + 1]) for image, names in folders.items()}
    return Roles(classes, groups if len(set(groups.values())) > 1 else {})
