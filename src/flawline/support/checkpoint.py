"""Resumable training state, tied to the data and settings that produced it."""

import io
import pickle
import time
from pathlib import Path
from typing import Any

import torch

from flawline.support import atomic


class Checkpoint:
    """`key` fingerprints the data, settings and code: state saved under another key is ignored."""

    def __init__(self, path: Path, key: str, seconds: float = 10.0) -> None:
        self.path, self.key, self.seconds = path, key, seconds
        self._saved = time.monotonic()

    def load(self) -> dict[str, Any] | None:
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            return None
        try:
            saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        except (EOFError, RuntimeError, ValueError, pickle.UnpicklingError):
            return None  # The cache is written without fsync, so a power failure can truncate this file.
        return saved["state"] if saved["key"] == self.key else None

    def due(self) -> bool:
        return time.monotonic() - self._saved >= self.seconds

    def save(self, state: dict[str, Any]) -> None:
        # Through memory, because torch reports a full disk as an opaque RuntimeError.
        buffer = io.BytesIO()
        torch.save({"key": self.key, "state": state}, buffer)
        atomic.write(self.path, buffer.getvalue())
        self._saved = time.monotonic()
