"""What the protocol and the drivers rely on, for both models."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from glnode.learning.factory import make_forecaster
from glnode.learning.monitor import run_backtest
from glnode.learning.settings import LearningSettings
from glnode.protocol.learner import Model
from tests.learning.loads import DEFAULT, PAPER, generate_office_load, make_panel, train, train_office_model

for_both_models = pytest.mark.parametrize("learning", [DEFAULT, PAPER], ids=["default", "paper"])


@for_both_models
def test_a_run_depends_only_on_its_seed(learning):
    runs = []
    for global_seed, seed in ((0, 1), (5, 1), (0, 2)):
        torch.manual_seed(global_seed)
        np.random.seed(global_seed)
        runs.append(train(make_panel(generate_office_load(200)), learning, updates=2, seed=seed)[1].weights)
    assert np.array_equal(runs[0], runs[1])
    assert not np.array_equal(runs[0], runs[2])


@for_both_models
@pytest.mark.parametrize("values", [np.zeros((0, 9)), np.zeros((2, 0)), [[5]], np.full((1, 50), np.nan)])
def test_without_data_training_changes_nothing(learning, values):
    forecaster, model = train(make_panel(np.zeros(1)), learning, updates=0)
    forecaster.set_history(make_panel(*values) if len(values) else make_panel([1]).select([]))
    assert forecaster.train(model) is model


@for_both_models
def test_training_leaves_its_input_alone_and_scoring_is_repeatable(learning):
    forecaster, model = train(make_panel(generate_office_load(200)), learning, updates=1)
    before, loss = model.weights.copy(), forecaster.score(model.weights)
    assert forecaster.train(model).age > model.age
    assert np.array_equal(model.weights, before)
    assert forecaster.score(model.weights) == loss > 0


@for_both_models
def test_training_goes_on_after_an_update_that_diverged(learning):
    forecaster, model = train(make_panel(generate_office_load(200)), learning, updates=1)
    broken = Model(np.full_like(model.weights, np.nan), model.age)
    assert forecaster.score(forecaster.train(broken).weights) == np.inf
    assert np.isfinite(forecaster.train(model).weights).all()


def test_default_nodes_start_with_equal_weights():
    assert np.array_equal(*(make_forecaster(DEFAULT, 3600, seed).initial_weights() for seed in (1, 2)))


def test_a_forecast_does_not_depend_on_its_batch():
    forecaster, model = train_office_model()
    panel, rows, origins = make_panel(generate_office_load(300)), np.zeros(300, int), np.arange(300)
    batch = forecaster.prepare_forecasts(panel, rows, origins, 30)(model.weights)
    for origin in (3, 20, 200, 299):
        single = forecaster.predict_distribution(model.weights, panel, rows[:1], np.array([origin]), 30)
        np.testing.assert_allclose(single.knots[0], batch.knots[origin], rtol=1e-3, atol=1e-3)


def test_the_default_model_imports_no_heavy_library():
    code = (
        "from tests.learning.loads import *; import sys;"
        "compute_served_forecasts(make_panel(generate_office_load(99))); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True)
    assert not {"torch", "pandas", "scipy"} & set(modules.split())


def test_models_that_must_not_mix_have_different_signatures():
    cases = [(DEFAULT, 900), (DEFAULT, 60), (PAPER, 900)]
    assert len({make_forecaster(learning, step_s, 0).signature for learning, step_s in cases}) == len(cases)


def test_nodes_with_different_horizons_have_the_same_signature():
    assert (
        len({make_forecaster(LearningSettings(horizon=horizon), 900, 0).signature for horizon in (1, 192)})
        == 1
    )


def test_optimizer_state_is_restored_unless_its_shape_differs():
    state = train_office_model()[0].export_state()
    fresh = make_forecaster(DEFAULT, 3600, 0)
    fresh.import_state(state)
    fresh.import_state({name: np.zeros(3) for name in state})
    assert state["moments"].any()
    assert all(np.array_equal(state[name], array) for name, array in fresh.export_state().items())


@for_both_models
@settings(max_examples=12)
@given(step_s=st.sampled_from([60, 420, 900, 3600, 21_600, 86_400]), changed_from=st.integers(170, 239))
def test_no_forecast_sees_its_future(learning, step_s, changed_from):
    """Training, calibration and the fallback included: the rows from `changed_from` on are replaced."""
    values = generate_office_load(240)
    values[[40, 41, 165, 200]] = np.nan
    other = values.copy()
    other[changed_from:] = np.random.default_rng(0).choice([0, 1e6, np.nan], 240 - changed_from)
    other[changed_from] = 1e6
    results = []
    for series in (values, other):
        panel = make_panel(series, step_s=step_s, timezone="Pacific/Auckland")
        forecaster, model = train(panel.window(0, 160), learning, updates=1)
        results.append(run_backtest(forecaster, learning, model.weights, panel, 160).mean[0])
    untouched = changed_from - 160 + 1
    # Gaps change which forecasts share a batch, and with it the rounding of float32 matrix products.
    np.testing.assert_allclose(results[0][:untouched], results[1][:untouched], rtol=1e-5)
    assert changed_from == 239 or not np.array_equal(*results, equal_nan=True)


@pytest.mark.parametrize("step_s", [1, 60, 3600, 86_400])
def test_a_forecast_reads_no_more_than_its_lookback(step_s):
    forecaster, weights = make_forecaster(DEFAULT, step_s, 0), train_office_model()[1].weights
    steps = forecaster.lookback + 100
    panel = make_panel(np.resize(generate_office_load(997), steps), step_s=step_s)
    full, cut = (
        forecaster.predict_distribution(weights, part, np.array([0]), np.array([part.steps]), 30).knots
        for part in (panel, panel.window(100, steps))
    )
    assert np.isfinite(full).all()
    np.testing.assert_allclose(full, cut, rtol=1e-5)
