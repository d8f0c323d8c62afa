"""Events and the retained state, over MQTT."""

import hashlib
import json
import os
import socket
import ssl
import time
from collections import deque
from pathlib import Path
from urllib.parse import urlsplit

from flawline.live.mqtt_connection import PROTOCOLS, Endpoint, MqttConnection, UnsupportedProtocolError
from flawline.live.panel import MQTT, Message, Panel
from flawline.live.settings import Mqtt
from flawline.live.shared_state import SharedState
from flawline.live.worker import BACKLOG, FAREWELL, TICK, Worker
from flawline.support.errors import FlawlineError

RESEND = 5.0  # seconds between repeats of the state, which mend a retained one that something overwrote
RETRY_SECONDS = 1.0  # after a failed connection or a refused event


def client_id(topic: str, log: Path) -> str:
    """The same after a restart, so the broker drops the old session and its will; another for each line."""
    line = os.fsencode(f"{socket.gethostname()}\n{topic}\n{log.resolve()}")
    return "flawline" + hashlib.sha256(line).hexdigest()[:15]  # every broker takes 23 letters and digits


class Broker:
    """An event waits until the broker accepts it. The state is retained, and sent afresh on each connection."""

    def __init__(self, settings: Mqtt, panel: Panel, log: Path, *, carries_stops: bool = False) -> None:
        self._topic, self._panel, self._carries_stops = settings.topic, panel, carries_stops
        line = settings.client_id or client_id(settings.topic, log)
        self._endpoint = Endpoint(urlsplit(settings.url), line, _create_tls_context(settings))
        self._shared_state = SharedState(line)
        self._states: deque[Message] = deque(maxlen=BACKLOG)
        self._events: deque[Message] = deque(maxlen=BACKLOG)
        self._frames: deque[Message] = deque(maxlen=BACKLOG)
        self._unconfirmed_event: Message | None = None
        self._connection: MqttConnection | None = None
        self._protocols = list(PROTOCOLS)
        self._subscribe_failed = False
        self._will_stopped_lines: list[str] = []
        self._faults: dict[str, str] = {}  # by subtopic, or "connection"
        self._resend_at = self._retry_at = 0.0
        self._worker = Worker(self._drain)
        panel.listeners.append(self._hear)
        panel.outputs[MQTT] = self._worker.fault
        panel.outputs["MQTT topic"] = self._shared_state.get_warning
        self._worker.start()

    def close(self) -> None:
        self._worker.finish()
        deadline = time.monotonic() + FAREWELL
        while self._faults and time.monotonic() < deadline:
            time.sleep(TICK)
            self._worker.once()
        self._disconnect(discard_will=True)
        fault = self._faults.get("connection") or self._faults.get("state")
        if fault and self._carries_stops and self._panel.stops:
            raise FlawlineError(f"The MQTT broker did not get the last state: {fault}. A stop is pending")

    def _hear(self, message: Message) -> None:
        {"state": self._states, "frame": self._frames}.get(message["type"], self._events).append(message)
        self._worker.wake.set()

    def _drain(self) -> str | None:
        try:
            if not self._connection and time.monotonic() >= self._retry_at:
                self._connect()
            if self._connection:
                self._publish_queues(self._connection)
                # A will is fixed on connecting, and an outdated one would undo a stop if this process died.
                if self._will_stopped_lines != self._list_stopped_lines():
                    self._disconnect(discard_will=True)
                    self._publish_queues(self._connect())
                self._faults.pop("connection", None)
        except OSError as error:
            self._disconnect(discard_will=False)
            reason = getattr(error, "verify_message", None) or error.strerror or error
            self._faults["connection"] = f"no connection to the broker: {reason}"
            self._retry_at = time.monotonic() + RETRY_SECONDS
            self._frames.clear()
        return self._faults.get("connection") or next(iter(self._faults.values()), None)

    def _connect(self) -> MqttConnection:
        is_stopped = bool(self._panel.stops)
        will = self._shared_state.merge(
            {"type": "state", "time": None, "stop": is_stopped, "buzzer": is_stopped}
        )
        will |= {"state": "offline", "fault": True, "failing_outputs": {}}
        self._will_stopped_lines = will["stopped_lines"]
        for protocol in self._protocols:
            try:
                connection = MqttConnection(
                    self._endpoint, protocol, f"{self._topic}/state", json.dumps(will)
                )
                break
            except UnsupportedProtocolError:
                if protocol == self._protocols[-1]:
                    raise
        # A broker that is shutting down also closes connections, which must not cause a downgrade.
        self._protocols = self._protocols[: self._protocols.index(protocol) + 1]
        self._connection, self._resend_at, self._retry_at = connection, 0, 0
        self._states.clear()  # They are outdated.
        # Some brokers disconnect a client that may not subscribe, so the next attempt then only publishes.
        self._subscribe_failed = not self._subscribe_failed
        if self._subscribe_failed:
            connection.subscribe(f"{self._topic}/state")
            self._subscribe_failed = False
        return connection

    def _disconnect(self, *, discard_will: bool) -> None:
        if self._connection:
            self._connection.close(discard_will=discard_will)
            self._connection = None

    def _list_stopped_lines(self) -> list[str]:
        return self._shared_state.list_stopped_lines(bool(self._panel.stops))

    def _publish_queues(self, connection: MqttConnection) -> None:
        """States go first, so that a stop never waits behind a backlog."""
        self._publish_states(connection)
        while (self._unconfirmed_event or self._events) and time.monotonic() >= self._retry_at:
            self._unconfirmed_event = self._unconfirmed_event or self._events.popleft()
            if self._publish(connection, "events", self._unconfirmed_event):
                self._unconfirmed_event = None
            else:
                self._retry_at = time.monotonic() + RETRY_SECONDS
            self._publish_states(connection)
        for _ in range(len(self._frames)):
            connection.publish_unconfirmed(f"{self._topic}/frames", self._serialise(self._frames.popleft()))

    def _publish_states(self, connection: MqttConnection) -> None:
        messages = connection.receive()
        for message in messages:
            self._shared_state.update(message.payload, is_retained=message.retain)
        is_overwritten = messages and self._shared_state.retained_stopped_lines != self._list_stopped_lines()
        if not self._states and (is_overwritten or time.monotonic() >= self._resend_at):
            self._panel.send_state(self._states.append)
        while self._states:
            self._resend_at = time.monotonic() + RESEND
            self._publish(connection, "state", self._shared_state.merge(self._states.popleft()))

    def _publish(self, connection: MqttConnection, subtopic: str, message: Message) -> bool:
        """Returns whether the broker accepted the message."""
        topic = f"{self._topic}/{subtopic}"
        if refusal := connection.publish(topic, self._serialise(message), retain=subtopic == "state"):
            self._faults[subtopic] = f"the broker refuses {topic}: {refusal}"
        else:
            self._faults.pop(subtopic, None)
        self._worker.progress()
        return not refusal

    def _serialise(self, message: Message) -> str:
        return json.dumps(message | {"line": self._endpoint.client_id})


def _create_tls_context(settings: Mqtt) -> ssl.SSLContext | None:
    if urlsplit(settings.url).scheme != "mqtts":
        return None
    try:
        return ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise FlawlineError(
            f"Cannot read PEM certificates from {settings.ca_file}: {error.strerror}"
        ) from error
