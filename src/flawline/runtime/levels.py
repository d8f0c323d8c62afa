"""From pixel values of any depth to 8 bits, on one scale for all of a task's images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_USUAL_WHITES = (255, 1023, 4095, 16383, 65535)
_NO_DATA = -9999  # What height maps hold where nothing was measured, if not NaN or a huge number.


class Samples(NamedTuple):
    """A page's values as they are stored, with what its file says about them."""

    values: np.ndarray  # [h, w] or [h, w, c], upright
    white_is_zero: bool = False
    full: int | None = None  # The largest value that the file allows, if that is less than its type does.


class Extent(NamedTuple):
    """The values in one image."""

    low: float
    high: float
    counts: bool  # Unsigned, of 16 bits or fewer: a camera's counts, and not physical units.


def extent_of(values: np.ndarray) -> Extent:
    counts = values.dtype.kind == "u" and values.dtype.itemsize <= 2
    if counts:
        return Extent(float(values.min()), float(values.max()), counts)
    measured = values[np.isfinite(values) & (np.abs(values.astype(float)) < 1e30)].astype(float)
    measured = measured[measured != _NO_DATA]
    if not measured.size:
        return Extent(0, 0, counts)
    # A few wild pixels may widen the range, but not so far that the rest loses its contrast.
    low, high = np.percentile(measured[:: 1 + measured.size // 1_000_000], [0.05, 99.95])
    reach = 2 * (high - low) or np.inf
    return Extent(max(measured.min(), low - reach), min(measured.max(), high + reach), counts)


def levels_for(extents: Sequence[Extent]) -> tuple[float | None, float | None]:
    """The values that become 0 and 255 in all of these images: `black` and `white` for `to_bytes`."""
    if not extents:
        return None, None
    low, high = float(min(each.low for each in extents)), float(max(each.high for each in extents))
    span = high - low
    if low > 7 * span > 0:  # A narrow band far from zero, as from a thermal camera. It may drift a little.
        return low - span / 8, high + span / 8
    if all(each.counts for each in extents):
        return None, float(next(white for white in _USUAL_WHITES if high <= white))
    if low < -0.05 * span:
        return low, high if span else 0.0  # `to_bytes` divides by white - black.
    # Floats that nearly fill 0..1, 0..255 or the like were converted from that range. Resampling may have
    # overshot it a little.
    usual = [white for white in (1, *_USUAL_WHITES) if 0.8 * white <= high <= 1.05 * white]
    return 0.0, float(usual[0]) if usual else high or 1.0


def to_bytes(samples: Samples, black: float | None, white: float | None) -> np.ndarray:
    """uint8 values. Those that have 8 bits already are never rescaled."""
    values = samples.values
    if values.dtype != np.uint8:
        if black is None or white is None or values.dtype.kind == "b":
            black, white = _by_custom(samples, white)
        exact = np.float32 if values.dtype.itemsize <= 2 else np.float64
        levels = np.subtract(values, black, dtype=exact)
        levels *= 255 / (white - black)
        values = np.nan_to_num(levels, copy=False).clip(0, 255, out=levels).round(out=levels).astype(np.uint8)
    return 255 - values if samples.white_is_zero else values


def _by_custom(samples: Samples, white: float | None) -> tuple[float, float]:
    """Black and white for a model that carries no black level: one trained on 8 bits, or on a camera's counts."""
    values = samples.values
    if values.dtype.kind == "b":
        return 0, 1
    if values.dtype.kind in "ui" and values.dtype.itemsize <= 2:
        limits = np.iinfo(values.dtype)
        if white is None and values.min() < 0:
            return limits.min, limits.max
        return 0, min(white or limits.max, samples.full or np.inf)
    # Floats and wide integers have no full range of their own: they run to 1, 255 or 65535 by custom.
    top = float(values.max(initial=0, where=np.isfinite(values)))
    if values.dtype.kind == "f" and top < 2:  # resampled unit floats overshoot 1 a little
        return 0, 1
    return 0, white or (255 if top < 256 else max(top, 65535))
