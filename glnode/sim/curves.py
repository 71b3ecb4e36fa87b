"""Learning curves: the monitored nodes' models at each checkpoint, beside the benchmark models."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from glnode.learning.distribution import Floats
from glnode.learning.settings import LearningSettings
from glnode.protocol.learner import Weights
from glnode.sim.evaluation import make_caching_forecaster
from glnode.sim.metrics import Means
from glnode.sim.sites import Sites
from glnode.sim.training import Checkpoint, Training, select_monitored_nodes

SAMPLE_SIZE = 1000
BENCHMARKS = ("central", "fedavg")  # the methods whose final model is the same for all nodes


class ValidationSample:
    """A fixed sample of the monitored nodes' test values, forecast one step ahead with no fallback."""

    def __init__(self, sites: Sites, settings: LearningSettings) -> None:
        nodes = select_monitored_nodes(list(sites.panels))
        panel = self._panel = sites.pool_history(nodes)
        self._forecaster = make_caching_forecaster(settings, sites.step_s)
        rows, steps = np.nonzero(~np.isnan(panel.values[:, sites.first :]))
        indices = np.sort(np.random.default_rng(0).permutation(len(rows))[:SAMPLE_SIZE])
        rows, origins = rows[indices], steps[indices] + sites.first
        self._actual = panel.values[rows, origins]
        self._nodes = np.repeat(nodes, [len(sites.panels[node].names) for node in nodes])[rows]
        self._rows, self._origins = rows, origins

    def forecast(self, weights: Weights | None) -> Floats:
        if weights is None or not len(self._rows):
            return np.full(len(self._actual), np.nan)
        return self._forecaster.predict_distribution(weights, self._panel, self._rows, self._origins, 1).mean[
            :, 0
        ]

    def score_checkpoint(self, checkpoint: Checkpoint, benchmarks: Mapping[str, Floats]) -> dict[str, Any]:
        """Return the mean squared errors on local and on all values, and the distance to each benchmark."""
        means = Means()
        distinct = {id(weights): weights for weights in checkpoint.weights.values()}
        forecasts = {key: self.forecast(weights) for key, weights in distinct.items()}
        for node, weights in checkpoint.weights.items():
            forecast = forecasts[id(weights)]
            squares = (forecast - self._actual) ** 2
            means.add("local_mse", squares[self._nodes == node])
            means.add("fleet_mse", squares)
            for name, benchmark in benchmarks.items():
                means.add(name, (forecast - benchmark) ** 2)
        return {
            "time_s": checkpoint.time_s,
            "updates": checkpoint.updates,
            "local_mse": means["local_mse"],
            "fleet_mse": means["fleet_mse"],
            "distance_to": {name: means[name] for name in benchmarks},
        }


def compute_learning_curves(
    sites: Sites, settings: LearningSettings, trainings: Mapping[str, Training]
) -> dict[str, list[dict[str, Any]]]:
    recorded = {method: training for method, training in trainings.items() if training.checkpoints}
    if not recorded:
        return {}
    sample, any_node = ValidationSample(sites, settings), next(iter(sites.panels))
    benchmarks = {
        name: sample.forecast(trainings[name].weights[any_node]) for name in BENCHMARKS if name in trainings
    }
    return {
        method: [sample.score_checkpoint(checkpoint, benchmarks) for checkpoint in training.checkpoints]
        for method, training in recorded.items()
    }
