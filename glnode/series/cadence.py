"""Infer the period at which a series was sampled from its timestamps."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from glnode.series.observations import SECOND_US

JITTER = 0.1  # how far a timer may run early or late, as a fraction of its period
_MIN_REGULAR_FRACTION = 0.6  # of the spacings between points; Poisson arrivals reach 0.07
_MEDIAN_RADIUS = 8
_EVIDENCE_RADIUS = 32
# The cadence of a point depends on at most this many points on each side.
CONTEXT_POINTS = _MEDIAN_RADIUS + _EVIDENCE_RADIUS + 4


class Cadences(NamedTuple):
    """One entry for each point."""

    periods_us: NDArray[np.int64]  # 0 where the points are irregular
    is_exact: NDArray[np.bool_]  # the timestamps have no jitter
    is_sparse: NDArray[np.bool_]  # an absent point may mean zero load, so the period does not imply a gap


def detect_cadence_us(times_us: NDArray[np.int64]) -> int:
    """Return the one period at which the sorted `times_us` were sampled, or 0 if they are irregular."""
    spacings = np.diff(times_us)
    if len(spacings) < 2:
        return 0
    middle = (len(spacings) - 1) // 2
    median = int(np.partition(spacings, middle)[middle])
    on_time = spacings[np.abs(spacings - median) <= JITTER * median]
    if len(on_time) < _MIN_REGULAR_FRACTION * len(spacings):
        return 0
    if (on_time == median).all():
        return median
    # A timer with jitter has a round period: take the roundest one within 2% of the mean.
    mean = float(on_time.mean())
    periods = (round(mean / SECOND_US / unit_s) * unit_s * SECOND_US for unit_s in (3600, 60, 5, 1))
    return next((period for period in periods if abs(period - mean) <= 0.02 * mean), median)


def infer_cadences(times_us: NDArray[np.int64], values: NDArray[np.float64]) -> Cadences:
    """Return the cadence around each point. `times_us` is sorted and unique, and the cadence may change."""
    count = len(times_us)
    spacings = times_us[1:] - times_us[:-1]
    if count < 3:
        return Cadences(np.zeros(count, np.int64), np.zeros(count, bool), np.ones(count, bool))
    if (spacings == spacings[0]).all():
        return Cadences(np.full(count, spacings[0]), np.ones(count, bool), np.zeros(count, bool))

    periods = _compute_rolling_median(spacings)
    is_regular = (
        _compute_rolling_mean(np.abs(spacings - periods) <= JITTER * periods) >= _MIN_REGULAR_FRACTION
    )
    is_exact = _compute_rolling_mean(spacings == periods) >= _MIN_REGULAR_FRACTION
    is_sparse = ~is_regular | _detect_omitted_zeros(spacings > 1.5 * periods, values)
    # Three equal spacings in a row are a cadence of their own, such as totals before a finer feed began.
    repeats = np.flatnonzero((spacings[:-2] == spacings[1:-1]) & (spacings[1:-1] == spacings[2:]))
    repeats = repeats[~is_sparse[repeats] & (spacings[repeats] > periods[repeats])]
    for offset in range(3):
        periods[repeats + offset] = spacings[repeats]
    periods[~is_regular] = 0
    return Cadences(*(np.append(column, column[-1]) for column in (periods, is_exact, is_sparse)))


def _detect_omitted_zeros(is_hole: NDArray[np.bool_], values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return where holes look like idle periods: no zero is ever written, although zero is plausible."""
    if not is_hole.any():
        return is_hole
    before, after = values[:-1], values[1:]
    hole_fraction = _compute_rolling_mean(is_hole)
    has_ones = _compute_rolling_mean((before == 1) | (after == 1)) > 0
    # Few events per row, in any unit, make the value double or halve often.
    is_erratic = _compute_rolling_mean((after >= 2 * before) | (before >= 2 * after)) > 0.2
    has_zeros = _compute_rolling_mean((before == 0) | (after == 0)) > 0
    return ~has_zeros & ((has_ones & (hole_fraction > 0)) | (is_erratic & (hole_fraction > 0.1)))


def _compute_rolling_median(spacings: NDArray[np.int64]) -> NDArray[np.int64]:
    width = 2 * _MEDIAN_RADIUS + 1
    if len(spacings) <= width:
        return np.full(len(spacings), np.sort(spacings)[(len(spacings) - 1) // 2])
    medians = spacings[_MEDIAN_RADIUS:-_MEDIAN_RADIUS].copy()
    change_counts = np.concatenate([[0], np.cumsum(spacings[1:] != spacings[:-1])])
    uneven = np.flatnonzero(change_counts[width - 1 :] != change_counts[: 1 - width])
    windows = sliding_window_view(spacings, width)
    for first in range(0, len(uneven), 65_536):  # bounds the copy that indexing makes
        rows = uneven[first : first + 65_536]
        medians[rows] = np.sort(windows[rows], axis=1)[:, _MEDIAN_RADIUS]
    return np.concatenate([medians[:1].repeat(_MEDIAN_RADIUS), medians, medians[-1:].repeat(_MEDIAN_RADIUS)])


def _compute_rolling_mean(flags: NDArray[np.bool_]) -> NDArray[np.float64]:
    totals = np.concatenate([[0], np.cumsum(flags)])
    indices = np.arange(len(flags))
    first = np.maximum(indices - _EVIDENCE_RADIUS, 0)
    stop = np.minimum(indices + _EVIDENCE_RADIUS + 1, len(flags))
    return (totals[stop] - totals[first]) / (stop - first)
