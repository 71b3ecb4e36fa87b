"""A running local testbed from end to end: discovery, learning and faults among real processes."""

import json

import pytest

from glnode.daemon.client import build_route
from tests.testbed.running import LocalRun, has_exited
from tests.waiting import wait_until

FAST_TIMERS = ("--set=protocol.interval_s=0.5", "--set=peers.probe_interval_s=0.4")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Four nodes, each linked to the other three."""
    with LocalRun(4, tmp_path_factory.mktemp("fleet"), *FAST_TIMERS) as run:
        run.wait_until_learned()
        yield run


def get_other_nodes(index):
    return {f"node{other}" for other in range(4) if other != index}


def wait_until_connected(fleet):
    wait_until(
        lambda: all(set(fleet.get_state(index)["neighbours"]) == get_other_nodes(index) for index in range(4))
    )


def test_nodes_find_each_other_by_mdns_and_beat_the_naive_forecast(fleet):
    wait_until_connected(fleet)
    wait_until(lambda: all(state["error"] < state["naive_error"] for state in fleet.get_states()))

    assert [state["id"] for state in fleet.get_states()] == ["node0", "node1", "node2", "node3"]
    assert all(state["link_shaping"] == "emulated" for state in fleet.get_states())
    assert "Heart of the City Auckland, CC BY 4.0" in fleet.output


def test_nodes_listen_on_loopback_only(fleet):
    ends = [end for child in fleet.list_children() for end in child.net_connections("tcp")]
    assert {end.laddr.ip for end in ends} == {"127.0.0.1"}


def test_killed_node_is_dropped_and_taken_back_with_its_model_and_history(fleet):
    wait_until_connected(fleet)
    # A kill loses the updates since the last save, so make a save first.
    saved = fleet.get_state(3)
    fleet.run_glnode("testbed", "stop", "node3")
    fleet.run_glnode("testbed", "start", "node3")
    wait_until_connected(fleet)
    # The replay cannot bring this series back.
    point = {"series": "posted", "timestamp": "2023-07-01T00:00:00Z", "value": 7}
    fleet.get_client(3).send("POST", "/v1/observations", {"observations": [point]})

    fleet.find_node_process(3).kill()
    wait_until(lambda: not any("node3" in fleet.get_live_peers(index) for index in range(3)))
    fleet.run_glnode("testbed", "cut", "node3")  # so that its model cannot come from a peer
    fleet.run_glnode("testbed", "start", "node3")
    restarted = wait_until(lambda: fleet.get_state(3))

    assert restarted["model_age"] >= saved["model_age"] > 0
    assert restarted["merges"] >= saved["merges"] > 0
    assert wait_until(lambda: fleet.get(3, build_route("/v1/history", "posted")))["points"][-1]["value"] == 7
    fleet.get_client(3).send("DELETE", "/v1/series/posted")
    fleet.run_glnode("testbed", "heal")
    wait_until_connected(fleet)
    wait_until(lambda: fleet.get_state(3)["merges"] > restarted["merges"])


def test_cut_link_drops_only_its_two_ends_and_heals(fleet):
    wait_until_connected(fleet)
    fleet.run_glnode("testbed", "cut", "node0", "node1")
    wait_until(lambda: fleet.get_live_peers(0) == fleet.get_live_peers(1) == {"node2", "node3"})
    wait_until(lambda: fleet.get_live_peers(2) == get_other_nodes(2))
    fleet.run_glnode("testbed", "heal", "1", "0")
    wait_until_connected(fleet)


def test_partition_leaves_two_islands_until_it_is_healed(fleet):
    fleet.run_glnode("testbed", "cut", "node0,node1")
    wait_until(
        lambda: [fleet.get_live_peers(index) for index in range(4)] == [{f"node{i}"} for i in (1, 0, 3, 2)]
    )
    fleet.run_glnode("testbed", "heal")
    wait_until_connected(fleet)


def test_status_shows_a_stopped_node_as_down(fleet):
    fleet.run_glnode("testbed", "stop", "--kill", "node2")
    status = json.loads(fleet.run_glnode("testbed", "status", "--json").stdout)
    fleet.run_glnode("testbed", "start", "node2")

    assert [node["state"] == "DOWN" for node in status] == [False, False, True, False]
    wait_until_connected(fleet)


def test_second_testbed_keeps_to_itself_and_its_nodes_end_when_it_is_killed(fleet):
    with LocalRun(2, fleet.directory, *FAST_TIMERS) as second:
        wait_until(lambda: second.get_live_peers(0) and second.get_live_peers(1))
        ports = [
            {str(end.laddr.port) for c in run.list_children() for end in c.net_connections()}
            for run in (fleet, second)
        ]
        for run, run_ports in zip((fleet, second), ports, strict=True):
            assert {peer["address"].split(":")[1] for peer in run.get(0, "/v1/peers")} <= run_ports
        error_output = fleet.run_glnode("testbed", "stop", "node1", check=False).stderr
        assert (
            f"--base-port {fleet.base_port}" in error_output
            and f"--base-port {second.base_port}" in error_output
        )

        children = second.list_children()
        second.process.kill()
        wait_until(lambda: all(map(has_exited, children)))

    assert len(children) == 2
    fleet.run_glnode("testbed", "status")  # which now finds one, and clears away what the other left
    assert len(list(fleet.directory.glob("glnode-testbed-*"))) == 1
