from pathlib import Path

import numpy as np
import pytest

from glnode.sim.sweep.plan import read_plan
from glnode.sim.sweep.worker import execute_run
from glnode.topology import porto
from tests.sim.toys import TRUTH, make_fleet

HOSTILE = ["node0", "node5"]


def compute_worst_honest_error(attack, **protocol):
    protocol = {"max_updates": 60, "mature_age": 200, "subsample": 1} | protocol
    fleet = make_fleet(porto(), hostile={"nodes": HOSTILE, "attack": attack}, protocol=protocol)
    fleet.run()
    honest = [node for name, node in fleet.nodes.items() if name not in HOSTILE]
    return max(np.mean((node.served - TRUTH) ** 2) for node in honest), fleet.nodes["node4"].counters.rejected


@pytest.mark.parametrize(
    ("attack", "reason"),
    [
        ("non_finite", "non_finite"),
        ("huge", "huge"),
        ("random", "loss"),
        ("sign_flip", "loss"),
        ("inflated_age", "age"),
        ("flood", "flood"),
        ("oversized", "oversized"),
    ],
)
def test_each_attack_is_counted_and_the_honest_nodes_still_learn(attack, reason):
    error, rejected = compute_worst_honest_error(attack)
    assert rejected[reason] > 20
    assert error < 0.005


@pytest.mark.parametrize("attack", ["random", "sign_flip", "inflated_age", "flood"])
def test_the_attacks_that_pass_the_magnitude_check_degrade_a_node_without_its_guards(attack):
    assert compute_worst_honest_error(attack, tolerance=None, merge_tolerance=None, mature_age=None)[0] > 0.02


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_forecasters_error_rises_by_at_most_five_percent_under_attack_loss_and_restarts():
    sweep = Path(__file__).parents[2] / "sweeps/robustness.toml"
    undisturbed, *others = read_plan(sweep, {"protocol": {"max_updates": 50}}, seeds=1).runs
    reference = execute_run(undisturbed.settings, "gossip", 0, None, None)
    assert len(others) == 9
    for run in others:
        metrics = execute_run(run.settings, "gossip", 0, None, None)
        assert metrics["messages_rejected"] + metrics["messages_lost"] + metrics["node_failures"] > 5
        honest = [name for name in metrics["nodes"] if name not in run.settings.hostile.nodes]
        baseline, now = (
            sum(m["nodes"][name]["classical_mse"] for name in honest) for m in (reference, metrics)
        )
        assert now <= 1.05 * baseline, run.point.label
