"""The page's slow work, one job at a time: retraining, comparing, promoting and going back."""

import threading
import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from flawline.config.params import load_task
from flawline.project.promotion.comparison import Comparison
from flawline.project.promotion.in_use import Promotion
from flawline.support.errors import FlawlineError
from flawline.support.layout import Files
from flawline.web.review.pictures import version_of
from flawline.web.review.retraining import Retraining


class Models:
    def __init__(
        self, task: str, unlabelled: Callable[[], Sequence[str]], reload: Callable[[], None]
    ) -> None:
        """`unlabelled` lists the pictures with no label. `reload` is called before and after a training."""
        self._task, self._unlabelled, self._reload = task, unlabelled, reload
        self._working = threading.Lock()
        self._versions: dict[str, Any] = {}
        self._files_seen: list[str] = []
        self._comparison: Comparison | None = None
        self._retraining: Retraining | None = None
        self._words = self._outcome = self._error = ""

    @property
    def busy(self) -> bool:
        return self._working.locked()

    @property
    def training(self) -> Retraining | None:
        """The pipeline, while it runs."""
        return self._retraining if self.busy and self._retraining and self._retraining.stage else None

    def status(self) -> dict[str, Any]:
        busy, training, comparison = self.busy, self.training, self._comparison
        counts = [count._asdict() for count in comparison.counts] if comparison else []
        return {
            "busy": busy,
            "training": bool(training),
            "words": training.words if training else self._words,
            "done": training.done if training else None,
            "log": list(self._retraining.lines.copy()) if self._retraining else [],
            "outcome": self._outcome,
            "error": self._error,
            "versions": self._versions,
            "comparison": comparison and asdict(comparison) | {"counts": counts},
            "file": Files(self._task).in_use.as_posix(),
            "report": Files(self._task).report.exists(),
        }

    def look(self) -> None:
        self._start("Looking up the models", lambda: None)

    def keep_up(self) -> None:
        """Look again if a command in a terminal has trained or promoted a model."""
        if not self.busy and self._files_seen != self._files_now():
            self._comparison = None
            self.look()

    def _files_now(self) -> list[str]:
        files = Files(self._task)
        return [version_of(str(file)) for file in (files.model, files.in_use)]

    def retrain(self) -> None:
        self._start("Starting", self._retrain, Retraining(load_task(self._task)))

    def compare(self) -> None:
        self._start("Comparing the two models", self._compare)

    def promote(self) -> None:
        if comparison := self._comparison:
            self._start("Putting the new model in use", lambda: self._promote(comparison))
        elif self._versions.get("in_use"):
            raise FlawlineError("Compare the two models first.")
        else:
            self._start("Putting the model in use", self._promote_first_model)

    def go_back(self) -> None:
        self._start("Going back", self._go_back)

    def stop(self) -> None:
        if self._retraining:
            self._retraining.stop()

    def wait(self) -> None:
        with self._working:
            pass

    def _start(self, words: str, job: Callable[[], object], retraining: Retraining | None = None) -> None:
        if not self._working.acquire(blocking=False):
            raise FlawlineError(f"Wait a moment. {self.status()['words']}.")
        self._words, self._outcome, self._error = words, "", ""
        self._retraining = retraining or self._retraining
        threading.Thread(target=self._work, args=(job,), daemon=True).start()

    def _work(self, job: Callable[[], object]) -> None:
        try:
            job()
            self._look_up()
        except (FlawlineError, OSError) as error:
            self._error = str(error)
        except Exception as error:  # The page must not show a failed job as one that is done.
            traceback.print_exc()
            self._error = f"{type(error).__name__}: {error}"
        finally:
            if self._retraining:
                self._retraining.stage = ""
            self._files_seen = self._files_now()
            self._working.release()

    def _look_up(self) -> None:
        self._versions = Promotion(self._task).status()

    def _promote_first_model(self) -> None:
        """Does nothing if the task has a production model, or no model at all."""
        files, promotion = Files(self._task), Promotion(self._task)
        promotion.sync_production_model()
        if files.model.exists() and not files.in_use.exists():
            promotion.promote(promotion.newest().spec.version)

    def _retrain(self) -> None:
        assert self._retraining
        self._comparison = None
        self._promote_first_model()  # Training overwrites model.onnx, which the comparison needs as its baseline.
        self._look_up()
        before = self._versions.get("in_use")
        self._reload()
        self._retraining.run()
        self._words = "Comparing the two models" if before else "Putting the model in use"
        self._reload()
        self._look_up()
        if not before:
            self._promote_first_model()
            self._outcome = "This is the task's first model, so it is now in use."
        elif self._versions["newest"] == self._versions["in_use"]:
            self._outcome = "Nothing had changed, so the model is the one already in use."
        elif not (comparison := self._compare()).objections:
            self._promote(comparison)

    def _compare(self) -> Comparison:
        self._comparison = Promotion(self._task).compare(self._unlabelled())
        return self._comparison

    def _promote(self, comparison: Comparison) -> None:
        Promotion(self._task).promote(comparison.version)
        self._outcome = "The new model is now in use. Restart watch to load it."

    def _go_back(self) -> None:
        Promotion(self._task).go_back()
        self._comparison = None
        self._outcome = "The earlier model is in use again. Restart watch to load it."
