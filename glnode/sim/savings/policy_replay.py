"""Replay the replica policy over recorded load, as a node with frozen weights would have run it."""

from dataclasses import dataclass, replace

import numpy as np

from glnode.learning.distribution import Distribution, Floats, Indices
from glnode.learning.factory import make_forecaster
from glnode.learning.forecaster import Forecaster
from glnode.learning.monitor import run_backtest
from glnode.learning.settings import LearningSettings
from glnode.protocol.learner import Model, Weights
from glnode.scaling.events import EventCalendar
from glnode.scaling.policy import PolicyInput, compute_idle_thresholds
from glnode.series.panel import Panel
from glnode.series.settings import Rule


def aggregate_steps(rates: Panel, step_s: int, use_peaks: bool) -> Panel:
    """Return each step's highest or mean rate. As in a node, a step that is under half covered is a gap."""
    row_count = step_s // rates.step_s
    if row_count == 1:
        return rates
    leading_count = rates.start_s % step_s // rates.step_s
    padding = (0, 0), (leading_count, -(leading_count + rates.steps) % row_count)
    rows = np.pad(rates.values, padding, constant_values=np.nan).reshape(len(rates.names), -1, row_count)
    known_counts = row_count - np.isnan(rows).sum(2)
    values = np.fmax.reduce(rows, 2) if use_peaks else np.nansum(rows, 2) / np.maximum(known_counts, 1)
    values[2 * known_counts < row_count] = np.nan
    return replace(rates, start_s=rates.start_s - leading_count * rates.step_s, step_s=step_s, values=values)


def train_weights(settings: LearningSettings, history: Panel, update_count: int) -> Weights | None:
    """Return the weights of a node that has trained alone on `history`, or None for the initial ones."""
    forecaster = make_forecaster(settings, history.step_s, seed=0)
    if not (update_count and history.steps):
        return None
    forecaster.set_history(history)
    initial = model = Model(forecaster.initial_weights())
    for _ in range(update_count):
        model = forecaster.train(model)
    return model.weights if forecaster.score(model.weights) < forecaster.score(initial.weights) else None


@dataclass(frozen=True, eq=False)
class ForecastReplay:
    forecaster: Forecaster
    settings: LearningSettings
    weights: Weights | None
    calendar: EventCalendar

    def build_policy_input(
        self, peaks: Panel, units_s: Floats, capacities: Floats, times_s: Indices, present: Floats
    ) -> PolicyInput:
        """Return what a node would have known at each of `times_s`.

        `peaks` holds rates. The model reads them times `units_s`, in the unit that a node stores.
        """
        series_count = len(peaks.names)
        stored = replace(peaks, values=peaks.values * units_s[:, None])
        adjusted = self.calendar.adjust_history(stored)
        # A node's forecast starts after its last step with data, however long ago that was.
        steps = np.arange(1, peaks.steps + 1)
        starts = np.maximum.accumulate(np.where(np.isnan(adjusted.values), 0, steps), 1)
        starts = np.pad(starts, ((0, 0), (1, 0)))[:, (times_s - peaks.start_s) // peaks.step_s].T
        first_step = int(times_s[0] - peaks.start_s) // peaks.step_s
        first = int(max(starts.min(), first_step - self.forecaster.horizon))
        forecasts = run_backtest(self.forecaster, self.settings, self.weights, adjusted, first)

        origin_count = peaks.steps - first
        start_s = np.broadcast_to(peaks.times_s[first:], (series_count, origin_count))
        rules: list[Rule] = ["sum" if unit_s > 1 else "mean" for unit_s in units_s]
        forecasts = self.calendar.adjust_forecast(forecasts, stored, start_s, rules)
        scales = (units_s * capacities)[:, None, None]
        forecasts = Distribution(forecasts.mean / scales, forecasts.knots / scales[..., None])
        thresholds = compute_idle_thresholds(peaks.values.T / capacities, peaks.step_s)
        return PolicyInput(
            forecasts=forecasts.reshape(series_count * origin_count, self.forecaster.horizon),
            forecast_index=np.maximum(starts - first, 0) + origin_count * np.arange(series_count),
            forecast_age_s=times_s[:, None] - peaks.start_s - starts * peaks.step_s,
            present=present,
            idle_threshold=np.take_along_axis(np.pad(thresholds, ((1, 0), (0, 0))), starts, 0),
        )
