"""Where the tiles of an image lie."""

import functools
import math


def starts(length: int, side: int) -> list[int]:
    """The fewest tiles that cover `length`, evenly spread."""
    count = math.ceil(length / side)
    return [round(i * (length - side) / max(1, count - 1)) for i in range(count)]


@functools.lru_cache(64)
def tile_slices(rows: int, columns: int, size: tuple[int, int]) -> list[tuple[slice, slice]]:
    """The rows and columns of each tile of `size`, a width and a height."""
    width, height = size
    return [
        (slice(y, y + height), slice(x, x + width))
        for y in starts(rows, height)
        for x in starts(columns, width)
    ]
