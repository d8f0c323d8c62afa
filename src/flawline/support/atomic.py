"""Writes that leave the old file or the new one, never half of either."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from flawline.support.errors import FlawlineError
from flawline.support.layout import CACHE


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds.

    If `durable`, the content and the directory entry are flushed to disk. Files in the cache never are.
    """
    draft = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        new_directories = list(takewhile(lambda directory: not directory.exists(), path.parents))
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if not durable or path.is_relative_to(CACHE):
            draft.replace(path)
            return
        with draft.open("r+b") as file:  # Windows flushes only a writable handle.
            os.fsync(file.fileno())
        draft.replace(path)
        for entry in (path, *new_directories):
            sync_directory(entry.parent)
    except OSError as error:
        if not _cache_can_do_without(path, error):
            raise FlawlineError(f"Cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def sync_directory(directory: Path) -> None:
    """Flush the directory's entries. Does nothing where that is unsupported: Windows, some network shares."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _cache_can_do_without(path: Path, error: OSError) -> bool:
    if not path.is_relative_to(CACHE):
        return False
    # If the cache folder was deleted during the write, the entry is simply lost, as it would be a moment later.
    deleted = isinstance(error, FileNotFoundError | FileExistsError)
    # Windows cannot replace a file that is open or memory-mapped. Another worker made it first, and its copy serves.
    in_use = isinstance(error, PermissionError) and path.exists()
    return deleted or in_use


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: Any) -> None:
    write(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Raises ValueError for any content that cannot be parsed."""
    try:
        return json.loads(path.read_bytes())
    except RecursionError as error:
        raise ValueError(f"{path} is nested too deeply") from error
