"""Which of a folder's pictures are masks, and of which image.

A file is a mask if its pixels are a mask's, and its name and place lead to an image. Neither is enough
alone: `belt_seg1.png` may be a photograph, and so may a black frame.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from flawline.runtime.masks import Survey, survey
from flawline.support.threads import spread

Place = tuple[str, ...]
Look = Callable[[Path], Survey | None]

_MASK = (
    r"masks?|gts?|gt(fine|coarse)|ground[ _-]?truths?|labels?|lab|lbl|ann|annos?|annot|annotations?"
    r"|segs?|segmentations?(class|object)?(png|raw)?"
)
_IMAGE = r"images?|imgs?|jpegimages|pictures?|photos?|rgb|leftimg8bit"
MASK_WORD = re.compile(
    rf"(?:^|[ _.-]|(?<=train)|(?<=val)|(?<=test)|(?<=default))(?:{_MASK})(?=$|[ _.\d-])", re.IGNORECASE
)
IMAGE_WORD = re.compile(rf"(?:^|[ _.-])(?:{_IMAGE})(?=$|[ _.\d-])", re.IGNORECASE)
_ROLE_ENDING = re.compile(r"[ _-](raw|orig|original|input|sat|training|test)$")
_SEPARATORS = " _.-"
_LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".avif", ".heic", ".heif")
_MOST_NAMESAKES = 100  # A name that more images share says nothing about which one is meant.


@dataclass(frozen=True, eq=False)
class _Picture:
    path: Path
    place: Place
    stem: str  # in lower case
    in_mask_folder: bool

    @property
    def called_mask(self) -> bool:
        return self.in_mask_folder or bool(MASK_WORD.search(self.stem))

    def image_names(self) -> list[str]:
        """What its image may be called, likeliest first: for a_1_mask, that itself, a_1 and a."""
        starts = [self.stem[: cut.start()] for cut in re.finditer(r"(?<=.)[ _.-]", self.stem)]
        names = [self.stem, MASK_WORD.sub("", self.stem).strip(_SEPARATORS), *reversed(starts)]
        return [name for name in dict.fromkeys(names) if name]

    def own_names(self) -> set[str]:
        """What its mask may call it: image_7 has the mask mask_7."""
        bare = _ROLE_ENDING.sub("", IMAGE_WORD.sub("", self.stem)).strip(_SEPARATORS)
        return {self.stem, bare or self.stem}


def pair_masks(root: Path, files: Sequence[Path], look: Look | None = None) -> dict[Path, list[Path]]:
    """Each of the pictures under `root` that is not a mask, with its masks.

    A mask whose image is missing is in neither role, if others like it have theirs.
    """
    look = look or cache(survey)
    places = {folder: place_of(folder.relative_to(root)) for folder in {file.parent for file in files}}
    pictures = []
    for file in files:
        place, in_mask_folder = places[file.parent]
        pictures.append(_Picture(file, place, file.stem.lower(), in_mask_folder))
    pairs: dict[Path, list[Path]] = {file: [] for file in files}
    # Look for masks by the most reliable sign first. A smooth photograph is then paired with its mask before it
    # could be taken for one.
    for sign in ("called a mask", "lossless", "lossy"):
        pictures = [picture for picture in pictures if picture.path in pairs]
        suspects = [each for each in pictures if _sign(each) == sign and not pairs[each.path]]
        series = _drawn_series(suspects, pictures, look)
        if not series:
            continue
        drawn = {mask for masks in series for mask in masks}
        images = _Images([picture for picture in pictures if picture not in drawn], drawn)
        for masks in series:
            owners = images.owners(masks, look)
            for mask in masks if owners else ():
                del pairs[mask.path]
                for image in owners.get(mask, ()):
                    pairs[image.path].append(mask.path)
    return pairs


def place_of(folder: Path) -> tuple[Place, bool]:
    """A folder's path without words such as "images" and "masks", and whether the last such word is for masks."""
    place, for_masks = [], False
    for part in folder.parts:
        if MASK_WORD.search(part) or IMAGE_WORD.search(part):
            for_masks = bool(MASK_WORD.search(part))
            part = IMAGE_WORD.sub("", MASK_WORD.sub("", part)).strip(_SEPARATORS)
        if part:
            place.append(part.lower())
    return tuple(place), for_masks


def _sign(picture: _Picture) -> str:
    if picture.called_mask:
        return "called a mask"
    return "lossy" if picture.path.suffix.lower() in _LOSSY_SUFFIXES else "lossless"


def _drawn_series(suspects: list[_Picture], pictures: list[_Picture], look: Look) -> list[list[_Picture]]:
    """The suspects whose pixels are a mask's, in a list for each folder."""
    if not suspects:
        return []
    if suspects[0].called_mask:
        drawn = _drawn_among_called(suspects, look)
    else:
        drawn = _drawn_among_namesakes(suspects, pictures, look)
    by_folder = defaultdict(list)
    for picture in drawn:
        by_folder[picture.path.parent].append(picture)
    return list(by_folder.values())


def _drawn_among_called(suspects: list[_Picture], look: Look) -> list[_Picture]:
    def may_be_mask(picture: _Picture) -> bool:
        found = look(picture.path)
        return found is None or found.drawn  # A damaged mask is reported as a mask.

    drawn = []
    for alike in _alike(suspects, lambda picture: str(picture.in_mask_folder)):
        if any(map(may_be_mask, _sample(alike, 12))):
            drawn += [each for each, mask in zip(alike, spread(may_be_mask, alike), strict=True) if mask]
    return drawn


def _drawn_among_namesakes(suspects: list[_Picture], pictures: list[_Picture], look: Look) -> list[_Picture]:
    """Only files that share a name with another are opened, and only a few of them if those are photographs."""
    counts = Counter(name for picture in pictures for name in picture.own_names())
    endings = {}  # What each adds to the name that it shares, such as _L.
    for picture in suspects:
        own = picture.own_names()
        if shared := [name for name in picture.image_names() if counts[name] > (name in own)]:
            endings[picture] = _without_digits(picture.stem.removeprefix(shared[0]))

    def is_drawn(picture: _Picture) -> bool:
        found = look(picture.path)
        return bool(found and found.drawn)

    drawn = []
    for alike in _alike(endings, endings.__getitem__):
        sample = _sample(alike, 3)
        if 2 * sum(map(is_drawn, sample)) > len(sample):
            drawn += [each for each, mask in zip(alike, spread(is_drawn, alike), strict=True) if mask]
    # Black frames may share their names with photographs. So a naming pattern counts as masks only if one of
    # its files marks something.
    marking = {endings[each] for each in drawn if (found := look(each.path)) and 0 < found.cover < 1}
    twins = Counter((picture.path.parent, picture.stem) for picture in pictures)
    return [each for each in drawn if endings[each] in marking or twins[each.path.parent, each.stem] > 1]


def _alike(pictures: Iterable[_Picture], ending: Callable[[_Picture], str]) -> list[list[_Picture]]:
    """Lists of files that one program will have written: those whose names and folders follow one pattern."""
    found = defaultdict(list)
    for picture in pictures:
        folder = _without_digits(str(picture.path.parent))
        found[folder, ending(picture), picture.path.suffix.lower()].append(picture)
    return list(found.values())


def _sample(pictures: list[_Picture], most: int) -> list[_Picture]:
    return pictures[:: max(1, len(pictures) // most)][:most]


def _without_digits(text: str) -> str:
    return re.sub(r"\d+", "", text)


class _Images:
    """The pictures that are not masks, by name and place."""

    def __init__(self, images: list[_Picture], masks: Iterable[_Picture]) -> None:
        self._at: dict[tuple[Place, str], list[_Picture]] = defaultdict(list)
        self._called: dict[str, list[_Picture]] = defaultdict(list)
        self._in: dict[Place, list[_Picture]] = defaultdict(list)
        for image in images:
            for name in image.own_names():
                self._at[image.place, name].append(image)
                self._called[name].append(image)
            if not image.called_mask:
                self._in[image.place].append(image)
        # masks/007/1.png may be mask 1 of image 007, or class 007 of image 1. The level with more distinct
        # names is the one that names images.
        folders, stems = defaultdict(set), defaultdict(set)
        for mask in masks:
            folders[mask.place[:-1]].add(mask.place)
            stems[mask.place[:-1]].add(mask.stem)
        self._folder_for_each_image = {place for place in folders if len(folders[place]) >= len(stems[place])}

    def owners(self, masks: list[_Picture], look: Look) -> dict[_Picture, list[_Picture]]:
        """The images of one folder's masks, by the first rule that finds any."""
        rules = [self._by_place, self._by_folder_name]
        if masks[0].place[:-1] in self._folder_for_each_image and masks[0].in_mask_folder:
            rules.reverse()
        for rule in rules:
            if found := {mask: images for mask in masks if (images := rule(mask))}:
                return found
        readable = [mask for mask in masks if look(mask.path)]  # The rest would rest on a name alone.
        return self._by_name(readable) or self._by_sole_image(readable)

    def _by_place(self, mask: _Picture) -> list[_Picture]:
        """Beside the mask, or in the folder that mirrors its own."""
        places = [mask.place]
        if mask.in_mask_folder:  # It may have a folder for each class.
            places += [_under_test(mask.place), mask.place[:-1]]
        return self._first(places, mask.image_names())

    def _by_folder_name(self, mask: _Picture) -> list[_Picture]:
        """Several masks in a folder that is named after their image."""
        above = mask.place[:-1]
        return self._first([above, _under_test(above)], mask.place[-1:]) if mask.in_mask_folder else []

    def _first(self, places: Sequence[Place], names: Sequence[str]) -> list[_Picture]:
        for name in names:
            for place in places:
                if found := self._at.get((place, name)):
                    return [image for image in found if image.stem == name] or found
        return []

    def _by_name(self, masks: list[_Picture]) -> dict[_Picture, list[_Picture]]:
        """In any folder. Of several namesakes, the one whose folder is most like the mask's, in path and files."""
        namesakes = {}
        for mask in masks:
            found = next((self._called[name] for name in mask.image_names() if name in self._called), [])
            if 0 < len(found) <= _MOST_NAMESAKES:
                namesakes[mask] = found
        matches = Counter(image.place for images in namesakes.values() for image in images)
        owners = {}
        for mask, images in namesakes.items():
            likeness = [(len(_words(mask) & _words(image)), matches[image.place]) for image in images]
            if likeness.count(max(likeness)) == 1:
                owners[mask] = [images[likeness.index(max(likeness))]]
        return owners

    def _by_sole_image(self, masks: list[_Picture]) -> dict[_Picture, list[_Picture]]:
        """A folder for each image, which holds its masks under any names."""
        return {
            mask: self._in[mask.place]
            for mask in masks
            if mask.called_mask and len(self._in[mask.place]) == 1
        }


def _under_test(place: Place) -> Place:
    """MVTec's ground_truth/<class>/ mirrors test/<class>/."""
    return (*place[:-1], "test", *place[-1:])


def _words(picture: _Picture) -> set[str]:
    return set(re.findall(r"[^\W_]+", " ".join(picture.place)))
