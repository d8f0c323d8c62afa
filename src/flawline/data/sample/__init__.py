"""A seeded stand-in for both papers' data, in the real raw formats."""

from pathlib import Path

from flawline.data.sample.belt import write_belt
from flawline.data.sample.metal import write_metal
from flawline.data.sample.steel import write_steel


def write_sample(
    folder: Path,
    *,
    seed: int = 0,
    scenes: int = 30,
    strips: int = 24,
    specimens: int = 48,
    metal_size: tuple[int, int] = (640, 480),
) -> None:
    """Write `belt/`, `steel/` and `metal/` under `folder`. The same seed gives the same bytes."""
    write_belt(folder / "belt", seed, scenes)
    write_steel(folder / "steel", seed, strips)
    write_metal(folder / "metal", seed, specimens, metal_size)
