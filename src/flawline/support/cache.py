"""The project's cache. Any file in it may vanish at any moment, so a reader must be able to make it again."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from flawline.support import atomic
from flawline.support.errors import FlawlineError
from flawline.support.layout import CACHE

LIMIT = "FLAWLINE_CACHE_GB"
DEFAULT_GB = 10
SMALL_BYTES = 100_000


def read_json(path: Path) -> Any:
    """None if the file is not there, or is damaged."""
    with suppress(FileNotFoundError, ValueError):
        return atomic.read_json(path)
    return None


def files(folder: Path, suffix: str) -> list[Path]:
    """Without the drafts of writes under way, whose names start with a dot."""
    with suppress(FileNotFoundError):
        return sorted(folder.glob(f"[!.]*{suffix}"))
    return []


def prune() -> None:
    """Delete the files that were used longest ago, until the rest fit the limit."""
    try:
        room = float(os.environ.get(LIMIT) or DEFAULT_GB) * 1e9
    except ValueError:
        raise FlawlineError(f"{LIMIT} must be a number of gigabytes, not {os.environ[LIMIT]!r}.") from None
    found = []
    for folder, _, names in os.walk(CACHE):
        for name in names:
            with suppress(FileNotFoundError):
                stat = (path := Path(folder, name)).lstat()
                # Small files are deleted last. They free little room, and some, such as a grid cell's scores,
                # took a whole training to make.
                found.append(
                    (stat.st_size < SMALL_BYTES, max(stat.st_atime, stat.st_mtime), stat.st_size, path)
                )
    for *_, size, path in sorted(found, reverse=True):
        room -= size
        if room < 0:
            with suppress(FileNotFoundError, PermissionError):  # Windows cannot delete a file that is in use.
                path.unlink()
