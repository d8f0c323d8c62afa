"""Mask images: whether a picture is one, going by its pixels, and which pixels it marks."""

import os
from typing import NamedTuple

import numpy as np

from flawline.runtime.decode import Stored, stored_values
from flawline.support.errors import FlawlineError

_RINGING = 32  # JPEG ripples round an edge, and in a blank mask, stay below this level.
_FEW = 16  # More levels than this are shades, and not classes.


class Survey(NamedTuple):
    drawn: bool  # It is made of flat areas, as masks are and photographs are not.
    cover: float  # The share of it that is marked. Only measured if it is drawn.
    few_tones: bool = False  # It has hardly any shades, unlike a photograph that is mostly black.
    values: tuple[int, ...] = ()  # Its exact grey levels, in a sample of its rows.


def survey(path: str | os.PathLike[str]) -> Survey | None:
    """None if the file cannot be read."""
    try:
        stored = stored_values(path)
    except FlawlineError:
        return None
    grey = _grey(stored)
    step = max(1, len(grey) // 256)
    rows, next_rows = grey[:-1:step], grey[1::step]
    if min(grey.shape) < 2:
        return Survey(False, 0.0)
    values = np.unique(rows)
    # Noise makes a photograph's pixels differ from their neighbours. A mask's differ only at outlines.
    flat = min(np.mean(rows[:, 1:] == rows[:, :-1]), np.mean(rows == next_rows))
    black_or_white = np.mean((rows < _RINGING) | (rows > 255 - _RINGING))
    ringing = black_or_white > 0.95 and _RINGING < rows.max() <= 255
    few_levels = len(values) <= _FEW and not stored.lossy
    drawn = bool(len(values) <= 2 or flat > 0.95 or (flat > 0.6 and (few_levels or ringing)))
    if not drawn:
        return Survey(False, 0.0)
    few_tones = bool(few_levels or (ringing and black_or_white > 0.99))
    levels = () if stored.lossy else tuple(values[:256].tolist())
    return Survey(True, float(_marks(grey, stored).mean()), few_tones, levels)


def marked(path: str | os.PathLike[str]) -> np.ndarray:
    """bool [h, w]: the pixels that are not background."""
    stored = stored_values(path)
    return _marks(_grey(stored), stored)


def _grey(stored: Stored) -> np.ndarray:
    """[h, w]: each pixel's strongest channel, or its opacity if the mask is painted on a clear sheet."""
    values = np.atleast_3d(stored.values)
    planes = [values[..., channel] for channel in range(values.shape[2])]
    if len(planes) in (2, 4):
        alpha = planes.pop()
        if alpha.min() == 0:
            return alpha
    return np.maximum.reduce(planes)


def _marks(grey: np.ndarray, stored: Stored) -> np.ndarray:
    if stored.lossy:
        return grey > max(grey.max() // 2, _RINGING)
    if stored.white_is_zero:
        # ImageJ stores the background as 0, and shows it white. Fax-style files store it as 1, to show it black.
        border = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
        if np.mean(border == grey.max()) > 0.5:
            return grey < grey.max()
    if stored.palette is not None:
        # Programs that shrink PNG files reorder the palette, so the black background may have any index.
        commonest = np.bincount(grey.ravel()).argmax()
        if (
            commonest < len(stored.palette)
            and not stored.palette[commonest].any()
            and stored.palette[0].any()
        ):
            return grey != commonest
    return grey > (_RINGING if _has_specks(grey) else 0)


def _has_specks(grey: np.ndarray) -> bool:
    """A soft brush, or an earlier life as a JPEG, leaves faint specks. Numbered objects are faint too, but flat."""
    if grey.dtype != np.uint8 or grey.max() < 255:
        return False
    left, right = grey[:, :-1], grey[:, 1:]
    faint = (left > 0) & (left <= _RINGING)
    return bool(len(np.unique(left[faint])) > 3 and np.mean(left[faint] == right[faint]) < 0.5)
