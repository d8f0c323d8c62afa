"""What a source gives, and its hand-over to the inspection."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np


class Done(NamedTuple):
    """How much of one version of a file is inspected."""

    size: int
    written: int  # nanoseconds, by the file system's clock
    pages: int | None = None  # None for all of them


@dataclass(frozen=True)
class Frame:
    image: np.ndarray = field(repr=False)  # uint8 [h, w] or [h, w, 3]
    index: int
    seconds: float | None  # into the recording, or since the first attempt to connect
    arrived: float = field(default_factory=time.monotonic)
    file: str = ""
    done: Done | None = None  # of the file, once this frame is inspected
    key: bool = False  # a video's key frame, encoded without the frames around it
    tainted: bool = False  # decoded from a damaged frame, so parts of it may be stale or smeared
    skipped: int = 0  # frames dropped just before this one

    def place(self) -> dict[str, Any]:
        """Where to find the frame again."""
        seconds = None if self.seconds is None else round(self.seconds, 3)
        return {"frame": self.index, "seconds": seconds, "file": self.file}


class Trouble(NamedTuple):
    """Stands in for frames that did not come."""

    name: str
    note: str


class SkippedFrames(NamedTuple):
    """Frames that were gone before the source could read them."""

    frame_count: int
    note: str


Source = Generator[Frame | Trouble | SkippedFrames, None, None]
MAX_WAITING_ITEMS = 1000  # bounds the Troubles that queue up while the inspection hangs


class Feed:
    """Reads a source on a thread of its own, one frame ahead of the inspection.

    With `skip`, a newer frame takes the place of a waiting one, which bounds the delay.
    """

    def __init__(self, source: Source, stop: threading.Event, *, skip: bool) -> None:
        self._source, self._stop, self._skip = source, stop, skip
        self._turn = threading.Condition()
        self._waiting: list[Frame | Trouble | Exception | None] = []  # None ends the source
        self._pending_skipped_count = 0  # skipped frames that no later frame has reported yet

    def __iter__(self) -> Iterator[Frame | Trouble]:
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        while item := self._take():
            if isinstance(item, Exception):
                raise item
            yield item
        reader.join(0.5)

    def count_unreported_skips(self) -> int:
        """Skipped frames that no delivered frame has in its `skipped`. For when the iteration has ended."""
        with self._turn:
            waiting_count = sum(item.skipped for item in self._waiting if isinstance(item, Frame))
            return self._pending_skipped_count + waiting_count

    def _read(self) -> None:
        try:
            with closing(self._source):
                for item in self._source:
                    if isinstance(item, SkippedFrames):
                        self._pending_skipped_count += item.frame_count
                        # A fault at once, since no frame may follow. Waiting here would make the source lose more.
                        self._put(Trouble("behind", item.note), block=False)
                    else:
                        self._put(item)
                    if self._stop.is_set():
                        break
            self._put(None)
        except Exception as error:
            self._put(error)

    def _put(self, item: Frame | Trouble | Exception | None, *, block: bool = True) -> None:
        with self._turn:
            while block and self._waiting and not self._skip and not self._stop.is_set():
                self._turn.wait(0.1)
            if isinstance(item, Frame):
                older = [old for old in self._waiting if isinstance(old, Frame)]
                skipped_count = self._pending_skipped_count + sum(old.skipped + 1 for old in older)
                item, self._pending_skipped_count = replace(item, skipped=item.skipped + skipped_count), 0
                self._waiting = [old for old in self._waiting if not isinstance(old, Frame)]
            if not isinstance(item, Trouble) or len(self._waiting) < MAX_WAITING_ITEMS:
                self._waiting.append(item)
            self._turn.notify()

    def _take(self) -> Frame | Trouble | Exception | None:
        with self._turn:
            while not self._waiting and not self._stop.is_set():
                self._turn.wait(0.1)
            self._turn.notify()
            return None if self._stop.is_set() else self._waiting.pop(0)
