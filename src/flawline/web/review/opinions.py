"""The model's answer for each picture: held out if training gave one, and otherwise asked for in the background."""

import threading
from collections.abc import Callable, Sequence

from flawline.project.opinions import Opinion, evaluated_spec, held_out
from flawline.runtime.model import Model
from flawline.support.layout import Files
from flawline.web.review.catalogue import Item


class Opinions:
    def __init__(self, files: Files) -> None:
        spec = evaluated_spec(files)
        self.held_out = held_out(files, spec) if spec else {}
        self.trained_at = files.predictions.stat().st_mtime if spec else 0.0
        self._model = Model(files.model, threads=1) if files.model.exists() else None
        self._asked: dict[str, Opinion | None] = {}  # None for a picture that cannot be read.
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self.waiting = 0  # Pictures that the background has yet to score.

    def of(self, item: Item, *, ask: bool = False) -> Opinion | None:
        """With `ask`, wait for the model if there is no answer yet."""
        if opinion := self.held_out.get(item.row["path"]):
            return opinion
        if item.shots:
            return _at_the_line(item)
        if ask and self._model and item.id not in self._asked:
            [prediction] = self._model.predict(item.file)
            self._asked[item.id] = None if prediction.status == "error" else Opinion.of(prediction)
        return self._asked.get(item.id)

    def source_of(self, item: Item) -> str:
        if item.row["path"] in self.held_out:
            return "A model that never saw this image"
        return "The model at the line" if item.shots else "The newest model"

    def score_in_background(self, items: Sequence[Item], busy: Callable[[], bool]) -> None:
        """It rests while `busy`, to leave the cores to training."""
        lacking = [item for item in items if self._model and self.of(item) is None]
        self.waiting = len(lacking)

        def score() -> None:
            for item in lacking:
                while busy() and not self._closed.wait(1):
                    pass
                if self._closed.is_set():
                    return
                self.of(item, ask=True)
                self.waiting -= 1

        self._thread = threading.Thread(target=score, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join()


def _at_the_line(item: Item) -> Opinion:
    findings = [each._replace(box=item.from_line(each.box)) for each in item.shots[0].findings]
    return Opinion({}, {}, max((each.score for each in findings), default=0.0), bool(findings), findings)
