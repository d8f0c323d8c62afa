"""Flawline: from labelled surface images to a checked ONNX classifier."""

import os
from typing import TYPE_CHECKING

from flawline.support.errors import FlawlineError

if TYPE_CHECKING:
    from flawline.runtime.model import Model

# Each library reads its switch at import, so these come before any of them.
for _name, _value in {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the project with all its images. The workers already share the folder.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # A thread that waits should sleep. By default it spins, and on a busy PC takes the core of the one it awaits.
    "OMP_WAIT_POLICY": "passive",
    # But waking a thread takes longer than a small layer does, so it first spins for about a tenth of a millisecond.
    "GOMP_SPINCOUNT": "5000",
    "OPENBLAS_THREAD_TIMEOUT": "4",
}.items():
    os.environ.setdefault(_name, _value)

__all__ = ["FlawlineError", "load"]


def load(path: str | os.PathLike[str], *, threads: int | None = None, provider: str = "cpu") -> "Model":
    """Open a `model.onnx` written by Flawline."""
    from flawline.runtime.model import Model

    return Model(path, threads=threads, provider=provider)
