"""The simulator's backtest, with real nodes doing the training."""

import math
import time
from pathlib import Path
from typing import Any

from glnode.common.errors import InputError
from glnode.daemon import model_file
from glnode.daemon.client import Client
from glnode.protocol.counters import Counters, check_rollbacks, summarize_rollbacks
from glnode.protocol.learner import Weights
from glnode.protocol.node import State
from glnode.sim.backtest import evaluate_trainings, prepare_output
from glnode.sim.results import Backtest
from glnode.sim.training import Training
from glnode.testbed.display import Display
from glnode.testbed.local import START_TIMEOUT_S, LocalFleet, start_local_fleet
from glnode.testbed.plan import ReplayPlan
from glnode.testbed.session import show_commands, show_plan
from glnode.testbed.status import NodeStatus

# A node with no data never reaches its last update.
STALL_TIMEOUT_S = 60


def run_backtest(
    plan: ReplayPlan, base_port: int, duration_s: float | None, out: Path, display: Display
) -> Backtest:
    """Train until every node has stopped, the time is up or the user interrupts; then score the weights."""
    prepare_output(out)
    settings = plan.build_settings(plan.names[0])
    show_plan(plan, display)
    with start_local_fleet(plan, base_port, display) as fleet:
        show_commands(fleet, display, plan.get_panel("node0").names[0])
        display.print_line(
            "Training until every node has stopped. Ctrl-C ends it early and scores what there is.\n"
        )
        stall_timeout_s = STALL_TIMEOUT_S * max(1, settings.protocol.interval_s)
        status = fleet.run_until(duration_s or math.inf, _TrainingEndCondition(stall_timeout_s))
        if unfinished := sum(node.state != State.STOPPED for node in status):
            display.print_line(f"Training was cut short at {unfinished} of {len(status)} nodes.")
        training = _collect_training(fleet, plan)
    trainings = {"gossip": training, "naive": None, "seasonal_naive": None}
    return evaluate_trainings(plan.sites, settings, trainings, out)


class _TrainingEndCondition:
    """True once every node has stopped, or none has made an update for `stall_timeout_s`."""

    def __init__(self, stall_timeout_s: float) -> None:
        self._stall_timeout_s = stall_timeout_s
        self._updates: dict[str, int] = {}
        self._changed_s = time.monotonic()

    def __call__(self, fleet: list[NodeStatus]) -> bool:
        updates = self._updates | {node.node: node.updates for node in fleet if node.updates is not None}
        if updates != self._updates:
            self._updates, self._changed_s = updates, time.monotonic()
        stalled = time.monotonic() - self._changed_s > self._stall_timeout_s
        return stalled or all(node.state == State.STOPPED for node in fleet)


def fetch_model(url: str) -> model_file.ModelFile:
    with Client(url).open("GET", "/v1/model") as response:
        return model_file.decode(response.read())


def _collect_training(fleet: LocalFleet, plan: ReplayPlan) -> Training:
    """Fetch each node's served weights and counters. A node that is down is restarted first."""
    fleet.interrupted = False
    fleet.processes.start(plan.names)
    status = fleet.run_until(START_TIMEOUT_S, lambda nodes: all(node.is_reachable for node in nodes))
    if unreachable := [node.node for node in status if not node.is_reachable]:
        raise InputError(f"{', '.join(unreachable)} did not respond, so there is nothing to score.")
    weights: dict[str, Weights | None] = {}
    nodes: dict[str, dict[str, Any]] = {}
    counters = []
    for node in status:
        site, saved = plan.site_ids[node.node], fetch_model(node.url)
        weights[site] = saved.served if saved.model.age else None
        state = Client(node.url).get("/v1/state")
        counters.append(Counters.from_dict(state["counters"]))
        nodes[site] = {
            **{
                key: state[key] for key in ("updates", "merges", "messages_sent", "bytes_sent", "cpu_seconds")
            },
            "messages_discarded": counters[-1].discarded.total(),
            "messages_rejected": counters[-1].rejected.total(),
        }
    check_rollbacks(counters)
    total = {key: sum(node[key] for node in nodes.values()) for key in nodes[site]}
    return Training(
        weights,
        total["messages_sent"],
        total["messages_discarded"],
        total["bytes_sent"],
        total["cpu_seconds"],
        {"messages_rejected": total["messages_rejected"], "updates_per_node": total["updates"] / len(nodes)}
        | summarize_rollbacks(counters),
        nodes,
    )
