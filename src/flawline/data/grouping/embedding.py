"""Vectors that put an image near its copies, and the search for each one's neighbours."""

from itertools import chain
from typing import TYPE_CHECKING

import cv2
import numpy as np

from flawline.data.grouping.geometry import grey_of

if TYPE_CHECKING:
    import torch

EMBEDDER = "mobilenetv4_conv_small.e2400_r224_in1k"
SIDE = 96
DIMENSIONS = 128
BLOCK = 2**23  # similarities in memory at once: 32 MB
Pair = tuple[int, int]


def embed(images: list[np.ndarray], net: "torch.nn.Module") -> np.ndarray:
    """Unit vectors [N, D] of uint8 images [H, W, C], little moved by exposure, turns and flips."""
    import torch

    views = np.stack([_small(grey_of(image)) for image in images]).astype(np.float32)
    views = (views - views.mean((1, 2), keepdims=True)) / (views.std((1, 2), keepdims=True) + 4)
    # Each image, its transpose, and both upside down. The network has already learnt to ignore a mirror.
    views = np.concatenate([views, views.swapaxes(1, 2)])
    views = np.concatenate([views, views[:, ::-1, ::-1]])
    with torch.inference_mode():
        maps = net.forward_features(torch.from_numpy(views[:, None]))  # type: ignore[operator]
    pooled = maps.mean((2, 3)).reshape(4, len(images), -1).mean(0).numpy()
    return unit(np.sqrt(pooled.clip(0)))


def _small(grey: np.ndarray) -> np.ndarray:
    """[SIDE, SIDE]. Most of the way is by whole factors, which OpenCV does several times faster."""
    down, across = (max(1, side // SIDE) for side in grey.shape)
    rows, columns = grey.shape[0] // down, grey.shape[1] // across
    grey = cv2.resize(grey[: rows * down, : columns * across], (columns, rows), interpolation=cv2.INTER_AREA)
    return cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)


def whiten(embeddings: np.ndarray) -> np.ndarray:
    """Play down what many images share. Half-way whitening finds more copies than none or full."""
    x = embeddings.astype(np.float32)
    x -= x.mean(0)
    variances, axes = np.linalg.eigh(x.T @ x)
    return unit(x @ axes[:, -DIMENSIONS:] / variances[-DIMENSIONS:].clip(1e-6) ** 0.25)


def nearest(vectors: np.ndarray, queries: np.ndarray, groups: np.ndarray, k: int) -> list[Pair]:
    """Pairs (low, high) of each query with its k nearest rows in other groups, the most promising first.

    A pair is promising if it is very alike, as the frames of a video are, or if it is far more alike than the
    query's next neighbours, as a copy is among look-alikes. It takes the better of its two ranks.
    """
    likeness: dict[Pair, float] = {}
    lead: dict[Pair, float] = {}
    step = max(1, BLOCK // len(vectors))
    for start in range(0, len(queries), step):
        block = queries[start : start + step]
        similarity = vectors[block] @ vectors.T
        np.copyto(similarity, -np.inf, where=groups[block, None] == groups)
        for query, row in zip(block.tolist(), similarity, strict=True):
            neighbours = _take_highest(row, k)
            for other, value in neighbours:
                pair = min(query, other), max(query, other)
                likeness[pair] = value
                lead[pair] = max(lead.get(pair, 0), value - neighbours[-1][1])
    rankings = [sorted(score, key=score.__getitem__, reverse=True) for score in (likeness, lead)]
    return list(dict.fromkeys(chain.from_iterable(zip(*rankings, strict=True))))


def _take_highest(row: np.ndarray, k: int) -> list[tuple[int, float]]:
    """The places and values of up to k finite entries, highest first. For a small k, far faster than sorting."""
    found: list[tuple[int, float]] = []
    while len(found) < k and row[place := int(row.argmax())] > -np.inf:
        found.append((place, float(row[place])))
        row[place] = -np.inf
    return found
