"""Derive steps from observations, each of which covers an interval and is a count or a rate."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from glnode.series.cadence import CONTEXT_POINTS, JITTER, infer_cadences
from glnode.series.observations import SECOND_US
from glnode.series.overlaps import Floats, Integers, Overlaps, expand_ranges
from glnode.series.settings import Rule

# Flags of an observation. They are part of the state file's format.
RATE = 1  # the value is a rate per second or a gauge, and not a count
SPARSE = 2  # uncovered time beside it may be idle, so its step is never scaled up
POINT = 4  # the sender stated no interval; the duration is the step for which it was sent
REVISION_SHIFT = 8  # the bits above the flags order overlapping observations: the highest is the latest

PEAK_INTERVAL_S = 60
_MIN_GRID_ROWS = 8
_EDGE_ROWS = 256


class Observations:
    """One series' observations, sorted by start. The columns share one array, so that slicing is cheap."""

    __slots__ = ("columns",)

    def __init__(self, columns: Integers) -> None:
        self.columns = columns  # (4, count): start, duration, the bits of the value, flags and revision

    @classmethod
    def from_columns(
        cls, starts_us: ArrayLike, durations_us: ArrayLike, values: ArrayLike, flags: ArrayLike
    ) -> Self:
        columns = np.empty((4, np.size(starts_us)), np.int64)
        columns[0], columns[1], columns[3] = starts_us, durations_us, flags
        columns[2].view(np.float64)[:] = values
        return cls(columns)

    @classmethod
    def from_points(cls, times_us: Integers, values: Floats, rule: Rule, step_s: int) -> Self:
        """Return points with no stated interval. Each belongs to the step of `step_s` that contains it."""
        return cls.from_columns(times_us, step_s * SECOND_US, values, POINT | RATE * (rule == "mean"))

    @classmethod
    def from_rows(
        cls, times_us: Integers, values: Floats, rule: Rule, step_s: int, interval_us: int | None = None
    ) -> Self:
        """Return the rows of an export. Each covers `interval_us`, or else the spacing of nearby rows."""
        rate = RATE * (rule == "mean")
        step_us = step_s * SECOND_US
        spacings = np.diff(times_us)
        if interval_us:
            rows = cls.from_columns(times_us, _extend_to_next(spacings, interval_us), values, rate)
            if len(rows) and interval_us < step_us:
                _mark_idle_edges(rows, interval_us, step_us)
            return rows
        periods, is_exact, is_sparse = infer_cadences(times_us, values)
        is_long = periods > step_us * (1 + JITTER)
        if len(times_us) < 3 or 2 * np.count_nonzero(is_long) > len(times_us):
            return cls.from_points(times_us, values, rule, step_s)
        is_certain = is_exact & (periods > 0) & ~(is_long & is_sparse)
        durations = _extend_to_next(spacings, periods)
        flags = rate | SPARSE * is_sparse
        if not is_certain.all():
            # Rows on a grid, of which many are absent, still cover one cell of the grid each.
            grid_us = int(spacings.min())
            on_grid = (
                len(times_us) >= _MIN_GRID_ROWS and grid_us <= step_us and not (spacings % grid_us).any()
            )
            on_grid = on_grid and not times_us[0] % grid_us
            durations = np.where(is_certain, durations, grid_us if on_grid else step_us)
            flags = np.where(is_certain, flags, rate | (SPARSE if on_grid else POINT))
        return cls.from_columns(times_us, durations, values, flags)

    @classmethod
    def concatenate(cls, parts: Sequence["Observations"]) -> Self:
        return cls(np.concatenate([part.columns for part in parts], axis=1))

    def __len__(self) -> int:
        return self.columns.shape[1]

    def __getitem__(self, rows: slice | NDArray[np.integer] | NDArray[np.bool_]) -> "Observations":
        if isinstance(rows, slice):
            return Observations(self.columns[:, rows])
        return Observations(self.columns.take(np.flatnonzero(rows) if rows.dtype == bool else rows, axis=1))

    @property
    def starts_us(self) -> Integers:
        return self.columns[0]

    @property
    def durations_us(self) -> Integers:
        return self.columns[1]

    @property
    def ends_us(self) -> Integers:
        return self.columns[0] + self.columns[1]

    @property
    def values(self) -> Floats:
        return self.columns[2].view(np.float64)

    @property
    def flags(self) -> Integers:
        return self.columns[3]

    def has_flag(self, flag: int) -> NDArray[np.bool_]:
        return (self.columns[3] & flag).astype(bool)


class StepValues(NamedTuple):
    """The steps that have observations, in order. Step k starts at Unix time `k * step_s`."""

    steps: Integers
    values: Floats  # NaN where less than half of a step of counts is covered
    observed: Floats  # the same with no scaling up and no NaN: the load so far
    # With `with_peaks`, if any observation is shorter than a step that is a multiple of a minute:
    peaks: Floats | None = None  # `values`, had each step run at the rate of its busiest minute
    minutes: "StepValues | None" = None  # those observations in steps of one minute


def compute_steps(
    observations: Observations,
    step_s: int,
    rule: Rule,
    with_peaks: bool = False,
    min_steps: int | None = None,
) -> StepValues:
    """Return each step's count if `rule` is "sum", or its rate per second if `rule` is "mean".

    With `min_steps`, only that many of the last steps are sure to be returned, which bounds the memory
    that long intervals take at a short step.
    """
    if not len(observations):
        return StepValues(np.empty(0, np.int64), np.empty(0), np.empty(0))
    if is_one_per_step(observations, step_s, rule):
        return StepValues(
            observations.starts_us // (step_s * SECOND_US), observations.values, observations.values
        )
    intervals = _resolve_points(observations)
    ends_us, overlaps = intervals.ends_us, None
    if (intervals.starts_us[1:] < ends_us[:-1]).any():
        seconds = intervals.durations_us / SECOND_US
        counts = np.where(intervals.has_flag(RATE), intervals.values * seconds, intervals.values)
        overlaps = Overlaps(intervals.starts_us, ends_us, counts)
        intervals = _split_overlaps(intervals, overlaps, counts)
    if min_steps and intervals.durations_us.max() > step_s * SECOND_US:
        step_counts = (intervals.durations_us[::-1] // (step_s * SECOND_US)).cumsum()
        intervals = intervals[-int(step_counts.searchsorted(min_steps + 1)) - 1 :]
    result = _aggregate_intervals(intervals, step_s, rule)
    if overlaps:
        totals = overlaps.solve_totals(result.steps * step_s * SECOND_US, step_s * SECOND_US)
        solved = totals / step_s if rule == "mean" else totals
        values, observed = (np.where(np.isnan(totals), column, solved) for column in result[1:3])
        result = StepValues(result.steps, values, observed)
    return _add_peaks(result, intervals, step_s, rule) if with_peaks else result


def find_cuts_us(observations: Observations) -> Integers:
    """Return the starts that no earlier interval spans. The two sides of each are independent."""
    starts_us, is_point = observations.starts_us, observations.has_flag(POINT)
    # Points never overlap each other, whatever the steps for which they were sent.
    ends_us = starts_us + 1 if is_point.all() else observations.ends_us
    return starts_us[1:][np.maximum.accumulate(ends_us)[:-1] <= starts_us[1:]]


def is_one_per_step(observations: Observations, step_s: int, rule: Rule) -> bool:
    """Return whether each observation is the value of one entire step, in the unit of `rule`."""
    starts_us, step_us = observations.starts_us, step_s * SECOND_US
    return bool(
        (observations.durations_us == step_us).all()
        and (starts_us // step_us * step_us == starts_us).all()
        and (starts_us[1:] > starts_us[:-1]).all()
        and ((observations.flags & RATE) == (rule == "mean")).all()
    )


def _extend_to_next(spacings: Integers, periods: Integers | int) -> Integers:
    """Return durations of one period, except that a row ends at the next if that is on time or early."""
    durations = np.full(len(spacings) + 1, periods)
    np.copyto(durations[:-1], spacings, where=spacings <= durations[:-1] * (1 + JITTER))
    return durations


def _mark_idle_edges(rows: Observations, interval_us: int, step_us: int) -> None:
    """Flag the first and last row SPARSE if the rest of its step is no longer than nearby idle periods.

    An export that omits idle rows begins and ends with a busy one, even if its zeros were filled in since.
    """
    edges = (
        (0, rows.starts_us[0] % step_us, rows.values[:_EDGE_ROWS]),
        (-1, -(rows.starts_us[-1] + interval_us) % step_us, rows.values[-_EDGE_ROWS:]),
    )
    for index, uncovered_us, values in edges:
        if uncovered_us:
            idle_lengths = np.diff(np.flatnonzero(values)) - 1
            if (
                np.count_nonzero(idle_lengths) > 1
                and uncovered_us <= (2 * idle_lengths.max() + 1) * interval_us
            ):
                rows.flags[index] |= SPARSE


def _resolve_points(observations: Observations) -> Observations:
    """Return `observations` with an inferred interval for each one that has the flag POINT."""
    is_point = observations.has_flag(POINT)
    if not is_point.any():
        return observations
    if is_point.all():
        return _infer_intervals(observations)[0]
    stated, points = observations[~is_point], observations[is_point]
    # A cadence does not carry across a long run of stated intervals.
    breaks = np.flatnonzero(np.diff(np.flatnonzero(is_point)) > 2 * CONTEXT_POINTS) + 1
    runs = [
        _infer_intervals(points[first:stop]) for first, stop in pairwise([0, *breaks.tolist(), len(points)])
    ]
    inferred = Observations.concatenate([intervals for intervals, _ in runs])
    has_cadence = np.concatenate([mask for _, mask in runs])
    # A point with no cadence of its own corrects the shortest stated interval that has its timestamp.
    stated = stated[np.lexsort((stated.durations_us, stated.starts_us))]
    matches = stated[np.minimum(stated.starts_us.searchsorted(points.starts_us), len(stated) - 1)]
    corrects = ~has_cadence & (matches.starts_us == points.starts_us)
    limits_us = np.append(np.diff(inferred.starts_us), matches.durations_us[-1]).clip(min=1)
    inferred.durations_us[corrects] = np.minimum(matches.durations_us, limits_us)[corrects]
    inferred.flags[corrects] = (points.flags | (matches.flags & SPARSE))[corrects]
    merged = Observations.concatenate([stated, inferred])
    return merged[np.argsort(merged.starts_us, kind="stable")]


def _infer_intervals(points: Observations) -> tuple[Observations, NDArray[np.bool_]]:
    """Return disjoint intervals for `points`, and which of them follow a cadence."""
    times, steps_us = points.starts_us, points.durations_us
    periods, is_exact, is_sparse = infer_cadences(times, points.values)
    period = int(periods[0])
    if period and (periods == period).all() and not (times % period).any() and not (steps_us % period).any():
        flags = points.flags | SPARSE * is_sparse
        return Observations.from_columns(times, period, points.values, flags), periods > 0

    has_cadence = (periods > 0) & (periods <= steps_us * (1 + JITTER))
    periods = np.where(has_cadence, periods, 1)
    offsets = times % steps_us
    step_starts = times - offsets
    step_ends = step_starts + steps_us
    spacings = np.concatenate([[2**60], np.diff(times), [2**60]])
    before, after = spacings[:-1], spacings[1:]
    is_first, is_last = before > offsets, after >= step_ends - times
    follows, precedes = before <= periods * (1 + JITTER), after <= periods * (1 + JITTER)

    # A point stays inside its step, unless its period does not divide the step.
    ratios = steps_us / periods
    is_uneven = np.where(
        is_exact, steps_us % periods > 0, (ratios < 5) & (np.abs(ratios - ratios.round()) > 0.2)
    )
    is_confined = ~(has_cadence & is_uneven)
    starts = np.where(is_confined & is_exact & (before >= periods), times - offsets % periods, times)
    is_whole = np.where(has_cadence, ratios < 1.2, is_first & is_last & (offsets == 0))
    opens_step = is_first & has_cadence & (follows | is_whole | (offsets < periods * (1 - JITTER)))
    starts = np.where(is_confined & opens_step, step_starts, starts)
    next_starts = np.append(starts[1:], 2**62)
    ends = np.where(has_cadence & precedes, next_starts, starts + periods)
    closes_step = is_last & (is_whole | (has_cadence & (step_ends - ends < periods * JITTER)))
    ends = np.where(is_confined, np.where(closes_step, step_ends, np.minimum(ends, step_ends)), ends)
    flags = points.flags | SPARSE * (is_sparse | ~has_cadence)
    durations = np.minimum(ends, next_starts) - starts
    return Observations.from_columns(starts, durations, points.values, flags), has_cadence


def _split_overlaps(intervals: Observations, overlaps: Overlaps, counts: Floats) -> Observations:
    segments = overlaps.split_segments(intervals.flags >> REVISION_SHIFT, intervals.has_flag(POINT))
    sources = intervals[segments.sources]
    is_intact = (segments.durations_us == sources.durations_us) & (
        segments.counts == counts[segments.sources]
    )
    rates = np.where(is_intact, sources.values, segments.counts / (segments.durations_us / SECOND_US))
    values = np.where(sources.has_flag(RATE), rates, segments.counts)
    return Observations.from_columns(segments.starts_us, segments.durations_us, values, sources.flags)


def _aggregate_intervals(intervals: Observations, step_s: int, rule: Rule) -> StepValues:
    """Combine sorted, disjoint `intervals` into steps."""
    step_us = step_s * SECOND_US
    starts, lengths, values = intervals.starts_us, intervals.durations_us, intervals.values
    flags, steps = intervals.flags & (RATE | SPARSE), starts // step_us
    ends = starts + lengths
    if (ends > (steps + 1) * step_us).any():
        sizes = (ends - 1) // step_us - steps + 1
        steps, _ = expand_ranges(steps, sizes)
        starts, ends, durations, values, flags = (
            np.repeat(column, sizes) for column in (starts, ends, lengths, values, flags)
        )
        lengths = np.minimum(ends, (steps + 1) * step_us) - np.maximum(starts, steps * step_us)
        values = np.where((flags & RATE) | (lengths == durations), values, values * lengths / durations)
    is_first = np.ones(len(steps), bool)
    np.not_equal(steps[1:], steps[:-1], out=is_first[1:])
    firsts = is_first.nonzero()[0]
    covered, step_flags = np.add.reduceat(lengths, firsts), np.bitwise_or.reduceat(flags, firsts)

    is_rate = (flags & RATE).astype(bool)
    has_rates = is_rate.any()
    counts = np.where(is_rate, values * lengths / SECOND_US, values) if has_rates else values
    observed = np.add.reduceat(counts, firsts)
    scaled = observed.copy()
    short = ((covered < step_us) & (step_flags != SPARSE) & (step_flags != SPARSE | RATE)).nonzero()[0]
    if len(short):
        is_enough = (2 * covered[short] >= step_us) | (step_flags[short] == RATE)
        scaled[short] = np.where(is_enough, observed[short] * step_s / (covered[short] / SECOND_US), np.nan)
    if rule == "mean":
        scaled, observed = scaled / step_s, observed / step_s
    if has_rates:
        # Weights of 1 for equal lengths give the arithmetic mean with no further rounding error.
        weights = lengths / lengths[firsts][np.cumsum(is_first) - 1]
        means = np.add.reduceat(values * weights, firsts) / np.add.reduceat(weights, firsts)
        only_rates = np.logical_and.reduceat(is_rate, firsts)
        scaled[only_rates] = observed[only_rates] = means[only_rates] * (1 if rule == "mean" else step_s)
    return StepValues(steps[firsts], scaled, observed)


def _add_peaks(result: StepValues, intervals: Observations, step_s: int, rule: Rule) -> StepValues:
    step_us, (minute_count, remainder_s) = step_s * SECOND_US, divmod(step_s, PEAK_INTERVAL_S)
    if minute_count < 2 or remainder_s:
        return result
    is_fine = intervals.durations_us < step_us
    # A single timestamp in a step does not tell when the step's load arrived.
    if (is_instant := intervals.durations_us == 1).any():
        is_new_step = np.diff(intervals.starts_us // step_us, prepend=-1, append=-1) != 0
        is_fine &= ~(is_instant & is_new_step[:-1] & is_new_step[1:])
    if not is_fine.any():
        return result
    minutes = _aggregate_intervals(intervals if is_fine.all() else intervals[is_fine], PEAK_INTERVAL_S, rule)
    peaks = result.values.copy()
    rows = result.steps.searchsorted(minutes.steps // minute_count)
    np.fmax.at(peaks, rows, minutes.values * (minute_count if rule == "sum" else 1))
    peaks[np.isnan(result.values)] = np.nan
    return result._replace(peaks=peaks, minutes=minutes)
