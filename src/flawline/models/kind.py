"""The one interface behind which the kinds of model differ."""

from abc import ABC, abstractmethod

import numpy as np
import torch

from flawline.config.task import Task
from flawline.data.prepared import Prepared, Roles
from flawline.models.nets.base import Net
from flawline.models.training.loop import Course
from flawline.runtime.spec import Head


class Kind(ABC):
    def __init__(self, task: Task, heads: list[Head], channels: int) -> None:
        self.task, self.heads, self.channels = task, heads, channels

    @abstractmethod
    def network(self, pretrained: bool) -> Net:
        """A new network. `pretrained` is false for one whose own weights are about to be loaded."""

    @abstractmethod
    def course(self, net: Net, data: Prepared, roles: Roles, method: str) -> Course:
        """How `net` learns from the training images, and from defects borrowed by `method`."""

    @abstractmethod
    def embeddings(self, net: Net, data: Prepared, images: np.ndarray) -> torch.Tensor:
        """[N, D] for a sample of these training images. What lies far from them is `unfamiliar`."""
