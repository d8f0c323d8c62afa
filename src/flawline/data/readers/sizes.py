"""Checking that annotations were drawn on images of the size that the files have."""

import contextlib
import json

import pandas as pd

from flawline.data.regions import Region, Size, check, same_shape
from flawline.runtime.decode import SIDEWAYS, orientation, probe
from flawline.support.errors import FlawlineError

_REMEDY = (
    "If the labelling tool showed it on its side, remove the EXIF rotation from the images "
    "(exiftool -Orientation= FOLDER, on a copy). If it showed it upright, export as YOLO or as the tool's own "
    "JSON, or save the images upright and export again."
)


def fit_regions(frame: pd.DataFrame) -> None:
    """Raise for regions that do not fit their image. Masks drawn before an EXIF rotation are given that turn."""
    columns = frame[["path", "origin", "regions"]].to_numpy()
    frame["regions"] = [
        text if text in ("", "[]") else _fitted(path, origin, text) for path, origin, text in columns
    ]


def _fitted(path: str, origin: str, text: str) -> str:
    regions = json.loads(text)
    if all(region.get("unit") for region in regions):
        return text
    try:
        size = probe(path).size
    except FlawlineError:
        return text  # Validation names the images that are missing or damaged.
    for region in regions:
        drawn_on = _drawn_on(region) or size
        if not same_shape(drawn_on, size):
            turned = same_shape(drawn_on, size[::-1]) and orientation(path) in SIDEWAYS
            if turned and "mask" in region:
                region["turn"] = orientation(path)
                continue
            what = f"its mask {region['mask']} is" if "mask" in region else "its labels were drawn on"
            raise FlawlineError(
                f"{path} ({origin}) is {size[0]}x{size[1]}, but {what} {drawn_on[0]}x{drawn_on[1]}. "
                + (
                    f"That is its size before its EXIF rotation. {_REMEDY}"
                    if turned
                    else "Was it turned or cropped since?"
                )
            )
        try:
            check({"size": size} | region)
        except ValueError as error:
            raise FlawlineError(f"{path} ({origin}) has an unusable region: {error}.") from error
    return json.dumps(regions)


def _drawn_on(region: Region) -> Size | None:
    if "mask" in region:
        with contextlib.suppress(FlawlineError):
            return probe(region["mask"]).size
    return region.get("size")
