"""Passwords and tokens come from the environment or a secrets file, and stay out of git."""

import base64

import pytest
from projects import sh
from watch_scene import until

from flawline import FlawlineError
from flawline.cli.watch import watch
from flawline.live.settings import list_secret_files, read_settings

SETTINGS = """
cameras:
  - source: rtsp://admin:${CAMERA_PASSWORD}@${CAMERA_HOST}/live?key=${CAMERA_PASSWORD}
  - source: ${CAMERA_URL}
mqtt:
  url: mqtt://line:${MQTT_PASSWORD}@127.0.0.1
page:
  token: ${PAGE_TOKEN}
"""
SECRETS = """
CAMERA_PASSWORD: 'p@ss/#'
CAMERA_HOST: 127.0.0.1:554
CAMERA_URL: http://a:b@127.0.0.1/live
MQTT_PASSWORD: 0123
PAGE_TOKEN: overridden
"""


def test_secrets_come_from_the_environment_and_then_from_the_file(tmp_path, monkeypatch):
    (tmp_path / "watch.yaml").write_text(SETTINGS)
    (tmp_path / "secrets.yaml").write_text(SECRETS)
    monkeypatch.setenv("PAGE_TOKEN", "a token/of enough length")
    settings = read_settings(tmp_path / "watch.yaml")
    assert [camera.source for camera in settings.cameras] == [
        "rtsp://admin:p%40ss%2F%23@127.0.0.1:554/live?key=p%40ss%2F%23",
        "http://a:b@127.0.0.1/live",
    ]
    assert (settings.mqtt.url, settings.page.token) == (
        "mqtt://line:0123@127.0.0.1",
        "a token/of enough length",
    )
    assert list_secret_files(tmp_path / "watch.yaml") == [tmp_path / "secrets.yaml"]


@pytest.mark.parametrize(
    ("secrets", "message"),
    [
        ("", r"MQTT_PASSWORD.*secrets\.yaml"),
        ("A: 'hunter2", r"secrets\.yaml must"),
        ("A=hunter2", r"secrets\.yaml must"),
    ],
)
def test_a_missing_or_malformed_secret_is_named_and_not_quoted(tmp_path, secrets, message):
    (tmp_path / "watch.yaml").write_text(SETTINGS)
    (tmp_path / "secrets.yaml").write_text(secrets)
    with pytest.raises(FlawlineError, match=message) as caught:
        read_settings(tmp_path / "watch.yaml")
    assert "hunter2" not in str(caught.value)


def test_a_password_with_reserved_characters_reaches_the_camera_unchanged(start, camera, monkeypatch):
    monkeypatch.setenv("CAMERA_PASSWORD", password := "p@ss/w+rd #1%")
    source = camera.url.replace("//", "//admin:${CAMERA_PASSWORD}@")
    start({"source": source, "options": {"auth_type": "basic"}})
    assert base64.b64encode(f"admin:{password}".encode()).decode() in until(lambda: camera.requests)[0]


@pytest.mark.parametrize(
    ("settings", "is_staged"),
    [
        (SETTINGS, True),
        ("cameras: [{source: 'rtsp://admin:hunter2@127.0.0.1/live'}]", False),
        ("cameras: [{source: 'http://127.0.0.1/snapshot?user=admin&pwd=hunter2'}]", False),
        ("mqtt: {url: 'mqtt://line:hunter2@127.0.0.1'}", False),
        ("page: {token: hunter2-hunter2-hunter2}", False),
    ],
    ids=["placeholders", "login", "query", "mqtt", "token"],
)
def test_git_add_stages_no_file_with_a_secret(tmp_path, settings, is_staged):
    sh("git", "init", cwd=tmp_path)
    (directory := tmp_path / "line [1]").mkdir()
    (directory / "watch.yaml").write_text(settings)
    (directory / "secrets.yaml").write_text("UNUSED: hunter2")
    with pytest.raises(FlawlineError):
        watch(tmp_path / "missing.onnx", config=directory / "watch.yaml")
    sh("git", "add", "-A", cwd=tmp_path)
    assert sh("git", "ls-files", cwd=directory).stdout.split() == ["watch.yaml"] * is_staged


def test_a_secret_that_git_already_tracks_is_reported(tmp_path, capsys):
    (tmp_path / "watch.yaml").write_text("page: {token: hunter2-hunter2-hunter2}")
    sh("git", "init", cwd=tmp_path)
    sh("git", "add", "-A", cwd=tmp_path)
    with pytest.raises(FlawlineError):
        watch(tmp_path / "missing.onnx", config=tmp_path / "watch.yaml")
    assert "git tracks" in capsys.readouterr().err
