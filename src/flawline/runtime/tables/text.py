"""Label files as text."""

import re
from pathlib import Path
from xml.etree import ElementTree

from flawline.support.errors import FlawlineError
from flawline.support.limits import MAX_LABEL_BYTES


def check_bytes(path: Path, size: int) -> None:
    if size > MAX_LABEL_BYTES:
        raise FlawlineError(f"{path} is over the limit of {MAX_LABEL_BYTES // 10**6} MB for a label file.")


def read_text(path: Path) -> str:
    try:
        check_bytes(path, path.stat().st_size)
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FlawlineError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FlawlineError(
            f"{path} line {line} is not UTF-8 text. Save the file as UTF-8 (in Excel, 'CSV UTF-8')."
        ) from error


def read_xml(path: Path) -> ElementTree.Element:
    check_bytes(path, path.stat().st_size)
    return ElementTree.fromstring(path.read_bytes().lstrip())


def starts_with(path: Path, pattern: bytes) -> bool:
    """Whether a file's first kilobyte matches: tells label files from others with their extension."""
    try:
        with path.open("rb") as stream:
            return bool(re.match(pattern, stream.read(1024).replace(b"\0", b"")))  # UTF-16 files too
    except OSError as error:
        raise FlawlineError(f"Cannot read {path}: {error.strerror}.") from error
