"""Finding images on disk. Importing this loads only the standard library, since every command does."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from flawline.support.errors import FlawlineError, some

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".dib", ".tif", ".tiff", ".webp"}
    | {".gif", ".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k", ".pbm", ".pgm", ".ppm", ".pnm"}
)
_CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"}
_CLUTTER |= {"system volume information"}

# Pictures that Flawline cannot decode: cameras' raw files, microscopes' own formats, drawings and rarities.
_UNREAD_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".iiq", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw"}
    | {".rw2", ".sr2", ".srw", ".x3f", ".czi", ".dcm", ".dicom", ".dm3", ".dm4", ".emd", ".fit", ".fits"}
    | {
        ".lif",
        ".lsm",
        ".mrc",
        ".nd2",
        ".ndpi",
        ".nii",
        ".oib",
        ".oir",
        ".svs",
        ".vk4",
        ".vk6",
        ".vsi",
        ".zvi",
    }
    | {".emf", ".eps", ".psb", ".psd", ".svg", ".wmf", ".xcf", ".dds", ".exr", ".hdr", ".ico", ".jls", ".jxl"}
    | {".jxr", ".npy", ".pam", ".pcx", ".pfm", ".qoi", ".ras", ".sgi", ".tga", ".wdp", ".xbm", ".xpm"}
)
_LABEL_SUFFIXES = (".txt", ".xml", ".json", ".csv")  # There may be one for each image: too many to open.
# How JPEG, PNG, TIFF, GIF, BMP, WebP, HEIC and AVIF files start.
_PICTURE_START = re.compile(
    rb"(?s)\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|GIF8|BM.{4}\0{4}|RIFF.{4}WEBP|.{4}ftyp(hei|mif1|avif)"
)


class Listing(NamedTuple):
    images: list[Path]
    masks: list[Path]
    unread: list[Path]  # They look like pictures, but are of no kind that is read.

    def notes(self) -> list[str]:
        """A sentence for each kind of picture that is not among `images`."""
        masks = f"Masks are not inspected ({len(self.masks):,} in all): {some(self.masks, 3)}."
        return [masks] * bool(self.masks) + unread_notes(self.unread)


def walk(folder: Path, *, hidden: bool = False) -> Iterator[Path]:
    """The files below a folder, sorted. Links are followed, unless they lead back up."""
    return _walk(folder, frozenset(), hidden)


def _walk(folder: Path, above: frozenset[str], hidden: bool) -> Iterator[Path]:
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        with os.scandir(folder) as scan:
            entries = sorted(
                (entry for entry in scan if hidden or _visible(entry.name)), key=lambda entry: entry.name
            )
    except OSError as error:
        raise FlawlineError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    for entry in entries:
        # DirEntry.is_dir raises on a link to itself; isdir does not.
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
            yield from _walk(folder / entry.name, above | {real}, hidden)
        else:
            yield folder / entry.name


def _visible(name: str) -> bool:
    return not name.startswith((".", "~$")) and name.lower() not in _CLUTTER  # ~$ marks Excel's lock files


def is_image(path: str | os.PathLike[str]) -> bool:
    return os.path.splitext(path)[1].lower() in IMAGE_SUFFIXES


def is_unread_picture(path: Path) -> bool:
    """Whether a file that `is_image` passes over is a picture all the same, by its extension or first bytes."""
    suffix = path.suffix.lower()
    if suffix in _UNREAD_SUFFIXES:
        return True
    if suffix in IMAGE_SUFFIXES or suffix in _LABEL_SUFFIXES or not path.is_file():
        return False
    try:
        with path.open("rb") as stream:
            return bool(_PICTURE_START.match(stream.read(16)))
    except OSError:
        return False


def unread_notes(pictures: Sequence[Path]) -> list[str]:
    """A sentence that counts and names the files that `is_unread_picture` picked, if there are any."""
    if not pictures:
        return []
    return [
        f"Files that look like pictures are not read ({len(pictures):,} in all): {some(pictures)}. "
        "Save them as JPEG, PNG or TIFF, with that extension."
    ]


def list_images(paths: Iterable[Path]) -> Listing:
    """Named files as they are, and the pictures in named folders."""
    from flawline.runtime.pairing import pair_masks

    listing = Listing([], [], [])
    for path in paths:
        if not os.path.isdir(path):
            listing.images.append(path)
            continue
        files = list(walk(path))
        pictures = [file for file in files if is_image(file)]
        images = pair_masks(path, pictures)
        listing.images.extend(images)
        listing.masks.extend(file for file in pictures if file not in images)
        listing.unread.extend(filter(is_unread_picture, files))
    return listing


def find_images(paths: Iterable[Path]) -> list[Path]:
    """Named files as they are, and the images in named folders. It warns of pictures that cannot be read."""
    listing = list_images(paths)
    for note in unread_notes(listing.unread):
        warnings.warn(note, stacklevel=2)
    return listing.images
