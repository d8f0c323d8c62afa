"""From no labels to a model in use, and on to its successor, in a browser and with the real pipeline."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient
from PIL import Image
from projects import read_json, stages
from review_desk import SCREENS, change, drag, finish, open_image, overflows, reviewing, saved, train
from typer import Exit
from walkthrough import Walkthrough

import flawline
from flawline.cli.review import promote
from flawline.config.params import load_task
from flawline.project.promotion.comparison import Rival, compare
from flawline.project.promotion.in_use import Promotion
from flawline.stages import tracking
from flawline.support.errors import FlawlineError
from flawline.support.layout import Files

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)
TASK = "cracks"
FILES = Files(TASK)


def aliases():
    found = MlflowClient(uri := tracking.store(), uri).get_registered_model(TASK).aliases
    return {alias: int(number) for alias, number in found.items()}


def test_a_model_that_catches_less_waits_for_the_user_and_going_back_is_one_step(
    sample, tmp_path, monkeypatch, tab, capsys
):
    truth = pd.read_csv(sample / "marked/labels.csv", keep_default_na=False)
    sound, torn = (truth[truth["damage"] == name] for name in ("perfect", "tear"))
    (raw := tmp_path / "photos").mkdir()
    for path in (*sound["path"], *torn["path"][:7]):
        shutil.copy(sample / "marked" / path, raw)
    quick = {"image.side": 256, "image.scale": 0.5, "train.epochs": 8, "decide.false_alarms": 0.5}
    monkeypatch.chdir(tmp_path)
    page = Walkthrough("three-marks.md")
    page.start(quick)

    page.take("flawline", "review")
    with reviewing(tab, TASK) as desk:
        change(desk, *(Path(path).name for path in sound["path"]), sound=True)
        for path, mask in torn[["path", "mask"]].to_numpy()[:6]:
            box = Image.open(sample / "marked" / mask).getbbox()
            open_image(tab, Path(path).name)
            drag(tab, box[:2], box[2:])
            tab.keyboard.press("Escape")
        train(tab)
        expect(tab.locator("#in-use")).to_contain_text("Version 1 is in use")
        first = FILES.in_use.read_bytes()
        assert first == FILES.model.read_bytes() and aliases() == {"in-use": 1}

        # The held-out findings are drawn, and rejecting them all confirms the image as sound.
        tab.get_by_role("link", name="Images").click()
        tab.get_by_label("Find by name").fill("")
        tab.get_by_role("button", name="False alarms").click()
        tab.locator("#cards li:has(.flag:text('False alarm')) .open").first.click()
        expect(tab.locator("#side")).to_contain_text("A model that never saw this image alarms")
        findings = tab.locator("#stage .finding").count()
        with saved(tab):
            tab.keyboard.press("a")
        expect(tab.locator("#stage .mark")).to_have_count(1)
        expect(tab.locator("#stage .finding")).to_have_count(findings - 1)
        with saved(tab):
            tab.keyboard.press("Control+z")
        tab.keyboard.press("Escape")

        # What the threshold screen promises is what the next evaluation finds.
        tab.get_by_role("link", name="Threshold").click()
        expect(tab.locator("#choice-words")).to_contain_text("50% of sound images")
        tab.get_by_label("Threshold").press("End")
        promised = tab.locator("#trade b").all_inner_texts()
        with saved(tab):
            tab.get_by_role("button", name="Save").click()
        assert load_task(TASK).decide.false_alarms == 0.001
        stages("report", TASK, first="evaluate")  # As `dvc repro` in a terminal would.
        found = read_json(FILES.metrics)["label"]
        shares = found["at_shipped_threshold"]
        totals = {"false_alarms": found["sound_images"], "caught": found["damaged_images"]}
        assert promised == [f"{round(shares[name] * total)} of {total}" for name, total in totals.items()]

        with pytest.raises(Exit):
            promote()
        assert "Made defects caught" in capsys.readouterr().out
        tab.get_by_role("link", name="Model").click()
        expect(tab.locator("#candidate")).to_contain_text("Version 2 was trained last")
        with saved(tab):
            tab.get_by_role("button", name="Compare it").click()
        finish(tab)
        expect(tab.locator("#candidate .bad")).to_contain_text("caught")
        expect(tab.locator("#candidate")).to_contain_text("Alarms on pictures with no label")
        assert FILES.in_use.read_bytes() == first != FILES.model.read_bytes() and aliases() == {"in-use": 1}
        for width, height in SCREENS.values():
            tab.set_viewport_size({"width": width, "height": height})
            assert not overflows(tab)

        tab.get_by_role("button", name="Use the new model anyway").click()
        expect(tab.locator("#in-use")).to_contain_text("Version 2 is in use")
        assert FILES.in_use.read_bytes() == FILES.model.read_bytes()
        assert aliases() == {"in-use": 2, "previous": 1}
        tab.get_by_role("button", name="Go back to version 1").click()
        expect(tab.locator("#in-use")).to_contain_text("Version 1 is in use")
        assert FILES.in_use.read_bytes() == first and aliases() == {"in-use": 1, "previous": 2}

    (tmp_path / "new").mkdir()
    shutil.copy(sample / "marked" / torn["path"].iloc[-1], tmp_path / "new/torn.jpg")
    page.run("flawline", "predict")
    assert len(pd.read_csv("findings.csv")) and Path("heat/torn.jpg.heat.jpg").exists() and not page.commands

    promotion = Promotion(TASK)
    with pytest.raises(FlawlineError, match="changed since it was compared"):
        promotion.promote("another version")
    assert FILES.in_use.read_bytes() == first
    # An alias that was moved in MLflow replaces the file at the next sync.
    MlflowClient(uri := tracking.store(), uri).set_registered_model_alias(TASK, "in-use", "2")
    promotion.sync_production_model()
    assert promotion.status()["in_use"] == 2 and FILES.in_use.read_bytes() == FILES.model.read_bytes()
    assert aliases() == {"in-use": 2, "previous": 1}

    # With no record of what trained the model in use, no labelled image may count.
    model = flawline.load(FILES.in_use)
    damaged = pd.read_parquet(FILES.labelled_images).query("`label:label` != 'good'")
    blind = compare(Rival(model, None), Rival(model, {}), damaged, [])
    assert not blind.counts and blind.objections == ["There is nothing to compare the two models on."]
