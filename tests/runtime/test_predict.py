import contextlib
import io
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from PIL import Image
from projects import MODEL, make, sh, stages

import flawline
from flawline.data.sample.belt import belt_image, write_belt
from flawline.runtime import lookup
from flawline.runtime.decision import calibrate, decide
from flawline.support.errors import FlawlineError

pytestmark = pytest.mark.xdist_group("predict")  # One worker trains the model.


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A `tiles` classifier, as this release trains it."""
    folder = tmp_path_factory.mktemp("tiles")
    write_belt(folder / "belt", 1, 24)
    labels = pd.read_csv(folder / "belt/labels.csv").drop(columns="mask")
    labels.to_csv(folder / "belt/labels.csv", index=False)
    values = {"image.side": 128, "train.epochs": 10, "train.copies": 2, "decide.false_alarms": 0.05}
    with contextlib.chdir(make(folder / "project", folder / "belt/labels.csv", values, group="scene")):
        return flawline.load(stages("export").model.absolute())


def tile(label, seed=0, size=(256, 256)):
    return belt_image(label, np.random.default_rng(seed), size)


def table(done):
    return pd.read_csv(io.StringIO(done.stdout), keep_default_na=False)


def test_a_format_1_model_still_opens_and_answers():
    model = flawline.load(MODEL)
    labels = ["tear", "crack", "perfect"] * 10
    found = [
        each["damage"] for each in model.predict([tile(label, seed) for seed, label in enumerate(labels)])
    ]
    assert np.mean(np.array(found) == labels) >= 0.85
    tear, perfect = model.predict([tile("tear"), tile("perfect")])
    assert tear.score > 0.5 > perfect.score and tear.findings and not perfect.findings


def test_paths_pil_images_and_arrays_in_any_format_give_one_answer(model, tmp_path):
    array = tile("tear")
    image = Image.fromarray(array)
    sources = [array, image, np.stack([array] * 3, 2), array.astype(np.uint16) * 257]
    for name, mode in (("a.png", "RGBA"), ("b.BMP", "P"), ("c.tif", "CMYK")):
        image.convert(mode).save(tmp_path / name)
    confidences = [each.heads["damage"].confidence for each in model.predict([*sources, tmp_path])]
    assert confidences == pytest.approx([confidences[0]] * 7, abs=1e-4)


def test_a_tear_in_a_corner_of_a_frame_is_found_and_placed(model):
    frame = np.tile(np.pad(tile("perfect", 3), ((0, 256), (0, 256)), "symmetric"), (2, 3))[:700, :1300].copy()
    frame[-200:-20, -60:-54] = 5
    prediction = model.inspect(frame)
    best = max(prediction.findings, key=lambda finding: (finding.label == "tear", finding.confidence))
    assert prediction["damage"] == "tear" and best.box[2] > 1246 and best.box[3] > 600
    assert abs(best.point[0] - 1243) < 40 and best.point[1] > 470


def test_one_pass_over_a_frame_answers_as_the_tile_model_does(model):
    frames = [tile(label, seed, (768, 512)) for seed, label in enumerate(["tear", "crack", "perfect"] * 8)]
    same = []
    for frame in frames:
        classes = model.session.run(
            ["window_classes"], {"image": model.spec.geometry.views(frame)[0].pixels[None]}
        )[0][0]
        alone = model.predict([frame[y : y + 256, x : x + 256] for y in (0, 256) for x in (0, 256, 512)])
        same += [
            model.spec.heads[0].classes[k] == each["damage"]
            for k, each in zip(classes[::2, ::2].flat, alone, strict=True)
        ]
    assert np.mean(same) > 0.9


@pytest.mark.parametrize("size", [(3000, 300), (2500, 2400), (1025, 256)])
def test_a_large_image_in_pieces_gives_the_windows_of_one_pass(model, size):
    pixels = model.spec.geometry.views(tile("tear", 1, size))[0].pixels
    whole = dict(zip(model.outputs, model.session.run(None, {"image": pixels[None]}), strict=True))
    parts, head = model.read(model.session, pixels), model.spec.heads[0]
    assert parts.maps[0].shape == whole["damage_map"][0].shape
    assert decide(head, parts.places).label == whole["damage_class"][0]
    windows = whole["window_probabilities"][0].reshape(3, -1).T
    assert np.abs(calibrate(head, parts.places[0].logits) - windows).mean() < 0.01


@pytest.mark.parametrize("stored", [True, False], ids=["format 1 fixture", "new graph"])
def test_a_clean_belt_is_clean_at_every_size(model, stored):
    model = flawline.load(MODEL) if stored else model
    geometry, head = model.spec.geometry, model.spec.heads[0]
    belts = [belt_image("perfect", np.random.default_rng(seed), (640, 640)) for seed in range(8)]

    def windows(frame):
        return calibrate(head, model.read(model.session, frame).places[0].logits)

    side = geometry.size[0] * 3 // 2 + 16
    for short in (3, 8, 12, 15):
        frames = [geometry.views(belt)[0].pixels[: side - short, : side - short].copy() for belt in belts]
        assert np.mean([windows(frame)[-3:].argmax(1) != head.normal_index for frame in frames]) <= 0.15
        mirrored = np.pad(frames[0], ((0, short), (0, short), (0, 0)), "reflect")
        np.testing.assert_allclose(windows(frames[0]), windows(mirrored), atol=1e-5)


def test_sound_frames_keep_to_the_budget_and_their_heat_maps_are_cold(model):
    frames = [model.inspect(tile("perfect", seed, (1280, 768))) for seed in range(20)]
    assert sum(bool(each.findings) for each in frames) <= 3
    assert [bool(each.heat.any()) for each in frames] == [bool(each.findings) for each in frames]
    assert model.inspect(tile("tear")).heat.max() == 1


def test_no_row_of_an_unreliable_model_is_ok(model, belt, tmp_path):
    heads = [model.spec.heads[0].model_copy(update={"reliable": False})]
    onnx.helper.set_model_props(
        graph := onnx.load(model.path), model.spec.model_copy(update={"heads": heads}).metadata()
    )
    onnx.save(graph, tmp_path / "model.onnx")
    assert "ok" in set(table(sh("flawline", "predict", model.path, belt))["status"])
    done = sh("flawline", "predict", tmp_path / "model.onnx", belt)
    assert "ok" not in set(table(done)["status"]) and "not shown to be reliable" in done.stderr


def test_one_tear_among_good_images_decides_for_a_whole_image_model(enter, tmp_path):
    def save(folder, label, seed):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(tile(label, seed, (256, 192))).save(tmp_path / folder / f"{seed}.png")

    for seed in range(24):
        save("data/good", "perfect", seed)
        save("data/tear", "tear", seed)
    for seed, label in enumerate(["perfect", "perfect", "tear", "perfect"]):
        save("lot", label, seed)
    enter(tmp_path / "data")
    path = stages("export").model
    assert flawline.load(path).spec.geometry.mode == "whole"
    done = sh("flawline", "predict", path, tmp_path / "lot", "--combine", "--findings", "found.csv")
    assert list(table(done)["label"]) == ["tear"]
    [found] = pd.read_csv("found.csv").to_dict("records")
    assert found["path"].endswith("2.png") and (found["right"], found["bottom"]) == (256, 192)


def test_any_size_works_and_the_worst_page_wins(model, tmp_path):
    pages = [Image.fromarray(tile(label, 2)) for label in ("perfect", "tear", "crack")]
    pages[0].save(tmp_path / "pages.tif", save_all=True, append_images=pages[1:])
    tiny, strip, paged = model.predict(
        [tile("tear")[:9, :5], np.tile(tile("tear", 3), (1, 63)), tmp_path / "pages.tif"]
    )
    assert tiny.heads and strip["damage"] == paged["damage"] == "tear"
    assert model.session.run(["damage_probabilities"], {"image": np.zeros((3, 17, 40, 1), np.uint8)})[
        0
    ].shape == (3, 3)


def test_blank_and_foreign_images_are_unfamiliar_but_still_get_a_guess(model):
    rng = np.random.default_rng(0)
    strange = [np.full((256, 256), level, np.uint8) for level in (0, 128, 255)] + [
        rng.integers(0, 255, (256, 256), np.uint8)
    ]
    assert [(each.status, bool(each["damage"])) for each in model.predict(strange)] == [
        ("unfamiliar", True)
    ] * 4
    assert (
        np.mean(
            [
                each.status == "unfamiliar"
                for each in model.predict([tile("tear", seed) for seed in range(40)])
            ]
        )
        < 0.2
    )


def test_poor_images_of_a_sound_belt_are_right_or_not_ok(model):
    sound = [tile("perfect", seed) for seed in range(30)]
    clear = [pixels for pixels in sound if model.predict(pixels)[0]["damage"] == "perfect"]
    specks = np.kron(np.random.default_rng(0).random((64, 64)) < 0.01, np.ones((4, 4), bool))
    dim = model.predict([pixels // 4 for pixels in clear])
    dusty = model.predict([np.where(specks, np.uint8(200), pixels) for pixels in clear])
    magnified = model.predict([Image.fromarray(pixels).resize((768, 768)) for pixels in clear])
    assert len(clear) >= 24
    for poor in (dim, dusty, magnified):
        assert sum(each.status == "ok" and each["damage"] != "perfect" for each in poor) <= 2
    assert np.mean(["in scale" in each.note for each in magnified]) >= 0.8


def test_a_tear_in_an_unfamiliar_image_still_alarms(model):
    # Already at working size, since shrinking would blend the lost grey levels back in.
    small = [np.asarray(Image.fromarray(tile("tear", seed)).reduce(2)) for seed in range(10)]
    banded = model.predict([pixels // 8 * 8 for pixels in small], scale=2)
    assert all("bit depth" in each.note for each in banded)
    assert sum(bool(each.findings) for each in banded) >= 8


def test_a_bad_file_is_named_and_stops_nothing(model, belt, tmp_path):
    (belt / "images/empty.jpg").touch()
    done = sh(
        "flawline",
        "predict",
        model.path,
        belt,
        tmp_path / "gone.png",
        "--heatmaps",
        tmp_path / "heat",
        check=False,
    )
    rows = table(done)
    assert done.returncode == 1 and "empty.jpg" in done.stderr and "gone.png" in done.stderr
    assert list(rows) == ["path", "status", "damage", "damage_confidence", "damage_status", "score"]
    assert (rows["status"] == "error").sum() == 2 and (
        (rows["damage"] == "") == (rows["status"] == "error")
    ).all()
    assert len(list((tmp_path / "heat").rglob("*.jpg"))) == len(rows) - 2


def test_a_damaged_foreign_or_newer_model_gets_a_clear_message(tmp_path):
    (tmp_path / "cut.onnx").write_bytes(MODEL.read_bytes()[:5000])
    for name, properties in (("foreign", {}), ("newer", {"flawline": "{}", "flawline_format": "99"})):
        onnx.helper.set_model_props(graph := onnx.load(MODEL), properties)
        onnx.save(graph, tmp_path / f"{name}.onnx")
    for name, words in (
        ("cut", "damaged"),
        ("foreign", "not a Flawline"),
        ("newer", "Upgrade"),
        ("gone", "Cannot read"),
    ):
        with pytest.raises(flawline.FlawlineError, match=words):
            flawline.load(tmp_path / f"{name}.onnx")


def test_frames_of_a_familiar_belt_are_familiar_to_a_model_trained_on_tiles(model):
    frames = [tile("perfect", seed, (1024, 768)) for seed in range(10)]
    assert sum(each.status == "unfamiliar" for each in model.predict(frames)) <= 2


def test_a_specimen_s_images_combine_into_one_verdict(finished):
    data, path = finished / "data/sample/metal", finished / "models/metal/model.onnx"
    rows = table(sh("flawline", "predict", path, data, "--table", data / "labels.csv", "--group", "specimen"))
    labels = pd.read_csv(data / "labels.csv")
    assert list(rows["path"]) == list(labels["specimen"].unique())
    parts = flawline.load(path).predict([data / each for each in labels["path"][:4]])
    mean = np.mean(
        [
            list(each.heads["metal_type"].probabilities.values())
            for each in parts
            if each.status != "unfamiliar"
        ],
        0,
    )
    assert rows["metal_type_confidence"][0] == pytest.approx(mean.max(), abs=1e-3)


def test_a_magnification_outside_the_training_range_is_unfamiliar(model, tmp_path):
    graph = onnx.load(model.path)
    onnx.helper.set_model_props(
        graph, model.spec.model_copy(update={"magnification": (50, 500), "unfamiliar": None}).metadata()
    )
    onnx.save(graph, tmp_path / "model.onnx")
    for name in "abc":
        Image.fromarray(tile("tear")).save(tmp_path / f"{name}.png")
    (tmp_path / "t.csv").write_text("Run 7\nPath;Zoom\na.png;100X\nb.png;5000x\nc.png;\n")
    rows = table(
        sh(
            "flawline",
            "predict",
            tmp_path / "model.onnx",
            tmp_path,
            "--table",
            tmp_path / "t.csv",
            "--magnification",
            "zoom",
        )
    )
    assert list(rows["status"] == "unfamiliar") == [False, True, False]


def test_names_are_written_as_utf_8_whatever_the_locale(tmp_path):
    Image.fromarray(tile("tear")).save(tmp_path / "皮带.png")
    assert "皮带.png,ok,tear" in sh("flawline", "predict", MODEL, tmp_path, PYTHONIOENCODING="cp1252").stdout


def test_out_never_overwrites_an_input(belt):
    image = next(belt.glob("images/*"))
    before = image.read_bytes()
    assert sh("flawline", "predict", MODEL, belt, "--out", image, check=False).returncode == 1
    assert image.read_bytes() == before
    labels = belt / "labels.csv"
    done = sh(
        "flawline",
        "predict",
        MODEL,
        belt,
        "--table",
        labels,
        "--group",
        "scene",
        "--out",
        labels,
        check=False,
    )
    assert "would overwrite" in done.stderr and "scene" in labels.read_text()


@pytest.mark.parametrize(
    "text",
    [
        "path,Lot,zoom\nimg/007.jpg,400,1500\nimg/b.jpg,400,\n",
        "\ufeffLine 3\n\nFile name; LOT ;Zoom\nC:\\shots\\007.JPG;400,0;1,5kX\n;;\nb.jpg;400;NA\n",
        "image_id\tlot\tzoom\n7\t400.0\tx1500\nB\t400\t\n",
    ],
)
def test_predict_reads_a_table_as_training_does(tmp_path, text):
    files = [tmp_path / "img/007.jpg", tmp_path / "img/b.jpg"]
    (path := tmp_path / "t.csv").write_text(text)
    assert lookup.groups(path, "lot", files) == ["400", "400"]
    np.testing.assert_equal(lookup.magnifications(path, "zoom", files), [1500, np.nan])
    with pytest.raises(FlawlineError, match=r"no row.*c\.jpg"):
        lookup.groups(path, "lot", [tmp_path / "c.jpg"])


def test_predicting_imports_none_of_the_training_stack(belt):
    code = "import sys, flawline, flawline.cli; flawline.load(sys.argv[1]).predict(sys.argv[2]); print(*sys.modules)"
    assert not {"torch", "pandas", "mlflow", "dvc", "pyarrow", "av"} & set(
        sh(sys.executable, "-c", code, MODEL, belt).stdout.split()
    )


def test_optimise_keeps_only_what_is_faster_and_as_good(model, belt, tmp_path):
    shutil.copy(model.path, tmp_path / "model.onnx")
    done = sh("flawline", "optimise", tmp_path / "model.onnx", belt / "labels.csv")
    assert "float32 on cpu" in done.stdout and "INT8 on cpu" in done.stdout
    assert (tmp_path / "model-int8.onnx").exists() == ("Use INT8" in done.stdout)
    assert (tmp_path / "model.onnx").read_bytes() == Path(model.path).read_bytes()
