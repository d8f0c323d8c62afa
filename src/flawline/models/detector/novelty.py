"""How unlike the sound images each cell is. It answers to kinds of damage that nobody drew or marked."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SHRINK = 0.03  # Added to each variance, so that a direction in which nothing varied cannot shout.
WEIGHT = 0.25  # Evidence for each standard deviation of novelty, when no real defect is known.


class Novelty(nn.Module):
    """The Mahalanobis distance of a cell's features from the sound cells', as evidence. Zero until fitted."""

    whiten: Tensor
    centre: Tensor
    usual: Tensor
    gain: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("whiten", torch.zeros(width, width, 1, 1))
        self.register_buffer("centre", torch.zeros(width))  # Once whitened.
        self.register_buffer("usual", torch.zeros(()))
        self.register_buffer("gain", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        """[B, D, h, w] to [B, 1, h, w]."""
        return self.gain * (self._log_distance(_smoothed(features)) - self.usual)

    def fit(self, maps: list[Tensor], share: float) -> None:
        """`maps` are the features [1, D, h, w] of sound images, and `share` of the defects were made ones."""
        cells = torch.cat([_smoothed(each)[0].flatten(1).T for each in maps]).double()  # [N, D]
        mean, spread = cells.mean(0), cells.std(0) + 1e-3
        standard = (cells - mean) / spread
        variances, axes = torch.linalg.eigh(standard.T @ standard / len(cells))
        whiten = axes / (variances + SHRINK).sqrt() / spread[:, None]
        self.whiten.copy_(whiten.T[..., None, None])
        self.centre.copy_(mean @ whiten)
        distances = self._log_distance(cells.float().T[None, ..., None])
        self.usual.copy_(distances.mean())
        self.gain.copy_(WEIGHT * share / distances.std().clamp(min=0.1))

    def _log_distance(self, features: Tensor) -> Tensor:
        whitened = F.conv2d(features, self.whiten, -self.centre)
        # The sum over channels is a convolution, which ONNX Runtime does in a tenth of the time.
        squared = F.conv2d(whitened * whitened, torch.ones_like(self.whiten[:1]))
        return (squared.float() + 1).log() / 2


def _smoothed(features: Tensor) -> Tensor:
    return F.avg_pool2d(features.float(), 3, 1, 1, count_include_pad=False)
