import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glnode.topology import default_topology, porto
from glnode.topology.connectivity import build_k_connected_links
from glnode.topology.links import compute_distance_km


@given(n=st.integers(2, 24), k=st.integers(1, 23), cluster_count=st.integers(1, 4), seed=st.integers(0, 999))
def test_links_are_k_edge_connected_between_distant_clusters(n, k, cluster_count, seed):
    k, rng = min(k, n - 1), np.random.default_rng(seed)
    graph = nx.Graph(
        build_k_connected_links(rng.random((n, 2)) + 100 * rng.integers(cluster_count, size=(n, 1)), k)
    )
    assert len(graph) == n
    assert nx.number_of_selfloops(graph) == 0
    assert nx.edge_connectivity(graph) >= k


@pytest.mark.parametrize(("n", "k"), [(100, 2), (100, 3), (100, 6), (50, 15)])
def test_links_are_few_and_short(n, k):
    points = np.random.default_rng(0).random((n, 2))
    links = np.array(build_k_connected_links(points, k))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    assert len(links) <= 1.1 * n * k / 2
    assert distances[*links.T].mean() < 1.35 * np.sort(distances)[:, 1 : k + 1].mean()


def test_points_on_a_line():
    links = build_k_connected_links(np.column_stack([np.arange(30.0), np.zeros(30)]), 3)
    assert nx.edge_connectivity(nx.Graph(links)) == 3


@pytest.mark.parametrize(
    ("n", "connectivity"), [(2, 1), (3, 2), (4, 3), (10, 3), (11, 3), (50, 15), (120, 3)]
)
def test_default_topology(n, connectivity):
    graph = default_topology(n)
    assert list(graph) == [f"node{i}" for i in range(n)]
    assert nx.edge_connectivity(graph) == connectivity
    assert max(compute_distance_km(graph, a, b) for a, b in graph.edges) < 5


def test_default_topology_of_one_node():
    assert list(default_topology(1)) == ["node0"]


def test_default_topology_depends_on_the_seed_alone():
    assert nx.utils.graphs_equal(default_topology(30, 1), default_topology(30, 1))
    assert not nx.utils.graphs_equal(default_topology(30, 1), default_topology(30, 2))


def test_porto_networks_carry_their_credit():
    assert [porto(n).number_of_edges() for n in (10, 50)] == [17, 377]
    assert all("OpenCelliD" in porto(n).graph["credit"] for n in (10, 50))
