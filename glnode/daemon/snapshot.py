"""The current view of every series."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from glnode.daemon.predictor import ForecastContext, Predictor, RefreshMode
from glnode.daemon.series_store import SeriesState, SeriesStore
from glnode.daemon.steps import Steps
from glnode.daemon.views import Forecast, View


class ViewListener(Protocol):
    """Called on the store's thread, before the views are published."""

    def on_views_built(
        self,
        views: Mapping[str, View],
        states: Mapping[str, SeriesState],
        context: ForecastContext,
        mode: RefreshMode,
    ) -> None: ...


class Snapshot:
    """Any thread may read the views. Only the store's thread changes them."""

    def __init__(self, store: SeriesStore, predictor: Predictor) -> None:
        self.latest: dict[str, View] = {}
        self.listeners: list[ViewListener] = []
        self._unmodified: dict[str, View] = {}  # those of `latest` whose series has had no write since
        self._store, self._predictor = store, predictor

    def get_valid_view(self, name: str, now_s: float) -> View | None:
        view = self._unmodified.get(name)
        return view if view and now_s < view.valid_until_s else None

    def list_outdated(self, now_s: float) -> list[str]:
        return [name for name in list(self._store.names) if not self.get_valid_view(name, now_s)]

    def invalidate_views(self, names: Iterable[str]) -> None:
        for name in names:
            self._unmodified.pop(name, None)

    def delete_view(self, name: str) -> None:
        self.invalidate_views([name])
        self.latest.pop(name, None)
        self._predictor.delete_series(name)

    def refresh_views(
        self, names: Sequence[str], context: ForecastContext, mode: RefreshMode, now_s: float
    ) -> None:
        self._store.assert_thread()
        stored, open_step = self._store.names, int(now_s // self._store.step_s)
        states = {
            name: self._store.read_series(name)
            for name in names
            if name in stored and not (mode is RefreshMode.CHANGED and self.get_valid_view(name, now_s))
        }
        histories = {
            name: (state.steps.slice_range(0, open_step), state.rule) for name, state in states.items()
        }
        forecasts = self._predictor.refresh_forecasts(histories, context, mode)
        views = {
            name: self._build_view(name, state, histories[name][0], forecasts.get(name), now_s)
            for name, state in states.items()
        }
        for listener in self.listeners:
            listener.on_views_built(views, states, context, mode)
        self.latest.update(views)
        self._unmodified.update(views)

    def _build_view(
        self, name: str, state: SeriesState, closed: Steps, forecast: Forecast | None, now_s: float
    ) -> View:
        step_s = self._store.step_s
        open_step, stale_at_s = int(now_s // step_s), closed.stop * step_s + self._store.stale_after_s
        stale = now_s >= stale_at_s
        last_value = state.get_value(closed.stop - 1) if len(closed.values) else math.nan
        loads = [0.0, last_value, state.get_value(open_step)]  # `max` skips NaN after the first item
        if closed.stop <= state.newest_step <= open_step:
            loads.append(state.newest_value)
        closes_s = (open_step + 1) * step_s if state.newest_step >= open_step else math.inf
        return View(
            name=name,
            rule=state.rule,
            step_s=step_s,
            steps=closed,
            forecast=forecast,
            stale=stale,
            stale_at_s=stale_at_s,
            last_value=last_value,
            present=max(loads),
            valid_until_s=closes_s if stale else min(closes_s, stale_at_s),
        )
