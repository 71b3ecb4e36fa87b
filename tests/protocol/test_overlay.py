import networkx as nx
import numpy as np
import pytest

from glnode.protocol.overlay import Overlay, OverlaySettings


def make_overlays(positions, settings):
    overlays = {name: Overlay(name, settings) for name in positions}
    for name, overlay in overlays.items():
        for other in positions.keys() - {name}:
            overlay.record_rtt(other, abs(positions[name] - positions[other]))
    return overlays


def negotiate_links(overlays):
    """Exchange probes between all pairs a few times, and return the links, which must be mutual."""
    for _ in range(6):
        for name, overlay in overlays.items():
            for other in sorted(overlays.keys() - {name}):
                requests_link = other in overlay.selected
                overlay.on_response(other, requests_link, overlays[other].on_request(name, requests_link))
    graph = nx.DiGraph({name: list(overlay.neighbours) for name, overlay in overlays.items()})
    assert nx.reciprocity(graph) == 1
    return graph.to_undirected()


def generate_two_clusters(seed):
    rng = np.random.default_rng(seed)
    return {f"n{seed}-{i}": rng.uniform(0, 1) + 100 * (i % 2) for i in range(40)}


@pytest.mark.parametrize("seed", range(5))
def test_long_links_join_clusters_that_latency_alone_would_split(seed):
    assert not nx.is_connected(
        negotiate_links(make_overlays(generate_two_clusters(seed), OverlaySettings(long_links=0)))
    )
    graph = negotiate_links(make_overlays(generate_two_clusters(seed), OverlaySettings()))
    assert nx.edge_connectivity(graph) >= 2
    assert max(degree for _, degree in graph.degree) <= OverlaySettings().max_neighbours


def test_dead_long_links_are_replaced():
    overlays = make_overlays(generate_two_clusters(0), OverlaySettings(nearest=0))
    for dead in list(negotiate_links(overlays))[::2]:
        del overlays[dead]
        for overlay in overlays.values():
            overlay.remove_peer(dead)
    assert nx.is_isomorphic(negotiate_links(overlays), nx.cycle_graph(20))


def test_nearest_peers_are_chosen_and_jitter_does_not_displace_them():
    overlays = make_overlays(
        {"a": 0, "b": 0.010, "c": 0.011, "d": 0.5}, OverlaySettings(nearest=1, long_links=0)
    )
    negotiate_links(overlays)
    assert overlays["a"].selected == {"b"}
    overlays["a"].record_rtt("b", 0.013)
    assert overlays["a"].selected == {"b"}
    overlays["a"].record_rtt("b", 0.1)
    assert overlays["a"].selected == {"c"}


def test_a_popular_node_rejects_peers_and_they_link_elsewhere():
    settings = OverlaySettings(nearest=1, long_links=0, max_neighbours=3)
    overlays = make_overlays({f"n{i}": i for i in range(12)}, settings)
    for name in overlays.keys() - {"n0"}:
        overlays[name].record_rtt("n0", 0.001)
    degrees = dict(negotiate_links(overlays).degree)
    assert degrees["n0"] == max(degrees.values()) == 3 and min(degrees.values()) >= 1


def test_fixed_links_need_both_ends():
    overlays = {
        name: Overlay(name, OverlaySettings(fixed=tuple(peers)))
        for name, peers in [("a", "bc"), ("b", "a"), ("c", "")]
    }
    for name, overlay in overlays.items():
        for other in overlays.keys() - {name}:
            overlay.record_rtt(other, 0.001)
    assert list(negotiate_links(overlays).edges) == [("a", "b")]
