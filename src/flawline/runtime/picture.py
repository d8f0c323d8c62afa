"""How an image was taken: its light, focus and grey levels, measured on a few thousand of its pixels."""

import functools
import math
from typing import NamedTuple

import numpy as np

from flawline.runtime.geometry import mirrored_to

RUN = 32  # Pixels in a run.
RUNS = 48  # Along the rows, and as many along the columns.
# The waves that are measured, by their number of half periods in a run. Finer ones mostly show the JPEG
# quality, and are left out.
COARSE, FINE = range(2, 6), range(8, 16)
FLAT = 0.3  # The strength of waves that rounding to whole grey levels leaves.


class Picture(NamedTuple):
    light: float  # The mean grey level.
    sharpness: float  # The strength of detail 4 to 8 px long, as a share of that 12 to 32 px long.
    step: float  # Between the grey levels in use: 1 for 8 bits, about 16 for 4.


def measure(pixels: np.ndarray) -> Picture:
    """uint8 [H, W, C]. It takes as long for a frame as for a tile."""
    pixels = mirrored_to(pixels, (RUN, RUN))
    rows, columns = _runs(*pixels.shape[:2])
    runs = pixels[:, :, pixels.shape[2] // 2][rows, columns]  # [2 * RUNS, RUN]
    counts = np.bincount(runs.ravel(), minlength=256)
    levels = counts.nonzero()[0]
    light = float(counts @ np.arange(256)) / runs.size
    gaps = np.sort(levels[1:] - levels[:-1])
    return Picture(light, _sharpness(runs), float(gaps[len(gaps) // 2]) if len(gaps) else 1.0)


def _sharpness(runs: np.ndarray) -> float:
    waves, bands = _filters()
    strengths = np.abs(runs.astype(np.float32) @ waves) @ bands
    # Black and burnt-out parts say nothing of focus.
    coarse, fine = strengths[strengths[:, 0] > FLAT].T
    # A geometric mean, so that the few runs which cross a defect count for no more than the others.
    return math.exp(np.log((fine + FLAT / 10) / coarse).sum() / max(1, len(coarse)))


@functools.lru_cache(maxsize=16)
def _runs(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and column of each pixel of each run. They are the same in all images of one size."""
    rng = np.random.RandomState(0)  # Unlike NumPy's newer generators, this one never changes.
    along, still = np.arange(RUN), np.zeros(RUN, int)

    def starts(length: int) -> np.ndarray:
        return (rng.random_sample((RUNS, 1)) * length).astype(int)

    rows = np.concatenate([starts(height) + still, starts(height - RUN + 1) + along])
    columns = np.concatenate([starts(width - RUN + 1) + along, starts(width) + still])
    return rows, columns


@functools.cache
def _filters() -> tuple[np.ndarray, np.ndarray]:
    """[RUN, waves], which finds each wave in a run, and [waves, 2], which averages the coarse and the fine."""
    numbers = np.array([*COARSE, *FINE])
    phase = np.pi * (np.arange(RUN)[:, None] + 0.5) / RUN
    taper = np.sin(phase) ** 2  # Or the run's abrupt ends would count as fine detail.
    waves = np.cos(phase * numbers) * taper
    waves -= taper * waves.sum(0) / taper.sum()  # An even grey has no detail.
    bands = np.stack([np.isin(numbers, band) / len(band) for band in (COARSE, FINE)], 1)
    return waves.astype(np.float32), bands.astype(np.float32)
