"""What the default model forecasts with no training, on loads whose true distribution is known."""

import numpy as np
import pytest

from glnode.learning.factory import make_forecaster
from glnode.learning.monitor import Monitor, run_backtest
from glnode.protocol.learner import Model
from tests.learning.loads import (
    DEFAULT,
    WEEK,
    compute_office_rate,
    generate_office_load,
    make_panel,
    mark_known_miss,
    predict_from,
    train,
)


def predict_next_steps(values, first, step_s=3600):
    """Return the one-step forecasts from column `first` on, and their outcomes."""
    return predict_from(make_panel(values, step_s=step_s), range(first, len(values)), 1)[:, 0], values[first:]


def generate_daily_wave(step_count, day_steps, seed=0):
    rate = 500 + 250 * np.sin(2 * np.pi * np.arange(step_count) / day_steps)
    return rate, np.random.default_rng(seed).normal(rate, 20)


def test_error_is_close_to_the_noise():
    forecasts, values = predict_next_steps(generate_office_load(8 * WEEK), 5 * WEEK)
    assert np.mean((forecasts.mean - values) ** 2) < 1.35 * values.mean()  # the variance of Poisson counts


@pytest.mark.parametrize(
    ("level", "lowest", "highest"),
    [
        (0.1, 0.87, 0.93),
        (0.9, 0.07, 0.13),
        pytest.param(0.99, 0.003, 0.02, marks=mark_known_miss("q99 is exceeded in 2.9% of these steps")),
    ],
)
def test_served_quantiles_are_exceeded_as_often_as_their_level_states(level, lowest, highest):
    panel = make_panel(generate_daily_wave(4500, 96)[1], step_s=900)
    forecaster, model = train(panel.window(0, 2000), updates=60)
    forecasts = run_backtest(forecaster, DEFAULT, model.weights, panel, 2000)[0, :, 0]
    assert lowest < np.mean(panel.values[0, 2000:] > forecasts.get_quantile(level)) < highest


def test_forecasts_scale_with_the_series():
    small, large = (
        predict_next_steps(factor * generate_office_load(400), 380)[0] for factor in (0.7, 0.7 * 4096)
    )
    np.testing.assert_allclose(large.knots, 4096 * small.knots, rtol=1e-4)


@pytest.mark.parametrize("period", [7, 15, 90])
def test_timer_is_found_in_one_minute_steps(period):
    timer = 40.0 * (np.arange(1500) % period == 0)
    forecasts, values = predict_next_steps(timer + np.random.default_rng(0).poisson(5, 1500), 1200, step_s=60)
    assert np.mean((forecasts.mean - values) ** 2) < 10 < timer.var()


@pytest.mark.parametrize("step_s", [60, 900, 3600])
@pytest.mark.parametrize(("period_hours", "day_count"), [(6, 3), (24, 28), (48, 28), (168, 84)])
def test_job_is_anticipated_after_an_idle_period(step_s, period_hours, day_count):
    period, step_count = period_hours * 3600 // step_s, day_count * 86_400 // step_s
    values = np.random.default_rng(0).normal(1000, 50, step_count) * (np.arange(step_count) % period == 1)
    forecaster = make_forecaster(DEFAULT, step_s, 0)
    batch = Monitor(forecaster, DEFAULT).refresh(
        Model(forecaster.initial_weights()), make_panel(values, step_s=step_s)
    )
    high = batch.distribution[0].get_quantile(0.9)
    assert 700 < high[1] < 2000
    assert high[[0, 2, 3]].max() < 20


@pytest.mark.parametrize(
    "step_s",
    [900, pytest.param(60, marks=mark_known_miss("the median is 17% of the job, though q90 covers it"))],
)
def test_median_covers_a_weekly_job(step_s):
    period = 7 * 86_400 // step_s
    values = np.random.default_rng(0).normal(1000, 50, 12 * period) * (np.arange(12 * period) % period == 1)
    assert 800 < predict_from(make_panel(values, step_s=step_s), [len(values)]).get_quantile(0.5)[0, 1] < 1200


def test_random_bursts_have_their_true_mean_and_upper_quantile():
    rng = np.random.default_rng(0)
    values = rng.normal(1000, 100, 3000) * (rng.random(3000) < 0.2)
    forecasts, _ = predict_next_steps(values, 2600, step_s=900)
    assert forecasts.mean.mean() == pytest.approx(200, rel=0.2)
    assert forecasts.get_quantile(0.9).mean() == pytest.approx(1000, rel=0.15)
    assert np.median(forecasts.get_quantile(0.5)) < 1


@pytest.mark.parametrize("rate", [0.02, 0.3])
def test_mostly_idle_function_has_its_true_mean(rate):
    forecasts, _ = predict_next_steps(np.random.default_rng(0).poisson(rate, 3000), 2000, step_s=300)
    assert (forecasts.get_quantile(0.1) == 0).mean() > 0.97
    assert forecasts.mean.mean() == pytest.approx(rate, rel=0.3)


@mark_known_miss("the error is 1.23 times its usual value")
def test_error_recovers_a_day_after_the_load_doubles():
    change = 5 * WEEK + 34
    rate = compute_office_rate(change + 5 * 24)
    noise = np.random.default_rng(0).normal(1, 0.08, len(rate))
    errors = []
    for factor in (1, 2):
        load = rate * noise * np.where(np.arange(len(rate)) < change, 1, factor)
        forecasts, values = predict_next_steps(load, change + 24)
        errors.append(np.abs(forecasts.mean - values).sum() / values.sum())
    assert errors[1] < 1.2 * errors[0]


def test_error_has_no_jump_where_the_history_reaches_one_day():
    rate, values = generate_daily_wave(3 * 288, 288)
    errors = []
    for history_steps in range(280, 330):
        origins = range(400, 688, 36)
        means = [
            predict_from(make_panel(values[o - history_steps : o], step_s=300), [history_steps]).mean[0]
            for o in origins
        ]
        errors.append(np.abs(np.array(means) - [rate[o : o + 12] for o in origins]).mean())
    assert max(np.divide(errors[1:], errors[:-1])) < 1.2
    assert max(errors) < 1.3 * errors[0]


@pytest.mark.parametrize(
    "factor",
    [0, pytest.param(20, marks=mark_known_miss("q90 rises by more than 8%"))],
    ids=["outage", "spike"],
)
def test_incident_yesterday_barely_moves_the_quantiles(factor):
    values = generate_daily_wave(21 * 96, 96)[1]
    disturbed = values.copy()
    disturbed[-94:-88] *= factor
    expected, actual = (
        predict_from(make_panel(each, step_s=900), [len(each)]) for each in (values, disturbed)
    )
    for level in (0.1, 0.5, 0.9):
        np.testing.assert_allclose(actual.get_quantile(level), expected.get_quantile(level), rtol=0.08)


@pytest.mark.parametrize("step_s", [60, 900, 3600])
def test_forecast_follows_the_daily_shape_for_48_hours(step_s):
    day_steps = 86_400 // step_s
    rate, values = generate_daily_wave(16 * day_steps, day_steps)
    panel = make_panel(values[: 14 * day_steps], step_s=step_s)
    assert make_forecaster(DEFAULT, step_s, 0).max_horizon >= 2 * day_steps
    long, short = (predict_from(panel, [panel.steps], horizon) for horizon in (2 * day_steps, 5))
    assert np.abs(long.mean[0] / rate[panel.steps :] - 1).mean() < 0.04
    np.testing.assert_allclose(long[:, :5].knots, short.knots, rtol=1e-4)


def test_daily_shape_follows_local_time_across_a_clock_change():
    """Lisbon's clocks go forward on 29 March 2026, which is day 83."""
    hours = np.arange(85 * 24)
    local_hours = hours + (hours >= 83 * 24 + 1)
    values = np.random.default_rng(0).poisson(100 + 900 * (local_hours % 24 == 9))
    origin = 83 * 24 + 3
    local, utc = (
        predict_from(make_panel(values, timezone=zone), [origin]) for zone in ("Europe/Lisbon", "UTC")
    )
    peak = values[origin:][:12].argmax()
    assert local.mean[0, peak] > 600 > 200 > utc.mean[0, peak]
