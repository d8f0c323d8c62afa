"""What a dirty or badly lit camera does to images [B, C, H, W] in 0..1, at working resolution."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from flawline.models.heldout import AS_TAKEN, BLUR, COMPRESSED, DIM, DIM_LIGHT
from flawline.models.training.degrade import as_jpeg
from flawline.support.device import generator
from flawline.synthesis.filters import box_blur


def blur(images: Tensor) -> Tensor:
    return box_blur(images, 1)


def noise(images: Tensor) -> Tensor:
    return (images + 0.03 * torch.randn(images.shape, generator=generator("noise"))).clamp(0, 1)


def dust(images: Tensor) -> Tensor:
    """Pale specks on about 2% of the area, under a thin haze."""
    seeds = torch.rand(len(images), 1, *images.shape[2:], generator=generator("dust")) < 0.002
    return torch.lerp(images, torch.tensor(0.75), 0.15 + 0.7 * blur(F.max_pool2d(seeds.float(), 3, 1, 1)))


def dim(images: Tensor) -> Tensor:
    return (images * DIM * 255).round() / 255


def compressed(images: Tensor) -> Tensor:
    return torch.stack([as_jpeg(image, 50) for image in images])


CONDITIONS: dict[str, Callable[[Tensor], Tensor] | None] = {
    AS_TAKEN: None,
    BLUR: blur,
    "noise": noise,
    "dust": dust,
    DIM_LIGHT: dim,
    COMPRESSED: compressed,
}
