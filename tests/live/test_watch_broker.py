"""MQTT, with a real broker."""

import re
import subprocess

import pytest
from projects import free_port
from watch_scene import torn, until, write_video

from flawline import FlawlineError
from flawline.live.broker import client_id
from flawline.live.shared_state import SharedState


def state(broker):
    return (broker.messages("state") or [{}])[-1]


def at(port):
    return {"url": f"mqtt://127.0.0.1:{port}"}


def test_events_wait_for_a_broker_that_is_away_and_that_is_a_fault(start, camera, broker):
    run = start(camera.url, mqtt=at(broker.port))
    until(lambda: state(broker).get("state") == "ok")
    broker.kill()
    until(lambda: "MQTT" in run.panel.status()["failing_outputs"])
    assert run.state() == "fault"
    camera.picture = torn
    until(lambda: run.panel.stops)
    broker.start()
    until(lambda: state(broker)["state"] == "stop" and broker.messages("events"))
    run.stop()
    until(lambda: broker.messages("events")[-1]["type"] == "summary" and state(broker)["fault"])
    assert [message["type"] for message in broker.messages("events")].count("defect") == 1


def test_beside_a_plc_a_missing_broker_warns_and_leaves_the_heartbeat(start, camera, plc):
    run = start(camera.url, mqtt=at(free_port()), modbus=plc.settings)
    until(lambda: run.state() == "warn" and "refused" in run.panel.status()["failing_outputs"]["MQTT"])
    assert plc.beats()


def test_the_will_of_a_half_open_link_does_not_outlast_the_new_one(start, camera, broker, relay, monkeypatch):
    monkeypatch.setattr("flawline.live.broker.RESEND", 999)
    link = relay(broker.port)
    run = start(camera.url, mqtt=at(link.port))
    until(lambda: state(broker).get("state") == "ok")
    camera.picture = torn
    until(lambda: link.connections == 2)  # The first connection is closed anyway, for the new will.
    until(lambda: state(broker).get("stop") and not state(broker)["fault"])
    link.half_open()
    until(lambda: "output" in run.labels("cleared") and not state(broker)["fault"])
    link.end_orphans()
    before = run.inspected()
    until(lambda: run.inspected() > before + 10)
    assert state(broker)["state"] == "stop"


def test_a_retained_state_that_was_overwritten_is_mended(start, camera, broker, monkeypatch):
    monkeypatch.setattr("flawline.live.broker.RESEND", 0.2)
    start(camera.url, mqtt=at(broker.port))
    until(lambda: state(broker).get("state") == "ok")
    broker.publish("flawline/state", '{"state": "stale"}')
    until(lambda: {"state": "stale"} in broker.messages("state") and state(broker)["state"] == "ok")


@pytest.mark.parametrize("stop", [False, True])
def test_the_will_has_the_keys_of_a_state_and_keeps_the_stop(start, camera, broker, relay, stop):
    link = relay(broker.port)
    run = start(camera.url, mqtt=at(link.port))
    usual = until(lambda: state(broker).get("state") == "ok" and state(broker))
    if stop:
        camera.picture = torn
        until(lambda: link.connections == 2)  # for the new will
        count = len(broker.messages("state"))
        until(lambda: len(broker.messages("state")) > count)
    link.half_open()
    link.cut = True
    link.end_orphans()
    will = until(lambda: state(broker)["state"] == "offline" and state(broker))
    assert will.keys() == usual.keys() and (will["stop"], will["fault"]) == (stop, True)
    assert bool(run.panel.stops) == stop


def test_the_client_id_is_the_same_after_a_restart_and_another_for_each_line(tmp_path):
    ids = [
        client_id("belt", tmp_path),
        client_id("belt", tmp_path / "a" / ".."),
        client_id("belt", tmp_path / "b"),
    ]
    assert ids[0] == ids[1] != ids[2] and len(ids[0]) <= 23 and ids[0].isalnum()


def test_a_plants_own_certificate_authority(start, camera, broker, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "ca.pem", free_port()
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=plant"
    )
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    broker.kill()
    with broker.configuration.open("a") as configuration:
        configuration.write(f"listener {port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}\n")
    broker.start()
    mqtt = {"url": f"mqtts://127.0.0.1:{port}"}
    run = start(camera.url, mqtt=mqtt)
    until(lambda: "signed certificate" in run.panel.status()["failing_outputs"].get("MQTT", ""))
    assert not run.stop().summary[0]["alarms"] and not broker.messages("state")
    with pytest.raises(FlawlineError, match=r"Cannot read PEM certificates from .*key\.pem"):
        start(camera.url, mqtt=mqtt | {"ca_file": "key.pem"}).finish()
    start(camera.url, mqtt=mqtt | {"ca_file": "ca.pem"})
    until(lambda: state(broker).get("state") == "ok")


def get_failing_outputs(run):
    return run.panel.status()["failing_outputs"]


@pytest.mark.parametrize(
    ("rules", "refused_topic"),
    [("topic read #", "flawline/"), ("topic readwrite flawline/state", "flawline/events")],
)
def test_a_refused_publish_is_a_fault_and_its_event_is_kept(start, camera, broker, rules, refused_topic):
    broker.set_acl(rules)
    camera.picture = torn
    run = start(camera.url, mqtt={"url": f"mqtt://line@127.0.0.1:{broker.port}"})
    until(lambda: run.panel.stops and f"refuses {refused_topic}" in get_failing_outputs(run).get("MQTT", ""))
    assert run.panel.signals().fault and not broker.messages("events")
    broker.set_acl("topic write #")
    until(lambda: any(event["type"] == "defect" for event in broker.messages("events")))
    until(lambda: not get_failing_outputs(run) and state(broker)["stop"])


def test_a_stop_that_the_broker_refused_is_an_error_at_the_end(start, broker, tmp_path, monkeypatch):
    monkeypatch.setattr("flawline.live.broker.FAREWELL", 0)
    broker.set_acl("topic read #")
    video = write_video(tmp_path / "torn.mkv", [torn(), torn()])
    with pytest.raises(FlawlineError, match=r"Not authorized\. A stop is pending"):
        start(video, mqtt={"url": f"mqtt://line@127.0.0.1:{broker.port}"}).finish()


@pytest.mark.parametrize(
    ("rejected_packet", "reply"),
    [(rb"\x10..?\x00\x04MQTT\x05", b"\x20\2\0\1"), (rb"\x10..?\x00\x04MQTT\x05", b""), (rb"\x82", b"")],
    ids=["refuses MQTT 5", "disconnects on MQTT 5", "disconnects on SUBSCRIBE"],
)
def test_a_limited_broker_gets_states_and_events(start, camera, broker, relay, rejected_packet, reply):
    link = relay(broker.port)
    link.intercept = lambda data: reply if re.match(rejected_packet, data, re.S) else None
    camera.picture = torn
    run = start(camera.url, mqtt=at(link.port))
    until(lambda: state(broker).get("stop") and not state(broker)["fault"] and not get_failing_outputs(run))
    until(lambda: any(event["type"] == "defect" for event in broker.messages("events")))


def test_a_line_keeps_the_stop_of_another_line_on_its_topic(start, camera, broker, tmp_path, monkeypatch):
    def start_line(name, source):
        return start(source, events=tmp_path / name, mqtt=at(broker.port) | {"client_id": name})

    monkeypatch.setattr("flawline.live.broker.RESEND", 0.1)
    start_line("north", write_video(tmp_path / "torn.mkv", [torn(), torn()])).finish()
    until(lambda: state(broker).get("stop"))
    first_index = len(broker.messages("state"))
    south = start_line("south", camera.url)
    until(lambda: sum(message["line"] == "south" for message in broker.messages("state")) > 3)
    assert all(message["stop"] for message in broker.messages("state")[first_index:])
    assert state(broker)["stopped_lines"] == ["north"] and not south.panel.stops
    assert "north" in get_failing_outputs(south)["MQTT topic"]

    north = start_line("north", camera.url)
    north.panel.acknowledge(until(lambda: north.panel.stops))
    until(lambda: state(broker)["line"] == "south" and not state(broker)["stop"])


def test_deleting_the_retained_state_releases_the_stop_of_a_removed_line():
    shared_state = SharedState("south")
    shared_state.update(b'{"line": "north", "stopped_lines": ["north"]}', is_retained=True)
    for payload in (b"text", b"[]", b'{"line": "west", "stopped_lines": []}'):
        shared_state.update(payload, is_retained=False)
        assert shared_state.merge({"stop": False})["stop"]
    shared_state.update(b"", is_retained=False)
    assert not shared_state.merge({"stop": False})["stop"]
