"""Open, lock, check and back up the state directory's SQLite file."""

import fcntl
import json
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from glnode.common.errors import InputError

VERSION = 2
FILE_NAME = "state.sqlite"
RESERVE_NAME = "reserved-space"

HISTORY_SCHEMA = (
    "CREATE TABLE series (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, rule TEXT,"
    " written_s REAL NOT NULL)",
    "CREATE TABLE journal (revision INTEGER PRIMARY KEY, uptime_s REAL NOT NULL, records BLOB NOT NULL)",
    "CREATE TABLE chunks (series INTEGER NOT NULL, first_us INTEGER NOT NULL, last_us INTEGER NOT NULL,"
    " longest_us INTEGER NOT NULL, covered_us INTEGER NOT NULL, records BLOB NOT NULL)",
    "CREATE INDEX chunks_by_time ON chunks (series, last_us, first_us, longest_us, covered_us)",
    f"PRAGMA user_version = {VERSION}",
)
_FACTS_SCHEMA = "CREATE TABLE facts (key TEXT PRIMARY KEY, value BLOB NOT NULL)"
_PAGE_BYTES = 4096
_MAX_RESERVE_BYTES = 16 * 2**20
_MIN_FREE_BYTES = 96 * 1024  # for SQLite's shared-memory file and a small transaction


class StorageError(InputError):
    """The state directory cannot be read or written."""


class DiskFullError(StorageError):
    """A write failed for lack of space, or with an I/O error, which SQLite reports alike."""


class Statement(NamedTuple):
    sql: str
    parameters: tuple[Any, ...]
    size_bytes: int  # of the rows that it changes


class Database:
    """The locked state directory. Use it from one thread at a time."""

    def __init__(self, directory: Path) -> None:
        self.path = directory.absolute() / FILE_NAME
        self._log_path = self.path.with_name(f"{FILE_NAME}-wal")
        self._reserve_path = self.path.with_name(RESERVE_NAME)
        self.has_pending_erasure = (
            False  # deleted data is still in the files, since a reader blocked its removal
        )
        if directory.exists() and not directory.is_dir():
            raise StorageError(f"{directory} is a file; --state-dir takes a directory")
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as resources, self.translate_errors():
            resources.enter_context(_lock_directory(directory))
            disk = shutil.disk_usage(directory)
            self._reserve_bytes = min(_MAX_RESERVE_BYTES, disk.total // 4)
            if disk.free < _MIN_FREE_BYTES:
                self._reserve_path.unlink(missing_ok=True)
            if not self.path.exists() and not self._log_path.exists():
                self._create_file()
            for path in directory.glob(f"{FILE_NAME}*"):
                with suppress(PermissionError):  # a file of another user keeps its mode
                    path.chmod(0o600)
            self.version = self._check_file()
            self.sql = resources.enter_context(closing(sqlite3.connect(self.path, check_same_thread=False)))
            # FULL syncs each commit, so an acknowledged point survives a power cut as well as a kill.
            # The log stays smaller than the reserve, so that releasing the reserve allows a checkpoint.
            self.sql.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608;"
                f" PRAGMA wal_autocheckpoint = {self._reserve_bytes // 4 // _PAGE_BYTES or 1};"
                " PRAGMA secure_delete = ON;"
            )
            self._resources = resources.pop_all()

    def close(self) -> None:
        self._resources.close()

    def _create_file(self) -> None:
        """Create the file atomically, so that an empty one can only be a damaged one."""
        temporary = self.path.with_suffix(".new")
        for leftover in temporary.parent.glob(f"{temporary.name}*"):
            leftover.unlink()
        temporary.touch(0o600)
        with closing(sqlite3.connect(temporary)) as sql:
            sql.executescript(
                ";".join(["PRAGMA auto_vacuum = FULL; BEGIN", _FACTS_SCHEMA, *HISTORY_SCHEMA, "COMMIT"])
            )
        temporary.rename(self.path)

    def _check_file(self) -> int:
        """Return the file's format version."""
        # SQLite would take an empty file for a new database and delete its write-ahead log.
        if not self.path.exists() or not self.path.stat().st_size:
            raise self.make_corruption_error("it is empty or missing")
        with closing(self._open_reader()) as sql:
            (version,) = sql.execute("PRAGMA user_version").fetchone()
            if not 1 <= version <= VERSION:
                raise StorageError(
                    f"{self.path} has format {version}, and this glnode reads formats up to {VERSION}. "
                    "Run the glnode that wrote it, or choose another --state-dir."
                )
            (result,) = sql.execute("PRAGMA quick_check(1)").fetchone()
        if result != "ok":
            raise self.make_corruption_error(result.splitlines()[-1])
        return int(version)

    def _open_reader(self) -> sqlite3.Connection:
        return sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True)

    def make_corruption_error(self, cause: str) -> StorageError:
        return StorageError(
            f"{self.path} is damaged ({cause}) and was left as it is. "
            "Restore a backup, or move the directory away to start afresh."
        )

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Turn SQLite's errors into a StorageError that names the file and the fix."""
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise self.make_corruption_error(str(error)) from None
            message = f"cannot write {self.path} ({error})."
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                hint = (
                    "The disk is full or failing: free some space, delete series, or lower history.retention."
                )
                raise DiskFullError(f"{message} {hint}") from None
            raise StorageError(
                f"{message} Check its permissions, and that no other program has it open."
            ) from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.translate_errors(), self.sql:
            yield self.sql

    def prepare_deletion(self) -> None:
        """Ensure that a deletion returns space to the file system, and that it can run on a full disk."""
        with suppress(DiskFullError), self.translate_errors():
            if not self.sql.execute("PRAGMA auto_vacuum").fetchone()[0]:  # a file that had format 1
                self.sql.executescript("PRAGMA auto_vacuum = FULL; VACUUM;")
        self.truncate_log()
        self._allocate_reserve()

    def _allocate_reserve(self) -> None:
        with suppress(OSError):  # the node works without a reserve, except for deletion on a full disk
            self._reserve_path.touch(0o600)
            available = self._reserve_path.stat().st_size + shutil.disk_usage(self._reserve_path).free
            size = min(self._reserve_bytes, available - max(available // 8, _MIN_FREE_BYTES))
            with self._reserve_path.open("ab") as file:
                if size > file.tell() and hasattr(os, "posix_fallocate"):  # macOS has none
                    os.posix_fallocate(file.fileno(), 0, size)

    def run_deletion(self, make_statements: Callable[[], Iterable[Statement]]) -> None:
        """Run statements that delete data, and erase its bytes from the files. They must be idempotent.

        They are one transaction, except on a full disk: there they use the reserve, in small transactions.
        """
        try:
            with self.transaction() as sql:
                for statement in make_statements():
                    sql.execute(statement.sql, statement.parameters)
        except DiskFullError:
            self._reserve_path.unlink(missing_ok=True)
            self.truncate_log()
            with self.transaction() as sql:
                pending_bytes = 0
                for statement in make_statements():
                    sql.execute(statement.sql, statement.parameters)
                    pending_bytes += statement.size_bytes + _PAGE_BYTES
                    if pending_bytes > self._reserve_bytes // 16:
                        sql.commit()
                        self.truncate_log()
                        pending_bytes = 0
        finally:
            self.truncate_log()
            self._allocate_reserve()

    def truncate_log(self) -> None:
        """Checkpoint and empty the write-ahead log, or set `has_pending_erasure`. It never waits."""
        self.has_pending_erasure = True
        with suppress(DiskFullError), self.translate_errors():
            self.sql.execute("PRAGMA busy_timeout = 0")
            try:
                self.has_pending_erasure = bool(
                    self.sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
                )
            finally:
                self.sql.execute("PRAGMA busy_timeout = 5000")

    def read(self, key: str) -> bytes | None:
        with self.translate_errors():
            row = self.sql.execute("SELECT value FROM facts WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def write(self, key: str, value: bytes) -> None:
        with self.transaction() as sql:
            sql.execute("REPLACE INTO facts VALUES (?, ?)", (key, value))

    def erase(self, prefix: str) -> None:
        """Delete the entries whose key starts with `prefix`, and erase their bytes from the files."""
        self.run_deletion(lambda: [Statement("DELETE FROM facts WHERE instr(key, ?) = 1", (prefix,), 0)])

    def get_json(self, key: str) -> Any:
        stored = self.read(key)
        try:
            return None if stored is None else json.loads(stored)
        except ValueError:
            raise self.make_corruption_error(f"its entry {key!r} is unreadable") from None

    def put_json(self, key: str, value: Any) -> None:
        self.write(key, json.dumps(value).encode())

    def get_size_bytes(self) -> int:
        return sum(path.stat().st_size for path in (self.path, self._log_path) if path.exists())

    def create_backup(self) -> BinaryIO:
        """Return a consistent copy as an open, unlinked file. Any thread may call this during writes."""
        try:
            with (
                tempfile.TemporaryDirectory(prefix="glnode-") as directory,
                closing(self._open_reader()) as sql,
            ):
                sql.execute("VACUUM INTO ?", (f"{directory}/copy",))
                return Path(directory, "copy").open("rb")
        except (OSError, sqlite3.Error) as error:
            raise StorageError(
                f"cannot copy {self.path} to the directory that TMPDIR names: {error}"
            ) from None


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock, which the kernel releases however the process ends."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StorageError(
                f"state directory {directory} is in use by another glnode. "
                "Stop that one, or give each node its own --state-dir."
            ) from None
        yield
    finally:
        os.close(descriptor)
