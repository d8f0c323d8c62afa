"""Every picture that can be reviewed for a task, with what is known of it now."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flawline.config.task import Task
from flawline.data.dvc_files import track_added_images
from flawline.data.edits import line, log, replay
from flawline.data.edits.log import Edit, Picture
from flawline.data.edits.replay import Known, Row
from flawline.data.inputs import read
from flawline.data.label import NORMAL, in_order
from flawline.data.tables import raw_classes
from flawline.live.boxes import Box
from flawline.live.history import Correction, Shot, read_corrections, read_events
from flawline.runtime.files import find_images
from flawline.support import atomic
from flawline.support.digests import digest
from flawline.support.errors import FlawlineError, some
from flawline.support.layout import ADDED, EDITS


@dataclass(eq=False)
class Item:
    row: Row  # As the reader gave it. Its path is where the picture lies once it is part of the task.
    known: Known
    name: str
    listed: bool  # The task's own labels list it.
    outside: str = ""  # Where a picture from the line or another folder lies until it is first edited.
    shots: list[Shot] = field(default_factory=list)  # Its events and corrections at the line.
    digest: str = ""  # Only once it has been edited.
    edits: list[Edit] = field(default_factory=list)
    id: str = field(init=False)

    def __post_init__(self) -> None:
        self.id = digest(self.row["path"])[:12]

    @property
    def file(self) -> str:
        path = self.row["path"]
        return self.outside if self.outside and not os.path.exists(path) else path

    def reviewed(self, since: float = 0.0) -> bool:
        """Whether it has been edited on the page."""
        return any(not edit.events and edit.time.timestamp() > since for edit in self.edits)

    def from_line(self, box: Box) -> Box:
        """A box that `watch` stored, in the pixels of `file`: the project's copy is at the task's scale."""
        scale = 1.0 if self.file == self.outside else self.shots[0].scale
        left, top, right, bottom = (round(side * scale) for side in box)
        return left, top, right, bottom


class Catalogue:
    def __init__(self, task: Task, events: Path, folders: Sequence[Path]) -> None:
        self.task, self.dataset = task, read(task.data)
        self.heads = self.dataset.heads
        self.log = line.load_edits(task)
        self.items: dict[str, Item] = {}
        for row in self.dataset.frame.to_dict("records"):
            self._add(row, listed=True)
        for row in replay.unlisted_rows(self.dataset, self.log, task.name):
            self._add(row)
        for folder in folders:
            self._add_folder(folder)
        shots = [*read_events(events, task.name), *read_corrections(events, task.name)]
        for shot, place in zip(shots, line.places_of(task, shots), strict=True):
            self._add_shot(shot, place)

        digests = replay.digests_among(
            [item.row["path"] for item in self.items.values()], self.log, undone=True
        )
        groups = replay.given_groups(self.log, digests)
        for item in self.items.values():
            item.digest = digests.get(item.row["path"], "")
            if not item.listed:
                item.row["group"] = groups.get(item.row["path"], item.row["group"])
        self.warnings = self._warnings(digests)
        # The target that tells sound from damaged, and its normal class. A task of attributes has neither.
        drawn = task.image.mode == "detector" or (self.dataset.frame["regions"] != "").any()
        self.normal = task.labels.normal or (NORMAL if drawn else None)
        self.main = line.target_of(task) if task.data.targets else self.heads[0]
        self._given = {head: raw_classes(self.dataset.frame, head) for head in self.heads}
        self.classes: dict[str, list[str]] = {}  # By target.
        self.corrected: set[str] = set()  # The names of the events whose corrections have been taken in.
        self.follow_edits()

    def _add(self, row: Row, *, listed: bool = False, name: str = "") -> Item:
        trees = self.dataset.trees
        name = name or (trees[0].name(Path(row["path"])) if trees else os.path.basename(row["path"]))
        item = Item(row, Known.of(row, self.heads), name, listed)
        return self.items.setdefault(item.id, item)

    def _add_folder(self, folder: Path) -> None:
        own = {os.path.abspath(item.row["path"]) for item in self.items.values()}
        for image in find_images([folder]):
            if os.path.abspath(image) not in own:
                # A camera may use a name again, for another picture.
                stat = image.stat()
                place = ADDED / self.task.name / f"{digest(stat.st_size, stat.st_mtime_ns)[:6]}-{image.name}"
                item = self._add(replay.blank_row(self.dataset, str(place), image.resolve().parent.name))
                item.name, item.outside = image.relative_to(folder).as_posix(), str(image)

    def _add_shot(self, shot: Shot, place: Path) -> None:
        item = self._add(replay.blank_row(self.dataset, str(place), line.group_of(shot)))
        item.name = f"{shot.camera} {shot.time[:19].replace('T', ' ')}".strip() or shot.name
        item.outside = str(shot.picture)
        item.shots.append(shot)

    def _warnings(self, digests: dict[str, str]) -> list[str]:
        warnings = []
        if lost := replay.lost(self.log, digests):
            warnings.append(f"{EDITS} has edits of images that are gone or changed: {some(lost, 3)}.")
        if self.log.torn:
            warnings.append(
                f"These lines of {EDITS} are not whole, and are passed over: {some(self.log.torn)}."
            )
        return warnings

    def follow_edits(self) -> list[Item]:
        """Read the edits again. Returns the items that they changed."""
        self.log = line.load_edits(self.task)
        by_digest, changed = self.log.by_digest(), []
        for item in self.items.values():
            edits = by_digest.get(item.digest, [])
            if [edit.id for edit in edits] != [edit.id for edit in item.edits]:
                item.edits, item.known = edits, Known.of(item.row, self.heads, edits)
                changed.append(item)
        self.corrected = {name for edit in self.log.edits for name in edit.events}
        self.classes = {head: self._classes(head) for head in self.heads}
        return changed

    def _classes(self, head: str) -> list[str]:
        names = self._given[head] | set(self.task.labels.known.get(head, []))
        for edit in self.log.standing:
            names.add(edit.labels.get(head, ""))
            if head == self.main:
                names.update(region["label"] for region in edit.mark)
        if head == self.main and self.normal:
            names |= {self.normal, *self.task.labels.severity}
        return in_order(map(self.named, names - set(self.task.clean.drop)))

    def get(self, ids: Iterable[str]) -> list[Item]:
        try:
            return [self.items[each] for each in ids]
        except KeyError:
            raise FlawlineError("That image is no longer in the task. Load the page again.") from None

    def pictures_of(self, items: Sequence[Item]) -> list[Picture]:
        """The items as an edit names them. Those from outside are copied into the project first."""
        has_new_images = any(item.file == item.outside for item in items)
        for item in items:
            if item.file == item.outside and item.shots:
                line.keep(self.task, item.shots[-1], Path(item.row["path"]))
            elif item.file == item.outside:
                atomic.write(Path(item.row["path"]), Path(item.outside).read_bytes())
        if has_new_images:
            track_added_images()
        pictures = log.pictures_of(
            {item.row["path"]: "" if item.listed else item.row["group"] for item in items}
        )
        for item, picture in zip(items, pictures, strict=True):
            item.digest = picture.digest
        return pictures

    def named(self, name: str) -> str:
        """A class as the model knows it."""
        return self.task.labels.map.get(name, name)

    def classes_of(self, item: Item, head: str) -> set[str]:
        """Empty for an image with no label."""
        known = item.known
        given = {known.labels[head]}
        if head == self.heads[0]:
            given |= {region["label"] for region in known.regions}
        names = {self.named(name) for name in given if name and name not in self.task.clean.drop}
        if head == self.heads[0] and self.normal and (known.sound or known.regions):
            return names - {self.normal} or {self.normal}
        return names


def corrections_of(item: Item) -> list[Correction]:
    return [shot for shot in item.shots if isinstance(shot, Correction)]
