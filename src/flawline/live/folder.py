"""Frames from a folder that a camera's software writes into."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from flawline.live.frames import Done, Frame, SkippedFrames, Source, Trouble
from flawline.live.missed_files import FileStamp, MissedFileDetector, read_stamp
from flawline.live.settings import Camera
from flawline.runtime.decode import Page
from flawline.runtime.files import is_image, is_unread_picture, unread_notes, walk
from flawline.support.errors import FlawlineError

POLL = 0.03
PATIENCE = 2.0  # seconds that an incomplete file may rest before it counts as damaged


_Resting = dict[str, tuple[FileStamp, float]]  # files, with the time of their last change


def natural(name: str) -> list[str]:
    """A sort key that puts 9.png before 10.png."""
    return [part.zfill(40) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


class Folder:
    """Each image once, in the order of names, when it has stopped changing and decodes in full."""

    def __init__(
        self, camera: Camera, read: Callable[[Path], list[Page]], stop: threading.Event, *, once: bool
    ) -> None:
        self._camera, self._read, self._stop, self._once = camera, read, stop, once
        self._root = Path(camera.source).resolve()
        self._done: dict[str, FileStamp] = {}
        self._begun: dict[tuple[str, FileStamp], int] = {}  # the pages that an earlier run got through
        self._waiting: _Resting = {}
        self._others: _Resting = {}  # files with no image's extension, until they are judged
        self._judged: set[Path] = set()
        self._index = 0
        self._missed_files = MissedFileDetector(self._list)
        self.forget: Callable[[str], None] = lambda name: None  # hears of each inspected file that is deleted

    def resume(self, earlier: Mapping[str, Done]) -> int:
        """Pass over what earlier runs inspected, unless it has changed; return how many files that is."""
        files = self._list()
        for name in earlier.keys() - files.keys():
            self.forget(name)
        for name, stamp in files.items():
            if (done := earlier.get(name)) and (done.size, done.written) == (stamp.size, stamp.written):
                if done.pages is None:
                    self._done[name] = stamp
                else:
                    self._begun[name, stamp] = done.pages
        return len(self._done)

    def up_to(self, last: str, written: int) -> dict[str, Done]:
        """What a bookmark of log format 1 stands for: the files up to one name, unless written later."""
        files = {
            name: Done(stamp.size, stamp.written)
            for name, stamp in self._list().items()
            if stamp.written <= written and natural(name) <= natural(last)
        }
        if Path(last).suffix.lower() in (".tif", ".tiff"):  # it was noted at its first page already
            files.pop(last, None)
        return files

    def frames(self) -> Source:
        while not self._stop.is_set():
            start = time.monotonic()
            try:
                yield from self._scan()
            except FlawlineError as error:  # a network share may come back
                if self._once:
                    raise
                yield Trouble("lost", str(error))
            pause = max(POLL, 4 * (time.monotonic() - start))  # listing a huge folder must not take the CPU
            yield from self._ready(start)
            if self._once and not self._waiting:
                break
            self._stop.wait(pause)
        if self._once and not (self._done or self._index) and not self._stop.is_set():
            raise FlawlineError(f"{self._root} holds no images")

    def _files(self) -> list[Path]:
        return list(walk(self._root)) if self._camera.kind == "folder" else [self._root]

    def _list(self) -> dict[str, FileStamp]:
        return _stamps(filter(is_image, self._files()))

    def _unread(self, others: set[Path]) -> list[Path]:
        """The pictures among these files that are not read, each once. A draft has time to be renamed."""
        now = time.monotonic()
        self._judged &= others
        stamps = _stamps(others - self._judged)
        self._others = _rested(self._others, stamps, now)
        ripe = {
            Path(name) for name, (_, since) in self._others.items() if self._once or now - since > PATIENCE
        }
        self._judged |= ripe
        return sorted(filter(is_unread_picture, ripe))

    def _scan(self) -> list[SkippedFrames | Trouble]:
        """Bring the waiting list up to date, and report the files that go uninspected."""
        listed = self._files()
        files, now = _stamps(filter(is_image, listed)), time.monotonic()
        skipped = self._missed_files.find_missed(files, self._done)
        for name in self._done.keys() - files.keys():
            self.forget(name)
        self._done = {name: stamp for name, stamp in self._done.items() if files.get(name) == stamp}
        before = self._waiting
        self._waiting = _rested(before, {name: files[name] for name in files.keys() - self._done.keys()}, now)
        notes = unread_notes(self._unread({file for file in listed if not is_image(file)}))
        return [*([skipped] if skipped else []), *(Trouble("unreadable", note) for note in notes)]

    def _ready(self, scanned: float) -> Source:
        for name in sorted(self._waiting, key=natural):
            stamp, since = self._waiting[name]
            if scanned - since < self._camera.settle_seconds:
                return  # later files wait too, which keeps the order
            pages, fault = self._attempt(name)
            current_stamp = read_stamp(name)
            # A file that was deleted after it had been read is still inspected. The next scan accounts for others.
            if current_stamp != stamp and (current_stamp or fault):
                return
            if fault and scanned - since < PATIENCE:
                return
            self._done[name] = self._waiting.pop(name)[0]
            if fault:
                yield Trouble("unreadable", fault)
            begun = self._begun.pop((name, stamp), 0)
            for count, page in enumerate(pages[begun:], begun + 1):
                seconds = self._index / self._camera.fps if self._camera.fps else None
                arrived = since + self._camera.settle_seconds
                done = Done(stamp.size, stamp.written, pages=count if count < len(pages) else None)
                yield Frame(np.asarray(page.image), self._index, seconds, arrived, name, done)
                self._index += 1

    def _attempt(self, name: str) -> tuple[list[Page], str]:
        try:
            return self._read(Path(name)), ""
        except FlawlineError as error:
            return [], str(error)


def _rested(before: _Resting, stamps: Mapping[str, FileStamp], now: float) -> _Resting:
    """Each file's stamp, and since when it has had it."""
    resting = {}
    for name, stamp in stamps.items():
        old_stamp, since = before.get(name, (None, now))
        resting[name] = stamp, since if stamp == old_stamp else now
    return resting


def _stamps(files: Iterable[Path]) -> dict[str, FileStamp]:
    return {str(file): stamp for file in files if (stamp := read_stamp(file))}
