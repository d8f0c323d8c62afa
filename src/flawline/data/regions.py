"""Annotated regions, kept as JSON in the manifest and drawn as masks on demand.

A region is an object with a "label" and one shape:

    "box"      [left, top, right, bottom]
    "polygon"  [x, y, x, y, ...]
    "runs"     "start length ...", down the columns, counted from 1 (Severstal)
    "counts"   alternating off and on lengths down the columns, as a list or packed text (COCO)
    "mask"     the path of a mask image; with "code", only its pixels of that value or colour

A polygon with "loose": true is a rotated box. A mask with "turn" needs its image's EXIF rotation.
Coordinates are pixels, or fractions with "unit": true. "size" is the [width, height] they were drawn on.
"""

import functools
import json
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageDraw

from flawline.runtime.decode import Stored, stored_values, upright
from flawline.runtime.masks import marked
from flawline.support.errors import FlawlineError
from flawline.support.threads import spread

Region = dict[str, Any]
Size = tuple[int, int]
T = TypeVar("T")

SLACK = 0.1  # share of a side by which a shape may overhang; more means wrong units or the wrong image
_ROUNDING = 0.01  # pixels; fractions written with six digits miss a pixel's edge by less


def labels_of(regions: str) -> list[str]:
    """The distinct labels, sorted."""
    return sorted({region["label"] for region in json.loads(regions or "[]")})


def relabelled(regions: str, names: dict[str, str]) -> str:
    return json.dumps(
        [each | {"label": names.get(each["label"], each["label"])} for each in json.loads(regions)]
    )


def mask_files(regions: str) -> list[str]:
    if '"mask"' not in regions:  # Quicker than parsing long runs.
        return []
    return [region["mask"] for region in json.loads(regions) if "mask" in region]


def each_image(work: Callable[[Any], T], images: list[dict[str, Any]]) -> Iterator[T]:
    """`map` over manifest rows, for work that draws their regions.

    Threads help only with mask files: decoding releases the GIL, and drawing boxes or runs does not.
    """
    has_files = any(mask_files(image["regions"]) for image in images)
    return spread(work, images) if has_files else map(work, images)


def rasterise(regions: str, size: Size, out: Size | None = None) -> dict[str, np.ndarray]:
    """Label -> bool [h, w] at `out`, for an image of upright `size`. No region vanishes when reduced."""
    masks: dict[str, np.ndarray] = {}
    width, height = out or size
    codes = functools.cache(mask_codes)  # One file serves a region for each of its classes.
    for region in json.loads(regions or "[]"):
        if region["label"] not in masks:
            # Run lengths count down the columns. Filling a column-major array with them is five times faster.
            by_column = "runs" in region or "counts" in region
            masks[region["label"]] = np.zeros((height, width), bool, "F" if by_column else "C")
        try:
            _draw(masks[region["label"]], region, size, codes)
        except (ValueError, OverflowError) as error:
            raise FlawlineError(f"A region labelled '{region['label']}' is unusable: {error}.") from error
    return masks


def _draw(mask: np.ndarray, region: Region, size: Size, codes: Callable[[str], np.ndarray]) -> None:
    drawn_on = _check_shape(region.get("size", size), size, "the image it was drawn on")
    extent = (1, 1) if region.get("unit") else drawn_on
    if "box" in region:
        _fill_box(mask, _fractions(region["box"], extent))
    elif "polygon" in region:
        _fill_polygon(mask, _fractions(region["polygon"], extent))
    elif "mask" in region:
        drawn = codes(region["mask"]) == region["code"] if "code" in region else marked(region["mask"])
        drawn = upright(drawn, region.get("turn", 1))
        _check_shape((drawn.shape[1], drawn.shape[0]), size, f"the mask {region['mask']}")
        mask |= _pool(drawn, mask.shape)
    else:
        spans = _run_spans(region["runs"]) if "runs" in region else _count_spans(region["counts"])
        mask |= _pool(_from_spans(*spans, drawn_on), mask.shape)


def same_shape(other: Size, size: Size) -> bool:
    """Annotations survive resizing of their image, but not a turn or a crop."""
    # The two aspect ratios, multiplied out. They may differ by as much as rounding to whole pixels explains.
    mismatch = abs(other[0] * size[1] - other[1] * size[0])
    return mismatch <= max(*other, *size) and max(other) <= 16 * max(size)


def _check_shape(other: Size, size: Size, what: str) -> Size:
    if not same_shape(other, size):
        raise ValueError(f"{what} is {other[0]}x{other[1]}, but the image is {size[0]}x{size[1]}")
    return other


def _fractions(coordinates: list[float], extent: Size) -> np.ndarray:
    """[n, 2] points as fractions of the image, clipped to it. ValueError if they lie well outside."""
    given = np.array(coordinates, float).reshape(-1, 2)

    if not np.isfinite(given).all():
        raise ValueError("a coordinate is not a number")

    def fits(sides: Size) -> bool:
        return bool((np.abs(given / sides - 0.5) <= 0.5 + SLACK).all())

    if not fits(extent):
        swapped = ". It would fit with width and height swapped, as an EXIF rotation swaps them"
        raise ValueError(
            f"it reaches well outside the image, which runs from 0,0 to {extent[0]},{extent[1]}"
            + swapped * fits((extent[1], extent[0]))
        )
    return (given / extent).clip(0, 1)


def check(region: Region) -> Region:
    """For readers, which know the file and line: ValueError if a shape lies outside its stated size."""
    extent = (1, 1) if region.get("unit") else region.get("size")
    if extent and (coordinates := region.get("box") or region.get("polygon")):
        _fractions(coordinates, extent)
    return region


def _span(values: np.ndarray, pixels: int) -> slice:
    """Every pixel that the values' range touches, and at least one."""
    first = min(math.floor(values.min() * pixels + _ROUNDING), pixels - 1)
    return slice(first, max(math.ceil(values.max() * pixels - _ROUNDING), first + 1))


def _fill_box(mask: np.ndarray, points: np.ndarray) -> None:
    mask[_span(points[:, 1], mask.shape[0]), _span(points[:, 0], mask.shape[1])] = True


def _fill_polygon(mask: np.ndarray, points: np.ndarray) -> None:
    rows, columns = _span(points[:, 1], mask.shape[0]), _span(points[:, 0], mask.shape[1])
    window = mask[rows, columns]
    corners = np.floor(points * mask.shape[::-1] + _ROUNDING) - (columns.start, rows.start)
    outline = corners.clip(0, np.array(window.shape[::-1]) - 1).ravel().tolist()
    canvas = Image.new("1", window.shape[::-1])
    draw = ImageDraw.Draw(canvas)
    draw.polygon(outline + outline[:2], fill=1)
    draw.line(outline + outline[:2], fill=1)  # keeps slivers that cover no pixel's centre
    window |= np.asarray(canvas)


def _run_spans(runs: str) -> tuple[np.ndarray, np.ndarray]:
    starts, lengths = np.array(runs.split(), np.int32).astype(np.int64).reshape(-1, 2).T
    return starts - 1, starts - 1 + lengths


def _count_spans(counts: str | list[int]) -> tuple[np.ndarray, np.ndarray]:
    edges = np.array(_unpack(counts) if isinstance(counts, str) else counts, np.int32).cumsum()
    return edges[:-1:2], edges[1::2]


def _unpack(text: str) -> list[int]:
    """COCO's packing: signed, 5 bits a character; from the fourth on, relative to the count two before."""
    counts: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        if not 0 <= code < 64 or shift > 35:
            raise ValueError("its run-length text is damaged")
        value |= (code & 31) << shift
        shift += 5
        if not code & 32:
            value -= (1 << shift) if code & 16 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts


def _from_spans(starts: np.ndarray, ends: np.ndarray, size: Size) -> np.ndarray:
    width, height = size
    total = width * height
    if (ends < starts).any() or (starts < -1).any() or (ends > total + height).any():
        raise ValueError(f"its runs do not fit in {width}x{height} pixels")
    order = starts.argsort(kind="stable")
    # The running maximum makes overlapping runs disjoint.
    edges = np.maximum.accumulate(np.column_stack([starts, ends])[order].ravel().clip(0, total))
    lengths = np.diff(edges, prepend=0, append=total)
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(width, height).T


def colour_code(red: Any, green: Any, blue: Any) -> Any:
    """One number for a colour, above any grey value or palette index."""
    return 1 << 24 | red << 16 | green << 8 | blue


def describe_code(code: int) -> str:
    return str(tuple(code.to_bytes(4)[1:]) if code >> 24 == 1 else code)


def mask_codes(path: str) -> np.ndarray:
    return codes_of(stored_values(path))


def codes_of(stored: Stored) -> np.ndarray:
    """int32 [h, w]: each pixel's value, palette index or `colour_code`."""
    planes = np.moveaxis(np.atleast_3d(stored.values), 2, 0).astype(np.int32)
    return colour_code(*planes[:3]) if len(planes) >= 3 else planes[0]


def _pool(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize so that an output pixel is on if any of its input pixels is."""
    for axis, pixels in enumerate(shape):
        if pixels != mask.shape[axis]:
            mask = np.logical_or.reduceat(mask, np.arange(pixels) * mask.shape[axis] // pixels, axis)
    return mask
