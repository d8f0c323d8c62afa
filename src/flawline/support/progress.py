"""Progress with the time left: a bar on a terminal, and plain lines in a log."""

import atexit
import functools
import time

import rich.progress


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@functools.cache
def _display() -> rich.progress.Progress:
    """One for the process, so that a `Progress` holds no terminal and can be sent to another machine."""
    words = rich.progress.TextColumn("{task.description}", markup=False)
    display = rich.progress.Progress(rich.progress.BarColumn(20), words, transient=True, refresh_per_second=2)
    display.add_task("")
    atexit.register(display.live.stop)  # Gives the cursor back after an error.
    return display


class Progress:
    """For a row of `jobs` of about equal length. A log gets a line every `every` seconds."""

    def __init__(self, jobs: int, every: float = 5.0) -> None:
        self.jobs, self.every = jobs, every
        self._job, self._printed = -1, time.monotonic()

    def update(self, job: int, name: str, step: int, total: int) -> None:
        display, done = _display(), job + step / total
        [task] = display.tasks
        if job != self._job:  # Work found already done must not count towards the pace.
            self._job = job
            display.reset(task.id, total=self.jobs, completed=done)  # type: ignore[arg-type]
        left = f", about {duration(task.time_remaining)} left" if task.time_remaining else ""
        line = f"{name} ({job + 1} of {self.jobs}): step {step} of {total}{left}"
        display.update(task.id, completed=done, description=line)
        if display.console.is_interactive:
            if step < total:
                display.live.start()
            else:
                display.live.stop()
        elif left and time.monotonic() - self._printed >= self.every:
            self._printed = time.monotonic()
            print(line, flush=True)
