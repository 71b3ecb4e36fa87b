"""The two forecasts that need no training. Arguments are those of `Forecaster.predict_distribution`."""

import numpy as np

from glnode.learning.distribution import Floats, Indices
from glnode.learning.windows import find_last_observed, read_windows, shift_back_days
from glnode.series.panel import Panel


def forecast_naive(panel: Panel, rows: Indices, origins: Indices, horizon: int) -> Floats:
    """Return the last observed value, (len(rows), horizon), or NaN for a series with none."""
    last = read_windows(panel.values, rows, find_last_observed(panel.values, rows, origins), 1)
    return np.repeat(last, horizon, axis=1)


def read_earlier_day(panel: Panel, rows: Indices, origins: Indices, horizon: int) -> Floats:
    """Return each target's value one week earlier, or else one or two days earlier, or else NaN."""
    targets = origins[:, None] + np.arange(horizon)
    values = np.full(targets.shape, np.nan)
    for day_count in (2, 1, 7):
        columns = shift_back_days(panel, targets, day_count)
        earlier = read_windows(panel.values, rows[:, None], columns, 1)[..., 0]
        np.copyto(values, earlier, where=(columns < origins[:, None]) & ~np.isnan(earlier))
    return values


def forecast_seasonal_naive(panel: Panel, rows: Indices, origins: Indices, horizon: int) -> Floats:
    """Return the value on an earlier day, or else the last observed value."""
    earlier = read_earlier_day(panel, rows, origins, horizon)
    return np.where(np.isnan(earlier), forecast_naive(panel, rows, origins, horizon), earlier)
