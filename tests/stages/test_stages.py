"""Ingest to split, and what they say about bad input."""

import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from projects import SHARED, configure, read_json, sh, stages

import flawline
from flawline.config.data import Data
from flawline.config.params import load_task
from flawline.config.task import Split
from flawline.data.cover import starts
from flawline.data.inputs import record
from flawline.data.prepared import Prepared
from flawline.data.sample.belt import belt_image
from flawline.data.split import split
from flawline.evaluation.heldout import outcome_of
from flawline.models.heldout import IMAGES, load_record
from flawline.project.create import add_task
from flawline.support.errors import FlawlineError

seeded = settings(derandomize=True, max_examples=40, deadline=None)


def change_table(belt, change):
    change(pd.read_csv(belt / "labels.csv")).to_csv(belt / "labels.csv", index=False)


def noise(seed, size=(256, 256)):
    return Image.fromarray(np.random.default_rng(seed).integers(60, 200, size[::-1], np.uint8))


def frame(labels, groups, folds=""):
    paths = [f"{i}.png" for i in range(len(labels))]
    return pd.DataFrame(
        {"path": paths, "origin": paths, "label:a": labels, "group": groups, "fold": folds, "subset": ""}
    )


@seeded
@given(st.integers(32, 512), st.integers(0, 5000))
def test_tiles_cover_every_pixel_and_stay_inside(side, extra):
    covered = np.zeros(side + extra, bool)
    for start in starts(side + extra, side):
        assert 0 <= start <= extra
        covered[start : start + side] = True
    assert covered.all()


@seeded
@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "b", "c"]), st.integers(0, 30), st.integers(0, 200)), min_size=1
    ),
    st.integers(2, 6),
)
def test_no_group_or_scene_is_in_two_folds(rows, folds):
    labels, groups, scenes = zip(*rows, ("a", 98, 998), ("b", 99, 999), strict=True)
    images = frame(labels, [str(group) if group else "" for group in groups])
    splits = split(images, np.array(scenes), Split(folds=folds))
    for column in (images["group"], pd.Series(scenes)):
        assert splits.groupby(column)[["fold", "inner"]].nunique().max().max() == 1
    assert splits["fold"].nunique() == min(folds, splits["group"].nunique())


def test_folds_are_stratified_and_a_holdout_is_one_fifth():
    images = frame(["rare"] * 10 + ["usual"] * 90, [str(i) for i in range(100)])
    assert (
        pd.crosstab(split(images, None, Split())["fold"], images["label:a"]).to_numpy().tolist()
        == [[2, 18]] * 5
    )
    assert split(images, None, Split(holdout=True))["fold"].value_counts().to_dict() == {1: 80, 0: 20}


def test_given_folds_are_kept_and_their_leaks_marked():
    splits = split(frame(list("abab"), "", ["3", "3", "7", "7"]), np.array([0, 1, 1, 2]), Split())
    assert list(splits["fold"]) == [3, 3, 7, 7] and list(splits["leak"]) == [False, True, True, False]
    assert splits["group"].is_unique


def test_cleaning_lists_each_removal_with_its_reason_and_changes_no_raw_file(enter, tmp_path):
    data = tmp_path / "data"
    for i in range(18):
        (data / "abc"[i % 3]).mkdir(parents=True, exist_ok=True)
        noise(i).save(data / "abc"[i % 3] / f"{i}.png")
    noise(0).save(data / "a/copy.bmp")
    noise(1).save(data / "a/conflict.png")
    Image.new("L", (256, 256), 128).save(data / "a/blank.png")
    (data / "a/cut.png").write_bytes((data / "a/0.png").read_bytes()[:500])
    before = {file: file.read_bytes() for file in data.glob("*/*")}
    enter(data, {"clean.drop": ["c"]})
    removed = pd.read_csv(stages("clean").removed)
    reasons = {path.split("/")[-1]: reason.split()[0] for path, reason in removed.to_numpy()}
    dropped = {f"{i}.png": "dropped" for i in range(2, 18, 3)}
    assert reasons == dropped | {
        "copy.bmp": "duplicate",
        "conflict.png": "same",
        "1.png": "same",
        "blank.png": "blank",
        "cut.png": "unreadable:",
    }
    assert before == {file: file.read_bytes() for file in data.glob("*/*")}


def test_tiles_take_their_labels_from_boxes_after_the_crop(enter, tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / "yolo" / folder).mkdir(parents=True)
    (tmp_path / "yolo/data.yaml").write_text("names: [wear, tear]")
    for i in range(10):
        image = noise(i, (1280, 256))
        image.paste(0, (1024, 0, 1280, 256))
        image.save(tmp_path / f"yolo/images/{i}.png")
        # Wear in the first tile kept, reaching a little into the second; a tear in the third.
        (tmp_path / f"yolo/labels/{i}.txt").write_text(
            "0 0.35 0.5 0.11 0.5\n1 0.7 0.5 0.02 0.5\n" if i else ""
        )
    enter(tmp_path / "yolo", {"image.crop": [0.2, 0, 0, 0], "image.scale": 1})
    files = stages("label")
    tiles = pd.read_parquet(files.labelled_tiles).groupby("path")
    assert tiles["label:label"].agg(list).tolist()[:2] == [["normal"] * 3, ["wear", "", "tear"]]
    assert tiles["label=tear"].agg(list).iloc[1] == [0, 0, 1]
    assert list(pd.read_parquet(files.labelled_images)["label:label"][:2]) == ["normal", "tear"]
    assert len(pd.read_csv(files.removed_tiles)) == 10
    both = pd.read_parquet(files.labelled_images)[["label=normal", "label=tear", "label=wear"]]
    assert both[:2].to_numpy().tolist() == [[1, 0, 0], [0, 1, 1]]
    regions = pd.read_parquet(files.annotations)[["class", "left", "top", "right", "bottom", "loose"]]
    assert len(regions) == 18  # In the raw image, whatever the crop.
    assert regions[:2].to_numpy().tolist() == [
        ["wear", 377, 64, 519, 192, True],
        ["tear", 883, 64, 909, 192, True],
    ]


def test_a_redrawn_mask_changes_the_manifest(enter, tmp_path):
    for kind, draw in (
        ("images", noise),
        ("masks", lambda i: noise(i).point(lambda value: 255 * (value > 190))),
    ):
        (tmp_path / "data" / kind / "tear").mkdir(parents=True)
        for i in range(10):
            draw(i).save(tmp_path / f"data/{kind}/tear/{i}.png")
    enter(tmp_path / "data")
    before = stages("ingest").manifest.read_bytes()
    assert stages("ingest").manifest.read_bytes() == before
    Image.new("L", (256, 256), 255).save(tmp_path / "data/masks/tear/0.png")
    assert stages("ingest").manifest.read_bytes() != before


def test_severstal_spots_are_dropped_and_never_called_normal(enter, sample):
    enter(sample / "steel")
    files = stages("label")
    assert read_json(files.heads)[0]["classes"] == ["2", "3", "4", "normal"]
    tiles = pd.read_parquet(files.tiles).merge(pd.read_parquet(files.labelled_tiles))
    assert not tiles.loc[tiles["label:label"] == "normal", "touched"].any()


def test_a_defect_at_the_very_edge_of_a_wide_image_is_learnt(enter, tmp_path):
    for i in range(40):
        image, folder = noise(i, (600, 100)), tmp_path / "data" / ["plain", "marked"][i % 2]
        image.paste(255, (575, 20, 600, 80) if i % 2 else (0, 0, 0, 0))
        folder.mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{i}.png")
    enter(tmp_path / "data")
    assert read_json(stages("evaluate").metrics)["label"]["accuracy"] > 0.9


def test_twelve_bit_images_keep_their_contrast_by_one_stored_scale(enter, belt):
    for file in belt.glob("images/*"):
        Image.fromarray(np.asarray(Image.open(file), np.uint16) * 16).save(file, "PNG")
    enter(belt / "labels.csv", targets=["damage"])
    data = Prepared.load(stages("split"))
    assert data.geometry.white == 4095 and data.cut(np.arange(20)).mean() > 30


def test_validate_catches_damaged_data_and_names_the_rows(here, belt):
    sh("flawline", "validate")
    table = pd.read_csv(belt / "labels.csv")
    (belt / table["path"][0]).write_bytes(b"")
    assert table["path"][0] in sh("flawline", "validate", check=False).stderr
    (belt / table["path"][1]).unlink()
    change_table(belt, lambda rows: rows.assign(damage=rows["damage"].where(rows.index != 2, "taer")))
    done = sh("flawline", "validate", "--allow-warnings", "--junit", "out.xml", check=False)
    assert done.returncode == 1
    failures = [each.text for each in ElementTree.parse("out.xml").iter("failure")]
    assert len(failures) == 2 and "row 3" in "".join(failures) and "row 4): taer" in "".join(failures)


def test_a_group_in_two_given_folds_stops_the_run(enter, belt):
    change_table(belt, lambda rows: rows.assign(fold=rows.index % 2))
    enter(belt / "labels.csv", {"data.fold": "fold"}, targets=["damage"], group="scene")
    with pytest.raises(FlawlineError, match=r"No group is in two folds.*group scene00"):
        stages("validate_splits")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"train.epoch": 3}, r"tasks\.belt\.train\.epoch: unknown key"),
        ({"train.batch": "many"}, r"train\.batch"),
        ({"preset": "fast"}, "no preset 'fast'"),
        ({"data.path": "gone"}, "gone does not exist"),
        ({"labels.normal": "fine"}, "normal class 'fine'"),
        ({"image.tile": 64, "image.side": 64}, "much larger than a 64 px tile"),
        ({"weights": "nowhere"}, "folder nowhere: No such file"),
        ({"train.network.backbone": "imaginary"}, "no backbone named"),
        ({"train.rate": 1e37}, "no longer a number"),
        ({"decide.catch": {"rip": 0.9}}, "decide.catch names rip"),
    ],
)
def test_bad_settings_give_one_clear_message(here, values, message):
    configure(here, values)
    with pytest.raises(FlawlineError, match=message):
        stages("evaluate")


def test_being_offline_says_how_to_bring_the_weights(here, tmp_path):
    stages("split")
    done = sh(
        "flawline",
        "stage",
        "train",
        "belt",
        check=False,
        HF_HUB_OFFLINE="1",
        HF_HUB_CACHE=str(tmp_path / "empty"),
    )
    assert "set the task's `weights`" in done.stderr and "Traceback" not in done.stderr


def test_init_refuses_without_writing(belt, tmp_path):
    next(belt.glob("images/*")).unlink()
    for data, words in ((tmp_path / "gone", "does not exist"), (belt / "labels.csv", "have no image")):
        done = sh("flawline", "init", tmp_path / "new", "--data", data, check=False)
        assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "new").exists()


def test_init_says_why_it_leaves_magnifications_unused(belt, tmp_path):
    pd.read_csv(belt / "labels.csv").assign(Magnification="1,500").to_csv(belt / "labels.csv", index=False)
    said = add_task(tmp_path / "project", "belt", Data(path=belt), [], {}, "default")
    assert "Magnifications are not used. labels.csv row 2: '1,500'" in "".join(said)


def test_crops_of_uneven_size_and_a_stray_thumbnail_are_one_tile_each(enter, belt):
    for size, file in zip([(30, 20), (270, 250)], belt.glob("images/*"), strict=False):
        Image.effect_noise(size, 20).save(file)
    enter(belt / "labels.csv", targets=["damage"])
    assert len(pd.read_parquet(stages("tile").tiles)) == 96 and load_task("belt").image.mode == "tiles"


def test_init_adds_a_task_to_a_project_but_replaces_none(here, sample):
    sh("flawline", "init", ".", "--data", sample / "metal/labels.csv", "--group", "specimen")
    assert load_task("belt").image.side == 96 and len(load_task("metal").data.targets) == 7
    assert "already has" in sh("flawline", "init", ".", check=False).stderr


def test_few_images_a_class_with_one_group_and_missing_labels_still_give_a_model(enter, belt):
    def thin(rows):
        rows = rows[rows["scene"] < "scene03"].copy()
        rows["damage"] = rows["damage"].where(
            (rows["damage"] != "crack") | (rows["scene"] == "scene00"), "tear"
        )
        return rows.assign(side=["left", "right", None] * 8)

    change_table(belt, thin)
    enter(belt / "labels.csv", {"split.folds": 5}, targets=["damage", "side"], group="scene")
    files = stages("report")
    metrics = read_json(files.metrics)
    assert (
        metrics["damage"]["classes"]["crack"] | {"groups": 1, "recall": 0}
        == metrics["damage"]["classes"]["crack"]
    )
    assert sum(each["count"] for each in metrics["side"]["classes"].values()) == 16
    assert "too few groups to be tested" in files.report.read_text()


def test_users_text_stays_text(enter, sample, tmp_path, tab):
    data = tmp_path / "données 皮带 ${x} $(touch pwned) a\\b"
    names = {"tear": "<img src=x onerror=document.title=1>$a^$", "crack": "=cmd|' c'!A1", "perfect": "None"}
    for path, damage, _ in pd.read_csv(sample / "belt/labels.csv").to_numpy():
        (data / names[damage]).mkdir(parents=True, exist_ok=True)
        shutil.copy(sample / "belt" / path, data / names[damage])
    folder = enter(data)
    sh("dvc", "repro", "ingest")  # The last stage to which DVC gives the data's path.
    stages("report", first="validate")
    tab.goto((folder / "reports/belt/report.html").as_uri())
    assert tab.title() == "belt: Flawline report" and names["tear"] in tab.inner_text("body")
    assert "Groups are unknown" in tab.inner_text("body")
    assert "Groups are unknown" in flawline.load("models/belt/model.onnx").spec.caveats[0]
    for text in (
        sh("flawline", "predict", "models/belt/model.onnx", data).stdout,
        (folder / "reports/belt/predictions.csv").read_text(),
    ):
        assert ",'=cmd" in text and ",=cmd" not in text
    assert not list(tmp_path.rglob("pwned"))


@pytest.mark.skipif(not SHARED.exists(), reason="needs the real data")
def test_init_cuts_the_uhcs_banner_and_shows_it(enter):
    folder = enter(SHARED / "uhcs/labels.csv", group="specimen")
    task = load_task("belt")
    assert 478 <= 522 * (1 - task.image.crop[3]) <= 484 and task.labels.ordered == [
        "temperature_c",
        "duration_min",
    ]
    assert (folder / "reports/belt/banner.png").exists()


@pytest.mark.parametrize("mode", ["tiles", "detector"])
def test_a_long_frame_is_scored_as_predict_sees_it(enter, tmp_path, mode):
    (data := tmp_path / "strips").mkdir()
    for index in range(10):
        strip = belt_image("perfect", np.random.default_rng(index), (3700, 300))
        strip[60:240, 350 * index + 100 :][:, : 8 * (index % 2)] = 0
        Image.fromarray(strip).save(data / f"{index}.png")
        box = f"0 {(350 * index + 104) / 3700} 0.5 {8 / 3700} 0.6"
        (data / f"{index}.txt").write_text(box * (index % 2))
    enter(
        data,
        {
            "split.holdout": True,
            "image.mode": mode,
            "image.side": 96 if mode == "tiles" else 192,
            "image.tile": 256,
        },
    )
    files = stages("export")
    prepared, model = Prepared.load(files), flawline.load(files.model)
    scored = load_record(files.trained / "fold-0.parquet")[IMAGES]
    held_out = outcome_of(scored, 0, model.spec.heads[0])
    shipped = [model.inspect(prepared.images["path"][each.row]) for each in scored]
    assert len(model.spec.layout.cut(prepared.pages(0)[0])) > 1
    probabilities = [list(each.heads["label"].probabilities.values()) for each in shipped]
    np.testing.assert_allclose(held_out.probabilities, probabilities, atol=1e-3)
    np.testing.assert_allclose(held_out.score, [each.score for each in shipped], atol=1e-3)
    assert scored[0].support[0].shape == shipped[0].heat.shape


def test_yolo_labels_apart_from_their_images_are_watched(enter, belt, tmp_path):
    (export := tmp_path / "export").mkdir()
    (export / "data.yaml").write_text("names: [tear]")
    for image in belt.glob("images/*"):
        label = export / f"{image.stem}.txt"
        label.write_text("0 0.5 0.5 0.2 0.2")
    enter(export / "data.yaml", images=belt / "images")
    before = record(load_task("belt").data)["content"]
    label.write_text("0 0.5 0.5 0.2 0.3")
    assert record(load_task("belt").data)["content"] != before


def test_the_stages_that_run_no_network_do_not_wait_for_torch():
    light = ["ingest", "validate", "clean", "tile", "label", "split", "translate", "evaluate", "report"]
    imports = ", ".join(f"flawline.stages.{name}" for name in light)
    code = f"import sys, {imports}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
