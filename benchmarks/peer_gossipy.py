"""One gossip task in gossipy and in glnode's simulator: logistic regression on 100 nodes.

In each round a node pushes its model to one random neighbour, which averages it with its own and trains
one epoch. Usage: python -m benchmarks.peer_gossipy. It prints, as JSON, each simulator's CPU seconds,
updates and mean test accuracy. glnode runs twice: with gossipy's torch module, and with a NumPy learner.
gossipy's evaluation during the run is off, while glnode scores every update.
"""

import json
import logging
import time
from collections.abc import Callable

import networkx as nx
import numpy as np
import torch
from torch import nn

from glnode.learning.plugins.torch_learner import TorchLearner
from glnode.protocol.learner import Model, Weights
from glnode.sim.fleet import Fleet
from glnode.sim.settings import simulation_settings

# The size of the Spambase task in gossipy's examples.
NODES, FEATURES, EXAMPLES_PER_NODE, VALIDATION_SIZE = 100, 57, 41, 5
ROUNDS, BATCH_SIZE, LEARNING_RATE = 30, 32, 0.1
GRAPH = nx.random_regular_graph(20, NODES, seed=0)
MODULE = nn.Linear(FEATURES, 2)


def generate_examples(count: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = torch.randn(count, FEATURES, generator=torch.Generator().manual_seed(seed))
    return inputs, (inputs @ torch.linspace(-1, 1, FEATURES) > 0).long()


TRAINING = [generate_examples(EXAMPLES_PER_NODE, node) for node in range(NODES)]
VALIDATION = [generate_examples(VALIDATION_SIZE, NODES + node) for node in range(NODES)]
TEST_INPUTS, TEST_LABELS = generate_examples(1000, 2 * NODES)


def summarize_run(cpu_seconds: float, updates: int, outputs: list[torch.Tensor]) -> dict[str, float]:
    accuracy = (torch.stack(outputs).argmax(dim=2) == TEST_LABELS).float().mean()
    return {"cpu_seconds": cpu_seconds, "updates": updates, "accuracy": float(accuracy)}


def make_torch_learner(node: int) -> TorchLearner:
    options = {"batch_size": BATCH_SIZE, "learning_rate": LEARNING_RATE, "optimizer": "sgd", "seed": node}
    return TorchLearner(MODULE, TRAINING[node], VALIDATION[node], loss=nn.functional.cross_entropy, **options)


class NumpyLearner:
    """The same model, loss and optimizer, with the gradient written out."""

    def __init__(self, node: int) -> None:
        self._inputs, self._labels = (
            self._add_bias(TRAINING[node][0]),
            np.eye(2, dtype="f")[TRAINING[node][1]],
        )
        self._validation = self._add_bias(VALIDATION[node][0]), 2 * VALIDATION[node][1].numpy() - 1
        self._rng = np.random.default_rng(node)

    @staticmethod
    def _add_bias(inputs: torch.Tensor) -> np.ndarray:
        return np.column_stack([inputs.numpy(), np.ones(len(inputs), "f")])

    def initial_weights(self) -> Weights:
        return torch.vstack([MODULE.weight.T, MODULE.bias]).detach().numpy().ravel()

    def predict(self, weights: Weights, inputs: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self._add_bias(inputs) @ weights.reshape(-1, 2))

    def score(self, weights: Weights) -> float:
        inputs, signs = self._validation
        return (
            float(np.logaddexp(0, signs * (inputs @ (weights[::2] - weights[1::2]))).sum()) / VALIDATION_SIZE
        )

    def train(self, model: Model) -> Model:
        matrix, order = model.weights.reshape(-1, 2), self._rng.permutation(EXAMPLES_PER_NODE)
        for start in range(0, EXAMPLES_PER_NODE, BATCH_SIZE):
            rows = order[start : start + BATCH_SIZE]
            inputs = self._inputs[rows]
            odds = np.exp(inputs @ matrix)
            errors = odds / odds.sum(axis=1, keepdims=True) - self._labels[rows]
            matrix = matrix - LEARNING_RATE / len(rows) * (inputs.T @ errors)
        return Model(matrix.ravel(), model.age + EXAMPLES_PER_NODE)


def run_glnode(make_learner: Callable[[int], TorchLearner | NumpyLearner]) -> dict[str, float]:
    started = time.process_time()
    protocol = {"send_probability": 0.01, "merge": "average", "serve": "latest", "max_updates": 10**6}
    sim = {"training_s": 0, "start_window_s": 30, "duration_s": 30 * ROUNDS}
    settings = simulation_settings({"profile": "paper", "protocol": protocol, "sim": sim})
    learners = {str(node): make_learner(node) for node in GRAPH}
    fleet = Fleet(nx.relabel_nodes(GRAPH, str), learners, settings)
    fleet.run()
    return summarize_run(
        time.process_time() - started,
        sum(node.counters.updates for node in fleet.nodes.values()),
        [learners[name].predict(node.served, TEST_INPUTS) for name, node in fleet.nodes.items()],
    )


def run_gossipy() -> dict[str, float]:
    from gossipy.core import AntiEntropyProtocol, StaticP2PNetwork
    from gossipy.data import DataDispatcher
    from gossipy.data.handler import ClassificationDataHandler
    from gossipy.model.handler import TorchModelHandler
    from gossipy.model.nn import LogisticRegression
    from gossipy.node import GossipNode
    from gossipy.simul import GossipSimulator

    logging.disable()
    started, ticks_per_round = time.process_time(), 100
    inputs, labels = (torch.cat(column) for column in zip(*TRAINING, strict=True))
    dispatcher = DataDispatcher(
        ClassificationDataHandler(inputs, labels, test_size=0), NODES, eval_on_user=False
    )
    handler = TorchModelHandler(
        LogisticRegression(FEATURES, 2),
        torch.optim.SGD,
        {"lr": LEARNING_RATE},
        nn.functional.cross_entropy,
        batch_size=BATCH_SIZE,
    )
    network = StaticP2PNetwork(NODES, nx.to_numpy_array(GRAPH))
    nodes = GossipNode.generate(dispatcher, network, handler, ticks_per_round, sync=True)
    simulator = GossipSimulator(nodes, dispatcher, ticks_per_round, AntiEntropyProtocol.PUSH)
    simulator.init_nodes()
    simulator.start(ROUNDS)
    outputs = [node.model_handler.model(TEST_INPUTS) for node in nodes.values()]
    return summarize_run(time.process_time() - started, NODES * (ROUNDS + 1), outputs)


if __name__ == "__main__":
    torch.set_num_threads(1)
    np.random.seed(0)
    # torch.optim imports torch's compiler on first use, which is charged to neither side.
    torch.optim.SGD(nn.Linear(1, 1).parameters(), lr=1).step()
    results = {"torch": run_glnode(make_torch_learner), "numpy": run_glnode(NumpyLearner)}
    print(json.dumps(results | {"gossipy": run_gossipy()}))
