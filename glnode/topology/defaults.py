"""The topologies that are used when none is given."""

from pathlib import Path

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.topology.files import read_topology
from glnode.topology.geography import PORTO_BOX, to_cartesian_km

PORTO_SIZES = (10, 50)
DEFAULT_CONNECTIVITY = 3
MAX_LINKS = 100_000


def porto(nodes: int = 10) -> nx.Graph:
    """Return a Porto network of Tundo et al.: 10 nodes, 3-edge-connected, or 50, 15-edge-connected."""
    if nodes not in PORTO_SIZES:
        raise InputError(f"The Porto networks have 10 or 50 nodes, not {nodes}")
    return read_topology(Path(__file__).with_name("data") / f"porto-{nodes}.json")


def default_topology(nodes: int, seed: int = 0) -> nx.Graph:
    """Return a graph of `node0`, `node1`, ... that is 3-edge-connected, or complete below four nodes.

    It is the Porto network for 10 and 50 nodes, and random sites otherwise.
    """
    if nodes < 1:
        raise InputError(f"A topology needs at least one node, not {nodes}")
    if nodes in PORTO_SIZES:
        return porto(nodes)
    return generate_random_sites(nodes, min(DEFAULT_CONNECTIVITY, nodes - 1), seed)


def generate_random_sites(nodes: int, connectivity: int, seed: int = 0) -> nx.Graph:
    """Return random sites around Porto, in an area proportional to `nodes`, with this edge `connectivity`."""
    check_size(nodes, connectivity)
    south_west, north_east = np.reshape(PORTO_BOX, (2, 2))
    span = (north_east - south_west) * np.sqrt(max(1, nodes / 50))
    offsets = np.random.default_rng(seed).uniform(-0.5, 0.5, (nodes, 2))
    graph = link_sites((south_west + north_east) / 2 + span * offsets, connectivity)
    graph.graph["name"] = f"{nodes} random sites"
    return graph


def check_size(nodes: int, connectivity: int) -> None:
    if not 0 <= connectivity < nodes:
        raise InputError(
            f"A connectivity of {connectivity} needs at least {connectivity + 1} nodes, not {nodes}"
        )
    if nodes * max(2, connectivity) > 2 * MAX_LINKS:
        raise InputError(
            f"{nodes:,} nodes at a connectivity of {connectivity} exceed the limit of {MAX_LINKS:,} links"
        )


def link_sites(positions: NDArray, connectivity: int) -> nx.Graph:
    """Return a graph on distinct (latitude, longitude) `positions` with this edge `connectivity`."""
    # Imported here because scipy's solvers are slow to load, and only generated graphs need them.
    from glnode.topology.connectivity import build_k_connected_links

    graph = nx.Graph()
    for index, (lat, lon) in enumerate(positions.round(6).tolist()):
        graph.add_node(f"node{index}", lat=lat, lon=lon)
    links = build_k_connected_links(to_cartesian_km(positions), connectivity)
    graph.add_edges_from((f"node{a}", f"node{b}") for a, b in links)
    return graph
