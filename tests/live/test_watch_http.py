"""Cameras that answer each HTTP request with one JPEG, and cameras behind a proxy setting."""

import io
import itertools
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image
from watch_scene import ScriptedModel, belt, torn, until

from flawline.live.frames import Frame
from flawline.live.settings import Camera
from flawline.live.sources import live
from flawline.live.video import DAMAGED


def encode_jpeg(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "jpeg", quality=95)
    return buffer.getvalue()


class SnapshotHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        body = next(self.server.bodies)
        self.send_response(200)
        if "no-length" not in self.path:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def snapshot_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), SnapshotHandler) as server:
        server.url, server.request_count = f"http://127.0.0.1:{server.server_port}", 0
        server.bodies = iter(lambda: encode_jpeg(belt()), None)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def read_items(url, count, **camera):
    source = live(Camera(source=url, **camera), ScriptedModel().spec.geometry, threading.Event())
    with closing(source):
        return list(itertools.islice(source, count))


@pytest.mark.parametrize("path", ["/snapshot.jpg", "/snapshot.cgi?channel=1", "/no-length.jpg", "/no-length"])
def test_a_snapshot_url_gives_each_image_once_without_a_fault(snapshot_server, monkeypatch, path):
    monkeypatch.setattr("flawline.live.sources.RETRY", None)  # The pause of a reconnect would never end.
    images = [encode_jpeg(belt(level=level)) for level in (40, 60, 80, 100)]
    snapshot_server.bodies = iter(images[index] for index in (0, 0, 0, 1, 0, 1, 2, 2, 3))
    frames = read_items(snapshot_server.url + path, 4)
    assert [round(frame.image.mean() / 20) for frame in frames] == [2, 3, 4, 5]


def test_a_truncated_snapshot_is_unreadable(snapshot_server):
    snapshot_server.bodies = iter([encode_jpeg(belt())[:9000], encode_jpeg(belt())])
    first, second = read_items(snapshot_server.url + "/snapshot", 2)
    assert first == DAMAGED and isinstance(second, Frame)


def test_a_tear_in_snapshots_stops_the_belt(start, snapshot_server):
    snapshot_server.bodies = iter(lambda: encode_jpeg(torn()), None)
    run = start({"source": snapshot_server.url + "/snapshot.jpg", "lost_seconds": 60})
    until(lambda: run.panel.stops)
    assert "lost" not in run.stop().labels("fault")


def test_one_image_served_for_ever_is_one_frame_and_then_a_fault(start, snapshot_server):
    snapshot_server.bodies = itertools.repeat(encode_jpeg(belt()))
    run = start({"source": snapshot_server.url + "/snapshot.jpg", "lost_seconds": 0.5})
    until(lambda: snapshot_server.request_count > 5 and run.inspected() and run.state() == "fault")
    assert run.inspected() == 1 and "lost" in run.panel.status()["cameras"][0]["conditions"]


@pytest.mark.parametrize("is_rtsp_tunnel", [False, True])
def test_the_proxy_of_the_environment_never_gets_a_request(
    snapshot_server, camera, monkeypatch, is_rtsp_tunnel
):
    monkeypatch.setenv("http_proxy", snapshot_server.url)
    monkeypatch.delenv("no_proxy", raising=False)
    url = f"{'rtsp' if is_rtsp_tunnel else 'http'}://admin:hunter2@127.0.0.1:{camera.port}/live"
    read_items(url, 1, options={"rtsp_transport": "http"}, lost_seconds=0.5)
    until(lambda: camera.requests or snapshot_server.request_count)
    assert snapshot_server.request_count == 0
