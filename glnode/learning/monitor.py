"""The forecasts that a node serves, live or in a backtest: the model's, checked against their outcomes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glnode.learning.baselines import forecast_naive, read_earlier_day
from glnode.learning.distribution import Distribution, Floats, Indices
from glnode.learning.error_statistics import LEARNED, METHODS, Candidates, ErrorStatistics
from glnode.learning.forecaster import Forecaster
from glnode.learning.settings import LearningSettings
from glnode.learning.windows import find_last_observed, read_windows
from glnode.protocol.learner import Model, Weights
from glnode.series.panel import Panel

_REPLAY_STEPS = 96  # a series with no record gets one by forecasting its recent history
_REPLAY_FORECASTS = 1000  # the limit for one refresh, so that a large site restarts quickly
_REPLAY_AGE_FACTOR = 1.5  # a model that starts untrained gets a new record when its age changes this much
_BLOCK_STEPS = 12_000  # forecast steps in one block of work, which bounds memory


@dataclass(frozen=True, eq=False)
class ForecastBatch:
    """The current forecast of every series. The first axis of each array follows `names`."""

    names: tuple[str, ...]
    start_s: Indices  # time of the first target: the step after the last one with data
    distribution: Distribution  # (series, horizon); NaN for a series with no data
    method: Indices  # index into METHODS, or NO_METHOD for a series with no data
    errors: Floats  # (series, METHODS): recent mean absolute error one step ahead; NaN until scored
    coverage: Floats  # recent fraction of outcomes inside the served one-step band; NaN until scored


class _Record(NamedTuple):
    state: Floats  # one row of `ErrorStatistics.state`
    start_s: int  # the first target of the latest forecast
    age: int  # of the model when the record began


class Monitor:
    """Makes a live node's forecasts, and scores each when its outcome arrives.

    It calls only `predict_distribution`, so it may run on another thread than training does.
    """

    def __init__(self, forecaster: Forecaster, settings: LearningSettings) -> None:
        self._forecaster, self._settings = forecaster, settings
        self._records: dict[str, _Record] = {}
        self._empty_state = ErrorStatistics.create_empty(1, forecaster.horizon, settings).state[0]

    def delete_records(self, names: Iterable[str]) -> None:
        """Delete the error records of series that were removed, or whose history was rewritten."""
        for name in names:
            self._records.pop(name, None)

    def refresh(self, model: Model, panel: Panel, origins: Indices | None = None) -> ForecastBatch:
        """Forecast the series of `panel`, which holds closed steps, and score the new outcomes.

        `origins` has the column of each first target: by default, the one after the last observed value.
        """
        series_count, horizon = len(panel.names), self._forecaster.horizon
        origins = _find_origins(panel) if origins is None else origins
        weights = self._get_usable_weights(model)
        start_s = panel.start_s + origins * panel.step_s
        records, new_origin_counts = self._plan_replay(panel, start_s, model.age)

        distribution = Distribution.create_empty(series_count, horizon)
        methods, coverage = np.empty(series_count, np.int64), np.empty(series_count)
        errors = np.empty((series_count, len(METHODS)))
        for count in np.unique(new_origin_counts).tolist():
            for rows in _split_blocks(np.flatnonzero(new_origin_counts == count), max(count, 1) * horizon):
                statistics = self._stack_states([records[row].state for row in rows.tolist()])
                recent = origins[rows, None] + np.arange(1 - max(count, 1), 1)
                candidates = _forecast_candidates(self._forecaster, weights, panel, rows, recent, horizon)
                if count:
                    served, method = statistics.advance_origins(
                        candidates, _read_outcomes(panel, rows, recent)
                    )
                else:
                    served, method = statistics.replace_latest(candidates)
                distribution[rows], methods[rows] = served[:, -1], method[:, -1]
                errors[rows], coverage[rows] = statistics.errors, statistics.coverage
                for row, state, first_s in zip(
                    rows.tolist(), statistics.state, start_s[rows].tolist(), strict=True
                ):
                    self._records[panel.names[row]] = _Record(state.copy(), first_s, records[row].age)
        if weights is None:
            errors[:, LEARNED] = np.nan
        distribution = _mask_quantiles(self._forecaster, distribution)
        return ForecastBatch(panel.names, start_s, distribution, methods, errors, coverage)

    def forecast(
        self, model: Model, panel: Panel, horizon: int, origins: Indices | None = None
    ) -> Distribution:
        """Return forecasts, (series, horizon), with the method and calibration of the last `refresh`."""
        origins = _find_origins(panel) if origins is None else origins
        weights = self._get_usable_weights(model)
        records = [self._records.get(name) for name in panel.names]
        states = [record.state if record else self._empty_state for record in records]
        distribution = Distribution.create_empty(len(panel.names), horizon)
        for rows in _split_blocks(np.arange(len(panel.names)), horizon):
            candidates = _forecast_candidates(
                self._forecaster, weights, panel, rows, origins[rows, None], horizon
            )
            statistics = self._stack_states([states[row] for row in rows.tolist()])
            distribution[rows] = statistics.select_current(candidates)[0][:, 0]
        return _mask_quantiles(self._forecaster, distribution)

    def _get_usable_weights(self, model: Model) -> Weights | None:
        return model.weights if model.age or self._forecaster.is_pretrained else None

    def _stack_states(self, states: list[Floats]) -> ErrorStatistics:
        return ErrorStatistics(np.array(states), self._forecaster.horizon, self._settings)

    def _plan_replay(self, panel: Panel, start_s: Indices, age: int) -> tuple[list[_Record], Indices]:
        """Return each series' record, empty if none applies, and the count of origins to forecast for it."""
        records = [_Record(self._empty_state, 0, age)] * len(start_s)
        counts = np.full(len(start_s), -1)
        for row, (name, first_s) in enumerate(zip(panel.names, start_s.tolist(), strict=True)):
            record = self._records.get(name)
            if record and (
                self._forecaster.is_pretrained
                or record.age / _REPLAY_AGE_FACTOR <= age <= record.age * _REPLAY_AGE_FACTOR
            ):
                step_count = (first_s - record.start_s) // panel.step_s
                if 0 <= step_count <= _REPLAY_STEPS:
                    records[row], counts[row] = record, step_count
        is_new = counts < 0
        counts[is_new] = np.clip(_REPLAY_FORECASTS // max(is_new.sum(), 1), 1, _REPLAY_STEPS)
        return records, counts


def run_backtest(
    forecaster: Forecaster, settings: LearningSettings, weights: Weights | None, panel: Panel, first: int
) -> Distribution:
    """Return what a node with frozen `weights` serves at each origin from column `first` on.

    The shape is (series, origins, horizon). `weights` is None for a node that has not trained.
    """
    if weights is None and forecaster.is_pretrained:
        weights = forecaster.initial_weights()
    horizon = forecaster.horizon
    warm_up_count = _REPLAY_STEPS - 1 if settings.calibrate or settings.fallback else 0
    origins = np.arange(first - warm_up_count, panel.steps)
    distribution = Distribution.create_empty(len(panel.names), len(origins), horizon)
    for rows in _split_blocks(np.arange(len(panel.names)), len(origins) * horizon):
        statistics = ErrorStatistics.create_empty(len(rows), horizon, settings)
        for block in _split_blocks(np.arange(len(origins)), max(horizon, 12)):
            candidates = _forecast_candidates(forecaster, weights, panel, rows, origins[None, block], horizon)
            outcomes = _read_outcomes(panel, rows, origins[None, block])
            distribution[rows[:, None], block] = statistics.advance_origins(candidates, outcomes)[0]
    return _mask_quantiles(forecaster, distribution[:, warm_up_count:])


def _find_origins(panel: Panel) -> Indices:
    series_count = len(panel.names)
    return find_last_observed(panel.values, np.arange(series_count), np.full(series_count, panel.steps)) + 1


def _split_blocks(items: Indices, steps_per_item: int) -> list[Indices]:
    size = max(_BLOCK_STEPS // max(steps_per_item, 1), 1)
    return [items[start : start + size] for start in range(0, len(items), size)]


def _read_outcomes(panel: Panel, rows: Indices, origins: Indices) -> Floats:
    return read_windows(panel.values, rows[:, None], origins - 1, 1)[..., 0]


def _mask_quantiles(forecaster: Forecaster, distribution: Distribution) -> Distribution:
    """A model with no quantiles serves none, also while a baseline replaces it."""
    if not forecaster.has_quantiles:
        distribution.knots[:] = np.nan
    return distribution


def _forecast_candidates(
    forecaster: Forecaster,
    weights: Weights | None,
    panel: Panel,
    rows: Indices,
    origins: Indices,
    horizon: int,
) -> Candidates:
    """Return every method's forecasts for `rows` from `origins`, which broadcasts to (rows, count)."""
    shape = (len(rows), origins.shape[1], horizon)
    rows, origins = np.repeat(rows, shape[1]), np.broadcast_to(origins, shape[:2]).ravel()
    if weights is None:
        learned = Distribution.create_empty(*shape)
    else:
        learned = forecaster.predict_distribution(weights, panel, rows, origins, horizon).reshape(*shape)
        learned.mean[np.isinf(learned.mean)] = np.nan
    naive = forecast_naive(panel, rows, origins, horizon).reshape(shape)
    earlier = read_earlier_day(panel, rows, origins, horizon).reshape(shape)
    is_missing = np.isnan(earlier)
    return Candidates(
        learned, np.where(is_missing, naive, earlier), naive, np.logical_not(is_missing.all(axis=-1))
    )
