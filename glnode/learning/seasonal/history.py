"""Read a panel as the `History` of a batch of forecast blocks."""

import numpy as np

from glnode.learning.distribution import Floats, Indices
from glnode.learning.seasonal.inputs import CONTEXT, LONG_CONTEXT, SHAPE_COUNT, compute_prior_weight
from glnode.learning.seasonal.prior import Prior
from glnode.learning.windows import DAY_S, get_local_time_s, read_windows, shift_back_days
from glnode.series.panel import Panel

_MONDAY_S = 4 * DAY_S  # 5 January 1970
_AGE_PROBE_DAYS = np.arange(0.0625, 10, 0.125)


def compute_lookback(step_s: int) -> int:
    """Return the steps that a forecast may read: 8 weeks, or 4 at steps under 15 minutes, and a margin."""
    day_steps = DAY_S / step_s
    return max(round((28 if step_s < 900 else 56) * day_steps + max(day_steps, 2 * CONTEXT)), LONG_CONTEXT)


def estimate_prior_weights(panel: Panel, rows: Indices, origins: Indices) -> Floats:
    """Return each forecast's weight on the prior, from the fraction of the last ten days that has data."""
    lags = np.ceil(_AGE_PROBE_DAYS * DAY_S / panel.step_s).astype(np.int64)
    probes = read_windows(panel.values, rows[:, None], origins[:, None] - lags, 1)[..., 0]
    return compute_prior_weight(10 * (probes == probes).mean(axis=1, dtype=np.float32))


class PanelHistory:
    """Block i is for series `rows[i]` and starts `offset[i]` steps after `origins[i]`."""

    def __init__(
        self, panel: Panel, rows: Indices, origins: Indices, offset: Indices, prior: Prior | None
    ) -> None:
        self._panel, self._rows, self._origins, self._prior = panel, rows[:, None], origins[:, None], prior
        self.offset = offset
        self.day_steps = np.full(len(rows), DAY_S / panel.step_s, np.float32)
        self.week_position = self._get_week_position(origins).astype(np.float32)
        self.prior_weight = np.zeros(len(rows), np.float32)
        if prior:
            self.prior_weight += prior.strength * estimate_prior_weights(panel, rows, origins)

    def read_windows(self, starts: Indices, width: int) -> Floats:
        is_readable = starts >= -compute_lookback(self._panel.step_s)
        columns = np.where(is_readable, self._origins + starts, -width)
        return read_windows(self._panel.values, self._rows, columns, width)

    def read_prior(self, positions: Indices) -> Floats:
        if self._prior is None:
            return np.ones((len(positions), SHAPE_COUNT, positions.shape[1]), np.float32)
        centers = self._get_week_position(self._origins + positions) + self._panel.step_s / DAY_S / 2
        return self._prior.get_values(centers).swapaxes(0, 1)

    def get_day_lags(self, day_counts: Floats) -> Indices:
        targets = self._origins + self.offset[:, None]
        return targets - shift_back_days(self._panel, targets, day_counts)

    def _get_week_position(self, columns: Indices) -> Floats:
        return (get_local_time_s(self._panel, columns) - _MONDAY_S) % (7 * DAY_S) / DAY_S
