"""Training one model on given images, resumably, and keeping its weights."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch

from flawline.config.task import Task
from flawline.data.inputs import source_digest, weights_digest
from flawline.data.prepared import Prepared, Roles
from flawline.models.classifiers import Pooled, Tuned
from flawline.models.detecting import Detecting
from flawline.models.kind import Kind
from flawline.models.nets.base import Net
from flawline.models.nets.familiarity import Familiarity
from flawline.models.scoring import Scorer
from flawline.models.training import cluster
from flawline.models.training.loop import Epoch, OnStep, Trainer, fit
from flawline.runtime.spec import Head
from flawline.support import atomic
from flawline.support.checkpoint import Checkpoint
from flawline.support.device import keep_memory, pick_device, seed_of
from flawline.support.digests import code_hash, digest
from flawline.support.layout import CACHE
from flawline.synthesis.borrow import Borrower


def kind_of(task: Task, heads: list[Head], channels: int) -> Kind:
    if task.image.mode == "detector":
        return Detecting(task, heads, channels)
    return (Pooled if task.train.network.head == "statistics" else Tuned)(task, heads, channels)


@dataclass(frozen=True)
class Trained:
    net: Net
    history: list[Epoch]  # With separate networks, theirs one after another.

    def save(self, path: Path) -> None:
        weights = {name: value.cpu().contiguous() for name, value in self.net.state_dict().items()}
        atomic.write(path, safetensors.torch.save(weights))
        atomic.write_json(path.with_suffix(".json"), self.history)  # Last: it marks the weights as complete.

    @classmethod
    def load(cls, path: Path, kind: Kind) -> "Trained":
        history = atomic.read_json(path.with_suffix(".json"))
        weights = safetensors.torch.load(path.read_bytes())
        net = kind.network(pretrained=False)
        net.load_state_dict(weights)
        return cls(net.eval(), history)


class Training:
    """One model: a task's settings, the images to train and validate on, and a way to borrow defects."""

    def __init__(
        self, task: Task, data: Prepared, roles: Roles, method: str, folder: Path | None = None
    ) -> None:
        self.task, self.data, self.roles, self.method = task, data, roles, method
        self.kind = kind_of(task, data.heads, data.geometry.channels)
        borrowing = None if method == "none" else (method, task.translate, task.source, source_digest(task))
        seen = data.digest(roles.train), data.digest(roles.validation)
        self.key = digest(seen, task.train, weights_digest(task), borrowing, code_hash())
        self.file = (folder or self.folder(task)) / f"{self.key}.safetensors"

    @staticmethod
    def folder(task: Task) -> Path:
        """Where the train stage keeps its models until all of them are done."""
        return CACHE / "runs" / task.name

    def result(self, on_step: OnStep = lambda *_: None) -> Trained:
        with contextlib.suppress(FileNotFoundError):
            return Trained.load(self.file, self.kind)
        keep_memory()
        trained = (
            self._separately(on_step) if self.task.train.network.separate else self._fit(self.kind, on_step)
        )
        trained.net.cpu()
        if cluster.rank() == 0:
            trained.save(self.file)
            self._remove("*.checkpoint")
        cluster.wait_for_all()  # Or another process could ask for this model, not find it, and train it alone.
        return trained

    def scorer(self, familiar: bool = False) -> Scorer:
        """With `familiar`, it also measures each image's distance from the training images."""
        net = self.result().net.to(pick_device(self.task.train.device), memory_format=torch.channels_last)  # type: ignore[call-overload]
        familiarity = (
            Familiarity(self.kind.embeddings(net, self.data, self.roles.train)) if familiar else None
        )
        return Scorer(net, self.data, familiarity)

    def forget(self) -> None:
        self._remove(".json")  # First, because it marks the weights as complete.
        self._remove("*")

    def kind_for(self, head: int) -> Kind:
        """For one of the networks that `separate` asks for."""
        return kind_of(self.task, self.data.heads[head : head + 1], self.data.geometry.channels)

    def trainer(self, kind: Kind) -> Trainer:
        settings = self.task.train
        torch.manual_seed(seed_of(settings.seed, "weights"))
        net = kind.network(pretrained=True).to(pick_device(settings.device))
        return Trainer(kind.course(net, self.data, self.roles, self.method))

    def _fit(self, kind: Kind, on_step: OnStep, part: int = 0) -> Trained:
        trainer = self.trainer(kind)
        history = fit(trainer, Checkpoint(self.file.with_suffix(f".{part}.checkpoint"), self.key), on_step)
        if self.method == "joint" and cluster.rank() == 0:
            translator = trainer.course.extras["mixer"].state_dict()
            Borrower(self.task, self.data).joint_checkpoint(self.roles.train).save(translator)
        return Trained(trainer.net, history)

    def _separately(self, on_step: OnStep) -> Trained:
        """A training for each head, with its own stopping, as in the metal paper."""
        net, heads, history = self.kind.network(pretrained=False), len(self.data.heads), []
        for index in range(heads):

            def on_own_step(step: int, total: int, epoch: Epoch | None, before: int = index) -> None:
                on_step(before * total + step, heads * total, epoch and epoch | {"head": before})

            kind, file = self.kind_for(index), self.file.with_suffix(f".{index}.safetensors")
            try:
                one = Trained.load(file, kind)
            except FileNotFoundError:
                one = self._fit(kind, on_own_step, index)
                one.save(file)
            net.set_submodule(f"members.{index}", one.net.get_submodule("members.0"))
            history += [epoch | {"head": index} for epoch in one.history]
        return Trained(net.eval(), history)

    def _remove(self, pattern: str) -> None:
        for file in self.file.parent.glob(f"{self.key}{pattern}"):
            file.unlink(missing_ok=True)
