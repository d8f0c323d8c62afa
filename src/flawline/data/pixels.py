"""Images decoded once, at working resolution, into memory-mapped Arrow shards keyed by content."""

import functools
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from flawline.data.cover import tile_slices
from flawline.runtime.geometry import Geometry, View, is_blank
from flawline.support import atomic, cache
from flawline.support.digests import code_hash, digest, file_digests
from flawline.support.errors import FlawlineError, some
from flawline.support.layout import CACHE
from flawline.support.threads import spread

SHARD_BYTES = 48 << 20
_RESTORING = threading.Lock()
_FACTS = ["digest", "shape", "size", "look", "blank", "blank_tiles"]


class Stored(NamedTuple):
    """One page of a file."""

    shard: Path
    row: int
    shape: list[int]
    size: list[int]  # width and height of the raw image
    look: str  # hash of the pixels, equal for one picture in two files
    blank: bool
    blank_tiles: list[bool]  # found while the pixels are at hand, so that tiling reads none


class Pixels:
    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self.key = digest(geometry, code_hash())
        self.pages: dict[str, list[Stored]] = {}
        self._folder = CACHE / "pixels" / self.key
        self._paths: dict[str, str] = {}  # By digest, to decode again if the cache is deleted.
        for shard in cache.files(self._folder, ".arrow"):
            with suppress(FileNotFoundError, pa.ArrowInvalid):
                self.pages |= _index(shard, _mapped(shard))

    def add(self, files: Mapping[str, str]) -> dict[str, str]:
        """Decode those of `files` (digest to path) that are new. Returns the faults, by digest."""
        self._paths |= files
        return self._decode({key: path for key, path in files.items() if key not in self.pages})

    def _decode(self, files: Mapping[str, str]) -> dict[str, str]:
        faults: dict[str, str] = {}
        # Each shard is written while the next one fills.
        for pages in spread(self._write, self._shards(files, faults), ahead=1):
            self.pages |= pages
        return faults

    def _shards(self, files: Mapping[str, str], faults: dict[str, str]) -> Iterator[list[dict[str, Any]]]:
        rows: list[dict[str, Any]] = []
        filled = 0
        for key, result in zip(files, spread(self._rows, files.values()), strict=True):
            if isinstance(result, str):
                faults[key] = result
                continue
            rows += [{"digest": key} | row for row in result]
            filled += sum(len(row["pixels"]) for row in result)
            if filled > SHARD_BYTES:
                yield rows
                rows, filled = [], 0
        if rows:
            yield rows

    def view(self, key: str, page: int = 0) -> np.ndarray:
        """uint8 [h, w, c], read-only."""
        while True:
            stored = self.pages[key][page]
            try:
                buffer = _mapped(stored.shard)["pixels"][stored.row].as_buffer()
                return np.frombuffer(buffer, np.uint8).reshape(stored.shape)
            except FileNotFoundError:
                self._restore(stored.shard)

    def _restore(self, shard: Path) -> None:
        """Decode again what a deleted shard held."""
        with _RESTORING:
            lost = {
                key: path
                for key, path in self._paths.items()
                if key in self.pages and self.pages[key][0].shard == shard
            }
            check_unchanged(lost)
            if faults := self._decode(lost):
                raise FlawlineError(some(faults.values(), 3))

    def _rows(self, path: str) -> list[dict[str, Any]] | str:
        try:
            return [_row(view, self.geometry) for view in self.geometry.views(path)]
        except FlawlineError as error:
            return str(error)

    def _write(self, rows: list[dict[str, Any]]) -> dict[str, list[Stored]]:
        shard = self._folder / f"{digest([row['digest'] for row in rows])}.arrow"
        table = pa.Table.from_pylist(rows)
        with atomic.replacing(shard) as draft, pa.ipc.new_file(str(draft), table.schema) as writer:
            writer.write_table(table)
        return _index(shard, table)


def check_unchanged(files: Mapping[str, str]) -> None:
    """`files` maps the digest that each file had at ingest to its path."""
    now = file_digests(list(files.values()))
    if changed := [path for (key, path), value in zip(files.items(), now, strict=True) if key != value]:
        raise FlawlineError(f"Missing or changed since ingest: {some(changed)}. Run `dvc repro`.")


def _index(shard: Path, table: pa.Table) -> dict[str, list[Stored]]:
    pages: dict[str, list[Stored]] = {}
    for row, facts in enumerate(table.select(_FACTS).to_pylist()):
        pages.setdefault(facts.pop("digest"), []).append(Stored(shard.absolute(), row, **facts))
    return pages


def _row(view: View, geometry: Geometry) -> dict[str, Any]:
    raw, tiles = view.pixels.tobytes(), tile_slices(*view.pixels.shape[:2], geometry.size)
    return {
        "shape": view.pixels.shape,
        "size": view.size,
        "look": xxhash.xxh3_128_hexdigest(raw),
        "blank": bool(is_blank(view.pixels)),
        "blank_tiles": [_shows_nothing(view, tile) for tile in tiles],
        "pixels": raw,
    }


def _shows_nothing(view: View, tile: tuple[slice, slice]) -> bool:
    outside = view.inside is not None and not view.inside[tile].any()
    return outside or bool(is_blank(view.pixels[tile]))


def _mapped(shard: Path) -> pa.Table:
    return _open(str(shard.absolute()))


@functools.lru_cache(maxsize=8)  # Mapped pages count as resident memory, so only some shards stay open.
def _open(shard: str) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(shard)).read_all()
