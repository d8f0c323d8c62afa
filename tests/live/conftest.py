import os
import shutil
import subprocess

import pytest
from watch_scene import Running
from watch_servers import Camera, Mosquitto, Plc, Relay, RtspCamera


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts watches, and stops those that are left."""
    runs = []

    def start(*cameras, **values):
        runs.append(Running(tmp_path, *cameras, **values))
        return runs[-1]

    yield start
    for output in ("plc", "broker", "lines"):  # the servers may be gone
        monkeypatch.setattr(f"flawline.live.{output}.FAREWELL", 0)
    for run in runs:
        run.watch.stop.set()
        run.future.exception(30)


def _serving(server):
    server.start()
    yield server
    server.kill()


@pytest.fixture
def plc():
    yield from _serving(Plc())


@pytest.fixture
def camera(request):
    kind = getattr(request, "param", "mjpeg")
    if kind == "rtsp" and not _has_gstreamer():
        pytest.skip("GStreamer's RTSP server is not installed")
    yield from _serving(RtspCamera() if kind == "rtsp" else Camera(kind))


def _has_gstreamer():
    command = [RtspCamera.PYTHON, "-I", "-c", "import gi; gi.require_version('GstRtspServer', '1.0')"]
    return os.path.exists(command[0]) and not subprocess.run(command, capture_output=True).returncode


@pytest.fixture
def relay():
    relays = []

    def relay(port, **options):
        relays.append(Relay(port, **options))
        relays[-1].start()
        return relays[-1]

    yield relay
    for each in relays:
        each.kill()


@pytest.fixture
def broker(tmp_path):
    program = shutil.which("mosquitto", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    if not program:
        pytest.skip("mosquitto is not installed")
    yield from _serving(Mosquitto(program, tmp_path))
