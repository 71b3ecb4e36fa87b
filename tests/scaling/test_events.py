from datetime import UTC, datetime

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from glnode.learning.distribution import KNOT_LEVELS, Distribution
from glnode.scaling.events import Event, EventCalendar
from glnode.series.panel import Panel

START_S = int(datetime(2026, 5, 11, tzinfo=UTC).timestamp())  # a Monday; Portugal Day is Wednesday 10 June
HOLIDAY_HOUR = 30 * 24


def create_calendar(*events):
    return EventCalendar(TypeAdapter(list[Event]).validate_python(events))


def build_panel(hour_count):
    """Return two hourly series of 100 on working days and 20 on weekends and holidays."""
    days = np.arange(hour_count) // 24
    values = np.where((days % 7 >= 5) | np.isin(days, [24, 30]), 20.0, 100.0)
    return Panel(("shop", "api"), START_S, 3600, np.stack([values, values]))


def adjust_flat_forecast(calendar, panel, horizon):
    forecast = Distribution(np.full((2, horizon), 100.0), np.full((2, horizon, len(KNOT_LEVELS)), 100.0))
    return calendar.adjust_forecast(
        forecast, panel, np.full(2, START_S + 3600 * panel.steps), ["sum", "mean"]
    )


def test_ignored_interval_becomes_gap_in_matching_series_only():
    panel = build_panel(6)
    calendar = create_calendar(
        {"kind": "ignore", "start": START_S + 5400, "end": START_S + 10_800, "series": "s*"}
    )
    assert np.argwhere(np.isnan(calendar.adjust_history(panel).values)).tolist() == [[0, 1], [0, 2]]
    assert not np.isnan(panel.values).any()


def test_planned_factor_in_progress_is_not_counted_twice():
    panel = build_panel(6)
    panel.values[:, 4:] *= 3
    calendar = create_calendar(
        {"kind": "planned", "start": START_S + 4 * 3600, "end": START_S + 8 * 3600, "factor": 3}
    )
    assert (calendar.adjust_history(panel).values == 100).all()
    assert adjust_flat_forecast(calendar, panel, 3).get_quantile(0.99)[0].tolist() == [300, 300, 100]


def test_planned_floor_is_rate_for_both_rules():
    calendar = create_calendar(
        {"kind": "planned", "start": START_S + 7 * 3600, "end": START_S + 8 * 3600, "floor": 500}
    )
    assert adjust_flat_forecast(calendar, build_panel(6), 2).mean.tolist() == [[100, 500 * 3600], [100, 500]]


def test_holiday_is_forecast_like_day_of_rest():
    calendar = create_calendar(*[{"kind": "holidays", "country": "PT"}] * 2)
    forecast = adjust_flat_forecast(calendar, build_panel(HOLIDAY_HOUR - 2), 28).mean[0]
    assert forecast[[0, 1, 26, 27]].tolist() == [100] * 4
    assert forecast[2:26] == pytest.approx(20, rel=0.1)


def test_past_holiday_reads_as_working_day():
    history = create_calendar({"kind": "holidays", "country": "pt"}).adjust_history(
        build_panel(HOLIDAY_HOUR + 48)
    )
    assert history.values[0, HOLIDAY_HOUR:] == pytest.approx(100, rel=0.1)


def test_holiday_without_earlier_days_changes_nothing():
    panel = build_panel(HOLIDAY_HOUR + 5).window(HOLIDAY_HOUR, HOLIDAY_HOUR + 5)
    assert (create_calendar({"kind": "holidays", "country": "PT"}).adjust_history(panel).values == 20).all()


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (
            {"kind": "ignore", "start": "2026-01-02T00:00Z", "end": "2026-01-01T00:00Z"},
            "end 2026-01-01.* not after",
        ),
        ({"kind": "planned", "start": 0, "end": 60}, "needs a factor"),
        ({"kind": "planned", "start": 0, "end": 60, "factor": 0}, "factor"),
        ({"kind": "holidays", "country": "Narnia"}, "'Narnia' has no holiday calendar"),
        ({"kind": "holidays", "country": "XX"}, "'XX' has no holiday calendar"),
        ({"kind": "holidays", "country": "DE", "subdivision": "ZZ"}, "'ZZ' is not one of DE's: .*BY"),
    ],
)
def test_invalid_event_names_value(event, message):
    with pytest.raises(ValidationError, match=message):
        create_calendar(event)
