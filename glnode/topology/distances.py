"""All-pairs hop counts, and their incremental update when a link is added."""

from collections.abc import Iterable

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import shortest_path

Hops = NDArray[np.int16]
Link = tuple[int, int]

_CELLS_IN_CACHE = 16_000


def compute_hop_matrix(graph: nx.Graph) -> Hops:
    """Return the (n, n) hop counts of a connected graph, in node order."""
    return shortest_path(nx.to_scipy_sparse_array(graph, weight=None), unweighted=True).astype(np.int16)


def add_links_to_hops(hops: Hops, links: Iterable[Link]) -> Hops:
    """Return the hop counts of an undirected graph after adding `links`, in O(n²) per link."""
    for a, b in links:
        from_a, from_b = hops[a] + 1, hops[b]
        hops = np.minimum(hops, from_a[:, None] + from_b)
        np.minimum(hops, from_b[:, None] + from_a, out=hops)
    return hops


def compute_hop_savings(hops: Hops, a: int) -> NDArray[np.int64]:
    """Return for every b the hops that a link a-b would save, summed over all pairs, in O(n²) in total.

    The link shortens the path from i to j by (hops[i, j] - hops[i, a] - 1) - hops[b, j], if that is
    positive. The bracket does not depend on b, so a histogram of it for each j serves every b.
    """
    n, width = len(hops), int(hops[a].max()) * 2 + 1  # no two nodes are further apart than through a
    total, block_rows = np.zeros(n, np.int64), max(1, _CELLS_IN_CACHE // n)
    for start in range(0, n, block_rows):
        block = hops[start : start + block_rows]  # (j, i), and by symmetry (j, b)
        offsets = np.arange(0, len(block) * width, width)[:, None]
        cells = np.maximum(block - (hops[a] + 1), 0) + offsets
        counts = np.bincount(cells.ravel(), minlength=len(block) * width).reshape(-1, width)
        above = n - counts.cumsum(axis=1)  # (j, t): how many i have a bracket above t
        saved = above[:, ::-1].cumsum(axis=1)[:, ::-1]  # (j, t): the sum over i of max(0, bracket - t)
        total += saved.ravel().take(np.add(block, offsets, out=cells)).sum(axis=0)
    return total
