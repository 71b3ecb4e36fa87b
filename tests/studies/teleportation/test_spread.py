import networkx as nx
import numpy as np
import pytest

from glnode.protocol.learner import Model
from glnode.sim.fleet import Fleet
from glnode.sim.settings import simulation_settings
from glnode.studies.teleportation.spread import WARM_UP_UPDATES, Lineage, build_overlay_variants
from glnode.topology import default_topology


class MarkerLearner:
    """Sets its own weight at its third update, so the weights show which nodes that update has reached."""

    def __init__(self, index, nodes):
        self.index, self.nodes, self.updates = index, nodes, 0

    def initial_weights(self):
        return np.zeros(self.nodes, np.float32)

    def score(self, weights):
        return 1.0

    def train(self, model):
        self.updates += 1
        weights = model.weights.copy()
        weights[self.index] += self.updates == 3
        return Model(weights, model.age + 1)


@pytest.mark.parametrize("network", [{}, {"transfer_s": (25, 35), "loss": 0.2}])
def test_lineage_agrees_with_the_weights_themselves(network):
    graph = nx.relabel_nodes(nx.cycle_graph(12), str)
    protocol = {"subsample": 1.0, "quantise": False, "stopping": "fixed", "max_updates": 35}
    settings = simulation_settings({"protocol": protocol, "network": network})
    fleet = Fleet(graph, {name: MarkerLearner(int(name), 12) for name in graph}, settings)
    lineage, marked_s = Lineage(fleet, traced_update=3), np.full((12, 12), np.inf)

    def record_marks(name, result):
        node_marked_s = marked_s[int(name)]
        node_marked_s[(result.model.weights > 0) & np.isinf(node_marked_s)] = fleet.queue.now

    fleet.on_update.append(record_marks)
    fleet.run()
    assert np.isfinite(marked_s).all()
    assert (lineage.reached_s == marked_s).all()
    assert (
        lineage.compute_seconds_to_reach(0.9) == np.sort(marked_s, axis=0)[10] - marked_s.diagonal()
    ).all()


@pytest.mark.slow
def test_long_links_spread_an_update_sooner_at_equal_traffic():
    graph = default_topology(60)

    def make_learners():
        return {name: MarkerLearner(index, 60) for index, name in enumerate(graph)}

    def measure_spread(settings):
        fleet = Fleet(graph, make_learners(), settings)
        lineage = Lineage(fleet, WARM_UP_UPDATES)
        fleet.run()
        sent = sum(node.counters.sent for node in fleet.nodes.values())
        return sent, np.median(lineage.compute_seconds_to_reach(0.9))

    settings = simulation_settings({"protocol": {"max_updates": 40}})
    variants = build_overlay_variants(graph, make_learners(), settings, seed=0)
    *nearest_only, (long_sent, long_s) = map(measure_spread, variants.values())
    for sent, seconds in nearest_only:
        assert long_sent == pytest.approx(sent, rel=0.1)
        assert long_s < 0.85 * seconds < np.inf
