"""A learner that costs nothing, and small data for the real one."""

import networkx as nx
import numpy as np

from glnode.protocol.learner import Model
from glnode.series.panel import Panel
from glnode.sim.fleet import Fleet
from glnode.sim.settings import simulation_settings

SIZE = 16
TRUTH = np.linspace(-1, 1, SIZE)


class Regression:
    """Least squares on `rows` noisy examples of one line."""

    def __init__(self, seed, rows=60):
        rng = np.random.default_rng(seed)
        self.x = rng.normal(size=(rows, SIZE))
        self.y = self.x @ TRUTH + rng.normal(0, 0.3, rows)

    def initial_weights(self):
        return np.zeros(SIZE, np.float32)

    def score(self, weights):
        return float(np.mean((self.x @ weights - self.y) ** 2)) if len(self.y) else np.nan

    def train(self, model):
        if not len(self.y):
            return model
        gradient = self.x.T @ (self.x @ model.weights - self.y) / len(self.y)
        return Model((model.weights - 0.2 * gradient).astype(np.float32), model.age + len(self.y))


def rename_nodes(graph):
    return nx.relabel_nodes(graph, {node: f"node{node}" for node in graph})


def make_fleet(graph, seed=0, learners=None, **layer):
    settings = simulation_settings({"protocol": {"stopping": "fixed", "max_updates": 20}}, layer)
    baseline = {name: Regression(index) for index, name in enumerate(graph)}
    return Fleet(graph, baseline | (learners or {}), settings, seed)


def record_deliveries(fleet):
    """Fills with (time, sender, receiver, message) as the fleet runs."""
    seen = []
    fleet.on_delivery.append(lambda *delivery: seen.append((fleet.queue.now, *delivery)))
    return seen


def generate_waves(series=3, steps=240, seed=0):
    """Hourly counts with a daily cycle, at a different level in each series."""
    hours = np.arange(steps)
    levels = 50 * np.arange(1, series + 1)[:, None] * (1.2 + np.sin(2 * np.pi * hours / 24))
    values = np.random.default_rng(seed).poisson(levels).astype(float)
    return Panel(tuple(f"s{row}" for row in range(series)), 1_704_067_200, 3600, values)
