import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from flawline.data.readers import read
from flawline.data.regions import labels_of, rasterise
from flawline.support.errors import FlawlineError

DATA = Path(__file__).parents[3] / "shared" / "data"
ROOT = Path("set")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(empty, files=None):
    for name, text in (dict.fromkeys(empty.split(), "") | (files or {})).items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(text)


def summary(dataset):
    """Path -> its labels, then its subset."""
    columns = dataset.frame[["path", "label:label", "regions", "subset"]].to_numpy()
    return {
        path.removeprefix("set/"): " ".join([label, *labels_of(regions), subset]).strip()
        for path, label, regions, subset in columns
    }


@pytest.mark.parametrize(
    "format, expected, others",
    [
        (
            "folders",
            {"a/1.jpg": "a", "b/day1/1.JPG": "b"},
            "loose.jpg .hidden/1.jpg __MACOSX/a/1.jpg a/1.txt",
        ),
        (
            "folders",
            {"x/train/a/1.png": "a train", "x/train/b/1.png": "b train", "x/val/b/1.png": "b valid"},
            "x/test/1.png",
        ),
        (
            "folders",
            {"images/a/1.png": "a", "images/a/2.png": "a", "images/b/1.png": "b"},
            "images/a/1_mask.png",
        ),
        ("masks", {"images/a/1.jpg": "a", "images/a/2.jpg": "a", "images/good/1.jpg": ""}, "masks/a/1.png"),
        ("masks", {"1.jpg": "defect", "2.jpg": "", "3.jpg": ""}, "1_mask.png"),
        ("masks", {"images/1.jpg": "a b"}, "masks/a/1.png masks/b/1.png"),
        ("masks", {"train/images/1.jpg": "defect train"}, "train/masks/1.png test/images/1.jpg"),
        (
            "masks",
            {"test/cut/0.png": "cut test", "test/good/0.png": "test", "train/good/0.png": "train"},
            "ground_truth/cut/0_mask.png",
        ),
    ],
)
def test_layouts_told_by_names_alone(format, expected, others):
    make(" ".join([*expected, others]))
    dataset = read(ROOT)
    assert (dataset.format, summary(dataset)) == (format, expected)


def test_unrelated_files_do_not_change_the_layout():
    make(
        "a/1.jpg b/2.jpg",
        {"a/1.txt": "kV=20", "a/1.xml": "<meta/>", "x.json": "{}", "log.csv": "day,kV\nMon,20"},
    )
    dataset = read(ROOT, targets=["kind"])
    assert (dataset.format, dataset.heads, list(dataset.frame["label:kind"])) == (
        "folders",
        ["kind"],
        ["a", "b"],
    )


def test_several_tables():
    make("a/1.jpg b/2.jpg", {"log.csv": "day,kV\nMon,20", "costs.csv": "day,cost\nMon,20"})
    assert read(ROOT).format == "folders"
    make("", {"labels.csv": "path,kind\na/1.jpg,x"})
    with pytest.raises(FlawlineError, match="several tables"):
        read(ROOT)


def test_groups_from_a_side_table():
    make("a/1.jpg b/1.jpg b/2.jpg", {"scenes.csv": "path,scene\nb/1.jpg,s2\na\\1.jpg,s1"})
    dataset = read(ROOT, group="set/scenes.csv")
    assert list(dataset.frame["group"]) == ["s1", "s2", ""] and "b/2.jpg" in dataset.notes[0]
    (ROOT / "scenes.csv").unlink()
    with pytest.raises(FlawlineError, match="folders layout has no columns"):
        read(ROOT, group="scene")


@pytest.mark.parametrize(
    "names, message",
    [
        ("", "does not exist"),
        ("a.txt", "No images"),
        ("1.jpg", "No labels"),
        ("a.csv b.csv", "name no images"),
    ],
)
def test_nothing_to_read(names, message):
    make(names)
    with pytest.raises(FlawlineError, match=message):
        read(ROOT)


@pytest.mark.parametrize(
    "text",
    [
        "ImageId,ClassId,EncodedPixels\na.jpg,3,1 2\na.jpg,4.0,5 1\n",
        "ImageId_ClassId,EncodedPixels\na.jpg_1,\na.jpg_3,1 2\na.jpg_4,5 1\nb.jpg_1,\n",
    ],
)
def test_severstal(text):
    make("train_images/a.jpg train_images/b.jpg test_images/c.jpg sample_submission.csv", {"train.csv": text})
    assert summary(read(ROOT)) == {"train_images/a.jpg": "3 4", "train_images/b.jpg": ""}
    assert read(ROOT).frame.equals(read(ROOT / "train.csv").frame)
    make("", {"train.csv": text.replace("1 2", "1 2 3")})
    with pytest.raises(FlawlineError, match=r"train\.csv row \d: EncodedPixels"):
        read(ROOT)


def coco(name, **shape):
    return json.dumps(
        {
            "images": [{"id": 4, "file_name": name, "width": 10, "height": 8}],
            "categories": [{"id": 0, "name": "unused"}, {"id": 7, "name": "no"}],
            "annotations": [{"id": 1, "image_id": 4, "category_id": 7, "bbox": [2, 2, 4, 4], **shape}],
        }
    )


BOX = "1 0.4 0.5 0.4 0.5"
RING = [2, 2, 6, 2, 6, 6, 2, 6]
VOC = """<annotation><filename>old.jpg</filename><size><width>10</width><height>8</height></size><object>
<name>no</name><bndbox><xmin>3</xmin><ymin>3</ymin><xmax>6.0</xmax><ymax>6</ymax></bndbox></object></annotation>"""


@pytest.mark.parametrize(
    "format, image, files",
    [
        ("yolo", "train/images/a.jpg", {"train/labels/a.txt": BOX, "data.yaml": "names: [x, no]"}),
        ("yolo", "images/val/a.jpg", {"labels/val/a.txt": f"\ufeff{BOX} 0.9\r\n", "d.yml": "names: {1: no}"}),
        ("yolo", "obj_train_data/a.jpg", {"obj_train_data/a.txt": BOX, "obj.names": "x\nno\n"}),
        ("yolo", "a.jpg", {"a.txt": "1 .2 .25 .6 .25 .6 .75 .2 .75", "classes.txt": "x\nno"}),
        ("coco", "train/a.jpg", {"train/_annotations.coco.json": coco("a.jpg", segmentation=[])}),
        (
            "coco",
            "images/default/a.jpg",
            {"annotations/instances_default.json": coco("a.jpg", segmentation=[RING])},
        ),
        ("coco", "images/a.jpg", {"result.json": coco("/data/upload/1/a.jpg")}),
        ("coco", "images/a.jpg", {"result.json": coco("images/1/a.jpg")}),
        (
            "coco",
            "a.jpg",
            {"c.json": coco("a.jpg", segmentation={"size": [8, 10], "counts": [18, *[4] * 7, 34]})},
        ),
        ("voc", "JPEGImages/a.jpg", {"Annotations/a.xml": VOC}),
        ("voc", "pics/a.jpg", {"xml/a.xml": VOC}),
    ],
)
def test_one_box_in_every_export(format, image, files):
    make(image, files)
    dataset = read(ROOT)
    assert (dataset.format, list(dataset.frame["path"])) == (format, [f"set/{image}"])
    expected = np.zeros((8, 10), bool)
    expected[2:6, 2:6] = True
    assert np.array_equal(rasterise(dataset.frame["regions"][0], (10, 8))["no"], expected)


def test_coco_splits_that_share_file_names():
    files = {f"annotations/instances_{name}.json": coco("a.jpg") for name in ("train", "val")}
    make("images/train/a.jpg images/val/a.jpg", files)
    assert summary(read(ROOT)) == {"images/train/a.jpg": "no train", "images/val/a.jpg": "no valid"}
    assert summary(read(ROOT / "annotations/instances_val.json")) == {"images/val/a.jpg": "no valid"}


def test_yolo_backgrounds_lost_images_and_unlabelled_folders():
    files = {"train/labels/a.txt": BOX, "train/labels/lost.txt": BOX}
    make("train/images/a.jpg train/images/b.jpg test/images/c.jpg", files)
    expected = {"a": "1 train", "b": "train", "lost": "1 train"}
    assert summary(read(ROOT)) == {f"train/images/{name}.jpg": value for name, value in expected.items()}


@pytest.mark.parametrize(
    "files, message",
    [
        ({"a.txt": f"{BOX}\n1 40 50 40 50"}, r"a\.txt line 2.*outside"),
        ({"a.txt": f"{BOX}\n1 0.5"}, "line 2.*box or a polygon"),
        ({"a.txt": BOX, "classes.txt": "x"}, "line 1.*class 1 is not among"),
        ({"a.txt": BOX, "data.yaml": "names: ["}, "not valid YAML"),
        ({"c.json": coco("a.jpg")[:-9]}, r"c\.json is not valid"),
        ({"c.json": coco("a.jpg", category_id=9)}, "annotation 1 is for category 9"),
        ({"c.json": coco("a.jpg", bbox=None)}, r"c\.json is not valid"),
        ({"c.json": coco("a.jpg", bbox=[5, 5, 90, 90])}, "annotation 1.*outside"),
        ({"c.json": coco("a.jpg").replace('"no"', "null")}, "category 7 has no name"),
        ({"a.xml": VOC[:-9]}, r"a\.xml is not valid"),
        ({"a.xml": VOC.replace("xmin", "x")}, "needs a name, and a bndbox"),
        ({"a.xml": VOC.replace("6.0", "60")}, r"a\.xml.*outside"),
    ],
)
def test_damaged_annotations(files, message):
    make("a.jpg", files)
    with pytest.raises(FlawlineError, match=message):
        read(ROOT)


@pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")
@pytest.mark.parametrize(
    "name, format, count",
    [
        *[("belt-tiles", "table", 487), ("uhcs", "table", 823), ("x-sdd", "folders", 1360)],
        *[("belt-yolo", "yolo", 452), ("steel-masks", "masks", 600), ("severstal", "severstal", 45)],
        ("severstal.train_2019_layout.csv", "severstal", 45),
    ],
)
def test_real_data(name, format, count):
    dataset = read(DATA / name)
    assert (dataset.format, len(dataset.frame)) == (format, count)
    assert all(Path(path).is_file() for path in dataset.frame["path"])
    assert not dataset.frame.drop(columns="magnification").isna().any(axis=None)


PLACES = {"tear": np.s_[1:3, 1:4], "big crack": np.s_[5:7, 6:9]}
LABELMAP = "# label:color_rgb:parts:actions\nbackground:{}::\nwear:{}::\ntear:{}::\nbig crack:{}::\n"
CLASSES = "Pixel Value, Class\n0, background\n2, tear\n3, big crack\n"


def paint(name, ground, *values):
    pixels = np.full((8, 10, np.size(ground)), ground, np.uint8)
    for place, value in zip(PLACES.values(), values, strict=True):
        pixels[place] = value
    (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.squeeze()).save(ROOT / name)


def drawn(dataset):
    masks = rasterise(dataset.frame["regions"][0], (10, 8))
    return {label: (int(mask.sum()), bool(mask[PLACES[label]].all())) for label, mask in masks.items()}


@pytest.mark.parametrize(
    "colours, values",
    [
        (("0,128,0", "1,2,3", "250,50,83", "0,0,2"), ((0, 128, 0), (250, 50, 83), (0, 0, 2))),
        (("0,0,0", "1,2,3", "250,50,83", "0,0,2"), (0, 2, 3)),
        (("",) * 4, ((0, 0, 0), (0, 128, 0), (128, 128, 0))),
    ],
    ids=["colours", "indices", "Pascal VOC's colours"],
)
def test_cvat_masks_of_several_classes(colours, values):
    make("JPEGImages/a.jpg JPEGImages/b.jpg", {"labelmap.txt": LABELMAP.format(*colours)})
    paint("SegmentationClass/a.png", *values)
    paint("SegmentationObject/a.png", 0, 9, 8)
    assert summary(read(ROOT)) == {"JPEGImages/a.jpg": "big crack tear", "JPEGImages/b.jpg": ""}
    assert drawn(read(ROOT)) == dict.fromkeys(PLACES, (6, True))
    shutil.rmtree(ROOT / "JPEGImages")
    with pytest.raises(FlawlineError, match="masks without their images"):
        read(ROOT)


def test_roboflow_masks_of_several_classes():
    make("train/1.jpg valid/2.jpg", {"train/_classes.csv": CLASSES, "valid/_classes.csv": CLASSES})
    paint("train/1_mask.png", 0, 2, 3)
    paint("valid/2_mask.png", 0, 0, 255)
    dataset = read(ROOT)
    assert summary(dataset) == {"train/1.jpg": "big crack tear train", "valid/2.jpg": "valid"}
    assert drawn(dataset) == dict.fromkeys(PLACES, (6, True)) and not dataset.notes
    paint("valid/2_mask.png", 0, 2, 7)
    with pytest.raises(FlawlineError, match=r"2_mask\.png has values that .*_classes\.csv does not list: 7"):
        read(ROOT)


def test_cvat_s_voc_export_keeps_its_polygons_and_clean_images():
    files = {"Annotations/a.xml": VOC, "ImageSets/Main/default.txt": "a\nb\nc\n"}
    make(
        " ".join(f"JPEGImages/{name}.jpg" for name in "abcd"),
        files | {"labelmap.txt": LABELMAP.format(*[""] * 4)},
    )
    paint("SegmentationClass/a.png", 0, 2, 0)
    paint("SegmentationClass/b.png", 0, 0, 3)
    expected = {"a": "no tear", "b": "big crack", "c": ""}
    assert summary(read(ROOT)) == {f"JPEGImages/{name}.jpg": value for name, value in expected.items()}


def test_coco_instances_beside_other_tasks():
    make("a.jpg", {"instances_x.json": coco("a.jpg"), "panoptic_x.json": coco("a.jpg", category_id=None)})
    assert summary(read(ROOT)) == {"a.jpg": "no"}


@pytest.mark.parametrize(
    "files",
    [
        {"result.json": coco("../../media/upload/7/0a1b2c30-Belt_1.jpg")},
        {"result.json": coco("/data/local-files/?d=shots/belt%20(1).jpg")},
        {"result.csv": "id,label,image,lead_time\n1,no,/data/upload/7/20270102-belt_1.jpg,3.5"},
        {"labels/0a1b2c30-belt_1.txt": BOX, "classes.txt": "x\nno", "notes.json": "{}"},
        {"obj_data/belt (1).txt": BOX, "obj.names": "x\nno"},
    ],
)
def test_exports_without_their_images(files):
    make("", files)
    Path("shots").mkdir()
    for name in ("belt (1).jpg", "never labelled.jpg"):
        Path("shots", name).touch()
    assert summary(read(ROOT, images=Path("shots"))) == {"shots/belt (1).jpg": "no"}


@pytest.mark.parametrize("targets", [[], ["label"]])
def test_roboflow_s_one_hot_tables_become_one_target(targets):
    header = "filename, Unlabeled, good, tear\n"
    tables = {"train": "1.jpg, 0, 0, 1\n2.jpg, 1, 0, 0", "valid": "1.jpg, 0, 1, 0"}
    make("train/1.jpg train/2.jpg valid/1.jpg", {f"{k}/_classes.csv": header + v for k, v in tables.items()})
    dataset = read(ROOT, targets=targets)
    assert summary(dataset) == {
        "train/1.jpg": "tear train",
        "train/2.jpg": "train",
        "valid/1.jpg": "good valid",
    }
    assert dataset.frame["origin"][2] == "valid/_classes.csv row 2"


def test_columns_of_0_and_1_stay_targets_if_a_row_has_two_or_they_are_named():
    make("1.jpg 2.jpg", {"labels.csv": "path,rust,tear\n1.jpg,0,1\n2.jpg,1,0"})
    assert read(ROOT, targets=["rust", "tear"]).heads == ["rust", "tear"]
    make("", {"labels.csv": "path,rust,tear\n1.jpg,0,0\n2.jpg,1,1"})
    assert read(ROOT).heads == ["rust", "tear"]
