"""Replica counts and the dry-run account of a running node: the replica policy, fed with its forecasts."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import msgpack
from pydantic import BaseModel, Field

from glnode.daemon.forecast_service import ForecastService
from glnode.daemon.points import format_timestamp
from glnode.daemon.predictor import ForecastContext, Predictor, RefreshMode
from glnode.daemon.series_store import SeriesState, SeriesStore
from glnode.daemon.settings import NodeSettings
from glnode.daemon.steps import Steps
from glnode.daemon.storage.database import StorageError
from glnode.daemon.views import Forecast, UnavailableError, View
from glnode.learning.distribution import Distribution
from glnode.scaling.account import Account
from glnode.scaling.planner import Decision, ReplicaPlanner, SeriesLoad

_KEY = "dry_run"
_MIN_SAVE_INTERVAL_S = 2.0
_SAVE_PAUSE_FACTOR = 200  # saving takes at most 0.5% of a core
_JOB_SERIES = 2000


class ReplicaCount(BaseModel):
    series: str
    replicas: int
    reason: str = Field(examples=["14, for 262 requests/s at 09:05 (q99)"])
    load: float = Field(description="The requests a second that were planned for.")
    capacity: float = Field(description="The series' `policy.capacity`.")
    stale: bool = Field(description="Whether the data is late, so that an earlier forecast is in use.")

    @classmethod
    def from_decision(cls, series: str, decision: Decision) -> Self:
        return cls(
            series=series,
            replicas=decision.replicas,
            reason=decision.reason,
            load=decision.load,
            capacity=decision.capacity,
            stale=decision.is_stale,
        )


class DryRun(NamedTuple):
    since_s: int | None
    accounts: dict[str, dict[str, Account]]  # by series and policy


class ReplicaService:
    """Call it on the event loop. The planner runs on the store's thread."""

    def __init__(self, settings: NodeSettings, store: SeriesStore, forecasts: ForecastService) -> None:
        self._store, self._forecasts, self._clock = store, forecasts, store.clock
        policy, timezone = settings.policy, settings.data.timezone
        self._planner = ReplicaPlanner(policy, store.step_s, timezone)
        # Has every series with a capacity. The store's thread writes it, and any thread reads it.
        self._decisions: dict[str, Decision | None] = {}
        self._loop, self._unsaved = asyncio.get_running_loop(), asyncio.Event()
        self._is_enabled = policy.capacity is not None or bool(policy.series)
        if self._is_enabled:
            learning = settings.learning.model_copy(update={"horizon": policy.get_horizon(store.step_s)})
            self._peak_predictor = Predictor(learning, store.step_s, timezone)
            self._load_state()
            forecasts.add_listener(self)
            store.add_listener(self)

    async def get_decision(self, view: View) -> Decision:
        """Return the decision for `view`, or raise UnavailableError with the cause."""
        if decision := (await self.get_decisions([view])).get(view.name):
            return decision
        raise UnavailableError(self._describe_unavailable(view))

    async def get_decisions(self, views: Sequence[View]) -> dict[str, Decision]:
        """Return the current decision for each of `views` that has one."""
        now_s, names = self._clock.now(), [view.name for view in views if view.name in self._decisions]
        outdated = [name for name in names if not self._is_current(self._decisions.get(name), now_s)]
        for first in range(0, len(outdated), _JOB_SERIES):
            await self._store.run_job(self._update_decisions, outdated[first : first + _JOB_SERIES])
        return {name: decision for name in names if (decision := self._decisions.get(name))}

    async def get_count(self, name: str) -> ReplicaCount:
        """Return the count of the series `name`, or raise UnavailableError with the cause."""
        if (view := await self._forecasts.get_view(name)) is None:
            raise UnavailableError("this node has no such series")
        return ReplicaCount.from_decision(name, await self.get_decision(view))

    async def get_counts(self) -> tuple[list[ReplicaCount], dict[str, str]]:
        """Return every available count, and the cause for each series that has none."""
        views = await self._forecasts.get_views()
        decisions = await self.get_decisions(views)
        return await asyncio.to_thread(
            lambda: (
                [ReplicaCount.from_decision(*item) for item in decisions.items()],
                {view.name: self._describe_unavailable(view) for view in views if view.name not in decisions},
            )
        )

    async def get_dry_run(self) -> DryRun:
        if not self._is_enabled:
            return DryRun(None, {})
        return await self._store.run_job(lambda: DryRun(self._planner.since_s, self._planner.get_accounts()))

    async def save_state(self) -> None:
        if self._is_enabled:
            self._unsaved.clear()
            try:
                await self._store.run_write_job(self._write_state)
            except StorageError:
                self._unsaved.set()
                raise

    async def run_save_loop(self) -> None:
        while True:
            await self._unsaved.wait()
            await asyncio.sleep(_MIN_SAVE_INTERVAL_S)  # lets the step's remaining refresh jobs finish
            started_s = time.process_time()
            with contextlib.suppress(StorageError):  # the store has reported it
                await self.save_state()
            await asyncio.sleep(min(_SAVE_PAUSE_FACTOR * (time.process_time() - started_s), 60))

    async def stop(self) -> None:
        with contextlib.suppress(StorageError):
            await self.save_state()

    def on_views_built(
        self,
        views: Mapping[str, View],
        states: Mapping[str, SeriesState],
        context: ForecastContext,
        mode: RefreshMode,
    ) -> None:
        self._store.assert_thread()
        open_step = int(self._clock.now() // self._store.step_s)
        names = [name for name in views if self._planner.get_series_policy(name)]
        # Where the data is no finer than the step, the served forecast is the forecast of the peaks.
        is_same_horizon = self._peak_predictor.forecaster.horizon == self._forecasts.horizon
        peaks = {
            name: (self._select_complete_peaks(state, open_step), state.rule)
            for name in names
            if (state := states[name]).peaks is not state.steps or not is_same_horizon
        }
        peak_forecasts = self._peak_predictor.refresh_forecasts(peaks, context, mode)
        loads = {}
        for name in names:
            if name not in peaks:
                self._peak_predictor.delete_series(name)
            forecast = peak_forecasts.get(name) if name in peaks else views[name].forecast
            loads[name] = self._build_load(views[name], states[name], forecast, open_step)
        if loads:
            self._planner.update_loads(loads)
            self._update_decisions(list(loads))
            self._loop.call_soon_threadsafe(self._unsaved.set)

    def on_series_written(self, names: Iterable[str]) -> None:
        """A write takes effect through `on_views_built`."""

    def on_series_removed(self, name: str) -> None:
        self._planner.delete_series(name)
        self._peak_predictor.delete_series(name)
        self._decisions.pop(name, None)
        self._loop.call_soon_threadsafe(self._unsaved.set)

    def _select_complete_peaks(self, state: SeriesState, open_step: int) -> Steps:
        """A step closes before its last minute is written. The account must wait for that minute."""
        if state.minutes and len(state.minutes.values):
            open_step = min(open_step, state.minutes.stop * 60 // self._store.step_s)
        return state.peaks.slice_range(0, open_step)

    def _build_load(
        self, view: View, state: SeriesState, forecast: Forecast | None, open_step: int
    ) -> SeriesLoad:
        minutes = state.minutes
        recent, interval_s = (minutes, 60) if minutes else (view.steps, view.step_s)
        history = forecast.steps if forecast else view.steps
        horizon = self._peak_predictor.forecaster.horizon
        return SeriesLoad(
            rule=state.rule,
            forecast=forecast.distribution if forecast else Distribution.create_empty(horizon),
            forecast_start_s=(history.stop if len(history.values) else open_step) * view.step_s,
            history=history.values,
            recent=recent.values,
            recent_start_s=recent.first * interval_s,
            recent_interval_s=interval_s,
            open_value=state.newest_value if not minutes and state.newest_step == open_step else 0,
        )

    def _is_current(self, decision: Decision | None, now_s: float) -> bool:
        return decision is not None and 0 < decision.valid_until_s - now_s <= self._planner.tick_s

    def _update_decisions(self, names: list[str]) -> None:
        self._store.assert_thread()
        decisions = self._planner.decide_replicas(names, self._clock.now())
        stored = self._store.names
        self._decisions.update({name: decisions.get(name) for name in names if name in stored})

    def _describe_unavailable(self, view: View) -> str:
        if self._planner.settings.resolve_series(view.name) is None:
            return "it has no policy.capacity; set that to the requests a second that one replica serves"
        if view.forecast is None:
            return "no step with data has closed yet"
        return f"its forecast has expired: the last step with data ended at {format_timestamp(view.start_s)}"

    def _load_state(self) -> None:
        database = self._store.database
        if (stored := database.read(_KEY)) is not None:
            try:
                self._planner.import_state(msgpack.unpackb(stored))
            except (ValueError, TypeError, KeyError, msgpack.UnpackException):
                raise database.make_corruption_error("its dry-run account is unreadable") from None
            for name in self._planner.get_accounts().keys() - set(self._store.names):
                self._planner.delete_series(name)

    def _write_state(self) -> None:
        self._store.database.write(_KEY, msgpack.packb(self._planner.export_state()))
