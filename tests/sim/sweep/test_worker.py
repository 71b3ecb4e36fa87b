import numpy as np

from glnode.profiles import resolve_settings
from glnode.series.files import write_panel
from glnode.sim.settings import PAPER_TIME_SCALE
from glnode.sim.sweep.plan import Source, SweepSettings
from glnode.sim.sweep.worker import execute_run
from tests.sim.toys import generate_waves


def make_settings(updates=25, **run):
    protocol = {"max_updates": updates, "send_probability": 1}
    return resolve_settings(
        SweepSettings, PAPER_TIME_SCALE, {"profile": "paper", "protocol": protocol, "run": run}
    )


def count_messages(nodes, connectivity):
    return execute_run(
        make_settings(learn=False, nodes=nodes, connectivity=connectivity), "gossip", 0, None, None
    )


def test_messages_a_node_are_flat_in_the_fleets_size_and_grow_with_its_degree():
    by_size = [count_messages(nodes, 3)["messages_per_node"] for nodes in (10, 30, 90)]
    assert max(by_size) < 1.15 * min(by_size)
    by_degree = [count_messages(20, connectivity) for connectivity in (3, 7, 11, 15, 19)]
    assert (
        np.corrcoef([(run["edges_per_node"], run["messages_per_node"]) for run in by_degree], rowvar=False)[
            0, 1
        ]
        > 0.98
    )


def test_counting_without_a_model_gives_the_messages_of_real_training(tmp_path):
    write_panel(generate_waves(4, 60), tmp_path / "data.csv")
    data = Source("data.csv", (tmp_path / "data.csv").read_bytes())
    real, counted = (
        execute_run(make_settings(5, learn=learn, nodes=4), "gossip", 3, data, None)
        for learn in (True, False)
    )
    for figure in ("messages_sent", "messages_discarded", "virtual_seconds"):
        assert counted[figure] == real[figure] > 0
