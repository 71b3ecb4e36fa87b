"""One run of the MNIST study on real nodes, which load the classifier as a `learning.model` plug-in."""

import math
import tempfile
import time
from pathlib import Path

import networkx as nx

from glnode.common.errors import InputError
from glnode.common.settings import merge_layers
from glnode.learning.classifier import Examples
from glnode.studies.teleportation.curves import Curve, iter_evaluation_steps
from glnode.studies.teleportation.drivers import GOSSIP_LAYER
from glnode.studies.teleportation.study import RunContext
from glnode.testbed.backtest import STALL_TIMEOUT_S, fetch_model
from glnode.testbed.display import Display
from glnode.testbed.local import start_local_fleet
from glnode.testbed.plan import FleetPlan, check_node_count, check_overrides
from glnode.testbed.shared import list_node_names
from glnode.testbed.status import NodeStatus

PLUGIN = "glnode.learning.classifier:load_classifier"


def train_on_nodes(run: RunContext, base_port: int) -> Curve:
    """Train until `run` is finished. A step is one batch per node on average, counted from their updates."""
    settings, curve = run.settings, Curve()
    check_node_count(settings.nodes)
    check_overrides(settings.gossip, ("learning.model", "learning.options"))
    evaluation_steps = iter_evaluation_steps(settings.max_steps)
    due_step, last_step, progress_s = 0, 0, time.monotonic()
    updates: dict[str, int] = {}

    def evaluate_if_due(fleet: list[NodeStatus]) -> bool:
        nonlocal due_step, last_step, progress_s
        # A busy node may miss a poll, so its last known count is used.
        updates.update({node.node: node.updates for node in fleet if node.updates is not None})
        step = settings.batches_per_update * sum(updates.values()) // len(fleet)
        if step > last_step:
            last_step, progress_s = step, time.monotonic()
        if time.monotonic() > progress_s + stall_timeout_s:
            raise InputError(f"The nodes made no update for {stall_timeout_s:g} s; check what --set changes")
        if len(updates) < len(fleet) or step < due_step:
            return False
        due_step = next((later for later in evaluation_steps if later > step), settings.max_steps)
        weights = [fetch_model(node.url).served for node in fleet]
        return run.evaluate(curve, step, weights.__getitem__)

    with tempfile.TemporaryDirectory() as directory:
        plan = _make_plan(run, Path(directory))
        stall_timeout_s = STALL_TIMEOUT_S * max(1, plan.build_settings("node0").protocol.interval_s)
        with start_local_fleet(plan, base_port, Display(stderr=True, show_progress=False)) as fleet:
            progress_s = time.monotonic()  # forking the nodes is not a stall
            fleet.run_until(math.inf, evaluate_if_due)
            if fleet.interrupted:
                raise KeyboardInterrupt
    return curve


def _make_plan(run: RunContext, directory: Path) -> FleetPlan:
    """Write each node's partition to its own file in `directory`, so that no node reads another's data."""
    node_overrides = {}
    for index, name in enumerate(list_node_names(len(run.graph))):
        examples: Examples = run.partitions[index]
        examples.save(directory / f"{name}.npz")
        options = {
            "path": str(directory / f"{name}.npz"),
            "rate": run.spec.rate,
            "batches_per_update": run.settings.batches_per_update,
            "shared_seed": run.spec.seed,
            "node": index,
        }
        node_overrides[name] = {"learning": {"model": PLUGIN, "options": options}}
    overrides = merge_layers(GOSSIP_LAYER, run.settings.gossip)
    return FleetPlan(graph=nx.Graph(run.graph), overrides=overrides, node_overrides=node_overrides)
