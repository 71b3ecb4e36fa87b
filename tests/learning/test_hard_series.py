"""Series that break forecasters, from training through to what a node serves."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glnode.learning.error_statistics import METHODS, NO_METHOD
from glnode.learning.monitor import Monitor, run_backtest
from glnode.learning.settings import LearningSettings
from tests.learning.loads import (
    DEFAULT,
    PAPER,
    WEEK,
    compute_office_rate,
    compute_served_forecasts,
    generate_office_load,
    make_panel,
    mark_known_miss,
    train,
    train_office_model,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
STEPS = 3 * WEEK
UNGUARDED = LearningSettings(fallback=False, calibrate=False)


def assert_valid(forecast):
    assert np.isfinite(forecast.mean).all() and np.isfinite(forecast.knots).all()
    assert (forecast.mean >= 0).all() and (forecast.knots >= 0).all()
    assert (np.diff(forecast.knots) >= 0).all()


@pytest.mark.parametrize("step_s", [60, 900, 3600])
@pytest.mark.parametrize("constant", [0, 7, 0.1, 1e20])
def test_a_constant_is_forecast_as_itself_alone_and_beside_a_varying_series(constant, step_s):
    for others in ([], [generate_office_load(STEPS)]):
        batch = compute_served_forecasts(make_panel(np.full(STEPS, constant), *others, step_s=step_s))
        assert (batch.distribution.mean[0] == constant).all() and (
            batch.distribution.knots[0] == constant
        ).all()
        assert (batch.errors[0, 1:] == 0).all()


@pytest.mark.parametrize("spike_at", [100, STEPS - 24, STEPS - 3, STEPS - WEEK + 2])
def test_zeros_with_one_spike_stay_near_zero(spike_at):
    values = np.zeros(STEPS)
    values[spike_at] = 100_000
    forecast = compute_served_forecasts(make_panel(values)).distribution
    assert_valid(forecast)
    assert forecast.get_quantile(0.5).max() < 3000
    assert forecast.get_quantile(0.9).max() <= 100_000


def test_a_spike_in_one_series_does_not_affect_another():
    spiky = np.zeros(STEPS)
    spiky[300] = 100_000
    forecast = compute_served_forecasts(make_panel(generate_office_load(STEPS), spiky)).distribution.mean[0]
    np.testing.assert_allclose(forecast, compute_office_rate(STEPS + 12)[STEPS:], rtol=0.2, atol=15)


@pytest.mark.parametrize(("level", "swing"), [(1e8, 1e7), (1e8, 100), (1e20, 1e19), (1e-6, 5e-7)])
def test_a_wave_is_followed_at_its_own_scale(level, swing):
    wave = level + swing * np.sin(2 * np.pi * np.arange(STEPS + 12) / 24)
    noisy = wave + np.random.default_rng(0).normal(0, swing / 50, len(wave))
    forecast = compute_served_forecasts(make_panel(noisy[:STEPS]), UNGUARDED).distribution[0]
    assert_valid(forecast)
    assert np.abs(np.array(list(forecast.get_columns().values())) - wave[STEPS:]).max() < 0.15 * swing


@pytest.mark.parametrize("learning", [DEFAULT, PAPER], ids=["default", "paper"])
def test_short_series_get_a_labelled_fallback_beside_a_healthy_one(learning):
    values = np.full((4, STEPS), np.nan)
    values[0], values[2, -1:], values[3, -3:] = generate_office_load(STEPS), [40], [50, 60, 55]
    batch = compute_served_forecasts(make_panel(*values), learning)
    assert batch.method[1] == NO_METHOD
    assert np.isnan(batch.distribution.mean[1]).all()
    assert [METHODS[method] for method in batch.method[[0, 2, 3]]] == ["learned", "naive", "naive"]
    assert batch.distribution.mean[2:, 0].tolist() == [40, 55]


def test_a_ramp_to_zero_gives_no_negative_value():
    forecast = compute_served_forecasts(make_panel(np.linspace(500, 0, STEPS))).distribution
    assert_valid(forecast)


@mark_known_miss("the model takes the last steps for an outage, and forecasts a recovery to 110")
def test_a_ramp_to_zero_stays_near_zero():
    forecast = compute_served_forecasts(make_panel(np.linspace(500, 0, STEPS))).distribution
    assert forecast.get_quantile(0.5).max() < 20


@pytest.mark.parametrize("gap_end", [STEPS - 1, STEPS - 10, STEPS - WEEK + 20])
def test_thirty_absent_steps_are_not_zeros_and_shift_nothing(gap_end):
    values = generate_office_load(STEPS)
    values[gap_end - 30 : gap_end] = np.nan
    batch = compute_served_forecasts(make_panel(values))
    assert METHODS[batch.method[0]] == "learned"
    np.testing.assert_allclose(
        batch.distribution.mean[0], compute_office_rate(STEPS + 12)[STEPS:], rtol=0.25, atol=25
    )


def test_a_backtest_forecasts_through_a_gap_of_any_length():
    values = generate_office_load(12 * WEEK)
    values[WEEK + 50 : -5] = np.nan
    forecaster, model = train_office_model()
    assert_valid(run_backtest(forecaster, DEFAULT, model.weights, make_panel(values), WEEK))


@settings(max_examples=40)
@given(
    pattern=st.lists(st.sampled_from([0, 0, 1, 3, 1e-30, 1e5, 1e20, np.nan]), min_size=1, max_size=40),
    repeats=st.integers(1, 12),
    step_s=st.sampled_from([1, 60, 420, 900, 3600, 86_400]),
)
def test_any_series_gives_finite_weights_and_a_valid_forecast_within_its_scale(pattern, repeats, step_s):
    panel = make_panel([1, *np.repeat(pattern, repeats), *pattern], step_s=step_s)
    forecaster, model = train(panel, updates=2, start=train_office_model()[1])
    assert np.abs(model.weights).max() < 100
    forecast = Monitor(forecaster, DEFAULT).refresh(model, panel).distribution
    assert_valid(forecast)
    assert forecast.get_quantile(0.9).max() <= 30 * np.nanmax(panel.values)
