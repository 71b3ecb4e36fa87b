"""Every observation on disk, independent of the step.

A batch is first one row of a journal, so that acknowledging it costs one write however many series it
has. When the journal is full, compaction moves its records into each series' chunks, which are sorted.
"""

import sqlite3
import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from glnode.daemon.storage.chunks import decode_columns, encode_columns, merge_observations
from glnode.daemon.storage.database import Database, Statement
from glnode.daemon.storage.journal import BATCH_ROW, SERIES_ROW, Journal
from glnode.series.intervals import POINT, REVISION_SHIFT, Observations
from glnode.series.observations import SECOND_US
from glnode.series.overlaps import Integers
from glnode.series.settings import Rule

JOURNAL_RECORDS, JOURNAL_BATCHES = 200_000, 10_000
CHUNK_RECORDS = 960  # evenly spaced counts then fill one SQLite page
END_OF_TIME_US = 2**62
_MAX_COVERAGE_US = 86_400 * SECOND_US  # the most that one observation counts towards the retention
_INSERT_CHUNK = "INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?)"

SeriesRow = tuple[int, str, Rule | None]  # the id, the name, and the rule if the series has its own


def compute_coverage_us(observations: Observations) -> Integers:
    """Return the time that each observation adds to the total for which its series has data."""
    coverage_us, starts_us = np.minimum(observations.durations_us, _MAX_COVERAGE_US), observations.starts_us
    np.minimum(coverage_us[:-1], starts_us[1:] - starts_us[:-1], out=coverage_us[:-1])
    return coverage_us


def find_cutoff_us(observations: Observations, retention_us: int) -> int:
    """Return the start of the oldest observation that at most `retention_us` of data follows, or 0."""
    retained_count = 1 + int(
        compute_coverage_us(observations)[::-1].cumsum().searchsorted(retention_us, "right")
    )
    return int(observations.starts_us[-retained_count]) if retained_count < len(observations) else 0


def insert_chunks(sql: sqlite3.Connection, series_id: int, observations: Observations) -> None:
    for first in range(0, len(observations), CHUNK_RECORDS):
        sql.execute(_INSERT_CHUNK, _make_chunk_row(series_id, observations[first : first + CHUNK_RECORDS]))


def _make_chunk_row(series_id: int, chunk: Observations) -> tuple[int | bytes, ...]:
    first_us, last_us = int(chunk.starts_us[0]), int(chunk.starts_us[-1])
    longest_us, covered_us = int(chunk.durations_us.max()), int(compute_coverage_us(chunk).sum())
    return series_id, first_us, last_us, longest_us, covered_us, encode_columns(chunk.columns)


class Archive:
    """The catalogue of series and their observations. The arrays are indexed by series id."""

    def __init__(self, database: Database) -> None:
        self._database, self._journal = database, Journal()
        self.ids: dict[str, int] = {}
        self.rules: dict[str, Rule] = {}  # of the series that have their own
        self.oldest_us, self.newest_us = np.empty(0, np.int64), np.empty(0, np.int64)  # starts; -1 if unused
        self._longest_us = np.empty(0, np.int64)
        self.uptime_s = 0.0  # data-clock time during which the node has received writes
        self.written_s = np.empty(0)  # the `uptime_s` of each series' last write
        self._revision = self._batch_count = 0
        with database.translate_errors():
            self._load_catalogue()
            self._load_journal()

    def _load_catalogue(self) -> None:
        rows = self._database.sql.execute(
            "SELECT id, name, rule, written_s, min(first_us), max(last_us), max(longest_us) FROM series"
            " LEFT JOIN chunks ON series = id GROUP BY id"
        ).fetchall()
        self._resize_arrays(max((row[0] + 1 for row in rows), default=0))
        for series_id, name, rule, written_s, *extremes in rows:
            self.ids[name], self.written_s[series_id] = series_id, written_s
            if rule:
                self.rules[name] = rule
            if extremes[0] is not None:
                self.oldest_us[series_id], self.newest_us[series_id], self._longest_us[series_id] = extremes

    def _load_journal(self) -> None:
        rows = self._database.sql.execute("SELECT revision, uptime_s, records FROM journal ORDER BY revision")
        for self._revision, self.uptime_s, blob in rows:
            records = self._decode_blob(blob, BATCH_ROW)
            self._journal.append(records, self._revision)
            self.written_s[records[SERIES_ROW]] = self.uptime_s
            self._batch_count += 1
        self._extend_spans(self._journal.records)

    def _resize_arrays(self, size: int) -> None:
        if (missing := size - len(self.newest_us)) > 0:
            missing += size // 2
            self.oldest_us = np.append(self.oldest_us, np.full(missing, END_OF_TIME_US))
            self.newest_us = np.append(self.newest_us, np.full(missing, -1))
            self._longest_us = np.append(self._longest_us, np.zeros(missing, np.int64))
            self.written_s = np.append(self.written_s, np.zeros(missing))

    def _extend_spans(self, records: Integers) -> None:
        ids, is_deletion = records[SERIES_ROW], np.isnan(Observations(records).values)
        np.minimum.at(self.oldest_us, ids, records[0])
        np.maximum.at(self.newest_us, ids, records[0])
        np.maximum.at(self._longest_us, ids, records[1])
        if is_deletion.any():
            for series_id in np.unique(ids[is_deletion]).tolist():
                self._refresh_newest(series_id)

    def _refresh_newest(self, series_id: int) -> None:
        latest = self.read(series_id, END_OF_TIME_US, context_count=1)
        self.newest_us[series_id] = latest.starts_us[-1] if len(latest) else -1

    def allocate_ids(self, count: int) -> list[int]:
        """Return `count` unused ids. They stay unused until `write` stores them."""
        if not count:
            return []
        self._resize_arrays(len(self.ids) + count)
        is_free = np.ones(len(self.newest_us), bool)
        is_free[np.fromiter(self.ids.values(), np.int64, len(self.ids))] = False
        return np.flatnonzero(is_free)[:count].tolist()

    def write(self, series: Sequence[SeriesRow], records: Integers) -> None:
        """Store `records` and the new or changed `series` in one durable transaction.

        `records` is `Observations.columns` with a row of series ids. Its flags receive the revision.
        """
        revision = self._revision + 1
        records[3] |= revision << REVISION_SHIFT
        # A compaction costs about the same for each series, so the journal grows with their number.
        capacity = JOURNAL_RECORDS * min(max(len(self.ids) // 2000, 1), 5)
        fits = self._journal.record_count + records.shape[1] <= capacity
        fits = fits and self._batch_count < JOURNAL_BATCHES
        with self._database.transaction() as sql:
            sql.executemany(
                "REPLACE INTO series VALUES (?, ?, ?, ?)", ((*row, self.uptime_s) for row in series)
            )
            if not fits:
                self._compact_journal(sql, records)
            # After a compaction the row is empty, and only records the revision and the uptime.
            blob = encode_columns(records if fits else records[:, :0])
            sql.execute("INSERT INTO journal VALUES (?, ?, ?)", (revision, self.uptime_s, blob))
        if fits:
            self._journal.append(records, revision)
        else:
            self._journal.clear()
        self._revision, self._batch_count = revision, self._batch_count * fits + 1
        for series_id, name, rule in series:
            self.ids[name] = series_id
            if rule:
                self.rules[name] = rule
        self.written_s[records[SERIES_ROW]] = self.uptime_s
        self._extend_spans(records)

    def _compact_journal(self, sql: sqlite3.Connection, batch: Integers) -> None:
        """Move the journal's records, and then `batch`, into chunks."""
        written_s = self.written_s.copy()
        written_s[batch[SERIES_ROW]] = self.uptime_s
        records = np.concatenate([self._journal.records[:BATCH_ROW], batch], axis=1)
        if (records[SERIES_ROW, 1:] < records[SERIES_ROW, :-1]).any():
            records = records.take(np.argsort(records[SERIES_ROW], kind="stable"), axis=1)
        firsts = np.flatnonzero(np.diff(records[SERIES_ROW], prepend=-1))
        ids = records[SERIES_ROW, firsts]
        lows, highs = (extreme.reduceat(records[0], firsts).tolist() for extreme in (np.minimum, np.maximum))
        bounds = pairwise([*firsts.tolist(), records.shape[1]])
        sql.execute("DELETE FROM journal")
        for series_id, low, high, (first, stop) in zip(ids.tolist(), lows, highs, bounds, strict=True):
            # The chunk before the new records is rewritten with them, which fills it up.
            rows = sql.execute(
                "DELETE FROM chunks WHERE series = ?1 AND first_us <= ?3 AND last_us >= coalesce("
                " (SELECT max(last_us) FROM chunks WHERE series = ?1 AND last_us < ?2), ?2"
                ") RETURNING records",
                (series_id, low, high),
            )
            stored = [Observations(self._decode_blob(blob)) for (blob,) in rows.fetchall()]
            added = Observations(records[:SERIES_ROW, first:stop])
            insert_chunks(sql, series_id, merge_observations([*stored, added]))
        updates = zip(written_s[ids].tolist(), ids.tolist(), strict=True)
        sql.executemany("UPDATE series SET written_s = ? WHERE id = ?", updates)

    def read(
        self, series_id: int, since_us: int, until_us: int = END_OF_TIME_US, context_count: int = 0
    ) -> Observations:
        """Return the observations that may overlap [since_us, until_us), and `context_count` more before."""
        since_us -= int(self._longest_us[series_id])
        journaled = self._journal.read(series_id)
        # Each deletion in the journal may remove several observations from the context.
        missing_count = context_count and context_count + 8 * int(np.isnan(journaled.values).sum())
        parts, complete_us = [journaled], 0
        with self._database.translate_errors():
            rows = self._database.sql.execute(
                "SELECT last_us, records FROM chunks WHERE series = ? AND first_us < ? ORDER BY last_us DESC",
                (series_id, until_us),
            )
            for last_us, blob in rows:
                # Observations with one start can lie in two chunks.
                is_tied = len(parts) > 1 and last_us == parts[-1].starts_us[0]
                if last_us < since_us and missing_count <= 0 and not is_tied:
                    complete_us = last_us + 1
                    break
                parts.append(Observations(self._decode_blob(blob)))
                missing_count -= int(parts[-1].starts_us.searchsorted(since_us))
            rows.close()
        merged = merge_observations(parts[::-1])
        complete, first, stop = merged.starts_us.searchsorted((complete_us, since_us, until_us)).tolist()
        return merged[max(min(first, stop) - context_count, complete) : stop]

    def find_cutoff_us(self, series_id: int, retention_us: int) -> int:
        """Return `find_cutoff_us` of a stored series, without decoding the chunks that are retained whole."""
        with self._database.translate_errors():
            rows = self._database.sql.execute(
                "SELECT first_us, last_us, covered_us FROM chunks WHERE series = ? ORDER BY last_us DESC",
                (series_id,),
            ).fetchall()
        pivot_us = rows[0][1] + 1 if rows else 0
        journaled = merge_observations([self._journal.read(series_id)])
        journaled = journaled[int(journaled.starts_us.searchsorted(pivot_us)) :]
        if cutoff_us := find_cutoff_us(journaled, retention_us):
            return cutoff_us
        retention_us -= int(compute_coverage_us(journaled).sum())
        for first_us, _, covered_us in rows:
            if (covered_us := min(covered_us, pivot_us - first_us)) > retention_us:
                return find_cutoff_us(self.read(series_id, 0, pivot_us), max(retention_us, 0))
            pivot_us, retention_us = first_us, retention_us - covered_us
        return 0

    def delete_series(self, names: Sequence[str]) -> None:
        ids = [self.ids[name] for name in names]
        self._delete_records(dict.fromkeys(ids, (0, END_OF_TIME_US)), ids)
        for name in names:
            del self.ids[name]
            self.rules.pop(name, None)
        self.oldest_us[ids], self.newest_us[ids], self._longest_us[ids] = END_OF_TIME_US, -1, 0

    def delete_ranges(self, ranges: Mapping[int, tuple[int, int]]) -> None:
        """Delete each series' points in [from, to), and its stated intervals that overlap that range."""
        self._delete_records(ranges, [])
        for series_id, (from_us, to_us) in ranges.items():
            if from_us <= self.oldest_us[series_id]:
                self.oldest_us[series_id] = max(self.oldest_us[series_id], to_us)
            if to_us > self.newest_us[series_id]:
                self._refresh_newest(series_id)

    def _delete_records(self, ranges: Mapping[int, tuple[int, int]], unlisted_ids: list[int]) -> None:
        bounds = np.zeros((2, len(self.newest_us)), np.int64)
        bounds[:, list(ranges)] = np.transpose(list(ranges.values()))

        # Chunks go first: on a full disk this takes several transactions, and the journal has deletions.
        def iter_statements() -> Iterator[Statement]:
            for series_id, (from_us, to_us) in ranges.items():
                yield from self._iter_chunk_deletions(series_id, from_us, to_us)
            yield from self._iter_journal_deletions(bounds)
            for series_id in unlisted_ids:
                yield Statement("DELETE FROM series WHERE id = ?", (series_id,), 0)

        self._database.run_deletion(iter_statements)
        records = self._journal.records
        self._journal.delete_records(_select_range(Observations(records), *bounds[:, records[SERIES_ROW]]))

    def _iter_chunk_deletions(self, series_id: int, from_us: int, to_us: int) -> Iterator[Statement]:
        sql = self._database.sql
        rows = sql.execute(
            "SELECT rowid, length(records), first_us >= ?2 AND last_us < ?3 FROM chunks"
            " WHERE series = ?1 AND last_us + longest_us > ?2 AND first_us < ?3 ORDER BY last_us",
            (series_id, from_us, to_us),
        )
        for row_id, size_bytes, is_inside in rows.fetchall():
            if not is_inside:
                (blob,) = sql.execute("SELECT records FROM chunks WHERE rowid = ?", (row_id,)).fetchone()
                chunk = Observations(self._decode_blob(blob))
                if len(chunk := chunk[~_select_range(chunk, from_us, to_us)]):
                    yield Statement(
                        "UPDATE chunks SET (series, first_us, last_us, longest_us, covered_us, records)"
                        " = (?, ?, ?, ?, ?, ?) WHERE rowid = ?",
                        (*_make_chunk_row(series_id, chunk), row_id),
                        size_bytes,
                    )
                    continue
            yield Statement("DELETE FROM chunks WHERE rowid = ?", (row_id,), size_bytes)

    def _iter_journal_deletions(self, bounds: Integers) -> Iterator[Statement]:
        records = self._journal.records
        is_deleted = _select_range(Observations(records), *bounds[:, records[SERIES_ROW]])
        for revision in np.unique(records[BATCH_ROW, is_deleted]).tolist():
            batch = slice(*records[BATCH_ROW].searchsorted((revision, revision + 1)))
            size_bytes = 16 * (batch.stop - batch.start)
            # The last row stays even when it is empty, since it records the revision and the uptime.
            if is_deleted[batch].all() and revision != self._revision:
                yield Statement("DELETE FROM journal WHERE revision = ?", (revision,), size_bytes)
                continue
            blob = encode_columns(records[:BATCH_ROW, batch].compress(~is_deleted[batch], axis=1))
            yield Statement("UPDATE journal SET records = ? WHERE revision = ?", (blob, revision), size_bytes)

    def _decode_blob(self, blob: bytes, row_count: int = SERIES_ROW) -> Integers:
        try:
            return decode_columns(blob, row_count)
        except (ValueError, TypeError, struct.error) as error:
            raise self._database.make_corruption_error(str(error)) from None


def _select_range(
    observations: Observations, from_us: Integers | int, to_us: Integers | int
) -> NDArray[np.bool_]:
    is_instant = observations.has_flag(POINT) | np.isnan(observations.values)
    ends_us = np.where(is_instant, observations.starts_us + 1, observations.ends_us)
    return (observations.starts_us < to_us) & (ends_us > from_us)
