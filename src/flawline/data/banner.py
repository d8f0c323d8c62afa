"""Finding burnt-in banners and scale bars, which can print the very label that a model should infer.

The median of many images blurs the subject away and keeps what is drawn on them all. A false cut hides
defects, so a mark counts only if it is shaped like text or a bar, is near an edge, and has a changing
picture beside it. A fixed camera's surroundings are no such picture, however the light on them changes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

_FEWEST = 4  # images, below which chance agreement is too likely
_PIXELS = 1_000_000  # larger images are reduced
_DEEPEST = 0.25  # share of a side that one cut may take
_CONTRAST = 45  # grey levels between ink and its backdrop
_SAME = 16  # grey levels that compression may move a drawn pixel by
_CHANGE = 3  # grey levels by which a pixel of the subject typically differs between images
_GRAIN = 1.0  # grey levels by which the subject's fine detail does, whatever the light
_RECURS = 0.35  # correlation of that detail between two halves of the images, which for a subject is near 0


class _Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def window(self) -> tuple[slice, slice]:
        return slice(max(self.top, 0), self.bottom), slice(max(self.left, 0), self.right)

    def depths(self, height: int, width: int) -> np.ndarray:
        """The cut from the left, top, right or bottom that would remove this box."""
        return np.array(
            [self.right / width, self.bottom / height, 1 - self.left / width, 1 - self.top / height]
        )

    def grown(self, by: int) -> "_Box":
        return _Box(self.left - by, self.top - by, self.right + by, self.bottom + by)


def find_banner(images: Sequence[np.ndarray]) -> tuple[float, float, float, float]:
    """The fractions to cut from the left, top, right and bottom of grey uint8 images; zeros for none."""
    cuts = np.zeros(4)
    for stack in _stacks(images):
        depths = [box.depths(*stack.shape[1:]) for box in _overlays(stack)]
        for depth in sorted(depths, key=lambda depth: -depth.min()):
            if depth.min() <= _DEEPEST and not (depth <= cuts).any():
                cuts[depth.argmin()] = depth.min()
    left, top, right, bottom = (np.ceil(cuts * 10_000) / 10_000).tolist()
    return left, top, right, bottom


def _stacks(images: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Arrays [n, h, w] in which an overlay would keep its place."""
    by_size = defaultdict(list)
    for image in images:
        by_size[image.shape].append(image)
    groups = list(by_size.values())
    yield from (_stack(group) for group in groups if len(group) >= max(_FEWEST, len(images) // 6))
    if len(groups) > 1 and len(images) >= _FEWEST:
        yield _stack(images)  # the overlay is scaled with the image
        height, width = np.min(list(by_size), axis=0) // 2  # or keeps its distance from a corner
        if min(height, width):
            yield _stack(
                [image[np.ix_(np.r_[:height, -height:0], np.r_[:width, -width:0])] for image in images]
            )


def _stack(images: Sequence[np.ndarray]) -> np.ndarray:
    height, width = np.median([image.shape for image in images], axis=0)
    factor = min(1, (_PIXELS / (height * width)) ** 0.5)
    size = max(1, round(width * factor)), max(1, round(height * factor))
    return np.stack([cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images])


def _overlays(stack: np.ndarray) -> Iterator[_Box]:
    median = _middle(stack)
    deviations = np.stack([cv2.absdiff(image, median) for image in stack])
    steady = (deviations <= _SAME).sum(axis=0) >= max(0.6 * len(stack), min(len(stack), 7))
    change = _middle(deviations)
    if np.median(change) < _CHANGE:
        return
    found = np.zeros(median.shape, bool)
    for polarity in (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT):  # light ink, then dark
        strokes = _strokes(median, polarity)
        for mark, is_text in sorted(_marks(strokes, steady), key=lambda mark: not mark[1]):  # words first
            ink = strokes[mark.window] & steady[mark.window]
            if found[mark.window][ink].mean() > 0.5 or mark.depths(*median.shape).min() > _DEEPEST:
                continue
            box = _panel(median, mark, strokes) or _caption(stack, mark, median[mark.window][ink], polarity)
            slot = not is_text and box.width >= median.shape[1]  # a bare bar on a band may be machinery
            sprawls = min(box.height / median.shape[0], box.width / median.shape[1]) > _DEEPEST
            noise = float(np.median(change[mark.window][ink]))
            if (
                not slot
                and not sprawls
                and _changes_beside(change, box, noise)
                and not _is_scenery(stack, box)
            ):
                found[box.window] = True
                yield box.grown(1)


def _middle(stack: np.ndarray) -> np.ndarray:
    return np.sort(stack, axis=0, kind="stable")[len(stack) // 2]  # stable is radix sort: fastest on bytes


def _strokes(image: np.ndarray, polarity: int) -> np.ndarray:
    """Pixels of thin shapes that stand out from their backdrop."""
    reach = max(9, min(image.shape) // 30) | 1
    return cv2.morphologyEx(image, polarity, np.ones((reach, reach), np.uint8)) > _CONTRAST


def _components(mask: np.ndarray) -> list[tuple[_Box, int]]:
    """Each connected part's box and area."""
    stats = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:]
    return [(_Box(x, y, x + w, y + h), area) for x, y, w, h, area in stats[stats[:, 4] >= 6].tolist()]


def _marks(strokes: np.ndarray, steady: np.ndarray) -> Iterator[tuple[_Box, bool]]:
    """Scale bars and words, and which are words."""
    height, width = strokes.shape
    glyphs = np.zeros(strokes.shape, bool)
    for box, area in _components(strokes):
        inside = box.left > 0 and box.top > 0 and box.right < width and box.bottom < height
        if not inside or box.height > height // 8 or box.width > width // 2:
            continue
        core = strokes[box.window] & steady[box.window]
        length, thickness = core.sum(axis=1).max(), core.any(axis=1).sum()
        if length >= max(4 * thickness, width // 40, 12, 0.5 * box.width):
            yield box, False
        elif box.height >= 5 and box.width <= 4 * box.height and core.sum() >= 0.5 * area:
            glyphs[box.window] |= strokes[box.window]
    gap = np.ones((1, max(9, min(height, width) // 30)), np.uint8)
    for line, _ in _components(cv2.morphologyEx(glyphs.astype(np.uint8), cv2.MORPH_CLOSE, gap)):
        areas = [area for _, area in _components(glyphs[line.window])]
        if len(areas) >= 3 and max(areas) > 1.15 * min(areas):  # bolts and ruler ticks are all alike
            yield line, True


def _panel(median: np.ndarray, mark: _Box, strokes: np.ndarray) -> _Box | None:
    """The plain band or box that a mark is printed on, if there is one."""
    around = mark.grown(3).window
    backdrop = median[around][~strokes[around]]
    plain = np.abs(median.astype(np.int16) - np.median(backdrop)) <= _SAME // 2
    for box, area in _components(plain):
        holds = (
            box.left <= mark.left
            and box.top <= mark.top
            and box.right >= mark.right
            and box.bottom >= mark.bottom
        )
        narrow = min(box.height / median.shape[0], box.width / median.shape[1]) <= _DEEPEST
        if holds and narrow and area >= 0.6 * box.width * box.height:
            return box.grown(1)  # with its outline
    return None


def _caption(stack: np.ndarray, mark: _Box, ink: np.ndarray, polarity: int) -> _Box:
    """A mark with the text round it, which may differ from image to image but shares its ink."""
    level, reach = np.median(ink), max(9, min(stack.shape[1:]) // 30)
    each = np.stack([_strokes(image, polarity) & (np.abs(image - level) <= _SAME) for image in stack])
    inked = cv2.blur(each.mean(axis=0), (3, 3))
    often = inked > 0.08 + 3 * inked.mean()
    often[mark.window] = True
    parts = cv2.connectedComponents(cv2.dilate(often.astype(np.uint8), np.ones((reach, reach), np.uint8)))[1]
    rows, columns = np.nonzero(often & (parts == parts[mark.top, mark.left]))
    return _Box(columns.min(), rows.min(), columns.max() + 1, rows.max() + 1).grown(2)


def _changes_beside(change: np.ndarray, box: _Box, noise: float) -> bool:
    """Whether the picture round a box differs between images, as a fixed camera's background does not."""
    ring = np.zeros(change.shape, bool)
    ring[box.grown(8).window] = True
    ring[box.window] = False
    return bool(ring.any() and np.median(change[ring]) >= _CHANGE + 2 * noise)


def _is_scenery(stack: np.ndarray, box: _Box) -> bool:
    """Whether only the light changes round a box: its fine detail is the same in every image, or there is none."""
    ring = np.zeros(stack.shape[1:], bool)
    ring[box.grown(14).window] = True
    ring[box.grown(5).window] = False  # The box's own edge shows in the detail this far out.
    if not ring.any():
        return True
    details = np.stack([_detail(image)[ring] for image in stack])  # [images, pixels]
    even, odd = np.median(details[::2], axis=0), np.median(details[1::2], axis=0)
    own = np.abs(details - np.median(details, axis=0)).mean(axis=1)
    recurs = np.vdot(even, odd) > _RECURS * np.linalg.norm(even) * np.linalg.norm(odd)
    return bool(recurs or np.median(own) < _GRAIN)


def _detail(image: np.ndarray) -> np.ndarray:
    """What is coarser than a sensor's noise, and finer than light and shade."""
    values = image.astype(np.float32)
    return cv2.blur(values, (3, 3)) - cv2.blur(values, (9, 9))
