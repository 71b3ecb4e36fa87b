"""Graph metrics that determine how fast a topology spreads a model."""

import networkx as nx
import numpy as np
from pydantic import BaseModel
from scipy.sparse.csgraph import shortest_path

from glnode.common.errors import InputError
from glnode.topology.connectivity import find_cut_below_k

MAX_NODES = 10_000
_SOURCE_BATCH_SIZE = 256


class Properties(BaseModel, frozen=True):
    """The schema of `topology show --json`. The distances are None if the graph is disconnected."""

    nodes: int
    links: int
    teleportation_links: int
    directed: bool
    connected: bool
    average_distance: float | None
    diameter: int | None
    clustering_coefficient: float
    edge_connectivity: int
    spectral_gap: float


def measure(graph: nx.Graph) -> Properties:
    if len(graph) > MAX_NODES:
        raise InputError(f"Metrics are computed for at most {MAX_NODES:,} nodes, not {len(graph):,}")
    average, diameter = compute_distances(graph) or (None, None)
    undirected = nx.convert_node_labels_to_integers(nx.Graph(graph))
    return Properties(
        nodes=len(graph),
        links=graph.number_of_edges(),
        teleportation_links=sum(bool(flag) for *_, flag in graph.edges(data="teleport")),
        directed=graph.is_directed(),
        connected=average is not None,
        average_distance=average,
        diameter=diameter,
        clustering_coefficient=nx.average_clustering(undirected),
        edge_connectivity=nx.edge_connectivity(graph)
        if graph.is_directed() and len(graph) > 1
        else _compute_edge_connectivity(undirected),
        spectral_gap=_compute_spectral_gap(undirected),
    )


def compute_distances(graph: nx.Graph) -> tuple[float, int] | None:
    """Return the mean hop count (Wang et al., equation 1) and the diameter, or None if disconnected."""
    n, adjacency = len(graph), nx.to_scipy_sparse_array(graph, weight=None)
    total = diameter = 0.0
    for sources in np.array_split(np.arange(n), 1 + n // _SOURCE_BATCH_SIZE):
        hops = shortest_path(adjacency, method="D", unweighted=True, indices=sources)
        total, diameter = total + hops.sum(), max(diameter, hops.max())
        if diameter == np.inf:
            return None
    return float(total / max(1, n * (n - 1))), int(diameter)


def _compute_edge_connectivity(graph: nx.Graph) -> int:
    """Equal to `nx.edge_connectivity`, which takes minutes on thousands of nodes, but by local searches."""
    if len(graph) == 1 or not nx.is_connected(graph):
        return 0
    if nx.has_bridges(graph):
        return 1
    neighbours = [set(graph[node]) for node in range(len(graph))]
    k = min(map(len, neighbours))
    for a, b in nx.bfs_edges(graph, 0):
        while k > 2 and find_cut_below_k(neighbours, a, b, k):
            k -= 1
    return k


def _compute_spectral_gap(graph: nx.Graph) -> float:
    """Return the normalised Laplacian's second eigenvalue. Averaging mixes in about 1 / gap steps."""
    if len(graph) == 1:
        return 0.0
    return float(nx.algebraic_connectivity(graph, weight=None, normalized=True, method="tracemin_lu", seed=0))
