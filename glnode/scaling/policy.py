"""The replica policy: the cheapest count for the forecast load of the start-up window.

With a penalty of P replica-minutes for each unserved one, a running replica pays for itself while it is
needed with a probability of 1/P, so the policy keeps replicas up to the (1 - 1/P) quantile. A new replica
is also billed while it starts, so one is added only at twice that probability. The gap prevents flapping.
"""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from glnode.learning.distribution import (
    KNOT_LOGITS,
    MAX_LEVEL,
    MIN_LEVEL,
    Distribution,
    Floats,
    Indices,
    compute_logit,
)
from glnode.scaling.ticks import Bounds, get_tick_seconds, round_up_replicas

FALLBACK_UTILIZATION = 0.7  # the headroom where a forecast has no quantiles, or there is no forecast
_MIN_VALID_STEPS = 3  # a one-step forecast must outlast the source's delay
_ADDITION_FACTOR = 2  # on the probability at which a replica is added
_SCALE_DOWN_SURPLUS_S = 120  # the surplus replica-seconds that must accumulate before the count falls
STATE_SIZE = 2  # the previous count, and the surplus so far
_IDLE_WINDOW_S = 8 * 86_400  # long enough to hold a weekly job
_IDLE_FRACTION = 0.1


class Cause(IntEnum):
    """What determined a count."""

    UNAVAILABLE = 0  # no valid forecast and no recent load; the previous count is held
    FORECAST = 1
    PRESENT_LOAD = 2
    NO_FORECAST = 3
    MIN_REPLICAS = 4
    MAX_REPLICAS = 5
    STABILIZATION = 6


@dataclass(frozen=True, eq=False)
class PolicyInput:
    """What is known at the start of each tick. All but `forecasts` broadcast to (ticks, series)."""

    forecasts: Distribution  # (forecasts, horizon): each step's peak load
    forecast_index: Indices  # the latest of `forecasts`
    forecast_age_s: Indices  # the time since the start of its first step
    present: Floats
    idle_threshold: Floats  # from `compute_idle_thresholds`


@dataclass(frozen=True, eq=False)
class Plan:
    """The decisions, as (ticks, series) arrays."""

    replicas: Floats
    cause: Indices
    state: Floats  # after the last tick


def compute_idle_thresholds(load: Floats, step_s: int) -> Floats:
    """Return, after each step of `load` (steps, series), the forecast that still counts as no load.

    A tail quantile is never exactly 0, so without this no series would scale to zero. The threshold is a
    fraction of the geometric mean of the recent positive loads, and at most that fraction of one replica.
    """
    is_busy = load > 0
    sums = np.cumsum([np.log(np.where(is_busy, load, 1)), is_busy], 1, dtype=float)
    width = max(_IDLE_WINDOW_S // step_s, 16)
    sums[:, width:] -= sums[:, :-width].copy()
    return _IDLE_FRACTION * np.exp(np.minimum(sums[0] / np.maximum(sums[1], 1) * (sums[1] > 0), 0))


def compute_tail_quantile(forecasts: Distribution, level: float) -> Floats:
    """Return the `level` quantile, extrapolated beyond the last knot; with no quantiles, a padded mean."""
    if level <= MAX_LEVEL:
        quantile = forecasts.get_quantile(max(level, MIN_LEVEL))
    else:
        slope = (forecasts.knots[..., -1] - forecasts.knots[..., -2]) / (KNOT_LOGITS[-1] - KNOT_LOGITS[-2])
        quantile = forecasts.knots[..., -1] + slope * (compute_logit([level])[0] - KNOT_LOGITS[-1])
    return np.where(np.isnan(quantile), forecasts.mean / FALLBACK_UTILIZATION, quantile)


@dataclass(frozen=True)
class ReplicaPolicy:
    step_s: int
    startup_s: float
    unserved_penalty: float

    @property
    def tick_s(self) -> int:
        return get_tick_seconds(self.step_s)

    def get_validity_seconds(self, horizon: int) -> int:
        return max(horizon, _MIN_VALID_STEPS) * self.step_s

    def plan_replicas(self, known: PolicyInput, bounds: Bounds, state: Floats | None = None) -> Plan:
        """Return the count at each tick. With no `state`, or NaN in it, nothing was requested before."""
        retained, added = (
            self._compute_forecast_counts(known, factor / self.unserved_penalty)
            for factor in (1, _ADDITION_FACTOR)
        )
        has_forecast = ~np.isnan(added)
        present = round_up_replicas(
            np.where(has_forecast, known.present, known.present / FALLBACK_UTILIZATION)
        )
        required = np.fmax(added, present)
        is_available = ~np.isnan(required)
        lower = bounds.clip(np.nan_to_num(required))
        upper = bounds.clip(np.where(is_available, np.fmax(retained, required), np.inf))

        initial = np.stack([np.where(is_available[0], upper[0], lower[0]), np.zeros_like(lower[0])])
        current, surplus_s = initial if state is None else np.where(np.isnan(state), initial, state)
        current, replicas = bounds.clip(current), np.empty_like(lower)
        for tick in range(len(replicas)):
            surplus_s = np.where(current > upper[tick], surplus_s + (current - upper[tick]) * self.tick_s, 0)
            is_due = surplus_s >= _SCALE_DOWN_SURPLUS_S
            current = replicas[tick] = np.where(is_due, upper[tick], np.maximum(current, lower[tick]))
            surplus_s = np.where(is_due, 0, surplus_s)

        conditions = {
            Cause.UNAVAILABLE: ~is_available,
            Cause.MAX_REPLICAS: replicas < required,
            Cause.NO_FORECAST: ~has_forecast,
            Cause.STABILIZATION: replicas > upper,
            Cause.MIN_REPLICAS: (replicas == bounds.minimum) & (replicas > np.fmax(retained, required)),
            Cause.PRESENT_LOAD: (replicas == present) & (present > retained),
        }
        cause = np.select(list(conditions.values()), list(conditions), Cause.FORECAST)
        return Plan(replicas, cause, np.stack([current, surplus_s]))

    def find_covered_peaks(self, known: PolicyInput, replicas: Floats) -> tuple[Floats, Floats, Indices]:
        """Return the highest of a few quantiles whose peak `replicas` cover: its level, load and lead.

        If they cover none, the result is the policy's own quantile.
        """
        probabilities = [factor / self.unserved_penalty for factor in (1, 2, 3, 5, 10, 20)]
        levels = [1 - probability for probability in probabilities if probability < 0.5] + [0.5]
        load, lead = self._find_window_peaks(known, compute_tail_quantile(known.forecasts, levels[0]))
        level, is_covered = np.full(load.shape, levels[0]), ~(round_up_replicas(load) > replicas)
        for lower_level in levels[1:]:
            if is_covered.all():
                break
            lower_load, lower_lead = self._find_window_peaks(
                known, compute_tail_quantile(known.forecasts, lower_level)
            )
            is_first = ~is_covered & (round_up_replicas(lower_load) <= replicas)
            level[is_first], load[is_first], lead[is_first] = (
                lower_level,
                lower_load[is_first],
                lower_lead[is_first],
            )
            is_covered |= is_first
        return level, load, lead

    def _compute_forecast_counts(self, known: PolicyInput, probability: float) -> Floats:
        """Return the count whose last replica has an expected load of `probability` at the peak."""
        quantiles = compute_tail_quantile(known.forecasts, 1 - probability)
        # The last replica is only partly loaded at the quantile, so rounding up would overpay. For a tail
        # that decays exponentially at `scale`, the optimum lies this far lower: by 0 to half a replica.
        lower_quantiles = compute_tail_quantile(known.forecasts, 1 - 2 * probability)
        scale = np.maximum((quantiles - lower_quantiles) / math.log(2), 1e-12)
        loads = quantiles + scale * np.log(-scale * np.expm1(-1 / scale))
        # The median bounds that from below, so a planned floor is always covered.
        peak_loads = self._find_window_peaks(known, np.fmax(loads, known.forecasts.get_quantile(0.5)))[0]
        is_idle = self._find_window_peaks(known, quantiles)[0] <= known.idle_threshold
        return np.where(is_idle, 0, np.maximum(round_up_replicas(peak_loads), 1))

    def _find_window_peaks(self, known: PolicyInput, loads: Floats) -> tuple[Floats, Indices]:
        """Return the maximum of `loads`, (forecasts, horizon), in each start-up window, and its lead."""
        horizon = loads.shape[1]
        window_end_s = known.forecast_age_s + math.ceil(self.startup_s) + self.tick_s - 1
        first = np.clip(known.forecast_age_s // self.step_s, 0, horizon - 1)
        last = np.clip(window_end_s // self.step_s, 0, horizon - 1)
        peak, peak_lead = loads[known.forecast_index, first], first
        for offset in range(1, int((last - first).max(initial=0)) + 1):
            lead = np.minimum(first + offset, last)
            load = loads[known.forecast_index, lead]
            peak_lead, peak = np.where(load > peak, lead, peak_lead), np.fmax(load, peak)
        return np.where(known.forecast_age_s < self.get_validity_seconds(horizon), peak, np.nan), peak_lead
