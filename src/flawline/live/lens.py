"""How one camera's frames reach the model: its region of interest and scale, or else the model's own."""

import copy
import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flawline.live.boxes import Box
from flawline.live.settings import Camera
from flawline.runtime.results import Prediction
from flawline.runtime.roi import roi_of
from flawline.support.errors import FlawlineError

if TYPE_CHECKING:
    from flawline.runtime.model import Model


class Look(NamedTuple):
    region: Box  # in the frame
    image: np.ndarray  # that part of the frame
    prediction: Prediction  # its places are in `image`
    sample: np.ndarray  # every fourth row and column, zero outside the mask, to detect a frozen camera


class _Cut(NamedTuple):
    region: Box
    mask: np.ndarray | None  # bool, the size of the region


class Lens:
    """Cuts the region out before the model sees it, since seams and the following of defects need it alone."""

    def __init__(self, model: "Model", camera: Camera) -> None:
        self._model, self._name = model.viewing(camera.roi, camera.scale), camera.name
        self.geometry = self._model.spec.geometry
        self.enlargement = self.geometry.scale / model.spec.geometry.scale  # to the size of training images
        # A camera's frames nearly always have one size, and a mask takes a while to prepare.
        self._cut = functools.lru_cache(4)(self._find_cut)
        self._uncut = functools.lru_cache(8)(self._model_for)

    def look(self, frame: np.ndarray) -> Look:
        size = frame.shape[1], frame.shape[0]
        region, mask = self._cut(size)
        left, top, right, bottom = region
        image = frame[top:bottom, left:right]
        prediction = self._uncut(size, 0, len(image)).inspect(image)
        sample = np.atleast_3d(image)[::4, ::4, 0]
        return Look(region, image, prediction, sample.copy() if mask is None else sample * mask[::4, ::4])

    def look_across(self, frame: np.ndarray, strip: np.ndarray, top: int) -> Prediction:
        """`strip` starts at row `top` of the frame's region; a negative row lies in the frames before."""
        return self._uncut((frame.shape[1], frame.shape[0]), top, len(strip)).inspect(strip)

    def _find_cut(self, size: tuple[int, int]) -> _Cut:
        try:
            return _Cut(self.geometry.kept(*size), self.geometry.mask(*size))
        except FlawlineError as error:
            raise FlawlineError(f"{self._name}: {error}") from error

    def _model_for(self, size: tuple[int, int], top: int, height: int) -> "Model":
        """The model for those rows of the region. It cuts nothing more off, and heeds only their mask."""
        if not self.geometry.roi and not any(self.geometry.crop):
            return self._model
        roi = None
        if (mask := self._cut(size).mask) is not None:
            roi = roi_of(mask.take(range(top, top + height), axis=0, mode="wrap"))
        geometry = self.geometry.model_copy(update={"crop": (0, 0, 0, 0), "roi": roi})
        model = copy.copy(self._model)
        model.spec = model.spec.model_copy(update={"geometry": geometry})
        return model
