"""The one decoder, for training and prediction alike: any image becomes upright 8-bit grey or RGB."""

import math
import os
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import IO, Any, NamedTuple

import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from flawline.runtime import deep, integrity
from flawline.runtime.levels import Extent, Samples, extent_of, to_bytes
from flawline.support.errors import FlawlineError
from flawline.support.frames import file_of, is_frame
from flawline.support.limits import MAX_ASPECT_RATIO, MAX_PAGES, MAX_PIXELS

Source = str | os.PathLike | Image.Image | np.ndarray
Scale = Callable[[int, int], float]

# Commonest first. Leaves out formats such as EPS, for which Pillow would start another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF", "HEIF")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_LOSSY = ("JPEG", "MPO", "WEBP", "AVIF", "HEIF")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = (5, 6, 7, 8)
_TOO_LARGE = f"it is over the limit of {MAX_PIXELS:,} pixels"

# Pillow warns from 89 million pixels, which line scans reach. MAX_PIXELS is the guard here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


class Page(NamedTuple):
    image: Image.Image  # mode L or RGB, upright, loaded, maybe reduced
    size: tuple[int, int]  # upright width and height at full resolution
    deep: bool = False  # stored with more than 8 bits a channel


class Header(NamedTuple):
    size: tuple[int, int]  # upright width and height of the first page
    colour: bool  # the mode can hold colour; the pixels may still be grey
    deep: bool  # more than 8 bits a channel


class Stored(NamedTuple):
    values: np.ndarray  # [h, w] or [h, w, c]
    lossy: bool  # the format may have changed the values
    palette: np.ndarray | None  # [n, 3] colours, if the values are indices
    white_is_zero: bool


class _DeepTiff(NamedTuple):
    """A page that tifffile reads, with only its header read so far."""

    page: Any
    stream: IO[bytes]

    @property
    def orientation(self) -> int:
        return int(self.page.tags.valueof(ExifTags.Base.Orientation, 1))

    @property
    def size(self) -> tuple[int, int]:
        return self.page.imagewidth, self.page.imagelength


Sheet = Image.Image | _DeepTiff


def decode(
    source: Source,
    *,
    colour: bool,
    white: float | None = None,
    black: float | None = None,
    scale: Scale | None = None,
) -> list[Page]:
    """One page, or one for each page of a TIFF file.

    `black` and `white` are the values that become 0 and 255 in data deeper than 8 bits. `scale(width, height)`
    is the factor that the caller will resize by: a JPEG file may come back reduced, but never below that.
    """
    mode = "RGB" if colour else "L"

    def from_samples(samples: Samples) -> Page:
        shaped = samples._replace(values=_as_picture(samples.values))
        image = Image.fromarray(to_bytes(shaped, black, white))
        image = image if image.mode == mode else image.convert(mode)
        return Page(image, image.size, samples.values.dtype.itemsize > 1)

    def from_sheet(sheet: Sheet, scale: Scale | None) -> Page:
        if isinstance(sheet, _DeepTiff) or deep.is_deep(sheet):
            return from_samples(_samples(sheet))
        return _plain_page(sheet, mode, scale)

    if isinstance(source, np.ndarray):
        with naming("the array"):
            return [from_samples(Samples(source))]
    if isinstance(source, Image.Image):
        with naming(getattr(source, "filename", "") or "the PIL image"):
            _check_size(source.size)
            return [from_sheet(_sheet_of(source), None)]  # the caller's image: no draft, no seek
    if is_frame(source):
        from flawline.runtime import video  # PyAV is slow to import, and most callers never need it.

        with naming(os.fspath(source)):
            frame, stream = video.frame_at(source)
            image = Image.fromarray(video.picture(frame, stream, colour, black, white))
            return [Page(image, image.size, video.bits_of(frame) > 8)]
    with _opened(source, verify=True) as sheets:
        return [from_sheet(sheet, scale) for sheet in sheets]


def name_of(source: Source) -> str:
    """Empty for an image that came from no file."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else getattr(source, "filename", "")


def probe(path: str | os.PathLike[str]) -> Header:
    if is_frame(path):
        from flawline.runtime import video

        with naming(os.fspath(path)):
            frame, stream = video.first_frame(file_of(path))
            return Header(video.upright_size(frame, stream), True, video.bits_of(frame) > 8)
    with _opened(path) as sheets:
        sheet = next(sheets)
        if isinstance(sheet, _DeepTiff):
            return Header(_upright_size(sheet), sheet.page.samplesperpixel in (3, 4), True)
        return Header(_upright_size(sheet), Image.getmodebase(sheet.mode) != "L", deep.is_deep(sheet))


def orientation(path: str | os.PathLike[str]) -> int:
    """The file's EXIF orientation, from 1 (stored upright) to 8."""
    with _opened(path) as sheets:
        sheet = next(sheets)
        if isinstance(sheet, Image.Image) and sheet.format == "TIFF":
            return sheet.getexif().get(ExifTags.Base.Orientation, 1)
        return _orientation(sheet)


def time_taken(path: str | os.PathLike[str]) -> str:
    """When the camera says that it took the picture, as EXIF spells it: 2026:02:01 01:23:03. Empty if unknown."""
    with suppress(FlawlineError), _opened(path) as sheets:
        sheet = next(sheets)
        if isinstance(sheet, Image.Image):
            # The plain DateTime tag is of no use: editors set it whenever they save.
            tags = Image.Image.getexif(sheet).get_ifd(ExifTags.IFD.Exif)
            return str(tags.get(ExifTags.Base.DateTimeOriginal, ""))
    return ""


def extents(path: str | os.PathLike[str]) -> list[Extent]:
    """The range of values in each page that is deeper than 8 bits."""
    if is_frame(path):
        from flawline.runtime import video

        if not probe(path).deep:
            return []
        with naming(os.fspath(path)):
            return [extent_of(video.deep_samples(video.frame_at(path)[0]).values)]
    with _opened(path) as sheets:
        deeper = (sheet for sheet in sheets if isinstance(sheet, _DeepTiff) or deep.is_deep(sheet))
        return [extent_of(_as_picture(_samples(sheet).values)) for sheet in deeper]


def stored_values(path: str | os.PathLike[str]) -> Stored:
    """The upright first page, unscaled, with palette indices as they are: for masks."""
    with _opened(path, verify=True) as sheets:
        sheet = next(sheets)
        if isinstance(sheet, _DeepTiff) or deep.is_deep(sheet):
            samples = _samples(sheet)
            return Stored(samples.values, False, None, samples.white_is_zero)
        values = np.asarray(_turn(sheet, _orientation(sheet)))
        inverted = deep.white_is_zero(sheet)  # Pillow has then swapped black and white.
        palette = np.reshape(sheet.getpalette() or [], (-1, 3)) if sheet.mode == "P" else None
        return Stored(~values if inverted else values, sheet.format in _LOSSY, palette, inverted)


@contextmanager
def _opened(path: str | os.PathLike[str], verify: bool = False) -> Iterator[Iterator[Sheet]]:
    """A file's pages, with only their headers read. Any failure in the block names the file.

    With `verify`, a partly written file raises. That reads more than the headers.
    """
    with naming(os.fspath(path)):
        if not os.path.getsize(path):
            raise ValueError("the file is empty")
        # Given a name, Pillow memory-maps uncompressed TIFFs, and scrambles those that need turning.
        with open(path, "rb") as stream:
            if stream.read(4) in _TIFF_STARTS:
                yield _tiff_sheets(stream, verify)
                return
            with Image.open(stream, formats=_FORMATS) as image:
                _check_size(image.size)
                if verify:
                    integrity.check_image(image, stream)
                yield iter([image])


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Any failure in the block becomes a message that names the image."""
    try:
        yield
    except Exception as error:  # damaged files make Pillow and PyAV raise nearly every built-in type
        raise FlawlineError(f"Cannot read {name}: {_reason(error)}.") from error


def _reason(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is damaged, or not an image of a supported kind"
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    return getattr(error, "strerror", None) or str(error).rstrip(".") or type(error).__name__


def _check_size(*sizes: tuple[int, ...]) -> None:
    """`sizes` has the width and height of each page, and for a TIFF page its depth."""
    if sum(map(math.prod, sizes)) > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    for width, height, *_ in sizes:
        if not width * height:
            raise ValueError("it has no pixels")
        if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
            raise ValueError(
                f"at {width:,} x {height:,} px, its aspect ratio is over the limit of {MAX_ASPECT_RATIO:,} to 1"
            )


def _tiff_pages(stream: IO[bytes]) -> list[Any]:
    import tifffile

    stream.seek(0)
    pages = list(islice(tifffile.TiffFile(stream).pages, MAX_PAGES + 1))
    if len(pages) > MAX_PAGES:
        raise ValueError(f"it is over the limit of {MAX_PAGES:,} pages")
    if not pages:
        raise UnidentifiedImageError
    return pages


def _tiff_sheets(stream: IO[bytes], verify: bool) -> Iterator[Sheet]:
    """Each page in turn. All headers are checked before any pixel is read."""
    pages = _tiff_pages(stream)
    pictures = [page for page in pages if not page.is_reduced and not page.is_mask] or pages[:1]
    _check_size(*((page.imagewidth, page.imagelength, page.imagedepth) for page in pictures))
    if verify:
        integrity.check_tiff_chain(pages[0].parent, stream)
        for page in pictures:
            integrity.check_tiff_page(page, stream)
    image = None
    for page in pictures:
        if deep.is_deep_tiff(page):
            yield _DeepTiff(page, stream)
        else:
            image = image or Image.open(stream, formats=["TIFF"])
            image.seek(page.index)
            yield image


def _sheet_of(image: Any) -> Sheet:
    """A caller's image. If it is a deep TIFF that Pillow has not yet loaded, its values are still to be had."""
    if image.format == "TIFF" and image.tile:
        page = _tiff_pages(image.fp)[image.tell()]
        if deep.is_deep_tiff(page):
            return _DeepTiff(page, image.fp)
    return image


def _samples(sheet: Sheet) -> Samples:
    """The upright values of a page that is deeper than 8 bits."""
    turn = _orientation(sheet)
    if isinstance(sheet, _DeepTiff):
        samples, turned = deep.tiff_samples(sheet.page, sheet.stream)
    else:
        samples, turned = deep.pillow_samples(sheet), False
    if turned:
        return samples
    return samples._replace(values=upright(samples.values, turn))


def upright(values: np.ndarray, turn: int) -> np.ndarray:
    """[h, w, ...] values, turned as the EXIF orientation `turn` asks."""
    values = values.swapaxes(0, 1) if turn in SIDEWAYS else values
    down, across = (-1 if turn in (3, 4, 7, 8) else 1), (-1 if turn in (2, 3, 6, 7) else 1)
    return values[::down, ::across]


def _plain_page(image: Image.Image, mode: str, scale: Scale | None) -> Page:
    size, turn = _upright_size(image), _orientation(image)
    if scale and image.format in ("JPEG", "MPO") and (factor := scale(*size)) <= 0.5:
        image.draft(None, (math.ceil(image.width * factor), math.ceil(image.height * factor)))
    return Page(_turn(_convert(image, mode), turn), size)


def _orientation(sheet: Sheet) -> int:
    """The EXIF orientation still to be applied. Pillow turns a TIFF itself."""
    if isinstance(sheet, _DeepTiff):
        return sheet.orientation
    if sheet.format == "TIFF":
        return 1
    try:
        # The base method, because PNG's own decodes the whole file in search of late EXIF data.
        return Image.Image.getexif(sheet).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):  # damaged metadata on sound pixels
        return 1


def _upright_size(sheet: Sheet) -> tuple[int, int]:
    width, height = sheet.size
    return (height, width) if _orientation(sheet) in SIDEWAYS else (width, height)


def _turn(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def _convert(image: Image.Image, mode: str) -> Image.Image:
    """Always a loaded copy, which outlives its file. Alpha is dropped."""
    if image.mode in ("P", "PA", "RGBa"):
        image = image.convert("RGBA")
    elif image.mode in ("LAB", "HSV"):
        image = image.convert("RGB")
    return image.convert(mode)


def _as_picture(values: np.ndarray) -> np.ndarray:
    """[h, w] or [h, w, 3]."""
    if values.ndim == 3 and values.shape[2] in (1, 3, 4):
        values = values[..., 0] if values.shape[2] == 1 else values[..., :3]
    elif values.ndim != 2:
        raise ValueError(f"its shape is {values.shape}, not height x width, with 1, 3 or 4 channels last")
    if values.dtype.kind not in "buif":
        raise ValueError(f"it holds {values.dtype}, not numbers")
    _check_size((values.shape[1], values.shape[0]))
    return values
