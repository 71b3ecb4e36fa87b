"""What the user knows and history does not show: intervals to ignore, public holidays and planned load.

A factor, whether planned or estimated for a holiday, is divided out of the history and multiplied into the
forecast. The model therefore sees ordinary load, and an event in progress is not counted twice.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import AwareDatetime, Field, model_validator

from glnode.common.settings import Section
from glnode.learning.distribution import Distribution, Floats, Indices
from glnode.scaling.settings import matches_pattern
from glnode.series.panel import Panel
from glnode.series.settings import Rule

_REFERENCE_DAYS = 21  # the days before a holiday from which its factor is estimated
_MAX_HOLIDAY_FACTOR = 10


class _Event(Section):
    series: str = Field("*", min_length=1, max_length=512)
    """The series name, or a pattern such as `shop-*`."""
    note: str = Field("", max_length=200)
    """Free text for the operator."""


class _IntervalEvent(_Event):
    start: AwareDatetime
    end: AwareDatetime

    @model_validator(mode="after")
    def _validate_interval(self) -> Self:
        if self.end <= self.start:
            raise ValueError(f"end {self.end.isoformat()} is not after start {self.start.isoformat()}")
        return self

    def select_steps(self, times_s: Indices, step_s: int) -> Any:
        """Return a mask of the steps, given by their start times, that overlap the interval."""
        return (times_s + step_s > self.start.timestamp()) & (times_s < self.end.timestamp())


class IgnoreEvent(_IntervalEvent):
    """An outage or a load test. The history stays stored, but forecasts and training treat it as a gap."""

    kind: Literal["ignore"] = "ignore"


class PlannedEvent(_IntervalEvent):
    """Load that is known in advance, such as a sale."""

    kind: Literal["planned"] = "planned"
    factor: float | None = Field(None, ge=0.001, le=1000)
    """Multiplies the forecast."""
    floor: float | None = Field(None, gt=0, le=1e12)
    """The minimum forecast, in requests a second."""

    @model_validator(mode="after")
    def _validate_effect(self) -> Self:
        if self.factor is None and self.floor is None:
            raise ValueError("a planned event needs a factor, a floor or both")
        return self


class HolidaysEvent(_Event):
    """A country's public holidays, which are forecast like the series' recent days of rest."""

    kind: Literal["holidays"] = "holidays"
    country: str = Field(min_length=2, max_length=64)
    """An ISO 3166-1 code, such as `PT`."""
    subdivision: str | None = Field(None, max_length=64)
    """An ISO 3166-2 subdivision code without the country, such as `BY` for Bavaria."""

    @model_validator(mode="after")
    def _validate_country(self) -> Self:
        _load_holidays(self.country, self.subdivision)
        return self


Event = Annotated[IgnoreEvent | PlannedEvent | HolidaysEvent, Field(discriminator="kind")]


@lru_cache(maxsize=64)
def _load_holidays(country: str, subdivision: str | None) -> Any:
    import holidays  # 10 MB that a node without this event does not need

    try:
        if country.isalpha() and len(country) <= 3:
            return holidays.country_holidays(country.upper(), subdiv=subdivision)
    except NotImplementedError as error:
        if "subdivision" in str(error):
            codes = ", ".join(holidays.country_holidays(country.upper()).subdivisions) or "none"
            raise ValueError(f"subdivision {subdivision!r} is not one of {country}'s: {codes}") from None
    raise ValueError(f"country {country!r} has no holiday calendar; use an ISO code such as PT, DE or US")


class EventCalendar:
    """Applies a fixed set of events. Pass both methods the same unadjusted panel."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.events = tuple(events)

    def adjust_history(self, panel: Panel) -> Panel:
        """Return the panel to forecast and train from; `panel` itself if no event changes it."""
        panel = self._mask_ignored(panel)
        if not panel.steps:
            return panel
        values, times_s = panel.values, panel.times_s
        for rows, factors in self._iter_factors(panel, times_s[None]):
            values = values.copy() if values is panel.values else values
            values[rows] /= factors
        return panel if values is panel.values else replace(panel, values=values)

    def adjust_forecast(
        self, forecast: Distribution, panel: Panel, start_s: Indices, rules: Sequence[Rule]
    ) -> Distribution:
        """Return `forecast`, (series, ..., horizon), with holidays and planned load applied.

        `start_s` is the time of each forecast's first step, with the shape of `forecast` less its last axis.
        """
        if not self.events or not forecast.mean.size:
            return forecast
        times_s = start_s[..., None] + panel.step_s * np.arange(forecast.mean.shape[-1])
        mean, knots = forecast.mean.copy(), forecast.knots.copy()
        for rows, factors in self._iter_factors(self._mask_ignored(panel), times_s):
            mean[rows] *= factors
            knots[rows] *= factors[..., None]
        for event in self.events:
            if isinstance(event, PlannedEvent) and event.floor:
                is_planned = event.select_steps(times_s, panel.step_s)
                for row in _select_rows(event, panel) if is_planned.any() else ():
                    floors = is_planned[row] * event.floor * (panel.step_s if rules[row] == "sum" else 1)
                    mean[row], knots[row] = (
                        np.maximum(mean[row], floors),
                        np.maximum(knots[row], floors[..., None]),
                    )
        return Distribution(mean, knots)

    def _mask_ignored(self, panel: Panel) -> Panel:
        values = panel.values
        for event in self.events:
            if isinstance(event, IgnoreEvent):
                columns = np.flatnonzero(event.select_steps(panel.times_s, panel.step_s))
                if len(columns) and (rows := _select_rows(event, panel)):
                    values = values.copy() if values is panel.values else values
                    values[rows, columns[0] : columns[-1] + 1] = np.nan
        return panel if values is panel.values else replace(panel, values=values)

    def _iter_factors(self, panel: Panel, times_s: Indices) -> Iterator[tuple[list[int], Floats]]:
        """Yield rows of `panel` and their factors at `times_s`, whose first axis is the series or 1."""
        times_s = np.broadcast_to(times_s, (len(panel.names), *times_s.shape[1:]))
        first_s, last_s = int(times_s.min(initial=2**62)), int(times_s.max(initial=0))
        adjusted_rows: dict[date, set[int]] = {}  # a day that two calendars share is adjusted once
        for event in self.events:
            if isinstance(event, PlannedEvent) and event.factor:
                overlaps = event.start.timestamp() < last_s + panel.step_s and event.end.timestamp() > first_s
                if overlaps and (rows := _select_rows(event, panel)):
                    yield rows, np.where(event.select_steps(times_s[rows], panel.step_s), event.factor, 1.0)
            elif isinstance(event, HolidaysEvent) and (matching_rows := _select_rows(event, panel)):
                calendar, zone = _load_holidays(event.country, event.subdivision), ZoneInfo(panel.timezone)
                first_day, last_day = (
                    datetime.fromtimestamp(s, UTC).astimezone(zone).date() for s in (first_s, last_s)
                )
                for day in calendar[first_day : last_day + timedelta(1)]:
                    adjusted = adjusted_rows.setdefault(day, set())
                    rows = [row for row in matching_rows if row not in adjusted]
                    if rows and day.weekday() not in calendar.weekend:
                        adjusted.update(rows)
                        yield rows, _compute_holiday_factors(panel, rows, times_s[rows], day, calendar)


def _select_rows(event: _Event, panel: Panel) -> list[int]:
    return [row for row, name in enumerate(panel.names) if matches_pattern(name, event.series)]


def _get_midnight_s(day: date, timezone: str) -> int:
    return int(datetime.combine(day, time(), ZoneInfo(timezone)).timestamp())


def _compute_holiday_factors(
    panel: Panel, rows: list[int], times_s: Indices, day: date, calendar: Any
) -> Floats:
    """Return, inside `day`, the ratio of recent days of rest to recent working days at that hour; else 1.

    Only days that ended two days earlier are read, so every forecast that reaches `day` could know them.
    """
    earlier_days = [day - timedelta(count) for count in range(3, _REFERENCE_DAYS + 3)]
    rest_days = [
        other for other in earlier_days if other in calendar or other.weekday() == max(calendar.weekend)
    ]
    working_days = [other for other in earlier_days if calendar.is_working_day(other)]
    rest, working = (_compute_hourly_profile(panel, rows, days) for days in (rest_days, working_days))
    # The offset keeps the ratio near 1 in hours that are almost idle on both kinds of day.
    offset = 0.02 * np.fmax.reduce(working, 1, keepdims=True) + 1e-12
    ratios = np.nan_to_num((rest + offset) / (working + offset), nan=1)
    ratios = np.clip(ratios, 1 / _MAX_HOLIDAY_FACTOR, _MAX_HOLIDAY_FACTOR)
    start_s, end_s = (_get_midnight_s(other, panel.timezone) for other in (day, day + timedelta(1)))
    factors = np.ones(times_s.shape)
    for row_factors, row_times_s, row_ratios in zip(factors, times_s, ratios, strict=True):
        is_inside = (row_times_s >= start_s) & (row_times_s < end_s)
        hours = (row_times_s[is_inside] - start_s + panel.step_s / 2) / 3600
        row_factors[is_inside] = np.interp(hours, np.arange(24) + 0.5, row_ratios)
    return factors


def _compute_hourly_profile(panel: Panel, rows: list[int], days: list[date]) -> Floats:
    """Return the mean value in each hour of `days`, (rows, 24), or NaN where there is none."""
    sample_count = max(3600 // panel.step_s, 1)
    offsets_s = (np.arange(24 * sample_count) + 0.5) * 3600 / sample_count
    midnights_s = np.array([_get_midnight_s(day, panel.timezone) for day in days])
    columns = ((midnights_s[:, None] + offsets_s - panel.start_s) // panel.step_s).astype(np.int64)
    is_inside = (columns >= 0) & (columns < panel.steps)
    values = np.full((len(rows), *columns.shape), np.nan)
    values[:, is_inside] = panel.values[np.array(rows)[:, None], columns[is_inside]]
    values = values.reshape(len(rows), len(days), 24, sample_count)
    counts = (~np.isnan(values)).sum((1, 3))
    return np.nansum(values, (1, 3)) / np.where(counts, counts, np.nan)
