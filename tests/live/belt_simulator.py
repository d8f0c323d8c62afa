"""A seeded belt under a camera, with damage at known positions. Training shares none of this code."""

import numpy as np
from scipy import ndimage

DAMAGE_KINDS = ("tear", "splice", "straight rip", "wandering rip", "dashed rip")


def make_texture(rng, width, length=2048):
    """float32 [length, width]: grain, and streaks along the belt. It repeats seamlessly."""
    grain = ndimage.gaussian_filter(rng.normal(size=(length, width)), 1.2, mode="wrap")
    streaks = ndimage.gaussian_filter(rng.normal(size=(length, width)), (60, 4), mode="wrap")
    return np.float32(80 + 5 * grain / grain.std() + 3 * streaks / streaks.std())


class BeltSimulator:
    """The frame shows belt rows `position` to `position + height`, so new belt enters at its bottom."""

    def __init__(self, rng, size, damage_level, length=40_000, texture=None):
        self.width, self.height = size
        self.position, self._rng, self._damage_level = 0, rng, damage_level
        self._texture = make_texture(rng, self.width) if texture is None else texture
        self.damage = np.zeros((length, self.width), bool)

    def add_damage(self, kind, distance=0, length=None):
        """Damage that starts `distance` rows beyond the frame. Returns its rows."""
        rng, start = self._rng, self.position + self.height + distance
        thickness = int(rng.integers(8, 13))
        if kind == "splice":
            self.damage[start : start + thickness] = True
            return range(start, start + thickness)
        length = length or int(
            self.height * (rng.uniform(0.2, 0.5) if kind == "tear" else rng.uniform(2, 12))
        )
        rows = np.arange(min(length, len(self.damage) - start))
        centre = np.full(len(rows), rng.uniform(0.3, 0.7) * self.width)
        if kind != "straight rip":
            centre += self.width / 10 * np.sin(rows / (self.height * rng.uniform(0.5, 3)))
            centre += 2 * np.sin(rows / 9) + 2 * np.sin(rows / 23)
        mask = np.abs(np.arange(self.width) - centre[:, None]) < thickness / 2
        if kind == "dashed rip":
            mask[rows % (self.height // 2) > self.height // 3] = False
        self.damage[start : start + len(rows)] |= mask
        return range(start, start + len(rows))

    def capture(self, step, blur=1):
        """Move the belt by `step` rows; return a frame that is smeared over `blur` rows."""
        self.position += step
        rows = np.arange(self.position, self.position + self.height)
        image = np.where(self.damage[rows], self._damage_level, self._texture[rows % len(self._texture)])
        image = ndimage.uniform_filter1d(image, max(1, blur), axis=0)
        return (
            (image + 1.5 * self._rng.standard_normal(image.shape, np.float32)).clip(0, 255).astype(np.uint8)
        )
