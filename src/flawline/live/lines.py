"""JSON lines, written on a thread of their own so that a slow reader cannot stall inspection."""

import json
from collections import deque
from typing import TextIO

from flawline.live.panel import LINES, Message, Panel
from flawline.live.worker import BACKLOG, FAREWELL, Worker


class JsonLines:
    def __init__(self, stream: TextIO, panel: Panel) -> None:
        self._stream = stream
        self._messages: deque[Message] = deque(maxlen=BACKLOG)
        self._dropped = self._reported = 0
        self._fault: str | None = None
        self._worker = Worker(self._drain)
        panel.listeners.append(self._hear)
        panel.outputs[LINES] = self._worker.fault
        self._worker.start()

    def close(self, *, patient: bool) -> None:
        self._worker.finish(None if patient else FAREWELL)

    def _hear(self, message: Message) -> None:
        self._dropped += len(self._messages) == BACKLOG
        self._messages.append(message)
        self._worker.wake.set()

    def _drain(self) -> str | None:
        while self._messages:
            if missed := self._dropped - self._reported:
                self._write({"type": "dropped", "lines": missed})
                self._reported += missed
            self._write(self._messages.popleft())
            self._worker.progress()
        return self._fault

    def _write(self, message: Message) -> None:
        try:
            self._stream.write(json.dumps(message) + "\n")
            self._stream.flush()
            self._fault = None
        except OSError as error:  # a closed pipe is no reason to leave the belt unwatched
            self._fault = str(error.strerror)
