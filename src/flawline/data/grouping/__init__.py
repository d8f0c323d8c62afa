"""Finds the images that show one scene: embeddings propose pairs, and geometry proves them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from flawline.data.grouping import geometry
from flawline.data.grouping.embedding import EMBEDDER, embed
from flawline.data.grouping.linking import link
from flawline.data.store import Store
from flawline.support.digests import digest

if TYPE_CHECKING:
    import torch

__all__ = ["EMBEDDER", "find_groups"]

BATCH = 8
SHARD = 2048  # Images between saves of the cache.
CORNERS_KEPT = 4096  # Images whose corners stay in memory: 90 MB.


def find_groups(
    images: Sequence[np.ndarray],
    keys: Sequence[str],
    cache: Path,
    embed_net: Callable[[], "torch.nn.Module"],
    orders: Sequence[Sequence[int]] = (),
) -> np.ndarray:
    """A group id, counting from 0, for each uint8 [H, W, C] image.

    `keys` are content hashes. `embed_net` gives the pretrained `EMBEDDER` for grey images, and is
    called only if an image is new to `cache`. `orders` are orders of the rows in which they may have been taken.
    """
    if not len(keys):
        return np.empty(0, np.int64)
    # Working in the order of the names makes the groups independent of the order of the rows.
    every = [digest(f"{key}{images[i].shape}") for i, key in enumerate(keys)]
    unique, rows, inverse = np.unique(every, return_index=True, return_inverse=True)
    names, cache = unique.tolist(), cache / _method()
    embeddings, verdicts = Store(cache / "images"), Store(cache / "pairs")
    new = {
        row: name for row, name in sorted(zip(rows.tolist(), names, strict=True)) if name not in embeddings
    }
    if new:
        _embed_new(embeddings, images, new, embed_net())

    @functools.lru_cache(CORNERS_KEPT)
    def corners(image: int) -> np.ndarray:
        return geometry.corners(geometry.thumbnail(images[rows[image]]))

    def compare(a: int, b: int) -> geometry.Overlap:
        pair = digest(names[a] + names[b])
        if pair not in verdicts:
            guesses = geometry.alignments(corners(a), corners(b))
            found = (geometry.verify(images[rows[a]], images[rows[b]], guess) for guess in guesses)
            verdicts[pair] = np.array(max(found, default=(0, 0)), np.float32)
        return geometry.Overlap(*verdicts[pair].tolist())

    groups = link(
        np.stack([embeddings[name] for name in names]),
        compare,
        [inverse[list(order)] for order in orders],
    )
    verdicts.save()
    return groups[inverse]


def _method() -> str:
    """Changes with the code that fills the cache, so that nothing stale is read."""
    return digest("".join(path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))))


def _embed_new(
    store: Store, images: Sequence[np.ndarray], new: dict[int, str], net: "torch.nn.Module"
) -> None:
    from flawline.support.device import side_by_side

    def describe(batch: list[int]) -> np.ndarray:
        return embed([images[row] for row in batch], net).astype(np.float16)

    for shard in _chunks(list(new), SHARD):
        vectors = chain.from_iterable(side_by_side(describe, _chunks(shard, BATCH)))
        for row, vector in zip(shard, vectors, strict=True):
            store[new[row]] = vector
        store.save()


def _chunks(rows: list[int], size: int) -> Iterator[list[int]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
