"""Pasting: cutting a defect out of a source image, and laying it on the target's surface.

Nothing here is learnt. Images are float [B, C, S, S] in 0..1, and masks float [B, 1, S, S].
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from flawline.synthesis.filters import affine_grid, box_blur, enlarge
from flawline.synthesis.gan.augment import flip
from flawline.synthesis.gan.domain import uniform
from flawline.synthesis.gan.losses import VISIBLE, mean_within, widen

CELLS = 8  # Lighting is what varies more slowly than an eighth of a tile.
DEPTH = 1.3, 7  # A defect's mean deviation, as a multiple of the surface's roughness.
SMOOTHEST = 0.02  # Added to that roughness, so that a defect can be seen on a blank surface too.
ZOOM = 0.5, 1.3


def relief(images: Tensor, masks: Tensor) -> Tensor:
    """The images less their lighting, which is judged from outside the masks."""
    weights = 1.001 - masks
    cells = F.adaptive_avg_pool2d(torch.cat([images * weights, weights], 1), CELLS)
    cells = cells + box_blur(cells, 1) + 0.02 * cells.mean((2, 3), keepdim=True)
    return images - enlarge(cells[:, :-1] / cells[:, -1:], images.shape[-1])


def ridges(images: Tensor) -> Tensor:
    """[B, 1, S, S]: marks a few pixels wide, negative where dark."""
    grey = images.mean(1, keepdim=True)
    return box_blur(grey, 1) - box_blur(grey, 5)


def polarity(marks: Tensor) -> Tensor:
    """[B, 1, 1, 1]: 1 where the strongest marks are bright, -1 where they are dark."""
    return torch.where(marks.pow(3).sum((1, 2, 3), keepdim=True) < 0, -1, 1)


def soften(masks: Tensor) -> Tensor:
    """Still one inside the mask, and fading to zero over two pixels around it."""
    return box_blur(widen(masks, 1), 1)


def transplant(images: Tensor, donors: Tensor, masks: Tensor) -> Tensor:
    """Add what sets the donor's masked part apart from its surroundings."""
    return (images + soften(masks) * relief(donors, masks)).clamp(0, 1)


def cut_out(images: Tensor, masks: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Each defect at any turn and size, as a bright mark of mean deviation one on zero, and its new mask."""
    marks = (relief(images, masks) * soften(masks)).mean(1, keepdim=True)
    marks = marks * polarity(marks) / mean_within(marks.abs(), masks).clamp(min=VISIBLE)
    moved = _move(flip(torch.cat([marks, masks], 1), rng), rng)
    return moved[:, :1], moved[:, 1:].round()


def _move(layers: Tensor, rng: torch.Generator) -> Tensor:
    """Turn, zoom and bend each image about the middle of its mask, which is its last layer."""
    count, size = len(layers), layers.shape[-1]
    places = affine_grid(torch.eye(2, 3, device=layers.device)[None], size, size).movedim(3, 1)
    middle = mean_within(places, layers[:, -1:]).view(count, 2, 1)
    angle = uniform(layers, 0, 2 * math.pi, rng).flatten()
    zoom = _log_uniform(layers, *ZOOM, rng).view(count, 1, 1)
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(count, 2, 2) / zoom
    new_middle = (torch.rand(count, 2, 1, generator=rng) - 0.5).to(layers.device)
    grid = affine_grid(torch.cat([turn, middle - turn @ new_middle], 2), size, size)
    # Bent at two scales: a scratch in steel is straight, and a tear seldom is.
    for knots, reach in (3, 0.06), (24, 0.006):
        shift = reach * torch.randn(count, 2, knots, knots, generator=rng).to(layers.device)
        grid = grid + enlarge(shift, size).movedim(1, 3)
    return F.grid_sample(layers, grid, "bilinear", "zeros", False)


def _log_uniform(like: Tensor, low: float, high: float, rng: torch.Generator) -> Tensor:
    return uniform(like, math.log(low), math.log(high), rng).exp()


def depth_on(backdrops: Tensor, rng: torch.Generator) -> Tensor:
    """[B, 1, 1, 1]: a strength for each defect, from barely seen against its backdrop's grain to plain."""
    grey = backdrops.mean(1, keepdim=True)
    roughness = (grey - box_blur(grey, 5)).abs().mean((2, 3), keepdim=True)
    return (roughness + SMOOTHEST) * _log_uniform(backdrops, *DEPTH, rng)


def paste(marks: Tensor, backdrops: Tensor) -> Tensor:
    """Each mark moves its pixel a share of the way to black or white, which keeps the hue and never clips."""
    room = torch.where(marks < 0, backdrops, 1 - backdrops)
    return backdrops + room * torch.tanh(marks / room.mean(1, keepdim=True).clamp(min=VISIBLE))


def without_grain(images: Tensor, rng: torch.Generator) -> Tensor:
    """The images' light and shade under grey noise, from which a generator can make new grain.

    The noise is about as strong as the grain was, both fine and coarse. A generator that had to
    amplify it would amplify the defect too, and draw a halo around it.
    """
    shade = box_blur(images, 3)
    strength = box_blur((images - shade).abs().mean(1, keepdim=True), 5)
    fine, coarse = torch.randn(2, *strength.shape, generator=rng).to(images.device)
    return (shade + strength * (fine + 3 * box_blur(coarse, 1))).clamp(0, 1)
