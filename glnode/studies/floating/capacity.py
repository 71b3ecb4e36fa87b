"""Dimensioning: the best number and size of models, what limits them, and performance against load."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from glnode.studies.floating.performance import Performance
from glnode.studies.floating.scenario import Scenario
from glnode.studies.floating.simulation import simulate
from glnode.studies.floating.theory import find_unstable_load, solve_scenario

_TIE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Choice:
    models: int
    model_bits: float
    stored_observations: float

    def to_json(self) -> dict[str, float]:
        return {
            "models": self.models,
            "model_bits": self.model_bits,
            "stored_observations": self.stored_observations,
        }


@dataclass(frozen=True)
class CapacityPlan:
    """`best` is None if no choice is stable. A gain is the factor by which stored observations increase."""

    best: Choice | None
    regime: Literal["model-limited", "computing-limited"]
    gain_from_computing: float | None
    gain_from_models: float | None


@dataclass(frozen=True)
class LoadCurve:
    """Performance by load. The theory has no capacity or staleness from `unstable_load` on."""

    models: int
    unstable_load: float | None
    theory: dict[float, Performance]
    simulation: dict[float, Performance]

    def to_json(self) -> dict[str, Any]:
        return {"models": self.models, "unstable_load": self.unstable_load} | {
            source: [{"load": load, **result.get_metrics()} for load, result in results.items()]
            for source, results in (("theory", self.theory), ("simulation", self.simulation))
        }


@dataclass(frozen=True)
class Assessment:
    plan: CapacityPlan
    best_in_simulation: Choice | None
    curves: list[LoadCurve]

    def to_json(self) -> dict[str, Any]:
        return {
            "best": self.plan.best and self.plan.best.to_json(),
            "regime": self.plan.regime,
            "gain_from_computing": self.plan.gain_from_computing,
            "gain_from_models": self.plan.gain_from_models,
            "best_in_simulation": self.best_in_simulation and self.best_in_simulation.to_json(),
            "curves": [curve.to_json() for curve in self.curves],
        }


def evaluate_capacity(
    scenario: Scenario, max_models: int, seed: int, progress: Callable[[str, float], None]
) -> Assessment:
    """Return the theory's plan, its best candidate in simulation, and load curves for the chosen M."""
    plan, candidates = plan_capacity(scenario, max_models), list_choices(scenario, max_models)
    evaluated: list[Choice] = []
    for choice in candidates:
        progress(f"simulating M = {choice.models}", len(evaluated) / len(candidates) / 2)
        run = simulate(scenario.copy_with(models=choice.models, model_bits=choice.model_bits), seed)
        evaluated.append(replace(choice, stored_observations=run.stored_observations or 0.0))
    simulated = _select_best(evaluated)
    counts = {scenario.models, *(best.models for best in (plan.best, simulated) if best)}
    curves: list[LoadCurve] = []
    for models in sorted(counts):
        progress(f"load curve, M = {models}", (1 + len(curves) / len(counts)) / 2)
        curves.append(compute_load_curve(scenario.copy_with(models=models), seed))
    return Assessment(plan, simulated, curves)


def list_choices(scenario: Scenario, max_models: int) -> list[Choice]:
    """Return for each stable M the smallest L, up to `scenario.model_bits`, that stores the most."""
    smallest = min(scenario.observation_bits, scenario.model_bits)

    def find_best_size(models: int, low: float, high: float, per_doubling: int) -> Choice | None:
        sizes = np.geomspace(low, high, 1 + math.ceil(per_doubling * math.log2(high / low)))
        evaluated = []
        for size in np.unique(np.minimum(np.ceil(sizes), scenario.model_bits)).tolist():
            result = solve_scenario(scenario.copy_with(models=models, model_bits=size), curves=False)
            evaluated.append(Choice(models, size, result.stored_observations or 0.0))
        return _select_best(evaluated)

    best_choices = []
    for models in range(1, max_models + 1):
        if coarse := find_best_size(models, smallest, scenario.model_bits, 1):
            low, high = max(smallest, coarse.model_bits / 2), min(scenario.model_bits, coarse.model_bits * 2)
            best_choices.append(find_best_size(models, low, high, 8) or coarse)
    return best_choices


def _select_best(evaluated: list[Choice]) -> Choice | None:
    """Return the first choice that ties with the maximum, or None if none stores anything."""
    threshold = max((choice.stored_observations for choice in evaluated), default=0) * (1 - _TIE_TOLERANCE)
    return next((choice for choice in evaluated if choice.stored_observations > threshold), None)


def plan_capacity(scenario: Scenario, max_models: int) -> CapacityPlan:
    """The regime is whichever gains more when doubled: computing speed, or model size with bit rate."""
    best = _select_best(list_choices(scenario, max_models))
    if best is None:
        return CapacityPlan(None, "computing-limited", None, None)

    def compute_gain(**changes: float) -> float:
        better = _select_best(list_choices(scenario.copy_with(**changes), max_models)) or best
        return better.stored_observations / best.stored_observations

    computing = compute_gain(train_s=scenario.train_s / 2, merge_s=scenario.merge_s / 2)
    models = compute_gain(model_bits=2 * scenario.model_bits, bit_rate=2 * scenario.bit_rate)
    return CapacityPlan(
        best, "model-limited" if models > computing else "computing-limited", computing, models
    )


def compute_load_curve(scenario: Scenario, seed: int) -> LoadCurve:
    """Sample loads from a thousandth of the unstable load to twice it, densely near instability."""
    limit = find_unstable_load(scenario)
    max_load = limit or 30 * scenario.load
    dense = np.concatenate([np.geomspace(1e-3, 0.5, 50, endpoint=False), 1 - np.geomspace(0.5, 1e-3, 50)])
    sparse = np.array([1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 1.1, 1.5, 2])
    dense = np.union1d(dense, sparse)
    return LoadCurve(
        scenario.models,
        limit,
        {
            load: solve_scenario(scenario.copy_with(load=load), curves=False)
            for load in (max_load * dense).tolist()
        },
        {load: simulate(scenario.copy_with(load=load), seed) for load in (max_load * sparse).tolist()},
    )
