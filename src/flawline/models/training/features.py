"""A frozen backbone's statistics of each training tile, computed once and shared by every fold."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from flawline.config.task import Task
from flawline.data.inputs import weights_digest
from flawline.data.prepared import Prepared
from flawline.data.store import Store
from flawline.models.nets.backbone import inside_a_frame
from flawline.models.nets.base import to_unit
from flawline.models.nets.statistics import Describer
from flawline.models.training.augment import augment
from flawline.models.training.degrade import Fault, another_camera, degrade
from flawline.support.device import generator, side_by_side
from flawline.support.digests import code_hash, digest
from flawline.support.layout import CACHE
from flawline.synthesis.fusion import Mixer

CHUNK_PIXELS = 300_000
SHARD = 512
MOST_ROWS = 8000  # A large set needs fewer copies of each tile, and could not hold them.
FAULTY_PIXELS = 30_000_000  # Enough to show what faults do: about 450 belt tiles, or 140 micrographs.
Alter = Callable[[Tensor, torch.Generator], Tensor]


class Features:
    def __init__(self, task: Task, data: Prepared, describe: Describer) -> None:
        self.settings, self.data, self.describe = task.train, data, describe
        self.device = next(describe.parameters()).device
        network = task.train.network
        identity = (
            network.backbone,
            network.stride,
            network.finest,
            describe.peaks,
            weights_digest(task),
            network.pretrained or task.train.seed,
        )
        self.folder = CACHE / "features" / digest(data.pixels.key, identity, code_hash())

    def bank(self, tiles: np.ndarray, labels: Tensor, mixer: Mixer | None) -> tuple[Tensor, Tensor]:
        """Statistics [copies, N, width] and labels [copies, N, heads]. Every copy is augmented."""
        copies = min(self.settings.copies, max(2, MOST_ROWS // len(tiles)))
        parts = [(self.of(tiles, copy + 1, self._inside(copy)), labels) for copy in range(copies)]
        if mixer:  # As many again, last and in order, spread over Eq. 7's curve.
            for copy in range(copies):
                epoch = self.settings.epochs * (copy + 0.5) / copies
                parts.append(self._mixed(tiles, labels, mixer, epoch, self._inside(copy)))
        return torch.stack([part[0] for part in parts]), torch.stack([part[1] for part in parts])

    def of(self, tiles: np.ndarray, copy: int = 0, inside: bool = False) -> Tensor:
        """Copy 0 is the tile as it is."""
        return self._stored(tiles, inside, self._vary if copy else None, copy)

    def plain(self, tiles: np.ndarray) -> Tensor:
        """The tiles as they are: alone and, if frames will be scanned, as inside one."""
        return torch.cat([self.of(tiles, 0, inside) for inside in sorted({False, self._inside(1)})])

    def before_and_after_faults(self, tiles: np.ndarray, familiar: Sequence[Fault]) -> tuple[Tensor, Tensor]:
        """Some of the tiles as they are and, row for row, with a camera's faults or compressed again."""
        tiles = self._some(tiles)
        before, after = [self.of(tiles, 0, self._inside(1))], [self.by_another_camera(tiles, familiar)]
        for copy in range(2):
            before.append(self.of(tiles, 0, self._inside(copy)))
            after.append(self._stored(tiles, self._inside(copy), _with_faults, f"faults {copy}"))
        return torch.cat(before), torch.cat(after)

    def by_another_camera(self, tiles: np.ndarray, faults: Sequence[Fault]) -> Tensor:
        alter = functools.partial(another_camera, faults=faults)
        return self._stored(self._some(tiles), self._inside(1), alter, f"another camera {len(faults)}")

    def _some(self, tiles: np.ndarray) -> np.ndarray:
        """Chosen by their digests, so that every fold asks for much the same ones."""
        count = max(1, FAULTY_PIXELS // int(np.prod(self.data.geometry.size)))
        return np.array(sorted(tiles, key=lambda tile: digest(self.data.places[tile]))[:count])

    def _stored(self, tiles: np.ndarray, inside: bool, alter: Alter | None, copy: int | str) -> Tensor:
        """[tiles, width], from the cache if they are there. `copy` names the way in which `alter` varies them."""
        augmentation = self.settings.augment.model_dump(exclude={"steady"})  # That one changes no image.
        variation = (copy, self.settings.seed, augmentation) if alter else None
        store = Store(self.folder / digest(variation, inside))
        names = {tile: digest(self.data.places[tile]) for tile in tiles}
        new = np.array([tile for tile, name in names.items() if name not in store], int)

        def describe(chunk: np.ndarray) -> np.ndarray:
            images = self._images(chunk)
            if alter:  # Seeded by the tile, so that it is the same in every fold.
                rngs = [generator(self.settings.seed, copy, names[tile]) for tile in chunk]
                images = torch.cat([alter(image[None], rng) for image, rng in zip(images, rngs, strict=True)])
            return self._statistics(images).numpy()

        for start in range(0, len(new), SHARD):
            shard = new[start : start + SHARD]
            with inside_a_frame(self.describe, inside):
                rows = np.concatenate(list(side_by_side(describe, self._chunks(shard), self.device)))
            for tile, row in zip(shard, rows, strict=True):
                store[names[tile]] = row
            store.save()
        return torch.from_numpy(np.stack([store[name] for name in names.values()]))

    def _inside(self, copy: int) -> bool:
        """Every other copy, so that the head answers alike for a tile and for a window of a frame."""
        return self.data.geometry.mode == "tiles" and copy % 2 == 1

    def _mixed(
        self, tiles: np.ndarray, labels: Tensor, mixer: Mixer, epoch: float, inside: bool
    ) -> tuple[Tensor, Tensor]:
        rng, statistics, mixed = generator(self.settings.seed, "mixed", epoch), [], []
        for rows in self._chunks(np.arange(len(tiles))):
            images, own = mixer(self._images(tiles[rows]), labels[rows, 0].to(self.device), epoch, rng)
            with inside_a_frame(self.describe, inside):
                statistics.append(self._statistics(self._vary(images, rng)))
            mixed.append(own.cpu())
        return torch.cat(statistics), torch.cat(mixed)[:, None]

    def _chunks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        size = max(1, CHUNK_PIXELS // int(np.prod(self.data.geometry.size))) * (
            16 if self.device.type == "cuda" else 1
        )
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def _images(self, tiles: np.ndarray) -> Tensor:
        return to_unit(torch.from_numpy(self.data.cut(tiles)).to(self.device))

    def _vary(self, images: Tensor, rng: torch.Generator) -> Tensor:
        return augment(images, self.settings.augment, None, rng)

    @torch.no_grad()
    def _statistics(self, images: Tensor) -> Tensor:
        return self.describe(images.contiguous(memory_format=torch.channels_last)).half().cpu()


def _with_faults(images: Tensor, rng: torch.Generator) -> Tensor:
    return degrade(images, 1.0, rng)
