"""Where batches come from. For a given seed and step, a batch is the same on every run and every process."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from flawline.models.nets.base import to_unit
from flawline.models.training.augment import augment
from flawline.models.training.losses import sampling_weights
from flawline.support.device import generator, pick_device
from flawline.synthesis.fusion import Mixer

if TYPE_CHECKING:
    from flawline.config.task import Train

Validation = tuple[Callable[[], Iterable[Tensor]], Tensor]  # The inputs, in batches, and all their labels.


@dataclass(frozen=True)
class Examples:
    read: Callable[[np.ndarray], np.ndarray]  # rows to uint8 [rows, H, W, C]
    labels: np.ndarray  # [N, heads]; -1 is missing
    groups: np.ndarray

    def reader(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """Rows to images on the device, where they all stay if they take under a quarter of a GPU."""
        every = np.arange(len(self.labels))
        if (
            device.type == "cuda"
            and self.read(every[:1]).nbytes * len(every) < torch.cuda.mem_get_info()[0] / 4
        ):
            resident = torch.from_numpy(self.read(every)).to(device)
            return lambda rows: to_unit(resident[rows.to(device, non_blocking=True)])
        return lambda rows: to_unit(torch.from_numpy(self.read(rows.numpy())).to(device))

    def as_validation(self, batch: int, device: torch.device) -> Validation:
        def batches() -> Iterator[Tensor]:
            for rows in torch.arange(len(self.labels)).split(batch):
                yield to_unit(torch.from_numpy(self.read(rows.numpy())).to(device))

        return batches, torch.tensor(self.labels)


class ImageFeed:
    """Images, mixed and augmented anew for each step."""

    mixed = True  # Convolutions gain from bfloat16.

    def __init__(self, examples: Examples, settings: Train, mixer: Mixer | None = None) -> None:
        self.settings, self.mixer, self.device = settings, mixer, pick_device(settings.device)
        self.read, self.labels = examples.reader(self.device), torch.tensor(examples.labels)
        self.weights, self.size = _weights(examples.labels, examples.groups, settings), len(examples.labels)

    def batch(self, step: int, total: int) -> tuple[Tensor, Tensor]:
        rng = generator(self.settings.seed, "batch", step)
        rows = torch.multinomial(self.weights, self.settings.batch, replacement=True, generator=rng)
        images, labels = self.read(rows), self.labels[rows].to(self.device, non_blocking=True)
        if self.mixer:
            epoch = self.settings.epochs * step // total
            images, mixed = self.mixer(images, labels[:, 0], epoch, rng)
            labels = mixed[:, None]
        images = augment(images, self.settings.augment, self.settings.view, rng)
        return images.contiguous(memory_format=torch.channels_last), labels


class StatisticsFeed:
    """Statistics [copies, N, width] of images that were mixed and augmented beforehand.

    The last `borrowed` copies were mixed as at ever later epochs. They take turns, so that Eq. 7's
    schedule runs in that many stages. Half of each batch is then from the copy whose turn it is.
    """

    mixer = None
    mixed = False

    def __init__(
        self, statistics: Tensor, labels: Tensor, groups: np.ndarray, settings: Train, borrowed: int = 0
    ) -> None:
        self.settings, self.size, self.device = settings, len(groups), pick_device(settings.device)
        self.statistics = statistics.flatten(0, 1).to(self.device)
        self.labels = labels.flatten(0, 1).to(self.device)
        weights = _weights(self.labels.cpu().numpy(), np.tile(groups, len(labels)), settings)
        real = len(labels) - borrowed
        self.bounds = []  # For each stage, the running sum of the rows' weights.
        for stage in range(max(1, borrowed)):
            shares = torch.zeros(len(labels))
            shares[:real] = 1 / real
            shares[real + stage : real + stage + 1] = 1
            self.bounds.append((weights * shares.repeat_interleave(self.size)).cumsum(0))

    def batch(self, step: int, total: int) -> tuple[Tensor, Tensor]:
        bounds = self.bounds[len(self.bounds) * step // total]
        draws = torch.rand(self.settings.batch, generator=generator(self.settings.seed, "batch", step))
        rows = torch.searchsorted(bounds, draws * bounds[-1]).to(self.labels.device)
        return self.statistics[rows].float(), self.labels[rows]


def _weights(labels: np.ndarray, groups: np.ndarray, settings: Train) -> Tensor:
    return torch.tensor(sampling_weights(labels, groups, settings.class_balance, settings.group_balance))
