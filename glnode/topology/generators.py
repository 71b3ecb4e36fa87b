"""The three classic graphs of Wang et al., "Connectivity Enrichment ... with Teleportation", III-A."""

from collections.abc import Iterable
from typing import Literal

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from glnode.common.errors import InputError

Kind = Literal["cycle", "ring-of-cliques", "sphere"]
MAX_NODES = 100_000
MAX_LINKS = 1_000_000


def generate_graph(kind: Kind, nodes: int, clique_size: int = 4) -> nx.Graph:
    """Return a graph of `node0`, `node1`, ..., each with drawing coordinates `x` and `y`."""
    if nodes > MAX_NODES:
        raise InputError(f"{nodes:,} nodes is more than the {MAX_NODES:,} that a generated topology may have")
    if kind == "cycle":
        coordinates, links = _generate_cycle(nodes)
    elif kind == "ring-of-cliques":
        coordinates, links = _generate_ring_of_cliques(nodes, clique_size)
    elif kind == "sphere":
        coordinates, links = _generate_sphere(nodes)
    else:
        raise InputError(f"Unknown topology kind {kind!r}; choose cycle, ring-of-cliques or sphere")
    graph = nx.Graph(name=f"{kind}, {nodes} nodes")
    for index, point in enumerate(coordinates.round(5).tolist()):
        graph.add_node(f"node{index}", x=point.real, y=point.imag)
    graph.add_edges_from((f"node{a}", f"node{b}") for a, b in links)
    return graph


def _generate_circle(point_count: int) -> NDArray[np.complex128]:
    return np.exp(2j * np.pi * np.arange(point_count) / point_count)


def _generate_cycle(nodes: int) -> tuple[NDArray, Iterable]:
    if nodes < 3:
        raise InputError(f"A cycle needs at least 3 nodes, not {nodes}")
    return _generate_circle(nodes), nx.cycle_graph(nodes).edges


def _generate_ring_of_cliques(nodes: int, size: int) -> tuple[NDArray, Iterable]:
    if size < 2 or nodes % size or nodes < 2 * size:
        raise InputError(
            f"{nodes} nodes do not make two or more cliques of {size}; "
            "--nodes must be a multiple of --clique-size, which is at least 2"
        )
    if nodes * size // 2 > MAX_LINKS:
        raise InputError(f"Cliques of {size} make more than {MAX_LINKS:,} links; lower --clique-size")
    cliques = nodes // size
    # Each clique's first two nodes have the ring's links, so they face the centre.
    offsets = min(0.4, 2 / cliques) * np.exp(1j * np.pi * (1 + (1 - 2 * np.arange(size)) / size))
    return np.outer(_generate_circle(cliques), 1 + offsets).ravel(), nx.ring_of_cliques(cliques, size).edges


def _generate_sphere(nodes: int) -> tuple[NDArray, Iterable]:
    """Triangulate a Fibonacci lattice by its convex hull. Coordinates are a polar equal-area projection."""
    from scipy.spatial import ConvexHull

    if nodes < 4:
        raise InputError(f"A sphere needs at least 4 nodes, not {nodes}")
    height = 1 - (2 * np.arange(nodes) + 1) / nodes
    bearing = np.exp(1j * np.pi * (3 - np.sqrt(5)) * np.arange(nodes))
    horizontal = np.sqrt(1 - height**2) * bearing
    triangles = ConvexHull(np.column_stack([horizontal.real, horizontal.imag, height])).simplices
    sides = np.sort(triangles[:, [[0, 1], [1, 2], [0, 2]]].reshape(-1, 2))
    return np.sqrt((1 - height) / 2) * bearing, np.unique(sides, axis=0).tolist()
