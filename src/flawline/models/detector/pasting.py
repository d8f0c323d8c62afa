"""Moving a marked defect onto another image, so that the network cannot know it by its surroundings."""

from dataclasses import replace

import cv2
import numpy as np

from flawline.models.detector.crops import Spot, Window, paint
from flawline.models.detector.examples import Example, Mark

LONGEST, LARGEST = 200, 5000  # Pixels of length and of area. A larger defect is its own surroundings.
RIM = 8  # Pixels round the mark that tell how light its surface is.
ROOM = 256  # Pixels of the new image kept on each side, which is more than a crop reaches.


def paste(spot: Spot, onto: Example, random: np.random.Generator) -> Spot:
    """The spot's subject on a random part of `onto`, or the spot itself if that would look false."""
    mark = spot.subject
    if mark is None or mark.mask is None or max(mark.mask.shape) > LONGEST or mark.mask.sum() > LARGEST:
        return spot
    source = _round(mark.box, RIM, spot.pixels)
    patch, mask = _view(spot.pixels, source).astype(np.float32), paint(mark, source)
    if mask is None:
        return spot
    # A chip at the image's border stays at that border, and is not turned.
    at_left, at_right = source.left == 0, source.left + source.width == spot.pixels.shape[1]
    at_top, at_bottom = source.top == 0, source.top + source.height == spot.pixels.shape[0]
    if not (at_left or at_right or at_top or at_bottom):
        patch, mask = _turn(patch, mask, random)

    pixels = onto.pixels()
    height, width = mask.shape
    spare_rows, spare_columns = pixels.shape[0] - height, pixels.shape[1] - width
    if min(spare_rows, spare_columns) < 0 or not mask.any():
        return spot
    left = _offset(spare_columns, at_left, at_right, random)
    top = _offset(spare_rows, at_top, at_bottom, random)
    pasted = Mark(mark.label, (left, top, left + width, top + height), mask > 0)
    blended = _blend(patch, mask, _view(pixels, Window(left, top, width, height)))
    if blended is None:
        return spot

    kept = _round(pasted.box, ROOM, pixels)  # Copying the whole of a large image would be slow.
    canvas = _view(pixels, kept).copy()
    place = Window(left - kept.left, top - kept.top, width, height)
    _view(canvas, place)[:] = blended
    marks = [_shifted(each, kept) for each in (*onto.marks, pasted)]
    y, x = random.choice(np.argwhere(mask))
    return Spot(canvas, marks, place.left + x, place.top + y, marks[-1])


def _blend(patch: np.ndarray, mask: np.ndarray, surface: np.ndarray) -> np.ndarray | None:
    """The defect in the surface's light, with a soft edge. None if the surface is too unlike its own."""
    grown = cv2.dilate(mask, np.ones((5, 5), np.uint8))
    rim = grown == 0
    if rim.sum() < 20:
        return None
    gain = (surface[rim].mean(0) + 3) / (patch[rim].mean(0) + 3)
    if not 0.4 < gain.mean() < 2.5:  # Such as the dark behind a part.
        return None
    opacity = cv2.GaussianBlur(grown, (0, 0), 1.5)[..., None]
    return (surface * (1 - opacity) + patch * gain * opacity).round().clip(0, 255)


def _turn(patch: np.ndarray, mask: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """By any angle, and resized a little."""
    height, width = mask.shape
    matrix = cv2.getRotationMatrix2D((0, 0), random.uniform(0, 360), np.exp(random.uniform(-0.3, 0.3)))
    corners = matrix[:, :2] @ np.array([[0, width, 0, width], [0, 0, height, height]])
    matrix[:, 2] = -corners.min(1)
    width, height = np.ptp(corners, axis=1).astype(int).tolist()
    patch = cv2.warpAffine(
        patch, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    covered = cv2.warpAffine(mask, matrix, (width, height)) > 0.3
    return patch.reshape(height, width, -1), covered.astype(np.float32)


def _offset(spare: int, at_start: bool, at_end: bool, random: np.random.Generator) -> int:
    if at_start:
        return 0
    return spare if at_end else int(random.integers(spare + 1))


def _round(box: tuple[int, int, int, int], margin: int, pixels: np.ndarray) -> Window:
    left, top = max(0, box[0] - margin), max(0, box[1] - margin)
    right, bottom = min(pixels.shape[1], box[2] + margin), min(pixels.shape[0], box[3] + margin)
    return Window(left, top, right - left, bottom - top)


def _view(pixels: np.ndarray, window: Window) -> np.ndarray:
    return pixels[window.top : window.top + window.height, window.left : window.left + window.width]


def _shifted(mark: Mark, origin: Window) -> Mark:
    left, top, right, bottom = mark.box
    return replace(mark, box=(left - origin.left, top - origin.top, right - origin.left, bottom - origin.top))
