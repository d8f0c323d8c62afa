"""Motion between two frames, measured on grey images reduced to cells."""

import numpy as np
from PIL import Image

Vector = tuple[float, float]  # x, y

CELL_COUNT = 128  # along the shorter side of a frame
BLOCK_SIZE = 8  # cells
SENSOR_NOISE = 3.0  # standard deviation in grey levels; a smaller difference is not evidence of motion
QUANTISATION_NOISE = 0.3  # grey levels that rounding and compression leave after any amount of averaging
MIN_CHANGED_FRACTION = (
    0.1  # of the blocks; above a burnt-in clock, below a belt that fills part of the region
)
MIN_CORRELATION = 0.4
MAX_SECOND_PEAK = 0.7  # relative to the highest peak of the correlation
PEAK_RADIUS = 3  # cells


def get_cell_size(image: np.ndarray) -> int:
    return max(2, min(image.shape[:2]) // CELL_COUNT)


def reduce_to_cells(image: np.ndarray, cell_size: int) -> np.ndarray:
    """float32 [rows, columns]: the mean grey level of each square of `cell_size` pixels."""
    return np.asarray(Image.fromarray(image).convert("F").reduce(cell_size))


def has_changed(before: np.ndarray, after: np.ndarray, cell_size: int) -> bool:
    """Whether the surface differs by more than noise, lighting and vibration explain.

    Motion blur leaves only coarse texture, and a sharp belt may have only fine texture, so both scales count.
    """
    for factor in (1, 4):
        pair = [reduce_to_cells(cells, factor) for cells in (before, after)]
        if min(pair[0].shape) < 2:
            continue
        # A gradient of the difference sums four noisy cells, which doubles the standard deviation.
        noise_energy = max(2 * SENSOR_NOISE / (cell_size * factor), QUANTISATION_NOISE) ** 2
        changed = np.zeros((), bool)
        for axis in (0, 1):  # Separately, because streaks along the belt look alike at every position.
            first, second = (
                np.diff(cells, axis=axis)[: len(cells) - 1, : cells.shape[1] - 1] for cells in pair
            )
            difference_energy = reduce_to_cells((first - second) ** 2, BLOCK_SIZE)
            total_energy = reduce_to_cells(first**2 + second**2, BLOCK_SIZE)
            changed = changed | (difference_energy > np.maximum(noise_energy, total_energy / 2))
        if changed.mean() > MIN_CHANGED_FRACTION:
            return True
    return False


def find_shift(
    before: np.ndarray, after: np.ndarray, window: tuple[slice, slice], max_shift: tuple[int, int]
) -> tuple[int, int] | None:
    """The (x, y) in cells by which `before[window]` has moved in `after`, or None if no match is unique.

    Only the derivative in the direction with the least detail is matched. A straight rip or streak matches itself
    at any position along the belt, so its strong gradient across the belt is no evidence.
    """
    if min(before[window].shape) < 3:
        return None
    rows, columns = (range(size)[part] for size, part in zip(before.shape, window, strict=True))
    (max_x, max_y), gradients = max_shift, np.stack(np.gradient(before[window])[::-1])  # [x and y, h, w]
    flat = gradients.reshape(2, -1)
    direction = np.linalg.eigh(flat @ flat.T).eigenvectors[:, 0]
    template = np.tensordot(direction, gradients, 1)

    top, left = max(0, rows.start - max_y), max(0, columns.start - max_x)
    region = after[top : rows.stop + max_y, left : columns.stop + max_x]
    searched = np.tensordot(direction, np.stack(np.gradient(region)[::-1]), 1)
    # Rounded up to multiples of 16, for which the FFT is several times faster.
    padded_shape = [-(-size // 16) * 16 for size in (len(rows) + 2 * max_y, len(columns) + 2 * max_x)]
    padded, inside = np.zeros((2, *padded_shape), np.float32)
    placement = np.s_[top - rows.start + max_y :, left - columns.start + max_x :]
    padded[placement][: len(region), : region.shape[1]] = searched
    inside[placement][: len(region), : region.shape[1]] = 1

    def correlate(image: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        spectrum = np.fft.rfft2(image) * np.fft.rfft2(kernel, padded_shape).conj()
        return np.fft.irfft2(spectrum, padded_shape)[: 2 * max_y + 1, : 2 * max_x + 1]

    # Normalised over the overlap alone, so that a defect that is leaving the frame still matches.
    # The floor keeps a sliver of overlap, or a featureless one, from matching by chance.
    energy_floor = 0.1 * np.square(template).sum() + 1e-3
    template_energy = np.maximum(correlate(inside, template**2), energy_floor)
    searched_energy = np.maximum(correlate(padded**2, np.ones_like(template)), energy_floor)
    correlation = correlate(padded, template) / np.sqrt(template_energy * searched_energy)

    y, x = (int(index) for index in np.unravel_index(correlation.argmax(), correlation.shape))
    peak = correlation[y, x]
    correlation[
        max(0, y - PEAK_RADIUS) : y + PEAK_RADIUS + 1, max(0, x - PEAK_RADIUS) : x + PEAK_RADIUS + 1
    ] = 0
    if peak < MIN_CORRELATION or correlation.max() > MAX_SECOND_PEAK * peak:
        return None
    return x - max_x, y - max_y


def frames_overlap(before: np.ndarray, after: np.ndarray, cell_size: int, max_fraction: float) -> bool:
    """Whether the belt has verifiably moved by at most `max_fraction` of the frame between the two."""
    if before.shape != after.shape:
        return False
    coarse_before, coarse_after = reduce_to_cells(before, 2), reduce_to_cells(after, 2)
    max_y, max_x = (int(size * min(max_fraction, 1 / 2)) for size in coarse_before.shape)
    shift = find_shift(coarse_before, coarse_after, np.s_[:, :], (max_x, max_y))
    # The background and the lighting match at no shift, however far the belt has moved.
    return not has_changed(before, after, cell_size) if shift == (0, 0) else shift is not None
