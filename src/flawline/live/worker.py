"""The thread behind each output."""

import threading
import time
from collections.abc import Callable

TICK = 0.2
BACKLOG = 10_000  # messages or rows kept for an output that is away
FAREWELL = 3.0  # seconds that each output gets for its last messages
STALLED = 10.0  # seconds after which a job that has not come back counts as failed


class Worker(threading.Thread):
    """Does a job when woken, at least once a tick, and a last time on finishing.

    The job returns what is wrong with its output, or None.
    """

    def __init__(self, job: Callable[[], str | None]) -> None:
        super().__init__(daemon=True)
        self.wake = threading.Event()
        self._job, self._finishing = job, False
        self._fault: str | None = None
        self._progress: float | None = None  # when the job under way last got on

    def fault(self) -> str | None:
        if (since := self._progress) and time.monotonic() - since > STALLED:
            return f"stalled for over {STALLED:g} s"
        return self._fault

    def progress(self) -> None:
        """A long job says that it is not stuck."""
        self._progress = time.monotonic()

    def once(self) -> None:
        self.progress()
        try:
            self._fault = self._job()
        except Exception as error:  # a thread that died would leave its output silent and the state green
            self._fault = str(error) or type(error).__name__
        self._progress = None

    def run(self) -> None:
        last = False
        while not last:
            self.wake.clear()
            last = self._finishing
            self.once()
            if not last:
                self.wake.wait(TICK)

    def finish(self, timeout: float | None = None) -> None:
        self._finishing = True
        self.wake.set()
        self.join(timeout)
