"""Compare the theory with the simulation, and with two intermediate models that explain the gap in o."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.integrate import trapezoid

from glnode.studies.floating.mobility import Floats
from glnode.studies.floating.performance import LABELS, Performance
from glnode.studies.floating.scenario import Scenario
from glnode.studies.floating.simulation import simulate
from glnode.studies.floating.theory import compute_random_start_availability, solve_scenario

Metrics = dict[str, float | None]


@dataclass(frozen=True)
class Comparison:
    """Metrics by source: `theory`, `random_start` (o only), `mixed` and `simulation`."""

    scenario: Scenario
    metrics: dict[str, Metrics]
    by_age: dict[str, tuple[Floats, Floats]]  # ages and o

    def compute_error(self, name: str) -> float | None:
        """Return the theory's error in the metric `name`, relative to the simulation."""
        theory, simulated = self.metrics["theory"][name], self.metrics["simulation"][name]
        return theory / simulated - 1 if theory is not None and simulated else None


def compare_scenario(scenario: Scenario, seeds: Sequence[int]) -> Comparison:
    runs = {
        "theory": [solve_scenario(scenario)],
        "mixed": [simulate(scenario.copy_with(mobility="mixed"), seed) for seed in seeds],
        "simulation": [simulate(scenario, seed) for seed in seeds],
    }
    metrics = {source: _compute_mean_metrics(results) for source, results in runs.items()}
    by_age = {source: curve for source, results in runs.items() if (curve := _compute_mean_curve(results))}
    integral_s = None
    if "theory" in by_age:
        ages_s = np.linspace(0, scenario.lifetime_s, 301)
        by_age["random_start"] = ages_s, compute_random_start_availability(scenario, ages_s)
        integral_s = float(trapezoid(by_age["random_start"][1], ages_s))
    metrics["random_start"] = {"observation_integral_s": integral_s}
    return Comparison(scenario, metrics, by_age)


def compute_reachable_fraction(scenario: Scenario, ages_s: Floats) -> Floats:
    """Return the fraction of the zone that a node can reach in `ages_s` from a uniformly random point."""
    x = np.minimum(1, scenario.speed_m_s * ages_s / (2 * scenario.radius_m))
    return 1 + 2 / np.pi * ((4 * x**2 - 1) * np.arccos(x) - x * (1 + 2 * x**2) * np.sqrt(1 - x**2))


def _compute_mean_metrics(results: list[Performance]) -> Metrics:
    means: Metrics = {}
    for name in LABELS:
        values = [value for result in results if (value := result.get_metrics()[name]) is not None]
        means[name] = float(np.mean(values)) if values else None
    return means


def _compute_mean_curve(results: list[Performance]) -> tuple[Floats, Floats] | None:
    curves = [result.curves["by_age"] for result in results if result.observation_integral_s is not None]
    if not curves:
        return None
    return curves[0]["age_s"], np.mean([curve["observation_availability"] for curve in curves], axis=0)
