"""The node's series: writing and reading them, their retention, and which of them are in memory."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import filterfalse, pairwise, repeat

import numpy as np
from pydantic import Field

from glnode.common.settings import Section, WholeSeconds
from glnode.daemon.admission import find_expired_records, mark_step_totals, validate_points
from glnode.daemon.history_window import (
    FLAG_MASK,
    MAX_AHEAD_S,
    Grid,
    SeriesState,
    SeriesWindow,
    make_dense_array,
)
from glnode.daemon.points import Points, WriteResult, format_duration
from glnode.daemon.steps import NO_STEPS, Steps
from glnode.daemon.storage.archive import END_OF_TIME_US, JOURNAL_RECORDS, Archive, SeriesRow
from glnode.daemon.storage.database import Database, DiskFullError
from glnode.daemon.storage.journal import SERIES_ROW
from glnode.daemon.storage.migration import migrate_history
from glnode.series.cadence import CONTEXT_POINTS
from glnode.series.intervals import POINT, RATE, Observations, compute_steps, find_cuts_us
from glnode.series.observations import SECOND_US
from glnode.series.overlaps import Integers
from glnode.series.settings import Rule

log = logging.getLogger(__name__)

DAY_S = 86_400
MAX_WINDOW_STEPS = 50_400  # the most that one read of the history returns
_MIN_MEMORY_STEPS, _MAX_MEMORY_STEPS = 1000, 43_200
_MAX_EXPIRED_SERIES = 200  # for each write, so that expiry never delays one for long
_MAX_QUEUED_RUN = 64  # records for each series; a longer batch is read back from the archive


class HistorySettings(Section):
    """How much of the site's load a node retains."""

    retention: WholeSeconds = Field(400 * DAY_S, ge=1, le=36_500 * DAY_S)
    """How much time with data each series keeps on disk. A series unwritten for as long is deleted."""
    window: WholeSeconds = Field(112 * DAY_S, ge=1)
    """How much of each series is in memory to learn from: at least 1,000 steps and at most 43,200."""
    max_series: int = Field(5000, ge=1, le=1_000_000)
    """The most series in memory. A new one replaces the stalest, or is skipped if none is stale."""
    stale_steps: int = Field(2, ge=1, le=10_000)
    """A series is stale once this many steps in a row have closed with no data."""


class History:
    """Use it from one thread at a time. `on_removed` gets each name that leaves `series`."""

    def __init__(
        self,
        database: Database,
        settings: HistorySettings,
        step_s: int,
        rule: Rule,
        on_removed: Callable[[str], None] = lambda name: None,
    ) -> None:
        window_steps = min(max(settings.window // step_s, _MIN_MEMORY_STEPS), _MAX_MEMORY_STEPS)
        self.grid = Grid(step_s, window_steps, settings.retention // step_s + 1)
        self.series: dict[str, SeriesWindow] = {}  # those in memory
        self._settings, self._default_rule, self._on_removed = settings, rule, on_removed
        self._retention_us = settings.retention * SECOND_US
        self._expiry_interval_s = max(min(settings.retention / 10, DAY_S), step_s)
        self._windows_by_id: dict[int, SeriesWindow] = {}
        self._pending: list[Integers] = []  # written records that the windows have not seen
        self._pending_count = 0
        self._last_write_s: float | None = None
        self._trimmed_s = np.empty(0)  # by id: `written_s` when the retention was last applied

        migrate_history(database, step_s, rule)
        database.prepare_deletion()
        self._archive = archive = Archive(database)
        self._delete_expired(max_count=None)
        for name in sorted(archive.ids, key=lambda name: -archive.newest_us[archive.ids[name]])[
            : settings.max_series
        ]:
            self._load_series(name)

    def get_rule(self, name: str) -> Rule:
        return self._archive.rules.get(name, self._default_rule)

    def get_newest_times_s(self) -> dict[str, float]:
        """Return the start of each series' newest observation. Any thread may call this."""
        series = self.series.copy()
        newest_us = self._archive.newest_us.tolist()
        return {name: newest_us[window.id] / SECOND_US for name, window in series.items()}

    # Reading

    def read_series(self, name: str, now_s: float) -> SeriesState:
        if self._pending:
            self._apply_pending(now_s)
        return self.series[name].get_state(self._archive, now_s)

    def read_history(self, name: str, step_count: int, step_s: int, now_s: float) -> Steps | None:
        """Return the last `step_count` closed steps up to the last with data, exactly, from the archive."""
        if (series_id := self._archive.ids.get(name)) is None:
            return None
        step_us, open_step = step_s * SECOND_US, int(now_s // step_s)
        closed_us = open_step * step_us
        latest = self._archive.read(series_id, closed_us, closed_us, context_count=1)
        if not len(latest):
            return NO_STEPS
        grid = replace(self.grid, step_s=step_s, retained_steps=self._settings.retention // step_s + 1)
        limit_us = int((now_s + MAX_AHEAD_S) * SECOND_US) + 1
        # The last steps may be gaps, and a chain of overlapping intervals may begin before the first step.
        for since_us in (int(latest.starts_us[-1]) - (step_count + 2) * step_us, 0):
            observations = self._archive.read(series_id, since_us, limit_us, 2 * CONTEXT_POINTS)
            open_count = max(int(observations.ends_us.max()) - closed_us, 0) // step_us
            result = compute_steps(
                observations, step_s, self.get_rule(name), min_steps=step_count + open_count + 2
            )
            is_known = (result.steps < open_step) & ~np.isnan(result.values)
            first, values = make_dense_array(result.steps[is_known], result.values[is_known], 0, step_count)
            has_cut = (find_cuts_us(observations) <= first * step_us).any()
            is_complete = observations.starts_us[0] <= self._archive.oldest_us[series_id]
            if is_complete or (first * step_us >= since_us and has_cut):
                break
        # Leading gaps are part of the history if the series has earlier values.
        has_earlier = is_known.any() and result.steps[is_known][0] < first
        return grid.apply_retention(Steps(first, values) if has_earlier else Steps.trim_gaps(first, values))

    def _apply_pending(self, now_s: float) -> None:
        """Pass each series' runs of evenly spaced records to its window."""
        records = np.concatenate(self._pending, axis=1)
        self._pending, self._pending_count = [], 0
        records = records.take(np.argsort(records[SERIES_ROW], kind="stable"), axis=1)
        starts_us, durations_us, _, flags, ids = records
        flags &= FLAG_MASK
        spacings_us = np.diff(starts_us, append=0)
        is_first = np.diff(ids, prepend=-1) != 0
        series_count = np.count_nonzero(is_first)
        is_next = (spacings_us == self.grid.step_us) | (spacings_us == 60 * SECOND_US)
        is_first[1:] |= ~is_next[:-1] | (durations_us[1:] != durations_us[:-1]) | (flags[1:] != flags[:-1])
        is_first[2:] |= ~is_first[1:-1] & (spacings_us[1:-1] != spacings_us[:-2])
        firsts = np.flatnonzero(is_first)
        if len(firsts) > 4 * series_count + 16:  # reading the archive is cheaper than so many runs
            self._mark_changed(records)
            return
        values = Observations(records).values
        columns = (column[firsts].tolist() for column in (ids, starts_us, spacings_us, durations_us, flags))
        bounds = pairwise([*firsts.tolist(), len(values)])
        for series_id, start_us, spacing_us, duration_us, flag, (first, stop) in zip(
            *columns, bounds, strict=True
        ):
            if window := self._windows_by_id.get(series_id):
                window.append_run(start_us, spacing_us, duration_us, flag, values[first:stop], now_s)

    # Writing

    def write(self, points: Points, now_s: float, partial: bool = False) -> WriteResult:
        """Upsert `points`, which are on disk at return."""
        archive, result = self._archive, WriteResult()
        points = validate_points(points, archive.ids, now_s, result, partial)
        points, evicted_names = self._apply_series_limit(self._drop_void_deletions(points), now_s, result)
        if not len(points):
            return result
        indices = np.flatnonzero(np.bincount(points.series))
        names = [points.names[index] for index in indices.tolist()]
        records, changed_series = self._make_records(points, indices, names)
        cause = (
            f"more than history.retention ({format_duration(self._settings.retention)}) of data follows it"
        )
        is_expired = find_expired_records(records, archive, self._retention_us)
        if result.record_skips(points, is_expired, cause):
            records = records.compress(~is_expired, axis=1)
        if self._last_write_s is not None:
            # A jump of the clock or a pause in the writes counts for little, so neither deletes a series.
            archive.uptime_s += min(max(now_s - self._last_write_s, 0), self._expiry_interval_s)
        self._last_write_s = now_s
        result.series = set(names)
        result.created = {name for _, name, _ in changed_series if name not in archive.ids}
        archive.write(changed_series, records)

        for name in evicted_names:
            self._unload_series(name)
        for _, name, _ in changed_series:
            if name in self.series and self.series[name].rule != self.get_rule(name):
                self._load_series(name)
        for name in filterfalse(self.series.__contains__, names):
            self._load_series(name)
        self._queue_records(records, len(names), now_s)
        erased_ids = records[SERIES_ROW, np.isnan(Observations(records).values)].tolist()
        result.accepted = records.shape[1] - len(erased_ids)
        if erased := set(erased_ids):
            self._reload_series([name for name in names if archive.ids[name] in erased])
        self._delete_expired(_MAX_EXPIRED_SERIES)
        return result

    def _make_records(
        self, points: Points, indices: Integers, names: list[str]
    ) -> tuple[Integers, list[SeriesRow]]:
        """Return the archive's records for `points`, and the new or changed series among `names`."""
        archive, rule = self._archive, points.rule
        ids = np.fromiter(map(archive.ids.get, names, repeat(-1)), np.int64, len(names))
        is_changed = ids < 0
        ids[is_changed] = archive.allocate_ids(int(np.count_nonzero(is_changed)))
        stored_rules = list(map(archive.rules.get, names))
        stated_rules = [rule] * len(names)
        if points.unit_rules:
            stated_rules = [points.unit_rules[index] or rule for index in indices.tolist()]
        if rule:
            is_changed |= [stored != rule for stored in stored_rules]
        changed_series = [
            (int(ids[row]), names[row], rule or stated_rules[row])
            for row in np.flatnonzero(is_changed).tolist()
        ]
        default = self._default_rule
        by_name = np.zeros((2, len(points.names)), np.int64)
        by_name[0, indices] = ids
        by_name[1, indices] = [
            RATE if (stated or stored or default) == "mean" else 0
            for stated, stored in zip(stated_rules, stored_rules, strict=True)
        ]
        records = np.empty((SERIES_ROW + 1, len(points)), np.int64)
        records[0], records[SERIES_ROW] = points.times_us, by_name[0].take(points.series)
        records[1] = self.grid.step_us if points.durations_us is None else points.durations_us
        records[3] = by_name[1].take(points.series) | (POINT if points.durations_us is None else points.flags)
        Observations(records).values[:] = points.values
        if points.durations_us is None:
            mark_step_totals(records, archive, self._windows_by_id, self.grid.step_us)
        return records, changed_series

    def _queue_records(self, records: Integers, series_count: int, now_s: float) -> None:
        if records.shape[1] > _MAX_QUEUED_RUN * series_count:
            self._mark_changed(records)
            return
        self._pending.append(records)
        self._pending_count += records.shape[1] + 100  # a small array costs as much as many records
        if self._pending_count > JOURNAL_RECORDS:
            self._apply_pending(now_s)

    def _mark_changed(self, records: Integers) -> None:
        """Have the windows read `records` from the archive when they are next used."""
        earliest_us = np.full(len(self._archive.newest_us), END_OF_TIME_US)
        np.minimum.at(earliest_us, records[SERIES_ROW], records[0])
        for series_id in np.flatnonzero(earliest_us < END_OF_TIME_US).tolist():
            if window := self._windows_by_id.get(series_id):
                window.changed_us = min(window.changed_us, int(earliest_us[series_id]))

    def _drop_void_deletions(self, points: Points) -> Points:
        """Drop each NaN that is later than all of its series' observations, stored or in `points`."""
        if not (is_deletion := np.isnan(points.values)).any():
            return points
        archive = self._archive
        newest_us = np.array(
            [archive.newest_us[archive.ids[name]] if name in archive.ids else -1 for name in points.names]
        )
        np.maximum.at(newest_us, points.series[~is_deletion], points.times_us[~is_deletion])
        return points[points.times_us <= newest_us[points.series]]

    def _apply_series_limit(
        self, points: Points, now_s: float, result: WriteResult
    ) -> tuple[Points, list[str]]:
        """Return the points of the series that fit in memory, and the stale series to evict for them."""
        free_count = self._settings.max_series - len(self.series)
        if len(points.names) <= free_count:
            return points, []
        indices = np.flatnonzero(np.bincount(points.series)).tolist()
        arrivals = [index for index in indices if points.names[index] not in self.series]
        if len(arrivals) <= free_count:
            return points, []
        newest_us = np.zeros(len(points.names), np.int64)
        np.maximum.at(newest_us, points.series, points.times_us)
        excess = sorted(arrivals, key=lambda index: -newest_us[index])[free_count:]
        written = {points.names[index] for index in indices}
        candidates = sorted(
            (time_s, name) for name, time_s in self.get_newest_times_s().items() if name not in written
        )
        stale_after_s = (self._settings.stale_steps + 1) * self.grid.step_s
        evicted_names = [
            name
            for (time_s, name), index in zip(candidates, excess, strict=False)
            if time_s + stale_after_s <= min(now_s, newest_us[index] / SECOND_US + self.grid.step_s)
        ]
        rejected = excess[len(evicted_names) :]
        result.rejected_names = {points.names[index] for index in rejected}
        cause = (
            f"the node has its limit of {self._settings.max_series:,} series, and none is stale; "
            "delete some, or raise history.max_series"
        )
        result.record_skips(points, is_rejected := np.isin(points.series, rejected), cause)
        return points[~is_rejected], evicted_names

    # Deleting

    def delete_series(self, name: str) -> bool:
        if name not in self._archive.ids:
            return False
        self._delete_all([name])
        return True

    def delete_range(self, name: str, from_us: int, to_us: int) -> bool:
        if name not in self._archive.ids:
            return False
        self._archive.delete_ranges({self._archive.ids[name]: (from_us, to_us)})
        self._reload_series([name])
        return True

    def _delete_all(self, names: Sequence[str]) -> None:
        if names:
            self._archive.delete_series(names)
        for name in names:
            self._unload_series(name)

    def _reload_series(self, names: list[str]) -> None:
        """Follow a deletion of some observations. A series that has none left is deleted."""
        for name in self.series.keys() & names:
            self.series[name].changed_us = 0
        self._delete_all([name for name in names if self._archive.newest_us[self._archive.ids[name]] < 0])

    def _delete_expired(self, max_count: int | None) -> None:
        """Delete the series that have gone unwritten for the retention, and trim the others to it."""
        archive = self._archive
        newest_us = archive.newest_us
        if len(self._trimmed_s) != len(newest_us):
            self._trimmed_s = np.pad(self._trimmed_s, (0, len(newest_us) - len(self._trimmed_s)))
        is_unwritten = (archive.written_s < archive.uptime_s - self._settings.retention) & (newest_us >= 0)
        is_due = (newest_us - archive.oldest_us > self._retention_us) & (
            archive.written_s - self._trimmed_s >= self._expiry_interval_s if max_count else True
        )
        try:
            if is_unwritten.any():
                self._delete_all(
                    [name for name, series_id in archive.ids.items() if is_unwritten[series_id]][:max_count]
                )
            if due_ids := np.flatnonzero(is_due & ~is_unwritten)[:max_count].tolist():
                self._trimmed_s[due_ids] = archive.written_s[due_ids]
                cutoffs_us = {
                    series_id: archive.find_cutoff_us(series_id, self._retention_us) for series_id in due_ids
                }
                if ranges := {
                    series_id: (0, cutoff_us) for series_id, cutoff_us in cutoffs_us.items() if cutoff_us
                }:
                    archive.delete_ranges(ranges)
        except DiskFullError as error:
            log.warning("Expired history was not deleted: %s", error)

    def _load_series(self, name: str) -> None:
        window = SeriesWindow(self._archive.ids[name], self.get_rule(name), self.grid)
        self.series[name] = self._windows_by_id[window.id] = window

    def _unload_series(self, name: str) -> None:
        if window := self.series.pop(name, None):
            del self._windows_by_id[window.id]
            self._on_removed(name)
