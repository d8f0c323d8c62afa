"""Finds the files of a watched directory that were deleted or overwritten before their inspection."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from flawline.live.file_sequence import FileSequence
from flawline.live.frames import SkippedFrames
from flawline.support.errors import some

SAMPLE_BYTES = 256


class FileStamp(NamedTuple):
    size: int
    written: int  # nanoseconds
    inode: int


def read_stamp(file: str | Path) -> FileStamp | None:
    try:
        stat = os.stat(file)
    except OSError:
        return None
    # Copying can keep the old modification time, but not the change time.
    return FileStamp(stat.st_size, max(stat.st_mtime_ns, stat.st_ctime_ns), stat.st_ino)


class _FileVersion(NamedTuple):
    name: str
    stamp: FileStamp
    # Bytes from the middle of the file. Stamps alone cannot identify it: a rename or a further write changes the
    # stamp, and a new file often reuses the inode of a deleted one.
    sample: bytes
    is_inspected: bool = False


class MissedFileDetector:
    """A file is missed if no later listing holds its content, under any name, and it was not inspected."""

    def __init__(self, list_files: Callable[[], Mapping[str, FileStamp]]) -> None:
        self._list_files = list_files
        self._versions: dict[str, _FileVersion] = {}
        self._sequence = FileSequence()

    def find_missed(
        self, files: Mapping[str, FileStamp], inspected: Mapping[str, FileStamp]
    ) -> SkippedFrames | None:
        """The files missed since the last call. `files` is the new listing."""
        changed = self._select_changed(files)
        # Files that an earlier run inspected need no sample.
        versions = {
            name: _FileVersion(
                name, stamp, b"" if inspected.get(name) == stamp else _read_sample(name, stamp)
            )
            for name, stamp in changed.items()
        }
        departed = [version for name, version in self._versions.items() if files.get(name) != version.stamp]
        missed: list[_FileVersion] = []
        names_by_inode = {stamp.inode: name for name, stamp in changed.items()}
        for version in departed:
            is_inspected = version.is_inspected or inspected.get(version.name) == version.stamp
            successor = _find_successor(version, changed, names_by_inode)
            if (
                successor
                and is_inspected
                and changed[successor].size == version.stamp.size
                and any(version.sample)
            ):
                versions[successor] = versions[successor]._replace(is_inspected=True)
            elif not successor and not is_inspected:
                missed.append(version)
        if (
            missed
        ):  # A listing is not atomic: a file that is renamed meanwhile can be absent under both names.
            relisted = self._select_changed(self._list_files())
            names_by_inode = {stamp.inode: name for name, stamp in relisted.items()}
            missed = [version for version in missed if not _find_successor(version, relisted, names_by_inode)]
        new_files = {
            name: stamp.written / 1e9
            for name, stamp in changed.items()
            if name not in self._versions and not versions[name].is_inspected
        }
        unlisted_count = self._sequence.count_unlisted(new_files, files)
        self._versions = {name: versions.get(name) or self._versions[name] for name in files}
        if not missed and not unlisted_count:
            return None
        count = len(missed) + unlisted_count
        names = some((version.name for version in missed), 3) or "a gap in the numbering"
        return SkippedFrames(
            count, f"files deleted or overwritten before inspection ({count} in all): {names}"
        )

    def _select_changed(self, files: Mapping[str, FileStamp]) -> dict[str, FileStamp]:
        known = self._versions
        return {
            name: stamp for name, stamp in files.items() if name not in known or known[name].stamp != stamp
        }


def _find_successor(
    version: _FileVersion, changed: Mapping[str, FileStamp], names_by_inode: Mapping[int, str]
) -> str | None:
    """The present name of a file that was renamed, or written further."""
    for name in (names_by_inode.get(version.stamp.inode), version.name):
        if name is None or name not in changed or changed[name].size < version.stamp.size:
            continue
        if any(version.sample):
            # A zero may be preallocated space that has been filled since.
            pairs = zip(
                version.sample, _read_sample(name, version.stamp).ljust(SAMPLE_BYTES, b"\0"), strict=False
            )
            is_successor = all(old in (0, new) for old, new in pairs)
        else:  # The file was still empty. Another number in the same naming pattern is a reused inode.
            is_successor = name == version.name or re.sub(r"\d", "", name) != re.sub(r"\d", "", version.name)
        if is_successor:
            return name
    return None


def _read_sample(name: str, stamp: FileStamp) -> bytes:
    try:
        with open(name, "rb", buffering=0) as file:
            file.seek(stamp.size // 2)
            return file.read(min(SAMPLE_BYTES, stamp.size - stamp.size // 2))
    except OSError:
        return b""
