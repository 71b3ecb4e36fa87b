"""The slides' equations, each checked against a value worked out another way."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

from glnode.studies.floating.rates import compute_rates
from glnode.studies.floating.scenario import Scenario
from glnode.studies.floating.theory import (
    compute_observation_availability,
    compute_queue,
    compute_staleness_s,
    find_unstable_load,
    is_stable,
    solve_scenario,
)


def test_default_fixed_point_is_the_one_worked_out_by_hand():
    # Contacts: 2 * 5 m * (2 / pi) m/s * 0.005 = 0.1 / pi a second. Exits: 0.01 / pi. Load: 0.001 / pi.
    # So 100 a (1 - a) + (1 - a) - 10 a = 0, and b is the contact rate times a millisecond.
    result = solve_scenario(Scenario())
    assert result.model_availability == pytest.approx((89 + math.sqrt(89**2 + 400)) / 200, rel=1e-4)
    assert result.busy_fraction == pytest.approx(1e-4 / math.pi, rel=1e-3)


@pytest.mark.parametrize("changes", [{}, {"bit_rate": 1000}, {"nodes": 10}, {"load": 20}])
def test_equations_over_time_start_empty_and_reach_the_fixed_point(changes):
    result = solve_scenario(Scenario(duration_s=20_000, **changes))
    for name in ("model_availability", "busy_fraction"):
        curve = result.curves["over_time"][name]
        assert curve[0] == 0
        assert curve[-1] == pytest.approx(getattr(result, name), rel=1e-3)


@pytest.mark.parametrize("needed_s", [2, 10, 30, 200])
def test_exchange_time_and_success_match_sampled_encounters(needed_s):
    rng = np.random.default_rng(0)
    relative_speed = 0.5 * np.abs(np.exp(1j * rng.uniform(0, 2 * np.pi, 400_000)) - 1)
    contact_s = 2 * np.sqrt(25 - rng.uniform(-5, 5, 400_000) ** 2) / relative_speed
    rate = compute_rates(Scenario(bit_rate=10_000 / needed_s))
    assert rate.success == pytest.approx(np.average(contact_s > needed_s, weights=relative_speed), rel=0.03)
    mean_s = np.average(np.minimum(contact_s, needed_s), weights=relative_speed)
    assert rate.exchange_s == pytest.approx(mean_s, rel=0.01)


def test_without_computing_delays_o_is_logistic():
    scenario = Scenario(train_s=0, merge_s=0)
    a, exchange_rate = solve_scenario(scenario).model_availability, 0.1 / math.pi
    growth, first = 0.9 * exchange_rate, 1 / 142
    ceiling = growth / (exchange_rate * a)
    ages_s, fraction = compute_observation_availability(scenario)
    assert fraction == pytest.approx(
        ceiling / (1 + (ceiling / first - 1) * np.exp(-growth * ages_s)), rel=3e-3
    )


def test_delay_equation_matches_the_method_of_steps():
    scenario = Scenario(merge_s=15)
    result, exchange_rate, exit_rate = solve_scenario(scenario), 0.1 / math.pi, 0.01 / math.pi
    a, delay_s = result.model_availability, result.merge_delay_s
    start_s, before = result.train_delay_s + delay_s, lambda _: [1 / 142]
    while start_s < 300:

        def compute_slope(t, o, before=before):
            delayed = before(t - delay_s)[0]
            return exchange_rate * ((1 - a) * o + a * delayed * (1 - delayed)) - exit_rate * o

        span = start_s, start_s + delay_s
        before = solve_ivp(compute_slope, span, before(start_s), dense_output=True, rtol=1e-8, atol=1e-10).sol
        start_s += delay_s
    assert compute_observation_availability(scenario)[1][-1] == pytest.approx(before(300)[0], rel=2e-3)


def test_queue_without_merging_is_m_d_1():
    scenario = Scenario(merge_s=0, load=0.1 * 50 * math.pi)
    queue = compute_queue(scenario, compute_rates(scenario))
    assert (queue.utilisation, queue.train_delay_s) == pytest.approx((0.5, 2.5 + 5))
    assert find_unstable_load(scenario) == pytest.approx(0.2 * 50 * math.pi)


def test_unstable_setting_has_no_capacity_and_starts_at_the_reported_load():
    limit = find_unstable_load(Scenario())
    assert is_stable(Scenario(load=0.999 * limit))
    beyond = solve_scenario(Scenario(load=1.001 * limit))
    assert beyond.utilisation > 1
    assert beyond.stored_observations is beyond.staleness_s is beyond.merge_delay_s is None


def test_more_models_bring_instability_earlier():
    limits = [find_unstable_load(Scenario(models=models)) for models in (1, 4, 12, 20)]
    assert limits == sorted(limits, reverse=True)
    assert limits[-1] == 0
    assert find_unstable_load(Scenario(train_s=0, merge_s=1)) is None


def test_staleness_of_a_model_that_holds_everything_is_the_time_between_observations():
    assert compute_staleness_s(0.5, np.array([0.0, 300.0]), np.ones(2)) == pytest.approx(2, rel=1e-3)


def test_a_full_model_stores_l_over_k():
    result = solve_scenario(Scenario(load=5, observation_bits=1000))
    assert result.stored_observations == pytest.approx(10 * result.model_availability)


def sample_log_uniform(low, high):
    return st.floats(low, high).map(lambda exponent: 10**exponent)


@pytest.mark.filterwarnings("error", "default::ResourceWarning")  # from other tests' garbage
@given(
    st.builds(
        Scenario,
        nodes=st.integers(2, 100_000),
        speed_m_s=sample_log_uniform(-3, 3),
        range_m=sample_log_uniform(-3, 2),
        bit_rate=sample_log_uniform(0, 15),
        model_bits=sample_log_uniform(0, 15),
        load=sample_log_uniform(-9, 6),
        lifetime_s=sample_log_uniform(0, 7),
        train_s=sample_log_uniform(-3, 3),
        merge_s=sample_log_uniform(-3, 3),
    )
)
def test_any_scenario_gives_finite_shares(scenario):
    result = solve_scenario(scenario)
    json.dumps(result.to_json(), allow_nan=False)
    assert 0 <= result.model_availability <= 1
    assert 0 <= result.busy_fraction <= 1
    assert 0 <= (result.observation_integral_s or 0) <= scenario.lifetime_s * (1 + 1e-9)
