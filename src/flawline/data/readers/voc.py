"""Pascal VOC: one XML file of boxes per image, and perhaps class masks."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from flawline.data import shapes
from flawline.data.readers.dataset import Dataset, Entry, add_sample, annotated, faults_of
from flawline.data.readers.legend import regions_by_legend
from flawline.data.readers.locate import Locator
from flawline.data.readers.tree import Tree, subset_of
from flawline.data.readers.unlabelled import add_unlabelled
from flawline.data.regions import Region, check
from flawline.runtime.tables.text import read_text, read_xml, starts_with


def read(tree: Tree, locator: Locator) -> Dataset | None:
    files = [file for file in tree.ending(".xml") if starts_with(file, rb"(?s).*<annotation[\s>]")]
    if not files:
        return None
    twins = {file: image for image, file in tree.twins(files).items()}
    subsets = _image_sets(tree)
    samples: dict[Path, Entry] = {}
    for file in files:
        name, regions = _parse(file)
        origin, subset = tree.name(file), tree.subset(file) or subsets.get(file.stem, "")
        # <filename> goes stale when files are renamed, so the XML file's own name comes first.
        name = file.stem if not name or file in twins or locator.matches(file.stem) else name
        image = twins.get(file) or locator.find([name], [origin], subset)[0]
        add_sample(samples, Entry(image, origin, subset, regions))
    _count_from_zero([region for sample in samples.values() for region in sample.regions or ()])
    notes: list[str] = []
    # CVAT writes polygons only to masks, and may list an image without defects but give it no XML file.
    drawn = regions_by_legend(tree, (mask for masks in tree.images.values() for mask in masks), notes)
    labelled = {subsets[file.stem] for file in files if file.stem in subsets}
    for image, masks in tree.images.items():
        regions = [region for mask in masks for region in drawn.get(mask, ())]
        if regions or subsets.get(image.stem) in labelled:
            add_sample(samples, Entry(image, tree.name(image), subsets.get(image.stem, ""), regions))
    add_unlabelled(tree, samples, "XML file", notes, sound_beside_labelled=False)
    return annotated("voc", list(samples.values()), notes)


def _image_sets(tree: Tree) -> dict[str, str]:
    lists = [file for file in tree.ending(".txt") if file.parent.name == "Main"]
    lists = [file for file in lists if subset_of([file.stem]) or file.stem == "default"]
    return {
        Path(line.strip()).name: subset_of([file.stem])
        for file in lists
        for line in read_text(file).splitlines()
    }


def _count_from_zero(regions: list[Region]) -> None:
    """VOC's boxes name their first and last pixel, counting from 1. A 0 or a fraction shows a tool that does not."""
    boxes = [region["box"] for region in regions if "box" in region]
    if all(side >= 1 and side.is_integer() for box in boxes for side in box):
        for box in boxes:
            box[:2] = box[0] - 1, box[1] - 1


def _parse(file: Path) -> tuple[str, list[Region]]:
    with faults_of(file, "Pascal VOC XML"):
        root = read_xml(file)
        size = [int(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height")]
        drawn_on = {"size": size} if min(size) > 0 else {}
        regions = [check(_region(item) | drawn_on) for item in root.findall("object")]
        return root.findtext("filename", "").strip(), regions


def _region(item: Element) -> Region:
    def numbers(parent: str, names: str) -> list[float]:
        texts = [item.findtext(f"{parent}/{name}", "").strip() for name in names.split()]
        return [_number(text) for text in texts] if all(texts) else []

    label = {"label": item.findtext("name", "").strip()}
    outline = [
        _number(each.text) for each in item.iterfind("polygon//*") if re.fullmatch(r"[xy]\d*", each.tag)
    ]
    turned, corners = numbers("robndbox", "cx cy w h angle"), numbers("bndbox", "xmin ymin xmax ymax")
    if not label["label"] or not (outline or turned or corners):
        raise ValueError("each object needs a name, and a bndbox with xmin, ymin, xmax and ymax")
    if outline:  # from Roboflow, or LabelMe's XML
        return label | {"polygon": outline}
    if turned:  # from roLabelImg
        x, y, width, height, radians = turned
        corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        return label | shapes.box(corners, math.degrees(radians))
    return label | shapes.box(
        corners, _number(item.findtext("attributes/attribute[name='rotation']/value", "0"))
    )


def _number(text: str | None) -> float:
    return float((text or "").replace(",", "."))
