"""What the report says, and how it fits a screen."""

import re

from PIL import Image
from projects import configure, read_json, stages

from flawline.evaluation.errors import gravest_first
from flawline.evaluation.report import render
from flawline.runtime.spec import Head, Spec
from flawline.support import atomic


def test_missed_tears_come_before_surer_mistakes_on_lesser_classes():
    cases = [
        {"truth": truth, "item": item} for item, truth in enumerate(["wear", "fine", "tear", "wear", "tear"])
    ]
    classes = ["fine", "tear", "wear"]
    belt = Head(name="a", classes=classes, normal="fine", severity=["tear", "wear"])
    assert [case["item"] for case in gravest_first(cases, belt)] == [2, 4, 0, 3, 1]
    catching = Head(name="a", classes=classes, thresholds={"tear": 0.1})
    assert [case["item"] for case in gravest_first(cases, catching)] == [2, 4, 0, 1, 3]


def test_the_report_gives_one_rate_and_true_totals_and_fits_a_phone(here, tab):
    configure(here, {"decide.catch": {"crack": 0.99}, "split.holdout": True})
    files = stages("evaluate")
    details = read_json(files.evaluation / "details.json")
    doubt = {"path": "a-long-name-" * 20, "truth": "tear", "predicted": "perfect", "confidence": 0.9}
    details["damage"] |= {"doubted": [doubt] * 50, "doubted_count": 73}
    atomic.write_json(files.evaluation / "details.json", details)
    quality = {"faults": [], "held_out": True, "distance_untrained": 9.0, "distance_translated": 2.0}
    atomic.write_json(files.trained / "quality.json", quality | {"curves": {"cycle": [[1, 2], [0.9, 0.4]]}})
    Image.new("RGB", (900, 60)).save(files.trained / "sheet.png")
    spec = Spec.model_validate(read_json(files.evaluation / "spec.json"))
    atomic.write(files.report, render(files, spec, read_json(files.trained / "run.json"), "0" * 40))

    tab.set_viewport_size({"width": 360, "height": 740})
    tab.goto(files.report.resolve().as_uri())
    tab.evaluate("document.querySelectorAll('details').forEach((part) => (part.open = true))")
    text, found = tab.inner_text("body"), read_json(files.metrics)["damage"]
    alarms = round(found["false_alarms"] * found["sound_images"])
    assert re.findall(r"false alarms on (\S+)", text) == [str(alarms)]
    assert "the surest 50 of the 73" in text
    assert tab.get_by_alt_text("The translator's losses").evaluate("image => image.naturalWidth")
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
