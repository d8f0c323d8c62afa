"""Which pairs to check, and how proven pairs become groups without chaining into one."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from threadpoolctl import threadpool_limits

from flawline.data.grouping.embedding import nearest, whiten
from flawline.data.grouping.geometry import Overlap
from flawline.support.threads import spread

NEIGHBOURS = 5
ROUNDS = 4
PATIENCE = 1500  # Pairs in a row that may fail before the less promising rest is given up.
LEAST_EVIDENCE = 0.08  # Unrelated photographs reach about 0.03.
COPY_EXTENT = 0.9
SUSPECT_SHARE = 0.1
SMALL_GROUP = 8  # always allowed, however few images there are
LARGEST_SHARE = 0.2  # one fold in five
FAR = range(10, 20)  # Places apart in an order at which images are taken to be unrelated.
CHANCE = 0.01  # The share of those that may pass for alike.

Links = dict[tuple[int, int], Overlap]
Compare = Callable[[int, int], Overlap]
log = logging.getLogger(__name__)


def link(embeddings: np.ndarray, compare: Compare, orders: Sequence[np.ndarray] = ()) -> np.ndarray:
    """A group id for each embedding. `orders` are orders of the rows in which they may have been taken."""
    vectors = whiten(embeddings)
    groups = _proven_groups(vectors, compare)
    # Likeness is weaker evidence than shared pixels, so it never builds a group of a suspicious size.
    largest = max(SMALL_GROUP, int(SUSPECT_SHARE * len(groups)))
    sets = DisjointSet(range(len(groups)))
    first_of_group = np.unique(groups, return_index=True)[1]
    for row, group in enumerate(groups.tolist()):
        sets.merge(row, int(first_of_group[group]))
    for _, a, b in sorted((pair for order in orders for pair in alike_in_turn(vectors, order)), reverse=True):
        if sets.subset_size(a) + sets.subset_size(b) <= largest:
            sets.merge(a, b)
    return labels(sets)


def alike_in_turn(vectors: np.ndarray, order: np.ndarray) -> list[tuple[float, int, int]]:
    """The likeness and rows of each pair that follow each other, and are more alike than chance would have it.

    Chance is measured on images some way apart in the same order, which share a class and a camera as often.
    So the numbering of separate parts gives no more such pairs than chance does, and then none is returned.
    """
    if len(order) < 2 * FAR.stop:
        return []

    def likeness(apart: int) -> np.ndarray:
        return np.einsum("ij,ij->i", vectors[order[:-apart]], vectors[order[apart:]])

    next_likeness = likeness(1)
    unusual = next_likeness > np.quantile(np.concatenate([likeness(apart) for apart in FAR]), 1 - CHANCE)
    if unusual.sum() < max(3, 5 * CHANCE * len(unusual)):
        return []
    return [
        (next_likeness[place], int(order[place]), int(order[place + 1])) for place in np.flatnonzero(unusual)
    ]


def _proven_groups(vectors: np.ndarray, compare: Compare) -> np.ndarray:
    """Groups of images that share pixels.

    A fixed camera ties all its images together by their background. So a suspiciously large group is found
    again from links that agree all over, and what is still too large for a fold parts at its weakest links.
    """
    count = len(vectors)
    links = find_links(vectors, compare, least_extent=0)
    loose = join(links, count, count)
    suspects = np.flatnonzero(np.bincount(loose)[loose] > max(SMALL_GROUP, SUSPECT_SHARE * count)).tolist()
    if not suspects:
        return loose
    among = set(suspects)
    links = {pair: verdict for pair, verdict in links.items() if pair[0] not in among}
    copies = find_links(vectors[suspects], lambda a, b: compare(suspects[a], suspects[b]), COPY_EXTENT)
    links |= {(suspects[a], suspects[b]): verdict for (a, b), verdict in copies.items()}
    groups = join(links, count, max(SMALL_GROUP, int(LARGEST_SHARE * count)))
    if groups.max() > loose.max():
        log.warning(
            "%d of %d images show only a few scenes, as from a fixed camera or one video. Those scenes were "
            "divided to fill the folds, so the score may be optimistic. A group column avoids this.",
            len(suspects),
            count,
        )
    return groups


def find_links(vectors: np.ndarray, compare: Compare, least_extent: float) -> Links:
    """The proven pairs among near neighbours.

    A crowd of near-identical frames fills its members' lists of neighbours, so every group that grows
    looks again, outside itself. An image that matches nothing costs one round.
    """
    links: Links = {}
    sets, queries = DisjointSet(range(len(vectors))), np.arange(len(vectors))
    groups = labels(sets)
    for _ in range(ROUNDS):
        grown, failures = [], 0
        pairs = (pair for pair in nearest(vectors, queries, groups, NEIGHBOURS) if not sets.connected(*pair))
        with threadpool_limits(1):
            for (a, b), verdict in spread(lambda pair: (pair, compare(*pair)), pairs):
                if sets.connected(a, b):  # Comparing runs ahead, so the two may have joined since.
                    continue
                if verdict.evidence >= LEAST_EVIDENCE and verdict.extent >= least_extent:
                    sets.merge(a, b)
                    links[a, b], failures = verdict, 0
                    grown.append(a)
                elif (failures := failures + 1) == PATIENCE:
                    break
        groups = labels(sets)
        queries = np.flatnonzero(np.isin(groups, groups[grown]))
    return links


def join(links: Links, count: int, largest: int) -> np.ndarray:
    sets = DisjointSet(range(count))
    for a, b in sorted(links, key=links.__getitem__, reverse=True):
        if sets.subset_size(a) + sets.subset_size(b) <= largest:
            sets.merge(a, b)
    return labels(sets)


def labels(sets: DisjointSet) -> np.ndarray:
    return np.unique([sets[i] for i in sets], return_inverse=True)[1]
