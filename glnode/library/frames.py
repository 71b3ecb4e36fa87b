"""Convert a wide or long pandas frame to arrays of series codes, times and values."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from glnode.common.errors import InputError
from glnode.series.observations import MAX_VALUE, TOO_LARGE

_TIME_COLUMNS = ("timestamp", "time", "datetime", "date")


class FrameError(InputError, ValueError):
    """A frame or an argument of the pandas interface is invalid."""


@dataclass(frozen=True, eq=False)
class FrameRows:
    """One entry for each value of a frame, in any order."""

    ids: pd.Index  # of the series, with the dtype of the frame's id column
    codes: NDArray[np.intp]  # each row's index in `ids`
    times: pd.Index  # datetimes, periods or integers
    values: NDArray[np.float64]  # NaN is a gap

    def format_row(self, row: int) -> str:
        return f"series {self.ids.tolist()[self.codes[row]]!r} at {self.times[row]}"


def parse_frame(frame: pd.DataFrame | pd.Series, id_col: str, time_col: str, target_col: str) -> FrameRows:
    """Read a long frame if it has `id_col`, and otherwise a wide frame with one column for each series."""
    if isinstance(frame, pd.Series):
        frame = frame.to_frame(target_col if frame.name is None else frame.name)
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"frame must be a pandas DataFrame or Series, not {type(frame).__name__}")
    if frame.empty:
        raise FrameError(f"frame is empty: its shape is {frame.shape}")
    if frame.columns.has_duplicates:
        raise FrameError(f"frame has two columns named {frame.columns[frame.columns.duplicated()][0]!r}")
    if id_col in frame.columns or id_col in frame.index.names:
        rows = _parse_long_frame(frame, id_col, time_col, target_col)
    else:
        rows = _parse_wide_frame(frame, id_col, time_col)
    return _validate_values(rows)


def _get_column(frame: pd.DataFrame, name: str, parameter: str) -> pd.Index:
    if name in frame.columns:
        return pd.Index(frame[name])
    if name in frame.index.names:
        return frame.index.get_level_values(name)
    raise FrameError(f"frame has no column {name!r}, only {frame.columns[:8].tolist()}. Pass {parameter}.")


def _parse_long_frame(frame: pd.DataFrame, id_col: str, time_col: str, target_col: str) -> FrameRows:
    codes, ids = _get_column(frame, id_col, "id_col").factorize(sort=True)
    if codes.min() < 0:
        raise FrameError(f"column {id_col!r} has no value in row {codes.argmin()}")
    times = _parse_times(_get_column(frame, time_col, "time_col"), f"column {time_col!r}")
    values = _parse_values(_get_column(frame, target_col, "target_col"), target_col, "Convert it to numbers.")
    return FrameRows(ids, codes, times, values)


def _parse_wide_frame(frame: pd.DataFrame, id_col: str, time_col: str) -> FrameRows:
    names = [time_col] if time_col in frame.columns else []
    if not names and not isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex):
        names = [name for name in frame.columns if str(name).casefold() in _TIME_COLUMNS]
        names += [name for name, dtype in frame.dtypes.items() if types.is_datetime64_any_dtype(dtype)]
    if names:
        times, frame = (
            _parse_times(pd.Index(frame[names[0]]), f"column {names[0]!r}"),
            frame.drop(columns=names[0]),
        )
    else:
        times = _parse_times(frame.index, "the index")
    if frame.columns.empty:
        raise FrameError("frame has times, but no column of values")
    if all(types.is_numeric_dtype(dtype) for dtype in set(frame.dtypes)):
        values = frame.to_numpy(float, na_value=np.nan).T
    else:
        hint = f"Drop it, or pass it as id_col if it names the series as {id_col!r} would."
        values = np.array([_parse_values(pd.Index(column), name, hint) for name, column in frame.items()])
    series_count, row_count = values.shape
    codes, rows = np.repeat(np.arange(series_count), row_count), np.tile(np.arange(row_count), series_count)
    return FrameRows(frame.columns.to_flat_index(), codes, times.take(rows), values.ravel())


def _parse_times(times: pd.Index, location: str) -> pd.Index:
    if isinstance(times, pd.CategoricalIndex):
        times = pd.Index(np.asarray(times))
    if isinstance(times, pd.MultiIndex) or types.is_float_dtype(times):
        raise FrameError(f"{location} has dtype {times.dtype}. Convert it with pandas.to_datetime.")
    if not isinstance(times, pd.DatetimeIndex | pd.PeriodIndex) and not types.is_integer_dtype(times):
        times = _convert_to_datetimes(times, location)
    if times.hasnans:
        raise FrameError(f"{location} has no time in row {times.isna().argmax()}")
    return times


def _convert_to_datetimes(times: pd.Index, location: str) -> pd.DatetimeIndex:
    """Only ISO 8601 is parsed, because pandas would guess the order of a date such as 03/04/2026."""
    try:
        utc = pd.DatetimeIndex(pd.to_datetime(times, format="ISO8601", utc=True))
    except (ValueError, TypeError):
        raise FrameError(
            f"{location} contains values that are not ISO 8601 times; its first is {times[0]!r}. "
            "Convert it with pandas.to_datetime and a format."
        ) from None
    try:
        return pd.DatetimeIndex(pd.to_datetime(times, format="ISO8601"))
    except ValueError:  # the offsets differ, as they do across a clock change
        return utc


def _parse_values(column: pd.Index, name: Hashable, hint: str) -> NDArray[np.float64]:
    try:
        if column.dtype.kind in "mM":
            raise TypeError
        return np.asarray(pd.to_numeric(column).to_numpy(float, na_value=np.nan))
    except (ValueError, TypeError):
        raise FrameError(f"column {name!r} is not numeric: its dtype is {column.dtype}. {hint}") from None


def _validate_values(rows: FrameRows) -> FrameRows:
    """Replace infinite and negative values by gaps, as a node does, and reject those above the limit."""
    if not (np.fmin.reduce(rows.values) < 0 or np.fmax.reduce(rows.values) > MAX_VALUE):
        return rows
    values = np.where(np.isinf(rows.values), np.nan, rows.values)
    if (is_too_large := values > MAX_VALUE).any():
        raise FrameError(f"the value of {rows.format_row(int(is_too_large.argmax()))} {TOO_LARGE}")
    if (is_negative := values < 0).any():
        first = rows.format_row(int(is_negative.argmax()))
        message = f"Negative values are gaps, not load: {is_negative.sum():,}, the first in {first}."
        warnings.warn(message, stacklevel=4)
        values[is_negative] = np.nan
    return FrameRows(rows.ids, rows.codes, rows.times, values)
