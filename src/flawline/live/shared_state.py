"""Merges the stops of all lines that publish to one retained MQTT state topic."""

import json
import math
import time

from flawline.live.panel import Message
from flawline.support.errors import some

PRESENCE_TIMEOUT_SECONDS = 15.0  # A running line repeats its state more often than this.


class SharedState:
    """Each state lists `stopped_lines`. A line adds and removes only itself, and repeats the others."""

    def __init__(self, line: str) -> None:
        self._line = line
        self._other_stopped_lines: frozenset[str] = frozenset()
        self._other_line_time = -math.inf  # when another running line last published
        self.retained_stopped_lines: list[str] = []  # as the broker last delivered them

    def merge(self, state: Message) -> Message:
        """This line's `state`, as it is published."""
        stopped_lines = self.list_stopped_lines(state["stop"])
        other_stops = {"state": "stop", "stop": True, "buzzer": True} if self._other_stopped_lines else {}
        return state | other_stops | {"line": self._line, "stopped_lines": stopped_lines}

    def list_stopped_lines(self, is_stopped: bool) -> list[str]:
        return sorted(self._other_stopped_lines | ({self._line} if is_stopped else set()))

    def update(self, payload: bytes, *, is_retained: bool) -> None:
        """Takes a message of the state topic. `is_retained` is true for the first of a subscription."""
        if not payload:  # The retained message was deleted, which is how a removed line's stop is released.
            self._other_stopped_lines, self.retained_stopped_lines = frozenset(), []
            return
        try:
            state = json.loads(payload)
            author, stopped_lines = str(state["line"]), set(map(str, state["stopped_lines"]))
        except (ValueError, KeyError, TypeError, RecursionError):  # It is from another program.
            self.retained_stopped_lines = []
            return
        self.retained_stopped_lines = sorted(stopped_lines)
        if is_retained:
            self._other_stopped_lines = frozenset(stopped_lines - {self._line})
        elif author != self._line:
            self._other_stopped_lines = (self._other_stopped_lines - {author} | stopped_lines) - {self._line}
            self._other_line_time = time.monotonic()

    def get_warning(self) -> str | None:
        if stopped_lines := self._other_stopped_lines:
            return f"the topic holds the stop of another line: {some(sorted(stopped_lines), 3)}"
        if time.monotonic() - self._other_line_time < PRESENCE_TIMEOUT_SECONDS:
            return "another line publishes to the same topic: give each line its own mqtt.topic"
        return None
