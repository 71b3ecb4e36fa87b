import networkx as nx
import pytest

from glnode.topology.generators import generate_graph
from glnode.topology.geography import compute_haversine_km
from glnode.topology.links import LinkShape, link_shape


def test_haversine_matches_a_quarter_meridian_and_paris_to_london():
    assert compute_haversine_km(0, 0, 90, 0) == pytest.approx(10_007.6, abs=0.1)
    assert compute_haversine_km(48.8566, 2.3522, 51.5074, -0.1278) == pytest.approx(343.6, abs=0.1)


def test_attributes_beat_the_model_even_when_zero():
    graph = nx.Graph([("a", "b", {"delay_ms": 0, "jitter_ms": 2, "loss": 0.1, "bandwidth_mbps": 8})])
    assert link_shape(graph, "b", "a") == LinkShape(0, 2, 0.1, 8)


def test_delay_follows_distance_for_nodes_that_are_not_linked_too():
    graph = nx.Graph()
    graph.add_node("a", lat=0, lon=0)
    graph.add_node("b", lat=3 / 111.195, lon=0)
    assert link_shape(graph, "a", "b") == LinkShape(2 + 3 * 2 + 0.015)


def test_without_positions_a_teleportation_link_is_as_long_as_the_hops_beneath_it():
    graph = generate_graph("cycle", 20)
    graph.add_edge("node0", "node7", teleport=True)
    assert link_shape(graph, "node0", "node1").delay_ms == 5.005
    assert link_shape(graph, "node0", "node7").delay_ms == 2 + 3 * 3 + 0.035


def test_each_direction_has_its_own_shape_and_a_reply_takes_the_only_link_there_is():
    graph = nx.DiGraph([("a", "b", {"delay_ms": 30}), ("b", "a", {}), ("b", "c", {"delay_ms": 40})])
    assert [link_shape(graph, *pair).delay_ms for pair in ("ab", "ba", "cb")] == [30, 5.005, 40]


def test_unreachable_nodes_still_have_a_delay():
    assert link_shape(nx.empty_graph("abc"), "a", "b").delay_ms == 8.015
