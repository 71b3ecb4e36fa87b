"""The series of a data file, before they are resampled to steps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from glnode.series.cadence import detect_cadence_us
from glnode.series.observations import SECOND_US
from glnode.series.settings import Rule

MAX_CELLS = 100_000_000

_MIN_FILLED_SHARE = 0.6  # a column with more empty cells may have a longer interval than the rows


@dataclass(frozen=True, eq=False)
class Series:
    """One series. Times are sorted and unique; values are finite and non-negative."""

    name: str
    node: str | None
    times_us: NDArray[np.int64]
    values: NDArray[np.float64]
    rule: Rule | None  # "mean" for a rate per second or a gauge; None if the file does not specify it
    interval_us: int  # the duration of one row if it is certain, otherwise 0


@dataclass(frozen=True, eq=False)
class SeriesGroup:
    """Series that share their rows, stored as one matrix so that a wide file is processed in bulk."""

    names: list[str]
    node: str | None
    times_us: NDArray[np.int64]  # sorted and unique
    values: NDArray[np.float64]  # (series, times); NaN is a gap
    rules: list[Rule | None]
    interval_us: int

    def get_series(self, index: int) -> Series:
        times_us, values = self.times_us, self.values[index]
        if not (has_value := values >= 0).all():
            times_us, values = times_us[has_value], values[has_value]
        interval_us = self.interval_us if len(values) >= _MIN_FILLED_SHARE * len(self.times_us) else 0
        return Series(self.names[index], self.node, times_us, values, self.rules[index], interval_us)


@dataclass(frozen=True, eq=False)
class Table:
    """A file's series, with notes for the user on how it was read."""

    source: str
    groups: tuple[SeriesGroup, ...]
    times_us: NDArray[np.int64]  # of every row, with or without a value; sorted and unique
    step_s: int | None  # the spacing of the rows; None if there is one time or no regular spacing
    is_long: bool = False
    notes: tuple[str, ...] = ()

    @cached_property
    def series(self) -> tuple[Series, ...]:
        return tuple(group.get_series(index) for group in self.groups for index in range(len(group.names)))


def detect_spacing_us(times_us: NDArray[np.int64]) -> int:
    """Return the cadence of sorted times, or the spacing of a grid with many absent rows; otherwise 0."""
    intervals = np.diff(times_us)
    if not len(intervals):
        return 0
    shortest = int(intervals.min())
    if shortest == intervals.max():
        return shortest
    if cadence_us := detect_cadence_us(times_us):
        return cadence_us
    return shortest if np.median(intervals) <= 10 * shortest and not (intervals % shortest).any() else 0


def round_to_step_s(spacing_us: int) -> int | None:
    return max(1, round(spacing_us / SECOND_US)) if spacing_us else None
