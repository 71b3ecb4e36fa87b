"""The two simulated drivers of the MNIST study: synchronous steps, and asynchronous gossip."""

from collections.abc import Sequence

import networkx as nx
import numpy as np

from glnode.common.errors import InputError
from glnode.common.settings import Layer
from glnode.learning.classifier import Classifier
from glnode.protocol.jobs import Trained
from glnode.protocol.learner import Weights
from glnode.sim.fleet import Fleet
from glnode.sim.settings import SimSettings, simulation_settings

STALL_TIMEOUT_ROUNDS = 100

# A node has two digits, so scoring models on local data would reject those that know the other eight.
# Each round it therefore averages the full models of all its neighbours.
GOSSIP_LAYER: Layer = {
    "profile": "paper",
    "protocol": {
        "send_probability": 1.0,
        "merge": "average",
        "cache_threshold": 1000,
        "merge_count": 1000,
        "deadline_rounds": 1,
        "cache_while_training": True,
        "serve": "latest",
        "max_updates": 10**9,
    },
}


def build_gossip_settings(overrides: Layer) -> SimSettings:
    return simulation_settings(GOSSIP_LAYER, overrides)


class GossipDriver:
    """The protocol core in the simulator, with no common clock. A step is one batch per node, on average."""

    def __init__(
        self, graph: nx.Graph, learners: Sequence[Classifier], settings: SimSettings, seed: int
    ) -> None:
        self._names = list(graph)
        self._fleet = Fleet(graph, dict(zip(graph, learners, strict=True)), settings, seed)
        self._fleet.on_update.append(self._on_update)
        self._pending_batches, self._batches_per_update = 0, learners[0].batches_per_update
        self._averaged = {name: node.model.weights for name, node in self._fleet.nodes.items()}

    def step(self) -> None:
        self._pending_batches += len(self._names)
        settings, queue = self._fleet.settings, self._fleet.queue
        if self._pending_batches > 0:
            timeout_s = STALL_TIMEOUT_ROUNDS * (settings.protocol.interval_s + settings.sim.training_s)
            queue.run(queue.now + settings.sim.start_window_s + timeout_s)
        if self._pending_batches > 0:
            raise InputError("The nodes stopped training before the study ended; check what --set changes")

    def get_weights(self, node: int) -> Weights:
        """Return the node's latest average, which is also what `LockstepDriver` evaluates."""
        return self._averaged[self._names[node]]

    def _on_update(self, name: str, result: Trained) -> None:
        self._averaged[name] = result.start.weights
        self._pending_batches -= self._batches_per_update
        if self._pending_batches <= 0:
            self._fleet.queue.stop()


class LockstepDriver:
    """The paper's synchronous steps: every node trains on one batch, then averages with its neighbours.

    A hundred models are 80 MB, so memory bandwidth is the bottleneck. A step visits each node once, in
    reverse Cuthill-McKee order. It computes the average deferred from the previous step and trains it while
    it is in the CPU cache, reusing the buffer of a model that has no reader left.
    """

    def __init__(self, graph: nx.Graph, learners: Sequence[Classifier]) -> None:
        indexed_graph = nx.convert_node_labels_to_integers(graph)
        self._groups = [[node, *indexed_graph[node]] for node in range(len(indexed_graph))]
        self._order = list(nx.utils.reverse_cuthill_mckee_ordering(indexed_graph))
        last_reader = {member: node for node in self._order for member in self._groups[node]}
        self._last_read_by = [[m for m in group if last_reader[m] == group[0]] for group in self._groups]
        self._learners = learners
        initial = learners[0].initial_weights()
        self._trained = [initial.copy() for _ in learners]
        self._free_buffers: list[Weights] = []

    def step(self) -> None:
        trained = list(self._trained)
        for node in self._order:
            trained[node] = self.get_weights(node, self._free_buffers.pop() if self._free_buffers else None)
            self._learners[node].train_batch(trained[node])
            self._free_buffers += [self._trained[member] for member in self._last_read_by[node]]
        self._trained = trained

    def get_weights(self, node: int, out: Weights | None = None) -> Weights:
        """Return the mean of the trained models of `node` and its neighbours."""
        first, second, *others = (self._trained[member] for member in self._groups[node])
        total = np.add(first, second, out=out)
        for other in others:
            total += other
        total *= np.float32(1 / (2 + len(others)))
        return total
