"""One synchronous MQTT connection. Unlike a reconnecting paho client, it never resends an outdated message."""

import ssl
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

REPLY_TIMEOUT_SECONDS = 5.0
KEEPALIVE_SECONDS = 10
# Newest first: only MQTT 5 reports a refused publish.
PROTOCOLS = (MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311, MQTTProtocolVersion.MQTTv31)


class UnsupportedProtocolError(ConnectionError):
    """The broker rejected the protocol version, or closed the connection without a CONNACK."""


class Endpoint(NamedTuple):
    url: SplitResult
    client_id: str
    tls_context: ssl.SSLContext | None


class MqttConnection:
    """For use by one thread. Every method but `close` raises OSError if the connection fails."""

    def __init__(self, endpoint: Endpoint, protocol: MQTTProtocolVersion, will_topic: str, will: str) -> None:
        url = endpoint.url
        self._replies: dict[int, Any] = {}  # reason codes by packet identifier; 0 is the CONNACK
        self._received: list[Any] = []
        self._client = client = Client(
            CallbackAPIVersion.VERSION2, endpoint.client_id, protocol=protocol, reconnect_on_failure=False
        )
        if url.username:
            client.username_pw_set(unquote(url.username), unquote(url.password or ""))
        if endpoint.tls_context:
            client.tls_set_context(endpoint.tls_context)
        client.will_set(will_topic, will, qos=1, retain=True)
        client.on_connect = lambda _client, _data, _flags, reason, _properties: self._replies.update(
            {0: reason}
        )
        client.on_publish = client.on_subscribe = self._store_reply
        client.on_message = lambda _client, _data, message: self._received.append(message)
        client.connect(
            url.hostname or "", url.port or (8883 if endpoint.tls_context else 1883), KEEPALIVE_SECONDS
        )
        try:
            self._wait_for_connack()
        except OSError:
            self.close(discard_will=False)
            raise

    def subscribe(self, topic: str) -> None:
        """Returns when the retained message of `topic`, if there is one, is ready for `receive`."""
        for _ in range(2):  # The retained message follows the first SUBACK, and so precedes the second.
            self._wait_for_reply(self._client.subscribe(topic)[1])

    def publish(self, topic: str, payload: str, *, retain: bool = False) -> str | None:
        """Publishes with QoS 1. Returns the broker's reason if it refuses."""
        reason = self._wait_for_reply(self._client.publish(topic, payload, qos=1, retain=retain).mid)
        return str(reason) if reason.is_failure else None

    def publish_unconfirmed(self, topic: str, payload: str) -> None:
        message_id = self._client.publish(topic, payload).mid
        self._run_until(lambda: not self._client.want_write())
        self._replies.pop(message_id, None)

    def receive(self) -> list[Any]:
        """The messages that have arrived since the last call. This also sends the keepalive."""
        messages: list[Any] = []
        while True:
            self._run_once(0)
            if not self._received:
                return messages
            messages += self._received
            self._received.clear()

    def close(self, *, discard_will: bool) -> None:
        if discard_will:
            self._client.disconnect()
        if sock := self._client.socket():
            sock.close()

    def _store_reply(self, client: Client, data: Any, message_id: int, reason: Any, properties: Any) -> None:
        self._replies[message_id] = reason

    def _wait_for_connack(self) -> None:
        try:
            reason = self._wait_for_reply(0)
        except ConnectionError as error:
            raise UnsupportedProtocolError(str(error)) from error
        if reason.is_failure:
            is_unsupported = reason == "Unsupported protocol version"
            raise (UnsupportedProtocolError if is_unsupported else ConnectionError)(str(reason))

    def _wait_for_reply(self, message_id: Any) -> Any:
        try:
            self._run_until(lambda: message_id in self._replies)
        except ConnectionError:
            if message_id not in self._replies:  # A refusal arrives together with the end of the connection.
                raise
        return self._replies.pop(message_id)

    def _run_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + REPLY_TIMEOUT_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"no reply in {REPLY_TIMEOUT_SECONDS:g} s")
            self._run_once(0.1)

    def _run_once(self, timeout: float) -> None:
        try:
            error_code = self._client.loop(timeout)
        except Exception as error:  # paho raises several types on a packet of another protocol version.
            raise ConnectionError("the reply is malformed") from error
        if error_code:
            raise ConnectionError("the connection was closed")
