"""Running error statistics of forecasts, from which follow the calibration and the method to serve.

Every function takes many series and many consecutive origins. The result is the same whether the origins
come in one call, as in a backtest, or one for each call, as in a live node.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from glnode.learning.distribution import KNOT_LEVELS, Distribution, Floats, Indices
from glnode.learning.settings import LearningSettings

METHODS = ("learned", "seasonal_naive", "naive")
LEARNED, SEASONAL_NAIVE, NAIVE = range(3)
NO_METHOD = -1
MAX_SCORED_HORIZON = 12

# A stored forecast is the point forecast of each of METHODS, then the model's q10 and q90.
_LOW, _HIGH, _FORECAST_WIDTH = 3, 4, 5
# The running sums for one lead time.
_ERRORS, _LOADED_ERRORS = slice(0, 3), slice(3, 6)  # absolute, over all steps and over steps with load
_COUNT, _LOADED_COUNT, _LOAD, _BAND_COUNT, _MISS_COUNT, _TIE_COUNT, _SUM_WIDTH = range(6, 13)

_HALF_LIFE_STEPS = 96
_TAIL_PROBABILITY = 0.1  # expected on each side of the band from q10 to q90
_PRIOR_OUTCOME_COUNT = 40  # the band is trusted as if this many outcomes had confirmed it
_MAX_STRETCH = 2.5
_FALLBACK_ERROR_RATIO = 0.7  # a baseline's smaller advantage over a few hundred steps is mostly chance
_FALLBACK_MIN_GAIN = 0.02  # as a fraction of the load, so that rounding errors decide nothing
_FALLBACK_MIN_LOADED_STEPS = 12
_LEVELS = np.array(KNOT_LEVELS)
# Quantiles of a Laplace distribution with a mean absolute error of 1.
_LAPLACE_KNOTS = np.sign(0.5 - _LEVELS) * np.log(2 * np.minimum(_LEVELS, 1 - _LEVELS))


@dataclass(frozen=True, eq=False)
class Candidates:
    """Every method's forecasts, (series, origins, horizon)."""

    learned: Distribution
    seasonal_naive: Floats
    naive: Floats
    has_earlier_day: NDArray[np.bool_]  # (series, origins); without one, `seasonal_naive` equals `naive`

    @property
    def learned_point(self) -> Floats:
        """The model's median, or its mean if it has no quantiles."""
        median = self.learned.get_quantile(0.5)
        return np.where(np.isnan(median), self.learned.mean, median)


def get_scored_leads(horizon: int) -> Indices:
    """Return the first, a middle and the last scored lead time, counted from 1."""
    last = min(horizon, MAX_SCORED_HORIZON)
    return np.unique([1, round(last**0.5), last])


class ErrorStatistics:
    """The recent errors of some series, as views of `state`, which has one row for each series."""

    def __init__(self, state: Floats, horizon: int, settings: LearningSettings) -> None:
        self.state, self._leads, self._settings = state, get_scored_leads(horizon), settings
        shape = (len(state), len(self._leads))
        self._coverage_sums = state[:, :2]  # outcomes inside the served band, and all outcomes
        self._band = state[:, 2:4]  # the last served q10 and q90, one step ahead
        stop = 4 + len(self._leads) * _SUM_WIDTH
        self._sums = state[:, 4:stop].reshape(*shape, _SUM_WIDTH)
        self._pending = state[:, stop:].reshape(shape[0], self._leads[-1], shape[1], _FORECAST_WIDTH)

    @classmethod
    def create_empty(cls, series_count: int, horizon: int, settings: LearningSettings) -> "ErrorStatistics":
        leads = get_scored_leads(horizon)
        width = 4 + len(leads) * (_SUM_WIDTH + leads[-1] * _FORECAST_WIDTH)
        statistics = cls(np.full((series_count, width), np.nan), horizon, settings)
        statistics._coverage_sums[:] = statistics._sums[:] = 0
        return statistics

    @property
    def errors(self) -> Floats:
        """The recent mean absolute error one step ahead, (series, METHODS)."""
        return _compute_ratio(self._sums[:, 0, _ERRORS], self._sums[:, 0, _COUNT, None])

    @property
    def coverage(self) -> Floats:
        """The recent fraction of outcomes between the served q10 and q90."""
        return _compute_ratio(self._coverage_sums[:, 0], self._coverage_sums[:, 1])

    def advance_origins(self, candidates: Candidates, outcomes: Floats) -> tuple[Distribution, Indices]:
        """Score `outcomes`, the value before each origin. Return the served forecasts and methods."""
        leads, count = self._leads, outcomes.shape[1]
        forecasts = np.concatenate([self._pending, self._pack_forecasts(candidates)], axis=1)
        due = forecasts[:, leads[-1] + np.arange(count)[:, None] - leads, np.arange(len(leads))]
        sums = _accumulate_decayed(self._sums, _compute_increments(due, outcomes[:, :, None]))
        served, methods = self._select_forecasts(candidates, sums)

        bands = np.concatenate([self._band[:, None], _get_first_band(served)], axis=1)
        low, high = bands[:, :-1, 0], bands[:, :-1, 1]
        hits = np.stack([(low <= outcomes) & (outcomes <= high), ~np.isnan(low + outcomes)], axis=-1)
        self._coverage_sums[:] = _accumulate_decayed(self._coverage_sums, hits)[:, -1]
        self._pending[:], self._sums[:], self._band[:] = forecasts[:, count:], sums[:, -1], bands[:, -1]
        return served, methods

    def replace_latest(self, candidates: Candidates) -> tuple[Distribution, Indices]:
        """Like `advance_origins`, for a newer forecast from the latest origin."""
        served, methods = self.select_current(candidates)
        self._pending[:, -1] = self._pack_forecasts(candidates)[:, 0]
        self._band[:] = _get_first_band(served)[:, 0]
        return served, methods

    def select_current(self, candidates: Candidates) -> tuple[Distribution, Indices]:
        """Return the forecasts to serve at the latest origin, for any horizon. The state is unchanged."""
        return self._select_forecasts(candidates, self._sums[:, None])

    def _pack_forecasts(self, candidates: Candidates) -> Floats:
        band = candidates.learned.get_quantile(0.1), candidates.learned.get_quantile(0.9)
        columns = (candidates.learned_point, candidates.seasonal_naive, candidates.naive, *band)
        return np.stack([column[:, :, self._leads - 1] for column in columns], axis=-1)

    def _select_forecasts(self, candidates: Candidates, sums: Floats) -> tuple[Distribution, Indices]:
        totals = sums.sum(axis=2)  # over the lead times
        mean, knots = candidates.learned.mean.copy(), candidates.learned.knots
        if self._settings.calibrate:
            stretch = _compute_stretch(totals)
            median = candidates.learned.get_quantile(0.5)[..., None]
            # A knot of 0 stays 0, or every idle step would fall below it.
            knots = (median + stretch[..., None, None] * (knots - median)) * (knots != 0)
        served = Distribution(np.maximum(mean, 0), np.maximum(knots, 0))

        methods = _choose_methods(totals, ~np.isnan(mean.sum(axis=-1)), self._settings.fallback)
        methods[(methods == SEASONAL_NAIVE) & ~candidates.has_earlier_day] = NAIVE
        for method, points in ((SEASONAL_NAIVE, candidates.seasonal_naive), (NAIVE, candidates.naive)):
            if (chosen := methods == method).any():
                errors = _compute_ratio(sums[chosen][..., method], sums[chosen][..., _COUNT])
                served[chosen] = _add_error_band(points[chosen], errors, self._leads)
        methods[np.isnan(served.mean[..., 0])] = NO_METHOD
        return served, methods


def _get_first_band(served: Distribution) -> Floats:
    return np.stack([served.get_quantile(0.1)[..., 0], served.get_quantile(0.9)[..., 0]], axis=-1)


def _compute_ratio(total: Floats, count: Floats) -> Floats:
    return total / np.where(count > 0, count, np.nan)


def _compute_increments(due: Floats, outcomes: Floats) -> Floats:
    """Return what each outcome adds to the running sums."""
    increments = np.empty((*due.shape[:-1], _SUM_WIDTH))
    errors = np.abs(due[..., : len(METHODS)] - outcomes[..., None])
    # Where the model had no forecast, the seasonal baseline was served in its place.
    np.copyto(errors[..., LEARNED], errors[..., SEASONAL_NAIVE], where=np.isnan(errors[..., LEARNED]))
    is_scored = ~np.isnan(errors[..., NAIVE])
    has_load = is_scored & (outcomes > 0)
    has_band = (due[..., _HIGH] > due[..., _LOW]) & is_scored
    increments[..., _ERRORS] = np.fmax(errors, 0)
    increments[..., _LOADED_ERRORS] = increments[..., _ERRORS] * has_load[..., None]
    increments[..., _COUNT], increments[..., _LOADED_COUNT] = is_scored, has_load
    increments[..., _LOAD] = np.where(has_load, outcomes, 0)
    increments[..., _BAND_COUNT] = has_band
    increments[..., _MISS_COUNT] = has_band & ((outcomes < due[..., _LOW]) | (outcomes > due[..., _HIGH]))
    increments[..., _TIE_COUNT] = has_band & ((outcomes == due[..., _LOW]) | (outcomes == due[..., _HIGH]))
    return increments


def _accumulate_decayed(initial: Floats, increments: np.ndarray) -> Floats:
    """Return exponentially weighted sums along axis 1, for up to a few thousand `increments`."""
    growth = 2 ** (np.arange(1, increments.shape[1] + 1) / _HALF_LIFE_STEPS)
    growth = growth.reshape(-1, *[1] * (increments.ndim - 2))
    return (initial[:, None] + np.cumsum(increments * growth, axis=1)) / growth


def _compute_stretch(totals: Floats) -> Floats:
    """Return the factor on the band's width that restores its coverage, assuming logistic errors."""
    outcome_count, misses = totals[..., _BAND_COUNT], totals[..., _MISS_COUNT]
    # An outcome equal to a quantile, as small counts often are, is consistent with either side of it.
    miss_count = np.clip(2 * _TAIL_PROBABILITY * outcome_count, misses, misses + totals[..., _TIE_COUNT])
    prior_misses = _TAIL_PROBABILITY * _PRIOR_OUTCOME_COUNT
    tail = (miss_count / 2 + prior_misses) / (outcome_count + _PRIOR_OUTCOME_COUNT)
    return np.minimum(np.log(1 / _TAIL_PROBABILITY - 1) / np.log(1 / tail - 1), _MAX_STRETCH)


def _choose_methods(totals: Floats, has_learned: np.ndarray, fallback: bool) -> Indices:
    """Return the model, unless it has no forecast or a baseline was better overall and on steps with load."""
    errors, loaded_errors = totals[..., _ERRORS], totals[..., _LOADED_ERRORS]
    # Only the seasonal baseline anticipates a timer, so the naive one needs evidence against it too.
    has_evidence = totals[..., _LOADED_COUNT] >= _FALLBACK_MIN_LOADED_STEPS
    min_gain = _FALLBACK_MIN_GAIN * totals[..., _LOAD]

    def is_better(method: int, reference: int, ratio: float) -> np.ndarray:
        limits = [
            sums[..., method] < np.minimum(ratio * sums[..., reference], sums[..., reference] - min_gain)
            for sums in (errors, loaded_errors)
        ]
        return has_evidence & limits[0] & limits[1]

    baseline = np.where(is_better(NAIVE, SEASONAL_NAIVE, 1), NAIVE, SEASONAL_NAIVE)
    is_beaten = np.where(
        baseline == NAIVE,
        is_better(NAIVE, LEARNED, _FALLBACK_ERROR_RATIO),
        is_better(SEASONAL_NAIVE, LEARNED, _FALLBACK_ERROR_RATIO),
    )
    return np.where(has_learned & ~(is_beaten & fallback), LEARNED, baseline)


def _add_error_band(points: Floats, errors: Floats, leads: Indices) -> Distribution:
    """Return a baseline's `points`, (n, horizon), with quantiles from its `errors` at `leads`."""
    errors = np.maximum.accumulate(np.fmax(errors, 0), axis=1)
    all_leads = np.arange(1, points.shape[1] + 1)
    interpolation = np.array([np.interp(all_leads, leads, basis) for basis in np.eye(len(leads))])
    knots = points[..., None] + (errors @ interpolation)[..., None] * _LAPLACE_KNOTS
    return Distribution(points, np.maximum(knots, 0))
