"""Running a trained network over prepared images, in the pieces that the shipped model will."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice, tee

import numpy as np
import torch
from torch import Tensor

from flawline.data.prepared import Prepared, Roles, at_most
from flawline.models import heldout
from flawline.models.heldout import Record, Scored
from flawline.models.nets.base import Net, Scanned, to_unit
from flawline.models.nets.familiarity import Familiarity
from flawline.models.stress import CONDITIONS
from flawline.runtime.heat import support_of
from flawline.runtime.pieces import Layout
from flawline.runtime.reading import Answer, Reading, read_page
from flawline.support.device import side_by_side
from flawline.synthesis.drawn import draw_on

BATCH_PIXELS = 300_000  # Small, since several batches are in memory side by side.
# Pixels for each fold and condition: about 120 belt tiles. A detector, which is slower, takes half.
STRESS_PIXELS = 8_000_000
FEWEST_REAL = 10  # With fewer damaged images, made defects stand in for them in the stress test.
TAUGHT_IMAGES = 40
MADE_IMAGES, MADE_PIXELS = 40, 12_000_000  # For each fold. If there are fewer images, each is used again.
Alter = Callable[[Tensor], Tensor] | None


@dataclass(frozen=True)
class Scorer:
    net: Net
    data: Prepared
    familiarity: Familiarity | None = None

    def record(self, roles: Roles) -> Record:
        """All that evaluation needs of the test images."""
        images = self.images(roles.test, with_support=True)
        record = {heldout.IMAGES: images}
        if not self.data.units_are_images:
            record[heldout.UNITS] = self.units(roles.test)
        if self.data.geometry.mode == "detector":
            record[heldout.MADE] = self.made(roles.test)
        for name, alter in CONDITIONS.items():
            record[heldout.STRESS + name] = self.stressed(roles.test, alter)
        return record

    def validation_record(self, roles: Roles) -> Record:
        record = {heldout.VALIDATION_IMAGES: self.images(roles.validation)}
        if not self.data.units_are_images:
            record[heldout.VALIDATION_UNITS] = self.units(roles.validation)
        if self.data.geometry.mode != "detector":
            return record
        record[heldout.VALIDATION_MADE] = self.made(roles.validation)
        if not (damaged := self.data.damaged)[roles.validation].any():
            record[heldout.TAUGHT] = self.images(at_most(roles.train[damaged[roles.train]], TAUGHT_IMAGES))
        return record

    def score_test_images(self, folds: list[Roles]) -> Record:
        """The final model's answers for the same images, and synthetic defects, that test the folds."""
        record = {heldout.IMAGES: self.images(np.concatenate([roles.test for roles in folds]))}
        if self.data.geometry.mode == "detector":
            record[heldout.MADE] = [scored for roles in folds for scored in self.made(roles.test)]
        return record

    def images(self, rows: np.ndarray, alter: Alter = None, with_support: bool = False) -> list[Scored]:
        data = self.data
        pages = (page for row in rows for page in data.pages(row))
        masks = (data.inside(row, page) for row in rows for page in range(len(data.pages(row))))
        readings = self._read(pages, self._layout, alter, masks)
        return [
            self._scored(
                row,
                self.data.image_labels[row],
                list(islice(readings, len(self.data.pages(row)))),
                with_support,
            )
            for row in rows
        ]

    def made(
        self, rows: np.ndarray, alter: Alter = None, pixels: int = MADE_PIXELS, fewest: int = 12
    ) -> list[Scored]:
        """A detector's answers for a sample of the sound images among these, each with a drawn defect."""
        data, [head] = self.data, self.data.heads
        sound = rows[data.image_labels[rows, 0] == head.normal_index]
        if not len(sound):
            return []
        sample = sample_of(data, np.resize(sound, max(len(sound), MADE_IMAGES)), pixels, fewest)
        sample = at_most(sample, MADE_IMAGES)
        random = np.random.default_rng(sample)
        pages = (draw_on(data.pages(row)[0], random, data.inside(row))[0] for row in sample)
        readings = self._read(pages, self._layout, alter, map(data.inside, sample))
        truth = np.array([head.classes.index(head.severity[0])])  # Any class but the normal one would do.
        return [
            self._scored(row, truth, [reading], False) for row, reading in zip(sample, readings, strict=True)
        ]

    def stressed(self, rows: np.ndarray, alter: Alter) -> list[Scored]:
        """The same sample for every `alter`. Half of a detector's is damaged, however rare damage is."""
        data = self.data
        if data.geometry.mode != "detector":
            return self.units(rows, alter, STRESS_PIXELS)
        scored, pixels = [], STRESS_PIXELS // 4
        for alike in (rows[~data.damaged[rows]], rows[data.damaged[rows]]):
            if len(alike):
                scored += self.images(sample_of(data, alike, pixels), alter)
        if data.damaged.sum() < FEWEST_REAL:
            scored += self.made(rows, alter, pixels, fewest=4)
        return scored

    def units(self, images: np.ndarray, alter: Alter = None, most_pixels: int | None = None) -> list[Scored]:
        """The tiles of these images, each alone, or a sample of them. For a detector, the images."""
        data = self.data
        if data.geometry.mode == "detector":
            return self.images(images, alter)
        tiles = data.tiles_of(images)
        if most_pixels:
            tiles = at_most(tiles, max(16, most_pixels // int(np.prod(data.geometry.size))))
        readings = self._read(data.each_tile(tiles), Layout(self.net.stride), alter)
        return [
            self._scored(data.owner[tile], data.tile_labels[tile], [reading], False)
            for tile, reading in zip(tiles, readings, strict=True)
        ]

    def _scored(self, row: int, truth: np.ndarray, pages: list[Reading], with_support: bool) -> Scored:
        heads, first, support = self.data.heads, pages[0], []
        for head, places, maps in zip(heads, first.places, first.maps, strict=True):
            if with_support:
                support.append(support_of(head, maps, int(places.logits[0].argmax())).astype(np.float16))
        by_head = [[page.places[index] for page in pages] for index in range(len(heads))]
        group, distance = self.data.images["group"].iat[row], max(page.distance for page in pages)
        return Scored(int(row), group, truth.tolist(), by_head, distance, support)

    @property
    def _layout(self) -> Layout:
        return Layout.of(self.data.geometry, self.net.stride, self.net.reach)

    def _read(
        self,
        pages: Iterable[np.ndarray],
        layout: Layout,
        alter: Alter,
        masks: Iterator[np.ndarray | None] | None = None,
    ) -> Iterator[Reading]:
        """`masks` say what is inspected of each page."""
        # Small pages share a batch, so the network runs a little ahead of the reading.
        ahead, behind = tee(pages)
        answers = self._answers((piece for page in ahead for piece in layout.cut(page)), layout.window, alter)
        for page in behind:
            own = list(islice(answers, len(layout.cut(page))))
            yield read_page(own, page.shape, layout, self.data.heads, next(masks) if masks else None)

    def _answers(self, pieces: Iterable[np.ndarray], window: int | None, alter: Alter) -> Iterator[Answer]:
        for scanned in _scan(self.net, pieces, window, alter):
            logits, maps = (
                [each.cpu().numpy() for each in heads] for heads in (scanned.logits, scanned.maps)
            )
            embeddings = scanned.embedding.cpu()
            distances = self.familiarity(embeddings) if self.familiarity else torch.zeros(len(embeddings))
            for row, distance in enumerate(distances.tolist()):
                yield Answer([each[row] for each in logits], [each[row] for each in maps], distance)


def sample_of(data: Prepared, images: np.ndarray, pixels: int, fewest: int = 4) -> np.ndarray:
    """About `pixels` of these images."""
    usual = np.median([data.pixels.pages[key][0].shape[:2] for key in data.images["digest"].iloc[images]], 0)
    return at_most(images, max(fewest, pixels // int(usual.prod())))


def embeddings_of(net: Net, pieces: Iterable[np.ndarray], alter: Alter = None) -> list[Tensor]:
    """In batches, each [B, D]."""
    return [scanned.embedding.cpu() for scanned in _scan(net, pieces, None, alter)]


def _scan(net: Net, pieces: Iterable[np.ndarray], window: int | None, alter: Alter) -> Iterator[Scanned]:
    device = next(net.parameters()).device
    # Batches are altered here, in turn, because they may draw from one stream of random numbers.
    batches = map(alter, _batches(pieces)) if alter else _batches(pieces)
    return side_by_side(lambda images: net.scan(images.to(device), window), batches, device)


def _batches(pieces: Iterable[np.ndarray]) -> Iterator[Tensor]:
    """Neighbours of one size go through the network together."""
    for (height, width, _), alike in groupby(pieces, key=lambda each: each.shape):
        while batch := list(islice(alike, max(1, BATCH_PIXELS // (height * width)))):
            yield to_unit(torch.from_numpy(np.stack(batch)))
