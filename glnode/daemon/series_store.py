"""The node's history and database, and the one thread that accesses them."""

import asyncio
import threading
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, Protocol, TypeVar

from glnode.daemon.admission import validate_points
from glnode.daemon.clock import Clock
from glnode.daemon.history import History, HistorySettings
from glnode.daemon.history_window import SeriesState
from glnode.daemon.points import Points, WriteResult
from glnode.daemon.problems import Problems
from glnode.daemon.steps import Steps
from glnode.daemon.storage.database import Database, StorageError
from glnode.series.observations import quote_text
from glnode.series.settings import Rule

__all__ = ["ChangeListener", "SeriesState", "SeriesStore"]

T = TypeVar("T")

_THREAD_NAME = "history"
_MIN_STALE_DELAY_S = 5  # wall time before a series is stale, however short the step
_ERASURE_RETRY_S = 1


class ChangeListener(Protocol):
    """Called on the store's thread inside the write job, so a read sees every acknowledged write."""

    def on_series_written(self, names: Iterable[str]) -> None: ...

    def on_series_removed(self, name: str) -> None:
        """The series was deleted, has expired, or was evicted from memory."""


class SeriesStore:
    def __init__(
        self,
        settings: HistorySettings,
        step_s: int,
        default_rule: Rule,
        database: Database,
        clock: Clock,
        problems: Problems,
    ) -> None:
        self.step_s, self.clock, self.problems = step_s, clock, problems
        self.stale_after_s = max(settings.stale_steps * self.step_s, _MIN_STALE_DELAY_S * clock.speed)
        self.max_series, self.database = settings.max_series, database
        self.accepted_count = self.skipped_count = 0
        self.rejected_count = 0  # names that a write skipped because of `max_series`
        self._last_rejection_s = 0.0
        self._listeners: list[ChangeListener] = []
        self._history = History(database, settings, step_s, default_rule, self._notify_removed)
        self._thread = ThreadPoolExecutor(1, _THREAD_NAME)
        self._erasure_timer: asyncio.TimerHandle | None = None
        # A start detects a damaged history, and the first requests find the steps in memory.
        for name in self.names:
            self._history.read_series(name, clock.now())

    def close(self) -> None:
        if self._erasure_timer:
            self._erasure_timer.cancel()
        self._thread.shutdown(cancel_futures=True)

    def add_listener(self, listener: ChangeListener) -> None:
        self._listeners.append(listener)

    @property
    def names(self) -> Collection[str]:
        """A live view of the series in memory. On other threads, copy it with `list` before iterating."""
        return self._history.series.keys()

    @property
    def window_steps(self) -> int:
        return self._history.grid.window_steps

    def get_newest_times_s(self) -> dict[str, float]:
        return self._history.get_newest_times_s()

    def get_size_bytes(self) -> int:
        return self.database.get_size_bytes()

    async def create_backup(self) -> BinaryIO:
        return await asyncio.to_thread(self.database.create_backup)

    def assert_thread(self) -> None:
        assert threading.current_thread().name.startswith(_THREAD_NAME), "not on the store's thread"

    def read_series(self, name: str) -> SeriesState:
        """Return the series `name`, which is in `names`. Call this inside a job of `run_job`."""
        self.assert_thread()
        return self._history.read_series(name, self.clock.now())

    async def read_history(self, name: str, step_count: int, step_s: int | None = None) -> Steps | None:
        """Return the last closed steps up to the last with data, exactly, or None for an unknown series."""
        arguments = name, step_count, step_s or self.step_s, self.clock.now()
        return await self.run_job(self._history.read_history, *arguments)

    async def run_job(self, job: Callable[..., T], *arguments: Any) -> T:
        """Run `job` on the store's thread, after the jobs submitted before it."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, job, *arguments)
        except StorageError as error:
            self.problems.report("storage", str(error))
            raise
        finally:
            if self.database.has_pending_erasure and not self._erasure_timer:
                self._retry_erasure()

    def _retry_erasure(self) -> None:
        """Erase deleted data from the files once the reader that holds them, such as a backup, has ended."""
        self._erasure_timer = None
        if self.database.has_pending_erasure:
            self._thread.submit(self.database.truncate_log)
            self._erasure_timer = asyncio.get_running_loop().call_later(_ERASURE_RETRY_S, self._retry_erasure)

    async def run_write_job(self, job: Callable[..., T], *arguments: Any) -> T:
        """Like `run_job`, for a job that writes to the database. Success clears the storage error."""
        result = await self.run_job(job, *arguments)
        self.problems.clear("storage")
        return result

    async def get_json(self, key: str) -> Any:
        return await self.run_job(self.database.get_json, key)

    async def put_json(self, key: str, value: Any) -> None:
        await self.run_write_job(self.database.put_json, key, value)

    async def validate_points(self, points: Points) -> None:
        """Raise what `write` would, and store nothing."""
        await self.run_job(validate_points, points, self.names, self.clock.now(), WriteResult())

    async def write(self, points: Points, partial: bool = False) -> WriteResult:
        """Upsert points, which are on disk at return. `partial` skips those that would reject the batch."""
        result = await self.run_job(self._write_points, points, partial)
        self.accepted_count += result.accepted
        self.skipped_count += result.skipped
        if result.accepted:
            self.problems.clear("storage")
        self._report_rejections(result.rejected_names)
        return result

    def _report_rejections(self, names: set[str]) -> None:
        if names:
            self.rejected_count += len(names)
            self._last_rejection_s = self.clock.now()
            if "series_limit" not in self.problems.open:
                self.problems.report(
                    "series_limit",
                    f"New series such as {quote_text(min(names))} are skipped: the limit is "
                    f"{self.max_series:,} series, and none is stale. "
                    "Delete some, or raise history.max_series.",
                )
        elif (
            len(self.names) < self.max_series
            or self.clock.now() > self._last_rejection_s + self.stale_after_s
        ):
            self.problems.clear("series_limit")

    def _write_points(self, points: Points, partial: bool) -> WriteResult:
        result = self._history.write(points, self.clock.now(), partial)
        self._notify_written(result.series)
        return result

    async def delete_series(self, name: str) -> bool:
        """Delete the series `name`, and return whether it existed."""
        found = await self.run_job(self._history.delete_series, name)
        self._report_rejections(set())
        return found

    async def delete_range(self, name: str, from_us: int, to_us: int) -> bool:
        """Delete the observations of `name` in [from_us, to_us), and return whether the series existed."""

        def delete_and_notify() -> bool:
            found = self._history.delete_range(name, from_us, to_us)
            self._notify_written({name})
            return found

        return await self.run_job(delete_and_notify)

    def _notify_written(self, names: set[str]) -> None:
        names = set(filter(self.names.__contains__, names))
        for listener in self._listeners:
            listener.on_series_written(names)

    def _notify_removed(self, name: str) -> None:
        for listener in self._listeners:
            listener.on_series_removed(name)
