"""The event log: one SQLite file and a folder of snapshots. Events are only added, up to a quota."""

import json
import os
import re
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from flawline.live.location import DATABASE
from flawline.live.snapshots import Snapshot, jpeg
from flawline.support import atomic
from flawline.support.errors import FlawlineError

FORMAT = 3
_APPLICATION = int.from_bytes(b"Flaw")
# Each takes a log from one format to the next, in one transaction. A new log goes through them all.
_MIGRATIONS = [
    f"""
    CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT NOT NULL, camera TEXT NOT NULL, kind TEXT NOT NULL,
        label TEXT NOT NULL, level TEXT NOT NULL, model TEXT NOT NULL, confidence REAL, x INTEGER, y INTEGER,
        "left" INTEGER, top INTEGER, "right" INTEGER, bottom INTEGER, frame INTEGER, seconds REAL,
        file TEXT, note TEXT, acknowledged TEXT, correction TEXT,
        snapshot TEXT, snapshot_x INTEGER, snapshot_y INTEGER, scale REAL
    );
    CREATE INDEX latched ON events (id) WHERE level = 'stop' AND acknowledged IS NULL;
    CREATE TABLE bookmarks (folder TEXT PRIMARY KEY, file TEXT NOT NULL, written INTEGER NOT NULL);
    PRAGMA application_id = {_APPLICATION};
    """,
    """
    ALTER TABLE events ADD COLUMN escalates INTEGER;
    CREATE TABLE corrections (id INTEGER PRIMARY KEY, event INTEGER NOT NULL, time TEXT, label TEXT NOT NULL);
    INSERT INTO corrections (event, label) SELECT id, correction FROM events WHERE correction IS NOT NULL;
    -- One row, through which `flawline acknowledge` and `flawline watch` talk.
    CREATE TABLE watch (alive TEXT, asked INTEGER NOT NULL, released INTEGER NOT NULL);
    INSERT INTO watch VALUES (NULL, 0, 0);
    """,
    """
    -- These describe the snapshot, which from this format on is the whole frame.
    ALTER TABLE events ADD COLUMN task TEXT;
    ALTER TABLE events ADD COLUMN whole INTEGER;
    ALTER TABLE events ADD COLUMN inspected TEXT;
    ALTER TABLE events ADD COLUMN findings TEXT;
    """,
]
# Columns that a log of an older format lacks, each with no value.
_ADDED = dict.fromkeys(("escalates", "task", "whole", "inspected", "findings"))
Row = dict[str, Any]
_LATCHED = "level = 'stop' AND acknowledged IS NULL"
_CONDITIONS = {
    "before": "id < ?",
    "camera": "camera = ?",
    "level": "level = ?",
    "since": "time >= ?",
    "until": "time < ?",
}


def as_stored(time: datetime) -> str:
    """All times are written alike, so that they sort as text."""
    return time.astimezone(UTC).isoformat(timespec="milliseconds")


def now() -> str:
    return as_stored(datetime.now(UTC))


@dataclass(frozen=True)
class Event:
    camera: str
    kind: str  # defect, fault, unsure, latch (a stop found on the PLC) or report (the operator's frame)
    label: str
    level: str  # stop, warn, fault or none
    model: str
    time: str = field(default_factory=now)
    confidence: float | None = None
    x: int | None = None  # positions are in the camera's full frame
    y: int | None = None
    left: int | None = None
    top: int | None = None
    right: int | None = None
    bottom: int | None = None
    frame: int | None = None
    seconds: float | None = None
    file: str = ""
    note: str = ""
    escalates: int | None = None  # the first event of the same defect


COLUMNS = [
    "id",
    "time",
    *(column.name for column in fields(Event) if column.name not in ("time", "escalates")),
]
COLUMNS += ["acknowledged", "correction", "snapshot", "escalates"]


class EventLog:
    """Safe to share between threads, and with other processes that read or acknowledge."""

    def __init__(self, folder: Path, *, owner: bool = False, is_local: bool = False) -> None:
        """Only the owner creates or migrates the log: an older `watch` may be writing to it.

        `is_local` is for the owner's process, and keeps a writable connection open. Any other user may be on a
        network share, and connects for one statement at a time.
        """
        self.folder, self._path = folder, folder / DATABASE
        self._wal_path = folder / f"{DATABASE}-wal"
        if not owner and not self._path.is_file():
            raise FlawlineError(f"There is no event log in {folder}")
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None
        if owner or is_local:
            with self._naming():
                self._db = self._connect("mode=rwc")
        new = owner and not self._value("SELECT count(*) FROM sqlite_master")
        if not new and self._value("PRAGMA application_id") != _APPLICATION:
            raise FlawlineError(f"{self._path} is not a Flawline event log")
        self.format = self._value("PRAGMA user_version")
        if self.format > FORMAT:
            raise FlawlineError(
                f"{self._path} has format {self.format}, newer than {FORMAT}: upgrade Flawline"
            )
        if owner:
            self._prepare()
        with self._naming():
            self._identity = self._path.stat()
            self._wal_identity = self._wal_path.stat() if owner else None

    def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()

    def save(self, number: int, event: Event) -> None:
        row = {"id": number, **asdict(event)}
        names = ", ".join(f'"{name}"' for name in row)
        # OR IGNORE, because a write that reported an error may have succeeded, and is then tried again.
        self._run(
            f"INSERT OR IGNORE INTO events ({names}) VALUES ({', '.join('?' * len(row))})", *row.values()
        )
        if event.level == "stop":
            self._checkpoint()

    def attach(self, number: int, snapshot: Snapshot) -> Path:
        name = f"snapshots/{number}.jpg"
        atomic.write(self.folder / name, jpeg(Image.fromarray(snapshot.image)))
        values = {
            "snapshot": name,
            "snapshot_x": snapshot.point[0],
            "snapshot_y": snapshot.point[1],
            "scale": snapshot.scale,
            "task": snapshot.task,
            "whole": snapshot.whole,
            "inspected": json.dumps(snapshot.inspected),
            "findings": json.dumps(snapshot.findings),
        }
        columns = ", ".join(f"{column} = ?" for column in values)
        self._run(f"UPDATE events SET {columns} WHERE id = ?", *values.values(), number)
        return self.folder / name

    def detach(self, number: int) -> None:
        self._run("UPDATE events SET snapshot = NULL WHERE id = ?", number)
        with self._naming():
            (self.folder / f"snapshots/{number}.jpg").unlink(missing_ok=True)

    def get(self, number: int) -> Row | None:
        return next(iter(self._events("SELECT * FROM events WHERE id = ?", number)), None)

    def recent(self, count: int) -> list[Row]:
        """The newest events, and any older ones that still hold the stop."""
        newest = "SELECT * FROM (SELECT * FROM events ORDER BY id DESC LIMIT ?1)"
        latched = f"SELECT * FROM (SELECT * FROM events WHERE {_LATCHED} LIMIT ?1)"
        return self._events(f"{newest} UNION {latched} ORDER BY id DESC", count)

    def find(self, count: int, **wanted: str | int | None) -> list[Row]:
        """The newest events that meet every condition of `_CONDITIONS` that is named and is not None."""
        given = {name: value for name, value in wanted.items() if value is not None}
        where = " AND ".join(_CONDITIONS[name] for name in given) or "1"
        return self._events(
            f"SELECT * FROM events WHERE {where} ORDER BY id DESC LIMIT ?", *given.values(), count
        )

    def cameras(self) -> list[str]:
        return [row["camera"] for row in self._run("SELECT DISTINCT camera FROM events")]

    def rows(self) -> Iterator[Row]:
        """Oldest first, in short reads, so that a slow reader never locks out the writer."""
        last = 0
        while batch := self._events("SELECT * FROM events WHERE id > ? ORDER BY id LIMIT 1000", last):
            yield from batch
            last = batch[-1]["id"]

    def last_number(self) -> int:
        return self._value("SELECT coalesce(max(seq), 0) FROM sqlite_sequence")

    def latched(self) -> set[int]:
        return {row["id"] for row in self._run(f"SELECT id FROM events WHERE {_LATCHED}")}

    def acknowledge(self, numbers: Iterable[int]) -> None:
        with self._transaction(write=True) as db:
            statement = f"UPDATE events SET acknowledged = ? WHERE id = ? AND {_LATCHED}"
            db.executemany(statement, [(now(), number) for number in numbers])

    def acknowledged(self, numbers: Iterable[int]) -> set[int]:
        """Those of the stops that someone has released. A row that has gone is no release."""
        statement = (
            "SELECT id FROM events WHERE id IN (SELECT value FROM json_each(?)) AND acknowledged NOT NULL"
        )
        return {row["id"] for row in self._run(statement, json.dumps(list(numbers)))}

    @contextmanager
    def correcting(self, number: int, label: str | None) -> Iterator[None]:
        """Takes an answer, or with None its withdrawal, if the block succeeds.

        The event shows the latest answer; the table `corrections` keeps them all.
        """
        with self._transaction(write=True) as db:
            db.execute("INSERT INTO corrections VALUES (NULL, ?, ?, ?)", (number, now(), label or ""))
            db.execute("UPDATE events SET correction = ? WHERE id = ?", (label, number))
            yield

    def flag(self, name: Literal["asked", "released"]) -> bool:
        """`asked`: a command waits for a sign of life. `released`: a stop was, while no `watch` ran."""
        return bool(self._value(f"SELECT {name} FROM watch"))

    def set_flag(self, name: Literal["asked", "released"], value: bool) -> None:
        self._run(f"UPDATE watch SET {name} = ?", value)

    def show_life(self) -> None:
        """Prove that the log can be written, which also answers a command that asked."""
        with self._naming():
            # If the database file was deleted or replaced, writes would still succeed, but go to a file that
            # nobody can open.
            if not os.path.samestat(self._identity, self._path.stat()):
                raise OSError("it was replaced by another file")
            if self._wal_identity and not (
                self._wal_path.exists() and os.path.samestat(self._wal_identity, self._wal_path.stat())
            ):
                self._checkpoint()  # The deleted file is still open here, but would not outlast this process.
                raise OSError(f"another program deleted {self._wal_path.name}; restart `flawline watch`")
        self._run("UPDATE watch SET alive = ?, asked = 0", now())

    def get_heartbeat_time(self) -> str | None:
        """When a `watch` last proved that it can write."""
        return self._run("SELECT alive FROM watch")[0]["alive"]

    def has_wal_content(self) -> bool:
        """True while a `watch` runs, and after one was killed."""
        with suppress(FileNotFoundError):
            return self._wal_path.stat().st_size > 0
        return False

    def bookmark(self, folder: str) -> tuple[str, int] | None:
        """Where format 1 had got to in a watched folder."""
        rows = self._run("SELECT file, written FROM bookmarks WHERE folder = ?", folder)
        return (rows[0]["file"], rows[0]["written"]) if rows else None

    def size(self) -> int:
        """Bytes in use; SQLite fills the pages of deleted rows again before it grows."""
        pages = self._value("PRAGMA page_count") - self._value("PRAGMA freelist_count")
        return pages * self._value("PRAGMA page_size")

    def forget_oldest(self, count: int) -> list[int]:
        """Delete rows, but never one that holds the stop."""
        oldest = f"SELECT id FROM events WHERE NOT ({_LATCHED}) ORDER BY id LIMIT ?"
        numbers = [row["id"] for row in self._run(oldest, count)]
        self._run(f"DELETE FROM corrections WHERE event IN ({oldest})", count)
        self._run(f"DELETE FROM events WHERE id IN ({oldest})", count)
        return numbers

    def _prepare(self) -> None:
        self._run("PRAGMA journal_mode = WAL")  # so that no reader holds up a write
        self._run("PRAGMA synchronous = FULL")  # so that a stop outlasts a power cut
        self._run("PRAGMA wal_autocheckpoint = 32")  # pages; the journal stays small beside the quota
        self._run("PRAGMA journal_size_limit = 131072")
        for script in _MIGRATIONS[self.format :]:
            self.format += 1
            with self._transaction(write=True) as db:
                db.executescript(f"BEGIN; {script} PRAGMA user_version = {self.format}; COMMIT;")
        self.last_number()  # The first read creates the WAL file.

    def _checkpoint(self) -> None:
        """Copies the WAL into the database file, where a program that deletes the WAL cannot lose it."""
        self._run("PRAGMA wal_checkpoint(PASSIVE)")

    def _connect(self, parameters: str) -> sqlite3.Connection:
        # SQLite takes the server of a UNC path only as a part of the URI's path.
        uri = re.sub(r"^file://(?!/)", "file:////", self._path.resolve().as_uri())
        db = sqlite3.connect(f"{uri}?{parameters}", uri=True, check_same_thread=False)
        db.row_factory = sqlite3.Row
        return db

    def _select_read_parameters(self) -> str:
        """URI parameters with which SQLite changes no file of a running `watch`.

        Over a network share, a reader may not see the writer's locks. If it could write, it would take itself
        for the only user: it would reset the `-shm` file, and delete the `-wal` file on closing.
        """
        has_shm, has_wal, has_journal = (
            os.path.exists(f"{self._path}-{suffix}") for suffix in ("shm", "wal", "journal")
        )
        if has_wal or has_journal:
            return "mode=ro&readonly_shm=1" if has_shm else "mode=ro"
        return "immutable=1"  # Nobody is writing, and `mode=ro` would create side files.

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        with self._naming(), self._lock:
            db = self._db or self._connect("mode=rw" if write else self._select_read_parameters())
            with nullcontext() if self._db else closing(db), db:
                yield db

    def _events(self, statement: str, *values: object) -> list[Row]:
        """Whole rows of `events`, with today's columns whatever the log's format."""
        rows = [_ADDED | row for row in self._run(statement, *values)]
        for row in rows:
            row |= {column: json.loads(row[column] or "null") for column in ("inspected", "findings")}
        return rows

    def _run(self, statement: str, *values: object) -> list[Row]:
        # A file name that is not UTF-8 reaches us with surrogates, which SQLite refuses.
        safe = [v.encode(errors="backslashreplace").decode() if isinstance(v, str) else v for v in values]
        with self._transaction(write=not statement.startswith(("SELECT", "PRAGMA"))) as db:
            return [dict(row) for row in db.execute(statement, safe)]

    def _value(self, statement: str) -> int:
        return next(iter(self._run(statement)[0].values()))

    @contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise FlawlineError(f"Cannot use the event log {self._path}: {error}") from error


class InUse(FlawlineError):
    """Another process owns the log."""


@contextmanager
def owned(folder: Path, *, patience: float = 1.0) -> Iterator[EventLog]:
    """The log, for the one process that may add to it."""
    with lock_directory(folder, timeout=patience), closing(EventLog(folder, owner=True)) as log:
        yield log


@contextmanager
def lock_directory(folder: Path, *, timeout: float) -> Iterator[None]:
    """Raises InUse if another process holds the lock. The system frees the lock if that process dies."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = sqlite3.connect(folder / "lock", timeout=timeout)
    except (sqlite3.Error, OSError) as error:
        raise FlawlineError(f"Cannot write to {folder}: {error}") from error
    with closing(lock):
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise FlawlineError(f"Cannot write to {folder}: {error}") from error
            raise InUse(
                f"{folder} is in use by another `flawline watch`: choose another with --events"
            ) from error
        yield
