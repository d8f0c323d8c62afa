"""Searching whole images with the network as it learns, for the places that deserve a crop."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flawline.models.detector.examples import Example
from flawline.models.detector.network import STRIDE, DetectorNet
from flawline.support.device import autocast

BLOCK = 1024  # Pixels along the side of the most that the network is given at once, which bounds memory.
LARGEST = BLOCK**2  # Pixels. Of a larger image, a random part is searched for false alarms.
NOVELTY_PIXELS = 12_000_000
APART = 5  # Cells between two false alarms in an image.


class Peak(NamedTuple):
    score: float
    example: int
    x: int
    y: int


def false_alarms(
    net: DetectorNet,
    examples: list[Example],
    order: list[int],
    known: list[Peak],
    budget: float,
    random: np.random.Generator,
) -> list[Peak]:
    """The strongest peaks outside every mark, strongest first. About `budget` pixels are searched."""
    found = []
    for index, pixels in _within(budget, examples, order):
        left, top, part = _part(pixels, random)
        evidence = _logits(net, part).logsumexp(0)
        if (inside := examples[index].inside()) is not None:
            cells = inside[top::STRIDE, left::STRIDE][: evidence.shape[0], : evidence.shape[1]]
            evidence[torch.from_numpy(~cells)] = -torch.inf
        for mark in examples[index].marks:
            x0, y0, x1, y1 = (np.array(mark.box) - (left, top, left, top)) // STRIDE
            _blank(evidence, x0 - 2, y0 - 2, x1 + 2, y1 + 2)
        for _ in range(2):
            score, row, column = _strongest(evidence)
            found.append(Peak(score, index, left + _centre(column), top + _centre(row)))
            _blank(evidence, column - APART, row - APART, column + APART, row + APART)
    searched = {peak.example for peak in found}
    peaks = found + [peak for peak in known if peak.example not in searched]
    return sorted((peak for peak in peaks if peak.score > -np.inf), reverse=True)


def likely_places(
    net: DetectorNet, examples: list[Example], order: list[int], budget: float
) -> dict[tuple[int, int], tuple[int, int]]:
    """For (example, class) where the class has no mark, the (x, y) that looks most like it."""
    places = {}
    for index, pixels in _within(budget, examples, order, whole=True):
        peaks = defaultdict(list)
        for top, left in product(range(0, pixels.shape[0], BLOCK), range(0, pixels.shape[1], BLOCK)):
            logits = _logits(net, pixels[top : top + BLOCK, left : left + BLOCK])
            for label in examples[index].classes:
                score, row, column = _strongest(logits[label])
                peaks[label].append(Peak(score, index, left + _centre(column), top + _centre(row)))
        for label, found in peaks.items():
            places[index, label] = (max(found).x, max(found).y)
    return places


@torch.no_grad()
def sound_features(
    net: DetectorNet, examples: list[Example], order: list[int], random: np.random.Generator
) -> list[Tensor]:
    """The deepest features [1, D, h, w] of a sample of these images."""
    parts = (_part(pixels, random)[2] for _, pixels in _within(NOVELTY_PIXELS, examples, order))
    return [net.deepest(_tensor(net, part)) for part in parts]


def _within(
    budget: float, examples: list[Example], order: list[int], whole: bool = False
) -> Iterator[tuple[int, np.ndarray]]:
    for index in order:
        pixels = examples[index].pixels()
        yield index, pixels
        area = pixels.shape[0] * pixels.shape[1]
        budget -= area if whole else min(area, LARGEST)
        if budget <= 0:
            return


def _part(pixels: np.ndarray, random: np.random.Generator) -> tuple[int, int, np.ndarray]:
    rows, columns = pixels.shape[:2]
    height = min(rows, max(BLOCK, LARGEST // columns))
    width = min(columns, LARGEST // height)
    # Clipping makes parts at the borders, where false alarms gather, as likely as any.
    top = int(np.clip(random.integers(rows) - height // 2, 0, rows - height))
    left = int(np.clip(random.integers(columns) - width // 2, 0, columns - width))
    return left, top, pixels[top : top + height, left : left + width]


@torch.no_grad()
def _logits(net: DetectorNet, pixels: np.ndarray) -> Tensor:
    device, training = net.out.weight.device, net.training
    with autocast(device):
        logits, _ = net.eval().maps(_tensor(net, pixels))
    net.train(training)
    return logits[0].cpu()


def _tensor(net: DetectorNet, pixels: np.ndarray) -> Tensor:
    return torch.tensor(pixels, device=net.out.weight.device).permute(2, 0, 1)[None] / 255


def _strongest(cells: Tensor) -> tuple[float, int, int]:
    row, column = divmod(int(cells.argmax()), cells.shape[1])
    return float(cells[row, column]), row, column


def _blank(cells: Tensor, left: int, top: int, right: int, bottom: int) -> None:
    cells[max(0, top) : max(0, bottom + 1), max(0, left) : max(0, right + 1)] = -torch.inf


def _centre(cell: int) -> int:
    return cell * STRIDE + STRIDE // 2
