"""The region of interest: the part of a raw image that is inspected, as a box or a mask."""

import base64
import io
import os
import re
from collections.abc import Sequence

import numpy as np
from PIL import Image

from flawline.config.base import Section
from flawline.runtime.decode import probe
from flawline.runtime.masks import marked, survey
from flawline.support.errors import FlawlineError

Box = tuple[int, int, int, int]
WHOLE = "all"  # As a region, the whole image.
SLACK = 0.05  # The share by which an image's proportions may differ from those that a region was drawn for.


class Roi(Section):
    box: Box  # Left, top, right and bottom, in the upright raw image's pixels.
    frame: tuple[int, int] | None = None  # The width and height it was drawn for. None suits any.
    mask: str = ""  # Within the box: a PNG file in base64, white where it is inspected. Empty for all of it.

    def box_in(self, width: int, height: int) -> Box:
        """The box in an image of this size. It follows a resized image, and refuses one of another shape."""
        drawn_width, drawn_height = self.frame or (width, height)
        across, down = width / drawn_width, height / drawn_height
        if abs(across / down - 1) > SLACK:
            raise FlawlineError(
                f"the region of interest was drawn for {drawn_width}x{drawn_height} images, and this one is "
                f"{width}x{height}. Give a region for it, or --roi {WHOLE}"
            )
        left, top, right, bottom = self.box
        left, right = round(left * across), min(width, round(right * across))
        top, bottom = round(top * down), min(height, round(bottom * down))
        if left >= right or top >= bottom:
            raise FlawlineError(f"the region of interest lies outside the {width}x{height} image")
        return left, top, right, bottom

    def mask_image(self) -> Image.Image:
        """Mode L, the size of `box`."""
        return Image.open(io.BytesIO(base64.b64decode(self.mask)), formats=["PNG"]).convert("L")


Region = Roi | str | os.PathLike | Sequence[int] | np.ndarray


def roi_of(given: Region) -> Roi | None:
    """From a box, the text of `--roi`, a mask image's path, or a mask [h, w]. None is the whole image."""
    if isinstance(given, Roi):
        return given
    if isinstance(given, np.ndarray) and given.ndim == 2:
        return _from_mask(given != 0, "The mask")
    if not isinstance(given, str | os.PathLike):
        return _from_box([str(side) for side in given])
    text = os.fspath(given)
    if text == WHOLE:
        return None
    if re.fullmatch(r"[-\d.,;\s()\[\]]*", text):
        return _from_box(re.findall(r"[-\d.]+", text))
    probe(text)  # Raises with the reason if it is no image.
    found = survey(text)
    if not found or not found.drawn:
        raise FlawlineError(f"{text} is not a mask. Paint what is to be inspected white, and the rest black.")
    return _from_mask(marked(text), f"The mask {text}")


def _from_box(sides: list[str]) -> Roi:
    if len(sides) == 4 and all(map(str.isdecimal, sides)):
        left, top, right, bottom = map(int, sides)
        if left < right and top < bottom:
            return Roi(box=(left, top, right, bottom))
    raise FlawlineError(
        "A region of interest is LEFT,TOP,RIGHT,BOTTOM in whole pixels, such as 150,0,810,540, "
        f"or a mask image. It cannot be {','.join(sides)!r}."
    )


def _from_mask(inside: np.ndarray, name: str) -> Roi:
    image = Image.fromarray(inside)
    box = image.getbbox()
    if box is None:
        raise FlawlineError(f"{name} is all black. Paint what is to be inspected white.")
    image, file = image.crop(box), io.BytesIO()
    image.save(file, "PNG", optimize=True)
    is_a_box = np.asarray(image).all()
    return Roi(
        box=box, frame=inside.shape[::-1], mask="" if is_a_box else base64.b64encode(file.getvalue()).decode()
    )


def mirror_sources(inside: np.ndarray) -> np.ndarray:
    """For each pixel outside a mask [h, w], row by row: the flat index of the one inside that stands in for it.

    A network sees some way round each place, so what lies outside the mask could raise an alarm inside it.
    A flat fill would draw an edge there. Mirroring, as at the border of an image, carries the surface on.
    """
    rows, columns = np.nonzero(~inside)
    across, across_distance = _mirrored_in_row(inside, rows, columns)
    down, down_distance = _mirrored_in_row(inside.T, columns, rows)
    width = inside.shape[1]
    sources = np.where(across_distance <= down_distance, rows * width + across, down * width + columns)
    # A pixel with nothing inside in its row or its column takes any that is inside.
    return np.where(inside.ravel()[sources], sources, inside.argmax())


def _mirrored_in_row(
    inside: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For these pixels: the column mirrored in the row's nearest edge of the mask, and how far that edge is."""
    width, far = inside.shape[1], 2 * sum(inside.shape)
    numbers = np.arange(width, dtype=np.int32)
    before = np.maximum.accumulate(np.where(inside, numbers, -far), axis=1)[rows, columns]
    after = np.minimum.accumulate(np.where(inside, numbers, far)[:, ::-1], axis=1)[:, ::-1][rows, columns]
    edge = np.where(columns - before <= after - columns, before, after)
    mirrored = (2 * edge - columns).clip(0, width - 1)
    # Where the mask is too narrow to hold the mirror image, its edge is repeated.
    source = np.where(inside[rows, mirrored], mirrored, edge.clip(0, width - 1))
    return source, np.abs(columns - edge)
