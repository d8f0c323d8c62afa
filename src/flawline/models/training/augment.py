"""Augmentation of a whole batch at once, on its device."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from flawline.models.training.degrade import degrade
from flawline.synthesis.filters import affine_grid
from flawline.synthesis.gan.domain import uniform

if TYPE_CHECKING:
    from flawline.config.augment import Augment


def augment(images: Tensor, settings: Augment, view: int | None, rng: torch.Generator) -> Tensor:
    """[B, C, H, W] in 0..1. With a `view`, the result is a square of that side from anywhere in the image."""
    changed = torch.rand(len(images), generator=rng) < settings.share
    images = _warp(images, settings, view, changed, rng)
    lit = _relight(images, settings, rng)
    if settings.camera:
        lit = degrade(lit, settings.camera, rng)
    if changed.all():
        return lit
    return torch.where(changed.view(-1, 1, 1, 1).to(images.device, non_blocking=True), lit, images)


def _warp(
    images: Tensor, settings: Augment, view: int | None, changed: Tensor, rng: torch.Generator
) -> Tensor:
    count, _, height, width = images.shape
    out = (min(view, height), min(view, width)) if view else (height, width)
    draws = torch.rand(8, count, generator=rng)  # From 0 to 1, for each image.
    turning, tilting, zooming, mirroring = draws[:4]
    shifting, nudging = draws[4:6].T, draws[6:].T  # [B, 2]
    # Only a square can take a quarter turn and stay whole. Other images get half turns.
    any_quarter = settings.turn and out[0] == out[1]
    quarters = (turning * 4).floor() if any_quarter else (turning * 2).floor() * 2
    angle = changed * (quarters * math.pi / 2 + (2 * tilting - 1) * math.radians(settings.rotate))
    low, high = map(math.log, settings.zoom)
    reach = (-changed.float() * (low + (high - low) * zooming)).exp()  # One over the zoom.
    mirror = torch.where(changed & (mirroring < 0.5), -1.0, 1.0)
    cos, sin = angle.cos(), angle.sin()
    turn = torch.stack([cos * mirror, -sin, sin * mirror, cos], 1).view(-1, 2, 2)
    # affine_grid runs from -1 to 1 on both sides, so go through pixels to keep angles true.
    inner, outer = torch.tensor(out[::-1]), torch.tensor([width, height])
    matrix = turn * reach.view(-1, 1, 1) * inner / outer[:, None]
    offset = (2 * shifting - 1) * (2 * settings.shift * changed[:, None] + 1 - inner / outer)
    # Whole pixels, which blur nothing. Crops of one class often share their place on JPEG's 8 px grid, and a
    # network that can see the grid learns that in place of the defect.
    offset += changed[:, None] * ((nudging * 8).floor() - 4) * 2 / outer
    theta = torch.cat([matrix, offset[..., None]], 2).to(images.device, non_blocking=True)
    grid = affine_grid(theta, *out)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _relight(images: Tensor, settings: Augment, rng: torch.Generator) -> Tensor:
    if settings.hue and images.shape[1] == 3:
        images = _recolour(images, settings.hue, rng)
    contrast, brightness = (uniform(images, -settings.light, settings.light, rng).exp() for _ in range(2))
    # Contrast about the mean of each channel, which keeps the tint.
    mean = images.mean((2, 3), keepdim=True)
    return torch.addcmul(mean * (brightness - contrast), images, contrast).clamp_(0, 1)


def _recolour(images: Tensor, amount: float, rng: torch.Generator) -> Tensor:
    """Turn colours about the grey axis by up to `amount` of a full turn, and scale their saturation."""
    angle = uniform(images, -amount, amount, rng) * 2 * math.pi
    grey = images.mean(1, keepdim=True)
    across = (images.roll(1, 1) - images.roll(-1, 1)) / math.sqrt(3)
    return grey + ((images - grey) * angle.cos() + across * angle.sin()) * uniform(images, 0.8, 1.2, rng)
