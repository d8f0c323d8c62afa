"""edits.jsonl: one edit to a line, only ever added to.

Git merges two copies by keeping the lines of both, in any order and perhaps twice. So each edit has an id
and a time, and the place of its line means nothing.
"""

import functools
import json
import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime, Field

from flawline.config.base import Section, check_nesting, parse
from flawline.support import atomic
from flawline.support.digests import file_digests
from flawline.support.errors import FlawlineError
from flawline.support.frames import file_of
from flawline.support.layout import EDITS, EDITS_JOURNAL

FORMAT = 1
ATTRIBUTES = ".gitattributes"
_MERGE_RULE = f"{EDITS} merge=union".encode()


class Picture(Section):
    """An image, known by its content. It keeps its edits when it is moved, and loses them when it is replaced."""

    digest: str
    bytes: int  # The file's size, which spares hashing the files that cannot be this one.
    name: str  # For people to read.
    group: str = ""  # Only for a picture that the task's own labels do not list.


class Edit(Section):
    """One act of a user. Its parts apply in this order, to each of the images."""

    format: Literal[1] = 1
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:16])
    time: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    task: str
    note: str = ""
    events: list[str] = []  # For a correction made at the line, the names of its events.
    undoes: str = ""  # The id of another edit. To undo an undo is to redo.
    labels: dict[
        str, str
    ] = {}  # A class for the whole image, by target. The first target's replaces any marks.
    sound: bool = False  # That class is the normal one.
    erase: list[str] = []  # Marks, by `replay.key_of`.
    mark: list[dict[str, Any]] = []  # Regions, as in `data.regions`.
    reject: list[str] = []  # Findings that are no defects. They only leave the review page.
    left_out: bool | None = None
    images: list[Picture] = []


@dataclass(frozen=True)
class Log:
    """One task's edits."""

    edits: list[Edit]  # Oldest first.
    undone: set[str]
    torn: list[int]  # The numbers of the lines that are not whole, as after a power cut.

    @property
    def standing(self) -> list[Edit]:
        return [edit for edit in self.edits if not edit.undoes and edit.id not in self.undone]

    def by_digest(self) -> dict[str, list[Edit]]:
        """The standing edits of each image."""
        found: dict[str, list[Edit]] = {}
        for edit in self.standing:
            for digest in {picture.digest for picture in edit.images}:
                found.setdefault(digest, []).append(edit)
        return found


def pictures_of(groups: Mapping[str, str]) -> list[Picture]:
    """`groups` has each image's path, and the group to give it, if any."""
    pictures = []
    for (path, group), found in zip(groups.items(), file_digests(list(groups)), strict=True):
        if not found:
            raise FlawlineError(f"Cannot read {path}. The edit was not saved.")
        pictures.append(Picture(digest=found, bytes=size_of(path), name=os.path.basename(path), group=group))
    return pictures


def size_of(path: str) -> int:
    """-1 for a file that is not there."""
    try:
        return os.path.getsize(file_of(path))
    except (OSError, ValueError):
        return -1


def load(task: str) -> Log:
    every, torn = _read()
    edits = [edit for edit in every if edit.task == task]
    undone = set()
    for edit in reversed(edits):  # Newest first, since an undo counts only if nothing later undoes it.
        if edit.undoes and edit.id not in undone:
            undone.add(edit.undoes)
    return Log(edits, undone, torn)


def tasks() -> set[str]:
    return {edit.task for edit in _read()[0]}


def start(project: Path = Path()) -> None:
    """Make the file, which dvc.yaml names, and tell git how to merge it. Does nothing the second time."""
    if not (project / EDITS).exists():
        (project / EDITS).touch()
    file = project / ATTRIBUTES
    rules = file.read_bytes().splitlines() if file.exists() else []
    if _MERGE_RULE not in rules:
        atomic.write(file, b"\n".join([*rules, _MERGE_RULE, b""]))


def append(edits: Sequence[Edit]) -> None:
    """They are dated after all that the file holds, even if another PC's clock ran ahead of ours."""
    if not edits:
        return
    latest = max((edit.time for edit in _read()[0]), default=datetime.min.replace(tzinfo=UTC))
    lines = []
    for edit in edits:
        latest = max(edit.time, latest + timedelta(microseconds=1))
        values = edit.model_copy(update={"time": latest}).model_dump(mode="json", exclude_defaults=True)
        lines.append(json.dumps({"format": FORMAT} | values, separators=(",", ":")) + "\n")
    try:
        start()
        _append_lines(EDITS, "".join(lines).encode())
    except OSError as error:
        raise FlawlineError(f"Cannot write {EDITS}: {error.strerror}. The edit was not saved.") from error
    if Path(".dvc").is_dir():
        with suppress(OSError):  # The edit itself is saved.
            EDITS_JOURNAL.parent.mkdir(parents=True, exist_ok=True)
            _append_lines(EDITS_JOURNAL, "".join(lines).encode())


def reset_journal() -> None:
    """Make the journal a copy of edits.jsonl, so that lines removed on purpose are never restored."""
    atomic.write(EDITS_JOURNAL, EDITS.read_bytes() if EDITS.exists() else b"")


def restore_edits(revisions: Sequence[bytes]) -> int:
    """Append the edits of the journal and of `revisions` that edits.jsonl lacks. Returns their count."""
    journal = EDITS_JOURNAL.read_bytes() if EDITS_JOURNAL.exists() else b""
    known_ids, missing = {edit.id for edit in _read()[0]}, dict[str, bytes]()
    for content in (journal, *revisions):
        for number, line in enumerate(content.splitlines(), 1):
            with suppress(FlawlineError):  # An invalid line in a copy cannot be corrected by the user.
                if (edit := _parsed(line, number)) and edit.id not in known_ids:
                    missing.setdefault(edit.id, line + b"\n")
    if missing:
        _append_lines(EDITS, b"".join(missing.values()))
    return len(missing)


def _append_lines(path: Path, lines: bytes) -> None:
    with path.open("a+b") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
        after_torn_line = file.read(1) not in (b"", b"\n")
        file.write(b"\n" * after_torn_line + lines)
        file.flush()
        os.fsync(file.fileno())


def _read() -> tuple[list[Edit], list[int]]:
    lines = EDITS.read_bytes().splitlines() if EDITS.exists() else []
    edits, torn = [], []
    for number, line in enumerate(lines, 1):
        if edit := _parsed(line, number):
            edits.append(edit)
        elif line.strip():
            torn.append(number)
    first_of_id: dict[str, Edit] = {}
    for edit in sorted(edits, key=lambda edit: (edit.time, edit.id)):
        first_of_id.setdefault(edit.id, edit)
    return list(first_of_id.values()), torn


@functools.lru_cache(maxsize=100_000)  # The review page reads the file again after every edit.
def _parsed(line: bytes, number: int) -> Edit | None:
    where = f"{EDITS}, line {number}"
    try:
        values = json.loads(line)
    except ValueError:
        return None
    except RecursionError:
        values = None
    if not isinstance(values, dict) or not {"id", "time"} <= values.keys():
        raise FlawlineError(f"{where} is not an edit. Mend it or delete it.")
    if values.get("format") != FORMAT:
        raise FlawlineError(f"{where} has format {values.get('format')}, not {FORMAT}: upgrade Flawline.")
    check_nesting(values, where)
    return parse(Edit, values, where)
