"""What the detector is asked for: the right cells, the right class, and above all the right peaks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from flawline.models.detector.crops import UNNAMED, Cell

DAMAGED_SHARE = 0.4  # Of the cells in loose boxes, the share that is taken for damage.
# No mark is certain. This keeps scores within about +-4, and so alike between trainings.
DOUBT = 0.02
# A made defect is certain. Its score may rise to about 5.5, which sets plain damage apart from odd surface.
MADE_DOUBT = 0.004
CLASS_WEIGHT = 3.0  # Of the class loss. At 1, the classes of overlapping defects are learnt too slowly.


def detector_loss(outputs: Tensor, targets: Tensor, made_share: float = 0.0) -> Tensor:
    """From the network's outputs [B, 1 + K, h, w] and the feed's targets [B, 3, h, w].

    It is a plain mean over crops, so processes that share a batch get the gradient that one would.
    """
    doubt = DOUBT + made_share * (MADE_DOUBT - DOUBT)
    outputs = outputs.flatten(2)
    evidence, votes = outputs[:, 0], outputs[:, 1:]
    states, labels, subject = targets.flatten(2).unbind(1)
    sound, boxed = states == Cell.SOUND, states == Cell.BOXED
    damaged = (states == Cell.MARKED) | _likeliest(evidence, boxed)

    cells = _mean(_miss(evidence, doubt), damaged) + 2 * _mean(F.softplus(evidence), sound)
    # A cell beside a mark may be in doubt, but no more: left free, it often becomes the peak.
    cells = cells + _mean(F.relu(evidence), states == Cell.BESIDE) / 5
    wrong_class = F.cross_entropy(votes, labels, ignore_index=UNNAMED, reduction="none", label_smoothing=0.05)
    classes = _mean(wrong_class, damaged)
    # An image is scored by its peak: one cell of a defect must be high, and every sound cell low.
    shown = (subject > 0) & (states != Cell.UNKNOWN)
    missed = _miss(_peak(evidence, shown), doubt) * shown.any(1)
    false_alarm = _miss(-_peak(evidence, sound), doubt) * sound.any(1)
    return (1.5 * cells + CLASS_WEIGHT * classes + missed + false_alarm).mean()


def _miss(evidence: Tensor, doubt: float) -> Tensor:
    """The cross-entropy of log-odds that should be high."""
    return F.softplus(-evidence) + doubt * evidence


def _mean(losses: Tensor, cells: Tensor) -> Tensor:
    """Over the chosen cells of each crop, so that a speck weighs as much as a stain."""
    return (losses * cells).sum(1) / cells.sum(1).clamp(min=1)


def _peak(evidence: Tensor, cells: Tensor) -> Tensor:
    """A soft maximum over the chosen cells of each crop, which also teaches the runners-up."""
    weights = torch.softmax(evidence.detach().masked_fill(~cells, -1e4), 1)
    return (weights * evidence).sum(1)


def _likeliest(evidence: Tensor, boxed: Tensor) -> Tensor:
    order = evidence.detach().masked_fill(~boxed, -torch.inf).argsort(dim=1, descending=True)
    ranks = order.argsort(1)
    return boxed & (ranks < DAMAGED_SHARE * boxed.sum(1, keepdim=True))
