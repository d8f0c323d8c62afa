"""What the timed training steps share. They run without pydantic, so their settings are plain values."""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import yaml  # timm requires it

PAPER = yaml.safe_load((Path(__file__).parents[1] / "pipeline/presets/paper.yaml").read_text())
Figures = dict[str, float]


def section(**values: object) -> SimpleNamespace:
    return json.loads(json.dumps(values), object_hook=lambda each: SimpleNamespace(**each))


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median. `work` must wait for its result, since a GPU works ahead."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
