"""Which files of the watched folders are inspected, so that a restart repeats none and skips none.

Each file is noted by itself: names and time stamps do not tell in which order files arrived.
"""

import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from flawline.live.frames import Done
from flawline.support.errors import FlawlineError

Note = tuple[str, str, Done | None]  # folder, file, and None for a file that has gone
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;  -- a note lost in a power cut only has a file inspected again
CREATE TABLE IF NOT EXISTS files (
    folder BLOB, file BLOB, size INTEGER, written INTEGER, pages INTEGER, PRIMARY KEY (folder, file)
) WITHOUT ROWID;
"""


class Progress:
    """Names are kept as bytes, because a file's name need not be valid text."""

    def __init__(self, log: Path) -> None:
        self._path = log / "progress.sqlite"
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None  # opened when a folder first needs it

    def close(self) -> None:
        if self._db:
            self._db.close()

    def read(self, folder: str) -> dict[str, Done]:
        with self._transaction() as db:
            rows = db.execute(
                "SELECT file, size, written, pages FROM files WHERE folder = ?", [os.fsencode(folder)]
            )
            return {os.fsdecode(file): Done(*done) for file, *done in rows}

    def write(self, notes: Iterable[Note]) -> None:
        with self._transaction() as db:
            for folder, file, done in notes:
                key = os.fsencode(folder), os.fsencode(file)
                if done:
                    db.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", (*key, *done))
                else:
                    db.execute("DELETE FROM files WHERE folder = ? AND file = ?", key)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if not self._db:
                    db = sqlite3.connect(self._path, check_same_thread=False)
                    db.executescript(_SCHEMA)
                    self._db = db
                with self._db:
                    yield self._db
        except sqlite3.Error as error:
            raise FlawlineError(f"Cannot use {self._path}: {error}") from error
