"""The detector, from marks to findings."""

import contextlib
import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from projects import SHARED, configure, make, read_json, sh, stages

import flawline
from flawline.config.params import load_task
from flawline.data.prepared import Prepared
from flawline.data.sample.belt import belt_image, photograph, random_scene
from flawline.evaluation.report import render
from flawline.models.heldout import IMAGES, load_record, save_record
from flawline.models.training import plan
from flawline.models.training.loop import fit
from flawline.models.training.run import Training
from flawline.runtime.spec import Spec
from flawline.support.checkpoint import Checkpoint
from flawline.support.layout import Files

pytestmark = pytest.mark.xdist_group("detector")  # One worker trains the model.
LEARNS = {"image.side": 256, "image.tile": 256, "train.epochs": 20, "train.detector.steps": 120}


def drawn(label, seed, size=(256, 256)):
    rng = np.random.default_rng([99, seed])
    return photograph(label, random_scene(rng), rng, size)


def write_marked(folder, marks, images=48, groups=6):
    """`marks` holds the numbers of the torn images. Each folder is a group."""
    for index in range(images):
        image, mask = drawn("tear" if index in marks else "perfect", index, (256, 192))
        (place := folder / f"belt{index % groups}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(place / f"{index:03}.jpg")
        Image.fromarray(mask).save(place / f"{index:03}_mask.png")
    return folder


@pytest.fixture(scope="module")
def project(sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector") / "project"
    values = LEARNS | {"decide.false_alarms": 0.05}
    with contextlib.chdir(make(folder, sample / "marked/labels.csv", values, group="scene")):
        stages("report")
    return folder


@pytest.fixture(scope="module")
def model(project):
    return flawline.load(project / "models/belt/model.onnx")


def test_masks_make_a_detector_whose_figures_follow_from_its_predictions(project, model):
    found = read_json(project / "reports/belt/metrics.json")["damage"]
    rows = pd.read_csv(project / "reports/belt/predictions.csv")
    damaged, alarmed = rows["damage_true"] != "perfect", rows["damage"] != "perfect"
    assert model.spec.geometry.mode == "detector" and model.spec.stride <= 8 and found["reliable"]
    assert found["cross_validation"]["caught"] == pytest.approx(alarmed[damaged].mean())
    assert found["cross_validation"]["false_alarms"] == pytest.approx(alarmed[~damaged].mean())
    assert found["caught"] > 0.8 and found["false_alarms"] < 0.2
    exported = np.array(
        [bool(each.findings) for each in model.predict([project / path for path in rows["path"]])]
    )
    assert found["caught"] <= found["final_model"]["caught"] == pytest.approx(exported[damaged].mean())
    assert (
        found["false_alarms"]
        >= found["final_model"]["false_alarms"]
        == pytest.approx(exported[~damaged].mean())
    )
    assert (
        min(found["defect_auroc"], found["peak_on_defect"]) > 0.9 and found["pixel_average_precision"] > 0.3
    )
    assert rows["score"].between(0, 1).all() and rows["score"].is_unique
    np.testing.assert_allclose(rows.filter(like="_probability_").sum(axis=1), 1, atol=1e-5)
    assert "can prove no rate lower than" in (project / "reports/belt/report.html").read_text()


def test_every_defect_of_a_long_frame_is_found_in_its_place(model):
    frame = belt_image("perfect", np.random.default_rng(1), (4100, 300)).astype(float)
    boxes = []
    for seed, (label, left) in enumerate([("tear", 100), ("crack", 1930), ("tear", 3844)]):
        mask = drawn(label, seed)[1] > 0
        frame[:256, left : left + 256][mask] *= 0.35
        rows, columns = np.nonzero(mask)
        boxes.append((label, left + columns.min(), rows.min(), left + columns.max(), rows.max()))
    prediction = model.inspect(frame.astype(np.uint8))
    assert prediction["damage"] == "tear" and prediction.score == prediction.findings[0].score
    for label, left, top, right, bottom in boxes:
        inside = [each for each in prediction.findings if left - 8 <= each.point[0] <= right + 8]
        assert label in {each.label for each in inside}
        covered = np.array([each.box for each in inside])
        np.testing.assert_allclose(
            [*covered[:, :2].min(0), *covered[:, 2:].max(0)], [left, top, right, bottom], atol=40
        )
    assert not prediction.heat[:, 60:220].any() and prediction.heat.max() == 1


def test_pieces_give_the_map_of_one_pass_and_the_graph_the_same_verdict(model):
    pixels = np.tile(drawn("tear", 5)[0], (1, 11))[:203, :2701, None].copy()
    graph = dict(zip(model.outputs, model.session.run(None, {"image": pixels[None]}), strict=True))
    assert len(model.spec.layout.cut(pixels)) == 2
    np.testing.assert_allclose(model.read(model.session, pixels).maps[0], graph["damage_map"][0], atol=0.05)
    [prediction] = model.predict(pixels)
    assert prediction["damage"] == model.spec.heads[0].classes[graph["damage_class"][0]]
    assert prediction.score == pytest.approx(graph["score"][0], abs=1e-3)


@pytest.mark.parametrize("size", [(1, 1), (31, 500), (255, 257), (1001, 333)])
def test_sound_belt_of_any_size_has_no_false_edge(model, size):
    frames = [belt_image("perfect", np.random.default_rng(seed), size) for seed in range(10)]
    assert sum(bool(each.findings) for each in model.predict(frames)) <= 3


def test_the_same_belt_from_another_camera_is_familiar_and_noise_is_not(model, sample, tmp_path):
    for path in sorted(sample.glob("marked/images/*"))[::3]:
        Image.open(path).point(lambda level: 0.8 * level).save(tmp_path / path.name, quality=45)
    assert np.mean([each.status == "unfamiliar" for each in model.predict(tmp_path)]) <= 0.1
    noise = np.random.default_rng(0).integers(0, 255, (256, 256), np.uint8)
    assert model.predict(noise)[0].status == "unfamiliar"


@pytest.mark.skipif(not SHARED.exists(), reason="needs the real data")
def test_micrographs_are_unfamiliar_to_a_belt_detector(model):
    micrographs = sorted(SHARED.glob("uhcs/images/*"))[::30]
    assert np.mean([each.status == "unfamiliar" for each in model.predict(micrographs)]) > 0.8


def test_findings_are_written_as_csv_and_as_coco(model, tmp_path):
    for seed, label in enumerate(["tear", "crack", "perfect"]):
        Image.fromarray(drawn(label, seed)[0]).save(tmp_path / f"{label}.png")
    images = [
        {"id": 70 + k, "file_name": f"{name}.png"} for k, name in enumerate(["tear", "crack", "perfect"])
    ]
    categories = [{"id": 5, "name": "tear"}, {"id": 9, "name": "crack"}]
    (tmp_path / "ids.json").write_text(json.dumps({"images": images, "categories": categories}))
    options = "--out", "o.csv", "--findings", "f.csv", "--coco", "c.json", "--coco-ids", "ids.json"
    sh("flawline", "predict", model.path, ".", *options, cwd=tmp_path)
    rows, findings = pd.read_csv(tmp_path / "o.csv"), pd.read_csv(tmp_path / "f.csv")
    assert ",".join(findings) == "path,class,score,x,y,left,top,right,bottom,area,page"
    assert (
        set(findings["path"]) == set(rows["path"][rows["damage"] != "perfect"]) == {"tear.png", "crack.png"}
    )
    [tear] = model.predict(tmp_path / "tear.png")
    left, top, right, bottom = tear.findings[0].box
    first = next(each for each in read_json(tmp_path / "c.json") if each["image_id"] == 70)
    assert (first["category_id"], first["bbox"]) == (5, [left, top, right - left, bottom - top])
    refused = sh(
        "flawline",
        "predict",
        model.path,
        ".",
        "--out",
        "o.csv",
        "--findings",
        "o.csv",
        cwd=tmp_path,
        check=False,
    )
    assert "would overwrite" in refused.stderr


def test_evaluation_needs_no_weights_and_a_fold_s_threshold_ignores_every_test_image(
    project, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(project, tmp_path.parent / tmp_path.name / "project"))
    for weights in (trained := tmp_path / "project/data/processed/belt/trained").glob("*.safetensors"):
        weights.unlink()
    shutil.rmtree(".flawline", ignore_errors=True)
    configure(tmp_path / "project", {"decide.false_alarms": 0.5})
    files = stages("evaluate", first="evaluate")
    before = pd.read_csv(files.predictions)
    assert (
        read_json(files.metrics)["damage"]["caught"] >= read_json(project / files.metrics)["damage"]["caught"]
    )
    assert read_json(files.evaluation / "spec.json")["heads"][0]["alarm"]["false_alarms"] == 0.5
    for record in trained.glob("fold-*.parquet"):  # Call every test image sound.
        table = pd.read_parquet(record)
        table["truth"] = [
            [1] if part == "images" else truth for part, truth in table[["part", "truth"]].to_numpy()
        ]
        table.to_parquet(record)
    assert pd.read_csv(stages("evaluate", first="evaluate").predictions)["damage"].equals(before["damage"])


@pytest.mark.parametrize(
    ("evidence_shift", "figure", "expected"), [(-30, "caught", 0), (30, "false_alarms", 1)]
)
def test_a_final_model_unlike_its_folds_sets_the_headline(
    project, tmp_path, monkeypatch, evidence_shift, figure, expected
):
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "project"))
    record = load_record(path := Files("belt").trained / "final.parquet")
    shift = np.array([0, -evidence_shift, 0])  # On the normal class.
    record[IMAGES] = [
        replace(scored, pages=[[page._replace(logits=page.logits + shift) for page in scored.pages[0]]])
        for scored in record[IMAGES]
    ]
    save_record(record, path)
    files = stages("evaluate", first="evaluate")
    found, spec = read_json(files.metrics)["damage"], Spec(**read_json(files.evaluation / "spec.json"))
    assert found[figure] == expected != found["cross_validation"][figure]
    assert not found["reliable"] and not spec.reliable
    page = render(files, spec, read_json(files.trained / "run.json"), "")
    total = found["damaged_images" if figure == "caught" else "sound_images"]
    assert f"<b>{expected * total} of {total}</b>" in page and "less well than cross-validation" in page


def test_three_marks_in_one_group_train_and_the_report_says_what_it_rests_on(enter, tmp_path):
    enter(write_marked(tmp_path / "data", {0, 6, 12}), LEARNS | {"train.detector.steps": 80})
    files = stages("report")
    model, found = flawline.load(files.model), read_json(files.metrics)["label"]
    assert found["damaged_images"] == 3 and found["reliable"]  # Marks never make a model less trusted.
    assert "only 3 real" in "".join(model.spec.caveats) and "only 3 real" in files.report.read_text()
    torn, sound = (
        [each.score for each in model.predict([drawn(label, 100 + seed)[0] for seed in range(12)])]
        for label in ("tear", "perfect")
    )
    assert np.mean(np.array(torn)[:, None] > sound) > 0.9


def test_one_belt_alone_is_cut_into_stretches_and_every_mark_trains(enter, tmp_path):
    enter(write_marked(tmp_path / "data", {3, 20, 40}, groups=1), {"split.folds": 3}, group="folder")
    data = Prepared.load(stages("validate_splits"))
    assert (data.images["group"] != data.images["group"].shift()).sum() == data.images["group"].nunique() == 6
    for roles in plan.folds(load_task("belt"), data):
        assert len(roles.validation) and not data.damaged[roles.validation].any()
        assert data.damaged[roles.train].sum() + data.damaged[roles.test].sum() == 3


def test_a_resumed_detector_equals_a_straight_one_and_never_reads_a_held_out_image(enter, tmp_path):
    enter(write_marked(tmp_path / "data", set(range(6))), {"train.epochs": 20, "train.detector.steps": 20})
    task, data = load_task("belt"), Prepared.load(stages("split"))
    roles = plan.folds(task, data)[0]
    assert data.defects and len(roles.validation)
    for key in data.images["digest"][np.r_[roles.test, roles.validation]]:
        del data.pixels.pages[key]  # Reading one now raises.
    training = Training(task, data, roles, "none")

    def interrupt(step, *_):
        if step == 12:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(training.trainer(training.kind), Checkpoint(tmp_path / "state", "", 0), interrupt)
    resumed = training.trainer(training.kind)
    fit(resumed, Checkpoint(tmp_path / "state", ""), lambda *_: None)
    torch.testing.assert_close(resumed.net.state_dict(), training.result().net.state_dict(), atol=0, rtol=0)


def test_models_trained_side_by_side_equal_those_trained_in_turn(enter, tmp_path):
    enter(write_marked(tmp_path / "data", set(range(6)), images=24), {"train.epochs": 2})
    weights = stages("train").trained / "final.safetensors"  # The tests run on one thread.
    in_turn = weights.read_bytes()
    weights.unlink()
    sh("flawline", "stage", "train", "belt", OMP_NUM_THREADS="2")
    assert weights.read_bytes() == in_turn


def test_init_keeps_specks_and_colour_and_shrinks_for_stains(enter, tmp_path):
    for name, side, colour in (("specks", 7, (120, 120, 120)), ("stains", 400, (150, 60, 60))):
        (tmp_path / name).mkdir()
        for index in range(10):
            image = Image.effect_noise((2048, 1024), 10).convert("RGB").point(lambda value: value - 40)
            image.paste(colour, (500, 300, 500 + side, 300 + side))
            image.save(tmp_path / name / f"{index}.jpg")
            (tmp_path / name / f"{index}.txt").write_text(
                f"0 {(500 + side / 2) / 2048} {(300 + side / 2) / 1024} {side / 2048} {side / 1024}"
            )
        enter(tmp_path / name, {"image.side": 256}, name=f"project-{name}")
        image = load_task("belt").image
        assert (image.mode, image.scale == 1, image.colour) == (
            "detector",
            name == "specks",
            name == "stains",
        )


def test_init_picks_the_narrow_network_only_for_many_marks(enter, tmp_path):
    for marks in (3, 40):
        enter(write_marked(tmp_path / f"data{marks}", set(range(marks))), name=f"project{marks}")
        assert load_task("belt").train.detector.narrow == (marks == 40)


def test_a_classifier_s_preset_cuts_a_marked_task_into_tiles(enter, sample):
    enter(sample / "steel", {"preset": "paper"})
    assert load_task("belt").image.mode == "tiles" and load_task("belt").train.network.head == "critic"
    assert load_task("belt", {"preset": "default", "train.batch": 6}).train.detector.batch == 6
