"""A folder's files, and what their folders say about them."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from flawline.runtime.files import is_image, walk
from flawline.runtime.masks import survey
from flawline.runtime.pairing import IMAGE_WORD, pair_masks, place_of
from flawline.support.errors import FlawlineError
from flawline.support.frames import is_video
from flawline.support.limits import MAX_ROWS

_SUBSET = re.compile(
    r"(seg_|instances_)?(train|val|test)(ing|id|idation)?(\d{4}|[ _-]?(set|data|images?|imgs?|public))?"
)
_MAX_FILES = 3 * MAX_ROWS  # each image may come with a label file and a mask


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.look = cache(survey)  # Pairing and the readers ask about the same masks.
        self.blank_masks: set[Path] = set()  # Those that a reader has asked about.

    @cached_property
    def files(self) -> list[Path]:
        files = list(islice(walk(self.root), _MAX_FILES + 1))
        if len(files) > _MAX_FILES:
            raise FlawlineError(f"{self.root} is over the limit of {_MAX_FILES:,} files.")
        return files

    @cached_property
    def pictures(self) -> list[Path]:
        """Images and masks."""
        return [file for file in self.files if is_image(file)]

    @cached_property
    def videos(self) -> list[Path]:
        return [file for file in self.files if is_video(file)]

    @cached_property
    def images(self) -> dict[Path, list[Path]]:
        """Each image, with its masks."""
        return pair_masks(self.root, self.pictures, self.look)

    @cached_property
    def stray_masks(self) -> list[Path]:
        """Masks whose image is missing."""
        known = {*self.images, *(mask for masks in self.images.values() for mask in masks)}
        return [file for file in self.pictures if file not in known]

    def is_blank(self, mask: Path) -> bool:
        found = self.look(mask)
        if found and found.drawn and not found.cover:
            self.blank_masks.add(mask)
        return mask in self.blank_masks

    def ending(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def parts(self, file: Path) -> tuple[str, ...]:
        """Below the root. A file elsewhere has only its name."""
        depth = len(self.root.parts)
        return file.parts[depth:] if file.parts[:depth] == self.root.parts else (file.name,)

    def name(self, file: Path) -> str:
        return "/".join(self.parts(file))

    def subset(self, file: Path) -> str:
        return subset_of(self.parts(file)[:-1])

    def twins(self, files: Iterable[Path]) -> dict[Path, Path]:
        """Image -> the like-named file beside it, or in a mirrored folder such as labels/."""
        places = {file.parent: Path(*self.parts(file)[:-1]) for file in self.files}
        bare = {folder: place_of(relative)[0] for folder, relative in places.items()}
        named = {(bare[file.parent], file.stem.lower()): file for file in files}
        keys = ((image, (bare[image.parent], image.stem.lower())) for image in self.images)
        return {image: named[key] for image, key in keys if key in named}

    def class_folders(self, files: Sequence[Path]) -> list[tuple[str, ...]]:
        """Each file's folders, less those named for a split or for images, and any that wraps them all."""
        folders = [self.parts(file)[:-1] for file in files]
        named = {parts: tuple(part for part in parts if _names_a_class(part)) for parts in set(folders)}
        while len({parts[0] for parts in named.values() if parts}) == 1 and max(map(len, named.values())) > 1:
            named = {whole: parts[1:] for whole, parts in named.items()}
        return [named[parts] for parts in folders]


def subset_of(names: Iterable[str]) -> str:
    """ "train", "valid" or "test" if one of the names says so."""
    match = next(filter(None, (_SUBSET.fullmatch(name.lower()) for name in names)), None)
    return match[2].replace("val", "valid") if match else ""


def _names_a_class(folder: str) -> bool:
    return not subset_of([folder]) and folder != "default" and bool(IMAGE_WORD.sub("", folder))
