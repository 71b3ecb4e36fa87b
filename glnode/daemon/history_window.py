"""One series' recent steps in memory, updated incrementally from its observations."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glnode.daemon.steps import NO_STEPS, StepBuffer, Steps
from glnode.daemon.storage.archive import END_OF_TIME_US, Archive
from glnode.series.cadence import CONTEXT_POINTS
from glnode.series.intervals import (
    PEAK_INTERVAL_S,
    POINT,
    RATE,
    SPARSE,
    Observations,
    StepValues,
    compute_steps,
    find_cuts_us,
    is_one_per_step,
)
from glnode.series.observations import SECOND_US
from glnode.series.overlaps import Floats, Integers
from glnode.series.settings import Rule

MAX_AHEAD_S = 86_400  # tolerates a wrong clock or time zone, but not a mistyped year
FLAG_MASK = RATE | SPARSE | POINT
MINUTE_US = PEAK_INTERVAL_S * SECOND_US
_MAX_FLOAT64_STEPS = 16_384  # a longer window is float32, which is all the precision that a model needs
_EXACT_STEPS = 4


@dataclass(frozen=True, eq=False, slots=True)
class SeriesState:
    """One series with every acknowledged write applied."""

    steps: Steps
    rule: Rule
    newest_step: int  # the step of the newest observation, which may be open or partly covered
    newest_value: float  # that step's value so far
    peaks: Steps  # each step's value at the rate of its busiest minute; `steps` itself without finer data
    minutes: Steps | None  # the last 2 hours or 4 steps by Unix minute; None without finer data
    exact_values: dict[int, float]  # of the recent steps, where `steps` is float32

    def get_value(self, step: int) -> float:
        """Return the value of `step`, or NaN for a gap. It is exact from the last closed step on."""
        if not self.steps.first <= step < self.steps.stop:
            return math.nan
        return self.exact_values.get(step) or float(self.steps.values[step - self.steps.first])


@dataclass(frozen=True)
class Grid:
    """What all windows of a node share."""

    step_s: int
    window_steps: int
    retained_steps: int  # the number of steps with data that the retention allows

    @cached_property
    def step_us(self) -> int:
        return self.step_s * SECOND_US

    @cached_property
    def minute_count(self) -> int:
        """The minutes in a step, or 0 if steps have no peaks."""
        return self.step_us // MINUTE_US if self.step_us > MINUTE_US and not self.step_us % MINUTE_US else 0

    @cached_property
    def is_float32(self) -> bool:
        return self.window_steps > _MAX_FLOAT64_STEPS

    def make_buffer(self, steps: Steps = NO_STEPS) -> StepBuffer:
        return StepBuffer(self.window_steps, np.float32 if self.is_float32 else np.float64, steps)

    def apply_retention(self, steps: Steps) -> Steps:
        if len(steps.values) <= self.retained_steps:
            return steps
        known = np.flatnonzero(~np.isnan(steps.values))[-self.retained_steps :]
        return steps.slice_range(steps.first + int(known[0]), steps.stop)


def make_dense_array(steps: Integers, values: Floats, first: int, max_length: int) -> tuple[int, Floats]:
    """Return the first step and the array of at most the last `max_length` steps from `first` on."""
    if not len(steps) or steps[-1] < first:
        return first, np.empty(0)
    first = max(first, int(steps[-1]) + 1 - max_length)
    index = int(steps.searchsorted(first))
    if steps[-1] - first == len(steps) - 1 - index:
        return first, values[index:]
    dense = np.full(int(steps[-1]) + 1 - first, np.nan)
    dense[steps[index:] - first] = values[index:]
    return first, dense


class SeriesWindow:
    """Observations more than `MAX_AHEAD_S` after the clock are ignored until the clock nears them."""

    def __init__(self, series_id: int, rule: Rule, grid: Grid) -> None:
        self.id, self.rule, self._grid = series_id, rule, grid
        self.changed_us = 0  # the earliest start among the observations that the steps do not reflect
        self._clear_steps()

    def _clear_steps(self) -> None:
        self._steps = self._grid.make_buffer()
        self._peaks: StepBuffer | None = None
        self._minutes: StepBuffer | None = None
        self._exact_values: dict[int, float] = {}
        self._newest = 0, 0.0
        self._valid_from_s, self._valid_until_s = -math.inf, math.inf  # clock readings for which this holds
        # From `_uniform_from_us` to `_uniform_to_us`, the end, all observations are whole steps or minutes.
        self.resolution_us = self._uniform_from_us = self._uniform_to_us = 0
        self._minute_signature = 0, 0

    @property
    def has_finer_points(self) -> bool:
        """False if the window is known to hold whole steps only."""
        return (
            self.changed_us != END_OF_TIME_US
            or self._peaks is not None
            or self.resolution_us != self._grid.step_us
        )

    def get_state(self, archive: Archive, now_s: float) -> SeriesState:
        if not self._valid_from_s <= now_s < self._valid_until_s:
            self.changed_us = 0
        if self.changed_us != END_OF_TIME_US:
            self._recompute_steps(archive, now_s)
            self.changed_us = END_OF_TIME_US
        steps = self._grid.apply_retention(self._steps.steps)
        peaks = self._peaks.steps.slice_range(steps.first, steps.stop) if self._peaks else steps
        minutes = self._minutes.steps if self._minutes else None
        return SeriesState(steps, self.rule, *self._newest, peaks, minutes, self._exact_values)

    def append_run(
        self, start_us: int, spacing_us: int, duration_us: int, flags: int, values: Floats, now_s: float
    ) -> None:
        """Apply evenly spaced observations without reading the archive, or else lower `changed_us`."""
        resolution_us, grid = self.resolution_us, self._grid
        end_us = start_us + len(values) * resolution_us
        if resolution_us == grid.step_us:
            is_uniform = duration_us == resolution_us and (flags & RATE) == (self.rule == "mean")
        else:
            is_uniform = (duration_us, flags) == self._minute_signature and start_us <= self._uniform_to_us
        if not (
            is_uniform
            and self.changed_us == END_OF_TIME_US
            and self._uniform_from_us <= start_us
            and self._uniform_to_us <= end_us
            and not start_us % resolution_us
            and (spacing_us == resolution_us or len(values) == 1)
        ):
            self.changed_us = min(self.changed_us, start_us)
            return
        first, peaks, observed = start_us // grid.step_us, values, float(values[-1])
        if resolution_us != grid.step_us:
            values, peaks, observed = self._append_minutes(start_us // MINUTE_US, values)
        self._steps.replace_tail(first, values)
        if self._peaks:
            self._peaks.replace_tail(first, peaks)
        if grid.is_float32:
            self._record_exact_values(first, values, int(now_s // grid.step_s))
        self._newest = first + len(values) - 1, observed
        self._uniform_from_us = max(self._uniform_from_us, end_us - end_us % grid.step_us - 3 * grid.step_us)
        self._uniform_to_us = end_us
        self._valid_from_s = (end_us - resolution_us) / SECOND_US - MAX_AHEAD_S

    def _append_minutes(self, first_minute: int, values: Floats) -> tuple[Floats, Floats, float]:
        """Return the steps' values and peaks from `first_minute` on, and the load so far."""
        assert self._minutes
        count, earlier = self._grid.minute_count, self._minutes.steps
        index = first_minute - earlier.first
        minutes = earlier.values[index - first_minute % count : index].tolist() + values.tolist()
        self._minutes.replace_tail(first_minute, values)
        steps, peaks, observed = [], [], 0.0
        for first in range(0, len(minutes), count):
            step = minutes[first : first + count]
            observed, peak = math.fsum(step), max(step)
            if self.rule == "mean":
                value = observed = observed / len(step)
            elif 2 * len(step) < count:
                value = peak = math.nan
            else:
                value, peak = observed if len(step) == count else observed * count / len(step), peak * count
            steps.append(value)
            peaks.append(max(peak, value))
        return np.array(steps), np.array(peaks), observed

    def _record_exact_values(self, first: int, values: Floats, open_step: int) -> None:
        """Record the recent ones among `values`, the new last steps, that float32 would round."""
        exact, steps = self._exact_values, self._steps.steps
        oldest = steps.slice_range(0, open_step).stop - _EXACT_STEPS
        if exact:
            exact = {step: value for step, value in exact.items() if oldest <= step < first}
        values = values[max(oldest - first, 0) :]
        indices = (np.abs(values - values.astype(np.float32)) > 0).nonzero()[0]
        exact.update(zip((indices + max(oldest, first)).tolist(), values[indices].tolist(), strict=True))
        self._exact_values = exact

    def _recompute_steps(self, archive: Archive, now_s: float) -> None:
        grid, limit_us = self._grid, int((now_s + MAX_AHEAD_S) * SECOND_US) + 1
        newest_us = int(archive.newest_us[self.id])
        is_incremental = (
            self.changed_us > (self._newest[0] - grid.window_steps) * grid.step_us and self.changed_us
        )
        observations, first = self._read_changed(archive, limit_us) if is_incremental else (None, 0)
        if not first:
            self._clear_steps()
        if observations is None:
            since_us = newest_us - grid.window_steps * grid.step_us if newest_us < limit_us else 0
            observations = archive.read(self.id, since_us, limit_us, 2 * CONTEXT_POINTS)
        if newest_us >= limit_us:
            ahead_us = archive.read(self.id, limit_us).starts_us
            self._valid_until_s = int(ahead_us[ahead_us.searchsorted(limit_us)]) / SECOND_US - MAX_AHEAD_S
        if not len(observations):
            return
        self._valid_from_s = int(observations.starts_us[-1]) / SECOND_US - MAX_AHEAD_S
        result = compute_steps(
            observations, grid.step_s, self.rule, with_peaks=True, min_steps=grid.window_steps
        )
        self._replace_steps(result, first or int(result.steps[0]), int(now_s // grid.step_s))
        self._detect_resolution(observations)

    def _read_changed(self, archive: Archive, limit_us: int) -> tuple[Observations | None, int]:
        """Return the observations that determine the changed steps, and the first of those steps.

        Return None if a chain of overlapping intervals reaches further back than what was read.
        """
        step_us = self._grid.step_us
        changed_us = min(self.changed_us // step_us, self._newest[0]) * step_us
        for context_count in max(3 * CONTEXT_POINTS, 3 * self._grid.minute_count) * 16 ** np.arange(3):
            observations = archive.read(self.id, changed_us, limit_us, int(context_count))
            starts_us, is_point = observations.starts_us, observations.has_flag(POINT)
            changed_index = int(starts_us.searchsorted(changed_us))
            if changed_index < context_count:  # the whole series was read
                return observations, 0
            # A new point can change the inferred cadence of the points before it.
            points_us = starts_us[:changed_index][is_point[:changed_index]]
            first_us = int(points_us[-CONTEXT_POINTS:][0]) if len(points_us) else changed_us
            first_us -= first_us % step_us
            if not is_point.all():
                cuts_us = find_cuts_us(observations)
                cuts_us = cuts_us[cuts_us <= first_us]
                first_us = int(cuts_us.max(initial=0)) // step_us * step_us
                if not len(cuts_us) or cuts_us[0] > first_us:
                    continue
            point_count = np.count_nonzero(is_point[: starts_us.searchsorted(first_us)])
            if point_count >= CONTEXT_POINTS or not is_point[: 2 * CONTEXT_POINTS].any():
                return observations, first_us // step_us
        return None, 0

    def _replace_steps(self, result: StepValues, first: int, open_step: int) -> None:
        grid = self._grid
        first, values = make_dense_array(result.steps, result.values, first, grid.window_steps)
        if result.minutes and not self._peaks:
            self._peaks = grid.make_buffer(self._steps.steps)
            self._minutes = StepBuffer(max(120, 4 * grid.minute_count), np.float64)
        self._steps.replace_tail(first, values)
        if self._peaks and self._minutes:
            peaks = result.values if result.peaks is None else result.peaks
            self._peaks.replace_tail(*make_dense_array(result.steps, peaks, first, grid.window_steps))
            if minutes := result.minutes:
                first_minute, length = first * grid.minute_count, max(120, 4 * grid.minute_count)
                self._minutes.replace_tail(
                    *make_dense_array(minutes.steps, minutes.values, first_minute, length)
                )
        if grid.is_float32:
            self._record_exact_values(first, values, open_step)
        self._newest = int(result.steps[-1]), float(result.observed[-1])

    def _detect_resolution(self, observations: Observations) -> None:
        """Enable `append_run` if the last observations are all whole steps, or all consecutive minutes."""
        grid, rate = self._grid, RATE * (self.rule == "mean")
        tail_count = max(2 * CONTEXT_POINTS, 3 * grid.minute_count)
        earlier, tail = observations[:-tail_count], observations[-tail_count:]
        starts_us, signature = tail.starts_us, (int(tail.durations_us[0]), int(tail.flags[0]) & FLAG_MASK)
        self.resolution_us, self._minute_signature = 0, (0, 0)
        if ((earlier.ends_us > starts_us[0]) & ~earlier.has_flag(POINT)).any():
            return
        if is_one_per_step(tail, grid.step_s, self.rule):
            self.resolution_us = grid.step_us
        elif (
            self._minutes
            and signature in ((MINUTE_US, rate), (grid.step_us, rate | POINT))
            and len(tail) >= 3
            and not starts_us[0] % MINUTE_US
            and (tail.durations_us == signature[0]).all()
            and ((tail.flags & FLAG_MASK) == signature[1]).all()
            and (np.diff(starts_us) == MINUTE_US).all()
        ):
            self.resolution_us, self._minute_signature = MINUTE_US, signature
        self._uniform_to_us = int(starts_us[-1]) + self.resolution_us
        first_step = max(-(-int(starts_us[0]) // grid.step_us), self._uniform_to_us // grid.step_us - 3)
        self._uniform_from_us = first_step * grid.step_us
