"""The two kinds of classifier: `pooled`, whose backbone is frozen, and `finetuned`."""

import functools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from flawline.data.prepared import Prepared, Roles, at_most
from flawline.models.kind import Kind
from flawline.models.nets.backbone import inside_a_frame
from flawline.models.nets.base import Net
from flawline.models.nets.finetuned import FineTuned
from flawline.models.nets.statistics import Statistics
from flawline.models.scoring import embeddings_of
from flawline.models.training.classifying import classifier_course
from flawline.models.training.degrade import FAULTS_BUT_NOISE, Fault, another_camera
from flawline.models.training.features import MOST_ROWS, Features
from flawline.models.training.feeds import Examples, ImageFeed, StatisticsFeed
from flawline.models.training.loop import Course
from flawline.models.training.steady import steadied
from flawline.support.device import generator
from flawline.support.errors import FlawlineError
from flawline.synthesis.borrow import Borrower
from flawline.synthesis.fusion import Mixer

FAMILIAR_TILES = 2000


class _Classifier(Kind):
    net_type: type[Statistics | FineTuned]

    @property
    def familiar_faults(self) -> Sequence[Fault]:
        """None, unless it is taught them. Never noise: that makes a surface look like many other products."""
        augment = self.task.train.augment
        return FAULTS_BUT_NOISE if augment.camera or augment.steady else ()

    def network(self, pretrained: bool) -> Net:
        settings = self.task.train.network
        pretrained = pretrained and settings.pretrained
        return self.net_type(settings, self.heads, self.channels, pretrained, self.task.weights)

    def labelled(self, data: Prepared, images: np.ndarray) -> tuple[np.ndarray, Examples]:
        """The tiles of these images that have a label for one of this model's heads."""
        labels = data.tile_labels[:, [data.heads.index(head) for head in self.heads]]
        tiles = data.tiles_of(images)
        tiles = tiles[(labels[tiles] >= 0).any(1)]
        groups = data.images["group"].to_numpy()[data.owner[tiles]]
        return tiles, Examples(lambda rows: data.cut(tiles[rows]), labels[tiles], groups)

    def for_training(self, data: Prepared, roles: Roles) -> tuple[np.ndarray, Examples]:
        tiles, examples = self.labelled(data, roles.train)
        if not len(tiles):
            raise FlawlineError(f"{roles.name} has no labelled training image for {self.heads[0].name}.")
        return tiles, examples

    def mixer(self, data: Prepared, roles: Roles, method: str) -> Mixer | None:
        return None if method == "none" else Borrower(self.task, data).mixer(method, roles.train)


class Pooled(_Classifier):
    """Each tile's statistics are computed once, and every fold's linear head learns from those."""

    net_type = Statistics

    def course(self, net: Net, data: Prepared, roles: Roles, method: str) -> Course:
        net, settings = cast(Statistics, net), self.task.train
        tiles, examples = self.for_training(data, roles)
        features = Features(self.task, data, net.describe.to(memory_format=torch.channels_last))  # type: ignore[call-overload]
        mixer = self.mixer(data, roles, method)
        statistics, labels = features.bank(tiles, torch.tensor(examples.labels), mixer)
        net.standardise(statistics[0, :: math.ceil(len(tiles) / MOST_ROWS)].float().to(features.device))
        for rows in statistics.flatten(0, 1).split(2048):  # In place: a large set has room for one copy only.
            rows.copy_(net.encode(rows.to(features.device).float()))
        borrowed = len(statistics) // 2 if mixer else 0
        feed = StatisticsFeed(statistics, labels, examples.groups, settings, borrowed)

        def encode(rows: Tensor) -> Tensor:
            return net.encode(rows.float().to(features.device))

        held_tiles, held = self.labelled(data, roles.validation)
        validation = None
        if len(held_tiles):
            encoded = encode(features.of(held_tiles))
            validation = (lambda: [encoded], torch.tensor(held.labels))
        course = classifier_course(net, self.heads, feed, settings, validation)
        if not settings.augment.steady:
            return course
        before, after = features.before_and_after_faults(tiles, self.familiar_faults)
        return steadied(course, encode(after) - encode(before))

    def embeddings(self, net: Net, data: Prepared, images: np.ndarray) -> Tensor:
        net, tiles = cast(Statistics, net), at_most(data.tiles_of(images), FAMILIAR_TILES)
        features = Features(self.task, data, net.describe)
        statistics = torch.cat(
            [features.plain(tiles), features.by_another_camera(tiles, self.familiar_faults)]
        )
        return net.embed(statistics.float().to(net.unit.device)).cpu()


class Tuned(_Classifier):
    """The backbone learns too, from images that are augmented anew for each step."""

    net_type = FineTuned

    def course(self, net: Net, data: Prepared, roles: Roles, method: str) -> Course:
        settings = self.task.train
        feed = ImageFeed(self.for_training(data, roles)[1], settings, self.mixer(data, roles, method))
        tiles, held = self.labelled(data, roles.validation)
        validation = held.as_validation(settings.batch, feed.device) if len(tiles) else None
        return classifier_course(net, self.heads, feed, settings, validation)

    def embeddings(self, net: Net, data: Prepared, images: np.ndarray) -> Tensor:
        tiles = at_most(data.tiles_of(images), FAMILIAR_TILES)
        alter = functools.partial(
            another_camera, rng=generator("another camera"), faults=self.familiar_faults
        )
        alone = embeddings_of(net, data.each_tile(tiles))
        alone += embeddings_of(net, data.each_tile(tiles[::2]), alter)
        if data.geometry.mode == "whole":
            return torch.cat(alone)
        with inside_a_frame(net):
            return torch.cat(alone + embeddings_of(net, data.each_tile(tiles)))
