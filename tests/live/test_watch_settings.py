import pytest

from flawline import FlawlineError
from flawline.live.settings import public, read_settings

STREAM = "rtsp://127.0.0.1/belt"


def read(tmp_path, text, sources=(STREAM,), **options):
    (tmp_path / "watch.yaml").write_text(text)
    return read_settings(tmp_path / "watch.yaml", sources, **options)


def test_the_defaults_write_to_no_plc_and_serve_on_loopback(tmp_path):
    settings = read_settings(None, [STREAM, STREAM, str(tmp_path), "usb:0"])
    assert (settings.modbus, settings.mqtt, settings.page.host) == (None, None, "127.0.0.1")
    assert [camera.n_of_m for camera in settings.cameras] == [(2, 3), (2, 3), (1, 1), (2, 3)]
    assert len({camera.name for camera in settings.cameras}) == 4


def test_options_win_over_the_file_and_leave_the_rest(tmp_path):
    text = f"cameras: [{{source: '{STREAM}', scale: 2, confirm: [3, 5]}}]\npage: {{port: 9000}}"
    settings = read(
        tmp_path, text, camera={"scale": 0.5, "confirm": None}, page={"enabled": False, "port": None}
    )
    assert [(camera.scale, camera.n_of_m) for camera in settings.cameras] == [(0.5, (3, 5)), (0.5, (2, 3))]
    assert (settings.page.enabled, settings.page.port) == (False, 9000)


def test_paths_in_a_file_start_from_its_folder_and_those_in_options_do_not(tmp_path, monkeypatch):
    for name in ("scan", "elsewhere/scan", "elsewhere/other"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "elsewhere")
    settings = read(
        tmp_path, "cameras: [{source: scan}]\nmqtt: {url: 'mqtts://b', ca_file: ca.pem}", ["other"]
    )
    assert [(camera.source, camera.kind) for camera in settings.cameras] == [
        (str(tmp_path / "scan"), "folder"),
        ("other", "folder"),
    ]
    assert (settings.events, settings.mqtt.ca_file) == (tmp_path / "flawline-events", tmp_path / "ca.pem")
    assert read(tmp_path, "events: a", events="b").events.resolve() == tmp_path / "elsewhere" / "b"
    with pytest.raises(FlawlineError, match="start from that file's folder"):
        read(tmp_path, "cameras: [{source: other}]")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("alarm: {}", "alarm: unknown key"),
        ("- a", "must hold keys"),
        ("cameras: belt.mp4", "cameras: .*list"),
        ("cameras: [{source: gone.mp4}]", "gone.mp4 is no file"),
        ("cameras: [{source: a, roi: [9, 0, 5, 5]}]", "left, top, right, bottom"),
        ("cameras: [{source: a, confirm: [3, 2]}]", "N cannot exceed M"),
        ("cameras: [{source: .}]", "event log would lie inside"),
        ("alarms: {tear: {stop: 80}}", "alarms.tear.stop"),
        ("modbus: {host: 127.0.0.1}", "name at least one"),
        ("modbus: {host: 127.0.0.1, stop_coil: 1, fault_coil: 1}", "of its own"),
        ("page: {host: 0.0.0.0}", "needs a token"),
        ("page: {host: ''}", "needs a token"),
        ("page: {host: 0.0.0.0, token: hunter2}", "at least 16"),
        ("mqtt: {url: 'mqtt://me:hunter2/x@127.0.0.1'}", "url is mqtt://"),
        ("mqtt: {url: 'mqtt://127.0.0.1', ca_file: ca.pem}", "starts with mqtts"),
        ("mqtt: {url: mqtt://me:hunter2@127.0.0.1: [}", "not valid YAML at line 1"),
        ("cameras: [{source: 'me:hunter2@127.0.0.1/belt'}]", "is no file"),
    ],
)
def test_a_mistake_is_named_and_no_login_with_it(tmp_path, text, message):
    with pytest.raises(FlawlineError, match=message) as caught:
        read(tmp_path, text)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("secret", ["S3", "S3@S3", "S3/S3", "S3?S3", "S3#S3", "S3:S3", "S3@S3/S3", "S3 S3"])
@pytest.mark.parametrize(
    "url", ["rtsp://u:{}@cam:554/a", "http://cam/a?pw={}", "rtsp://cam/pw={}", "rtsp:/u:{}@cam"]
)
def test_a_public_address_holds_no_login(url, secret):
    assert "S3" not in public(url.format(secret))
