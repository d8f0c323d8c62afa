"""Which belt an acknowledged stop covers: the part that was in view, and nothing that arrives later.

Findings alone cannot show this, because a rip that never ends gives the same box in every frame.
"""

import math

import numpy as np

from flawline.live import boxes
from flawline.live.boxes import Box
from flawline.live.motion import Vector, find_shift, has_changed
from flawline.live.sightings import Picture
from flawline.runtime.cells import patches_of

MAX_UNVERIFIED_FRAMES = 1  # in a row; one frame may mismatch because the belt has just begun to blur
MAX_SHIFT = 12  # cells; faster motion shows in the box of the findings
MIN_STEP = 6  # cells; a shorter step gives no direction, and its rounding error would add up
MARGIN = 8  # cells of belt around the defect that are compared
LENS_MARK_MARGIN = 32  # cells around the defect within which a mark on the lens must end
MIN_LENS_MARK_IOU = 0.6
TOLERANCE = 1 / 6  # of the frame's shorter side: how far findings may extend beyond the covered box


class VideoAcknowledgement:
    """Valid while the defect verifiably stands still, moves out with the belt, or is a small mark on the lens."""

    def __init__(self, box: Box, picture: Picture, is_connected: bool) -> None:
        """`is_connected` is false if `box` may enclose several separate marks."""
        self._box, self._reference, self._is_connected = box, picture, is_connected
        self._direction: Vector | None = None  # of the belt's travel, once a step has shown it
        self._unverified_count = 0

    def update(self, box: Box | None, picture: Picture, belt_running: bool) -> bool:
        """Whether the acknowledgement still covers the defect, whose findings in this frame lie in `box`."""
        if picture.image.shape != self._reference.image.shape:
            return False
        window = self._get_window(MARGIN)
        shift = find_shift(self._reference.cells, picture.cells, window, (MAX_SHIFT, MAX_SHIFT)) or (0, 0)
        if math.hypot(*shift) >= 2:  # One cell may be vibration.
            is_verified = self._follow_shift(shift, box, picture)
        else:
            is_verified = self._is_in_place(shift, box, picture, belt_running) or self._follow_box(
                box, picture
            )
        self._unverified_count = 0 if is_verified else self._unverified_count + 1
        return self._unverified_count <= MAX_UNVERIFIED_FRAMES

    def _follow_shift(self, shift: tuple[int, int], box: Box | None, picture: Picture) -> bool:
        """Whether the findings have moved with the pixels, by `shift` cells."""
        expected = boxes.shift(self._box, *(step * picture.cell_size for step in shift))
        if not self._contains(expected, box):
            return False
        if math.hypot(*shift) >= MIN_STEP:
            self._box, self._reference, self._direction = expected, picture, shift
        return True

    def _is_in_place(
        self, shift: tuple[int, int], box: Box | None, picture: Picture, belt_running: bool
    ) -> bool:
        """Whether the belt stands still, or the defect is a mark on the lens."""
        aligned, window = np.roll(picture.cells, (-shift[1], -shift[0]), (0, 1)), self._get_window(MARGIN)
        if not aligned[window].size or not self._contains(self._box, box):
            return False
        return (
            not belt_running
            or not has_changed(self._reference.cells[window], aligned[window], picture.cell_size)
            or self._is_lens_mark(aligned)
        )

    def _follow_box(self, box: Box | None, picture: Picture) -> bool:
        """Whether the defect's trailing edge has advanced. That of an endless rip stays at the frame's border."""
        if not box:
            return False
        direction = self._direction or boxes.step(self._box, box)
        axis = int(abs(direction[1]) > abs(direction[0]))
        sign = 1 if direction[axis] > 0 else -1
        trailing_edge = axis if sign > 0 else axis + 2
        min_advance = MIN_STEP * picture.cell_size
        if self._is_long(1 - axis):
            # A splice moves clear of its last box. A rip that wanders sideways overlaps it.
            min_advance = max(min_advance, boxes.size(self._box)[axis])
        if sign * (box[trailing_edge] - self._box[trailing_edge]) < min_advance:
            return False
        self._box, self._reference, self._direction = box, picture, direction
        return True

    def _contains(self, covered: Box, box: Box | None) -> bool:
        tolerance = round(TOLERANCE * min(self._reference.image.shape[:2]))
        return box is None or boxes.inside(box, boxes.grow(covered, tolerance))

    def _get_window(self, margin: int) -> tuple[slice, slice]:
        """The rows and columns of the cells under the covered box, and `margin` cells around it."""
        return self._reference.get_cell_slices(boxes.grow(self._box, margin * self._reference.cell_size))

    def _is_long(self, axis: int) -> bool:
        """Whether the covered box spans over half of the frame along x (0) or y (1)."""
        return boxes.size(self._box)[axis] > self._reference.image.shape[1 - axis] / 2

    def _is_lens_mark(self, cells: np.ndarray) -> bool:
        """Whether the same closed shape is still there. A straight rip looks fixed too, but has no ends."""
        window = self._get_window(LENS_MARK_MARGIN)
        in_box = np.zeros(cells.shape, bool)
        in_box[self._get_window(0)] = True
        if (self._is_connected and (self._is_long(0) or self._is_long(1))) or not in_box.any():
            return False
        pair = np.stack([self._reference.cells[window], cells[window]])
        contrast = pair - np.median(pair, axis=(1, 2), keepdims=True)  # [2, h, w]
        # The contrast that both frames share: brighter than the surface, or darker.
        shared = (contrast.min(0).clip(min=0) + contrast.max(0).clip(max=0)) * in_box[window]
        peak = shared.flat[np.abs(shared).argmax()]
        is_strong = contrast * peak > peak**2 / 2
        components = patches_of(is_strong.any(0))
        is_fixed = is_strong.all(0)
        shape = np.isin(components, components[is_fixed & in_box[window]])
        if not shape.any() or shape[[0, -1]].any() or shape[:, [0, -1]].any():
            return False
        return bool(is_fixed[shape].mean() >= MIN_LENS_MARK_IOU)


class LineScanAcknowledgement:
    """Covers the rows that were scanned before it. Each later frame is new belt, unless the belt is stopped."""

    def __init__(self, picture: Picture, tolerance: int) -> None:
        self._frame_height, self._tolerance = len(picture.image), tolerance
        self._covered_bottom = self._frame_height  # counted from the top of the latest frame

    def update(self, box: Box | None, picture: Picture, belt_running: bool) -> bool:
        """Whether the acknowledgement still covers the defect, whose findings in this frame lie in `box`."""
        if belt_running:
            self._covered_bottom -= self._frame_height
        self._frame_height = len(picture.image)
        return box is None or box[3] <= self._covered_bottom + self._tolerance
