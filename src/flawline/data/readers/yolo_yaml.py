"""What a YOLO data set's YAML file says: its classes, where its images are, and whether it has keypoints."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from flawline.data.readers.locate import Locator
from flawline.data.readers.tree import Tree, subset_of
from flawline.runtime.tables.text import read_text
from flawline.support.errors import FlawlineError, some


@dataclass(frozen=True)
class Settings:
    file: Path
    names: dict[str, str]  # Class number, as text -> name.
    keypoints: bool
    base: str
    places: dict[str, list[str]] = field(default_factory=dict)  # Subset -> its folders, or lists of images.


def find(tree: Tree, given: Path | None) -> Settings | None:
    """From the given file, or else from the one that the folder's YAML files agree on."""
    if given:
        return _load(given)
    found = [settings for file in tree.ending(".yaml", ".yml") if (settings := _load(file))]

    def rank(settings: Settings) -> tuple[int, bool]:
        return len(settings.file.parts), settings.file.stem != "data"

    best = [settings for settings in found if rank(settings) == min(map(rank, found))]
    if any(settings.names != best[0].names for settings in best):
        files = some(settings.file for settings in best)
        raise FlawlineError(
            f"{tree.root} has YAML files with different classes. Give the path of one: {files}."
        )
    if len({settings.file.parent for settings in best}) > 1:  # Several exports side by side: all are read.
        return Settings(best[0].file, best[0].names, best[0].keypoints, "")
    return best[0] if best else None


def _load(file: Path) -> Settings | None:
    try:
        # base: a class called "no" or 007 stays text
        content = YAML(typ="base", pure=True).load(read_text(file))
    except (YAMLError, RecursionError) as error:
        raise FlawlineError(f"{file} is not valid YAML: {error}") from error
    if not isinstance(content, dict) or not ("names" in content or {"train", "nc"} <= content.keys()):
        return None
    names = content.get("names")
    pairs = enumerate(names) if isinstance(names, list) else names.items() if isinstance(names, dict) else ()
    places = {subset_of([key]): _texts(value) for key, value in content.items() if subset_of([str(key)])}
    return Settings(
        file,
        {str(index): name for index, name in pairs if isinstance(name, str)},
        "kpt_shape" in content,
        "".join(_texts(content.get("path"))),
        places,
    )


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [
        text.replace("\\", "/") for text in values if isinstance(text, str) and text not in ("", "null", "~")
    ]


def listed_images(settings: Settings, locator: Locator, notes: list[str]) -> dict[Path, str]:
    """Each image that `train`, `val` and `test` lead to, with its subset."""
    images: dict[Path, str] = {}
    lost = []
    for subset, texts in settings.places.items():
        for text in texts:
            if (place := _resolve(settings, text)) is None:
                lost.append(text)
                continue
            for image in _images_at(place, subset, locator):
                images.setdefault(image, subset)
    if lost and images:
        notes.append(f"{settings.file.name} names places that do not exist: {some(lost)}.")
    elif lost and any(tree.images for tree in locator.trees):
        notes.append(f"The places that {settings.file.name} names do not exist, so its whole folder is read.")
    elif lost:
        raise FlawlineError(
            f"{settings.file} names places that do not exist: {some(lost)}. "
            "Correct its `path`, or give the images' folder with --images."
        )
    return images


def _resolve(settings: Settings, text: str) -> Path | None:
    """`path` is often another machine's, and Roboflow starts every place with a needless ../"""
    here = settings.file.parent
    tails = Path(settings.base).parts
    bases = [here / settings.base, *(here.joinpath(*tails[start:]) for start in range(1, len(tails) + 1))]
    bases += [here / ".." / settings.base, here / ".." / "datasets" / settings.base] if settings.base else []
    places = [base / text for base in bases]
    if text.startswith("../"):
        places.insert(0, here / text.removeprefix("../"))
    parts = Path(text).parts
    if text.startswith("/") or text[1:2] == ":":
        places += [here.joinpath(*parts[start:]) for start in range(1, len(parts))]
    return next((Path(os.path.normpath(place)) for place in places if os.path.exists(place)), None)


def _images_at(place: Path, subset: str, locator: Locator) -> list[Path]:
    tree = locator.trees[0]
    if place.is_dir():
        inside = [image for image in tree.images if image.is_relative_to(place)]
        return inside if place.is_relative_to(tree.root) and inside else list(Tree(place).images)
    # CVAT starts each line with a data/ folder that its export lacks. The locator finds the files without it.
    lines = [
        (number, line.strip()) for number, line in enumerate(read_text(place).splitlines(), 1) if line.strip()
    ]
    origins = [f"{place.name} line {number}" for number, _ in lines]
    found = locator.find([name for _, name in lines], origins, subset, near=place.parent)
    return [Path(os.path.normpath(image)) for image in found]
