"""Reading the past, and the baselines that are nothing more than that."""

from datetime import UTC, datetime

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from glnode.learning.baselines import forecast_naive, forecast_seasonal_naive
from glnode.learning.windows import find_last_observed, read_windows, shift_back_days
from glnode.series.panel import Panel
from tests.learning.loads import make_panel

NAN = np.nan


@given(steps=st.integers(0, 8), width=st.integers(1, 5), starts=st.lists(st.integers(-9, 12), min_size=1))
def test_a_window_is_the_requested_columns_and_nan_outside(steps, width, starts):
    values = np.arange(2.0 * steps).reshape(2, steps)
    expected = [[steps + c if 0 <= c < steps else NAN for c in range(s, s + width)] for s in starts]
    np.testing.assert_array_equal(read_windows(values, np.array(1), np.array(starts), width), expected)


def test_the_last_observation_is_found_across_a_gap():
    values = np.array([[NAN, 1, NAN, NAN, 4]])
    assert find_last_observed(values, np.zeros(7, int), np.arange(7)).tolist() == [-1, -1, 1, 1, 1, 4, 4]


def test_yesterday_is_23_steps_ago_after_clocks_go_forward():
    start_s = int(datetime(2026, 3, 28, tzinfo=UTC).timestamp())
    panel = Panel(("a",), start_s, 3600, np.zeros((1, 72)), "Europe/Lisbon")
    assert shift_back_days(panel, np.array([36, 60]), 1).tolist() == [13, 36]


def test_seasonal_naive_takes_last_week_then_yesterday_then_the_last_value():
    panel, rows, origins = make_panel(np.arange(300)), np.zeros(3, int), np.array([200, 100, 10])
    assert forecast_seasonal_naive(panel, rows, origins, 2).tolist() == [[32, 33], [76, 77], [9, 9]]
    assert forecast_naive(panel, rows, origins, 2).tolist() == [[199, 199], [99, 99], [9, 9]]
