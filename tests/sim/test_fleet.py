import os
import re
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.protocol import wire
from glnode.protocol.messages import ModelMessage
from glnode.protocol.node import State
from glnode.protocol.overlay import OverlaySettings
from glnode.sim import membership
from glnode.sim.membership import OverlayLinks
from glnode.topology import default_topology, porto
from glnode.topology.links import link_shape
from tests.sim.toys import TRUTH, Regression, make_fleet, record_deliveries, rename_nodes

ROOT = Path(__file__).parents[2]
PAIR = rename_nodes(nx.path_graph(2))


@pytest.mark.parametrize("profile", ["default", "paper"])
def test_every_node_learns_and_stops_at_its_budget(profile):
    fleet = make_fleet(porto(), profile=profile, protocol={"max_updates": 40})
    fleet.run()
    for node in fleet.nodes.values():
        assert (node.state, node.counters.updates) == (State.STOPPED, 40)
        assert node.counters.merges > 5
        assert np.abs(node.served - TRUTH).max() < 0.2


def test_the_same_seed_gives_the_same_run_in_any_process():
    script = """if True:
        from glnode.topology import porto
        from tests.sim.toys import record_deliveries, make_fleet
        for seed in (1, 2):
            fleet = make_fleet(porto(), seed, sim={"neighbours": "overlay"}, network={"loss": 0.1},
                             failures={"node_probability": 0.1, "link_probability": 0.1})
            seen = record_deliveries(fleet)
            fleet.run()
            print([each[:3] for each in seen], [node.served.tolist() for node in fleet.nodes.values()])
    """
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": salt}
        )
        for salt in "12"
    )
    assert first == second
    assert len(set(first.splitlines())) == 2


def test_nodes_first_send_at_random_in_the_first_minute():
    fleet = make_fleet(rename_nodes(nx.cycle_graph(200)), profile="paper", protocol={"send_probability": 1})
    seen = record_deliveries(fleet)
    fleet.run(100)
    firsts = list({sender: time for time, sender, *_ in reversed(seen)}.values())
    assert len(firsts) == 200
    assert max(firsts) < 60.01
    assert np.histogram(firsts, 3, (0, 60.01))[0].min() > 45


def test_an_update_takes_the_training_time_and_the_paper_discards_what_comes_meanwhile():
    fleet = make_fleet(PAIR, profile="paper", protocol={"send_probability": 1}, sim={"training_s": 100})
    seen, updated = record_deliveries(fleet), []
    fleet.on_update.append(lambda name, result: updated.append((fleet.queue.now, name, result.job.peers)))
    fleet.run(200)
    time, sender, receiver, _ = seen[0]
    assert updated[0] == (time + 100, receiver, (sender,))
    assert fleet.nodes[receiver].counters.discarded["training"] >= 2


def test_bytes_are_those_of_the_encoded_models():
    fleet = make_fleet(porto(), network={"delay_ms": 0})
    seen = record_deliveries(fleet)
    fleet.run(2000)
    sizes = [len(wire.encode(message)) for *_, message in seen if isinstance(message, ModelMessage)]
    traffic = [member.traffic for member in fleet.members.values()]
    assert (
        sum(each.bytes_sent for each in traffic) == sum(each.bytes_received for each in traffic) == sum(sizes)
    )
    assert sum(each.messages_sent for each in traffic) == len(sizes) > 0
    assert sum(node.counters.sent for node in fleet.nodes.values()) == len(sizes)


@pytest.mark.parametrize("profile", ["default", "paper"])
def test_models_travel_one_way_along_directed_links(profile):
    fleet = make_fleet(rename_nodes(nx.path_graph(3, nx.DiGraph)), profile=profile)
    seen = record_deliveries(fleet)
    fleet.run()
    assert {(sender, receiver) for _, sender, receiver, _ in seen} == {("node0", "node1"), ("node1", "node2")}
    assert [node.counters.updates for node in fleet.nodes.values()] == [20, 20, 20]
    assert [node.counters.merges > 0 for node in fleet.nodes.values()] == [False, True, True]


def test_a_late_joiner_is_silent_until_it_joins_and_then_gets_the_fleets_model():
    sim = {"late_nodes": ["node4"], "late_join_s": 3000}
    fleet = make_fleet(porto(), learners={"node4": Regression(4, rows=4)}, sim=sim)
    seen = record_deliveries(fleet)
    fleet.run()
    assert min(time for time, *ends, _ in seen if "node4" in ends) >= 3000
    assert np.abs(fleet.nodes["node4"].served - TRUTH).max() < 0.3  # four examples cannot tell 16 weights


def test_a_node_with_no_data_does_not_delay_the_end_and_learns_when_data_comes():
    empty = Regression(1, rows=0)
    fleet = make_fleet(PAIR, learners={"node1": empty})
    fleet.run()
    assert fleet.queue.now < 1200
    assert fleet.nodes["node1"].counters.updates == 0
    empty.__init__(1)
    fleet.data_arrived("node1")
    fleet.run()
    assert fleet.nodes["node1"].counters.updates == 20


def test_a_run_in_which_no_message_arrives_still_ends():
    fleet = make_fleet(PAIR, profile="paper", network={"loss": 1})
    fleet.run()
    assert fleet.unfinished == {"node0", "node1"}
    assert fleet.members["node0"].traffic.messages_lost > 20


def test_transfers_far_longer_than_a_round_are_waited_for():
    fleet = make_fleet(PAIR, profile="paper", network={"transfer_s": [20_000, 20_000]})
    fleet.run()
    assert not fleet.unfinished


def test_nodes_that_never_stop_need_an_end():
    with pytest.raises(InputError, match=r"sim\.duration_s"):
        make_fleet(PAIR, protocol={"stopping": "never"}).run()


def test_a_message_on_a_link_that_is_removed_is_lost():
    fleet = make_fleet(nx.empty_graph(PAIR), profile="paper", network={"delay_ms": 500_000})
    seen = record_deliveries(fleet)
    fleet.queue.at(0, fleet.connect, "node0", "node1")
    fleet.queue.at(400, fleet.disconnect, "node0", "node1")
    fleet.run(1000)
    traffic = fleet.members["node0"].traffic
    assert not seen
    assert traffic.messages_lost == traffic.messages_sent > 0


def test_a_node_that_is_replaced_starts_untrained_and_unlinked_and_its_old_work_is_dropped():
    fleet = make_fleet(PAIR, sim={"training_s": 100})
    fleet.run(350)
    old = fleet.nodes["node1"]
    updates = old.counters.updates
    assert old.state is State.TRAINING
    fleet.add_node("node1", Regression(7))
    assert (fleet.nodes["node1"].model.age, fleet.links()) == (0, [])
    fleet.connect("node0", "node1")
    fleet.run()
    assert old.counters.updates == updates
    assert fleet.nodes["node1"].counters.merges > 0


def test_the_overlay_joins_the_fleet_and_replaces_the_links_of_a_failed_node():
    sites = nx.create_empty_copy(default_topology(40))
    fleet = make_fleet(sites, sim={"neighbours": "overlay"}, protocol={"stopping": "never"})
    before = nx.Graph(fleet.links())
    assert len(before) == 40
    assert nx.is_connected(before)
    assert max(degree for _, degree in before.degree) <= fleet.settings.overlay.max_neighbours

    for name in before["node0"]:
        fleet.fail(name)
    fleet.run(100)
    after = nx.Graph(fleet.links())
    assert set(after) == set(before) - set(before["node0"])
    assert nx.is_connected(after)
    assert after.degree["node0"] >= 3
    assert all(a in fleet.members[b].targets for a, b in fleet.links())


@pytest.mark.parametrize("has_positions", [True, False])
def test_overlay_nodes_choose_as_if_they_knew_every_peer_also_after_failures(has_positions, monkeypatch):
    graph = default_topology(40) if has_positions else rename_nodes(nx.cycle_graph(40))
    delays = {(a, b): link_shape(graph, a, b).delay_ms for a in graph for b in graph if a != b}

    def record_links(extra_candidates):
        monkeypatch.setattr(membership, "EXTRA_CANDIDATES", extra_candidates)
        links, history = OverlayLinks(graph, OverlaySettings(), lambda a, b: delays[a, b]), []
        failing = [[name] for name in list(graph)[::3]]
        for names, alive in [(graph, True), *((n, False) for n in failing), *((n, True) for n in failing)]:
            links.set_alive(names, alive)
            history.append({name: links.get_targets(name) for name in graph})
        return history

    assert record_links(membership.EXTRA_CANDIDATES) == record_links(len(graph))


def test_no_overlay_node_exceeds_a_tight_neighbour_limit_when_a_node_is_added():
    fleet = make_fleet(default_topology(300), sim={"neighbours": "overlay"}, overlay={"max_neighbours": 5})
    fleet.add_node("new", Regression(0))
    assert max(degree for _, degree in nx.Graph(fleet.links()).degree) == 5


def test_overlay_work_grows_linearly_with_the_fleet():
    def count_pairs(nodes):
        graph, pairs = default_topology(nodes), []
        links = OverlayLinks(
            graph, OverlaySettings(), lambda a, b: pairs.append(1) or link_shape(graph, a, b).delay_ms
        )
        links.set_alive(graph, True)
        return len(pairs)

    assert count_pairs(400) < 12 * count_pairs(40)


def test_a_paper_round_lasts_until_its_slowest_transfer_ends():
    protocol = {"interval_s": 1, "send_probability": 1}
    fleet = make_fleet(porto(), profile="paper", protocol=protocol, network={"transfer_s": [25, 35]})
    seen = record_deliveries(fleet)
    fleet.run(300)
    arrivals = {
        peer: [time for time, *ends, _ in seen if ends == ["node4", peer]] for peer in porto()["node4"]
    }
    [period] = {round(gap, 6) for times in arrivals.values() for gap in np.diff(times)}
    firsts = [times[0] for times in arrivals.values()]
    assert 25 + max(firsts) - min(firsts) <= period <= 35.1


@pytest.mark.parametrize("protocol", [{"exchange": "push_pull"}, {"compression": "top_k", "subsample": 0.25}])
def test_push_pull_and_top_k_teach_nodes_that_cannot_learn_alone(protocol):
    learners = {name: Regression(index, rows=8) for index, name in enumerate(porto())}
    unguarded = {"max_updates": 80, "tolerance": None, "merge_tolerance": None}
    errors = []
    for graph in (porto(), nx.empty_graph(porto())):
        fleet = make_fleet(graph, learners=learners, protocol=protocol | unguarded)
        fleet.run()
        errors.append(np.mean([(node.served - TRUTH) ** 2 for node in fleet.nodes.values()]))
    assert errors[0] < 0.25 * errors[1]


def test_a_run_that_mostly_rolls_back_fails_with_the_settings_name():
    with pytest.raises(InputError, match=r"of 40 updates were rolled back.*protocol\.max_weight"):
        make_fleet(PAIR, protocol={"max_weight": 0.01}).run()


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"hostile": {"nodes": ["nod0"]}}, "hostile.nodes: the topology has no node 'nod0'"),
        ({"failures": {"outages": [{"link": ["node0", "node1"], "at_s": 1}]}}, "no link from 'node0'"),
        ({"failures": {"outages": [{"at_s": 1}]}}, "give either node"),
    ],
)
def test_a_setting_that_names_nothing_is_rejected(layer, message):
    with pytest.raises(InputError, match=message):
        make_fleet(porto(), **layer)


def test_the_manuals_own_learner_runs_and_prints_what_the_manual_says(capsys):
    manual = (ROOT / "docs/simulation.md").read_text()
    code = next(block for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "class " in block)
    exec(code, {})
    assert capsys.readouterr().out.strip() == code.rpartition("# ")[2].strip()
