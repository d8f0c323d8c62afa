"""The terms of Eq. 5, and our own guard on the defect."""

import torch.nn.functional as F
from torch import Tensor

from flawline.synthesis.filters import box_blur

VISIBLE = 0.02  # A contrast below five grey levels is too faint to measure a share of.
LEAST_KEPT, MOST_KEPT = 0.8, 1.5  # Within these shares of its contrast, a defect may change freely.


def generator_hinge(fake: Tensor) -> Tensor:
    """Eq. 2, first term, from the discriminator's scores."""
    return -fake.mean()


def discriminator_hinge(real: Tensor, fake: Tensor) -> Tensor:
    """Eq. 2, second and third terms."""
    return F.relu(1 - real).mean() + F.relu(1 + fake).mean()


def cycle_loss(cycled: Tensor, original: Tensor) -> Tensor:
    """One of Eq. 3's two terms, per pixel."""
    return F.l1_loss(cycled, original)


def widen(masks: Tensor, pixels: int) -> Tensor:
    """Float masks [B, 1, H, W] grown on every side."""
    return (box_blur(masks, pixels) > 0).float()


def mean_within(images: Tensor, weights: Tensor) -> Tensor:
    """[B, C, 1, 1]; zero where there is no weight."""
    return (images * weights).sum((2, 3), keepdim=True) / weights.sum((2, 3), keepdim=True).clamp(min=1)


def hide(images: Tensor, masks: Tensor) -> Tensor:
    """Fill the masks with the mean of the rest."""
    return images.lerp(mean_within(images, 1 - masks), masks)


def contrast(images: Tensor, masks: Tensor) -> Tensor:
    """[B]: how much brighter the mask is than a ring around it; zero if either is empty."""
    ring = widen(masks, 4) - masks
    difference = (mean_within(images, masks) - mean_within(images, ring)).mean((1, 2, 3))
    return difference * ring.flatten(1).any(1)


def contrast_loss(translated: Tensor, original: Tensor, masks: Tensor) -> Tensor:
    """How far the share of each defect's contrast that translation kept lies outside the allowed range."""
    before, after = contrast(original, masks), contrast(translated, masks)
    size = before.abs()
    after = after * before.sign()
    beyond = F.relu(LEAST_KEPT * size - after) + F.relu(after - MOST_KEPT * size)
    return (beyond / size.clamp(min=VISIBLE)).mean()
