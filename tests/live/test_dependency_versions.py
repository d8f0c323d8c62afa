"""The base install, with every package at the lowest and at the highest version that pyproject.toml allows."""

import json
import shutil
import sys
import tomllib

import numpy as np
import pytest
import tifffile
from PIL import Image
from projects import ROOT, answers, background, free_port, sh, until
from watch_scene import write_video
from watch_servers import STOP

from flawline import load
from flawline.data.sample.belt import belt_image

MODEL = ROOT / "tests/fixtures/model-v1.onnx"
pytestmark = pytest.mark.xdist_group("dependency versions")  # One worker installs the packages.


@pytest.fixture(scope="module", params=["lowest-direct", "highest"])
def executable(request, tmp_path_factory):
    """The `flawline` command of that install."""
    if not shutil.which("uv"):
        pytest.skip("uv is not installed")
    folder = tmp_path_factory.mktemp(request.param)
    sh("uv", "venv", "--python", sys.executable, "venv", cwd=folder)
    options = "--python", "venv", "--resolution", request.param, "--only-binary", ":all:"
    sh("uv", "pip", "install", *options, "--requirements", ROOT / "pyproject.toml", cwd=folder)
    sh("uv", "pip", "install", "--python", "venv", "--no-deps", "--editable", ROOT, cwd=folder)
    return folder / "venv" / ("Scripts" if sys.platform == "win32" else "bin") / "flawline"


@pytest.fixture(scope="module")
def torn():
    return belt_image("tear", np.random.default_rng(0), (512, 384))


def test_help_and_version_are_shown(executable):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert sh(executable, "--version").stdout == f"flawline {version}\n"
    assert "predict" in sh(executable, "--help").stdout
    assert "--config" in sh(executable, "watch", "--help").stdout


def test_each_image_format_gets_the_answer_of_the_locked_versions(executable, torn, tmp_path):
    for suffix in ("jpg", "png", "webp", "avif", "jp2"):
        Image.fromarray(torn).save(tmp_path / f"tear.{suffix}")
    tifffile.imwrite(tmp_path / "tear.tif", np.dstack([torn] * 3).astype(np.uint16) * 257)
    rows = sh(executable, "predict", MODEL, tmp_path).stdout.splitlines()[1:]
    scores = [float(row.split(",")[-1]) for row in rows]
    assert len(scores) == 6 and min(scores) > 0.5
    assert scores == pytest.approx([each.score for each in load(MODEL).predict(tmp_path)], abs=1e-3)


def test_a_video_with_metadata_that_is_not_utf8_is_inspected_and_logged(executable, torn, tmp_path):
    video = write_video(
        tmp_path / "belt.mp4", [torn[top : top + 256] for top in range(0, 128, 16)], "libx264"
    )
    content = video.read_bytes()
    assert b"VideoHandler" in content
    video.write_bytes(content.replace(b"VideoHandler", "Förderband 1".encode("latin-1")))
    read_frame = (
        "from flawline.runtime.video import Video; Video('belt.mp4').frame_at(0.1)"  # As training does.
    )
    sh(executable.with_name("python"), "-c", read_frame, cwd=tmp_path)
    sh(executable, "watch", MODEL, "belt.mp4", "--no-page", cwd=tmp_path)
    assert ",tear," in sh(executable, "events", cwd=tmp_path).stdout


def test_a_camera_reaches_the_plc_the_broker_and_the_page(executable, torn, camera, plc, broker, tmp_path):
    camera.picture, port = lambda: torn, free_port()
    settings = {
        "cameras": [{"source": camera.url}],
        "alarms": {"tear": {"stop": 0}},
        "modbus": plc.settings,
        "mqtt": {"url": f"mqtt://127.0.0.1:{broker.port}"},
        "page": {"port": port},
    }
    (tmp_path / "watch.yaml").write_text(json.dumps(settings))
    with background(executable, "watch", MODEL, "--config", "watch.yaml", cwd=tmp_path):
        until(lambda: plc.coil(STOP), 60)
        until(lambda: any(message.get("label") == "tear" for message in broker.messages("events")), 60)
        until(lambda: answers(f"http://127.0.0.1:{port}"), 60)
