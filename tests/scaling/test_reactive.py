"""The reactive autoscalers and the account, against values computed by hand from their documented rules."""

import numpy as np
import pytest

from glnode.scaling.account import measure_usage, prepend_history
from glnode.scaling.reactive import HpaRule, KnativeRule
from glnode.scaling.ticks import Bounds, SlidingMaximum


def build_bounds(minimum=1, maximum=1000):
    return Bounds(np.array([minimum], np.float32), np.array([maximum], np.float32))


def build_column(values):
    return np.array(values, float)[:, None]


def simulate_hpa(loads, tick_s=60, minimum=1, maximum=1000, **rule):
    replicas, _ = HpaRule(**rule).simulate(build_column(loads), build_bounds(minimum, maximum), tick_s)
    return replicas[:, 0].tolist()


def test_hpa_ignores_change_within_tolerance():
    assert simulate_hpa([10, 10.8, 11, 11.2], utilization=1) == [10, 10, 10, 12]


def test_hpa_scales_down_after_stabilization_window():
    assert simulate_hpa([7, 1.4, 1.4, 1.4, 1.4, 1.4]) == [10, 10, 10, 10, 10, 2]


def test_hpa_at_most_doubles_in_one_sync():
    assert simulate_hpa([1, 30, 30, 30, 30], tick_s=15, utilization=1, maximum=20) == [1, 4, 8, 16, 20]


def test_hpa_holds_count_without_metric():
    assert simulate_hpa([7, *[np.nan] * 8]) == [10] * 9


def test_keda_scales_to_zero_after_cooldown_and_back():
    assert simulate_hpa([0.5, 0, 0, 0, 0, 0, 0, np.nan, 0.1], minimum=0) == [1, 1, 1, 1, 1, 0, 0, 0, 1]


def test_hpa_resumed_from_state_equals_one_run():
    loads = np.random.default_rng(0).poisson(0.4, (200, 1)) * 5.0
    state, parts = None, []
    for chunk in np.array_split(loads, 67):
        replicas, state = HpaRule().simulate(chunk, build_bounds(0), 60, state)
        parts += replicas[:, 0].tolist()
    assert parts == simulate_hpa(loads[:, 0], minimum=0)


def test_knative_follows_load_but_does_not_scale_down_in_panic():
    loads = build_column([7, 3.5, 14, 0.7, 0.7, 0, 0])
    assert KnativeRule().simulate(loads, build_bounds(0), 60, 0)[:, 0].tolist() == [10, 5, 20, 20, 1, 0, 0]


def test_knative_averages_stable_window():
    rule = KnativeRule(utilization=1, stable_window_s=120)
    assert rule.simulate(build_column([10, 12, 6, 6]), build_bounds(), 60, 0)[:, 0].tolist() == [10, 11, 9, 6]


@pytest.mark.parametrize("width", [1, 2, 7])
def test_sliding_maximum_equals_naive_maximum(width):
    values = np.random.default_rng(width).random((50, 3))
    window = SlidingMaximum(values[:width])
    for index in range(width, len(values)):
        assert (window.push(values[index]) == values[index + 1 - width : index + 1].max(0)).all()


def measure_column(replicas, loads, startup_s):
    requests = prepend_history(build_column(replicas), startup_s, 60)
    return measure_usage(requests, build_column(loads), build_column([0, *loads[:-1]]), startup_s, 60)


@pytest.mark.parametrize(("startup_s", "unserved_s"), [(0, 0), (30, 60), (60, 120), (90, 180), (120, 240)])
def test_replica_is_billed_at_once_and_serves_after_startup(startup_s, unserved_s):
    usage = measure_column([1, 3, 3, 3], [1, 3, 3, 3], startup_s)
    assert (usage.replica_s, usage.unserved_s, usage.scaling_actions) == (600, unserved_s, 1)
    assert usage.underprovisioned_s == startup_s


def test_cold_start_counts_once_for_each_arrival_and_gap_is_not_billed():
    usage = measure_column([0, 0, 1, 1, 1, 0, 0, 9], [0, 1, 1, 1, 0, 0, 1, np.nan], 60)
    assert (usage.cold_starts, usage.replica_s, usage.observed_s) == (2, 180, 420)
