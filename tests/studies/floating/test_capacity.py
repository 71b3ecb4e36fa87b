"""The search for M and L, the regime, and the shape of the load curves."""

import pytest

from glnode.studies.floating.capacity import compute_load_curve, plan_capacity
from glnode.studies.floating.scenario import Scenario
from glnode.studies.floating.theory import solve_scenario


def test_best_choice_is_as_good_as_an_exhaustive_search():
    scenario = Scenario(load=0.5, model_bits=80, bit_rate=100)
    stored = [
        solve_scenario(scenario.copy_with(models=models, model_bits=bits), curves=False).stored_observations
        or 0
        for models in range(1, 13)
        for bits in range(1, 81)
    ]
    assert plan_capacity(scenario, 12).best.stored_observations == pytest.approx(max(stored), rel=0.01)


@pytest.mark.parametrize(
    ("changes", "regime"),
    [
        ({}, "computing-limited"),
        ({"load": 5}, "computing-limited"),
        ({"load": 5, "observation_bits": 2000}, "model-limited"),
        ({"load": 5, "bit_rate": 20}, "model-limited"),
    ],
)
def test_regime_names_the_scarce_resource(changes, regime):
    assert plan_capacity(Scenario(**changes), 32).regime == regime


def test_load_that_overwhelms_one_model_has_no_best_choice():
    assert plan_capacity(Scenario(load=100), 4).best is None


def test_stored_information_rises_with_load_and_collapses_at_instability():
    curve = compute_load_curve(Scenario(nodes=60, radius_m=55, duration_s=600, warm_up_s=400), seed=0)
    for results in (curve.theory, curve.simulation):
        stored = {load: result.stored_observations or 0 for load, result in results.items()}
        peak = max(stored, key=stored.get)
        rising = [value for load, value in stored.items() if load <= peak]
        assert rising == sorted(rising)
        assert 0.4 < peak / curve.unstable_load < 1.2
        assert stored[max(stored)] < stored[peak] / 2
