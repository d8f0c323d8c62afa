"""A task's data, ready to train on."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from flawline.data.annotations import Defect, defects_of
from flawline.data.ingest import Ingested
from flawline.data.pixels import Pixels, check_unchanged
from flawline.data.split import INNER
from flawline.data.tables import class_column
from flawline.runtime.decision import ranks_of
from flawline.runtime.geometry import Geometry, mirrored_to
from flawline.runtime.spec import Head
from flawline.support import atomic
from flawline.support.digests import digest
from flawline.support.errors import FlawlineError
from flawline.support.layout import Files

FEWEST_MARKED = 3  # A detector is never left with fewer marked images than this for the sake of validation.


def load_facts(files: Files) -> Ingested:
    return Ingested.model_validate(atomic.read_json(files.dataset))


def open_pixels(geometry: Geometry, images: pd.DataFrame) -> Pixels:
    """The store with every image in it. A deleted cache, or a second clone, decodes again."""
    pixels = Pixels(geometry)
    files = dict(zip(images["digest"], images["path"], strict=True))
    check_unchanged({key: path for key, path in files.items() if key not in pixels.pages})
    pixels.add(files)
    return pixels


@dataclass(frozen=True)
class Roles:
    """Rows of `Prepared.images`. `test` is empty for the model that is trained on everything."""

    name: str
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Prepared:
    images: pd.DataFrame
    tiles: pd.DataFrame
    annotations: pd.DataFrame
    heads: list[Head]
    pixels: Pixels

    @classmethod
    def load(cls, files: Files) -> "Prepared":
        images = pd.read_parquet(files.labelled_images).rename(columns={"group": "given_group"})
        images = images.drop(columns="fold").merge(pd.read_parquet(files.splits), on="path")
        heads = [Head.model_validate(head) for head in atomic.read_json(files.heads)]
        pixels = open_pixels(load_facts(files).geometry, images)
        return cls(
            images, pd.read_parquet(files.labelled_tiles), pd.read_parquet(files.annotations), heads, pixels
        )

    @property
    def geometry(self) -> Geometry:
        return self.pixels.geometry

    @functools.cached_property
    def owner(self) -> np.ndarray:
        """For each tile, the row of its image."""
        return pd.Index(self.images["path"]).get_indexer(self.tiles["path"])

    @functools.cached_property
    def tile_labels(self) -> np.ndarray:
        return self._codes(self.tiles)

    @functools.cached_property
    def image_labels(self) -> np.ndarray:
        return self._codes(self.images)

    def shown(self, frame: pd.DataFrame, head: Head) -> np.ndarray:
        """bool [rows, K]: the classes that each image or tile shows."""
        return frame[[class_column(head.name, name) for name in head.classes]].to_numpy(bool)

    def _codes(self, frame: pd.DataFrame) -> np.ndarray:
        """[rows, heads]: the number of each row's worst class; -1 where the label is missing."""
        codes = []
        for head in self.heads:
            ranked = self.shown(frame, head) * (1 + np.array(ranks_of(head)))
            codes.append(np.where(ranked.any(1), ranked.argmax(1), -1))
        return np.stack(codes, 1)

    @functools.cached_property
    def image_classes(self) -> np.ndarray:
        """bool [images, K], for the first head."""
        return self.shown(self.images, self.heads[0])

    @functools.cached_property
    def defects(self) -> dict[int, list[Defect]]:
        """The marked defects of each image that has some, by its row."""
        head, found = self.heads[0], defaultdict[int, list[Defect]](list)
        images = self.images[["path", "digest"]].assign(row=range(len(self.images)))
        for annotation in self.annotations.merge(images).to_dict("records"):
            if annotation["class"] in head.severity:
                label = head.classes.index(annotation["class"])
                size = self.pixels.pages[annotation["digest"]][0].size
                found[annotation["row"]] += defects_of(annotation, label, size, self.geometry)
        return dict(found)

    @functools.cached_property
    def damaged(self) -> np.ndarray:
        """For each image, whether its first head shows a defect."""
        labels = self.image_labels[:, 0]
        return (labels >= 0) & (labels != self.heads[0].normal_index)

    @functools.cached_property
    def units_are_images(self) -> bool:
        """Whether the model learns from whole images, and not from several tiles of each."""
        return self.geometry.mode == "detector" or len(self.tiles) == len(self.images) == len(set(self.owner))

    @functools.cached_property
    def places(self) -> list[tuple[str, int, int, int]]:
        """For each tile: its file's digest, the page, x and y."""
        keys = self.images["digest"].to_numpy()[self.owner]
        return list(zip(keys, self.tiles["page"], self.tiles["x"], self.tiles["y"], strict=True))

    def tiles_of(self, images: np.ndarray) -> np.ndarray:
        """The tiles of these images that have a label."""
        return np.flatnonzero(np.isin(self.owner, images) & (self.tile_labels >= 0).any(1))

    def cut(self, tiles: np.ndarray) -> np.ndarray:
        """uint8 [tiles, h, w, c]."""
        return np.stack(list(self.each_tile(tiles)))

    def each_tile(self, tiles: np.ndarray) -> Iterator[np.ndarray]:
        width, height = size = self.geometry.size
        for tile in tiles:
            key, page, x, y = self.places[tile]
            yield mirrored_to(self.pixels.view(key, page)[y : y + height, x : x + width], size)

    def pages(self, image: int) -> list[np.ndarray]:
        key = self.images["digest"].iat[image]
        return [self.pixels.view(key, page) for page in range(len(self.pixels.pages[key]))]

    def inside(self, image: int, page: int = 0) -> np.ndarray | None:
        """bool [h, w]: a page's working pixels within the mask of the region of interest. None without a mask."""
        return self.geometry.inside(*self.pixels.pages[self.images["digest"].iat[image]][page].size)

    def digest(self, images: np.ndarray | None = None) -> str:
        """A hash of the pixels, labels and groups of these images, or of all."""
        rows = np.arange(len(self.images)) if images is None else images
        tiles = self.tiles_of(rows)
        images_seen = self.images.iloc[rows]
        labels = [self.shown(images_seen, head).tolist() for head in self.heads]
        groups = pd.factorize(images_seen["group"])[0].tolist()
        places = [self.places[tile] for tile in tiles]
        marks = (
            self.annotations.merge(images_seen[["path", "digest"]])[["digest", "shape"]].to_numpy().tolist()
        )
        known = list(images_seen["digest"]), labels, groups, marks
        return digest(self.pixels.key, self.heads, known, places, self.tile_labels[tiles].tolist())

    def folds(self, *, holdout: bool, validates: bool) -> list[Roles]:
        """The roles of the images in each fold that is scored."""
        tests = {
            value: self.images["fold"].to_numpy() == value for value in sorted(self.images["fold"].unique())
        }
        scored = list(tests.items())[: 1 if holdout else None]
        return [self.roles(f"fold-{value}", test, validates, turn=value) for value, test in scored]

    def roles(self, name: str, test: np.ndarray, validates: bool, turn: int = 0) -> Roles:
        inner = self.images["inner"].to_numpy()
        parts = np.unique(inner[~test])
        fifth = ~test & (inner == parts[turn % INNER % len(parts)]) & (len(parts) > 1)
        if self.geometry.mode == "detector":
            # Validation takes a fifth of the sound images, to set the fold's threshold. Marked images are
            # scarce, so it takes those only if a setting is chosen by them and enough remain.
            marks_to_spare = validates and self.damaged[~test & ~fifth].sum() >= FEWEST_MARKED
            validation = fifth & (marks_to_spare | ~self.damaged) & test.any()
        elif validates and not fifth.any():
            raise FlawlineError(f"{name} has too few training groups to set some aside for validation.")
        else:
            validation = fifth & validates
        return Roles(name, *map(np.flatnonzero, (~test & ~validation, validation, test)))


def at_most(rows: np.ndarray, count: int) -> np.ndarray:
    """The same random choice on every run."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])
