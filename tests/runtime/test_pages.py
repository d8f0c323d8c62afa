"""Findings and heatmaps of a multi-page TIFF file."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from projects import ROOT, read_json

import flawline
from flawline.cli.predict import predict
from flawline.data.sample.belt import belt_image

DETECTOR = ROOT / "tests/fixtures/model-v2.onnx"


@pytest.fixture
def pages(tmp_path):
    """Only the second page of `pages.tif` has a defect. The third has another size."""
    labels_and_sizes = [("perfect", (256, 256)), ("tear", (256, 256)), ("perfect", (320, 256))]
    images = [
        Image.fromarray(belt_image(label, np.random.default_rng(0), size)) for label, size in labels_and_sizes
    ]
    images[0].save(tmp_path / "pages.tif", save_all=True, append_images=images[1:])
    return images


def test_each_finding_has_its_page_and_each_page_its_heatmap(pages, tmp_path):
    model = flawline.load(DETECTOR, threads=1)
    prediction = model.inspect(tmp_path / "pages.tif")
    assert {finding.page for finding in prediction.findings} == {2}
    for heatmap, page in zip(prediction.heatmaps, pages, strict=True):
        np.testing.assert_array_equal(heatmap, model.inspect(page).heat)
    assert prediction.heat is prediction.heatmaps[1] and prediction.heat.any()
    assert {finding.page for finding in model.inspect(pages[1]).findings} == {1}


def test_the_command_writes_the_page_to_every_output(pages, tmp_path):
    pages[0].save(tmp_path / "single.png")
    outputs = {name: tmp_path / name for name in ("out", "findings", "coco", "heatmaps")}
    predict(DETECTOR, [tmp_path / "pages.tif", tmp_path / "single.png"], threads=1, **outputs)
    assert set(pd.read_csv(outputs["findings"])["page"]) == {2}
    assert {result["page"] for result in read_json(outputs["coco"])} == {2}
    saved = {path.name: np.asarray(Image.open(path), int) for path in outputs["heatmaps"].iterdir()}
    is_tinted = {name: (rgb[..., 0] - rgb[..., 2]).max() > 50 for name, rgb in saved.items()}
    assert is_tinted == {
        "pages.tif.page1.heat.jpg": False,
        "pages.tif.page2.heat.jpg": True,
        "pages.tif.page3.heat.jpg": False,
        "single.png.heat.jpg": False,
    }
    assert saved["pages.tif.page3.heat.jpg"].shape == (256, 320, 3)
