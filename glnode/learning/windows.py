"""Read the history before many forecast origins at once, at a cost that does not depend on its length."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from glnode.learning.distribution import Floats, Indices
from glnode.series.panel import Panel

DAY_S = 86_400
_CLOCK_GRID_S = 1800  # clocks change on the hour or the half hour
_CLOCK_BLOCK = 1024


def read_windows(values: Floats, rows: Indices, starts: Indices, width: int) -> Floats:
    """Return `width` columns of `rows` from `starts`, which broadcast together. Outside the panel is NaN."""
    rows, starts = np.broadcast_arrays(rows, starts)
    steps = values.shape[1]
    inside = (starts >= 0) & (starts <= steps - width)
    if steps >= width:
        windows = sliding_window_view(values, width, axis=1)[rows, starts * inside]
        windows = np.ascontiguousarray(windows)
    else:
        windows = np.empty((*rows.shape, width), values.dtype)
    if not inside.all():
        windows[~inside] = np.nan
        partly = ~inside & (starts > -width) & (starts < steps) & (steps > 0)
        flat = windows.reshape(-1, width)
        for index, row, start in zip(
            *(each.tolist() for each in (np.flatnonzero(partly), rows[partly], starts[partly])), strict=True
        ):
            flat[index, max(-start, 0) : steps - start] = values[row, max(start, 0) : start + width]
    return windows


def find_last_observed(values: Floats, rows: Indices, origins: Indices) -> Indices:
    """Return the last column before each origin that holds a value, or -1."""
    last = np.clip(origins, 0, values.shape[1]) - 1
    gaps = np.flatnonzero(last >= 0)
    gaps = gaps[np.isnan(values[rows[gaps], last[gaps]])]
    for row in np.unique(rows[gaps]):
        selected = gaps[rows[gaps] == row]
        observed = np.concatenate(([-1], np.flatnonzero(~np.isnan(values[row]))))
        last[selected] = observed[np.searchsorted(observed, last[selected], side="right") - 1]
    return last


def get_local_time_s(panel: Panel, columns: Indices) -> Indices:
    """Return the local time at `columns`, in seconds since local midnight of 1 January 1970."""
    times_s = panel.start_s + columns * panel.step_s
    if panel.timezone == "UTC" or not columns.size:
        return times_s
    slots = times_s // _CLOCK_GRID_S
    first, last = int(slots.min()) // _CLOCK_BLOCK, int(slots.max()) // _CLOCK_BLOCK
    offsets_s = np.concatenate(
        [_get_utc_offsets_s(panel.timezone, block) for block in range(first, last + 1)]
    )
    return times_s + offsets_s[slots - first * _CLOCK_BLOCK]


def shift_back_days(panel: Panel, columns: Indices, days: Indices | Floats | int) -> Indices:
    """Return the columns with the same local time, `days` before. The two arguments broadcast."""
    estimate = columns - np.rint(np.multiply(days, DAY_S / panel.step_s)).astype(np.int64)
    if panel.timezone == "UTC":
        return estimate
    drift_s = (
        get_local_time_s(panel, columns)
        - get_local_time_s(panel, estimate)
        - (columns - estimate) * panel.step_s
    )
    return estimate + np.rint(drift_s / panel.step_s).astype(np.int64)


@lru_cache(maxsize=256)
def _get_utc_offsets_s(timezone: str, block: int) -> Indices:
    zone, epoch = ZoneInfo(timezone), datetime.fromtimestamp(0, UTC)
    slots = range(block * _CLOCK_BLOCK, (block + 1) * _CLOCK_BLOCK)
    offsets = [
        (epoch + timedelta(seconds=slot * _CLOCK_GRID_S)).astimezone(zone).utcoffset() for slot in slots
    ]
    return np.array(offsets, "timedelta64[s]").astype(np.int64)
