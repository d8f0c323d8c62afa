"""What `init` leaves uninspected: a banner, or all but the user's region."""

import numpy as np
from PIL import Image

from flawline.data.banner import find_banner
from flawline.data.ingest import readable
from flawline.data.misreads import size_of
from flawline.runtime.decode import decode, extents
from flawline.runtime.geometry import Geometry
from flawline.runtime.levels import levels_for
from flawline.runtime.roi import Roi


def margins(
    paths: list[str], roi: Roi | None, size: tuple[int, int]
) -> tuple[list[float], Image.Image | None]:
    """image.crop, and an image of the usual `size` in which what is not inspected is red, if there is any.

    A banner is looked for only if the user has not said what to inspect.
    """
    crop = [0.0] * 4
    if roi is None:
        shares = find_banner([np.asarray(image) for image in readable(_grey, paths, 48)])
        crop = [round(share, 4) for share in shares]
    if roi is None and not any(crop):
        return crop, None
    geometry = Geometry.model_validate(
        {"mode": "whole", "colour": False, "size": size, "tile": 1, "crop": crop, "roi": roi}
    )
    usual = [path for path in paths[:: 1 + len(paths) // 48] if size_of(path) == size]
    examples = readable(_grey, usual or paths, 3)
    return crop, _tinted_outside(examples[0], geometry, size) if examples else None


def _grey(path: str) -> Image.Image:
    black, white = levels_for(extents(path))
    image = decode(path, colour=False, black=black, white=white)[0].image
    image.thumbnail((2400, 2400))
    return image


def _tinted_outside(image: Image.Image, geometry: Geometry, size: tuple[int, int]) -> Image.Image:
    """`image` is perhaps reduced from `size`. What is not inspected turns red."""
    left, top, right, bottom = geometry.kept(*size)
    inspected, mask = np.zeros(size[::-1], bool), geometry.mask(*size)
    inspected[top:bottom, left:right] = True if mask is None else mask
    plain = image.convert("RGB")
    red = Image.blend(plain, Image.new("RGB", plain.size, "red"), 0.4)
    return Image.composite(plain, red, Image.fromarray(inspected).resize(plain.size))
