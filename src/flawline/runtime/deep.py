"""Reading files of more than 8 bits a channel, whose values Pillow would cut short, rescale or refuse."""

import io
import logging
import sys
from typing import IO, Any

import numpy as np
from PIL import Image

from flawline.runtime.levels import Samples

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2  # TIFF's PhotometricInterpretation
# libtiff hands over values in this machine's byte order, which Pillow overlooks for these kinds.
_NATIVE = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # It remarks on every maker's odd tags.


def is_deep_tiff(page: Any) -> bool:
    """For a page of tifffile's."""
    plain = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
    return bool(plain and page.dtype is not None and (page.dtype.itemsize > 1 or page.dtype.kind == "i"))


def tiff_samples(page: Any, stream: IO[bytes]) -> tuple[Samples, bool]:
    """The values of a page of tifffile's, and whether they have been turned upright."""
    try:
        values, turned = page.asarray(maxworkers=1), False
        if page.axes.startswith("S"):  # stored one channel after another
            values = np.moveaxis(values, 0, -1)
    except (ValueError, NotImplementedError, ImportError, AttributeError) as error:
        # LZW and a few other codecs need imagecodecs, which would add 80 MB to a line-side install.
        if "imagecodecs" not in str(error):
            raise
        values, turned = _through_libtiff(page, stream), True
    if values.ndim == 3 and page.photometric != _RGB and values.shape[2] not in (3, 4):
        values = values[..., 0]
    packed = page.dtype.kind == "u" and page.bitspersample < 8 * page.dtype.itemsize
    full = 2**page.bitspersample - 1 if packed else None
    return Samples(values, page.photometric == _WHITE_IS_ZERO, full), turned


def _through_libtiff(page: Any, stream: IO[bytes]) -> np.ndarray:
    def load(low_bytes: bool) -> np.ndarray:
        stream.seek(0)
        image: Any = Image.open(stream, formats=["TIFF"])
        image.seek(page.index)
        tile = image.tile[0]
        layout = _NATIVE.get(tile.args[0], tile.args[0])
        if low_bytes:
            layout = layout[:-1] + ("B" if sys.byteorder == "little" else "L")
        if image.use_load_libtiff:
            image.tile = [tile._replace(args=(layout, *tile.args[1:]))]
        return np.asarray(image).astype(page.dtype)

    advice = "its compression needs the package imagecodecs. Install that, or save it uncompressed"
    if page.samplesperpixel > 1 and page.axes.startswith("S"):
        raise ValueError(advice)
    try:
        values = load(low_bytes=False)
    except Image.UnidentifiedImageError as error:
        raise ValueError(advice) from error
    # Pillow reads 16-bit colour as its high bytes only. Reading again with the other byte order gives the low
    # bytes.
    return values << 8 | load(low_bytes=True) if page.samplesperpixel > 1 else values


def is_deep(image: Any) -> bool:
    """For an image of Pillow's."""
    return image.mode.startswith(("I", "F")) or _is_deep_png_colour(image) or _pnm_maximum(image) > 255


def pillow_samples(image: Any) -> Samples:
    """The values of an image for which `is_deep` holds, not yet turned."""
    if _is_deep_png_colour(image):
        return Samples(_png_colour(image))
    if (full := _pnm_maximum(image)) > 255:
        return Samples(_pnm(image), full=full)
    return Samples(np.asarray(image), white_is_zero(image))


def white_is_zero(image: Any) -> bool:
    return image.format == "TIFF" and image.tag_v2.get(262) == _WHITE_IS_ZERO


def _is_deep_png_colour(image: Any) -> bool:
    unread = image.format == "PNG" and image.mode in ("RGB", "RGBA") and image.tile
    return bool(unread and image.tile[0].args.endswith(";16B"))


def _png_colour(image: Any) -> np.ndarray:
    import av

    image.fp.seek(0)
    data = image.fp.read()
    Image.open(io.BytesIO(data)).load()  # raises on damage that FFmpeg would paper over
    codec: Any = av.CodecContext.create("png", "r")
    frames = codec.decode(av.Packet(data)) + codec.decode(None)
    return frames[0].to_ndarray(format="rgb48le")


def _pnm_maximum(image: Any) -> int:
    """The largest value that an unread PGM or PPM file allows, where Pillow would rescale by it. Otherwise 0."""
    rescaled = (
        image.format == "PPM" and image.mode != "1" and image.tile and image.tile[0].codec_name != "raw"
    )
    return image.tile[0].args[-1] if rescaled else 0


def _pnm(image: Any) -> np.ndarray:
    shape = (image.height, image.width, len(image.getbands()))
    count = int(np.prod(shape))
    image.fp.seek(image.tile[0].offset)
    if image.tile[0].codec_name == "ppm_plain":
        values = np.array(image.fp.read().split()[:count], np.uint16)
    else:
        values = np.frombuffer(image.fp.read(2 * count), ">u2").astype(np.uint16)
    if values.size < count:
        raise ValueError("the file is cut short")
    return values.reshape(shape)
