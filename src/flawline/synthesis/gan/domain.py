"""Labelled images of one domain, and how batches are drawn from them."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class Domain:
    images: Tensor  # uint8 [N, C, S, S]
    labels: Tensor  # int64 [N]: the target task's class indices, or -1 for none
    masks: Tensor | None = None  # bool [N, S, S]: the defect
    normal: int | None = None  # The target's sound class, whose tiles source defects are laid on.

    @property
    def classes(self) -> Tensor:
        return self.labels[self.labels >= 0].unique().cpu()

    @property
    def has_sound(self) -> bool:
        return self.normal is not None and self.normal in self.classes

    def pixels(self, rows: Tensor, device: torch.device) -> Tensor:
        return self.images[rows].to(device) / 255


def pick(among: Tensor, wanted: Tensor, rng: torch.Generator) -> Tensor:
    """A random row of `among` for each wanted label, or -1. None repeats until its class is used up."""
    among, wanted = among.cpu(), wanted.cpu()
    rows = torch.full_like(wanted, -1)
    for label in wanted.unique():
        have, need = (among == label).nonzero()[:, 0], (wanted == label).nonzero()[:, 0]
        if len(have):
            rows[need] = have[torch.randperm(len(have), generator=rng)[torch.arange(len(need)) % len(have)]]
    return rows


def pick_or_any(among: Tensor, wanted: Tensor, rng: torch.Generator) -> Tensor:
    """As `pick`, with a row of any class where the wanted one is missing."""
    rows = pick(among, wanted, rng)
    return rows.where(rows >= 0, torch.randint(len(among), rows.shape, generator=rng))


def uniform(like: Tensor, low: float, high: float, rng: torch.Generator) -> Tensor:
    """One number [B, 1, 1, 1] per image, drawn on the CPU so that every device gets the same."""
    return (low + (high - low) * torch.rand(len(like), 1, 1, 1, generator=rng)).to(
        like.device, non_blocking=True
    )
