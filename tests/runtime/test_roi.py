"""The region of interest and the scale, from the model or from the caller."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from projects import ROOT

import flawline
from flawline.runtime.geometry import Geometry
from flawline.runtime.pieces import Layout
from flawline.runtime.reading import Answer, read_page
from flawline.runtime.roi import roi_of
from flawline.runtime.spec import Head
from flawline.support.errors import FlawlineError

WIDTH, HEIGHT = 640, 400
BOX = (96, 40, 544, 360)


@pytest.fixture(scope="module", params=["model-v1.onnx", "model-v2.onnx"])
def model(request):
    """A classifier of tiles, and a detector."""
    return flawline.load(ROOT / "tests/fixtures" / request.param, threads=1)


def torn(seed=0):
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.normal(90, 6, (HEIGHT, WIDTH)).astype(np.uint8))
    for x in range(30, WIDTH, 90):
        ImageDraw.Draw(image).line([(x, 60), (x + 25, 200), (x + 10, 330)], 10, 7)
    return np.asarray(image)


def wedge():
    mask = Image.new("1", (WIDTH, HEIGHT))
    ImageDraw.Draw(mask).polygon([(250, 0), (400, 0), (600, 399), (50, 399)], 1)
    return np.asarray(mask)


def geometry(roi, **changes):
    return Geometry(mode="detector", colour=False, size=(256, 256), tile=256, roi=roi_of(roi), **changes)


def test_a_box_answers_as_the_cut_image_does_but_in_the_whole_image_s_pixels(model):
    left, top, right, bottom = BOX
    cut, boxed = model.inspect(torn()[top:bottom, left:right]), model.inspect(torn(), roi=BOX)
    assert boxed.score == cut.score and boxed.findings
    assert [each.point for each in boxed.findings] == [
        (x + left, y + top) for x, y in (f.point for f in cut.findings)
    ]
    assert boxed.heat.shape[1] / boxed.heat.shape[0] == pytest.approx(WIDTH / HEIGHT, rel=0.1)


@pytest.mark.parametrize("scale", [1, 0.6])
def test_nothing_outside_a_mask_changes_the_answer(model, scale):
    inside = wedge()
    one, other = (
        model.inspect(np.where(inside, torn(), outside), scale, roi=inside)
        for outside in (torn(1), np.uint8(255))
    )
    assert (one.score, one.findings, one.status) == (other.score, other.findings, other.status)
    assert one.findings and all(inside[y, x] for x, y in (finding.point for finding in one.findings))


def test_cells_outside_a_mask_are_not_searched():
    head = Head(name="damage", classes=["good", "tear"], normal="good", severity=["tear"])
    logits, inside = np.zeros((2, 10, 10), np.float32), np.zeros((80, 80), bool)
    logits[1], logits[1, 5, 3], logits[1, 5, 4], inside[:, :32] = -9, 2, 20, True
    reading = read_page([Answer([], [logits], 0)], (80, 80), Layout(8, reach=16), [head], inside)
    assert (reading.places[0].logits[:, 1].max(), reading.places[0].extent) == (2, 40)


def test_an_override_replaces_what_the_model_has(model):
    own = model.viewing(BOX, 0.5)
    assert own.predict(torn(), roi="all", scale=1)[0].score == model.predict(torn())[0].score
    assert own.inspect(torn(), 0.5).score == own.inspect(torn()).score != model.inspect(torn()).score
    assert own.viewing("0,0,90,90").spec.geometry.kept(WIDTH, HEIGHT) == (0, 0, 90, 90)
    assert model.spec.geometry.roi is None


def test_a_region_follows_a_resized_image_and_refuses_another_shape(model):
    masked = geometry(wedge())
    assert Geometry.model_validate_json(stored := masked.model_dump_json()) == masked and len(stored) < 3000
    assert masked.kept(2 * WIDTH, 2 * HEIGHT) == tuple(2 * side for side in masked.kept(WIDTH, HEIGHT))
    [turned] = model.predict(torn().T, roi=wedge())
    assert turned.status == "error" and "drawn for 640x400 images, and this one is 400x640" in turned.note
    assert "lies outside" in model.predict(torn()[:30, :30], roi=BOX)[0].note


def test_a_jpeg_decoded_at_a_reduced_size_is_cut_at_the_same_place(tmp_path):
    Image.fromarray(torn()).save(file := tmp_path / "a.jpg", quality=98)
    quarter = geometry((101, 43, 541, 363), scale=0.25)
    reduced, full = (quarter.views(source)[0].pixels.astype(int) for source in (file, torn()))
    assert np.abs(reduced - full).mean() < 2


@pytest.mark.parametrize(
    "text, message",
    [
        ("1,2,3", "LEFT,TOP,RIGHT,BOTTOM"),
        ("50,0,20,90", "LEFT,TOP,RIGHT,BOTTOM"),
        ("0.1,0,0.9,1", "whole pixels"),
        ("absent.png", "Cannot read absent.png"),
        ("photo.png", "not a mask"),
        ("black.png", "all black"),
    ],
)
def test_a_faulty_region_is_named(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(torn()).save("photo.png")
    Image.new("L", (40, 40)).save("black.png")
    with pytest.raises(FlawlineError, match=message):
        roi_of(text)
