"""Counts, from a frame counter in the file names, the files that came and went between two listings."""

import re
from collections.abc import Container, Mapping
from pathlib import PurePath


class FileSequence:
    """Any number in the names may be the counter. Until one has behaved like a counter, nothing is counted."""

    def __init__(self) -> None:
        self._last_name, self._last_numbers = "", tuple[int, ...]()
        self._run_starts: dict[
            int, tuple[int, float]
        ] = {}  # by field: first value and time of consecutive values
        self._counter_field: int | None = None

    def count_unlisted(self, new_files: Mapping[str, float], listed: Container[str]) -> int:
        """`new_files` maps each name that the previous listing lacked to its write time in seconds."""
        entries = sorted(
            (numbers, written, name)
            for name, written in new_files.items()
            if (numbers := tuple(map(int, re.findall(r"\d+", PurePath(name).stem))))
        )
        # Cameras delete their oldest files first. While the newest file of the previous listing exists, a gap is
        # a file that is still to come, or a number that was never used.
        has_turned_over = self._last_name not in listed
        count = 0
        for numbers, written, name in entries:
            if len(numbers) != len(self._last_numbers):
                self._run_starts, self._counter_field = {}, None
            elif has_turned_over and (field := self._counter_field) is not None:
                count += max(0, numbers[field] - self._last_numbers[field] - 1)
            self._detect_counter(numbers, written)
            self._last_name, self._last_numbers = name, numbers
        return count

    def _detect_counter(self, numbers: tuple[int, ...], written: float) -> None:
        """A counter steps by 1. So do the seconds of a time stamp, but they stay within 1 s of the write time."""
        for field, value in enumerate(numbers):
            if field not in self._run_starts or value != self._last_numbers[field] + 1:
                self._run_starts[field] = value, written
            start_value, start_time = self._run_starts[field]
            step_count = value - start_value
            if step_count >= 2 and abs(written - start_time - step_count) > 1:
                self._counter_field = field
