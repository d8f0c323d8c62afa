"""All that one review page works on. Requests come on many threads, so changes take turns here."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from flawline.config.params import load_task
from flawline.data.dvc_files import track_added_images
from flawline.data.edits import line
from flawline.data.edits.log import Edit
from flawline.project.experiments import recover_from_apply
from flawline.support.errors import FlawlineError
from flawline.support.layout import Files
from flawline.web.review import editing, settings
from flawline.web.review.cards import in_words
from flawline.web.review.catalogue import Catalogue
from flawline.web.review.models import Models
from flawline.web.review.opinions import Opinions


class Desk:
    def __init__(self, task: str, events: Path, folders: Sequence[Path] = ()) -> None:
        """`events` is the folder of `watch`, and `folders` hold new images."""
        self.name, self._events, self._folders = task, events, folders
        self._turn = threading.RLock()
        self.models = Models(task, self._unlabelled, self.reload)
        self.generation = 0  # It rises when the pictures or the model's answers have been read again.
        self.catalogue, self.opinions = self._read()

    def __enter__(self) -> Self:
        self.models.look()
        return self

    def __exit__(self, *_: object) -> None:
        self.models.stop()
        self.models.wait()
        self.opinions.close()

    def _read(self) -> tuple[Catalogue, Opinions]:
        task = load_task(self.name)
        recover_from_apply()
        line.take_in(task, self._events)
        track_added_images()
        catalogue, opinions = Catalogue(task, self._events, self._folders), Opinions(Files(self.name))
        opinions.score_in_background(list(catalogue.items.values()), lambda: self.models.busy)
        return catalogue, opinions

    def reload(self) -> None:
        with self._turn:
            before = self.opinions
            self.catalogue, self.opinions = self._read()
            self.generation += 1
            before.close()

    def look_for_more(self) -> None:
        if self.models.training:
            raise FlawlineError("New images are read when the training ends.")
        self.reload()

    def edit(self, change: editing.Change) -> dict[str, Any]:
        return self._edited(lambda catalogue: editing.apply(change, catalogue))

    def undo(self, wanted: editing.Undo) -> dict[str, Any]:
        return self._edited(lambda catalogue: editing.undo(wanted, catalogue))

    def _edited(self, make: Callable[[Catalogue], Edit]) -> dict[str, Any]:
        with self._turn:
            if (training := self.models.training) and training.reading_edits:
                raise FlawlineError("Not saved: the training is reading your edits. Try again in a moment.")
            edit = make(self.catalogue)
            changed = [item.id for item in self.catalogue.follow_edits()]
        return {"edit": edit.id, "words": "" if edit.undoes else in_words(edit), "changed": changed}

    def configure(self, wanted: settings.Settings) -> dict[str, Any]:
        with self._turn:
            if self.models.training:
                raise FlawlineError("Settings cannot change during a training. Wait for it, or stop it.")
            before = settings.write(self.name, wanted)
            self.catalogue.task = load_task(self.name)
        return {"before": before}

    def state(self) -> dict[str, Any]:
        """What the page needs to know of the task as a whole."""
        catalogue, stamp = self.catalogue, Files(self.name).stamp
        last_run = stamp.stat().st_mtime if stamp.exists() else 0
        image = catalogue.task.image.model_dump(mode="json")
        return {
            "task": self.name,
            "mode": image["mode"],
            "roi": image["roi"],
            "heads": catalogue.heads,
            "main": catalogue.main,
            "normal": catalogue.normal,
            "classes": catalogue.classes,
            "groups": Counter(item.row["group"] for item in catalogue.items.values() if item.row["group"]),
            "new_edits": sum(edit.time.timestamp() > last_run for edit in catalogue.log.standing),
            "warnings": catalogue.warnings,
        }

    def progress(self) -> dict[str, Any]:
        self.models.keep_up()
        return self.models.status() | {"generation": self.generation, "unscored": self.opinions.waiting}

    def _unlabelled(self) -> list[str]:
        catalogue = self.catalogue
        kept = [item for item in catalogue.items.values() if not item.known.left_out]
        return [item.file for item in kept if not catalogue.classes_of(item, catalogue.main)]
