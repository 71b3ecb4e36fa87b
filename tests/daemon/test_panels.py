"""Aligning series on common grids."""

from datetime import UTC, datetime

import numpy as np

from glnode.daemon.panels import build_training_panel, iter_panels
from glnode.daemon.steps import Steps
from glnode.scaling.events import EventCalendar, IgnoreEvent

HOUR_S = 3600


def test_series_years_apart_are_forecast_at_their_own_times_in_small_panels():
    series = {"old": Steps(10**6, np.ones(500)), "live": Steps(9 * 10**6, np.ones(300))}
    panels = [(panel.names, panel.start_s, panel.steps) for panel in iter_panels(series, 60, "UTC")]
    assert panels == [(("old",), 60 * 10**6, 500), (("live",), 540 * 10**6, 300)]


def test_single_live_point_does_not_exclude_old_history_from_training():
    series = {"old": Steps(1000, np.ones(2000)), "probe": Steps(2990 + 168 * 300, np.array([5.0]))}
    panel = build_training_panel(series, 2688, HOUR_S, "UTC")
    assert (panel.start_s, panel.steps) == (1000 * HOUR_S, 2000)
    assert np.flatnonzero(panel.values[1] == 5).tolist() == [1990]


def test_ended_series_do_not_truncate_live_ones():
    series = {f"ended{n}": Steps(0, np.ones(950)) for n in range(3)} | {"live": Steps(0, np.ones(1000))}
    assert build_training_panel(series, 2688, HOUR_S, "UTC").steps == 1000


def test_events_apply_at_true_times_before_a_series_is_shifted():
    start, end = (datetime.fromtimestamp(step * HOUR_S, UTC) for step in (10, 12))
    calendar = EventCalendar([IgnoreEvent(start=start, end=end)])
    series = {"ended": Steps(0, np.ones(100)), "live": Steps(1460, np.ones(2000))}
    panel = build_training_panel(series, 2688, HOUR_S, "UTC", calendar.adjust_history)
    shifted_steps = panel.start_s // HOUR_S + np.flatnonzero(panel.values[0] == 1)
    assert (shifted_steps % 168).tolist() == [step for step in range(100) if step not in (10, 11)]
    assert (panel.values[1] == 1).all()
