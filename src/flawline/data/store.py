"""Arrays of one shape and type, kept between runs under digests, in memory-mapped shards."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from flawline.support import atomic, cache
from flawline.support.digests import DIGITS, digest


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.saved: dict[str, tuple[np.ndarray, int]] = {}
        self.unsaved: dict[str, np.ndarray] = {}
        for path in cache.files(folder, ".npy"):
            # What a damaged or deleted shard held is computed again.
            with suppress(ValueError, EOFError, OSError):
                self._open(path)

    def _open(self, path: Path) -> None:
        shard = np.asarray(np.load(path, mmap_mode="r"))
        values = shard["value"]
        self.saved.update((key.decode(), (values, row)) for row, key in enumerate(shard["key"]))

    def __contains__(self, key: str) -> bool:
        return key in self.saved or key in self.unsaved

    def __getitem__(self, key: str) -> np.ndarray:
        if key in self.unsaved:
            return self.unsaved[key]
        values, row = self.saved[key]
        return values[row]

    def __setitem__(self, key: str, value: np.ndarray) -> None:
        self.unsaved[key] = value

    def save(self) -> None:
        if not self.unsaved:
            return
        values = np.stack(list(self.unsaved.values()))
        shard = np.empty(len(values), [("key", f"S{DIGITS}"), ("value", values.dtype, values.shape[1:])])
        shard["key"], shard["value"] = list(self.unsaved), values
        path = self.folder / f"{digest(*self.unsaved)}.npy"
        with atomic.replacing(path) as draft:
            np.save(draft, shard)
        with suppress(FileNotFoundError):  # If the cache has just been deleted, they stay in memory.
            self._open(path)
            self.unsaved.clear()
