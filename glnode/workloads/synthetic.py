"""A synthetic, seeded mobility workload, for fleets larger than any data set.

People live near one tower and spend their working days and evenings out near others, so towers
differ in size and in the shape of their day, and neighbouring towers are correlated.
"""

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.series.panel import Panel
from glnode.series.table import MAX_CELLS

LABEL = "Synthetic mobility workload: generated from a seed, not measured."
START_S = 1_704_067_200  # Monday 1 January 2024

_PEOPLE_PER_TOWER = 400
_REQUESTS_PER_PERSON_HOUR = 4.0
_NOISE_TIME_CONSTANT_S = 3 * 3600
_NOISE_SCALE = 0.15


def generate_synthetic_panel(graph: nx.Graph, steps: int = 1000, step_s: int = 900, seed: int = 0) -> Panel:
    """Return the requests per step at each of the graph's nodes."""
    if steps * len(graph) > MAX_CELLS:
        raise InputError(
            f"{len(graph):,} nodes with {steps:,} steps exceed the limit of {MAX_CELLS:,} values."
        )
    rng = np.random.default_rng(seed)
    adjacency = nx.to_scipy_sparse_array(graph, weight=None, dtype=float)
    degrees = adjacency.sum(axis=1)

    def sample_field() -> NDArray[np.float64]:
        """Return a standard normal value per tower, correlated with those of its neighbours."""
        noise = rng.standard_normal(len(graph))
        return (noise + adjacency @ noise) / np.sqrt(1 + degrees)

    capacities = np.exp(
        np.array([[0.5], [1.0], [1.1]]) * [sample_field(), sample_field(), sample_field()]
    )  # homes, jobs, venues
    capacities *= _PEOPLE_PER_TOWER / capacities.mean(axis=1, keepdims=True)
    start_s = START_S // step_s * step_s
    hours = (start_s - START_S + step_s * (np.arange(steps) + 0.5)) / 3600
    shares, activity = _compute_routine(hours)

    values = np.empty((len(graph), steps))
    decay, fluctuation = np.exp(-step_s / _NOISE_TIME_CONSTANT_S), sample_field()
    for step in range(steps):
        fluctuation = decay * fluctuation + np.sqrt(1 - decay**2) * sample_field()
        people = shares[step] @ capacities * np.exp(_NOISE_SCALE * fluctuation)
        values[:, step] = rng.poisson(people * activity[step] * _REQUESTS_PER_PERSON_HOUR * step_s / 3600)
    return Panel(tuple(map(str, graph)), start_s, step_s, values)


def _compute_routine(hours: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the shares of people (home, at work, out) and their activity, by hours since Monday 00:00."""

    def make_window(start: float, end: float) -> NDArray[np.float64]:
        from_middle = np.abs((hours - (start + end) / 2 + 12) % 24 - 12)
        return 1 / (1 + np.exp((from_middle - (end - start) / 2) / 0.6))

    weekend = (hours - 4) // 24 % 7 >= 5  # a day's night runs until 04:00
    at_work = np.where(weekend, 0.1, 0.6) * make_window(8.5, 17.5)
    out = np.where(
        weekend, 0.4 * make_window(11, 24.5), 0.15 * make_window(12, 14) + 0.25 * make_window(18.5, 22.5)
    )
    activity = 0.08 + 0.92 * np.where(weekend, make_window(9, 24.5), make_window(7, 23))
    return np.stack([1 - at_work - out, at_work, out], axis=1), activity
