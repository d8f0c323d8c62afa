"""The classifier's loss, and how often each example is drawn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from flawline.runtime.spec import Head


def soft_targets(head: Head, smoothing: float) -> Tensor:
    """[K, K]: row k is the target for class k. An ordered head is smoothed towards its neighbours."""
    count = len(head.classes)
    steps = (torch.arange(count)[:, None] - torch.arange(count)).abs()
    spread = (-steps.float().square()).exp() * (steps > 0) if head.ordered else torch.ones(count, count)
    return (1 - smoothing) * torch.eye(count) + smoothing * spread / spread.sum(1, keepdim=True)


def cross_entropy(logits: Sequence[Tensor], labels: Tensor, targets: Sequence[Tensor]) -> Tensor:
    """[B, heads], zero where the label is -1: the belt paper's Eq. 4 and the metal paper's Eq. 5."""
    losses = [
        -(target[own] * z.log_softmax(1)).sum(1)
        for z, own, target in zip(logits, labels.T, targets, strict=True)
    ]
    return torch.stack(losses, 1) * (labels >= 0)


def sampling_weights(labels: np.ndarray, groups: np.ndarray, by_class: float, by_group: float) -> np.ndarray:
    """At 1, all classes, or all groups within a class, are drawn equally often. At 0, all examples are."""
    total = np.zeros(len(labels))
    codes = np.unique(groups, return_inverse=True)[1]
    for column in labels.T + 1:  # A missing label becomes 0.
        pairs = np.unique(column * len(codes) + codes, return_inverse=True)[1]
        weights = np.bincount(pairs)[pairs] ** -float(by_group)
        weights *= np.bincount(column)[column] ** (1 - by_class) / np.bincount(column, weights)[column]
        weights[column == 0] = 0
        total += weights / (weights.sum() or 1)
    return total / total.sum()
