"""Add teleportation links: the few shortcuts that most lower the average distance between nodes."""

from typing import Literal

import networkx as nx
import numpy as np

from glnode.common.errors import InputError
from glnode.topology.annealing import anneal_links
from glnode.topology.distances import compute_hop_matrix
from glnode.topology.genetic import evolve_links
from glnode.topology.links import link_shape

Search = Literal["anneal", "genetic"]
MAX_NODES = 5_000
MAX_LINKS = 5_000


def add_teleports(graph: nx.Graph, links: int, search: Search = "anneal", seed: int = 0) -> nx.Graph:
    """Return a copy of `graph` with `links` more links, each marked `teleport`.

    In a directed graph the search ignores direction and each new link runs both ways.
    """
    undirected = graph.to_undirected(as_view=True) if graph.is_directed() else graph
    _check_feasible(undirected, links)
    result = graph.copy()
    if links == 0:
        return result
    search_links = {"anneal": anneal_links, "genetic": evolve_links}[search]
    names = list(graph)
    for a, b in sorted(search_links(compute_hop_matrix(undirected), links, np.random.default_rng(seed))):
        ends = names[a], names[b]
        for source, target in (ends, ends[::-1]) if graph.is_directed() else (ends,):
            result.add_edge(source, target, teleport=True, **_compute_route_delay(undirected, source, target))
    return result


def _check_feasible(graph: nx.Graph, links: int) -> None:
    if len(graph) > MAX_NODES or links > MAX_LINKS:
        raise InputError(
            f"The search takes at most {MAX_NODES:,} nodes and {MAX_LINKS:,} links, "
            f"not {len(graph):,} and {links:,}"
        )
    parts = list(nx.connected_components(graph))
    if len(parts) > 1:
        raise InputError(
            f"The topology is disconnected: it has {len(parts)} parts, and no path joins {min(parts[0])!r} "
            f"to {min(parts[1])!r}. Teleportation links shorten paths that exist, so link the parts first."
        )
    free_pairs = len(graph) * (len(graph) - 1) // 2 - graph.number_of_edges()
    if not 0 <= links <= free_pairs:
        raise InputError(
            f"{links} links do not fit: only {free_pairs} pairs of the {len(graph)} nodes are not linked yet"
        )


def _compute_route_delay(graph: nx.Graph, source: str, target: str) -> dict[str, float]:
    """If `graph` has explicit delays, return `delay_ms` of the fastest route beneath the link."""
    if not any("delay_ms" in link for link in graph.edges.values()):
        return {}
    delay_ms = nx.shortest_path_length(
        graph, source, target, lambda a, b, _: link_shape(graph, a, b).delay_ms
    )
    return {"delay_ms": round(delay_ms, 3)}
