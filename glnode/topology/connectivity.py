"""Link points into a k-edge-connected graph with few, short links.

A linear programme gives every point k short links. Each cut of fewer than k links then gains its shortest
missing link. Last, redundant links are removed, and pairs of links are replaced by one where possible.
"""

from collections import deque
from itertools import pairwise
from math import dist

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linprog
from scipy.sparse import coo_array
from scipy.spatial import KDTree

Link = tuple[int, int]
Neighbours = list[set[int]]


def build_k_connected_links(points: NDArray, k: int) -> list[Link]:
    """Return k-edge-connected links between the rows of `points` (n, dimensions). Requires k < n."""
    if k == 0:
        return []
    tree = KDTree(points)
    neighbours: Neighbours = [set() for _ in points]
    for a, b in _solve_degree_cover(tree, k):
        _add_link(neighbours, a, b)
    # If each point is k-connected to the next, all pairs are. The tree's order keeps the searches local.
    for a, b in pairwise(tree.indices.tolist()):
        while side := find_cut_below_k(neighbours, a, b, k):
            _add_link(neighbours, *_find_shortest_crossing_link(tree, neighbours, side, k))
    rows = points.tolist()
    _remove_redundant_links(rows, neighbours, k)
    _replace_link_pairs(rows, neighbours, k)
    return _list_links(neighbours)


def find_cut_below_k(neighbours: Neighbours, a: int, b: int, k: int) -> set[int] | None:
    """Return one side of a cut of fewer than `k` links between `a` and `b`, or None if there is none."""
    flow: set[Link] = set()
    for _ in range(k):
        path_or_cut = _find_augmenting_path(neighbours, flow, a, b)
        if isinstance(path_or_cut, set):
            return path_or_cut
        for current, neighbour in pairwise(path_or_cut):
            if (neighbour, current) in flow:
                flow.remove((neighbour, current))
            else:
                flow.add((current, neighbour))
    return None


def _find_augmenting_path(neighbours: Neighbours, flow: set[Link], a: int, b: int) -> list[int] | set[int]:
    """Return a path with residual capacity or, if there is none, the points reachable from one end.

    Bidirectional search is linear in the smaller side of the cut. A library's maximum flow is linear in the
    whole graph, for each of n pairs.
    """
    parents = ({a: a}, {b: b})
    queues = (deque([a]), deque([b]))
    while True:
        for end in (0, 1):
            if not queues[end]:
                return set(parents[end])
            current = queues[end].popleft()
            for neighbour in neighbours[current]:
                if (
                    neighbour in parents[end]
                    or ((neighbour, current) if end else (current, neighbour)) in flow
                ):
                    continue
                parents[end][neighbour] = current
                if neighbour in parents[1 - end]:
                    return (
                        _trace_to_root(parents[0], neighbour)[::-1]
                        + _trace_to_root(parents[1], neighbour)[1:]
                    )
                queues[end].append(neighbour)


def _trace_to_root(parents: dict[int, int], point: int) -> list[int]:
    path = [point]
    while parents[path[-1]] != path[-1]:
        path.append(parents[path[-1]])
    return path


def _solve_degree_cover(tree: KDTree, k: int) -> list[Link]:
    """Return links that give each point degree `k` or more, minimising length plus a fixed cost per link."""
    n = tree.n
    distances, nearest = tree.query(tree.data, min(n, 2 * k + 6))
    pairs = np.column_stack([np.repeat(np.arange(n), nearest.shape[1]), nearest.ravel()])
    pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
    lengths = np.linalg.norm(tree.data[pairs[:, 0]] - tree.data[pairs[:, 1]], axis=1)
    incidence = coo_array((np.ones(pairs.size), (pairs.ravel(), np.arange(pairs.size) // 2)))
    cost = 2 + lengths / distances[:, k].mean()
    solution = linprog(cost, A_ub=-incidence, b_ub=np.full(n, -k), bounds=(0, 1)).x
    # The optimum is half-integral. Halves are rounded up, and redundant links are removed later.
    return [(a, b) for a, b in pairs[solution > 0.25].tolist()]


def _find_shortest_crossing_link(tree: KDTree, neighbours: Neighbours, side: set[int], k: int) -> Link:
    inside = sorted(side)
    candidate_count = 2 * k + 6
    while True:
        distances, nearest = tree.query(tree.data[inside], min(tree.n, candidate_count))
        rows, columns = np.nonzero(~np.isin(nearest, inside))
        for index in np.argsort(distances[rows, columns], kind="stable"):
            a, b = inside[rows[index]], int(nearest[rows[index], columns[index]])
            if b not in neighbours[a]:
                return a, b
        candidate_count *= 4


def _remove_redundant_links(points: list[list[float]], neighbours: Neighbours, k: int) -> None:
    for a, b in sorted(_list_links(neighbours), key=lambda link: -dist(points[link[0]], points[link[1]])):
        if len(neighbours[a]) > k and len(neighbours[b]) > k:
            _try_replace_links(neighbours, k, old=[(a, b)], new=[])


def _replace_link_pairs(points: list[list[float]], neighbours: Neighbours, k: int) -> None:
    """Where u and v have degree above `k`, replace links u-a and v-b by a-b if that is no longer."""
    surplus_points = [point for point, linked in enumerate(neighbours) if len(linked) > k]
    if not surplus_points:
        return
    coordinates = [points[point] for point in surplus_points]
    _, nearest = KDTree(coordinates).query(coordinates, range(1, min(len(surplus_points), 4) + 1))
    for u, v in (
        (u, surplus_points[index]) for u, row in zip(surplus_points, nearest, strict=True) for index in row
    ):
        if min(len(neighbours[u]), len(neighbours[v])) <= k + (u == v):
            continue
        candidates = sorted(
            (dist(points[a], points[b]) - dist(points[u], points[a]) - dist(points[v], points[b]), a, b)
            for a in neighbours[u] - {v}
            for b in neighbours[v] - neighbours[a] - {a, u}
        )
        for added_length, a, b in candidates[:4]:
            if added_length > 0 or _try_replace_links(neighbours, k, old=[(u, a), (v, b)], new=[(a, b)]):
                break


def _try_replace_links(neighbours: Neighbours, k: int, old: list[Link], new: list[Link]) -> bool:
    """Replace `old` by `new` if the graph stays k-connected. Only cuts across `old` need checking."""

    def toggle_links() -> None:
        for a, b in old + new:
            neighbours[a] ^= {b}
            neighbours[b] ^= {a}

    toggle_links()
    if any(find_cut_below_k(neighbours, a, b, k) for a, b in old):
        toggle_links()
        return False
    return True


def _list_links(neighbours: Neighbours) -> list[Link]:
    return [(a, b) for a, linked in enumerate(neighbours) for b in sorted(linked) if a < b]


def _add_link(neighbours: Neighbours, a: int, b: int) -> None:
    neighbours[a].add(b)
    neighbours[b].add(a)
