"""Executes one run of a sweep."""

from typing import Any

import networkx as nx
import numpy as np

from glnode.protocol.learner import Model, Weights
from glnode.sim.backtest import simulate
from glnode.sim.fleet import Fleet
from glnode.sim.settings import apply_update_budget
from glnode.sim.sites import DEMO_NODES, load_sites
from glnode.sim.sweep.plan import Source, SweepSettings
from glnode.sim.training import run_fleet
from glnode.topology.defaults import default_topology, generate_random_sites


class NullLearner:
    """A learner that only ages. Under fixed stopping, message counts do not depend on the model."""

    def initial_weights(self) -> Weights:
        return np.zeros(1, np.float32)

    def score(self, weights: Weights) -> float:
        return 1.0

    def train(self, model: Model) -> Model:
        return Model(model.weights, model.age + 1)


def execute_run(
    settings: SweepSettings, method: str, seed: int, data: Source | None, graph: nx.Graph | None
) -> dict[str, Any]:
    """Return the method's entry in metrics.json."""
    inputs = settings.run
    if inputs.connectivity:
        graph = generate_random_sites(inputs.nodes or DEMO_NODES, inputs.connectivity, seed)
    if not inputs.learn:
        graph = default_topology(inputs.nodes or DEMO_NODES, seed) if graph is None else graph
        return _count_messages(graph, settings, seed)
    content, name = (data.content, data.name) if data else (None, "")
    sites = load_sites(content, graph, settings, seed, inputs.nodes, settings.sim.step_s, name)
    return simulate(sites, settings, [method], seed).metrics[method]


def _count_messages(graph: nx.Graph, settings: SweepSettings, seed: int) -> dict[str, Any]:
    settings = settings if settings.sim.duration_s else apply_update_budget(settings)
    training = run_fleet(Fleet(graph, dict.fromkeys(graph, NullLearner()), settings, seed))
    return {
        "messages_sent": training.messages_sent,
        "messages_discarded": training.messages_discarded,
        "messages_per_node": training.messages_sent / len(graph),
        "discarded_per_node": training.messages_discarded / len(graph),
        "edges_per_node": graph.number_of_edges() / len(graph),
        **{name: training.details[name] for name in ("updates_per_node", "virtual_seconds", "messages_lost")},
    }
