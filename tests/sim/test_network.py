import networkx as nx
import numpy as np
import pytest

from glnode.sim.network import NetworkModel
from glnode.sim.settings import NetworkSettings

MEGABIT = 125_000  # bytes


def make_star_network(link=None, hub=None, **settings):
    graph = nx.Graph()
    graph.add_node("hub", **hub or {})
    graph.add_edges_from([("hub", "a"), ("hub", "b")], **{"delay_ms": 100} | (link or {}))
    return NetworkModel(graph, NetworkSettings(**settings), np.random.default_rng(0))


def test_messages_queue_on_their_own_link_and_direction_only():
    network = make_star_network({"bandwidth_mbps": 2})
    trips = [("hub", "a"), ("hub", "a"), ("hub", "b"), ("a", "hub")]
    assert [network.schedule_transmission(*trip, MEGABIT, 10) for trip in trips] == pytest.approx(
        [10.6, 11.1, 10.6, 10.6]
    )


def test_a_nodes_links_share_its_upload_and_its_download():
    network = make_star_network(hub={"upload_mbps": 1, "download_mbps": 4})
    assert [network.schedule_transmission("hub", peer, MEGABIT, 0) for peer in "ab"] == pytest.approx(
        [1.1, 2.1]
    )
    assert [network.schedule_download("hub", MEGABIT, time) for time in (0, 0, 5)] == [0.25, 0.5, 5.25]
    assert network.schedule_download("a", MEGABIT, 3) == 3


def test_loss_and_jitter_follow_the_link():
    network = make_star_network({"loss": 0.3, "jitter_ms": 20})
    arrivals = np.array([network.schedule_transmission("hub", "a", 1, 0) for _ in range(4000)], float)
    assert np.isnan(arrivals).mean() == pytest.approx(0.3, abs=0.03)
    assert (np.nanmin(arrivals), np.nanmax(arrivals)) == pytest.approx((0.08, 0.12), abs=0.001)


def test_a_setting_replaces_the_topologys_value_even_with_zero():
    assert make_star_network({"loss": 1.0}, loss=0, delay_ms=0).schedule_transmission("hub", "a", 1, 7) == 7


def test_each_link_keeps_the_transfer_time_that_it_drew():
    network = make_star_network(delay_ms=0, transfer_s=(25, 35))
    first, again, other = (network.schedule_transmission("hub", peer, 1, 0) for peer in "aab")
    assert first == again != other
    assert 25 <= min(first, other) <= max(first, other) <= 35
