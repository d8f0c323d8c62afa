"""Faults of a camera, laid on training images so that a model learns to see past them.

The stress test in `models/stress.py` has faults of its own making, or it would only measure what was rehearsed.
"""

import io
import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

from flawline.synthesis.gan.domain import uniform

SECOND_FAULT = 0.15  # Faults come together: the chance of each further one in an image that has one.
BLUR_REACH = 4  # Pixels on each side of the widest blur.
Fault = Callable[[Tensor, torch.Generator], Tensor]


def _dusty(images: Tensor, rng: torch.Generator) -> Tensor:
    """Pale round grains and a veil. Dark grains are left out: they would look like pits, which are defects."""
    count, _, height, width = images.shape
    grains_per_pixel = _log_uniform(images, 0.0003, 0.005, rng)
    centres = torch.rand(count, 1, height, width, generator=rng).to(images.device) < grains_per_pixel
    radius = uniform(images, 0.7, 2.0, rng)
    grains = _gaussian(centres.float(), radius, radius) * 2 * math.pi * radius.square()  # Each peaks at 1.
    cover = (grains * uniform(images, 0.6, 2.0, rng)).clamp_(max=0.9)
    veil = uniform(images, 0, 0.25, rng)
    return torch.lerp(images, uniform(images, 0.55, 1.0, rng), veil + (1 - veil) * cover)


def _soft(images: Tensor, rng: torch.Generator) -> Tensor:
    """Out of focus, and smeared further along one side, as by motion."""
    width, stretch = uniform(images, 0.5, 1.4, rng), _log_uniform(images, 0.7, 1.4, rng)
    return _gaussian(images, width * stretch, width / stretch)


def _relit(images: Tensor, rng: torch.Generator) -> Tensor:
    """Mostly dimmer, with the few grey levels that are then left. All channels alike, which keeps the tint."""
    return (images * _log_uniform(images, 0.2, 1.3, rng) * 255).round_() / 255


def _noisy(images: Tensor, rng: torch.Generator) -> Tensor:
    """A sensor's noise, which grows with the root of the light."""
    grain = torch.randn(images.shape[1:], generator=rng).to(images.device)
    return torch.addcmul(images, grain * uniform(images, 0.01, 0.06, rng), (images + 0.1).sqrt())


def _gaussian(images: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """Blur each image by its own standard deviations [B, 1, 1, 1], in pixels."""
    count, channels, height, width = images.shape
    offsets = torch.arange(-BLUR_REACH, BLUR_REACH + 1, device=images.device)
    # Every channel of every image becomes a channel of one image, so that each can have its own kernel.
    planes = F.pad(images, [BLUR_REACH] * 4, "replicate").flatten(0, 1)[None]
    for sigma, shape in ((across, (1, -1)), (down, (-1, 1))):
        kernels = (-0.5 * (offsets / sigma.view(-1, 1)).square()).softmax(1).repeat_interleave(channels, 0)
        planes = F.conv2d(planes, kernels.view(count * channels, 1, *shape), groups=count * channels)
    return planes.reshape(count, channels, height, width)


def _log_uniform(like: Tensor, low: float, high: float, rng: torch.Generator) -> Tensor:
    return uniform(like, math.log(low), math.log(high), rng).exp()


FAULTS = (_dusty, _soft, _relit, _noisy)  # In the order in which light meets them.
FAULTS_BUT_NOISE = FAULTS[:-1]


def degrade(images: Tensor, share: float, rng: torch.Generator, faults: Sequence[Fault] = FAULTS) -> Tensor:
    """[B, C, H, W] in 0..1, of which about `share` get one of the faults or more. Nothing moves."""
    chosen = torch.rand(len(images), generator=rng) < share
    if not faults or not chosen.any():
        return images
    first = torch.randint(len(faults), (len(images),), generator=rng)
    images = images.clone()
    for number, fault in enumerate(faults):
        further = torch.rand(len(images), generator=rng) < SECOND_FAULT
        rows = (chosen & ((first == number) | further)).nonzero()[:, 0].to(images.device)
        if len(rows):
            images[rows] = fault(images[rows], rng).clamp_(0, 1)
    return images


def another_camera(images: Tensor, rng: torch.Generator, faults: Sequence[Fault] = FAULTS) -> Tensor:
    """The same surface on another day, which must not be `unfamiliar`: often faulty, and at any JPEG quality."""
    images = degrade(images, 0.6, rng, faults)
    qualities = torch.randint(25, 100, (len(images),), generator=rng).tolist()
    return torch.stack([as_jpeg(image, quality) for image, quality in zip(images, qualities, strict=True)])


def as_jpeg(image: Tensor, quality: int) -> Tensor:
    """[C, H, W] in 0..1, saved and opened again."""
    file = io.BytesIO()
    to_pil_image((image * 255).round().byte()).save(file, "JPEG", quality=quality)
    return pil_to_tensor(Image.open(file)).to(image.device) / 255
