from itertools import combinations

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glnode.common.errors import InputError
from glnode.topology import porto
from glnode.topology.distances import add_links_to_hops, compute_hop_matrix, compute_hop_savings
from glnode.topology.generators import generate_graph
from glnode.topology.teleport import add_teleports

average_distance = nx.average_shortest_path_length


def add_edges(graph, links):
    return nx.compose(graph, nx.Graph(links))


@settings(max_examples=25)
@given(n=st.integers(2, 14), seed=st.integers(0, 999), extra=st.integers(0, 4))
def test_savings_and_updated_hops_match_a_fresh_search(n, seed, extra):
    graph = nx.compose(nx.random_labeled_tree(n, seed=seed), nx.gnm_random_graph(n, extra, seed))
    hops, a = compute_hop_matrix(graph), seed % n
    for b in nx.non_neighbors(graph, a):
        expected = nx.floyd_warshall_numpy(add_edges(graph, [(a, b)]))
        assert (add_links_to_hops(hops, [(a, b)]) == expected).all()
        assert compute_hop_savings(hops, a)[b] == (hops - expected).sum() / 2


def test_savings_on_a_graph_too_large_for_one_block():
    hops = compute_hop_matrix(generate_graph("sphere", 300))
    assert compute_hop_savings(hops, 7)[250] == (hops - add_links_to_hops(hops, [(7, 250)])).sum() / 2


@pytest.mark.parametrize(("kind", "bound"), [("cycle", 6.38), ("ring-of-cliques", 4.44), ("sphere", 3.35)])
def test_nine_links_on_the_papers_graphs_beat_its_genetic_algorithm(kind, bound):
    graph = generate_graph(kind, 100)
    annealed, evolved = add_teleports(graph, 9), add_teleports(graph, 9, "genetic")
    for result in (annealed, evolved):
        added = [(a, b) for a, b, flag in result.edges(data="teleport") if flag]
        assert len(added) == 9 == result.number_of_edges() - graph.number_of_edges()
    assert average_distance(annealed) <= bound
    assert average_distance(annealed) <= average_distance(evolved) < 1.2 * bound


@pytest.mark.parametrize("search", ["anneal", "genetic"])
@pytest.mark.parametrize("graph", [nx.path_graph(9), nx.barbell_graph(3, 3), porto(10)])
def test_small_graphs_get_the_best_pair_of_links(graph, search):
    best = min(average_distance(add_edges(graph, pair)) for pair in combinations(nx.non_edges(graph), 2))
    assert average_distance(add_teleports(graph, 2, search)) == best


@pytest.mark.parametrize("search", ["anneal", "genetic"])
def test_as_many_links_as_fit_complete_the_graph(search):
    result = add_teleports(nx.path_graph(5), 6, search)
    assert set(result.edges) == set(nx.complete_graph(5).edges)


def test_same_seed_gives_same_links():
    graph = generate_graph("sphere", 20)
    assert add_teleports(graph, 2, seed=3).edges == add_teleports(graph, 2, seed=3).edges


def test_more_links_than_fit_are_rejected():
    with pytest.raises(InputError, match="7 links do not fit: only 6 pairs"):
        add_teleports(nx.path_graph(5), 7)


def test_disconnected_graph_is_rejected():
    with pytest.raises(InputError, match="disconnected: it has 2 parts, and no path joins 'a' to 'c'"):
        add_teleports(nx.Graph(["ab", "cd"]), 1)


def test_link_in_a_directed_graph_runs_both_ways():
    graph = nx.cycle_graph(8, nx.DiGraph)
    (a, b), back = add_teleports(graph, 1).edges - graph.edges
    assert back == (b, a)
    assert abs(a - b) == 4


def test_new_link_has_the_delay_of_the_fastest_existing_route():
    graph = nx.Graph([("a", "b", {"delay_ms": 30}), ("b", "c", {"delay_ms": 40})])
    assert add_teleports(graph, 1).edges["a", "c"] == {"teleport": True, "delay_ms": 70}
