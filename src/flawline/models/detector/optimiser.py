"""The detector's weight updates: Muon for the matrices, AdamW for the rest.

Muon (Jordan and others, 2024) evens out the singular values of each update, so that a few hundred steps
go much further. PyTorch's own takes no convolutions, and works in bfloat16, which is slow on most CPUs.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from flawline.models.detector.network import DetectorNet
from flawline.support.device import autocast

if TYPE_CHECKING:
    from flawline.config.detector import Detector

MOMENTUM = 0.9


class DetectorOptimiser:
    def __init__(self, net: DetectorNet, settings: Detector) -> None:
        self.weights: list[Tensor] = []
        self.decay = settings.weight_decay
        # Matrices of one rate and shape are updated together, as one stack.
        stacks: dict[tuple[float, torch.Size], list[Tensor]] = defaultdict(list)
        others: dict[float, list[Tensor]] = defaultdict(list)
        for name, weight in net.named_parameters():
            if not weight.requires_grad:
                continue
            self.weights.append(weight)
            rate = settings.rate if "backbone." in name else settings.head_rate
            mixes_channels = weight.ndim == 4 and weight.shape[1] > 3
            if mixes_channels and weight is not net.out.weight:
                stacks[rate, weight.shape].append(weight)
            else:
                others[rate].append(weight)
        self.stacks = [(rate, weights) for (rate, _), weights in stacks.items()]
        self.momenta = [torch.zeros_like(torch.stack(weights).flatten(2)) for _, weights in self.stacks]
        groups = [{"params": weights, "peak": rate} for rate, weights in others.items()]
        self.adam = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=self.decay, fused=True)

    @torch.no_grad()
    def step(self, factor: float) -> None:
        """Apply the gradients at `factor` times the settings' rates, and clear them."""
        nn.utils.clip_grad_norm_(self.weights, 1.0, foreach=True)
        for group in self.adam.param_groups:
            group["lr"] = group["peak"] * factor
        self.adam.step()
        for (peak, weights), momentum in zip(self.stacks, self.momenta, strict=True):
            rate = peak * factor
            gradients = torch.stack([_gradient(weight).flatten(1) for weight in weights])
            momentum.lerp_(gradients, 1 - MOMENTUM)
            updates = _orthogonal(gradients.lerp(momentum, MOMENTUM))
            # That of a typical AdamW update, so the rates are shared.
            size = 0.2 * max(updates.shape[1:]) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                weight.mul_(1 - rate * self.decay).sub_(update.reshape(weight.shape), alpha=rate * size)
        for weight in self.weights:
            weight.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self.adam.state_dict(), "momenta": self.momenta}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.adam.load_state_dict(state["adam"])
        for momentum, saved in zip(self.momenta, state["momenta"], strict=True):
            momentum.copy_(saved)


def _gradient(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight) if weight.grad is None else weight.grad


def _orthogonal(matrices: Tensor) -> Tensor:
    """Bring the singular values of each of [N, rows, columns] near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    with autocast(matrices.device):
        for _ in range(4):
            gram = matrices @ matrices.mT
            polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices
