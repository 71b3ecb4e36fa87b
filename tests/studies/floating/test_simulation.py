"""The simulation's rules on scripted contacts, and its agreement with the theory."""

import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.studies.floating.comparison import compare_scenario, compute_reachable_fraction
from glnode.studies.floating.contacts import ContactTrace
from glnode.studies.floating.scenario import Scenario
from glnode.studies.floating.simulation import Simulation, simulate
from glnode.studies.floating.theory import solve_scenario


def simulate_script(visits, contacts, observations, **changes):
    """Visits are (enter, leave) and contacts (a, b, start, end). Samples are a second apart, for 100 s."""
    scenario = Scenario(**{"duration_s": 100, "warm_up_s": 0, "lifetime_s": 30} | changes)
    links = np.array(contacts, dtype=float).reshape(-1, 4)
    trace = ContactTrace(*np.array(visits, dtype=float).T, links[:, :2].astype(int), links[:, 2], links[:, 3])
    return Simulation(scenario, trace, [np.array(observations)], np.random.default_rng(0)).run()


def get_availability(result, *times_s):
    curve = result.curves["over_time"]
    return np.interp(times_s, curve["time_s"], curve["model_availability"]).tolist()


def test_model_outlives_its_founder_only_through_a_contact():
    visits = [(0, 20.5), (2, 100)]
    assert get_availability(simulate_script(visits, [(0, 1, 10.5, 12)], [0.5]), 5, 6, 11, 50) == [
        0,
        0.5,
        1,
        1,
    ]
    assert get_availability(simulate_script(visits, [], [0.5]), 11, 50) == [0.5, 0]


def test_exchange_cut_short_carries_nothing_but_keeps_both_busy():
    result = simulate_script([(0, 100), (2, 100)], [(0, 1, 10, 14)], [0.5], bit_rate=2000)
    assert get_availability(result, 50) == [0.5]
    assert result.exchange_success == 0
    assert result.busy_fraction == pytest.approx(2 * 4 / 198)


def test_busy_node_misses_a_contact():
    contacts = [(0, 1, 10, 20), (0, 2, 12, 30)]
    result = simulate_script([(0, 100), (2, 100), (2, 100)], contacts, [0.5], bit_rate=2000)
    assert get_availability(result, 50) == [2 / 3]


def test_jobs_wait_for_each_other():
    assert simulate_script([(0, 100)], [], [1.0, 2.0, 3.0]).train_delay_s == pytest.approx((5 + 9 + 13) / 3)


def test_observation_counts_from_the_end_of_training_to_the_end_of_its_life():
    result = simulate_script([(0, 100)], [], [0.5, 50.5])
    assert result.stored_observations == pytest.approx(2 * 25 / 100)
    assert result.staleness_s == pytest.approx(17.5)


def test_merging_unites_observations_after_its_delay():
    # Node 1 takes a copy at 10 s, and gets the second observation only by merging at 40 s.
    visits, observations = [(0, 100), (2, 100)], [0.25, 1.5]
    unmerged = simulate_script(visits, [(0, 1, 7.5, 9)], observations, lifetime_s=60)
    merged = simulate_script(visits, [(0, 1, 7.5, 9), (0, 1, 40, 41)], observations, lifetime_s=60)
    assert merged.merge_delay_s == pytest.approx(2.5)
    # Samples are 2 s apart: those at 44, 46, ..., 60 s, of 50 samples of two nodes (one of them at 2 s).
    assert merged.stored_observations - unmerged.stored_observations == pytest.approx(9 / 100, rel=0.02)


def test_full_model_holds_l_over_k_observations():
    result = simulate(Scenario(load=5, observation_bits=5000, duration_s=300, warm_up_s=300))
    assert result.stored_observations == pytest.approx(2 * result.model_availability, rel=0.02)


def test_same_seed_gives_the_same_run():
    first, again, other = (simulate(Scenario(duration_s=300), seed).to_json() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("nodes", [100, 200])
@pytest.mark.parametrize("load", [0.05, 1, 10])
def test_a_and_b_are_within_a_tenth_of_the_theory(nodes, load):
    scenario = Scenario(nodes=nodes, load=load)
    theory, run = solve_scenario(scenario), simulate(scenario)
    assert theory.model_availability == pytest.approx(run.model_availability, rel=0.1)
    assert theory.busy_fraction == pytest.approx(run.busy_fraction, rel=0.1)


def test_theory_holds_when_exchanges_are_slow_and_often_break():
    scenario = Scenario(models=2, bit_rate=2500, load=0.2)
    theory, run = solve_scenario(scenario).get_metrics(), simulate(scenario).get_metrics()
    for name in ("model_availability", "busy_fraction", "exchange_s", "exchange_success"):
        assert theory[name] == pytest.approx(run[name], rel=0.1)


def test_queue_delays_hold_when_an_exchange_brings_several_merges():
    scenario = Scenario(models=4, load=1, duration_s=1200, mobility="mixed")
    theory, run = solve_scenario(scenario).get_metrics(), simulate(scenario).get_metrics()
    for name in ("utilisation", "train_delay_s", "merge_delay_s"):
        assert theory[name] == pytest.approx(run[name], rel=0.15)


def test_chance_and_space_explain_the_gap_in_o():
    comparison = compare_scenario(Scenario(nodes=400, load=0.5), seeds=[0])
    integral_s = {source: metrics["observation_integral_s"] for source, metrics in comparison.metrics.items()}
    assert integral_s["random_start"] == pytest.approx(integral_s["mixed"], rel=0.05)
    # The equation puts an observation where nobody can have walked to yet, and the simulation does not.
    reach = compute_reachable_fraction(comparison.scenario, np.array([150.0]))[0]
    assert (
        np.interp(150, *comparison.by_age["simulation"])
        < reach
        < np.interp(150, *comparison.by_age["theory"])
    )


def test_reach_is_the_distribution_of_distance_between_two_points_of_a_disc():
    rng = np.random.default_rng(0)
    a, b = 100 * np.sqrt(rng.random((2, 100_000))) * np.exp(2j * np.pi * rng.random((2, 100_000)))
    ages_s = np.array([50.0, 200, 350, 500])
    sampled = [np.mean(np.abs(a - b) < 0.5 * age_s) for age_s in ages_s]
    assert compute_reachable_fraction(Scenario(), ages_s) == pytest.approx(sampled, abs=0.005)


def test_zone_that_nobody_visits_reports_zeros():
    result = simulate(Scenario(nodes=2, radius_m=5, side_m=100_000))
    assert (result.model_availability, result.busy_fraction, result.staleness_s) == (0, 0, None)


@pytest.mark.parametrize("changes", [{"nodes": 1_000_000}, {"load": 1e5}, {"duration_s": 1e8}])
def test_run_too_large_to_finish_is_rejected(changes):
    with pytest.raises(InputError, match="the limit is"):
        simulate(Scenario(**changes))
