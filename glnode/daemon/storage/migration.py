"""Migrate a state file from format 1, in which an observation had a timestamp and no interval."""

import logging
import sqlite3
import struct

import numpy as np

from glnode.daemon.storage.archive import insert_chunks
from glnode.daemon.storage.chunks import merge_observations, strip_checksum
from glnode.daemon.storage.database import HISTORY_SCHEMA, VERSION, Database, DiskFullError
from glnode.series.intervals import Observations
from glnode.series.observations import SECOND_US
from glnode.series.overlaps import Floats, Integers
from glnode.series.settings import Rule

log = logging.getLogger(__name__)

_JOURNAL_RECORD = np.dtype([("series", "<i4"), ("time_us", "<i8"), ("value", "<f8")])
_CHUNK_HEADER = struct.Struct("<qqII")  # first time, spacing (0: the times follow), count, bytes of a value


def migrate_history(database: Database, step_s: int, default_rule: Rule) -> None:
    """Rewrite the history in one transaction, so that a failure leaves format 1 intact."""
    if database.version == VERSION:
        return
    log.info("Migrating %s from format 1 to format %d.", database.path, VERSION)
    steps = database.get_json("steps") or {"step_s": step_s, "earlier": []}
    try:
        with database.transaction() as sql:
            sql.execute("BEGIN IMMEDIATE")
            _rewrite_tables(sql, steps["step_s"], steps["earlier"], default_rule)
    except DiskFullError:
        database.truncate_log()
        raise DiskFullError(
            f"the disk is too full to migrate {database.path} to format {VERSION}, which needs about "
            f"{3 * database.path.stat().st_size // 10**6 + 1} MB free. The file is unchanged, in format 1."
        ) from None
    except (ValueError, TypeError, struct.error) as error:
        raise database.make_corruption_error(str(error)) from None
    database.version = VERSION


def _rewrite_tables(
    sql: sqlite3.Connection, step_s: int, earlier: list[list[int]], default_rule: Rule
) -> None:
    journal = b"".join(
        strip_checksum(blob) for (blob,) in sql.execute("SELECT points FROM journal ORDER BY id")
    )
    records = np.frombuffer(journal, _JOURNAL_RECORD)
    records = records[np.argsort(records["series"], kind="stable")]
    record_ids = records["series"].copy()
    catalogue = sql.execute("SELECT id, name, rule FROM series").fetchall()
    for statement in ("DROP TABLE series", "DROP TABLE journal", "ALTER TABLE chunks RENAME TO chunks_1"):
        sql.execute(statement)
    for statement in HISTORY_SCHEMA:
        sql.execute(statement)
    sql.executemany("INSERT INTO series VALUES (?, ?, ?, 0)", catalogue)
    for series_id, _, rule in catalogue:
        # Deleting as it goes lets the new chunks reuse the pages of the old ones.
        rows = sql.execute("DELETE FROM chunks_1 WHERE series = ? RETURNING points", (series_id,)).fetchall()
        journaled = records[slice(*record_ids.searchsorted((series_id, series_id + 1)))]
        parts = [*(_decode_chunk(blob) for (blob,) in rows), (journaled["time_us"], journaled["value"])]
        points = merge_observations(
            [Observations.from_points(*part, rule or default_rule, step_s) for part in parts]
        )
        _assign_earlier_steps(points, step_s, earlier)
        insert_chunks(sql, series_id, points)
    sql.execute("DROP TABLE chunks_1")
    sql.execute("DELETE FROM facts WHERE key = 'steps'")


def _decode_chunk(blob: bytes) -> tuple[Integers, Floats]:
    payload = strip_checksum(blob)
    first_us, spacing_us, count, width = _CHUNK_HEADER.unpack_from(payload)
    values = np.frombuffer(payload, f"<f{width}", count, _CHUNK_HEADER.size).astype(np.float64)
    if spacing_us:
        return first_us + spacing_us * np.arange(count, dtype=np.int64), values
    return np.frombuffer(payload, "<i8", count, _CHUNK_HEADER.size + count * width), values


def _assign_earlier_steps(points: Observations, step_s: int, earlier: list[list[int]]) -> None:
    """Give a point that was alone in a longer, earlier step the duration of that step.

    `earlier` lists each earlier step's length, and the newest timestamp when the node stopped using it.
    """
    # Of steps that ended at the same timestamp, only the first received any points.
    first_steps = {until_us: length_s for length_s, until_us in reversed(earlier)}
    times_us = points.starts_us
    for until_us, length_s in sorted(first_steps.items(), key=lambda item: item[1]):
        if length_s > step_s:
            length_us = length_s * SECOND_US
            is_apart = np.diff(times_us, prepend=-length_us, append=2**62) >= length_us
            is_total = is_apart[:-1] & is_apart[1:] & (times_us % length_us == 0) & (times_us <= until_us)
            points.durations_us[is_total] = length_us
