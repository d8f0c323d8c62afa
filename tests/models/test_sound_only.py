"""A detector from sound images alone."""

import contextlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from projects import read_json
from ruamel.yaml import YAML
from walkthrough import Walkthrough
from watch_scene import write_video
from watch_servers import STOP, Plc

import flawline
from flawline.config.detector import Detector
from flawline.config.params import resolve
from flawline.data.sample.belt import photograph, random_scene
from flawline.evaluation.budget import alarm_for, sound_threshold
from flawline.evaluation.summary import ODDEST
from flawline.models.detector.crops import Cell, Spot, cut
from flawline.models.detector.examples import Example, Mark
from flawline.models.detector.feed import CropFeed
from flawline.models.detector.novelty import Novelty
from flawline.models.detector.teacher import Teacher, made_share
from flawline.support.layout import TEMPLATE

pytestmark = pytest.mark.xdist_group("sound only")
UNNOTICED = (7, 41)
LEARNS = {"image.side": 256, "train.epochs": 20, "train.detector.steps": 120}


def belt(label, seed):
    """A camera's frame, in one of four lights. The sample's painter shares no code with the defects that training draws."""
    frame, scene = np.full((270, 480), 200, np.uint8), random_scene(np.random.default_rng([5, seed % 4]))
    frame[:, 100:380] = photograph(label, scene, np.random.default_rng([6, seed]), (280, 270))[0]
    return frame


@pytest.fixture(scope="module")
def page():
    return Walkthrough("new-belt.md")


@pytest.fixture(scope="module")
def project(page, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    (folder / "frames").mkdir()
    for index in range(60):
        frame = belt("tear" if index in UNNOTICED else "perfect", index)
        Image.fromarray(frame).save(folder / f"frames/{index:02}.jpg")
    with contextlib.chdir(folder):
        page.start(LEARNS)
        page.train()
    return folder / "plant"


def test_it_finds_real_tears_although_two_hid_among_the_sound_images(project):
    model = flawline.load(project / "models/belt/model.onnx")
    torn, sound = (
        model.predict([belt(label, 100 + seed) for seed in range(30)]) for label in ("tear", "perfect")
    )
    assert model.spec.reliable and model.spec.severity == ["defect"]
    assert sum(bool(each.findings) for each in torn) >= 24
    assert sum(bool(each.findings) for each in sound) <= 3


def test_the_manual_leads_on_to_a_tear_that_sets_the_stop_coil(project, page, monkeypatch):
    monkeypatch.chdir(project)
    labels = ["perfect"] * 6 + ["tear"] * 6
    frames = [belt(label, 100 if label == "tear" else 104) for label in labels]
    noisy = [
        frame + np.random.default_rng(n).integers(0, 2, frame.shape, np.uint8)
        for n, frame in enumerate(frames)
    ]
    recording = write_video(project.parent / "recording.mp4", noisy, "libx264", crf="12")
    page.run("flawline", "promote")
    assert "alarms 1 " in page.run("flawline", "watch").stderr

    (plc := Plc()).start()
    settings = YAML(typ="safe").load(*page.blocks("yaml"))
    settings["cameras"][0]["source"] = str(recording)
    settings["modbus"] |= {"host": "127.0.0.1", "port": plc.port}
    Path("watch.yaml").write_text(json.dumps(settings))
    try:
        assert not plc.coil(STOP)
        page.run("flawline", "watch")
        assert plc.coil(STOP) and not page.commands
    finally:
        plc.kill()


def test_the_unnoticed_defects_head_the_oddest_images(project):
    [details] = read_json(project / "data/processed/belt/evaluation/details.json").values()
    oddest = {int(case["path"][-6:-4]) for case in details["galleries"][ODDEST][:3]}
    assert oddest >= set(UNNOTICED)


def test_the_report_says_that_recall_is_of_made_defects(project):
    [found] = read_json(project / "reports/belt/metrics.json").values()
    page = (project / "reports/belt/report.html").read_text()
    assert "caught" not in found and found["sound_images"] == 60
    assert found["made"]["at_shipped_threshold"]["caught"] > 0.5
    assert "Recall was measured on made defects only" in page and ODDEST in page and "Macro-F1" not in page
    assert len(pd.read_csv(project / "reports/belt/predictions.csv")) == 60


@pytest.mark.parametrize("unnoticed", [0, 6])
def test_unnoticed_defects_do_not_lift_the_threshold_over_real_ones(unnoticed):
    random = np.random.default_rng(0)
    values = {"data": {"path": "frames", "good": True}, "image": {"mode": "detector"}}
    task = resolve("belt", values, {}, TEMPLATE / "pipeline/presets")
    evidence = np.r_[random.normal(0, 1, 200), random.normal(7, 1, unnoticed)]
    cut = sound_threshold(evidence, 0.01, task, [], random.normal(7, 1.5, 100).tolist())
    assert 1.8 < cut < 5


def test_a_night_that_one_fold_never_saw_does_not_set_the_threshold_of_a_camera():
    random, groups = np.random.default_rng(0), np.arange(200) // 40
    evidence, made = random.normal(0, 1, 200) + 5 * (groups == 4), random.normal(7, 1.5, 100).tolist()
    cuts = {}
    for good in (True, False):
        values = {"data": {"path": "frames", "good": good}, "image": {"mode": "detector"}}
        task = resolve("belt", values, {}, TEMPLATE / "pipeline/presets")
        cuts[good] = alarm_for(evidence, groups, 1, task, made=made).threshold
    # Among labelled images, an odd group is another specimen, and the next one may be as odd.
    assert 1.5 < cuts[True] < 3.5 and cuts[False] > 6


def test_made_defects_give_way_to_real_ones_but_never_wholly():
    sound, marked = Example(lambda: None), Example(lambda: None, [Mark(0, (0, 0, 4, 4))])
    assert [made_share([sound] * 50 + [marked] * count) for count in (0, 3, 500)] == [1, 0.5, 0.1]


def test_the_oddest_images_are_not_practised_on_unless_someone_vouched_for_them():
    examples = [Example(lambda: None, vouched=index == 1) for index in range(60)]
    feed = CropFeed(examples, 1, Detector(steps=10), 0, torch.device("cpu"), Teacher())
    oddest_first = torch.tensor([[60.0 - index, index, 5, 5] for index in range(60)])
    feed.load_state_dict({"false_alarms": oddest_first, "places": torch.zeros(0, 4)})
    assert feed.backgrounds[:2] == [peak.example for peak in feed.mined[:2]] == [1, 3]


def test_nothing_is_taught_outside_the_region_of_interest():
    inside = np.zeros((96, 96), bool)
    inside[:24] = True
    spot = Spot(np.zeros((96, 96, 1), np.uint8), [], 48, 48, inside=inside)
    for seed in range(10):
        _, targets = cut(spot, 96, 0, np.random.default_rng(seed))
        assert 0.05 < (targets[0] == Cell.SOUND).mean() < 0.35


def test_novelty_is_silent_until_fitted_and_then_answers_to_what_never_varied():
    torch.manual_seed(0)
    usual = torch.randn(1, 8, 40, 40) * torch.tensor([1.0] * 7 + [0.01]).view(1, 8, 1, 1)
    odd, novelty = usual.clone(), Novelty(8)
    odd[0, 7, 20, 20] = 1
    assert not novelty(odd).any()
    novelty.fit([usual], 1)
    assert abs(novelty(usual).mean()) < 0.01 and novelty(odd)[0, 0, 20, 20] > 2 * novelty(usual).max()
