"""The detector as a kind of model: its parts in `models/detector`, joined to a task's data."""

import functools
import math
from typing import Any, cast

import cv2
import numpy as np
import torch
from torch import Tensor

from flawline.data.prepared import Prepared, Roles
from flawline.models.detector.examples import Example, Mark
from flawline.models.detector.feed import CropFeed, steps_for
from flawline.models.detector.losses import detector_loss
from flawline.models.detector.network import DetectorNet
from flawline.models.detector.optimiser import DetectorOptimiser
from flawline.models.detector.teacher import Teacher
from flawline.models.kind import Kind
from flawline.models.nets.base import Net, Scanned
from flawline.models.scoring import embeddings_of, sample_of
from flawline.models.training.degrade import another_camera
from flawline.models.training.loop import Course
from flawline.runtime.decision import ranks_of
from flawline.runtime.pieces import Layout
from flawline.runtime.spec import Head
from flawline.support.device import generator, pick_device
from flawline.support.errors import FlawlineError
from flawline.support.layout import is_edited
from flawline.synthesis.borrow import Borrower
from flawline.synthesis.gan import Domain

EPOCHS = 20  # The recipe's steps are counted as this many epochs, so `train.epochs` lengthens or shortens it.
MADE_CAUTION = 0.6  # With made defects alone, the backbone's learning rate is lower by this share.
FAMILIAR_PIXELS = 10_000_000


class _Maps(Net):
    """The network's maps, with the normal class among them as for every other model."""

    def __init__(self, detector: DetectorNet, normal: int) -> None:
        super().__init__()
        self.detector, self.normal = detector, normal
        self.stride, self.reach = detector.stride, detector.reach

    def forward(self, crops: Tensor) -> Any:
        return self.detector(crops)

    def scan(self, images: Tensor, window: int | None) -> Scanned:
        defects, embedding = self.detector.maps(images)
        sound = torch.zeros_like(defects[:, :1])  # Each defect's logit is already measured against it.
        maps = torch.cat([defects[:, : self.normal], sound, defects[:, self.normal :]], 1)
        return Scanned([maps], [maps], embedding)


class Detecting(Kind):
    def network(self, pretrained: bool) -> Net:
        [head], pretrained = self.heads, pretrained and self.task.train.detector.pretrained
        detector = DetectorNet(
            self.task.train.detector, len(head.severity), self.channels, pretrained, self.task.weights
        )
        return _Maps(detector, cast(int, head.normal_index))

    def course(self, net: Net, data: Prepared, roles: Roles, method: str) -> Course:
        train, [head] = self.task.train, self.heads
        examples = [example for row in roles.train for example in _examples_of(data, row)]
        per_epoch = math.ceil((train.detector.steps or steps_for(examples)) / EPOCHS)
        recipe = train.detector.model_copy(update={"steps": per_epoch * train.epochs})
        feed = CropFeed(
            examples,
            len(head.severity),
            recipe,
            train.seed,
            pick_device(train.device),
            self._teacher(data, roles, method),
            [rank for rank in ranks_of(head) if rank],
        )
        detector = cast(_Maps, net).detector
        # The more of the defects are made, the less the backbone changes: its pretrained features carry over to
        # real defects better.
        recipe = recipe.model_copy(update={"rate": recipe.rate * (1 - MADE_CAUTION * feed.made_share)})
        return Course(
            net,
            train,
            per_epoch,
            batch=lambda step, _: feed.batch(step, detector),
            measure=lambda outputs, targets, rows: {
                "loss": detector_loss(outputs, targets[rows], feed.made_share)
            },
            optimiser=functools.partial(DetectorOptimiser, detector, recipe),
            mixed=train.mixed,
            finish=functools.partial(feed.finish, detector),
            extras={"feed": feed},
        )

    def embeddings(self, net: Net, data: Prepared, images: np.ndarray) -> Tensor:
        """Half are as another camera might take them: that is still the same surface, and no reason for a fault."""
        layout = Layout.of(data.geometry, net.stride, net.reach)
        few = sample_of(data, images, FAMILIAR_PIXELS, fewest=24)
        pieces = [piece for row in few for piece in layout.cut(data.pages(row)[0])]
        alter = functools.partial(another_camera, rng=generator("another camera"))
        return torch.cat([*embeddings_of(net, pieces[::2]), *embeddings_of(net, pieces[1::2], alter)])

    def _teacher(self, data: Prepared, roles: Roles, method: str) -> Teacher | None:
        if method in ("none", "drawn"):
            return Teacher() if method == "drawn" else None
        if method not in ("pasted", "translated"):
            raise FlawlineError(
                f"translate.method {method} is for classifiers. Use pasted, or set image.mode to tiles."
            )
        borrower = Borrower(self.task, data)
        pool = borrower.pasted(roles.train) if method == "pasted" else borrower.pool(roles.train)
        tiles = [_borrowed_example(pool, row, self.heads[0]) for row in range(len(pool.labels))]
        return Teacher(tiles, self.task.translate.share)


def _borrowed_example(pool: Domain, row: int, head: Head) -> Example:
    pixels = pool.images[row].permute(1, 2, 0).contiguous()
    label = _defect_number(head, int(pool.labels[row]))
    if pool.masks is None:
        return Example(pixels.numpy, classes=(label,))
    mask = pool.masks[row].numpy()
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    right, bottom = left + width, top + height
    return Example(pixels.numpy, [Mark(label, (left, top, right, bottom), mask[top:bottom, left:right])])


def _examples_of(data: Prepared, row: int) -> list[Example]:
    """One for each page. None for an image that is not known to be sound or damaged."""
    [head], image = data.heads, data.images.iloc[row]
    if data.image_labels[row, 0] < 0:
        return []
    defects = data.defects.get(row, [])
    marks = [
        Mark(_defect_number(head, each.label), each.box, None if each.loose else each.mask)
        for each in defects
    ]
    placed = {head.normal_index, *(each.label for each in defects)}
    shown = np.flatnonzero(data.image_classes[row]).tolist()
    unplaced = tuple(_defect_number(head, label) for label in shown if label not in placed)
    vouched = is_edited(image["origin"])
    return [
        Example(
            functools.partial(data.pixels.view, image["digest"], page),
            marks,
            unplaced,
            image["group"],
            vouched,
            functools.partial(data.geometry.inside, *stored.size),
        )
        for page, stored in enumerate(data.pixels.pages[image["digest"]])
    ]


def _defect_number(head: Head, label: int) -> int:
    """The network counts the classes without the normal one."""
    return int(label - (label > cast(int, head.normal_index)))
