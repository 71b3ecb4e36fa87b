"""The archive, compared with a dictionary of observations."""

import math
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from glnode.daemon.storage import archive, chunks
from glnode.daemon.storage.archive import Archive
from glnode.daemon.storage.database import Database
from glnode.series.intervals import Observations

SERIES = st.integers(0, 2)
RECORDS = st.tuples(
    SERIES, st.integers(0, 40), st.integers(1, 3), st.sampled_from([0, 1, 0.1, 1e15, math.nan])
)
RANGES = st.tuples(SERIES, st.integers(0, 20), st.integers(21, 44))
ACTIONS = st.one_of(st.lists(RECORDS, min_size=1, max_size=20), st.just("reopen"), RANGES)


def write_records(store, records):
    ids, starts, durations, values = zip(*records, strict=True)
    columns = Observations.from_columns(starts, durations, values, 0).columns
    store.write([(index, f"s{index}", None) for index in range(3)], np.vstack([columns, ids]))


@settings(max_examples=60, deadline=None, derandomize=True, phases=[Phase.generate])
@given(actions=st.lists(ACTIONS, max_size=15))
@mock.patch.multiple(archive, JOURNAL_RECORDS=12, CHUNK_RECORDS=4)
@mock.patch.object(Database, "_allocate_reserve", lambda self: None)
def test_any_order_of_writes_deletions_and_restarts_reads_back_as_upserts(actions):
    expected = {}
    with tempfile.TemporaryDirectory() as directory, closing(Database(Path(directory))) as database:
        database.sql.execute("PRAGMA synchronous = OFF")
        store = Archive(database)
        for action in actions:
            store.allocate_ids(3)
            if action == "reopen":
                store = Archive(database)
                store.allocate_ids(3)
            elif isinstance(action, tuple):
                series, first, stop = action
                store.delete_ranges({series: (first, stop)})
                expected = {
                    key: value
                    for key, value in expected.items()
                    if not (key[0] == series and key[1] < stop and key[1] + key[2] > first)
                }
            else:
                write_records(store, action)
                for series, start, duration, value in action:
                    expected[series, start, duration] = value
                    if math.isnan(value):
                        expected = {
                            key: value for key, value in expected.items() if key[:2] != (series, start)
                        }
            for series in range(3):
                stored = store.read(series, 0)
                rows = sorted((*key[1:], value) for key, value in expected.items() if key[0] == series)
                assert sorted(zip(stored.starts_us, stored.durations_us, stored.values, strict=True)) == rows
                assert store.newest_us[series] == (rows[-1][0] if rows else -1)
                overlapping = {row[0] for row in rows if row[0] < 30 and row[0] + row[1] > 20}
                assert overlapping <= set(store.read(series, 20, 30).starts_us)


@pytest.mark.parametrize("count", [5, 95, 1003])
@mock.patch.multiple(archive, JOURNAL_RECORDS=25, CHUNK_RECORDS=10)
def test_cutoff_leaves_the_retention_of_covered_time(tmp_path, count):
    with closing(Database(tmp_path)) as database:
        database.sql.execute("PRAGMA synchronous = OFF")
        store = Archive(database)
        store.allocate_ids(3)
        for first in range(0, count, 7):
            write_records(store, [(0, 5 * index, 2, 1.0) for index in range(first, min(first + 7, count))])
        for retention_us in (2, 40, 100):
            assert store.find_cutoff_us(0, retention_us) == 5 * max(count - 1 - retention_us // 2, 0)


def test_evenly_spaced_counts_take_four_bytes_each():
    observations = Observations.from_columns(np.arange(1000) * 60, 60, np.arange(1000.0), 256)
    assert len(chunks.encode_columns(observations.columns)) < 4 * 1000 + 100


def test_changed_byte_is_detected():
    blob = bytearray(chunks.encode_columns(Observations.from_columns(np.arange(10), 1, 1.0, 0).columns))
    blob[30] ^= 1
    with pytest.raises(ValueError, match="checksum"):
        chunks.decode_columns(bytes(blob))
