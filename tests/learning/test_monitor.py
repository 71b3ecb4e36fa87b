"""Self-scoring, calibration and the choice of method."""

import numpy as np
import pytest

from glnode.learning.distribution import KNOT_LOGITS, Distribution
from glnode.learning.error_statistics import METHODS
from glnode.learning.monitor import Monitor, run_backtest
from glnode.learning.settings import LearningSettings
from glnode.protocol.learner import Model
from tests.learning.loads import DEFAULT, MONDAY_S, WEEK, generate_office_load, make_panel, train_office_model

SOME_MODEL = Model(np.zeros(1, np.float32), age=100)


class ConstantForecaster:
    horizon, has_quantiles, is_pretrained = 12, True, False

    def __init__(self, median, half_width):
        self.knots = median + half_width * KNOT_LOGITS / np.log(9)

    def predict_distribution(self, weights, panel, rows, origins, horizon):
        knots = np.tile(self.knots, (len(rows), horizon, 1))
        return Distribution(knots[..., KNOT_LOGITS == 0][..., 0], knots)


def generate_noise(steps):
    return np.random.default_rng(0).normal(100, 10, steps)


def get_method(batch):
    return METHODS[batch.method[0]]


def test_a_live_node_serves_what_the_backtest_says():
    forecaster, model = train_office_model()
    values = np.array([generate_office_load(440, 1), generate_office_load(440, 2)]) + 0.5  # not rounded
    values[1, 405:409] = np.nan
    panel, monitor = make_panel(*values), Monitor(forecaster, DEFAULT)
    expected = run_backtest(forecaster, DEFAULT, model.weights, panel, 400)
    for origin in (400, 401, 401, 402, 404, 412, 413, 439):
        batch = monitor.refresh(model, panel.window(0, origin))
        np.testing.assert_allclose(batch.distribution.knots, expected.knots[:, origin - 400], rtol=1e-4)


def test_published_errors_are_those_of_each_method():
    zigzag = 100 + 3 * (-1.0) ** np.arange(3 * WEEK)
    batch = Monitor(ConstantForecaster(100, 4), DEFAULT).refresh(SOME_MODEL, make_panel(zigzag))
    assert dict(zip(METHODS, batch.errors[0], strict=True)) == pytest.approx(
        {"learned": 3, "seasonal_naive": 0, "naive": 6}
    )
    assert get_method(batch) == "seasonal_naive"
    assert batch.distribution.get_quantile(0.5)[0, :2].tolist() == [103, 97]


def test_a_beaten_model_is_replaced_until_it_is_best_again():
    values = generate_noise(900)
    values[300:400] += 100
    panel, monitor = make_panel(values), Monitor(ConstantForecaster(100, 13), DEFAULT)
    methods = {
        stop: get_method(monitor.refresh(SOME_MODEL, panel.window(0, stop))) for stop in range(300, 901, 20)
    }
    assert [methods[300], methods[340], methods[900]] == ["learned", "naive", "learned"]


def test_idle_steps_are_no_evidence_for_a_baseline():
    monitor = Monitor(ConstantForecaster(5, 1), DEFAULT)
    assert get_method(monitor.refresh(SOME_MODEL, make_panel(np.zeros(200)))) == "learned"


def test_a_baseline_that_is_better_only_on_bursts_is_not_served():
    bursts = 1000.0 * np.repeat(np.random.default_rng(0).random(300) < 0.2, 2)
    monitor = Monitor(ConstantForecaster(0, 0), DEFAULT)
    assert {
        get_method(monitor.refresh(SOME_MODEL, make_panel(bursts[:stop]))) for stop in range(200, 600)
    } == {"learned"}


def test_an_untrained_model_is_replaced_by_a_baseline_that_anticipates_a_daily_job():
    job = 1000.0 * (np.arange(28 * 96) % 96 == 1)
    batch = Monitor(ConstantForecaster(0, 0), DEFAULT).refresh(
        Model(SOME_MODEL.weights), make_panel(job, step_s=900)
    )
    assert batch.distribution.mean[0, :3].tolist() == [0, 1000, 0]


def test_a_longer_forecast_starts_with_the_served_one():
    forecaster, model = train_office_model()
    panel, monitor = make_panel(generate_office_load(440)), Monitor(forecaster, DEFAULT)
    served = monitor.refresh(model, panel).distribution
    np.testing.assert_allclose(monitor.forecast(model, panel, 48).knots[:, :12], served.knots, rtol=1e-4)


def test_the_fallback_can_be_switched_off():
    monitor = Monitor(ConstantForecaster(500, 1), LearningSettings(fallback=False))
    assert get_method(monitor.refresh(SOME_MODEL, make_panel(generate_noise(200)))) == "learned"


@pytest.mark.parametrize("half_width", [8, 13, 18])
def test_a_band_of_the_wrong_width_is_brought_near_80_percent(half_width):
    values = generate_noise(3000)
    forecasts = run_backtest(
        ConstantForecaster(100, half_width), DEFAULT, SOME_MODEL.weights, make_panel(values), 500
    )[0, :, 0]
    is_inside = (forecasts.get_quantile(0.1) <= values[500:]) & (values[500:] <= forecasts.get_quantile(0.9))
    assert 0.76 <= is_inside.mean() <= 0.84


def test_an_untrained_node_serves_a_labelled_baseline_with_a_band():
    batch = Monitor(ConstantForecaster(1, 1), DEFAULT).refresh(
        Model(SOME_MODEL.weights), make_panel(generate_office_load(3 * WEEK))
    )
    assert get_method(batch) == "seasonal_naive"
    assert np.isnan(batch.errors[0, 0])
    assert 0.65 < batch.coverage[0] < 0.95


def test_a_much_older_model_is_scored_again_though_no_step_has_closed():
    forecaster, panel = ConstantForecaster(500, 13), make_panel(generate_noise(200))
    monitor = Monitor(forecaster, DEFAULT)
    assert get_method(monitor.refresh(SOME_MODEL, panel)) != "learned"
    forecaster.knots = ConstantForecaster(100, 13).knots
    assert get_method(monitor.refresh(Model(SOME_MODEL.weights, 1000), panel)) == "learned"


def test_records_follow_names_until_deleted():
    forecaster, panel = ConstantForecaster(100, 13), make_panel(generate_noise(200), 2 * generate_noise(200))
    monitor = Monitor(forecaster, DEFAULT)
    errors = monitor.refresh(SOME_MODEL, panel).errors
    forecaster.knots = ConstantForecaster(200, 13).knots
    np.testing.assert_array_equal(monitor.refresh(SOME_MODEL, panel.select([1])).errors[0], errors[1])
    monitor.delete_records(["s1", "unknown"])
    after = monitor.refresh(SOME_MODEL, panel).errors
    assert after[0, 0] == errors[0, 0]
    assert after[1, 0] < errors[1, 0] / 3


def test_each_series_is_forecast_from_its_own_last_step():
    early = np.concatenate([generate_noise(50), np.full(50, np.nan)])
    batch = Monitor(ConstantForecaster(100, 13), DEFAULT).refresh(
        SOME_MODEL, make_panel(generate_noise(100), early)
    )
    assert batch.start_s.tolist() == [MONDAY_S + 100 * 3600, MONDAY_S + 50 * 3600]
