"""Findings in COCO's results format, which pycocotools and other scoring tools read."""

import json
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from flawline.runtime.results import Prediction
from flawline.support.errors import FlawlineError


def coco_results(predictions: Iterable[Prediction], defects: list[str], ids: Path | None) -> list[dict]:
    """Without `ids`, an image's id is its path, and the classes count from 1 in alphabetical order."""
    images, categories = (
        _read_ids(ids) if ids else ({}, {name: k for k, name in enumerate(sorted(defects), 1)})
    )
    results = []
    for prediction in predictions:
        for finding in prediction.findings:
            if finding.label not in categories:
                raise FlawlineError(f"{ids} has no category named {finding.label!r}.")
            left, top, right, bottom = finding.box
            results.append(
                {
                    "image_id": _image_id(prediction.path, images, ids) if ids else prediction.path,
                    "category_id": categories[finding.label],
                    "category_name": finding.label,
                    "bbox": [left, top, right - left, bottom - top],
                    "score": finding.score,
                    "page": finding.page,
                }
            )
    return results


def _read_ids(file: Path) -> tuple[dict[tuple[str, ...], object], dict[str, object]]:
    try:
        content = json.loads(file.read_bytes())
        images = {_parts(image["file_name"]): image["id"] for image in content["images"]}
        return images, {category["name"]: category["id"] for category in content["categories"]}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FlawlineError(f"{file} is not a COCO label file with images and categories.") from error


def _image_id(path: str, images: dict[tuple[str, ...], object], file: Path) -> object:
    """The id of the longest name in the file that the path ends with."""
    parts = _parts(str(Path(path).absolute()))
    for start in range(len(parts)):
        if parts[start:] in images:
            return images[parts[start:]]
    raise FlawlineError(f"{file} does not list {path}.")


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(name.replace("\\", "/")).parts
