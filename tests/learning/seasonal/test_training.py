"""The gossiped weights: the adapter, the prior, and the examples that they learn from."""

import numpy as np
import pytest

from glnode.learning.seasonal.adapter import ADAPTER_SIZE, compute_loss
from glnode.learning.seasonal.inference import WEIGHTS_FILE
from glnode.learning.seasonal.training_set import Fingerprint, sample_training_set
from glnode.protocol import wire
from glnode.protocol.compression import compress_weights
from glnode.protocol.messages import ModelMessage
from glnode.protocol.settings import ProtocolSettings
from glnode.workloads import demo
from tests.learning.loads import (
    WEEK,
    generate_office_load,
    make_panel,
    mark_known_miss,
    predict_from,
    train,
    train_office_model,
)


def measure_error(panel, origins, weights=None):
    outcomes = np.array([panel.values[0, origin : origin + 12] for origin in origins])
    return np.abs(predict_from(panel, origins, weights=weights).get_quantile(0.5) - outcomes).mean()


def test_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    examples = sample_training_set(make_panel(generate_office_load(500)), 300, rng).training
    weights = rng.normal(0, 0.1, ADAPTER_SIZE)
    gradient = compute_loss(weights, examples)[1]
    for direction in rng.normal(0, 1e-5, (5, ADAPTER_SIZE)):
        change = (
            compute_loss(weights + direction, examples)[0] - compute_loss(weights - direction, examples)[0]
        )
        assert change / 2 == pytest.approx(gradient @ direction, rel=0.02)


def test_adapter_lowers_the_loss_on_held_out_examples():
    rate = 500 + 250 * np.sin(2 * np.pi * np.arange(2000) / 96)
    forecaster, model = train(make_panel(np.random.default_rng(0).normal(rate, 20), step_s=900), updates=60)
    no_adapter = np.concatenate([forecaster.initial_weights()[:ADAPTER_SIZE], model.weights[ADAPTER_SIZE:]])
    assert forecaster.score(model.weights) < 0.99 * forecaster.score(no_adapter)


@mark_known_miss("on these counts the adapter raises the loss by 0.6%")
def test_training_lowers_the_loss_on_later_rows():
    panel = demo.load_demo_panel()
    _, model = train(panel.window(0, 6 * WEEK), updates=60)
    later, _ = train(panel.window(5 * WEEK, panel.steps), updates=0)
    adapter_only = np.concatenate([model.weights[:ADAPTER_SIZE], later.initial_weights()[ADAPTER_SIZE:]])
    assert later.score(adapter_only) < later.score(later.initial_weights())


def test_prior_teaches_a_new_site_the_daily_shape():
    values = 3 * generate_office_load(48, seed=7)
    origins = range(8, 24)
    with_prior = measure_error(make_panel(values), origins, train_office_model()[1].weights)
    assert with_prior < 0.4 * measure_error(make_panel(values), origins)


def test_prior_does_not_harm_a_site_unlike_its_fleet():
    panel, origins = make_panel(np.random.default_rng(0).poisson(400, 120)), range(8, 108)
    assert measure_error(panel, origins, train_office_model()[1].weights) < 1.1 * measure_error(
        panel, origins
    )


def test_prior_has_no_effect_on_a_series_with_ten_days_of_history():
    forecaster, model = train_office_model()
    no_prior = np.concatenate([model.weights[:ADAPTER_SIZE], forecaster.initial_weights()[ADAPTER_SIZE:]])
    panel = make_panel(np.roll(generate_office_load(2 * WEEK), 12))
    expected, actual = (
        predict_from(panel, [241, 300], weights=weights) for weights in (no_prior, model.weights)
    )
    np.testing.assert_array_equal(actual.knots, expected.knots)


@pytest.mark.parametrize("history_hours", [6, 4 * WEEK])
@pytest.mark.parametrize("forgery", ["negated", "zero", "random", "scaled"])
def test_invalid_prior_exceeds_the_loss_tolerance(history_hours, forgery):
    weights = train_office_model()[1].weights
    prior = weights[ADAPTER_SIZE:]
    noise = np.random.default_rng(0).normal(0, prior.std(), len(prior))
    forged = {"negated": -prior, "zero": 0 * prior, "random": noise, "scaled": 3 * prior}[forgery]
    judge, _ = train(make_panel(generate_office_load(history_hours)), updates=0)
    forged_loss = judge.score(np.concatenate([weights[:ADAPTER_SIZE], forged], dtype=np.float32))
    assert forged_loss > ProtocolSettings().tolerance * judge.score(weights)


def test_new_site_does_not_unlearn_a_mature_model():
    panel, (_, mature) = make_panel(generate_office_load(2 * WEEK)), train_office_model()
    _, later = train(panel.window(0, 48), updates=60, start=mature)
    before, after = (measure_error(panel, range(48, 300), model.weights) for model in (mature, later))
    assert after < 1.1 * before


def test_training_on_three_days_does_no_harm_afterwards():
    errors = np.zeros(2)
    for seed in range(3):
        noise = np.random.default_rng(seed).lognormal(0, 0.15, 2 * WEEK)
        panel = make_panel(generate_office_load(2 * WEEK, seed) * noise)
        _, model = train(panel.window(0, 72), updates=60)
        errors += [measure_error(panel, range(72, 300, 2), weights) for weights in (model.weights, None)]
    assert errors[0] < 1.05 * errors[1]


def test_node_with_eight_days_accepts_honest_peers_and_rejects_a_scaled_model():
    panel, limits = demo.load_demo_panel().window(0, 8 * 24), ProtocolSettings()
    fleet = [train(panel.select([row]), updates=30) for row in range(6)]
    for local, model in fleet:
        loss = local.score(model.weights)
        assert max(local.score(other.weights) for _, other in fleet) < limits.tolerance * loss
        merged = np.mean([other.weights for _, other in fleet[:2]] + [model.weights] * 2, axis=0)
        assert local.score(merged) < limits.merge_tolerance * loss < local.score(20 * model.weights)


def test_full_model_and_its_envelope_fit_in_4_kb():
    model = train_office_model()[1]
    sample = compress_weights(model.weights, 1, ProtocolSettings().quantise, seed=1)
    assert len(wire.encode(ModelMessage(sample, model.age, False))) < 3800


def test_shipped_weights_fit_in_1_mb():
    assert len(WEIGHTS_FILE.read_bytes()) <= 1_000_000


def test_training_set_is_bounded_and_omits_constant_series():
    values, rng = generate_office_load(2000), np.random.default_rng(0)
    panels = make_panel(values[:100]), make_panel(values), make_panel(0 * values + 5)
    short, long, constant = (sample_training_set(panel, 300, rng).block_count for panel in panels)
    assert (60 < short <= 76, 280 < long <= 300, constant) == (True, True, 0)


def test_training_set_is_outdated_by_growth_correction_or_deletion_and_not_by_one_step():
    values = generate_office_load(1200)
    fingerprint = Fingerprint.from_panel(make_panel(values[:1000], values[:1000]))
    panels = {
        "one step": make_panel(values[:1001], values[:1001]),
        "growth": make_panel(values, values),
        "correction": make_panel(values[:1000], 2 * values[:1000]),
        "deletion": make_panel(2 * values[:1000]),
    }
    outdated = {
        name for name, panel in panels.items() if fingerprint.is_outdated_by(Fingerprint.from_panel(panel))
    }
    assert outdated == {"growth", "correction", "deletion"}
