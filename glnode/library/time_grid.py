"""Map a frame's times to regular steps, and forecast steps back to times of the frame's own type."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.frequencies import to_offset

from glnode.library.frames import FrameError, FrameRows
from glnode.series.cadence import detect_cadence_us
from glnode.series.observations import SECOND_US

_DAY_S = 86_400
_MONTH_S = 28 * _DAY_S
_MONDAY_S = 4 * _DAY_S  # where the integer time 0 is placed
_MAX_JITTER = 0.25  # of a step
_MIN_SPACING_EVIDENCE = 8  # rows

Integers = NDArray[np.int64]
Frequency: TypeAlias = str | timedelta | pd.offsets.BaseOffset


@dataclass(frozen=True, eq=False)
class TimeGrid:
    """A frame's rows, sorted by series and time. Step k of series i starts at `k * step_s + phases_s[i]`."""

    step_s: int
    timezone: str  # in which the model computes the time of day
    phases_s: Integers
    bounds: Integers  # the rows of series i are `bounds[i] : bounds[i + 1]`
    steps: Integers
    values: NDArray[np.float64]
    restore_times: Callable[[Integers], pd.Index]  # from the seconds of this grid


def parse_frequency(frequency: Frequency, parameter: str) -> int:
    """Return the seconds of a fixed pandas frequency, such as `15min`, `h`, `D` or `W`."""
    try:
        offset = to_offset(frequency)
    except (ValueError, TypeError):
        offset = None
    days = {pd.offsets.Day: 1, pd.offsets.BusinessDay: 1, pd.offsets.Week: 7}.get(type(offset))
    if days:
        seconds = offset.n * days * _DAY_S
    else:
        seconds = offset.nanos / 1e9 if isinstance(offset, pd.offsets.Tick) else 0
    if not 1 <= seconds < _MONTH_S or seconds % 1:
        raise FrameError(
            f"{parameter}={frequency!r} is not a fixed number of seconds under 28 days. "
            "Use a pandas frequency such as '15min', 'h', 'D' or 'W'."
        )
    return int(seconds)


def build_time_grid(rows: FrameRows, freq: Frequency | None) -> TimeGrid:
    step_s = None if freq is None else parse_frequency(freq, "freq")
    times_us = convert_to_microseconds(rows.times, step_s)
    order: NDArray[np.intp] | slice = slice(None)
    if not _is_sorted(rows.codes, times_us):
        order = np.lexsort((times_us, rows.codes))
    codes, times_us = rows.codes[order], times_us[order]
    bounds = np.searchsorted(codes, np.arange(len(rows.ids) + 1))

    def format_row(position: int) -> str:
        return rows.format_row(int(np.arange(len(codes))[order][position]))

    intervals_us = np.diff(times_us, prepend=0)
    intervals_us[bounds[:-1]] = np.iinfo(np.int64).max  # a series' first row has no interval
    if not intervals_us.all():
        raise FrameError(
            f"frame has two rows for {format_row(int(intervals_us.argmin()))}. Add them up or drop one; "
            "if the clocks went back then, localize the times with tz_localize."
        )
    step_s = step_s or _infer_step_s(rows, times_us, intervals_us, bounds)
    timezone, shift_us, restore_times = _choose_clock(rows.times, step_s)
    times_us = times_us + (shift_us[order] if isinstance(shift_us, np.ndarray) else shift_us)

    step_us, counts = step_s * SECOND_US, np.diff(bounds)
    phases_s = (times_us[bounds[1:] - 1] + SECOND_US // 2) // SECOND_US % step_s
    offsets_us = times_us + np.repeat(step_us // 2 - phases_s * SECOND_US, counts)
    steps = offsets_us // step_us
    is_off_grid = np.abs(offsets_us - steps * step_us - step_us // 2) > _MAX_JITTER * step_us
    is_off_grid[1:] |= (steps[1:] == steps[:-1]) & (codes[1:] == codes[:-1])
    if is_off_grid.any():
        raise FrameError(
            f"{format_row(int(is_off_grid.argmax()))} is not on a grid of one row every {step_s} s. "
            "Aggregate the frame to regular steps with resample, or pass their length as freq."
        )
    return TimeGrid(step_s, timezone, phases_s, bounds, steps, rows.values[order], restore_times)


def convert_to_microseconds(times: pd.Index, step_s: int | None) -> Integers:
    """Return Unix microseconds. Times with no zone are taken as UTC, and integers as step numbers."""
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if isinstance(times, pd.DatetimeIndex):
        return times.as_unit("us").asi8
    if step_s is None or np.abs(times).max() * step_s > 2**33:
        raise FrameError(
            "the times are integers. If they count steps, pass the length of a step, such as freq='h'. "
            "If they are Unix times, convert them with pandas.to_datetime."
        )
    return (times.to_numpy(np.int64) * step_s + _MONDAY_S) * SECOND_US


def _is_sorted(codes: NDArray[np.intp], times_us: Integers) -> bool:
    is_next_series = codes[1:] > codes[:-1]
    return bool((is_next_series | ((codes[1:] == codes[:-1]) & (times_us[1:] > times_us[:-1]))).all())


def _infer_step_s(rows: FrameRows, times_us: Integers, intervals_us: Integers, bounds: Integers) -> int:
    """Return the cadence of the longest series, or the shortest interval if that series has many gaps."""
    counts = np.diff(bounds)
    shortest_us = np.minimum.reduceat(intervals_us, bounds[:-1])
    longest = int(counts.argmax())
    if counts[longest] == 1 and isinstance(rows.times, pd.PeriodIndex):
        return parse_frequency(rows.times.freq, "the frequency of the periods")
    if counts[longest] == 1:
        raise FrameError("no series has two rows, so the step is unknown. Pass it, such as freq='h'.")
    cadence_us = detect_cadence_us(times_us[bounds[longest] : bounds[longest + 1]]) or shortest_us.min()
    if getattr(rows.times, "tz", None) and abs(cadence_us / SECOND_US - _DAY_S) == 3600:  # a clock change
        cadence_us = _DAY_S * SECOND_US
    if cadence_us >= _MONTH_S * SECOND_US:
        raise FrameError(
            f"the rows are {cadence_us / SECOND_US / _DAY_S:.0f} days apart. glnode forecasts fixed steps of "
            "under 28 days, so it does not support monthly, quarterly or yearly data."
        )
    if cadence_us < SECOND_US / 2:
        raise FrameError("the rows are less than a second apart. Aggregate the frame with resample.")
    is_coarser = (counts >= _MIN_SPACING_EVIDENCE) & (shortest_us > 1.5 * cadence_us)
    if is_coarser.any():
        names, index = rows.ids.tolist(), int(is_coarser.argmax())
        raise FrameError(
            f"series {names[longest]!r} has a row every {cadence_us / SECOND_US:.0f} s, but "
            f"{names[index]!r} at most every {shortest_us[index] / SECOND_US:.0f} s. "
            "Forecast them separately, or pass freq."
        )
    return round(cadence_us / SECOND_US)


def _choose_clock(times: pd.Index, step_s: int) -> tuple[str, Integers | int, Callable[[Integers], pd.Index]]:
    """Return the model's time zone, the shift to add to Unix microseconds, and the inverse conversion."""

    def to_datetimes(times_s: Integers) -> pd.DatetimeIndex:
        return pd.DatetimeIndex(times_s.astype("datetime64[s]")).as_unit(getattr(times, "unit", "s"))

    if isinstance(times, pd.PeriodIndex):
        return "UTC", 0, lambda times_s: to_datetimes(times_s).to_period(times.freq)
    if not isinstance(times, pd.DatetimeIndex):
        return "UTC", 0, lambda times_s: pd.Index((times_s - _MONDAY_S) // step_s)
    if times.tz is None:
        return "UTC", 0, to_datetimes
    if step_s % _DAY_S == 0:  # days follow the local clock, also when they have 23 or 25 hours
        shifts_us = times.tz_localize(None).as_unit("us").asi8 - times.as_unit("us").asi8
        return (
            "UTC",
            shifts_us,
            lambda times_s: to_datetimes(times_s).tz_localize(
                times.tz, ambiguous=np.ones(len(times_s), bool), nonexistent="shift_forward"
            ),
        )
    # A zone with no IANA name, such as a fixed offset, is emulated by its latest offset.
    name = getattr(times.tz, "key", None) or getattr(times.tz, "zone", None)
    shift_s = 0 if name else int(times.max().utcoffset().total_seconds())
    return (
        name or "UTC",
        shift_s * SECOND_US,
        lambda times_s: to_datetimes(times_s - shift_s).tz_localize("UTC").tz_convert(times.tz),
    )
