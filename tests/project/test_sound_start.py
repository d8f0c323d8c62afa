"""A task that starts with sound images, or with no labels, and gains its defects later."""

from pathlib import Path

import numpy as np
import pytest
from drawn import ROOT, classes, masks, photos, save, write
from projects import configure, stages

from flawline.config.data import Data
from flawline.config.params import load_task
from flawline.data.prepared import Prepared
from flawline.data.readers import read
from flawline.project.create import add_task
from flawline.project.detection import detector_settings
from flawline.project.start import read_as_found
from flawline.support.errors import FlawlineError


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbered(pattern, count):
    return " ".join(pattern.format(number) for number in range(count))


def init(path=ROOT, sources=(), mapping=None, **options):
    said = add_task(Path("project"), "t", Data(path=path, **options), list(sources), mapping or {}, "default")
    configure(Path("project"), {"split.find_groups": False}, "t")
    return "\n".join(said)


def prepared(monkeypatch):
    with monkeypatch.context() as inside:
        inside.chdir("project")
        return Prepared.load(stages("validate_splits", "t"))


def box(name, label):
    shape = {"label": label, "shape_type": "rectangle", "points": [[8, 10], [28, 16]]}
    write(f"{name}.json", {"shapes": [shape], "imagePath": f"{Path(name).name}.jpg"})


def test_ten_sound_images_make_a_detector_and_later_defects_join_it(monkeypatch):
    photos(numbered("good/{}.jpg", 10))
    init()
    params = Path("project/params.yaml").read_bytes()
    data = prepared(monkeypatch)
    assert (data.geometry.mode, data.geometry.factor, data.geometry.colour) == ("detector", 1, False)
    assert (data.heads[0].classes, data.heads[0].normal) == (["defect", "good"], "good")
    assert set(data.images["regions"]) == {"[]"}
    folds = data.folds(holdout=False, validates=False)
    assert len(folds) == 3 and all(len(fold.validation) and len(fold.train) >= 3 for fold in folds)

    box("good/3", "nick")
    data = prepared(monkeypatch)
    assert data.heads[0].classes == ["good", "nick"]
    assert sum(not data.damaged[fold.train].any() for fold in data.folds(holdout=False, validates=False)) == 1

    photos("gouge/1.jpg tear/1.jpg 2026-03-01/1.jpg")
    data = prepared(monkeypatch)
    assert data.heads[0].severity == ["tear", "gouge", "nick"] and data.heads[0].stop_count == 3
    assert (len(data.images), data.damaged.sum()) == (13, 3)
    assert Path("project/params.yaml").read_bytes() == params


def test_a_source_names_the_classes_by_its_mapping_or_its_own_names(monkeypatch):
    photos(numbered("ok/{}.jpg", 10) + " steel/scratch/1.jpg steel/patch/1.jpg steel/clean/1.jpg")
    init(ROOT / "ok", [ROOT / "steel"], {"Scratch": "rip"})
    [head] = prepared(monkeypatch).heads
    assert (head.severity, head.normal) == (["rip", "patch"], "good")


def test_folders_that_the_user_calls_sound_are_sound_whatever_their_names(monkeypatch):
    photos(numbered("cut_edge/{}.jpg", 6) + " " + numbered("night/{}.jpg", 6))
    write("log.csv", "file,speed\n" + "\n".join(f"night/{number}.jpg,{number}" for number in range(6)))
    init(good=True)
    data = prepared(monkeypatch)
    assert (len(data.images), data.damaged.sum(), data.heads[0].severity) == (12, 0, ["defect"])


@pytest.mark.parametrize(
    "folders, good, unlabelled",
    [
        ("good/day1 good/day2", True, False),
        ("belt", False, True),
        ("kos01 kos02 kos03 kos04", False, True),
        ("400C 500C 600C 700C", False, False),
        ("clean/pearlite clean/ferrite", False, False),
    ],
)
def test_what_folders_say_without_the_option(folders, good, unlabelled):
    photos(" ".join(f"{folder}/1.jpg" for folder in folders.split()))
    data, _ = read_as_found(Data(path=ROOT))
    assert (data.good, data.unlabelled) == (good, unlabelled)


def test_a_mask_among_the_images_is_the_region_and_damage_outside_it_does_not_count(monkeypatch):
    photos(numbered("{}.jpg", 12))
    masks("area.png", place=np.tril(np.ones((30, 40), bool), 5))
    box("1", "inside")
    shape = {"label": "outside", "shape_type": "rectangle", "points": [[25, 1], [33, 8]]}
    write("2.json", {"shapes": [shape], "imagePath": "2.jpg"})
    add_task(Path("project"), "t", Data(path=ROOT, good=True), [], {}, "default", roi="set/area.png")
    configure(Path("project"), {"split.find_groups": False}, "t")
    data = prepared(monkeypatch)
    assert (len(data.images), data.heads[0].severity, data.geometry.kept(40, 30)) == (
        12,
        ["inside"],
        (0, 0, 35, 30),
    )
    assert data.inside(0).shape == (32, 35) and data.inside(0)[20, 3] and not data.inside(0)[3, 20]


def test_masks_and_tables_that_come_later_are_read():
    photos("left/1.jpg left/2.jpg right/1.jpg")
    masks("left/1_mask.png")
    assert classes(read(ROOT, good=True)) == {"left/1.jpg": "defect", "left/2.jpg": "", "right/1.jpg": ""}
    (ROOT / "left/1_mask.png").unlink()
    write("labels.csv", "file,kind\nleft/2.jpg,tear\n")
    found = classes(read(ROOT, good=True, targets=["label"]))
    assert found == {"left/1.jpg": "", "left/2.jpg": "tear?", "right/1.jpg": ""}
    write("labels.csv", "file,kind,xmin,ymin,xmax,ymax\nleft/2.jpg,tear,1,2,wide,9\n")
    with pytest.raises(FlawlineError, match=r"labels\.csv row 2"):
        read(ROOT, good=True)


def test_images_with_no_label_wait_for_review(monkeypatch):
    photos(numbered("{}.jpg", 12))
    assert "flawline review" in init()
    with pytest.raises(FlawlineError, match="No image has a label yet"):
        prepared(monkeypatch)
    monkeypatch.chdir("project")
    assert load_task("t").image.mode == "detector"


def test_label_files_that_are_not_understood_are_still_an_error():
    photos(numbered("{}.jpg", 12))
    write("1.mat", "marks")
    with pytest.raises(FlawlineError, match="No labels were found"):
        init()


@pytest.mark.parametrize("size, scale", [((960, 540), 1), ((1280, 720), 0.75), ((1920, 1080), 0.5)])
def test_large_sound_images_are_reduced_and_keep_their_colour(size, scale):
    save("1.jpg", np.full((*size[::-1], 3), (140, 90, 40), np.uint8))
    frame = read(ROOT, good=True).frame
    values, _ = detector_settings(frame, None)
    assert (values["image.scale"], values["image.colour"]) == (scale, True)
    assert detector_settings(frame, 0.3)[0]["image.scale"] == 0.3
