"""The reactive autoscalers as configured, and with the settings that were best for a series in hindsight."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from glnode.learning.distribution import Floats
from glnode.scaling.account import Usage, measure_usage, prepend_history
from glnode.scaling.reactive import HpaRule, KnativeRule
from glnode.scaling.ticks import Bounds

AUTOSCALERS = ("hpa", "keda", "knative")
UTILIZATIONS = np.geomspace(1.1, 0.05, 48)
_STABILIZATIONS_S, _TOLERANCES = (300, 60, 900, 3600), (0.1, 0.0)  # the defaults come first
_KNATIVE_WINDOWS_S = ((60, 0), (60, 300), (60, 900), (60, 3600), (300, 0))  # stable window, delay

RuleSettings = dict[str, float]


@dataclass(frozen=True, eq=False)
class Workload:
    """Series that share a start-up time and a penalty. Arrays are (ticks, series), in replicas."""

    load: Floats
    present: Floats  # the previous tick's load, which is what a reactive autoscaler reads
    bounds: Bounds
    tick_s: int
    startup_s: float
    unserved_penalty: float

    def measure_usage(self, replicas: Floats) -> Usage:
        """`replicas` is (ticks, series), or (ticks, rules, series)."""
        shape = (len(self.load), *[1] * (replicas.ndim - 2), -1)
        requests = prepend_history(replicas, self.startup_s, self.tick_s)
        load, present = self.load.reshape(shape), self.present.reshape(shape)
        return measure_usage(requests, load, present, self.startup_s, self.tick_s)


@dataclass(frozen=True, eq=False)
class BaselineRun:
    configured: Floats  # (ticks, series)
    tuned: Floats
    tuned_settings: list[RuleSettings]  # for each series
    curve: Usage  # (UTILIZATIONS, series), with the other settings at their defaults


def replay_baselines(workload: Workload, utilization: float) -> dict[str, BaselineRun]:
    """Return the run of each of AUTOSCALERS. `utilization` is the configured target."""
    bounds = workload.bounds
    targets = np.append(UTILIZATIONS, utilization)
    keda = hpa = _select_best(workload, _iter_hpa_runs(workload, targets, bounds))
    if not bounds.minimum.all():  # the HPA alone cannot scale to zero
        above_zero = Bounds(np.maximum(bounds.minimum, 1), bounds.maximum)
        hpa = _select_best(workload, _iter_hpa_runs(workload, targets, above_zero))
    return {
        "hpa": hpa,
        "keda": keda,
        "knative": _select_best(workload, _iter_knative_runs(workload, targets)),
    }


def _iter_hpa_runs(
    workload: Workload, targets: Floats, bounds: Bounds
) -> Iterator[tuple[Floats, list[RuleSettings]]]:
    tolerances, utilizations = np.array(list(itertools.product(_TOLERANCES, targets))).T
    for stabilization_s in _STABILIZATIONS_S:
        rule = HpaRule(utilizations[:, None], tolerances[:, None], stabilization_s)
        settings = [
            {"utilization": utilization, "tolerance": tolerance, "stabilization_seconds": stabilization_s}
            for utilization, tolerance in zip(utilizations.tolist(), tolerances.tolist(), strict=True)
        ]
        yield rule.simulate(workload.present[:, None], bounds, workload.tick_s)[0], settings


def _iter_knative_runs(workload: Workload, targets: Floats) -> Iterator[tuple[Floats, list[RuleSettings]]]:
    for window_s, delay_s in _KNATIVE_WINDOWS_S:
        rule = KnativeRule(targets[:, None], window_s, delay_s)
        settings = [
            {"utilization": target, "stable_window_seconds": window_s, "scale_down_delay_seconds": delay_s}
            for target in targets.tolist()
        ]
        present = workload.present[:, None]
        yield rule.simulate(present, workload.bounds, workload.tick_s, workload.startup_s), settings


def _select_best(workload: Workload, runs: Iterator[tuple[Floats, list[RuleSettings]]]) -> BaselineRun:
    """The first of `runs` starts with the default settings at UTILIZATIONS, then at the configured target."""
    series_count = workload.load.shape[1]
    lowest_costs, result = np.full(series_count, np.inf), None
    for replicas, settings in runs:
        usage = workload.measure_usage(replicas)
        if result is None:
            configured = replicas[:, len(UTILIZATIONS)].copy()
            curve = Usage(*(column[: len(UTILIZATIONS)] for column in usage))
            result = BaselineRun(configured, configured.copy(), [{}] * series_count, curve)
        costs = usage.replica_s + workload.unserved_penalty * usage.unserved_s
        for series in np.flatnonzero(costs.min(0) < lowest_costs).tolist():
            best = int(costs[:, series].argmin())
            lowest_costs[series] = costs[best, series]
            result.tuned[:, series], result.tuned_settings[series] = replicas[:, best, series], settings[best]
    assert result
    return result
