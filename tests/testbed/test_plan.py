"""From a topology and data to each node's settings."""

import networkx as nx
import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.series.files import write_panel
from glnode.series.panel import Panel
from glnode.testbed.plan import get_api_ports, make_plan
from glnode.topology.files import write_topology

MONDAY_S = 1_704_067_200


@pytest.fixture
def files(tmp_path):
    """A hundred hourly rows for three sites in a line, whose ids are no host names."""
    values = np.arange(300.0).reshape(3, 100)
    write_panel(Panel(("a", "b", "c"), MONDAY_S, 3600, values), tmp_path / "load.csv")
    graph = nx.path_graph(["São Bento", "../x", "node0"])
    graph.edges["São Bento", "../x"].update(delay_ms=40, loss=0.1)
    write_topology(graph, tmp_path / "line.json")
    return tmp_path / "load.csv", tmp_path / "line.json"


def test_node_i_gets_column_i_and_the_topologys_links(files):
    plan = make_plan(*files, None, {})
    middle = plan.build_settings("node1")

    assert [plan.get_panel(name).names for name in plan.names] == [("a",), ("b",), ("c",)]
    assert plan.build_settings("node0").overlay.fixed == ("node1",)
    assert middle.overlay.fixed == ("node0", "node2")
    assert (middle.peers.links["node0"].delay_ms, middle.peers.links["node0"].loss) == (40, 0.1)
    assert (middle.step, middle.clock.origin, middle.clock.speed) == (3600, MONDAY_S + 80 * 3600, 3600)
    assert middle.peers.mdns and not middle.peers.seeds


def test_backtest_node_is_never_given_a_test_row(files):
    plan = make_plan(*files, None, {}, backtest=True)
    settings = plan.build_settings("node0")

    assert plan.get_panel("node0").values.tolist() == [list(range(80))]
    assert (settings.clock.speed, settings.protocol.stopping) == (0, "fixed")


def test_users_settings_beat_the_testbeds_defaults(files):
    settings = make_plan(*files, None, {"overlay": {"fixed": None}, "clock": {"speed": 60}}).build_settings(
        "node0"
    )
    assert (settings.overlay.fixed, settings.clock.speed) == (None, 60)


@pytest.mark.parametrize(
    "overrides", [{"api": {"port": 9000}}, {"name": "x"}, {"peers": {"host": "0.0.0.0"}}]
)
def test_setting_that_the_testbed_owns_is_rejected_rather_than_ignored(files, overrides):
    with pytest.raises(InputError, match="a testbed sets this itself"):
        make_plan(*files, None, overrides)


def test_directed_topology_is_rejected(files):
    write_topology(nx.cycle_graph(["a", "b", "c"], nx.DiGraph), files[1])
    with pytest.raises(InputError, match="directed"):
        make_plan(*files, None, {})


def test_file_with_very_many_series_is_not_given_a_process_for_each(tmp_path):
    names = tuple(f"function{index}" for index in range(101))
    write_panel(Panel(names, MONDAY_S, 60, np.ones((101, 5))), tmp_path / "wide.csv")

    with pytest.raises(InputError, match="--nodes 10"):
        make_plan(tmp_path / "wide.csv", None, None, {})
    assert len(make_plan(tmp_path / "wide.csv", None, 10, {}).get_panel("node0").names) == 11


def test_ports_end_at_65535():
    assert get_api_ports(65_526, 10)[-1] == 65_535
    with pytest.raises(InputError, match="too high"):
        get_api_ports(65_527, 10)
