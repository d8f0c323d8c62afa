import copy
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from mlflow import MlflowClient
from projects import (
    ROOT,
    background,
    committed,
    configure,
    free_port,
    read_json,
    sh,
    stages,
    train_under_torchrun,
    until,
)

import flawline
from flawline.config.augment import Augment
from flawline.config.base import parse, read_yaml
from flawline.config.params import load_task, resolve
from flawline.config.task import Network
from flawline.data.prepared import Prepared
from flawline.models.export.graph import to_onnx
from flawline.models.export.parity import check_parity
from flawline.models.export.shipped import Shipped
from flawline.models.nets.backbone import Backbone, weights_file
from flawline.models.nets.convolutions import Depthwise, Pointwise, speed_up
from flawline.models.nets.familiarity import Familiarity
from flawline.models.nets.finetuned import FineTuned
from flawline.models.nets.folding import Folded, fold_norms
from flawline.models.nets.statistics import Describer
from flawline.models.training import plan
from flawline.models.training.augment import augment
from flawline.models.training.classifying import classifier_course
from flawline.models.training.feeds import Examples, ImageFeed
from flawline.models.training.loop import Trainer, fit
from flawline.models.training.losses import cross_entropy, sampling_weights, soft_targets
from flawline.models.training.run import Training
from flawline.runtime.geometry import Geometry
from flawline.runtime.spec import Head, Spec
from flawline.studies.grid import Grid
from flawline.support.checkpoint import Checkpoint
from flawline.support.device import generator, side_by_side
from flawline.support.errors import FlawlineError

HEAD = Head(name="a", classes=["1", "2", "3"])
FINETUNE = {"preset": "finetune", "train.epoch_images": [64, 64], "train.batch": 8}
GRIDS = {file.stem: parse(Grid, read_yaml(file), file) for file in (ROOT / "pipeline/grids").glob("*.yaml")}
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def task_for(mode, values):
    return resolve("t", {"data": {"path": "."}, "image": {"mode": mode}}, values, ROOT / "pipeline/presets")


def examples(side=64, count=8):
    pixels = np.random.default_rng(0).integers(0, 255, (count, side, side, 3), np.uint8)
    return Examples(pixels.__getitem__, np.arange(count)[:, None] % 3, np.arange(count))


def trainer(settings, side=64, validates=False):
    torch.manual_seed(0)
    net, feed = (
        FineTuned(settings.network, [HEAD], 3, settings.network.pretrained, None),
        ImageFeed(examples(side), settings),
    )
    validation = examples().as_validation(settings.batch, feed.device) if validates else None
    return Trainer(classifier_course(net, [HEAD], feed, settings, validation))


def weights(folder, name="final"):
    return safetensors.torch.load_file(Path(folder) / f"data/processed/belt/trained/{name}.safetensors")


def test_cross_entropy_by_hand_with_a_missing_label():
    logits = torch.tensor([[0, math.log(3)], [5.0, 0]])
    assert cross_entropy([logits], torch.tensor([[1], [-1]]), [torch.eye(2)])[:, 0].tolist() == pytest.approx(
        [-math.log(0.75), 0]
    )


def test_an_ordered_head_is_smoothed_towards_its_neighbours():
    own, near, far = soft_targets(HEAD.model_copy(update={"ordered": True}), 0.1)[0].tolist()
    assert own == pytest.approx(0.9) and near + far == pytest.approx(0.1) and near > 10 * far


def test_sampling_balances_classes_and_groups():
    labels, groups = np.array([[0], [0], [0], [1], [-1]]), np.array(list("aabcd"))
    assert sampling_weights(labels, groups, 1, 1) == pytest.approx([1 / 8, 1 / 8, 1 / 4, 1 / 2, 0])
    assert sampling_weights(labels, groups, 0, 0) == pytest.approx([1 / 4] * 4 + [0])


@pytest.mark.parametrize(("kernel", "stride", "side"), [(5, 1, 9), (5, 2, 10), (3, 2, 10), (3, 2, 7)])
def test_the_quick_depthwise_backward_pass_is_the_true_one(kernel, stride, side):
    plain = torch.nn.Conv2d(4, 4, kernel, stride, kernel // 2, groups=4, bias=False)
    speed_up(net := torch.nn.Sequential(copy.deepcopy(plain)))
    quick = net[0]
    x = torch.randn(2, 4, side, side + 1, requires_grad=True)
    assert isinstance(quick, Depthwise)
    torch.testing.assert_close(
        *(torch.autograd.grad(conv(x).square().sum(), [x, conv.weight]) for conv in (quick, plain)),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_quick_pointwise_convolution_is_the_true_one(layout):
    plain = torch.nn.Conv2d(6, 4, 1)
    speed_up(net := torch.nn.Sequential(copy.deepcopy(plain)))
    x = torch.randn(2, 6, 5, 7).contiguous(memory_format=layout).requires_grad_()
    assert isinstance(net[0], Pointwise)
    torch.testing.assert_close(net(x), plain(x))
    gradients = [
        torch.autograd.grad(each(x).square().sum(), [x, *each.parameters()]) for each in (net, plain)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_batches_that_run_side_by_side_get_their_own_statistics_in_order():
    describe = Describer(Network(), 1, False, None)
    batches = [torch.rand(1, 1, 64, 64) * scale for scale in range(1, 40)]
    threads = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        together = list(side_by_side(describe, batches))
        assert torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(together, [describe(batch) for batch in batches], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "name", ["mobilenetv4_conv_small", "mobilenetv3_large_100", "resnet18", "densenet121"]
)
def test_folding_norms_changes_no_feature(name):
    torch.manual_seed(0)
    net, images = Backbone(name, 1, 16, False, None), torch.rand(2, 1, 64, 64)
    net(images)  # Moves the norms' statistics off 0 and 1.
    before = net.eval()(images)
    fold_norms(net, images)
    assert any(isinstance(layer, Folded) for layer in net.modules())
    torch.testing.assert_close(net(images), before, atol=1e-4, rtol=1e-3)


def test_augmentation_hides_the_place_on_the_jpeg_grid_without_blurring():
    grid = torch.zeros(200, 1, 64, 64)
    grid[..., ::8, ::8] = 1
    moved = augment(grid, Augment(light=0), None, generator(0))[:, 0, 16:24, 16:24]
    assert moved.amax((1, 2)).min() > 0.99
    assert len(moved.sum(1).argmax(1).unique()) == len(moved.sum(2).argmax(1).unique()) == 8


def test_only_the_stated_share_of_a_batch_is_augmented():
    images = torch.rand(1000, 3, 16, 16)
    changed = (augment(images, Augment(share=0.4, hue=0.05), None, generator(0)) - images).abs().amax(
        (1, 2, 3)
    ) > 1e-4
    assert changed.float().mean() == pytest.approx(0.4, abs=0.05)


def test_the_critic_has_the_size_in_table_1_and_trains_only_its_last_stage():
    settings = task_for("tiles", {"preset": "paper"}).train.network
    trainable = {
        name: w.numel()
        for name, w in FineTuned(settings, [HEAD], 1, True, None).named_parameters()
        if w.requires_grad
    }
    assert sum(trainable.values()) == pytest.approx(15_279_936, rel=0.05)
    assert all("layer4" in name for name in trainable if "backbone" in name)


@pytest.mark.parametrize("name", GRIDS)
def test_every_cell_of_every_grid_is_valid(name):
    tasks = [
        task_for("whole" if name.startswith("metal") else "tiles", values)
        for values in GRIDS[name].cells().values()
    ]
    assert len({task.model_dump_json() for task in tasks}) == len(tasks) > 1


BACKBONES = {
    cell["train.network.backbone"]
    for grid in GRIDS.values()
    for cell in grid.cells().values()
    if "train.network.backbone" in cell
}


@pytest.mark.parametrize("backbone", sorted(BACKBONES))
def test_every_architecture_of_the_papers_takes_a_step_and_exports(backbone, sample, tmp_path):
    values = {"preset": "paper", "train.network.backbone": backbone, "train.batch": 4, "train.device": "cpu"}
    own = trainer(task_for("whole", values).train, 112)
    before = copy.deepcopy(own.net.state_dict())
    assert own.step(0)["loss"].isfinite()
    first = next(name for name, _ in own.net.named_parameters())
    assert not torch.equal(before[first], own.net.state_dict()[first])
    if backbone.startswith(("inception", "resnet50")):  # Each takes half a minute to export.
        return
    geometry = Geometry(mode="whole", colour=True, size=(112, 112), tile=256)
    vectors = own.net.eval().scan(torch.rand(4, 3, 112, 112), None).embedding.detach()
    shipped = Shipped(
        own.net, Familiarity(vectors), Spec(task="t", geometry=geometry, heads=[HEAD], stride=own.net.stride)
    )
    (tmp_path / "model.onnx").write_bytes(to_onnx(shipped).SerializeToString())
    assert check_parity(shipped, tmp_path / "model.onnx", [next(sample.glob("metal/images/*"))]) < 1e-3
    if backbone == "alexnet":  # Once is enough to show that the check can fail.
        own.net.members[0].out.bias.data[0] += 1
        with pytest.raises(FlawlineError, match="differs from the trained one"):
            check_parity(shipped, tmp_path / "model.onnx", [next(sample.glob("metal/images/*"))])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=cuda)])
def test_a_resumed_training_equals_a_straight_one(tmp_path, device):
    settings = task_for("whole", FINETUNE | {"train.epochs": 2, "train.device": device}).train

    def interrupt(step, *_):
        if step == 11:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(trainer(settings), Checkpoint(tmp_path / "state", "key", 0), interrupt)
    assert Checkpoint(tmp_path / "state", "other data").load() is None
    resumed, straight, steps = trainer(settings), trainer(settings), []
    fit(resumed, Checkpoint(tmp_path / "state", "key"), lambda step, *_: steps.append(step))
    fit(straight, Checkpoint(tmp_path / "other", "key"), lambda *_: None)
    assert steps[0] == 12
    torch.testing.assert_close(resumed.net.state_dict(), straight.net.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(("epsilon", "epochs"), [(100, 1), (1e-9, 3)])
def test_training_stops_when_the_validation_loss_is_below_epsilon(tmp_path, epsilon, epochs):
    settings = task_for("whole", FINETUNE | {"train.epochs": 3, "train.stop_loss": epsilon}).train
    assert (
        len(fit(trainer(settings, validates=True), Checkpoint(tmp_path / "state", ""), lambda *_: None))
        == epochs
    )


def test_no_test_image_reaches_a_fold_s_model_or_its_translator(enter, belt, sample):
    mapping = {"2": "tear", "3": "tear", "4": "crack"}
    enter(belt / "labels.csv", targets=["damage"], group="scene", sources=[sample / "steel"], mapping=mapping)
    task, data = load_task("belt"), Prepared.load(stages("split"))
    roles = plan.folds(task, data)[0]
    groups = [set(data.images["group"][rows]) for rows in (roles.train, roles.validation, roles.test)]
    assert all(groups) and len(set.union(*groups)) == sum(map(len, groups))
    for key in data.images["digest"][roles.test]:
        del data.pixels.pages[key]  # Reading one now raises.
    training = Training(task, data, roles, "translated")
    assert training.result().history[-1]["accuracy"] > 0.6  # Guessing gets a half at most.
    with pytest.raises(KeyError):
        training.scorer().images(roles.test)


def test_a_source_with_an_unmapped_class_or_no_defect_is_refused(enter, belt, sample):
    with pytest.raises(FlawlineError, match="no mapping: 3, 4"):
        enter(belt / "labels.csv", targets=["damage"], sources=[sample / "steel"], mapping={"2": "tear"})
    enter(
        belt / "labels.csv",
        {"source.paths": [str(sample / "steel")], "source.drop": list("1234")},
        targets=["damage"],
    )
    with pytest.raises(FlawlineError, match="source is empty"):
        stages("train")


def test_the_belt_paper_s_preset_trains_translator_and_critic_together(enter, belt, sample):
    values = {"preset": "paper", "image.side": 64, "split.holdout": True, "train.epochs": 1, "train.batch": 2}
    mapping = {"2": "tear", "3": "tear", "4": "crack"}
    enter(
        belt / "labels.csv",
        values | {"train.epoch_images": [4, 4]},
        targets=["damage"],
        sources=[sample / "steel"],
        mapping=mapping,
    )
    files = stages("evaluate")
    assert (
        read_json(files.trained / "run.json")["method"] == "joint" and (files.trained / "sheet.png").exists()
    )


def test_the_metal_paper_s_preset_trains_a_network_for_each_attribute(enter, sample):
    values = {
        "preset": "paper",
        "split.holdout": True,
        "train.epochs": 1,
        "train.network.backbone": "mobilenetv1_100",
    }
    enter(sample / "metal/labels.csv", values, targets=["metal_type", "temperature_c"], group="specimen")
    files = stages("evaluate")
    assert {name.split(".")[1] for name in weights(".")} == {"0", "1"}
    assert "mean_absolute_error" in read_json(files.metrics)["temperature_c"]


def test_weights_come_from_a_local_folder(here):
    (here / "weights").mkdir()
    shutil.copy(weights_file(Network().backbone, None), here / "weights")
    configure(here, {"weights": "weights"})
    stages("split")
    sh("flawline", "stage", "train", "belt", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(here / "empty"))
    assert read_json("data/processed/belt/trained/final.json")[-1]["accuracy"] > 0.6


def test_a_killed_training_goes_on_to_the_same_model_and_its_run_is_closed(enter, belt):
    values, options = FINETUNE | {"train.epochs": 4}, {"targets": ["damage"], "group": "scene"}
    calm = enter(belt / "labels.csv", values, "calm", **options)
    stages("train")
    killed = enter(belt / "labels.csv", values, "killed", **options)
    committed("translate")
    with background("dvc", "repro", "train"):
        until(lambda: list(killed.glob(".flawline/runs/belt/[!.]*.json")))
    sh("dvc", "repro", "train")
    for name in ("fold-0", "fold-1", "final"):
        torch.testing.assert_close(weights(killed, name), weights(calm, name), atol=0, rtol=0)
    runs = MlflowClient(f"sqlite:///{killed}/mlflow.db").search_runs(["1"])
    assert [run.info.status for run in runs] == ["FINISHED", "KILLED"]


def test_an_unreachable_server_or_a_full_disk_loses_nothing(here, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    files = stages("export")
    assert "cannot be reached" in capsys.readouterr().out
    good = files.model.read_bytes()
    monkeypatch.setattr(
        Path, "write_bytes", lambda *_: (_ for _ in ()).throw(OSError(28, "No space left on device"))
    )
    with pytest.raises(FlawlineError, match=r"model\.onnx: No space left"):
        stages("export", first="export")
    assert files.model.read_bytes() == good and list(files.model.parent.iterdir()) == [files.model]


@pytest.mark.slow
def test_two_processes_train_the_model_that_one_does(here):
    stages("train")
    alone = weights(".")
    train_under_torchrun()
    together = weights(".")
    assert not torch.equal(alone["out.weight"], together["out.weight"])
    torch.testing.assert_close(together["out.weight"], alone["out.weight"], atol=1e-4, rtol=1e-2)


@cuda
@pytest.mark.parametrize("values", [{}, FINETUNE, FINETUNE | {"train.compile": True}])
def test_training_on_a_gpu_reaches_a_model_that_runs_on_the_cpu(here, belt, values):
    configure(here, values | {"train.device": "cuda"})
    assert {each.status for each in flawline.load(stages("export").model).predict(belt)} <= {
        "ok",
        "unsure",
        "unfamiliar",
    }
    assert torch.cuda.max_memory_allocated() > 0
