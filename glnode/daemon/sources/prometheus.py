"""Copy series from Prometheus into the store: follow live steps, and backfill what has not been read."""

import asyncio
import hashlib
import itertools
import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from glnode.common.errors import InputError
from glnode.daemon.points import Points, WriteResult
from glnode.daemon.series_store import SeriesStore
from glnode.daemon.sources.prometheus_client import PrometheusClient, QueryError, describe_missing_data
from glnode.daemon.sources.promql import PrometheusSettings, list_sources
from glnode.series.panel import Panel

log = logging.getLogger(__name__)

NAME = "prometheus"  # the source of entries in `errors`, and the key of the stored cursors
LIVE_STEPS = 2  # the step before the newest is read again, for samples that arrive late
MIN_RETRY_S, MAX_RETRY_S = 1, 30
MAX_SUBSTEP_POINTS = 5_000_000  # in one backfill: four weeks of minutes for 120 series


class Cursor(BaseModel):
    """The stored progress of one source."""

    question: str  # a digest of the settings that the progress is valid for
    read_to_s: int = 0  # the end of the newest page that had data
    pending: list[tuple[int, int]] = []  # earlier ranges that are still to be read, in order
    restoring: dict[str, int] = {}  # series that the store lost, with the end of the range to read again


class StoredCursors(BaseModel):
    cursors: list[Cursor]


class PrometheusSource:
    """Runs every configured source, and combines their cursors and errors."""

    def __init__(self, settings: PrometheusSettings | Sequence[PrometheusSettings], store: SeriesStore):
        self._store = store
        self._readers = [_Reader(each, store, self) for each in list_sources(settings)]
        self._errors: dict[tuple[int, str], str] = {}
        self._owners: dict[str, int] = {}  # the index of the source that writes each series

    async def follow(self) -> None:
        """Run until cancelled."""
        cursors = await self._load_cursors()
        async with asyncio.TaskGroup() as tasks:
            for reader in self._readers:
                reader.restore_cursor(cursors)
                tasks.create_task(reader.run_live_loop())
                tasks.create_task(reader.run_backfill_loop())
            await asyncio.Future()

    async def _load_cursors(self) -> list[Cursor]:
        stored = await self._store.get_json(NAME) or {"cursors": []}
        # State directory 1 has a single cursor.
        return StoredCursors.model_validate(stored if "cursors" in stored else {"cursors": [stored]}).cursors

    async def save_cursors(self) -> None:
        stored = StoredCursors(cursors=[reader.cursor for reader in self._readers])
        await self._store.put_json(NAME, stored.model_dump(mode="json"))

    def set_error(self, reader: "_Reader", task: str, cause: str | None) -> None:
        key = self._readers.index(reader), task
        self._errors.pop(key, None)
        if cause:
            self._errors[key] = f"{reader.client.server}: {cause}"
        if self._errors:
            messages = dict.fromkeys(self._errors[key] for key in sorted(self._errors))
            self._store.problems.report(NAME, " | ".join(messages))
        else:
            self._store.problems.clear(NAME)

    def has_written(self, name: str) -> bool:
        return name in self._owners

    def claim_series(self, reader: "_Reader", names: Collection[str]) -> list[str]:
        """Register `reader` as the writer of `names`. Return those that an earlier source writes."""
        if len(self._owners) > 2 * len(self._store.names) + 10_000:
            self._owners = {name: index for name, index in self._owners.items() if name in self._store.names}
        index = self._readers.index(reader)
        for name in names:
            self._owners[name] = min(index, self._owners.get(name, index))
        return [name for name in names if self._owners[name] != index]


class _Reader:
    """One source. Live steps and the backfill are separate tasks, so that neither delays the other."""

    def __init__(self, settings: PrometheusSettings, store: SeriesStore, group: PrometheusSource) -> None:
        self._settings, self._store, self._group = settings, store, group
        self._step_s = store.step_s
        self._interval_s = settings.get_interval_s(store.step_s)
        self._has_backlog = asyncio.Event()
        self._end_s = 0  # the end of the newest closed step
        self.client = PrometheusClient(settings)
        self.cursor = Cursor(question=_compute_digest(settings, self.client.server, store.step_s))

    def restore_cursor(self, cursors: Sequence[Cursor]) -> None:
        self.cursor = next((each for each in cursors if each.question == self.cursor.question), self.cursor)

    @property
    def _backfill_start_s(self) -> int:
        return self._end_s - max(int(self._settings.backfill) // self._step_s, LIVE_STEPS) * self._step_s

    async def run_live_loop(self) -> None:
        clock, step_s, delay_s = self._store.clock, self._step_s, self._settings.delay
        retry_s = MIN_RETRY_S
        while True:
            self._end_s = int(clock.now() - delay_s) // step_s * step_s
            try:
                await self._read_live_steps()
            except InputError as error:
                self._group.set_error(self, "live", str(error))
                await asyncio.sleep(retry_s)
                retry_s = min(2 * retry_s, MAX_RETRY_S)
            else:
                retry_s = MIN_RETRY_S
                await clock.wait_until_time(self._end_s + step_s + delay_s)

    async def _read_live_steps(self) -> None:
        cursor, start_s = self.cursor, self._end_s - LIVE_STEPS * self._step_s
        # Empty pages do not advance the cursor, so a server that restarts empty is queried again.
        unread_s = cursor.read_to_s - self._step_s
        result, has_data = WriteResult(), False
        try:
            async for page in self.client.read_pages(start_s, self._end_s, self._step_s):
                known_names = self._find_known_series(page)
                self._add_pending_range(unread_s, page.start_s)
                result.add(await self._write_page(page))
                # The store had no history of these, as after a deletion.
                cursor.restoring |= dict.fromkeys(result.created & known_names, page.start_s)
                has_data = has_data or bool(page.names)
            if has_data:
                cursor.read_to_s = self._end_s
                await self._group.save_cursors()
        except QueryError:
            self._add_pending_range(unread_s, start_s)
            raise
        finally:
            if cursor.pending or cursor.restoring:
                self._has_backlog.set()
        cause = " ".join(result.notes) if result.skipped else None
        self._group.set_error(self, "live", cause if has_data else describe_missing_data(self._settings))

    def _find_known_series(self, page: Panel) -> set[str]:
        """Return the series of `page` that are not new in Prometheus. A new one needs no backfill."""
        if not self.cursor.read_to_s:
            return set()
        was_read = page.start_s < self._end_s - self._step_s
        return {
            name
            for name, value in zip(page.names, page.values[:, 0], strict=True)
            if self._group.has_written(name) or (was_read and not np.isnan(value))
        }

    def _add_pending_range(self, start_s: int, end_s: int) -> None:
        merged: list[tuple[int, int]] = []
        for first_s, last_s in sorted([*self.cursor.pending, (start_s, end_s)]):
            first_s = max(first_s, self._backfill_start_s)
            if merged and first_s <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(merged[-1][1], last_s)
            elif first_s < last_s:
                merged.append((first_s, last_s))
        self.cursor.pending = merged

    def _remove_pending_range(self, start_s: int, end_s: int) -> None:
        self.cursor.pending = [
            part
            for first_s, last_s in self.cursor.pending
            for part in ((first_s, min(last_s, start_s)), (max(first_s, end_s), last_s))
            if part[0] < part[1]
        ]

    async def run_backfill_loop(self) -> None:
        retry_s = MIN_RETRY_S
        # Alternating the direction reaches the steps on both sides of a range that always fails.
        directions = itertools.cycle([True, False])
        while True:
            await self._has_backlog.wait()
            self._has_backlog.clear()
            started_s = time.monotonic()
            cause = await self._read_backlog(newest_first=next(directions))
            self._group.set_error(self, "backfill", cause)
            if cause:
                self._has_backlog.set()
                # Failing queries may be expensive, so they take at most half of the time.
                await asyncio.sleep(max(retry_s, time.monotonic() - started_s))
                retry_s = min(2 * retry_s, MAX_RETRY_S)
            else:
                retry_s, directions = MIN_RETRY_S, itertools.cycle([True, False])

    async def _read_backlog(self, newest_first: bool) -> str | None:
        """Try each pending range and the series to restore once. Return the last error's message."""
        cursor, cause = self.cursor, None
        for start_s, end_s in reversed(cursor.pending):
            try:
                await self._read_range(start_s, end_s, newest_first)
            except InputError as error:
                cause = str(error)
        if restoring := dict(cursor.restoring):
            try:
                await self._read_range(self._backfill_start_s, max(restoring.values()), True, restoring)
                for name, _ in restoring.items() & cursor.restoring.items():
                    del cursor.restoring[name]
                await self._group.save_cursors()
            except InputError as error:
                cause = str(error)
        return cause

    async def _read_range(
        self, start_s: int, end_s: int, newest_first: bool, names: Collection[str] | None = None
    ) -> None:
        """Store the steps from `start_s` to `end_s`, of all series or only of `names`."""
        step_count, result = (end_s - start_s) // self._step_s, WriteResult()
        log.debug("Reading %d steps from Prometheus at %s", step_count, self.client.server)
        async for page in self.client.read_pages(start_s, end_s, self._step_s, newest_first):
            result.add(await self._write_page(page, names))
            if names is None:
                page_end_s = page.start_s + page.steps * self._step_s
                self._remove_pending_range(page.start_s, page_end_s)
                if page.names:
                    self.cursor.read_to_s = max(self.cursor.read_to_s, page_end_s)
                await self._group.save_cursors()
        if result.accepted:
            log.info(
                "Caught up with Prometheus at %s: %d steps of %d series",
                *(self.client.server, step_count, len(result.series)),
            )

    async def _write_page(self, page: Panel, names: Collection[str] | None = None) -> WriteResult:
        """Store `page`, at a finer interval where that is cheap and gives the same totals."""
        result, series_count = WriteResult(), len(page.names)
        conflicts = set(self._group.claim_series(self, page.names))
        if conflicts:
            cause = f"an earlier source also has a series {min(conflicts)!r}; set prometheus.name on one"
            self._group.set_error(self, "names", cause)
        selected = set(page.names if names is None else names) - conflicts
        page = page.select([row for row, name in enumerate(page.names) if name in selected])
        if page.names and self._interval_s < self._step_s:
            recent_steps = MAX_SUBSTEP_POINTS // series_count * self._interval_s // self._step_s
            start_s = max(page.start_s, self._end_s - max(recent_steps, LIVE_STEPS) * self._step_s)
            end_s = page.start_s + page.steps * self._step_s
            try:
                async for fine in self.client.read_pages(
                    start_s, end_s, self._interval_s, unit_s=self._step_s
                ):
                    result.add(await self._write_panel(_extract_exact_intervals(page, fine)))
            except QueryError as error:
                log.debug("Storing whole steps from %s: %s", self.client.server, error)
        result.add(await self._write_panel(page))
        return result

    async def _write_panel(self, panel: Panel) -> WriteResult:
        if np.isnan(panel.values).all():
            return WriteResult()
        return await self._store.write(Points.from_panel(panel, self._settings.series_rule), partial=True)


def _extract_exact_intervals(page: Panel, fine: Panel) -> Panel:
    """Return the intervals of `fine` that add up to a step of `page`, and set those steps to NaN."""
    page_rows = {name: row for row, name in enumerate(page.names)}
    fine = fine.select([row for row, name in enumerate(fine.names) if name in page_rows])
    ratio, first = page.step_s // fine.step_s, (fine.start_s - page.start_s) // page.step_s
    index = [page_rows[name] for name in fine.names], slice(first, first + fine.steps // ratio)
    totals = fine.values.reshape(len(fine.names), fine.steps // ratio, ratio).sum(axis=2)
    is_exact = np.isclose(totals, page.values[index], rtol=1e-9, atol=0)
    page.values[index] = np.where(is_exact, np.nan, page.values[index])
    return replace(fine, values=np.where(is_exact.repeat(ratio, axis=1), fine.values, np.nan))


def _compute_digest(settings: PrometheusSettings, server: str, step_s: int) -> str:
    """Identify what a source reads. The hashed text is a stored format: a change restarts every backfill."""
    counter, label = settings.counter, settings.label
    text = settings.build_expression(step_s)
    if counter:
        text = f"sum by ({label}) (increase({counter}[{step_s}s]))"
        if (edge_s := max(int(1.5 * settings.scrape_interval) + 1, step_s // 20)) < step_s:
            scraped = f" and on ({label}) count_over_time({counter}[{edge_s}s]"
            text += f"{scraped}){scraped} offset {step_s - edge_s}s)"
    identity: tuple[object, ...] = (server, text, label, settings.series_rule, settings.backfill, step_s)
    tenants = [
        value.get_secret_value() for key, value in settings.headers.items() if key.lower() == "x-scope-orgid"
    ]
    if settings.name or tenants:
        identity += (settings.name, tenants)
    return hashlib.sha256(repr(identity).encode()).hexdigest()
