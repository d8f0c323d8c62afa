"""Which classes stop the belt, and what the comparison before a promotion counts."""

import pandas as pd
import pytest
from PIL import Image
from projects import ROOT

from flawline.config.task import Labels
from flawline.data.class_names import severity_rank
from flawline.data.label import heads_of
from flawline.live.levels import default_levels
from flawline.project.promotion import made
from flawline.project.promotion.comparison import Rival, compare
from flawline.runtime.model import Model
from flawline.support.errors import FlawlineError

MODEL = ROOT / "tests/fixtures/model-v3.onnx"


@pytest.fixture
def model():
    """A detector in format 3, with the classes tear, crack and perfect."""
    return Model(MODEL, threads=1)


def create_model(defects, **labels):
    """The fixture's network, with the head that the label stage gives these classes."""
    model = Model(MODEL, threads=1)
    images = pd.DataFrame({"label:damage": ["perfect", *defects], "regions": ""})
    heads = heads_of(images, images, Labels(**{"normal": "perfect"} | labels), model.spec.geometry)
    model.spec = model.spec.model_copy(update={"heads": heads})
    return model


def list_stop_classes(model):
    return [name for name, levels in default_levels(model.spec).items() if levels.stop is not None]


def test_severity_matches_whole_words():
    names = ["ripple", "cutter_mark", "teardrop", "scratches", "BeltHoles", "ripped_edge"]
    assert sorted(names, key=severity_rank)[:3] == ["ripped_edge", "BeltHoles", "scratches"]


@pytest.mark.parametrize(
    "defects, labels, expected",
    [
        (["ripple", "hole"], {}, ["hole", "ripple"]),
        (["defect", "scratch"], {}, ["scratch", "defect"]),
        (["tear", "crack"], {"severity": ["tear", "crack"]}, ["tear"]),
        (["tear", "crack", "gash"], {"severity": ["tear", "crack"]}, ["tear", "gash"]),
        (["crack", "gash"], {"severity": ["tear", "crack"]}, ["crack", "gash"]),
        (["tear", "crack"], {"severity": ["tear", "crack"], "warn_only": []}, ["tear", "crack"]),
        (["tear", "crack"], {"severity": ["crack", "tear"], "warn_only": ["crack"]}, ["crack", "tear"]),
        (["defect", "scratch"], {"warn_only": ["scratch"]}, ["defect"]),
        (["scratch"], {"warn_only": ["scratch"]}, ["scratch"]),
    ],
)
def test_only_the_settings_remove_a_stop(defects, labels, expected):
    assert list_stop_classes(create_model(defects, **labels)) == expected


def test_a_model_in_format_3_stops_for_its_first_class(model):
    assert list_stop_classes(model) == ["tear"]


def test_a_former_normal_class_does_not_become_a_defect():
    with pytest.raises(FlawlineError, match=r"add `good: perfect` to labels\.map"):
        create_model(["good", "tear"])


@pytest.mark.parametrize(
    "old_defects, new_defects, labels, lost",
    [
        (["defect"], ["scratch"], {}, "defect"),
        (["hole"], ["hole", "tear"], {"severity": ["tear", "hole"]}, "hole"),
        (["hole"], ["hole", "tear"], {}, None),
    ],
)
def test_promotion_objects_if_a_class_loses_its_stop(old_defects, new_defects, labels, lost):
    images = pd.DataFrame({"path": ["a.png"], "digest": "a", "label:damage": "hole"})
    answers = {"a": {"labels": {"damage": "hole"}, "alarm": True}}
    old, new = Rival(create_model(old_defects), answers), Rival(create_model(new_defects, **labels), answers)
    objections = compare(old, new, images, []).objections
    assert [f"not with the new one: {lost}." in text for text in objections] == [True] * bool(lost)


def test_the_sample_for_a_comparison_keeps_every_image_of_a_rare_class(model, tmp_path, monkeypatch):
    monkeypatch.setattr(made, "DEFECTS", 1)
    Image.effect_noise((96, 96), 10).save(path := tmp_path / "belt.png")
    images = pd.DataFrame({"path": str(path), "digest": map(str, range(702)), "label:damage": "perfect"})
    images.loc[[1, 2], "label:damage"] = "tear"
    answers = {digest: {"labels": {"damage": "perfect"}, "alarm": False} for digest in images["digest"]}
    counts = compare(Rival(model, {}), Rival(model, answers), images, []).counts
    totals = {count.what: count.of for count in counts}
    assert (totals.get("Damaged images caught"), totals["False alarms on sound images"]) == (2, 300)
