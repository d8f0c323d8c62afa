"""From a raw image to the pixels that the network sees. Training and prediction both go through here."""

import functools
import math
from typing import Literal, NamedTuple, cast

import numpy as np
from PIL import Image

from flawline.config.base import Section
from flawline.runtime.decode import Page, Source, decode, name_of, naming
from flawline.runtime.roi import Box, Roi, mirror_sources
from flawline.support.errors import FlawlineError
from flawline.support.limits import MAX_PIXELS

SMALLEST = 32  # The shortest side that a detector takes, in working pixels.


class View(NamedTuple):
    pixels: np.ndarray  # uint8 [h, w, c], at working resolution
    size: tuple[int, int]  # width and height of the raw image
    inside: np.ndarray | None = None  # bool [h, w]: the pixels within the region's mask, if it has one
    deep: bool = False  # the raw image has more than 8 bits a channel


class Geometry(Section):
    mode: Literal["whole", "tiles", "detector"]
    colour: bool
    size: tuple[int, int]  # Working width and height: of the image in `whole`, otherwise of one tile.
    tile: int  # Side of a tile, in raw pixels times `scale`.
    scale: float = 1.0  # Raw images are resized by this. `--scale` replaces it.
    crop: tuple[float, float, float, float] = (0, 0, 0, 0)  # Shares cut from left, top, right and bottom.
    roi: Roi | None = None  # The part of a raw image that is inspected. `--roi` replaces it.
    white: float | None = None  # The value that becomes 255 in images deeper than 8 bits.
    black: float | None = None  # The value that becomes 0. With None, each kind of data has its usual range.

    @property
    def channels(self) -> int:
        return 3 if self.colour else 1

    @property
    def factor(self) -> float:
        """Working pixels to one raw pixel, except in `whole`."""
        return self.scale * self.size[0] / self.tile

    def kept(self, width: int, height: int) -> Box:
        """What the crop and the region of interest leave of an image. Raises if the region does not suit it."""
        left, top, right, bottom = self.crop
        x, y = int(width * left), int(height * top)
        box = x, y, max(x + 1, round(width * (1 - right))), max(y + 1, round(height * (1 - bottom)))
        if self.roi is None:
            return box
        region = self.roi.box_in(width, height)
        left, top = max(box[0], region[0]), max(box[1], region[1])
        right, bottom = min(box[2], region[2]), min(box[3], region[3])
        if left >= right or top >= bottom:
            raise FlawlineError("the region of interest lies in the margin that image.crop cuts off")
        return left, top, right, bottom

    def mask(self, width: int, height: int) -> np.ndarray | None:
        """bool, the size of `kept`: the raw pixels that are inspected. None if all are."""
        if self.roi is None or not self.roi.mask:
            return None
        x, y, box_right, box_bottom = self.roi.box_in(width, height)
        left, top, right, bottom = self.kept(width, height)
        drawn = self.roi.mask_image().resize((box_right - x, box_bottom - y), Image.Resampling.NEAREST)
        return np.asarray(drawn)[top - y : bottom - y, left - x : right - x] > 0

    def inside(self, width: int, height: int) -> np.ndarray | None:
        """`mask` at working resolution, and padded as the pixels are. Callers share it, and must not change it."""
        return _masking(self, width, height).inside if self.roi and self.roi.mask else None

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        """The size that the kept part is resized to."""
        if self.mode == "whole":
            return self.size
        left, top, right, bottom = self.kept(width, height)
        return max(1, round((right - left) * self.factor)), max(1, round((bottom - top) * self.factor))

    def views(self, source: Source) -> list[View]:
        """One view for each page of an image."""

        def factor(width: int, height: int) -> float:
            left, top, right, bottom = self.kept(width, height)
            across, down = self.working_size(width, height)
            return max(across / (right - left), down / (bottom - top))

        pages = decode(source, colour=self.colour, white=self.white, black=self.black, scale=factor)
        with naming(name_of(source) or "the image"):
            return [View(self._fit(page), page.size, self.inside(*page.size), page.deep) for page in pages]

    def _fit(self, page: Page) -> np.ndarray:
        image, (width, height) = page.image, self.working_size(*page.size)
        if max(width, self._min_size[0]) * max(height, self._min_size[1]) > MAX_PIXELS:
            raise FlawlineError(f"at this scale it is over the limit of {MAX_PIXELS:,} pixels")
        # Cut first: resizing with a box alone would let a banner bleed into the last rows.
        box = None
        if self.roi:
            image, box = _cut(page, self.kept(*page.size))
        elif any(self.crop):
            image = image.crop(self.kept(*image.size))
        if box or image.size != (width, height):
            image = image.resize((width, height), Image.Resampling.BILINEAR, box)
        pixels = self.padded(np.asarray(image).reshape(height, width, -1))
        if self.roi and self.roi.mask:
            masking, flat = _masking(self, *page.size), pixels.reshape(-1, pixels.shape[2]).copy()
            flat[masking.outside] = flat[masking.sources]
            pixels = flat.reshape(pixels.shape)
        return pixels

    def padded(self, pixels: np.ndarray) -> np.ndarray:
        """Mirror an image out to the least that the network takes, which keeps its scale."""
        return mirrored_to(pixels, self._min_size)

    @property
    def _min_size(self) -> tuple[int, int]:
        return (SMALLEST, SMALLEST) if self.mode == "detector" else self.size


def _cut(page: Page, kept: Box) -> tuple[Image.Image, tuple[float, float, float, float]]:
    """The pixels that hold `kept`, and its place among them, which in a reduced JPEG lies between pixels."""
    image, (width, height) = page.image, page.size
    left, right = (x * image.width / width for x in kept[::2])
    top, bottom = (y * image.height / height for y in kept[1::2])
    x, y = int(left), int(top)
    return image.crop((x, y, math.ceil(right), math.ceil(bottom))), (left - x, top - y, right - x, bottom - y)


class _Masking(NamedTuple):
    inside: np.ndarray  # bool [h, w]
    outside: np.ndarray  # The flat index of each pixel that is not inside,
    sources: np.ndarray  # and of the one that is put in its place.


@functools.lru_cache(8)  # A camera's frames all share one.
def _masking(geometry: Geometry, width: int, height: int) -> _Masking:
    outside = Image.fromarray(~cast(np.ndarray, geometry.mask(width, height))).convert("F")
    # Resized as the image is, so a working pixel is inside only if nothing from outside is blended into it.
    share = np.asarray(outside.resize(geometry.working_size(width, height), Image.Resampling.BILINEAR))
    inside = geometry.padded(share[..., None])[..., 0] == 0
    if not inside.any():
        raise FlawlineError("at this scale nothing is left of the region of interest")
    return _Masking(inside, np.flatnonzero(~inside), mirror_sources(inside))


def mirrored_to(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """[h, w, c], at least as wide and high as `size`."""
    down, across = max(0, size[1] - pixels.shape[0]), max(0, size[0] - pixels.shape[1])
    return np.pad(pixels, ((0, down), (0, across), (0, 0)), "symmetric") if down or across else pixels


def is_blank(pixels: np.ndarray) -> bool:
    """Featureless, or black but for sensor noise."""
    middle = pixels[..., pixels.shape[2] // 2]
    row = middle[0, :64].tolist()
    if max(row) >= 32 and max(row) - min(row) > 3:  # Settles most images without reading them.
        return False
    brightest = int(middle.max())
    return brightest - int(middle.min()) <= 3 or (brightest < 32 and pixels.mean() < 5)
