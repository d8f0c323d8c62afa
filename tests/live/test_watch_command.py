"""The commands themselves, with a trained model."""

import csv
import ctypes
import io
import json
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from ruamel.yaml import YAML
from watch_scene import until, write_frames, write_video
from watch_servers import FAULT, STOP

from flawline import load
from flawline.config.base import parse
from flawline.data.sample.belt import belt_image
from flawline.live.settings import Camera, Settings
from flawline.live.shutdown import CONSOLE_CLOSE, stopping

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "tests" / "fixtures" / "model-v1.onnx"
FLAWLINE = [sys.executable, "-m", "flawline"]


def flawline(folder, *arguments):
    return subprocess.run([*FLAWLINE, *arguments], cwd=folder, capture_output=True, text=True, timeout=100)


def lines(output, kind):
    return [line for line in map(json.loads, output.splitlines()) if line["type"] == kind]


@pytest.fixture(scope="module")
def torn():
    return belt_image("tear", np.random.default_rng(0), (512, 512))


def test_a_video_with_no_options_gives_one_event_and_a_csv_row(tmp_path, torn):
    write_video(tmp_path / "belt.mp4", [torn[top : top + 384] for top in range(0, 128, 16)], "libx264")
    run = flawline(tmp_path, "watch", MODEL, "belt.mp4")
    assert run.returncode == 0, run.stderr
    assert "Operator page: http://127.0.0.1:" in run.stderr and "inspected 8" in run.stderr
    (event,) = lines(run.stdout, "defect")
    (row,) = csv.DictReader(io.StringIO(flawline(tmp_path, "events").stdout))
    assert (row["id"], row["label"]) == (str(event["id"]), "tear")
    assert (tmp_path / "flawline-events" / row["snapshot"]).is_file()


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_folder_stops_a_plc_and_a_signal_leaves_it_safe(tmp_path, torn, plc, name):
    write_frames(tmp_path / "scan", np.split(torn, 2))
    (tmp_path / "watch.yaml").write_text(
        json.dumps(
            {
                "cameras": [{"source": "scan", "lost_seconds": 99, "behind_seconds": 99}],
                "modbus": plc.settings,
                "alarms": {"tear": {"stop": 0}},
            }
        )
    )
    command = [*FLAWLINE, "watch", MODEL, "--config", "watch.yaml", "--no-page"]
    command = ["env", "--default-signal=HUP", *command]  # the tests themselves may run under nohup
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            until(lambda: plc.coil(STOP) and not plc.coil(FAULT))
        finally:
            process.send_signal(getattr(signal, name))
        assert lines(process.communicate()[0], "summary") and process.returncode == 0
    assert plc.coil(STOP) and plc.coil(FAULT)


@pytest.mark.parametrize(("model", "events"), [(MODEL, "watch.yaml/log"), ("gone.onnx", "log")])
def test_a_start_that_fails_sets_the_fault_coil(tmp_path, torn, plc, model, events):
    write_frames(tmp_path / "scan", [torn])
    settings = {"cameras": [{"source": "scan"}], "modbus": plc.settings, "events": events}
    (tmp_path / "watch.yaml").write_text(json.dumps(settings))
    assert not plc.coil(FAULT)
    assert flawline(tmp_path, "watch", model, "--config", "watch.yaml", "--no-page").returncode == 1
    assert plc.coil(FAULT) and not plc.coil(STOP)


def test_windows_is_kept_waiting_until_the_outputs_are_safe(monkeypatch):
    handlers, stop = [], threading.Event()
    kernel = SimpleNamespace(SetConsoleCtrlHandler=lambda handler, add: handlers.append(handler))
    monkeypatch.setattr("flawline.live.shutdown.sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(ctypes, "WINFUNCTYPE", ctypes.CFUNCTYPE, raising=False)
    monkeypatch.setattr(ctypes, "windll", SimpleNamespace(kernel32=kernel), raising=False)
    monkeypatch.setattr(signal, "SIGBREAK", signal.SIGUSR1, raising=False)
    with ThreadPoolExecutor(1) as system, stopping(stop):
        signal.raise_signal(signal.SIGBREAK)
        assert stop.is_set()
        stop.clear()
        assert not handlers[0](0) and not stop.is_set()  # Ctrl-C is left to Python
        closing = system.submit(handlers[0], CONSOLE_CLOSE)
        assert stop.wait(20) and not closing.done()
    assert closing.result()


def test_clean_pictures_in_a_folder_alarm_no_more_than_each_alone(tmp_path, start):
    rng, model = np.random.default_rng(0), load(MODEL)
    tiles = [belt_image("perfect", rng) for _ in range(40)]
    scan = write_frames(tmp_path / "scan", [tile for tile in tiles if not model.inspect(tile).findings])
    assert start({"source": scan, "line_scan": True}, model=model, dry_run=True).finish().lines("defect")
    assert not start(scan, model=model, dry_run=True).finish().lines("defect")


def test_a_bad_option_is_one_line(tmp_path):
    run = flawline(tmp_path, "watch", MODEL, "usb:0", "--roi", "1,2,3")
    assert run.returncode == 1 and re.fullmatch(r"Error: A region of interest is LEFT,.*\n", run.stderr)


def test_the_manual_lists_every_camera_setting_in_a_file_that_parses():
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / "watch.md").read_text(), re.S)[1]
    settings = parse(Settings, YAML(typ="safe").load(example), "watch.md")
    assert settings.cameras[0].model_fields_set == set(Camera.model_fields)
