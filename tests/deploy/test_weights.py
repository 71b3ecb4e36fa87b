"""What docs/forecasting.md says that weights can and cannot reveal."""

from dataclasses import replace

import numpy as np

from glnode.learning.seasonal.adapter import ADAPTER_SIZE
from glnode.learning.seasonal.prior import Prior
from tests.learning.loads import DEFAULT, PAPER, make_panel, train

HOURS = np.arange(24 * 28)
NOISE = np.random.default_rng(0).uniform(0.9, 1.1, len(HOURS))
OFFICE = (20 + 100 * (np.abs(HOURS % 24 - 13) < 5)) * NOISE
DRIFTING = (500 + np.random.default_rng(1).normal(0, 8, len(HOURS)).cumsum()).clip(0)


def train_weights(load, updates, settings=DEFAULT):
    return train(make_panel(load), settings, updates)[1].weights


def train_hourly_prior(load):
    """Return the first shape of the prior at each hour of the week."""
    return Prior(train_weights(load, 60)[ADAPTER_SIZE:]).get_values((np.arange(168) + 0.5) / 24)[0]


def test_default_weights_do_not_depend_on_the_volume():
    small, large = train_weights(OFFICE, 3), train_weights(1024 * OFFICE, 3)
    for part in np.split(small - train_weights(OFFICE, 0), [ADAPTER_SIZE]):
        assert np.abs(part).max() > 1e-3
    np.testing.assert_allclose(small, large, atol=1e-5)


def test_default_weights_do_not_depend_on_the_name():
    renamed = replace(make_panel(OFFICE), names=("confidential-customer",))
    np.testing.assert_array_equal(train(renamed, updates=3)[1].weights, train_weights(OFFICE, 3))


def test_prior_does_not_reveal_a_single_day():
    for day_count in (4, 9, 28):
        load, priors = OFFICE[: 24 * day_count], []
        for factor in (1, 10, 1000):
            disturbed = load.copy()
            disturbed[48 + 3 : 48 + 7] *= factor
            priors.append(train_hourly_prior(disturbed))
        np.testing.assert_allclose(priors[1], priors[0], atol=0.05)  # the night's load would add 1.3
        np.testing.assert_allclose(priors[2], priors[1], atol=1e-6)


def test_prior_stays_flat_with_fewer_than_three_days():
    np.testing.assert_array_equal(train_hourly_prior(OFFICE[:71]), 1)


def test_prior_reveals_the_typical_week():
    assert np.corrcoef(train_hourly_prior(OFFICE), OFFICE[:168])[0, 1] > 0.95


def test_paper_weights_depend_on_the_volume():
    small, large = (train_weights(load, 1, PAPER) for load in (OFFICE, 1024 * OFFICE))
    assert np.abs(small - large).max() > 1e-3


def test_holder_of_a_trace_can_tell_which_model_learned_from_a_similar_one():
    (office, from_office), (drifting, from_drifting) = (
        train(make_panel(load)) for load in (OFFICE, DRIFTING)
    )
    assert office.score(from_office.weights) < office.score(from_drifting.weights)
    assert drifting.score(from_drifting.weights) < drifting.score(from_office.weights)
