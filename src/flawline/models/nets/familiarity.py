"""Telling whether an image is like those that a model was trained on."""

import torch
from torch import Tensor, nn

# In standard deviations. A channel that is nearly always silent would otherwise decide alone whenever it
# fires, and the threshold would have to lie above that. Another surface moves many channels a little.
FURTHEST = 3.0


class Familiarity(nn.Module):
    """The Mahalanobis distance of an embedding from those of the training images."""

    centre: Tensor
    spread: Tensor
    whiten: Tensor

    def __init__(self, embeddings: Tensor, shrink: float = 0.1) -> None:
        super().__init__()
        spread = embeddings.std(0, correction=0)
        self.register_buffer("centre", embeddings.mean(0))
        self.register_buffer("spread", spread + 0.01 * spread.mean() + 1e-6)
        standard = self._standard(embeddings).double()
        variances, axes = torch.linalg.eigh(standard.T @ standard / len(standard))
        self.register_buffer("whiten", (axes / ((1 - shrink) * variances + shrink).sqrt()).float())

    def forward(self, embeddings: Tensor) -> Tensor:
        return (self._standard(embeddings) @ self.whiten).square().mean(1).sqrt()

    def _standard(self, embeddings: Tensor) -> Tensor:
        return ((embeddings - self.centre) / self.spread).clamp(-FURTHEST, FURTHEST)
