"""Superimposes two defects in one training crop.

Data sets rarely show two classes at one position. Without such crops, the network labels a tear that runs through
a patch of cracks by its surroundings, as a crack.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from flawline.models.detector.crops import UNNAMED, Cell

LabelledCrop = tuple[
    np.ndarray, np.ndarray
]  # As `cut` returns: uint8 [side, side, C], targets [3, cells, cells].
EDGE_SIGMA = 2.0  # In pixels.
MIN_BODY_CELLS = 6  # Of the 3 x 3 cells around a cell. With fewer, it is at a tip or on a thin part.
LEVEL_OFFSET = 3  # Grey levels added before dividing, so that a black background gives a finite ratio.


def superimpose(base: LabelledCrop, other: LabelledCrop, ranks: Sequence[int]) -> LabelledCrop:
    """`base` with the defects of `other`. A cell that both cover gets the class with the higher `ranks[label]`."""
    (pixels, targets), (other_pixels, other_targets) = base, other
    is_defect, is_other_defect = (
        np.isin(each[0], (Cell.MARKED, Cell.BOXED)) for each in (targets, other_targets)
    )
    mask = cv2.resize(is_other_defect.astype(np.float32), pixels.shape[:2], interpolation=cv2.INTER_NEAREST)
    if mask.all() or is_defect.all():  # No background to measure, or an image-level label.
        return base
    # As a ratio to its background, a defect keeps its contrast and lets the one beneath show through.
    ratio = (other_pixels + float(LEVEL_OFFSET)) / (np.median(other_pixels[mask == 0], axis=0) + LEVEL_OFFSET)
    opacity = cv2.GaussianBlur(mask, (0, 0), EDGE_SIGMA)[..., None]
    blended = (pixels * (1 + opacity * (ratio - 1))).round().clip(0, 255).astype(np.uint8)

    is_worse = np.take(ranks, other_targets[1]) > np.take(ranks, targets[1])
    is_beside = (other_targets[0] == Cell.BESIDE) & (targets[0] == Cell.SOUND)
    is_replaced = is_beside | (is_other_defect & (is_worse | ~is_defect))
    merged = np.where(is_replaced, other_targets, targets)
    _unlabel_tips(merged[1], is_defect | is_other_defect, ranks)
    return blended, merged


def _unlabel_tips(labels: np.ndarray, is_defect: np.ndarray, ranks: Sequence[int]) -> None:
    """Among lesser defects, the tips of the worst one look like them. Labelled, they teach that cracks are tears."""
    cell_ranks = np.where(is_defect, np.take(ranks, labels), 0)
    if len(np.unique(cell_ranks[is_defect])) > 1:
        is_worst = cell_ranks == cell_ranks.max()
        counts = cv2.boxFilter(
            is_worst.astype(np.float32), -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT
        )
        labels[is_worst & (counts < MIN_BODY_CELLS)] = UNNAMED
