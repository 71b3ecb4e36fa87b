"""Deletion frees space on a full disk, and leaves no trace in the files."""

import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from glnode.daemon.history import History, HistorySettings
from glnode.daemon.points import Points
from glnode.daemon.storage import archive
from glnode.daemon.storage.database import FILE_NAME, Database, DiskFullError
from glnode.series.panel import Panel
from tests.waiting import wait_until

NOW_S, STEP_S, STEP_COUNT = 1_799_193_600, 900, 5000
VALUES = np.random.default_rng(0).random((1, STEP_COUNT))


def write_series(history, name):
    return history.write(
        Points.from_panel(Panel((name,), NOW_S - STEP_COUNT * STEP_S, STEP_S, VALUES)), NOW_S
    )


def open_history(database, **settings):
    return History(database, HistorySettings(**settings), STEP_S, "sum")


def fill_disk(history, small_disk):
    with pytest.raises(DiskFullError):
        for number in range(1000):
            write_series(history, f"s{number}")
    small_disk.fill()
    return list(history.series)


@pytest.fixture(params=[200_000, 12_000], ids=["journal", "chunks"])
def journal_capacity(request, monkeypatch):
    monkeypatch.setattr(archive, "JOURNAL_RECORDS", request.param)


@pytest.mark.parametrize("is_range", [False, True])
def test_deletion_on_a_full_disk_frees_space_for_writes(small_disk, journal_capacity, is_range):
    with closing(Database(small_disk.path)) as database:
        history = open_history(database)
        names = fill_disk(history, small_disk)
        for name in names[:10]:
            if is_range:
                history.delete_range(name, 0, (NOW_S - 10 * STEP_S) * 10**6)
            else:
                history.delete_series(name)
        assert write_series(history, "later").accepted == STEP_COUNT
    with closing(Database(small_disk.path)) as database:
        history = open_history(database)
        lengths = {name: len(history.read_series(name, NOW_S).steps.values) for name in history.series}
    assert lengths == dict.fromkeys(names[:10] * is_range, 10) | dict.fromkeys(
        [*names[10:], "later"], STEP_COUNT
    )


def test_lower_retention_frees_a_full_disk(small_disk, journal_capacity):
    with closing(Database(small_disk.path)) as database:
        names = fill_disk(open_history(database), small_disk)
        size_bytes = database.get_size_bytes()
    small_disk.fill()
    with closing(Database(small_disk.path)) as database:
        history = open_history(database, retention="1d")
        assert database.get_size_bytes() < size_bytes / 4
        assert write_series(history, "later").accepted == 97
        for name in names:
            assert history.read_series(name, NOW_S).steps.values.tolist() == VALUES[0, -97:].tolist()


def test_deleted_name_is_erased_from_the_files_once_a_reader_ends(start_node):
    node = start_node()
    node.observe("confidential-name", [1, 2, 3])

    def is_on_disk():
        return any(b"confidential-name" in path.read_bytes() for path in node.state_dir.glob(f"{FILE_NAME}*"))

    with closing(sqlite3.connect(f"file:{node.state_dir / FILE_NAME}?mode=ro", uri=True)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM series").fetchall()
        assert node.request("DELETE", "/v1/series/confidential-name").status_code == 204
        assert reader.execute("SELECT name FROM series").fetchall() == [("confidential-name",)]
    wait_until(lambda: not is_on_disk())


@pytest.mark.parametrize("exists", [False, True])
def test_state_files_are_private_in_a_public_directory(tmp_path, exists):
    tmp_path.chmod(0o755)
    if exists:
        shutil.copy(Path(__file__).parents[2] / "fixtures/format-1/default" / FILE_NAME, tmp_path)
        (tmp_path / FILE_NAME).chmod(0o644)
    with closing(Database(tmp_path)) as database:
        write_series(open_history(database), "a")
        assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o600] * 4


def test_state_file_levels_off_at_the_retention(tmp_path):
    with closing(Database(tmp_path)) as database:
        database.sql.execute("PRAGMA synchronous = OFF")
        history, sizes = open_history(database, retention="10d"), []
        for start_s in range(NOW_S, NOW_S + 90 * 86_400, 86_400):
            panel = Panel(("a", "b", "c"), start_s, STEP_S, VALUES[0, :288].reshape(3, 96))
            history.write(Points.from_panel(panel), start_s + 86_400)
            sizes.append(database.path.stat().st_size)
    assert max(sizes[60:]) <= max(sizes[:30])
