"""A trained model, ready to predict."""

import copy
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from flawline.runtime.coco import coco_results
from flawline.runtime.decode import Source, name_of
from flawline.runtime.files import find_images
from flawline.runtime.migration import graph_input, read_spec
from flawline.runtime.predictions import combined, of_page
from flawline.runtime.reading import Answer, Reading, read_page
from flawline.runtime.results import Prediction
from flawline.runtime.roi import Region, roi_of
from flawline.runtime.session import open_session
from flawline.support.errors import FlawlineError
from flawline.support.threads import cores


class Model:
    """Safe to share between threads."""

    def __init__(
        self, path: str | os.PathLike[str], *, threads: int | None = None, provider: str = "cpu"
    ) -> None:
        self.path, self.threads, self._provider = os.fspath(path), threads or cores(), provider
        try:
            self._bytes = Path(path).read_bytes()
        except OSError as error:
            raise FlawlineError(f"Cannot read the model {self.path}: {error.strerror}.") from error
        self.session = open_session(self._bytes, self.path, self.threads, provider)
        self.spec = read_spec(self.session.get_modelmeta().custom_metadata_map, self.path)
        self.outputs = [output.name for output in self.session.get_outputs()]

    def viewing(self, roi: Region | None = None, scale: float | None = None) -> "Model":
        """This model with another region of interest or scale in place of its own. None keeps its own.

        `roi` is a box (left, top, right, bottom), a mask or a mask image's path, or "all".
        """
        if scale is not None and not 0 < scale < np.inf:
            raise FlawlineError(f"The scale must be a number above 0, not {scale}.")
        changes: dict[str, Any] = {} if scale is None else {"scale": scale}
        if roi is not None:
            changes["roi"] = roi_of(roi)
        if not changes:
            return self
        other = copy.copy(self)
        other.spec = self.spec.model_copy(update={"geometry": self.spec.geometry.model_copy(update=changes)})
        return other

    def predict(
        self, images: Source | Iterable[Source], *, roi: Region | None = None, scale: float | None = None
    ) -> list[Prediction]:
        """One prediction for each image; a folder stands for the images in it. See `viewing` for the rest."""
        return list(self.viewing(roi, scale).stream(images))

    def stream(self, images: Source | Iterable[Source], *, with_heat: bool = False) -> Iterator[Prediction]:
        """`predict`, an image at a time. An unreadable image gives the status `error`."""
        sources = _expand(images)
        while chunk := list(islice(sources, 256)):
            if len(chunk) == 1 or self.threads == 1:
                yield from (self._attempt(self.session, with_heat, source) for source in chunk)
                continue
            # An image to a core: decoding overlaps inference, and no thread waits for another.
            with ThreadPoolExecutor(self.threads) as pool:
                yield from pool.map(functools.partial(self._attempt, self._serial, with_heat), chunk)

    def inspect(self, image: Source, scale: float | None = None, *, roi: Region | None = None) -> Prediction:
        """One image, with its heat map. Raises if it is unreadable. See `viewing` for `scale` and `roi`."""
        return self.viewing(roi, scale)._image(self.session, True, image)

    def combine(self, predictions: Sequence[Prediction], name: str = "") -> Prediction:
        """One verdict for several images of one specimen."""
        return combined(self.spec, name, predictions)

    def coco(
        self, predictions: Iterable[Prediction], ids: str | os.PathLike[str] | None = None
    ) -> list[dict]:
        """The findings as COCO results. `ids` is a COCO file whose image and category ids are to be used."""
        return coco_results(predictions, self.spec.severity, Path(ids) if ids else None)

    def at_magnification(self, prediction: Prediction, magnification: float) -> Prediction:
        """Mark a prediction unfamiliar if its image is outside the magnifications of training."""
        low, high = self.spec.magnification or (0, np.inf)
        if prediction.status == "error" or not (magnification < low or magnification > high):
            return prediction
        note = f"magnification {magnification:g} is outside the training range, {low:g} to {high:g}"
        return replace(prediction, status="unfamiliar", note=note)

    def read(self, session: Any, pixels: np.ndarray, inside: np.ndarray | None = None) -> Reading:
        """The raw answers for one page at working resolution."""
        pixels, layout = graph_input(pixels, self.spec), self.spec.layout
        answers = [self._answer(session, piece) for piece in layout.cut(pixels)]
        return read_page(answers, pixels.shape, layout, self.spec.heads, inside)

    def _answer(self, session: Any, piece: np.ndarray) -> Answer:
        values = session.run(self.outputs, {"image": piece[None]})
        out = {name: value[0] for name, value in zip(self.outputs, values, strict=True)}
        windows = []
        for head in self.spec.heads:
            probabilities = out.get("window_probabilities", out[f"{head.name}_probabilities"][:, None, None])
            # Back from the graph's probabilities to logits. The floor stands in for one that rounded to zero.
            windows.append(head.temperature * np.log(np.maximum(probabilities, 1e-44, dtype=float)))
        return Answer(windows, [out[f"{head.name}_map"] for head in self.spec.heads], out["distance"])

    @functools.cached_property
    def _serial(self) -> Any:
        return open_session(self._bytes, self.path, 1, self._provider)

    def _attempt(self, session: Any, with_heat: bool, source: Source) -> Prediction:
        try:
            return self._image(session, with_heat, source)
        except FlawlineError as error:
            return Prediction(name_of(source), "error", note=str(error))

    def _image(self, session: Any, with_heat: bool, source: Source) -> Prediction:
        name = name_of(source)
        pages = [
            of_page(self.spec, name, view, self.read(session, view.pixels, view.inside), with_heat, page)
            for page, view in enumerate(self.spec.geometry.views(source), 1)
        ]
        return pages[0] if len(pages) == 1 else self.combine(pages, name)


def _expand(images: Any) -> Iterator[Source]:
    if isinstance(images, str | os.PathLike):
        yield from find_images([Path(images)])
    elif isinstance(images, Iterable) and not (isinstance(images, np.ndarray) and images.ndim < 4):
        for image in images:
            yield from _expand(image)
    else:
        yield images
