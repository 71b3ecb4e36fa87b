"""The value of `/v1/scale`."""

import math

import numpy as np
import pytest

from glnode.daemon.scale import ScaleSettings, compute_scale_value, require_current_forecast
from glnode.daemon.steps import Steps
from glnode.daemon.views import Forecast, UnavailableError, View
from glnode.learning.distribution import KNOT_LEVELS, Distribution

STEP, START = 60, 6000


def compute_value(medians, history=(10, 10), now_s=START + 1, rule="sum", quantiles=True, **settings):
    """The forecast's quantile at each level is its median times 1 + 2.5 * (level - 0.5): q90 is double."""
    mean = np.array(medians, float)
    knots = mean[:, None] * np.maximum(1 + 2.5 * (np.array(KNOT_LEVELS) - 0.5), 0)
    distribution = Distribution(mean, knots if quantiles else knots * math.nan)
    steps = Steps(START // STEP - len(history), np.array(history, float))
    forecast = Forecast(steps, rule, "learned", distribution, 1, 1, None)
    view = View("a", rule, STEP, steps, forecast, False, START + 2 * STEP, history[-1], history[-1], math.inf)
    require_current_forecast(view, now_s)
    return compute_scale_value(view, distribution, ScaleSettings(**settings), now_s)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 60),
        ({"quantile": "q50"}, 30),
        ({"quantile": "q99.9"}, 67.425),
        ({"quantile": 0.95}, 63.75),
        ({"lookahead": 0}, 40),
        ({"lookahead": "2m"}, 180),
        ({"per": "second"}, 1),
        ({"per": "second", "rule": "mean"}, 60),
        ({"quantiles": False}, 30),
    ],
)
def test_value_is_the_quantiles_peak_over_the_lookahead(settings, expected):
    assert compute_value([20, 30, 90, 500], **settings) == pytest.approx(expected)


@pytest.mark.parametrize("quantile", ["95", "q100", "q", "nan", "0", "median"])
def test_invalid_quantile_is_named(quantile):
    with pytest.raises(ValueError, match=f'"{quantile}" is not a quantile'):
        ScaleSettings(quantile=quantile)


def test_lookahead_starts_now_and_not_where_late_data_ends():
    assert compute_value([900, 30, 40, 500], now_s=START + STEP + 1) == 80


def test_value_is_at_least_the_present_load_unless_floor_is_off():
    assert compute_value([1, 1]) == 10
    assert compute_value([1, 1], floor=False) == 2


def test_idle_series_is_exactly_zero_until_load_is_forecast():
    assert compute_value([0.1, 0.1], history=[0] * 20) == 0
    assert compute_value([0.1, 0.1], history=[1, 3, 0, 0]) == 0
    assert compute_value([0.1, 2.0], history=[1, 3, 0, 0]) == 4


def test_small_values_are_not_idle():
    assert compute_value([0.02, 0.02], history=[0.02, 0.03, 0]) == 0.04


def test_stale_data_gives_no_value():
    with pytest.raises(UnavailableError, match="stale"):
        compute_value([20, 30, 40], now_s=START + 2 * STEP)
