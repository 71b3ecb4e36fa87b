import networkx as nx
import numpy as np
import pytest

from glnode.protocol.node import State
from glnode.topology import porto
from tests.sim.toys import make_fleet, record_deliveries, rename_nodes

NEVER = {"stopping": "never", "settle_updates": 10**6}


@pytest.mark.parametrize("restart", [False, True])
def test_a_failed_node_is_silent_then_dropped_and_comes_back_with_its_model(restart):
    failures = {"outages": [{"node": "node4", "at_s": 300, "for_s": 300}], "restart": restart}
    fleet = make_fleet(porto(), failures=failures)
    seen = record_deliveries(fleet)
    fleet.run(301)
    node = fleet.nodes["node4"]
    model, updates = node.model, node.counters.updates
    fleet.run(599)
    assert (node.state, node.model, node.counters.updates) == (State.FAILED, model, updates)
    assert node.counters.discarded["failed"] > 0
    assert not [time for time, sender, *_ in seen if sender == "node4" and time > 301]
    assert not [link for link in fleet.links() if "node4" in link]

    fleet.run(600)
    assert fleet.nodes["node4"].model is model
    assert (fleet.nodes["node4"] is not node) == restart
    assert fleet.members["node4"].targets == {"node0", "node5", "node7"}
    fleet.run()
    assert fleet.nodes["node4"].counters.updates == 20


def test_a_node_that_fails_permanently_does_not_delay_the_end():
    fleet = make_fleet(porto(), failures={"outages": [{"node": "node4", "at_s": 100}]})
    fleet.run()
    assert fleet.queue.now < 1200
    assert [name for name, node in fleet.nodes.items() if node.state is not State.STOPPED] == ["node4"]


def test_overlapping_outages_end_with_the_last():
    outages = [{"node": "node0", "at_s": 10, "for_s": 100}, {"node": "node0", "at_s": 20, "for_s": 10}]
    fleet = make_fleet(porto(), failures={"outages": outages})
    fleet.run(100)
    assert not fleet.is_running("node0")
    fleet.run(110)
    assert fleet.is_running("node0")


def test_a_cut_link_carries_nothing_either_way_until_it_heals():
    outage = {"link": ["node1", "node0"], "at_s": 200, "for_s": 400}
    fleet = make_fleet(rename_nodes(nx.path_graph(2)), failures={"outages": [outage]}, protocol=NEVER)
    seen = record_deliveries(fleet)
    fleet.run(500)
    assert fleet.links() == []
    fleet.run(900)
    assert not [time for time, *_ in seen if 200 < time < 600]
    assert {sender for time, sender, *_ in seen if time > 600} == {"node0", "node1"}


def test_nodes_fail_at_the_stated_rate():
    # A node that fails at a check is down for 150 s, so it misses two checks: one failure in 1/p + 2 checks.
    failures = {"node_probability": 0.1, "recovery_s": 150, "nodes": [f"node{n}" for n in range(100)]}
    fleet = make_fleet(rename_nodes(nx.empty_graph(101)), failures=failures, protocol={"max_updates": 1})
    fleet.run(60 * 120)
    counts = [member.failures for member in fleet.members.values()]
    assert np.mean(counts[:100]) == pytest.approx(120 / 12, rel=0.1)
    assert counts[100] == 0


def test_links_fail_at_random_and_come_back():
    fleet = make_fleet(porto(), failures={"link_probability": 0.2, "recovery_s": 200}, protocol=NEVER)
    counts = []
    fleet.queue.every(30, lambda: counts.append(len(fleet.links())))
    fleet.run(1500)
    assert min(counts) < 15
    assert (np.diff(counts) > 0).any()
    assert set(map(frozenset, fleet.links())) <= set(map(frozenset, porto().edges))
