"""Heat maps, which show only what counts as evidence: an image with no finding stays cold."""

import math

import numpy as np
from PIL import Image

from flawline.runtime.decision import evidence_of
from flawline.runtime.findings import Outline
from flawline.runtime.spec import Head, Spec


def support_of(head: Head, logits: np.ndarray, label: int) -> np.ndarray:
    """[K, h, w] to [h, w]: each cell's log-odds of a defect or, with no normal class, of the class `label`."""
    if head.normal:
        return evidence_of(logits, head.normal_index, axis=0)
    return -evidence_of(logits, label, axis=0)


def warmth_of(support: np.ndarray) -> np.ndarray:
    """A classifier's support from 0 to 1. Its cells rank places but are not calibrated, so the upper half glows."""
    middle, highest = np.median(support), support.max()
    return ((support - middle) / max(highest - middle, 1e-6)).clip(0, 1)


def cell_heat(spec: Spec, head: Head, support: np.ndarray, outlines: list[Outline]) -> np.ndarray:
    """[h, w] from 0 to 1."""
    if not head.normal:
        return warmth_of(support)
    heat = np.zeros(support.shape, np.float32)
    for outline in outlines:
        cells = tuple(outline.cells.T)
        warmth = warmth_of(support[cells])
        if spec.geometry.mode == "detector":  # Every cell of its outline is evidence.
            warmth = 0.7 + 0.3 * warmth
        heat[cells] = np.maximum(heat[cells], warmth)
    return heat


def over_raw_image(cells: np.ndarray, spec: Spec, size: tuple[int, int]) -> np.ndarray:
    """Mirrored padding is left out, and what is not inspected is cold."""
    width, height = spec.geometry.working_size(*size)
    cells = cells[: math.ceil(height / spec.stride), : math.ceil(width / spec.stride)]
    left, top, right, bottom = spec.geometry.kept(*size)
    down, across = cells.shape[0] / (bottom - top), cells.shape[1] / (right - left)  # cells to a raw pixel
    margins = [[top * down, (size[1] - bottom) * down], [left * across, (size[0] - right) * across]]
    return np.pad(cells, np.rint(margins).astype(int))


def overlay(image: Image.Image, warmth: np.ndarray) -> Image.Image:
    opacity = Image.fromarray((warmth**2 * 150).astype(np.uint8)).resize(image.size, Image.Resampling.BICUBIC)
    return Image.composite(Image.new("RGB", image.size, (255, 60, 0)), image.convert("RGB"), opacity)
