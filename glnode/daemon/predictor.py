"""Forecast a node's series in batches, with the operator's events applied."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from glnode.daemon.panels import iter_panels
from glnode.daemon.steps import Steps
from glnode.daemon.views import Forecast
from glnode.learning.distribution import Distribution, Indices
from glnode.learning.error_statistics import METHODS, NO_METHOD
from glnode.learning.factory import make_forecaster
from glnode.learning.monitor import Monitor
from glnode.learning.settings import LearningSettings
from glnode.protocol.learner import Model
from glnode.scaling.events import EventCalendar
from glnode.series.panel import Panel
from glnode.series.settings import Rule

_NAIVE = METHODS.index("naive")
_REPLAY_MARGIN_STEPS = 1000  # read beyond the model's lookback, for the monitor's replay and its baselines

History = tuple[Steps, Rule]


class RefreshMode(Enum):
    CHANGED = auto()  # forecast only the series whose steps changed
    ALL = auto()  # forecast every series, since the weights changed
    RESET = auto()  # also delete the error records, which belong to another model or other events


@dataclass(frozen=True)
class ForecastContext:
    """What a forecast depends on, apart from the series' history."""

    model: Model
    calendar: EventCalendar


class Predictor:
    """Caches each series' latest forecast and its error record. Use it from one thread."""

    def __init__(self, settings: LearningSettings, step_s: int, timezone: str) -> None:
        # This forecaster only predicts. `ModelManager` trains another, so serving never waits for training.
        self.forecaster = make_forecaster(settings, step_s, seed=0)
        self.revision = 0  # counts changes to the history
        self._monitor = Monitor(self.forecaster, settings)
        self._step_s, self._timezone = step_s, timezone
        self._forecasts: dict[str, Forecast] = {}

    def delete_series(self, name: str) -> None:
        self._monitor.delete_records([name])
        self.revision += self._forecasts.pop(name, None) is not None

    def refresh_forecasts(
        self, histories: Mapping[str, History], context: ForecastContext, mode: RefreshMode
    ) -> dict[str, Forecast]:
        """Return the current forecast of each series that has one, and compute those that are outdated."""
        outdated, rewritten = {}, []
        for name, (steps, rule) in histories.items():
            previous = self._forecasts.get(name)
            if not len(steps.values):
                self.delete_series(name)
            elif previous and previous.rule == rule and previous.steps.is_equal_to(steps):
                previous.steps = steps  # releases the equal array
                if mode is not RefreshMode.CHANGED:
                    outdated[name] = steps, rule
            else:
                outdated[name] = steps, rule
                self.revision += 1
                if previous and not steps.continues(previous.steps):
                    rewritten.append(name)
        self._monitor.delete_records(histories if mode is RefreshMode.RESET else rewritten)
        for panel, origins, rules in self._iter_batches(outdated):
            batch = self._monitor.refresh(context.model, context.calendar.adjust_history(panel), origins)
            adjusted = context.calendar.adjust_forecast(batch.distribution, panel, batch.start_s, rules)
            rows = batch.method.tolist(), batch.errors.tolist(), _split_rows(adjusted)
            for name, method, errors, distribution in zip(panel.names, *rows, strict=True):
                if method == NO_METHOD:  # events ignore its entire history
                    self._forecasts.pop(name, None)
                    continue
                steps, rule = outdated[name]
                earlier = _get_forecast_for_last_step(self._forecasts.get(name), steps)
                self._forecasts[name] = Forecast(
                    steps, rule, METHODS[method], distribution, errors[method], errors[_NAIVE], earlier
                )
        return {name: forecast for name in histories if (forecast := self._forecasts.get(name))}

    def forecast_horizon(
        self, histories: Mapping[str, History], context: ForecastContext, horizon: int
    ) -> dict[str, Distribution]:
        """Return `horizon` steps for each series, with the method and calibration of its last refresh."""
        distributions: dict[str, Distribution] = {}
        for panel, origins, rules in self._iter_batches(histories):
            history = context.calendar.adjust_history(panel)
            batch = self._monitor.forecast(context.model, history, horizon, origins)
            start_s = panel.start_s + origins * panel.step_s
            adjusted = context.calendar.adjust_forecast(batch, panel, start_s, rules)
            distributions.update(zip(panel.names, _split_rows(adjusted), strict=True))
        return distributions

    def forecast_past(
        self, name: str, history: History, context: ForecastContext, offsets: Indices, horizon: int
    ) -> Distribution:
        """Return the model's forecasts, (len(offsets), horizon), each from the steps before its offset."""
        model, (steps, rule) = context.model, history
        if not (model.age or self.forecaster.is_pretrained):
            return Distribution.create_empty(len(offsets), horizon)
        [panel] = iter_panels({name: steps}, self._step_s, self._timezone)
        distribution = self.forecaster.predict_distribution(
            model.weights, context.calendar.adjust_history(panel), np.zeros_like(offsets), offsets, horizon
        )
        start_s = panel.start_s + offsets * panel.step_s
        return context.calendar.adjust_forecast(distribution[None], panel, start_s[None], [rule])[0]

    def _iter_batches(self, histories: Mapping[str, History]) -> Iterator[tuple[Panel, Indices, list[Rule]]]:
        """Yield panels of the steps that a forecast reads, with each row's origin and rule."""
        width = self.forecaster.lookback + _REPLAY_MARGIN_STEPS
        recent = {
            name: steps.slice_range(steps.stop - width, steps.stop) for name, (steps, _) in histories.items()
        }
        for panel in iter_panels(recent, self._step_s, self._timezone):
            origins = np.array([recent[name].stop for name in panel.names]) - panel.start_s // self._step_s
            yield panel, origins, [histories[name][1] for name in panel.names]


def _split_rows(batch: Distribution) -> Iterator[Distribution]:
    """Copy each row, so that a series with no further writes does not keep its whole batch in memory."""
    return map(Distribution, map(np.array, batch.mean), map(np.array, batch.knots))


def _get_forecast_for_last_step(previous: Forecast | None, steps: Steps) -> Distribution | None:
    if previous is None:
        return None
    lead = steps.stop - previous.steps.stop
    if lead == 0:
        return previous.for_last_step
    return previous.distribution[lead - 1] if 0 < lead <= len(previous.distribution.mean) else None
