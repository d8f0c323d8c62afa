"""Borrowing defects for one training: its translator, its pool, and the mixer that uses them."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from flawline.config.task import Task
from flawline.data.inputs import source_digest
from flawline.data.prepared import Prepared
from flawline.data.source import MOST, source_tiles
from flawline.support import atomic
from flawline.support.checkpoint import Checkpoint
from flawline.support.device import pick_device
from flawline.support.digests import code_hash, digest, file_digests
from flawline.support.errors import FlawlineError
from flawline.support.layout import CACHE, Files
from flawline.synthesis.fusion import Blend, Joint, Mixer, Paste
from flawline.synthesis.gan import CycleGAN, Domain, train_translator
from flawline.synthesis.gan.pool import gather, pastings, translations

SEED = 0  # Not train.seed, so that classifier seeds share a translator.
CURVE = "curves."  # A translator's file holds its losses too, under this prefix.
OnStep = Callable[[int, int, dict[str, float]], None]


class Borrower:
    """Every method takes `images`: the training images, which are all that a translator may see."""

    def __init__(self, task: Task, data: Prepared) -> None:
        width, height = data.geometry.size
        if len(data.heads) > 1 or width != height:
            raise FlawlineError(
                "Borrowing defects needs one target and square inputs: use image.mode tiles, or set image.square."
            )
        self.task, self.data, self.head = task, data, data.heads[0]
        self.normal = self.head.normal_index
        self.device = pick_device(task.train.device)

    @functools.cached_property
    def source(self) -> Domain:
        images, labels, masks = source_tiles(self.task.source, self.head, self.data.geometry)
        return Domain(
            _planes(images), torch.from_numpy(labels), None if masks is None else torch.from_numpy(masks)
        )

    def target(self, images: np.ndarray) -> Domain:
        tiles = np.random.default_rng(SEED).permutation(self.data.tiles_of(images))
        labels = self.data.tile_labels[tiles, 0]
        tiles = np.sort(np.concatenate([tiles[labels == k][:MOST] for k in np.unique(labels)]))
        pixels, labels = _planes(self.data.cut(tiles)), torch.from_numpy(self.data.tile_labels[tiles, 0])
        return Domain(pixels, labels, self._masks(tiles), self.normal)

    def _masks(self, tiles: np.ndarray) -> torch.Tensor | None:
        """bool [tiles, S, S]: the defects that the user marked."""
        if not self.data.defects:
            return None
        side = self.data.geometry.size[0]
        masks = np.zeros((len(tiles), side, side), bool)
        for mask, tile in zip(masks, tiles, strict=True):
            _, _, x, y = self.data.places[tile]
            for defect in self.data.defects.get(self.data.owner[tile], []):
                rows, columns = defect.mask.nonzero()
                rows, columns = rows + defect.box[1] - y, columns + defect.box[0] - x
                inside = (rows >= 0) & (rows < side) & (columns >= 0) & (columns < side)
                mask[rows[inside], columns[inside]] = True
        return torch.from_numpy(masks)

    def translator(self, images: np.ndarray, on_step: OnStep | None = None) -> CycleGAN:
        """The one that the translate stage kept. For other images or settings, one trained in the cache."""
        if (kept := self._kept(images)).exists():
            return self.load(kept)
        file = self._cached(images, "pt")
        return train_translator(
            self.source,
            self.target(images),
            len(self.head.classes),
            self.task.translate.gan,
            seed=SEED,
            device=self.device,
            checkpoint=Checkpoint(file, file.stem),
            on_step=on_step,
        )

    def keep(self, images: np.ndarray, on_step: OnStep | None = None) -> None:
        """Make a translator an output of the translate stage, which DVC then stores, shares and renews."""
        save_translator(self.translator(images, on_step), self._kept(images))
        self._cached(images, "pt").unlink(missing_ok=True)

    def load(self, file: Path) -> CycleGAN:
        gan, tensors = self._untrained(), safetensors.torch.load_file(file)
        for name in [name for name in tensors if name.startswith(CURVE)]:
            gan.curves[name.removeprefix(CURVE)] = tensors.pop(name).tolist()
        _networks(gan).load_state_dict(tensors)
        return gan

    def joint_checkpoint(self, images: np.ndarray) -> Checkpoint:
        """Where the `joint` method leaves the translator that it trained with the classifier."""
        file = self._cached(images, f"{digest(self.task.train)}.pt")
        return Checkpoint(file, file.stem)

    def joint_translator(self, images: np.ndarray, training: Any) -> CycleGAN:
        """`training` is the `Training` that made it, which is run again if the cache has been deleted since."""
        while not (state := self.joint_checkpoint(images).load()):
            training.forget()
            training.result()
        gan = self._untrained()
        gan.load_state_dict(state)
        return gan

    def _untrained(self) -> CycleGAN:
        return CycleGAN(
            self.task.translate.gan, len(self.head.classes), self.data.geometry.channels, SEED, self.device
        )

    def pool_file(self, images: np.ndarray) -> Path:
        [translator] = file_digests([str(self._kept(images))])
        return self._cached(images, f"{translator}.safetensors")

    def pool(self, images: np.ndarray) -> Domain:
        """Translated tiles, with labels and masks."""
        file = self.pool_file(images)
        try:
            content = file.read_bytes()
        except FileNotFoundError:
            target = self.target(images)
            made = translations(self.translator(images), self.source, target, self._wanted(target))
            pool = gather(made, self.source, self.normal)
            tensors = {name: value for name, value in vars(pool).items() if torch.is_tensor(value)}
            atomic.write(file, content := safetensors.torch.save(tensors))
        return Domain(**safetensors.torch.load(content))  # type: ignore[arg-type]

    def pasted(self, images: np.ndarray) -> Domain:
        """As `pool`, with no translator."""
        target = self.target(images)
        return gather(pastings(self.source, target, self._wanted(target)), self.source, self.normal)

    def _wanted(self, target: Domain) -> torch.Tensor:
        """The labels of a pool. A classifier blends every class alike; a detector needs only defects."""
        classes = self.source.classes[self.source.classes != self.normal]
        if self.task.image.mode != "detector":
            classes = torch.cat([self.source.classes, target.classes]).unique()
        return classes.repeat(self.task.translate.gan.pool)

    def mixer(self, method: str, images: np.ndarray) -> Mixer:
        settings = self.task.translate
        if method == "drawn":
            raise FlawlineError("translate.method drawn is for a detector. Use pasted, with a source.")
        if method == "joint":
            return Joint(self._untrained(), self.source, settings.k)
        if method == "blend-real":
            return Blend(self.target(images), settings.k)
        if method == "blend-source":
            return Blend(_filled(self.source, self.target(images)), settings.k)
        pool = self.pasted(images) if method == "pasted" else self.pool(images)
        if settings.blend:
            return Blend(pool, settings.k)
        if self.normal is None:
            raise FlawlineError("translate.blend false needs labels.normal to name the undamaged class.")
        return Paste(pool, self.normal, settings.share)

    def _key(self, images: np.ndarray) -> str:
        source = self.task.source, source_digest(self.task)
        return digest(self.data.digest(images), self.task.translate.gan, source, code_hash())

    def _kept(self, images: np.ndarray) -> Path:
        return Files(self.task.name).translation / f"{self._key(images)}.safetensors"

    def _cached(self, images: np.ndarray, suffix: str) -> Path:
        return CACHE / "translators" / f"{self._key(images)}.{suffix}"


def save_translator(gan: CycleGAN, file: Path) -> None:
    weights = {name: value.cpu().contiguous() for name, value in _networks(gan).state_dict().items()}
    curves = {CURVE + name: torch.tensor(values) for name, values in gan.curves.items()}
    atomic.write(file, safetensors.torch.save(weights | curves))


def _networks(gan: CycleGAN) -> torch.nn.Module:
    return torch.nn.ModuleDict({"generators": gan.generators, "discriminators": gan.discriminators})


def _planes(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous()


def _filled(source: Domain, real: Domain) -> Domain:
    """The source, with real images for the classes that it lacks: every class must be blended alike."""
    lacking = ~torch.isin(real.labels, source.classes)
    return Domain(
        torch.cat([source.images, real.images[lacking]]), torch.cat([source.labels, real.labels[lacking]])
    )
