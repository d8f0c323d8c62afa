"""timm backbones, cut at a stride, with weights from the model hub or a local folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor, nn

from flawline.models.nets.convolutions import speed_up
from flawline.support.errors import FlawlineError

WEIGHTS = "model.safetensors"
logging.getLogger("timm").setLevel(logging.ERROR)  # It lists the keys of the classifier that we leave off.
logging.getLogger("huggingface_hub").setLevel(logging.ERROR)


def weights_file(name: str, folder: Path | None) -> str:
    """Cached weights open no connection."""
    if folder:
        for file in (folder / name / WEIGHTS, folder / WEIGHTS):
            if file.is_file():
                return str(file)
        raise FlawlineError(f"There is no {name}/{WEIGHTS} or {WEIGHTS} in the weights folder {folder}.")
    repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
    if not repository:
        raise FlawlineError(
            f"timm has no pretrained {name}. Set `weights`, or train.network.pretrained to false."
        )
    if isinstance(cached := try_to_load_from_cache(repository, WEIGHTS), str):
        return cached
    try:
        return hf_hub_download(repository, WEIGHTS)
    except Exception as error:  # Offline, refused and missing each have their own types.
        raise FlawlineError(
            f"Cannot download the pretrained {name}. If this machine is offline, save "
            f"https://huggingface.co/{repository}/resolve/main/{WEIGHTS} as <folder>/{name}/{WEIGHTS}, "
            "and set the task's `weights` to that folder in params.yaml."
        ) from error


def create(name: str, pretrained: bool, folder: Path | None, **options: Any) -> Any:
    if not timm.is_model(name):
        raise FlawlineError(f"timm has no backbone named {name!r}.")
    try:
        if not pretrained:
            return timm.create_model(name, **options)
        overlay = {"file": weights_file(name, folder)}
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except RuntimeError as error:
        raise FlawlineError(f"Cannot build {name} from {folder or 'timm'}: {str(error)[:200]}") from error


class Backbone(nn.Module):
    """Images in 0..1 to the features at each stride from 4 up to `stride`."""

    def __init__(self, name: str, channels: int, stride: int, pretrained: bool, folder: Path | None) -> None:
        super().__init__()
        if name == "alexnet":
            self.body, self.strides, self.widths = AlexNet(channels, pretrained), [16], [256]
        else:
            self.body = _cut(name, channels, stride, pretrained, folder)
            self.strides, self.widths = self.body.feature_info.reduction(), self.body.feature_info.channels()
        statistics = getattr(self.body, "pretrained_cfg", {"mean": (0.45,), "std": (0.226,)})
        for key in ("mean", "std"):
            values = torch.tensor(statistics[key])
            self.register_buffer(key, (values if channels == 3 else values.mean()).reshape(1, -1, 1, 1))
        speed_up(self.body)

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.body((images - self.get_buffer("mean")) / self.get_buffer("std"))

    def freeze(self, stride: int, channels: int) -> None:
        """Fix every weight that the features up to `stride` depend on."""
        if levels := [level for level, own in enumerate(self.strides) if own <= stride]:
            weights = list(self.parameters())
            features = self.eval()(torch.zeros(1, channels, 96, 96))[levels[-1]]
            for weight, grad in zip(
                weights, torch.autograd.grad(features.sum(), weights, allow_unused=True), strict=True
            ):
                weight.requires_grad_(grad is None)


@contextmanager
def inside_a_frame(net: nn.Module, inside: bool = True) -> Iterator[None]:
    """A lone tile ends in the convolutions' zero padding; a window of a frame does not. Repeating the edge mimics that."""
    convolutions = [
        layer for layer in net.modules() if inside and isinstance(layer, nn.Conv2d) and any(layer.padding)
    ]
    for layer in convolutions:
        layer.padding_mode = "replicate"
    try:
        yield
    finally:
        for layer in convolutions:
            layer.padding_mode = "zeros"


def _cut(name: str, channels: int, stride: int, pretrained: bool, folder: Path | None) -> Any:
    with torch.device("meta"):
        whole = create(name, False, None, features_only=True)
    levels = tuple(i for i, info in enumerate(whole.feature_info.info) if 4 <= info["reduction"] <= stride)
    # MobileNets have a feature class of their own, which would go on running the layers past the cut.
    flat = {} if isinstance(whole, nn.ModuleDict) else {"feature_cfg": {"flatten_sequential": True}}
    return create(name, pretrained, folder, features_only=True, out_indices=levels, in_chans=channels, **flat)


class AlexNet(nn.Module):
    """For the belt paper's Table 3. timm has none."""

    def __init__(self, channels: int, pretrained: bool) -> None:
        from torchvision.models import alexnet

        super().__init__()
        if pretrained:
            raise FlawlineError(
                "alexnet has no weights on the model hub. Set train.network.pretrained to false."
            )
        self.features = alexnet().features[:-1]
        self.features[0] = nn.Conv2d(channels, 64, 11, stride=4, padding=2)

    def forward(self, images: Tensor) -> list[Tensor]:
        return [self.features(images)]
