"""Interpret the rows of a series group: repeated rows, cumulative counters and absent rows.

Each has a setting. Without it, the evidence in the rows decides, and an ambiguous file is rejected.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.series.observations import SECOND_US, format_times, quote_text
from glnode.series.readers.layout import Layout
from glnode.series.readers.raw_table import Indices, Mask, RawTable, format_names, format_truncated_list
from glnode.series.settings import ReadSettings
from glnode.series.table import MAX_CELLS, SeriesGroup, detect_spacing_us

_MAX_CORRECTED_SHARE = 0.2  # of the values; more conflicts than that are not corrections
_COUNTER_NAME = re.compile(r"(?i)(?:_total|cumulative\w*|kumuliert)(?:$|[{/ )])")
_PROMQL_FUNCTION = re.compile(r"(?:rate|increase|delta) ?\(")
_POSSIBLE_COUNTER_NAME = re.compile(r"(?i)total|counter|_(count|sum|bucket)\b")
_MIN_COUNTER_RISES = 7
_COUNTER_PROBE_ROWS = 64
_MAX_RESET_SHARE = 0.05
_MAX_IDLE_MINIMUM = 3  # a series whose smallest count is above this does not plausibly drop to zero
_MIN_IDLE_RUNS = 8
_MIN_GRID_ROWS = 8
_REPEAT_HINT = (
    "If a column distinguishes those rows, pass it as --series-column. Otherwise pass --repeated-rows sum "
    "to add them, or --repeated-rows last to keep the last one."
)


@dataclass
class RowInterpreter:
    """Applies the three rules to each group, and collects the notes and errors of the whole table."""

    table: RawTable
    layout: Layout
    settings: ReadSettings
    step_s: int | None
    _duplicate_count: int = 0
    _conflict_count: int = 0
    _conflicts: list[str] = field(default_factory=list)
    _summed: list[str] = field(default_factory=list)
    _counters: list[str] = field(default_factory=list)
    _zero_filled: list[str] = field(default_factory=list)
    _filled_count: int = 0

    def merge_repeated_rows(self, group: SeriesGroup, rows: Indices) -> SeriesGroup:
        """Return `group`, whose sorted times may repeat, with unique times. `rows` index the raw table."""
        times_us, positions = np.unique(group.times_us, return_inverse=True)
        if len(times_us) == len(rows):
            return group
        is_regular = len(times_us) < 3 or bool(detect_spacing_us(times_us))
        merged = np.full((len(group.names), len(times_us)), np.nan)
        for name, rule, values, output in zip(group.names, group.rules, group.values, merged, strict=True):
            has_value = values >= 0
            values, indices = values[has_value], positions[has_value]
            output[indices] = values  # the last assignment wins, as with a repeated POST
            repeats = np.flatnonzero(np.diff(indices) == 0)
            if not len(repeats):
                continue
            row_numbers = self.table.row_numbers[rows[has_value]]
            counts = np.bincount(indices, minlength=len(times_us))
            mode = self.settings.repeated_rows
            if mode is None and (rule or self.settings.rule) == "sum":
                mode = self._infer_repeat_mode(
                    name, values, counts[counts > 0], repeats, row_numbers, is_regular
                )
            if mode == "sum":
                output[counts > 0] = np.bincount(indices, values, len(times_us))[counts > 0]
                self._summed.append(name)
            elif mode is None:
                conflicts = repeats[values[repeats] != values[repeats + 1]]
                self._duplicate_count += len(repeats) - len(conflicts)
                self._conflict_count += len(conflicts)
                for index in conflicts[: max(0, 3 - len(self._conflicts))]:
                    self._conflicts.append(_format_row_pair(row_numbers, index, name))
        return replace(group, times_us=times_us, values=merged)

    def _infer_repeat_mode(
        self,
        name: str,
        values: NDArray,
        counts: NDArray,
        repeats: Indices,
        row_numbers: Indices,
        is_regular: bool,
    ) -> Literal["sum"] | None:
        """Return "sum" for a log with one row per request, or None if repeated rows are corrections."""
        is_all_ones, is_uniform = (values == 1).all(), np.ptp(counts) == 0
        if is_all_ones and not is_uniform and (not is_regular or counts.max() > 2):
            return "sum"
        is_copied = is_uniform and (values[repeats] == values[repeats + 1]).all()
        if is_all_ones or not (is_regular or is_copied) or (np.ptp(counts) > 1 and np.median(counts) > 1):
            rows = _format_row_pair(row_numbers, repeats[0], name)
            raise InputError(f"{self.table.source} repeats a series and time: {rows}. {_REPEAT_HINT}")
        return None

    def convert_counters(self, groups: list[SeriesGroup]) -> list[SeriesGroup]:
        """Replace each cumulative counter by its increase over the interval that starts at each row."""
        if self.settings.cumulative is False:
            return groups
        masks = [self._find_counters(group) for group in groups]
        if not any(mask.any() for mask in masks):
            return groups
        results = []
        for group, is_counter in zip(groups, masks, strict=True):
            values, rules = group.values.copy(), list(group.rules)
            for index, name in enumerate(group.names):
                # Beside a proven counter, a constant with a counter's name is an idle counter.
                if is_counter[index] or (
                    _has_counter_name(self._describe_series(name)) and _is_constant(values[index])
                ):
                    values[index] = _compute_increases(values[index], group.times_us, group.interval_us)
                    rules[index] = "sum"
                    self._counters.append(name)
            results.append(replace(group, values=values, rules=rules))
        return results

    def _describe_series(self, name: str) -> str:
        """Return the text that may identify a counter: in a long file, also the value column's header."""
        return f"{name} {self.layout.values[0].header}" if len(self.layout.values) == 1 else name

    def _find_counters(self, group: SeriesGroup) -> Mask:
        if self.settings.cumulative:
            return np.ones(len(group.names), bool)
        is_counter = np.zeros(len(group.names), bool)
        # A cheap filter on the first and last rows, which a load that varies fails.
        is_candidate = ~is_counter
        for window in (group.values[:, :_COUNTER_PROBE_ROWS], group.values[:, -_COUNTER_PROBE_ROWS:]):
            is_candidate &= (window[:, 1:] < window[:, :-1]).sum(
                axis=1
            ) <= 1 + _MAX_RESET_SHARE * window.shape[1]
        for index in np.flatnonzero(is_candidate):
            name, values = group.names[index], group.values[index]
            values = values[values >= 0]
            has_rate_unit = group.rules[index] == "mean" and "rule" not in self.table.defaults
            if has_rate_unit or not _is_monotonic(values):
                continue
            is_counter[index] = _has_counter_name(self._describe_series(name))
            if not is_counter[index] and _has_counter_shape(self._describe_series(name), values):
                raise InputError(
                    f"{self.table.source}: {quote_text(name)} only rises, from {values[0]:.15g} to "
                    f"{values.max():.15g}, like a cumulative counter. Pass --cumulative yes to read its "
                    "differences as the load, or --cumulative no to read its values."
                )
        return is_counter

    def fill_absent_rows(self, group: SeriesGroup, empty_is_absent: bool) -> SeriesGroup:
        """Insert zeros where a count has no row because it had no requests."""
        interval_us = group.interval_us
        if self.settings.absent_rows == "gap" or not interval_us or len(group.times_us) < 2:
            return group
        positions = np.r_[0, np.cumsum(np.maximum(1, np.rint(np.diff(group.times_us) / interval_us)))].astype(
            int
        )
        length = int(positions[-1]) + 1
        if length == len(positions) and not empty_is_absent:
            return group
        is_zero = np.array(
            [self._is_absent_zero(group, index, positions) for index in range(len(group.names))]
        )
        if not is_zero.any():
            return group
        self._filled_count += (length - len(positions)) * len(group.names)
        if self._filled_count > MAX_CELLS:
            return replace(group, interval_us=0)  # as irregular events, the rows have the same totals
        values = np.where(is_zero, 0.0, np.nan)[:, None].repeat(length, axis=1)
        values[:, positions] = group.values
        if empty_is_absent:
            values[is_zero] = np.nan_to_num(values[is_zero])
        previous = np.searchsorted(positions, np.arange(length), side="right") - 1
        times_us = group.times_us[previous] + (np.arange(length) - positions[previous]) * interval_us
        if length > len(positions) or np.isnan(group.values[is_zero]).any():
            self._zero_filled += [name for name, zero in zip(group.names, is_zero, strict=True) if zero]
        return replace(group, times_us=times_us, values=values)

    def _is_absent_zero(self, group: SeriesGroup, index: int, positions: Indices) -> bool:
        is_count = (group.rules[index] or self.settings.rule) == "sum"
        if self.settings.absent_rows == "zero":
            return is_count or "absent_rows" not in self.table.defaults
        name, values = group.names[index], group.values[index]
        values = values[values >= 0]
        if not is_count or name in self._counters or not len(values):
            return False
        # An exporter that writes zeros omits only unmeasured rows, and a large count does not drop to zero.
        if not 0 < values.min() <= _MAX_IDLE_MINIMUM or (values != np.trunc(values)).any():
            return False
        run_starts = np.flatnonzero(np.diff(positions) > 1)
        borders = group.values[index, np.r_[run_starts, run_starts + 1]]
        if len(run_starts) >= _MIN_IDLE_RUNS and np.mean(borders <= 2 * _MAX_IDLE_MINIMUM) >= 0.5:
            return True
        is_outage = not (borders <= 3 * _MAX_IDLE_MINIMUM).any() or (
            len(run_starts) == 1 and np.ptp(values) == 0
        )
        is_dense = 2 * len(positions) > positions[-1]  # otherwise the rows are events, which are just added
        if is_dense and not is_outage and self.step_s and self.step_s * SECOND_US > group.interval_us:
            (time,) = format_times([(group.times_us[run_starts[0]] + group.interval_us) // SECOND_US])
            raise InputError(
                f"{self.table.source}: {quote_text(name)} has small counts, no zeros, and no row at {time}. "
                "Pass --absent-rows zero if such times had no requests, or --absent-rows gap if they were "
                "not measured."
            )
        return False

    def clear_uncertain_interval(self, group: SeriesGroup) -> SeriesGroup:
        """Clear the interval unless it is certain. Resampling then infers it from each row's neighbours."""
        is_uniform = (
            len(group.times_us) >= _MIN_GRID_ROWS and (np.diff(group.times_us) == group.interval_us).all()
        )
        is_certain = is_uniform or (self.settings.absent_rows and "absent_rows" not in self.table.defaults)
        fits_step = self.step_s is None or group.interval_us <= self.step_s * SECOND_US
        return group if is_certain and fits_step else replace(group, interval_us=0)

    def report_results(self, value_count: int) -> None:
        """Append the notes to the table. Raise if too many of `value_count` values conflict."""
        conflicts = format_truncated_list(self._conflicts, total=self._conflict_count)
        if self._conflict_count and self.layout.possible_label:
            raise InputError(
                f"{self.table.source} has different values for one series and time: {conflicts}. "
                f"They may differ in {self.layout.possible_label}. {_REPEAT_HINT}"
            )
        if self._conflict_count > max(3, _MAX_CORRECTED_SHARE * value_count):
            raise InputError(
                f"{self.table.source} has different values for one series and time: {conflicts}. "
                + _REPEAT_HINT
            )
        notes = self.table.notes
        if self._conflict_count:
            notes.append(
                f"Where one series has two values for one time, the later row counts: {conflicts}. "
                "If the clocks went back there, pass --timezone."
            )
        if self._duplicate_count:
            notes.append(f"Values that repeat an earlier row count once: {self._duplicate_count:,} of them.")
        for names, note in (
            (self._summed, "Rows with the same time were summed"),
            (self._counters, "Cumulative counters were converted to their increases"),
            (self._zero_filled, "Times with no row count as zero requests (see --absent-rows)"),
        ):
            if names:
                notes.append(f"{note}: {format_names(names)}.")


def _format_row_pair(row_numbers: Indices, index: int, name: str) -> str:
    return f"rows {row_numbers[index]} and {row_numbers[index + 1]} ({quote_text(name)})"


def _has_counter_name(name: str) -> bool:
    return bool(_COUNTER_NAME.search(name)) and not _PROMQL_FUNCTION.search(name)


def _is_constant(values: NDArray[np.float64]) -> bool:
    return len(np.unique(values[values >= 0])) == 1


def _is_monotonic(values: NDArray[np.float64]) -> bool:
    """Return whether `values` rise and never fall, except for rare resets to under half of the value."""
    increments = np.diff(values)
    is_drop = increments < 0
    return bool(
        (increments > 0).sum() > 2 * is_drop.sum()
        and is_drop.sum() <= max(len(values) >= 6, _MAX_RESET_SHARE * len(increments))
        and (values[1:][is_drop] < values[:-1][is_drop] / 2).all()
    )


def _has_counter_shape(name: str, values: NDArray[np.float64]) -> bool:
    """Return whether monotonic `values` resemble accumulated load more than a ramp or a growth curve."""
    increments = np.diff(values)
    rises = increments[increments > 0]
    if len(rises) < (3 if _POSSIBLE_COUNTER_NAME.search(name) else _MIN_COUNTER_RISES):
        return False
    if rises.mean() >= 10 and values[0] > 200 * rises.mean():
        return True
    # The increments of a ramp are constant up to rounding, and those of a growth curve are monotonic.
    changes = np.diff(np.where(increments < 0, np.nan, increments))
    trends = np.sign(changes[np.abs(changes) > 1.001])
    return bool(np.diff(trends).any() and rises.max() >= 2 * rises.min())


def _compute_increases(values: NDArray[np.float64], times_us: NDArray[np.int64], interval_us: int) -> NDArray:
    """Return the increase from each sample to the next. After a reset, the counter restarted from zero."""
    indices = np.flatnonzero(values >= 0)
    samples, increases = values[indices], np.full(len(values), np.nan)
    differences = np.where(samples[1:] < samples[:-1], samples[1:], np.diff(samples))
    if interval_us:  # the increase across missing samples cannot be attributed to one interval
        differences[np.diff(times_us[indices]) > 1.5 * interval_us] = np.nan
    increases[indices[:-1]] = differences
    return increases
