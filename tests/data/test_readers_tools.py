"""Geometry as labelling tools and tables give it."""

import base64
import io
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from drawn import ROOT, bounds, classes, masks, photos, write
from PIL import Image

from flawline.data.readers import read
from flawline.data.regions import rasterise
from flawline.models.export.optimise import _labelled
from flawline.runtime.spec import Head
from flawline.support.errors import FlawlineError

BOX = (8, 10, 28, 16)
UPRIGHT = (15, 3, 21, 23)  # BOX, turned a quarter about its centre.
RING = [[8, 10], [28, 10], [28, 16], [8, 16]]
ROW = "0 0.45 0.4333334 0.5 0.1999998"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def coco(width=40, height=30, **more):
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "width": width, "height": height}],
        "categories": [{"id": 1, "name": "tear"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [8, 10, 20, 6], **more}],
    }


def voc(shape):
    return f"<annotation><object><name>tear</name>{shape}</object></annotation>"


def bndbox(*sides):
    return "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format(*sides)


def labelme(kind, points, **more):
    shape = {"label": "tear", "points": points, "shape_type": kind, **more}
    return {"flags": {}, "shapes": [shape], "imagePath": "..\\old.jpg", "imageWidth": 40, "imageHeight": 30}


def cvat(shape):
    return f'<annotations><image id="0" name="a.jpg" width="40" height="30">{shape}</image></annotations>'


def studio_task(*values, image="/data/upload/1/0a1b2c3d-a.jpg", **annotation):
    size = {"original_width": 40, "original_height": 30}
    results = [{"id": "r", "from_name": "label", "value": value} | size for value in values]
    return {"id": 1, "data": {"image": image}, "annotations": [{"result": results, **annotation}]}


def png_text(width, height):
    Image.new("L", (width, height), 1).save(stream := io.BytesIO(), "PNG")
    return base64.b64encode(stream.getvalue()).decode()


PERCENT = {"x": 20, "y": 100 / 3, "width": 50, "height": 20}
TEAR = {"rectanglelabels": ["tear"]}
CVAT_BOX = '<box label="tear" xtl="8" ytl="10" xbr="28" ybr="16" {}/>'
ROTATION = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
SHAPES = {
    "COCO, rotated": ("c.json", coco(attributes={"rotation": 90.0}), UPRIGHT),
    "VOC, from 1": ("a.xml", voc(bndbox(9, 11, 28, 16)), BOX),
    "VOC, from 0": ("a.xml", voc(bndbox(0, 10, 28, 16)), (0, 10, 28, 16)),
    "VOC, rotated": ("a.xml", voc(bndbox(*BOX) + ROTATION), UPRIGHT),
    "roLabelImg": (
        "a.xml",
        voc("<robndbox><cx>18</cx><cy>13</cy><w>20</w><h>6</h><angle>1.570796</angle></robndbox>"),
        UPRIGHT,
    ),
    "LabelMe rectangle": ("a.json", labelme("rectangle", [[28, 10], [8, 16]]), BOX),
    "LabelMe polygon": ("a.json", labelme("polygon", RING), BOX),
    "LabelMe circle": ("a.json", labelme("circle", [[18, 13], [21, 17]]), (13, 8, 23, 18)),
    "LabelMe line": ("a.json", labelme("linestrip", RING[:3]), BOX),
    "LabelMe point": ("a.json", labelme("point", [[8, 10]]), (8, 10, 9, 11)),
    "LabelMe mask": ("a.json", labelme("mask", [[8, 10], [27, 15]], mask=png_text(20, 6)), BOX),
    "CVAT box": ("annotations.xml", cvat(CVAT_BOX.format("")), BOX),
    "CVAT rotated": ("annotations.xml", cvat(CVAT_BOX.format('rotation="90.00"')), UPRIGHT),
    "CVAT polygon": ("annotations.xml", cvat('<polygon label="tear" points="8,10;28,10;28,16"/>'), BOX),
    "CVAT polyline": ("annotations.xml", cvat('<polyline label="tear" points="8,10;28,16"/>'), BOX),
    "CVAT ellipse": ("annotations.xml", cvat('<ellipse label="tear" cx="18" cy="13" rx="10" ry="3"/>'), BOX),
    "CVAT mask": (
        "annotations.xml",
        cvat('<mask label="tear" rle="20, 120" left="8" top="9" width="20" height="7"/>'),
        BOX,
    ),
    "Label Studio box": ("p.json", [studio_task(PERCENT | TEAR)], BOX),
    "Label Studio rotated": ("p.json", [studio_task(PERCENT | TEAR | {"rotation": 90})], (2, 10, 8, 30)),
    "Label Studio, labels apart": ("p.json", [studio_task(PERCENT, PERCENT | {"labels": ["tear"]})], BOX),
    "Label Studio polygon": (
        "p.json",
        [studio_task({"points": (np.array(RING) / [0.4, 0.3]).tolist(), "polygonlabels": ["tear"]})],
        BOX,
    ),
    "Label Studio JSON-MIN": (
        "p.json",
        [
            {"image": "a.jpg", "annotator": 1, "annotation_id": 1}
            | {"label": [PERCENT | TEAR | {"original_width": 40, "original_height": 30}]}
        ],
        BOX,
    ),
    "table, corners": (
        "t.csv",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,80,60,tear,16,20,56,32",
        BOX,
    ),
    "table, own size": ("t.csv", "file,class,x1,y1,x2,y2,width,height\na.jpg,tear,8,10,28,16,20,6", BOX),
    "table, sizes": ("t.csv", "Image;Defect type;X;Y;W;H\na;tear;8,0;10;20;6", BOX),
    "table, centres": (
        "t.csv",
        "path,label,x_center,y_center,w,h\na.jpg,tear," + ROW[2:].replace(" ", ","),
        BOX,
    ),
    "table, one cell": ("t.csv", 'image_id,bbox,label\na,"[8.0, 10.0, 20.0, 6.0]",tear', BOX),
    "MakeSense": (
        "t.csv",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\ntear,8,10,20,6,a.jpg,40,30",
        BOX,
    ),
}


@pytest.mark.parametrize("file, content, expected", SHAPES.values(), ids=SHAPES)
def test_each_shape_lies_where_it_was_drawn(file, content, expected):
    photos("a.jpg")
    write(file, content)
    assert bounds(read(ROOT)) == {"tear": expected}
    text = (ROOT / file).read_text()
    (ROOT / file).write_bytes(("\ufeff" + text.replace("\n", "\r\n") + "\r\n").encode())
    assert bounds(read(ROOT)) == {"tear": expected}


def test_a_rotated_box_turns_clockwise_and_stays_loose():
    photos("a.jpg")
    write("c.json", coco(attributes={"rotation": 45}))
    regions = read(ROOT).frame["regions"][0]
    mask = rasterise(regions, (40, 30))["tear"]
    assert json.loads(regions)[0]["loose"] and mask[18, 23] and not mask[8, 23]


def test_a_line_encloses_nothing():
    photos("a.jpg")
    write("a.json", labelme("linestrip", RING))
    assert not rasterise(read(ROOT).frame["regions"][0], (40, 30))["tear"][11:15, 8:27].any()


def test_label_studio_brush():
    """Runs of 3 bits for the kind and 16 for the length, then the byte: clear, painted and clear again."""
    photos("a.jpg")
    runs = [(4 * 40 * 10, 0), (4 * 40 * 6, 255), (4 * 40 * 14, 0)]
    bits = (
        f"{4 * 40 * 30:032b}00111"
        + "1111" * 4
        + "".join(f"100{count - 1:016b}{byte:08b}" for count, byte in runs)
    )
    packed = [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]
    write("p.json", [studio_task({"format": "rle", "rle": packed, "brushlabels": ["tear"]})])
    assert bounds(read(ROOT)) == {"tear": (0, 10, 40, 16)}


def test_label_studio_s_sound_skipped_and_tagged_images():
    photos("a.jpg b.jpg c.jpg d.jpg")
    tagged = studio_task({"choices": ["wear"]}, image="s3://bucket/d.jpg")
    others = [studio_task(image="b.jpg"), studio_task(image="c.jpg", was_cancelled=True), tagged]
    write("p.json", [studio_task(PERCENT | TEAR), *others])
    dataset = read(ROOT / "p.json")
    assert (
        classes(dataset) == {"a.jpg": "tear", "b.jpg": "", "d.jpg": "wear?"} and "c.jpg" in dataset.notes[0]
    )
    write("p.json", [studio_task({"choices": ["good"]}), tagged])
    assert classes(read(ROOT)) == {"a.jpg": "good?", "d.jpg": "wear?"}


def test_cvat_video():
    photos(" ".join(f"images/frame_00000{number}.PNG" for number in range(3)))
    size = "<original_size><width>40</width><height>30</height></original_size>"
    meta = f"<meta><task><start_frame>0</start_frame><stop_frame>2</stop_frame>{size}</task></meta>"
    boxes = CVAT_BOX.format('frame="1" outside="0"') + CVAT_BOX.format('frame="2" outside="1"')
    write("annotations.xml", f'<annotations>{meta}<track label="tear">{boxes}</track></annotations>')
    assert list(classes(read(ROOT)).values()) == ["", "tear", ""]


def test_labelme_images_without_a_file():
    photos("tear/a.jpg tear/b.jpg good/c.jpg new/d.jpg")
    write("tear/a.json", labelme("polygon", RING))
    assert classes(read(ROOT)) == {"good/c.jpg": "", "tear/a.jpg": "tear", "tear/b.jpg": "tear?"}


def test_specimen_folders_with_boxes_are_groups():
    for name in ("p1", "p2", "p3"):
        photos(f"{name}/a.jpg {name}/b.jpg")
        write(f"{name}/a.json", labelme("polygon", RING))
    dataset = read(ROOT)
    assert list(dataset.frame["group"]) == ["p1", "p1", "p2", "p2", "p3", "p3"]
    assert list(classes(dataset).values()) == ["tear", ""] * 3


@pytest.mark.parametrize(
    "file, content, message",
    [
        ("a.json", json.dumps(labelme("polygon", RING))[:-9], r"a\.json is not valid LabelMe JSON"),
        ("a.json", labelme("cuboid", RING), "'cuboid' are not read"),
        ("a.json", labelme("polygon", [[0, 0], [90, 9], [9, 9]]), r"a\.json.*outside"),
        ("x.xml", cvat(CVAT_BOX.format(""))[:-5], r"x\.xml is not valid CVAT XML"),
        (
            "x.xml",
            cvat('<mask label="a" rle="1" left="0" top="0" width="9" height="9"/>'),
            r"in a\.jpg, a mask",
        ),
        ("p.json", [studio_task(PERCENT)], "in task 1, a shape has no label"),
        (
            "p.json",
            [studio_task({"rle": [0, 0], "brushlabels": ["a"]})],
            r"p\.json is not valid Label Studio",
        ),
        ("t.csv", "path,class,x,y,w,h\na.jpg,tear,8,10,20,", "row 2 needs four numbers"),
        ("t.csv", "path,class,x,y,w,h\na.jpg,tear,80,10,20,6", r"row 2\) has an unusable region"),
        ("t.csv", "path,class,mask\na.jpg,tear,m/a.png", "row 2 names the mask 'm/a.png'"),
        ("t.csv", "a.jpg,tear\na.jpg,wear", "has no header"),
        ("t.csv", "a,tear\na,wear", "has no header"),
        ("t.csv", "path class\na.jpg tear", "spaces between its columns"),
        ("labels.txt", "a.jpg 1\na.jpg 0", "spaces between its columns.*no header"),
    ],
)
def test_refusals_name_the_cause(file, content, message):
    photos("a.jpg")
    write(file, content)
    with pytest.raises(FlawlineError, match=message):
        read(ROOT)


def test_a_size_swapped_by_exif_is_diagnosed():
    (exif := Image.Exif())[274] = 6
    photos("a.jpg", exif=exif)
    write("c.json", coco())
    with pytest.raises(FlawlineError, match=r"is 30x40, but .* 40x30.*EXIF rotation.*exiftool"):
        read(ROOT)
    write("c.json", coco(30, 40))
    assert bounds(read(ROOT), size=(30, 40)) == {"tear": BOX}


def test_table_with_several_rows_and_classes_for_an_image():
    photos("a.jpg b.jpg c.jpg d.jpg")
    rows = [
        "a.jpg,tear,8,10,28,16,L1",
        "b.jpg,,,,,,L1",
        "a.jpg,wear,1,1,3,3,L1",
        "c.jpg,ok,0,0,0,0,L2",
        "d.jpg,wear,,,,,L2",
    ]
    write("t.csv", "\n".join(["path,class,xmin,ymin,xmax,ymax,lot", *rows]))
    dataset = read(ROOT, group="lot")
    assert classes(dataset) == {"a.jpg": "tear wear", "b.jpg": "", "c.jpg": "", "d.jpg": "wear?"}
    assert list(dataset.frame["group"]) == ["L1", "L1", "L2", "L2"] and dataset.normal == "ok"


def test_columns_that_say_where_a_crop_came_from_are_no_boxes():
    photos("a.jpg b.jpg")
    write("t.csv", "path,kind,x,y,width,height\na.jpg,tear,500,0,40,30\nb.jpg,good,0,80,40,30")
    assert classes(read(ROOT, targets=["kind"])) == {"a.jpg": "tear?", "b.jpg": "good?"}


def test_table_of_masks_whose_values_are_classes():
    photos("i/a.jpg i/b.jpg i/c.jpg i/d.jpg")
    masks("m/1.png", 1)
    masks("m/2.png", 2)
    both = np.asarray(Image.open(ROOT / "m/1.png")).copy()
    both[:2, :3] = 2
    Image.fromarray(both).save(ROOT / "m/3.png")
    write(
        "t.csv",
        'mask,image,label\nm/1.png,i/a.jpg,pit\nM\\2.PNG,i/b.jpg,stain\nm/3.png,i/c.jpg,"stain,pit"\n,i/d.jpg,normal',
    )
    dataset = read(ROOT)
    assert list(classes(dataset).values()) == ["pit", "stain", "pit stain", ""]
    assert bounds(dataset, 2) == {"pit": BOX, "stain": (0, 0, 3, 2)}


def test_table_with_a_mask_column_for_each_class():
    photos("a.jpg b.jpg")
    masks("m/1.png m/2.png")
    masks("m/3.png", 0)
    write("t.csv", "image,pit_mask,mask_stain_path\na.jpg,m/1.png,m/2.png\nb.jpg,m/3.png,")
    assert classes(read(ROOT)) == {"a.jpg": "pit stain", "b.jpg": ""}


def test_yolo_follows_the_yaml_that_it_is_given():
    photos("one/images/a.jpg two/images/train/b.jpg two/images/check/test.png")
    for name in ("one/labels/a", "two/labels/train/b", "two/labels/check/test"):
        write(f"{name}.txt", ROW)
    write("data.yaml", "train: ../one/images\nnames: [old]")
    write("v2.yaml", "path: /home/me/sets/two\ntrain: images/train\nval: [images/check]\nnames: [tear]")
    dataset = read(ROOT / "v2.yaml")
    assert classes(dataset) == {"two/images/check/test.png": "tear", "two/images/train/b.jpg": "tear"}
    assert list(dataset.frame["subset"]) == ["valid", "train"] and "one/images/a.jpg" in dataset.notes[0]
    assert classes(read(ROOT)) == {"one/images/a.jpg": "old"}
    (ROOT / "data.yaml").rename(ROOT / "v1.yaml")
    with pytest.raises(FlawlineError, match="different classes"):
        read(ROOT)


@pytest.mark.parametrize("train", ["images", "train.txt"])
def test_yolo_yaml_apart_from_its_data(train):
    photos("images/a.jpg images/b.jpg")
    write("labels/a.txt", ROW)
    write("train.txt", "./images/a.jpg\n./images/b.jpg\n")
    Path("configs").mkdir()
    Path("configs/x.yaml").write_text(f"path: ../set\ntrain: {train}\nnames:\n  0: tear\n")
    assert classes(read(Path("configs/x.yaml"))) == {"images/a.jpg": "tear", "images/b.jpg": ""}


@pytest.mark.parametrize(
    "keypoints, shape", [("0.1 0.1 2 0.9 0.9 0", ""), ("0.1 0.1 0.9 0.9", "kpt_shape: [2, 2]")]
)
def test_yolo_poses_give_their_boxes(keypoints, shape):
    photos("a.jpg")
    write("a.txt", f"{ROW} {keypoints}")
    write("data.yaml", f"names: [tear]\n{shape}")
    assert bounds(read(ROOT)) == {"tear": BOX}


def test_optimise_takes_an_image_s_worst_region_as_its_class():
    rows = []
    for index, names in enumerate([["wear", "tear"], ["wear"], []] * 4):
        photos(f"{index}.jpg")
        rows += [f"{index}.jpg,{name},1,1,9,9" for name in names] or [f"{index}.jpg,,,,,"]
    write("t.csv", "\n".join(["path,kind,x1,y1,x2,y2", *rows]))
    head = Head(name="kind", classes=["good", "tear", "wear"], normal="good", severity=["tear", "wear"])
    found = _labelled(SimpleNamespace(spec=SimpleNamespace(heads=[head])), ROOT)
    assert dict(found[["path", "label:kind"]].to_numpy()) == {
        f"set/{index}.jpg": name for index, name in enumerate(["tear", "wear", "good"] * 4)
    }
