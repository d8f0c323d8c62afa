"""Releasing a stop from another process than the `watch` that latched it."""

import time
from contextlib import closing
from pathlib import Path

from flawline.live.events import EventLog, InUse, lock_directory, owned
from flawline.live.recorder import PROBE
from flawline.support.errors import FlawlineError

PATIENCE = 10.0  # seconds for a running watch to show that its log is up to date


def release(folder: Path) -> tuple[int, bool]:
    """Acknowledge every latched stop. Returns how many there were, and whether a watch is running."""
    with closing(EventLog(folder)) as log:  # first, so that a mistyped folder does not get a new log
        try:
            with lock_directory(folder, timeout=0):
                _reject_remote_watch(log)
            with owned(folder, patience=0) as ours:
                stops = ours.latched()
                ours.acknowledge(stops)
                if stops:  # the PLC's coil is still on, and the next watch must not take it for a new stop
                    ours.set_flag("released", True)
                return len(stops), False
        except InUse:
            if log.format > 1:
                _await_life(log)
            stops = log.latched()
            log.acknowledge(stops)
            return len(stops), True


def _reject_remote_watch(log: EventLog) -> None:
    """The lock is free, but a network share may hide it. Writing would then delete the WAL of a running watch."""
    if log.format > 1 and log.has_wal_content():
        heartbeat_time, deadline = log.get_heartbeat_time(), time.monotonic() + 1.5 * PROBE
        while time.monotonic() < deadline:
            time.sleep(0.1)
            if log.get_heartbeat_time() != heartbeat_time:
                raise FlawlineError(
                    f"`flawline watch` writes to {log.folder} from another computer. Nothing was released: "
                    "use the operator page, or run this command on that computer"
                )


def _await_life(log: EventLog) -> None:
    """A watch that cannot write may hold a stop that the log knows nothing of."""
    log.set_flag("asked", True)
    deadline = time.monotonic() + PATIENCE
    while log.flag("asked"):
        if time.monotonic() > deadline:
            raise FlawlineError(
                f"`flawline watch` is running, but cannot write its log in {log.folder}, so a stop may be "
                "latched that is not there. Nothing was released: use the operator page, or mend the disk"
            )
        time.sleep(0.05)
