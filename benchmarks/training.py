"""Training beside a plain PyTorch loop. On a GPU: PYTHONPATH=src python benchmarks/training.py

It needs only torch and timm, and no data or network.
"""

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from gan import step_ratio
from PIL import Image
from steps import Figures, seconds, section
from torch.utils.data import DataLoader, Dataset

from flawline.models.nets.finetuned import FineTuned
from flawline.models.training.classifying import classifier_course
from flawline.models.training.feeds import Examples, ImageFeed
from flawline.models.training.loop import Trainer
from flawline.support.device import keep_memory, pick_device

BATCH = 16
TRAIN = dict(
    network=dict(
        backbone="resnet34",
        pretrained=False,
        stride=32,
        head="linear",
        dropout=0.1,
        sharpness=0,
        separate=False,
    ),
    augment=dict(share=1, turn=True, rotate=0, zoom=[1, 1], shift=0, light=0.25, hue=0, camera=0),
    **dict(epochs=1, epoch_images=None, batch=BATCH, view=None, class_balance=0.7, group_balance=0.5),
    **dict(optimiser="adamw", rate=1e-3, head_rate=1, weight_decay=0.01, decay=True, smoothing=0.1),
    **dict(seed=0, device="auto", mixed=True),
)


class Files(Dataset):
    def __init__(self, paths: list[Path], labels: Sequence[int], flip: bool = True) -> None:
        self.paths, self.labels, self.flip = paths, labels, flip

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = torch.tensor(np.asarray(Image.open(self.paths[index]).convert("RGB"))).permute(2, 0, 1) / 255
        return image.flip(2) if self.flip and torch.rand(1) < 0.5 else image, self.labels[index]


def epoch(paths: list[Path], compile: bool = False) -> Figures:
    """ResNet-34 at 256 px with every layer trained, on both sides. Random weights, so no network is needed."""
    device = pick_device("auto")
    workers = 4 if device.type == "cuda" else 0  # On a CPU they would take cores from the network.
    net = timm.create_model("resnet34", num_classes=3).to(device)
    optimiser, codes = torch.optim.AdamW(net.parameters()), np.arange(len(paths)) % 3

    def plain(files: list[Path]) -> None:
        for images, labels in DataLoader(Files(files, codes), BATCH, shuffle=True, num_workers=workers):
            loss = F.cross_entropy(net(images.to(device)), labels.to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            loss.item()

    plain(paths[:BATCH])
    theirs = seconds(lambda: plain(paths))

    keep_memory()
    settings = section(**TRAIN, compile=compile)
    heads = [section(classes=list("abc"), normal_index=None, ordered=False)]
    pixels = np.stack([Image.open(path).convert("RGB") for path in paths])
    feed = ImageFeed(Examples(pixels.__getitem__, codes[:, None], np.arange(len(paths))), settings)
    ours_net = FineTuned(settings.network, heads, 3, False, None).train()
    trainer = Trainer(classifier_course(ours_net, heads, feed, settings))
    steps = range(trainer.course.per_epoch)
    trainer.step(0)["loss"].cpu()
    ours = seconds(lambda: sum(trainer.step(step)["loss"] for step in steps).cpu())
    feeding = seconds(lambda: [feed.batch(step, trainer.total)[0].sum().item() for step in steps])
    return {
        "plain_ms_an_image": 1000 * theirs / len(paths),
        "times_plain": theirs / ours,
        "share_on_data": feeding / ours,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2048, help="in the epoch")
    parser.add_argument("--size", type=int, default=256, help="of an image, 64 or more")
    parser.add_argument("--batch", type=int, default=8, help="of the GAN step")
    parser.add_argument("--repeats", type=int, default=5, help="of the GAN step")
    parser.add_argument("--compile", action="store_true", help="torch.compile on Flawline's side")
    options = parser.parse_args()
    figures = {"gan step": step_ratio(options.batch, options.size, options.repeats, options.compile)}
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{index}.jpg") for index in range(options.images)]
        for file in files:
            Image.effect_noise((options.size, options.size), 30).save(file)
        print(json.dumps(figures | {"epoch": epoch(files, options.compile)}, indent=1))


if __name__ == "__main__":
    main()
