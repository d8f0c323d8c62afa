"""What `flawline init` shows of the labels, and what it and `validate` refuse."""

import base64
import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from drawn import ROOT, masks, photos, write
from PIL import Image

from flawline.config.base import read_yaml
from flawline.config.data import Data
from flawline.config.task import Labels
from flawline.data.clean import clean
from flawline.data.ingest import decoded
from flawline.data.pixels import Pixels
from flawline.data.readers import read
from flawline.data.validate import check_manifest
from flawline.project.create import add_task
from flawline.runtime.geometry import Geometry
from flawline.support.errors import FlawlineError
from flawline.support.layout import TEMPLATE

GEOMETRY = Geometry(mode="whole", colour=False, size=(32, 32), tile=32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbered(pattern, count):
    return " ".join(pattern.format(number) for number in range(count))


def init(**options):
    return add_task(Path("project"), "t", Data(path=ROOT, **options), [], {}, "default")


def unmet():
    manifest = decoded(read(ROOT).frame, Pixels(GEOMETRY))
    checks = check_manifest(manifest, Labels(), TEMPLATE / "pipeline/expectations")
    return {check.name: check.failure for check in checks if check.failure}


def test_the_page_shows_every_class_and_accounts_for_every_file(tab):
    photos(
        f"{numbered('<i>dent/{}.jpg', 5)} {numbered('tear/{}.jpg', 4)} {numbered('healthy/{}.jpg', 6)} loose.jpg"
    )
    masks(f"{numbered('<i>dent/{}.png', 5)} {numbered('tear/{}.png', 3)}")
    masks("tear/3.png", 0)
    for name in ("tear/9.nef", "notes.pdf", "tear/Thumbs.db", ".old/1.jpg"):
        write(name, "x")
    said = init()
    assert "Severity, worst first: tear, <i>dent (labels.severity)." in said
    assert "These warn, but do not stop a belt: <i>dent (labels.warn_only)." in said
    tab.goto(Path("project/reports/t/labels.html").absolute().as_uri())

    assert tab.locator("h3").all_inner_texts() == [
        "tear 4 images, 3 regions",
        "<i>dent 5 images, 5 regions",
        "healthy 6 images, the normal class",
    ]
    assert tab.locator("#guesses li").all_inner_texts() == said[1 : 1 + tab.locator("#guesses li").count()]
    rows = [row.split("\t")[:2] for row in tab.locator("#files tbody tr").all_inner_texts()]
    assert dict(rows) == {
        "images": "15",
        "masks": "8",
        "empty masks": "1",
        "pictures left out": "1",
        "pictures of a kind that is not read": "1",
        ".pdf files": "1",
        "hidden and system files": "2",
    }
    on_disk = sum(file.is_file() for file in ROOT.rglob("*"))
    assert tab.locator("#files tfoot .number").inner_text() == str(on_disk) == "29"
    address = tab.locator("figure img").first.get_attribute("src")
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))), int)
    down, across = np.nonzero(pixels[..., 0] - pixels[..., 2] > 120)
    assert (across.min(), down.min(), across.max(), down.max()) == (7, 9, 28, 16)


def test_several_normal_classes_become_one():
    photos(" ".join(numbered(name + "/{}.jpg", 4) for name in ("good", "OK", "tear")))
    init()
    labels = read_yaml(Path("project/params.yaml"))["tasks"]["t"]["labels"]
    assert (labels["normal"], labels["map"], labels["severity"]) == ("good", {"OK": "good"}, ["tear"])


def three_damaged_images():
    photos(f"{numbered('good/{}.jpg', 6)} {numbered('tear/{}.jpg', 6)}")
    write("good/0.jpg", "damaged")
    write("good/1.jpg", "damaged")
    write("good/2.jpg", "damaged")


def labelled(column, values):
    photos(numbered("{}.jpg", 12))
    table = pd.DataFrame({"path": numbered("{}.jpg", 12).split(), "kind": ["a", "b"] * 6, column: values})
    write("labels.csv", table.to_csv(index=False))


@pytest.mark.parametrize(
    "make, options, message",
    [
        (lambda: photos("a/1.jpg b/1.jpg"), {}, "at least 10 images"),
        (lambda: photos(numbered("tear/{}.jpg", 12)), {}, "needs two classes"),
        (three_damaged_images, {}, "At least 80% of the files decode"),
        (lambda: labelled("lot", "L1"), {"group": "lot"}, "All images are of one group"),
        (
            lambda: labelled("k", [None, *range(11)]),
            {"fold": "k"},
            "fold column is empty in labels.csv row 2",
        ),
        (lambda: labelled("status", ["x", "y"] * 6), {"targets": ["status"]}, "cannot be called status"),
    ],
)
def test_init_refuses_what_the_stages_would_and_writes_nothing(make, options, message):
    make()
    with pytest.raises(FlawlineError, match=message):
        init(**options)
    assert [path.name for path in Path().iterdir()] == ["set"]


def test_a_rare_class_in_a_large_data_set_is_not_missed():
    photos(f"{numbered('wear/{}.jpg', 900)} tear/1.jpg")
    assert "label: tear (1), wear (900)" in init()


def test_every_missing_file_is_counted():
    photos(numbered("{}.jpg", 200))
    write("labels.csv", "path,kind\n" + "\n".join(f"{number}.jpg,{number % 2}" for number in range(700)))
    assert unmet()["Every label has its image file"].endswith("(labels.csv row 221) and 480 more")


def test_masks_taken_for_photographs_fail_validation():
    photos(numbered("tear/{}.jpg", 10))
    masks(numbered("outlines/x{}y.png", 10))
    ((name, failure),) = unmet().items()
    assert "two-valued" in name and "outlines/x0y.png" in failure


@pytest.mark.parametrize("names, fails", [("kos1 kos2 kos3 kos5", True), ("400C 500C 600C 700C", False)])
def test_a_class_for_every_specimen_fails_validation(names, fails):
    photos(" ".join(numbered(name + "/{}.jpg", 3) for name in names.split()))
    assert ["--group folder" in name for name in unmet()] == [True] * fails


def test_regions_that_cover_everything_fail_validation_and_init_says_so():
    photos(numbered("{}.jpg", 12))
    for number in range(8):
        write(f"{number}.txt", "0 0.5 0.5 0.99 0.99")
    assert ["cover nearly everything" in name for name in unmet()] == [True]
    assert any("cover nearly everything" in line for line in init())


def test_identical_images_with_empty_masks_do_not_conflict():
    photos("kos1/a.jpg kos1/b.jpg")
    masks("kos1/a_label.bmp")
    masks("kos1/b_label.bmp", 0)
    shutil.copytree(ROOT / "kos1", ROOT / "kos2")
    pixels = Pixels(GEOMETRY)
    kept, removed = clean(decoded(read(ROOT).frame, pixels), pixels, [])
    assert len(kept) == 2 and removed["reason"].str.startswith("duplicate of").all()
