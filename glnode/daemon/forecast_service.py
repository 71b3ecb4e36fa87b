"""The forecasts that a node serves, kept current with its history, its model and its events."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from glnode.daemon.panels import build_training_panel
from glnode.daemon.points import format_duration
from glnode.daemon.predictor import ForecastContext, Predictor, RefreshMode
from glnode.daemon.series_store import SeriesStore
from glnode.daemon.snapshot import Snapshot, ViewListener
from glnode.daemon.views import View
from glnode.learning.distribution import Distribution, Indices
from glnode.profiles import Settings
from glnode.protocol.learner import Model
from glnode.scaling.events import EventCalendar
from glnode.series.observations import quote_text
from glnode.series.panel import Panel

log = logging.getLogger(__name__)

_JOB_SERIES = 700  # refreshed in one job, so that writes and reads run between jobs
_JOB_STEPS = 12_000  # forecast steps in one batch of `iter_distributions`
_MAX_CACHED_HORIZON = 200
_SMALL_SITE_SERIES = 200  # so few series are refreshed without a noticeable delay
_PAUSE_FACTOR = 5  # background refreshes take at most a sixth of a core
_MIN_PAUSE_S, _MAX_PAUSE_S = 0.25, 10
_OUTDATED_AGE_FACTOR = 2


class ForecastService:
    """Call it on the event loop. Forecasts are computed on the store's thread."""

    def __init__(self, settings: Settings, store: SeriesStore, calendar: EventCalendar) -> None:
        self._store, self._clock, self._problems = store, store.clock, store.problems
        self._timezone = settings.data.timezone
        self._predictor = Predictor(settings.learning, store.step_s, self._timezone)
        forecaster = self._predictor.forecaster
        self.horizon, self.max_horizon = forecaster.horizon, forecaster.max_horizon
        self._context = ForecastContext(Model(forecaster.initial_weights()), calendar)
        self._applied_model = self._context.model  # that of the last refresh of every series
        self._trained_on: tuple[int, EventCalendar] = (0, calendar)
        self._snapshot = Snapshot(store, self._predictor)
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        self.get_valid_view = self._snapshot.get_valid_view
        store.add_listener(self)

    def add_listener(self, listener: ViewListener) -> None:
        self._snapshot.listeners.append(listener)

    def on_series_written(self, names: Iterable[str]) -> None:
        self._snapshot.invalidate_views(names)
        self._loop.call_soon_threadsafe(self._changed.set)

    def on_series_removed(self, name: str) -> None:
        self._snapshot.delete_view(name)
        self._loop.call_soon_threadsafe(self._changed.set)

    async def get_view(self, name: str) -> View | None:
        """Return the series `name` with every acknowledged write applied, or None if there is none."""
        if view := self.get_valid_view(name, self._clock.now()):
            return view
        if name in self._store.names:
            await self._refresh_views([name])
        return self._snapshot.latest.get(name)

    async def get_views(self, allow_outdated: bool = False) -> list[View]:
        """Return every series, by name. `allow_outdated` does not wait for a large site's refresh."""
        names, latest = self._snapshot.list_outdated(self._clock.now()), self._snapshot.latest
        if allow_outdated and len(names) > _SMALL_SITE_SERIES:
            now_s = self._clock.now()
            names = [
                name
                for name in names
                if not ((view := latest.get(name)) and view.forecast and now_s < view.stale_at_s)
            ]
        await self._refresh_views(names)
        views = latest.copy()
        return [views[name] for name in sorted(views)]

    async def iter_distributions(
        self, views: Sequence[View], horizon: int
    ) -> AsyncIterator[list[tuple[View, Distribution]]]:
        """Yield, in batches of bounded size, `horizon` steps for each of `views` that has a forecast."""
        batch_size = max(_JOB_STEPS // horizon, 1)
        for first in range(0, len(views), batch_size):
            batch = views[first : first + batch_size]
            cached = [(view, view.forecast.get_cached(horizon)) for view in batch if view.forecast]
            missing = [view for view, distribution in cached if distribution is None]
            computed = await self._store.run_job(self._extend_forecasts, missing, horizon) if missing else {}
            if cached:
                yield [(view, distribution or computed[view.name]) for view, distribution in cached]

    async def forecast_past(self, view: View, offsets: Indices, horizon: int) -> Distribution:
        """Return the current model's forecasts from `offsets`, which index the steps of `view`."""
        return await self._store.run_job(
            self._predictor.forecast_past,
            *(view.name, (view.steps, view.rule), self._context, offsets, min(horizon, self.max_horizon)),
        )

    def get_mean_errors(self) -> tuple[float | None, float | None]:
        """Return the served and the naive one-step error, averaged over the scored series."""
        forecasts = (view.forecast for view in list(self._snapshot.latest.values()))
        scored = [forecast for forecast in forecasts if forecast and math.isfinite(forecast.error)]
        if not scored:
            return None, None
        return fmean(item.error for item in scored), fmean(item.naive_error for item in scored)

    def set_model(self, model: Model) -> None:
        """Forecast with `model` from now on."""
        self._assert_thread()
        current = self._context.model
        if model.weights is not current.weights or bool(model.age) != bool(current.age):
            self._context = replace(self._context, model=model)
            self._changed.set()

    async def set_calendar(self, calendar: EventCalendar, names: list[str]) -> None:
        """Apply `calendar` from now on. At return the forecasts of `names` reflect it."""
        self._context = replace(self._context, calendar=calendar)
        await self._refresh_views(names, RefreshMode.RESET)
        self._changed.set()

    async def refresh_all(self, mode: RefreshMode = RefreshMode.ALL) -> None:
        self._applied_model = self._context.model
        await self._refresh_views(list(self._store.names), mode)

    async def run_refresh_loop(self, set_training_history: Callable[[Panel], Awaitable[None]]) -> None:
        """Follow writes, closing steps and the model, and pass changed history to the learner."""
        while True:
            self._changed.clear()
            started_s = time.monotonic()
            try:
                if self._needs_full_refresh():
                    await self.refresh_all()
                await self._refresh_views(self._snapshot.list_outdated(self._clock.now()))
                if self._trained_on != (inputs := self._get_training_inputs()):
                    self._trained_on = inputs
                    await set_training_history(await self._store.run_job(self._build_training_panel))
                    self._check_step()
                self._problems.clear("forecast")
            except Exception as error:  # the node continues to accept writes and to serve its last views
                log.debug("A refresh failed.", exc_info=error)
                self._problems.report("forecast", f"Forecasts could not be refreshed: {error!r}")
            pause_s = _PAUSE_FACTOR * (time.monotonic() - started_s)
            await asyncio.sleep(min(max(pause_s, _MIN_PAUSE_S), _MAX_PAUSE_S))
            if self._trained_on == self._get_training_inputs():
                await self._wait_for_change()

    def _assert_thread(self) -> None:
        assert asyncio.get_running_loop() is self._loop, "not on the event loop's thread"

    def _needs_full_refresh(self) -> bool:
        """On a large site a minor update reaches each series with its next step, at no extra cost."""
        model, applied = self._context.model, self._applied_model
        is_major = not applied.age <= model.age <= _OUTDATED_AGE_FACTOR * applied.age
        return model is not applied and (is_major or len(self._store.names) <= _SMALL_SITE_SERIES)

    async def _refresh_views(self, names: list[str], mode: RefreshMode = RefreshMode.CHANGED) -> None:
        def refresh_batch(batch: list[str]) -> None:
            self._snapshot.refresh_views(batch, self._context, mode, self._clock.now())

        self._assert_thread()
        for first in range(0, len(names), _JOB_SERIES):
            await self._store.run_job(refresh_batch, names[first : first + _JOB_SERIES])

    def _extend_forecasts(self, views: list[View], horizon: int) -> dict[str, Distribution]:
        histories = {view.name: (view.steps, view.rule) for view in views}
        distributions = self._predictor.forecast_horizon(histories, self._context, horizon)
        for view in views:
            if view.forecast and horizon <= _MAX_CACHED_HORIZON:
                view.forecast.extended = distributions[view.name]
        return distributions

    async def _wait_for_change(self) -> None:
        views = list(self._snapshot.latest.values())
        expiry_s = min((view.valid_until_s for view in views), default=math.inf)
        while not self._changed.is_set() and self._clock.now() < expiry_s:
            timeout_s = max(self._clock.get_wall_seconds_until(expiry_s), 0.001)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), timeout_s)

    def _get_training_inputs(self) -> tuple[int, EventCalendar]:
        return self._predictor.revision, self._context.calendar

    def _build_training_panel(self) -> Panel:
        series = {name: view.steps for name, view in self._snapshot.latest.items() if view.forecast}
        calendar, store = self._context.calendar, self._store
        adjust = calendar.adjust_history if calendar.events else None
        return build_training_panel(series, store.window_steps, store.step_s, self._timezone, adjust)

    def _check_step(self) -> None:
        """Report a "step" problem if the sampling interval exceeds the step."""
        views = [view for view in list(self._snapshot.latest.values()) if view.forecast][:8]
        interval_steps = min((view.steps.get_spacing() for view in views), default=1)
        if interval_steps == 1:
            self._problems.clear("step")
            return
        interval = format_duration(interval_steps * self._store.step_s)
        self._problems.report(
            "step",
            f"{quote_text(views[0].name)} has a point every {interval}, "
            f"but the step is {format_duration(self._store.step_s)}. "
            f"Restart with --step {interval}; the history is kept.",
        )
