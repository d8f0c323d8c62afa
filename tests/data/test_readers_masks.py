"""Masks wherever data sets keep them, and what their folders and legends say."""

import numpy as np
import pytest
from drawn import FLAW, ROOT, bounds, classes, masks, photos, save, write
from PIL import Image

from flawline.data.class_names import is_normal
from flawline.data.readers import read
from flawline.runtime.files import list_images
from flawline.support.errors import FlawlineError

BOX = (8, 10, 28, 16)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


LAYOUTS = {
    "same name": ({"a.jpg": "defect", "b.jpg": ""}, "a.png", "b.png"),
    "same name, both lossless": ({"a.bmp": "defect", "b.bmp": ""}, "a.png", "b.png"),
    "same name, JPEG mask": ({"a.png": "defect"}, "a.jpg", ""),
    "Magnetic Tile": (
        {"MT_Fray/Imgs/a.jpg": "MT_Fray", "MT_Free/Imgs/b.jpg": ""},
        "MT_Fray/Imgs/a.png",
        "MT_Free/Imgs/b.png",
    ),
    "KolektorSDD2": ({"train/1.png": "defect", "test/2.png": ""}, "train/1_GT.png", "test/2_GT.png"),
    "DAGM": ({"Train/01.PNG": "defect", "Train/02.PNG": ""}, "Train/Label/01_label.PNG", ""),
    "AITEX": (
        {"Defect_images/01_02.png": "Defect_images", "NODefect_images/lot7/01_00.png": ""},
        "Mask_images/01_02_mask1.png Mask_images/01_02_mask2.png",
        "",
    ),
    "BTAD": ({"test/ko/0.bmp": "ko", "test/ok/0.bmp": "", "train/ok/0.bmp": ""}, "ground_truth/ko/0.png", ""),
    "MVTec LOCO": (
        {"test/cut/000.png": "cut", "test/cut/001.png": "cut", "test/good/000.png": ""},
        "ground_truth/cut/000/000.png ground_truth/cut/001/000.png ground_truth/cut/001/001.png",
        "",
    ),
    "MVTec 3D": (
        {"test/cut/rgb/0.png": "cut", "test/good/rgb/0.png": ""},
        "test/cut/gt/0.png",
        "test/good/gt/0.png",
    ),
    "MVTec AD 2": (
        {"test_public/bad/0_a.png": "bad", "test_public/good/0_a.png": ""},
        "test_public/ground_truth/bad/0_a_mask.png",
        "",
    ),
    "DeepCrack": ({"train_img/1.jpg": "defect", "test_img/1.jpg": ""}, "train_lab/1.png", "test_lab/1.png"),
    "CamVid": ({"train/1.png": "defect", "val/1.png": ""}, "trainannot/1.png", "valannot/1.png"),
    "CamVid as first published": ({"701_Stills/1.png": "defect"}, "LabeledApproved_full/1_L.png", ""),
    "mmsegmentation": ({"img_dir/train/1.png": "defect"}, "ann_dir/train/1.png", ""),
    "folders of any name": ({"Fotos/1.png": "defect", "Fotos/2.png": ""}, "Ziel/1.png", "Ziel/2.png"),
    "swapped words": ({"image_1.png": "defect", "image_2.png": ""}, "mask_1.png", "mask_2.png"),
    "a folder for each image": (
        {"k7/images/k7.png": "defect", "q2/images/q2.png": "defect"},
        "k7/masks/e3a.png k7/masks/90f.png q2/masks/b11.png",
        "",
    ),
    "numbered masks": ({"a.jpg": "defect", "b.jpg": "defect"}, "a_0.png a_1.png b_0.png", ""),
    "classes in the names": (
        {"a.jpg": "Riss dent", "b.jpg": "dent"},
        "a_Riss.png a_dent.png b_dent.png",
        "b_Riss.png",
    ),
    "classes in the folders' names": ({"img/a.jpg": "dent rust"}, "masks_dent/a.png masks_rust/a.png", ""),
    "flat masks of class folders": ({"img/dent/a.jpg": "dent", "img/ok/b.jpg": ""}, "masks/a.png", ""),
}


@pytest.mark.parametrize("expected, marked, blank", LAYOUTS.values(), ids=LAYOUTS)
def test_masks_are_found_wherever_they_are_kept(expected, marked, blank):
    photos(" ".join(expected))
    masks(marked)
    masks(blank, 0)
    dataset = read(ROOT)
    assert classes(dataset) == expected
    for row in range(len(expected)):
        assert set(bounds(dataset, row).values()) <= {BOX}
    assert len(list_images([ROOT]).masks) == len(f"{marked} {blank}".split())


def test_photographs_are_not_masks_whatever_they_are_called():
    names = "belt.png belt_seg1.png belt_label.jpg a.jpg a.png masks/belt.png b.png"
    photos(names)
    masks("b_seg1.png")
    assert list_images([ROOT])[:2] == (sorted(ROOT / name for name in names.split()), [ROOT / "b_seg1.png"])


def test_black_frames_are_not_masks_of_their_namesakes():
    photos("good/1.png good/2.png")
    masks("dark/1.png dark/2.png", 0)
    assert (read(ROOT).format, len(read(ROOT).frame)) == ("folders", 4)


def test_pictures_that_are_not_read_are_counted_and_named():
    photos("good/1.jpg tear/1.jpg")
    photos("tear/2.jpg.bak tear/IMG3", format="JPEG")
    write("tear/4.CR2", "raw")
    write("tear/notes.docx", "text")
    expected = "not read (3 in all): set/tear/2.jpg.bak, set/tear/4.CR2, set/tear/IMG3."
    assert expected in read(ROOT).notes[0] and expected in list_images([ROOT]).notes()[0]


@pytest.mark.parametrize("names", [["kos01", "kos02", "kos03"], ["north", "south", "spare"], ["1", "2", "3"]])
@pytest.mark.parametrize("blank_masks", [True, False])
def test_folders_that_mix_sound_and_marked_images_are_groups(names, blank_masks):
    for name in names:
        photos(f"{name}/a.jpg {name}/b.jpg")
        masks(f"{name}/a_label.bmp")
        masks(f"{name}/b_label.bmp" * blank_masks, 0)
    dataset = read(ROOT)
    assert list(classes(dataset).values()) == ["defect", ""] * 3
    assert list(dataset.frame["group"]) == sorted(names * 2) and "--target folder" in dataset.notes[0]
    assert set(read(ROOT, targets=["folder"]).frame["group"]) == {""}


def test_class_folders_inside_specimen_folders():
    photos("s1/good/1.jpg s1/Riss/1.jpg s2/good/1.jpg")
    frame = read(ROOT).frame
    assert frame[["label:label", "group"]].to_numpy().tolist() == [
        ["Riss", "s1"],
        ["good", "s1"],
        ["good", "s2"],
    ]


def test_group_folder_is_each_image_s_own_folder():
    photos("tear/mon/1.jpg tear/mon/2.jpg tear/tue/1.jpg wear/mon/1.jpg")
    assert list(read(ROOT, group="folder").frame["group"]) == ["tear/mon", "tear/mon", "tear/tue", "wear/mon"]


def test_an_empty_or_missing_mask_in_a_defect_s_folder_is_named_and_not_sound():
    photos("Fray/a.jpg Fray/b.jpg Fray/c.jpg Free/d.jpg")
    masks("Fray/a.png")
    masks("Fray/b.png Free/d.png", 0)
    dataset = read(ROOT)
    assert list(classes(dataset).values()) == ["Fray", "Fray?", "Fray?", ""]
    assert (
        "empty mask (1 in all): set/Fray/b.jpg" in dataset.notes[0] and "set/Fray/c.jpg" in dataset.notes[1]
    )


def test_normal_names():
    normal = "good healthy OK MT_Free defect-free NODefect_images Non-cracked ok_front 0_normal MT_Good i.O."
    others = "not_ok NOK nOK no_good n.i.O. abnormal normal_wear free_edge clean_cut no_label tear def_front"
    assert [name for name in f"{normal} {others}".split() if is_normal(name)] == normal.split()


RED = (200, 10, 30)


@pytest.mark.parametrize(
    "file, text, value",
    [
        ("label_colors.txt", "0 0 0\tVoid\n9 9 1\t\twear\n200 10 30\tbig tear\n", RED),
        ("label_colors.txt", "0 0 0 background\n9 9 1 wear\n200 10 30 big tear\n", 2),
        ("class_dict.csv", "name,r,g,b\nwear,9,9,1\nbig tear,200,10,30\nVoid,0,0,0\n", RED),
        ("masks/_classes.csv", "Pixel Value;Class\n0;background\n7;wear\n255;big tear\n", 255),
        ("class_names.txt", "_background_\nwear\nbig tear\n", 2),
        ("labels.txt", "__ignore__\n_background_\nwear\nbig tear\n", (0, 128, 0)),
        ("colors.csv", "b,g,r,label\n0,0,0,belt\n30,10,200,big tear\n", RED),
        ("classes.txt", "big tear\n", 255),
        ("labelmap.txt", "background:0,0,0::\nbig tear:200,10,30::\n", 255),
        ("meta/id2label.json", {"0": "unlabeled", "1": "wear", "2": "big tear"}, 2),
        ("obj_class_to_machine_color.json", {"wear": [1, 1, 1], "big tear": [2, 2, 2]}, (2, 2, 2)),
        ("dataset_meta.json", {"label_map": {"0": "background", "1": "big tear"}}, 1),
    ],
)
def test_legends(file, text, value):
    photos("images/a.jpg")
    masks("masks/a.png", value)
    write(file, text)
    assert bounds(read(ROOT)) == {"big tear": BOX}


@pytest.mark.parametrize("names", ["Band\nRiss\nLoch", "Riss\nLoch"])
def test_a_list_of_names_with_or_without_the_background(names):
    photos("a.jpg b.jpg")
    masks("a_mask.png", 1)
    masks("b_mask.png", 2)
    write("classes.txt", names)
    dataset = read(ROOT)
    assert list(classes(dataset).values()) == ["Riss", "Loch"] and "1 Riss, 2 Loch" in dataset.notes[0]


def test_masks_of_a_whole_scene_are_not_class_folders_nor_one_defect():
    photos("train/1.png val/1.png")
    for name in ("trainannot/1.png", "valannot/1.png"):
        save(name, np.repeat(np.arange(5, dtype=np.uint8), 240).reshape(30, 40))
    with pytest.raises(FlawlineError, match="mark nearly everything"):
        read(ROOT)


def test_a_palette_in_another_order_than_the_legend():
    photos("images/a.jpg")
    indices = np.ones((30, 40), np.uint8)
    indices[FLAW] = 0
    image = Image.fromarray(indices)
    image.putpalette([*RED, 0, 0, 0])
    (ROOT / "masks").mkdir()
    image.save(ROOT / "masks/a.png")
    assert bounds(read(ROOT)) == {"defect": BOX}
    write("label_colors.txt", "0 0 0 Void\n9 9 1 wear\n200 10 30 tear\n")
    assert bounds(read(ROOT)) == {"tear": BOX}


@pytest.mark.parametrize("value", [1, 255])
def test_a_list_of_the_class_folders_is_no_legend(value):
    photos("images/tear/a.jpg images/wear/b.jpg")
    masks("masks/tear/a.png masks/wear/b.png", value)
    write("classes.txt", "tear\nwear\n")
    assert list(classes(read(ROOT)).values()) == ["tear", "wear"]


def test_masks_on_a_white_ground_need_a_legend():
    photos("a.jpg")
    masks("a_mask.png", 0, ground=255, place=np.s_[10:12, 8:28])
    with pytest.raises(FlawlineError, match=r"a_mask\.png mark nearly everything.*_classes\.csv"):
        read(ROOT)
    write("_classes.csv", "Pixel Value,Class\n255,background\n0,crack\n")
    assert bounds(read(ROOT)) == {"crack": (8, 10, 28, 12)}


def test_a_png_mask_that_was_once_a_jpeg_has_no_specks():
    photos("a.jpg")
    rows, columns = np.mgrid[:120, :160]
    save("a_mask.jpg", np.uint8(255) * (np.hypot(rows - 60, columns - 80) < 20), quality=90)
    Image.open(ROOT / "a_mask.jpg").save(ROOT / "a_mask.png")
    (ROOT / "a_mask.jpg").unlink()
    assert bounds(read(ROOT), size=(160, 120)) == {"defect": (61, 41, 100, 80)}


def test_previews_are_not_sound_images():
    photos("a_json/img.png a_json/label_viz.png b_json/img.png")
    masks("a_json/label.png b_json/label.png", 1)
    write("a_json/label_names.txt", "_background_\ntear")
    write("b_json/label_names.txt", "_background_\nwear")
    assert classes(read(ROOT)) == {"a_json/img.png": "tear", "b_json/img.png": "wear"}


def test_a_mask_drawn_before_an_exif_rotation_is_turned_with_its_image():
    (exif := Image.Exif())[274] = 6
    photos("a.jpg", exif=exif)
    masks("a_mask.png")
    assert bounds(read(ROOT), size=(30, 40)) == {"defect": (14, 8, 20, 28)}
    save("a_mask.png", np.eye(20, dtype=bool))
    with pytest.raises(FlawlineError, match=r"is 30x40, but its mask .* is 20x20"):
        read(ROOT)
