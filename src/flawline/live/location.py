"""Where the event log of a settings file lies.

Flawline 0.2 kept it under the working folder. Such a log stays where it is, with its latched stops, and
the folder that the settings file names gets a note that points to it.
"""

import os
from pathlib import Path

from flawline.support import atomic
from flawline.support.errors import FlawlineError

DATABASE = "events.sqlite"
POINTER = "log-is-at.txt"


def find_log(folder: Path, formerly: Path | None = None) -> Path:
    """`folder`, unless it has no log and points to one, or there is one where the log `formerly` lay."""
    if os.path.exists(folder / DATABASE):
        return folder
    if os.path.exists(pointer := folder / POINTER):
        target = Path(os.fsdecode(pointer.read_bytes()).strip())
        if not os.path.exists(target / DATABASE):
            raise FlawlineError(
                f"{pointer} points to {target}, which holds no log. Delete it to start a new one"
            )
        return target
    return formerly.absolute() if formerly and os.path.exists(formerly / DATABASE) else folder


def remember(folder: Path, log: Path) -> None:
    """Let a start from any working folder find the log."""
    atomic.write(folder / POINTER, os.fsencode(log.resolve()) + b"\n")
