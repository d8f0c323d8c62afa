"""What differs on Windows, on a GPU and on a busy PC."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from projects import MODEL, sh

import flawline
from flawline.data.store import Store
from flawline.models.export.optimise import optimise
from flawline.support import atomic, cache
from flawline.support.device import pick_device
from flawline.support.errors import FlawlineError
from flawline.support.layout import CACHE


@pytest.fixture
def files_in_use(tmp_path, monkeypatch):
    """Windows refuses to replace or delete a file that is open. Here every file counts as open."""
    replace, unlink = Path.replace, Path.unlink

    def refuse_if_there(path):
        if path.exists() and not path.name.startswith("."):  # A draft is its writer's own.
            raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(Path, "replace", lambda path, to: refuse_if_there(to) or replace(path, to))
    monkeypatch.setattr(
        Path, "unlink", lambda path, **options: refuse_if_there(path) or unlink(path, **options)
    )
    monkeypatch.chdir(tmp_path)


def test_two_workers_that_make_the_same_shard_both_go_on(files_in_use, monkeypatch):
    workers = Store(CACHE / "features"), Store(CACHE / "features")
    for store in workers:
        store["tile"] = np.arange(4)
        store.save()
    assert [store["tile"].tolist() for store in workers] == [[0, 1, 2, 3]] * 2
    monkeypatch.setenv(cache.LIMIT, "0")
    cache.prune()
    assert len(list((CACHE / "features").iterdir())) == 1


def test_a_result_that_is_open_in_another_program_is_not_passed_over(files_in_use):
    atomic.write(Path("predictions.csv"), "old")
    with pytest.raises(FlawlineError, match=r"predictions\.csv: Access is denied"):
        atomic.write(Path("predictions.csv"), "new")


@pytest.fixture
def cuda_without_a_driver(monkeypatch):
    """ONNX Runtime lists the provider, fails to start it, and goes on with the CPU."""
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("needs the CPU build of ONNX Runtime")
    listed = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_cannot_start_is_neither_used_nor_timed(cuda_without_a_driver, belt, tmp_path):
    with pytest.raises(FlawlineError, match="'cuda' is installed, but could not start"):
        flawline.load(MODEL, provider="cuda")
    lines = optimise(Path(shutil.copy(MODEL, tmp_path)), belt / "labels.csv")
    assert [line for line in lines if "cuda" in line] == [
        f"{precision} on cuda: not timed, as the provider could not start"
        for precision in ("float32", "INT8")
    ]
    assert lines[-1].endswith("--provider cpu")


def simulate_gpu(monkeypatch, capability, targets=("sm_75", "sm_80", "sm_90", "compute_100")):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(targets))


@pytest.mark.parametrize(("capability", "targets"), [((6, 1), ["sm_75", "compute_90"]), ((12, 0), ["sm_90"])])
def test_a_gpu_that_pytorch_has_no_kernels_for_is_not_chosen(monkeypatch, capability, targets):
    simulate_gpu(monkeypatch, capability, targets)
    assert pick_device("auto").type == "cpu"
    with pytest.raises(FlawlineError, match=rf"no kernels .* capability {capability[0]}\.{capability[1]}"):
        pick_device("cuda")


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (12, 0)])
def test_choosing_a_gpu_turns_on_repeatable_kernels(monkeypatch, capability):
    simulate_gpu(monkeypatch, capability)
    torch.use_deterministic_algorithms(False)
    assert pick_device("cpu").type == "cpu" and not torch.are_deterministic_algorithms_enabled()
    try:
        assert pick_device("auto").type == "cuda" and torch.are_deterministic_algorithms_enabled()
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the settings of GNU OpenMP")
def test_openmp_threads_spin_only_briefly_while_they_wait(monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT")
    monkeypatch.delenv("OMP_WAIT_POLICY")
    shown = sh(sys.executable, "-c", "import flawline.support.device", OMP_DISPLAY_ENV="verbose").stderr
    assert "GOMP_SPINCOUNT = '5000'" in shown  # GNU's own default is 300,000.
