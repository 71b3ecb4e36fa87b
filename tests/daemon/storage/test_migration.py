"""The migration from state format 1 is atomic."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from glnode.daemon.history import History, HistorySettings
from glnode.daemon.storage.database import FILE_NAME, Database, DiskFullError

FIXTURE = Path(__file__).parents[2] / "fixtures/format-1/default"
NOW_S = 1_799_193_600

# The cache of one page makes SQLite write uncommitted pages to the log before the kill.
KILL_DURING_MIGRATION = """
import os, signal, sys
from pathlib import Path
from glnode.daemon.storage.database import Database
from glnode.daemon.storage.migration import migrate_history

database = Database(Path(sys.argv[1]))
database.sql.execute("PRAGMA cache_size = 1")
kill = lambda sql: sql.startswith(sys.argv[2]) and os.kill(os.getpid(), signal.SIGKILL)
database.sql.set_trace_callback(kill)
migrate_history(database, 900, "sum")
"""


def dump_database(directory):
    with closing(sqlite3.connect(f"file:{directory / FILE_NAME}?mode=ro", uri=True)) as sql:
        return sql.execute("PRAGMA user_version").fetchone(), list(sql.iterdump())


def assert_history_is_complete(directory):
    expected = json.loads((FIXTURE / "responses.json").read_text())["history"]
    with closing(Database(directory)) as database:
        history = History(database, HistorySettings(), 900, "sum")
        for name, points in expected.items():
            values = np.array([point["value"] for point in points], float)
            np.testing.assert_allclose(history.read_history(name, 50_400, 900, NOW_S).values, values)
        assert database.get_json("prometheus")["read_to_s"] == NOW_S
        assert database.sql.execute("PRAGMA auto_vacuum").fetchone() == (1,)


@pytest.mark.parametrize("statement", ["INSERT INTO chunks", "COMMIT"])
def test_kill_leaves_format_1_and_the_next_start_migrates(tmp_path, statement):
    shutil.copy(FIXTURE / FILE_NAME, tmp_path)
    before = dump_database(tmp_path)
    process = subprocess.run([sys.executable, "-c", KILL_DURING_MIGRATION, tmp_path, statement])
    assert process.returncode == -signal.SIGKILL
    assert (tmp_path / f"{FILE_NAME}-wal").stat().st_size > 0
    assert dump_database(tmp_path) == before
    assert_history_is_complete(tmp_path)


def test_full_disk_leaves_format_1_and_names_the_space_needed(small_disk):
    shutil.copy(FIXTURE / FILE_NAME, small_disk.path)
    before = dump_database(small_disk.path)
    small_disk.fill(free_bytes=16_384)
    with closing(Database(small_disk.path)) as database, pytest.raises(DiskFullError, match="1 MB free"):
        History(database, HistorySettings(), 900, "sum")
    small_disk.enlarge()
    assert dump_database(small_disk.path) == before
    assert_history_is_complete(small_disk.path)


def test_step_under_which_nothing_was_written_does_not_widen_points(tmp_path):
    shutil.copy(FIXTURE / FILE_NAME, tmp_path)
    with closing(Database(tmp_path)) as database:
        newest_us = NOW_S * 10**6
        database.put_json("steps", {"step_s": 900, "earlier": [[900, newest_us], [3600, newest_us]]})
        history = History(database, HistorySettings(), 900, "sum")
        assert np.nanmax(history.read_series("job", NOW_S).steps.values) == 600
