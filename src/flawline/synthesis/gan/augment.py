"""Crops, and differentiable augmentation (Zhao et al., 2020) against memorising a few scenes."""

import torch
from torch import Tensor

from flawline.synthesis.gan.domain import uniform


def flip(images: Tensor, rng: torch.Generator) -> Tensor:
    """One of the square's eight symmetries for each image."""
    turns = torch.randint(8, (len(images),), generator=rng).tolist()
    return torch.stack(
        [
            (image.mT if turn > 3 else image).rot90(turn, (1, 2))
            for image, turn in zip(images, turns, strict=True)
        ]
    )


def augment(images: Tensor, rng: torch.Generator) -> Tensor:
    mean = images.mean((1, 2, 3), keepdim=True)
    lit = (images - mean) * uniform(images, 0.7, 1.3, rng) + mean + uniform(images, -0.15, 0.15, rng)
    # Mirrored but never turned, or the generator could not learn which way the grain runs.
    for axis in (2, 3):
        lit = torch.where(uniform(images, 0, 1, rng) < 0.5, lit.flip(axis), lit)
    return lit


def crop(images: Tensor, interest: Tensor, side: int, rng: torch.Generator) -> Tensor:
    """A square of each image, around a point drawn in proportion to `interest` [B, 1, S, S]."""
    size = images.shape[-1]
    side = min(side, size)
    running = (interest.flatten(1).cpu() + 1e-8).cumsum(1)
    points = torch.searchsorted(running, torch.rand(len(images), 1, generator=rng) * running[:, -1:])
    corners = (torch.cat([points // size, points % size], 1) - side // 2).clamp(0, size - side).tolist()
    return torch.stack(
        [image[:, y : y + side, x : x + side] for image, (y, x) in zip(images, corners, strict=True)]
    )
