import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glnode.common.errors import InputError
from glnode.topology.generators import generate_graph
from glnode.topology.properties import measure


def test_cycle_has_the_textbook_metrics():
    metrics = measure(generate_graph("cycle", 100))
    assert (metrics.links, metrics.diameter, metrics.edge_connectivity) == (100, 50, 2)
    assert metrics.average_distance == pytest.approx(100**2 / 4 / 99)
    assert metrics.clustering_coefficient == 0
    assert metrics.spectral_gap == pytest.approx(1 - np.cos(2 * np.pi / 100))


def test_ring_of_cliques_is_25_cliques_of_four():
    graph = generate_graph("ring-of-cliques", 100)
    assert sum(len(clique) == 4 for clique in nx.find_cliques(graph)) == 25
    assert graph.number_of_edges() == 25 * 6 + 25
    assert measure(graph).clustering_coefficient == pytest.approx(0.75)


def test_sphere_is_an_even_triangulation():
    graph = generate_graph("sphere", 100)
    assert graph.number_of_edges() == 3 * 100 - 6
    assert nx.is_planar(graph)
    assert {degree for _, degree in graph.degree} <= {5, 6, 7}


@pytest.mark.parametrize(
    ("kind", "nodes", "message"),
    [
        ("cycle", 2, "at least 3"),
        ("sphere", 3, "at least 4"),
        ("ring-of-cliques", 10, "multiple of --clique-size"),
        ("cycle", 10**9, "more than the 100,000"),
    ],
)
def test_impossible_size_is_rejected(kind, nodes, message):
    with pytest.raises(InputError, match=message):
        generate_graph(kind, nodes)


@given(n=st.integers(2, 9), density=st.floats(0.5, 1), bridges=st.integers(1, 6), seed=st.integers(0, 999))
def test_metrics_match_networkx_on_two_dense_halves(n, density, bridges, seed):
    graph = nx.disjoint_union(*(nx.gnp_random_graph(n, density, seed + half) for half in (0, 1)))
    graph.add_edges_from((i, n + i) for i in range(min(n, bridges)))
    metrics = measure(graph)
    assert metrics.edge_connectivity == nx.edge_connectivity(graph)
    assert metrics.spectral_gap == pytest.approx(nx.normalized_laplacian_spectrum(graph)[1], abs=1e-6)
    if metrics.connected:
        assert metrics.average_distance == pytest.approx(nx.average_shortest_path_length(graph))
        assert metrics.diameter == nx.diameter(graph)


def test_disconnected_graph_has_no_distance():
    metrics = measure(nx.Graph([(0, 1), (2, 3)]))
    assert (metrics.connected, metrics.average_distance, metrics.edge_connectivity) == (False, None, 0)


def test_distances_follow_direction():
    metrics = measure(nx.cycle_graph(5, nx.DiGraph))
    assert (metrics.average_distance, metrics.diameter, metrics.edge_connectivity) == (2.5, 4, 1)


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
def test_one_node(kind):
    metrics = measure(nx.empty_graph(1, kind))
    assert (metrics.average_distance, metrics.edge_connectivity, metrics.spectral_gap) == (0, 0, 0)
