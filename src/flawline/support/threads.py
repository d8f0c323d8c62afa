"""Spreading work over the cores that this process may use."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spread(
    work: Callable[[A], B],
    items: Iterable[A],
    ahead: int | None = None,
    pool: ThreadPoolExecutor | None = None,
) -> Iterator[B]:
    """`map` on threads, for work that releases the GIL. It runs at most `ahead` items ahead of the reader."""
    started: deque[Future[B]] = deque()
    ahead = ahead or 64 + cores()
    with pool or ThreadPoolExecutor(cores()) as threads:
        for item in items:
            started.append(threads.submit(work, item))
            if len(started) > ahead:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
