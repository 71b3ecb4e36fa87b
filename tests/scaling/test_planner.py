"""The replica policy as a running node drives it."""

import json

import numpy as np
import pytest

from glnode.learning.distribution import KNOT_LOGITS, Distribution
from glnode.scaling.planner import ReplicaPlanner, SeriesLoad
from glnode.scaling.policy import Cause
from glnode.scaling.settings import PolicySettings

NINE_O_CLOCK_S = 1_767_258_000  # 2026-01-01T09:00:00Z


def build_load(forecast_rates, history_rates, start_s=NINE_O_CLOCK_S, spread=0.0, step_s=60, **fields):
    """Return a count series whose q99 is `forecast_rates`, and grows by `spread` for tenfold odds."""
    mean = np.array([*forecast_rates, *[forecast_rates[-1]] * (12 - len(forecast_rates))], float) * step_s
    knots = mean[:, None] * (1 + spread * (KNOT_LOGITS - np.log(99)) / np.log(10))
    history = np.array(history_rates, float) * step_s
    recent = {
        "recent": history,
        "recent_start_s": start_s - step_s * len(history),
        "recent_interval_s": step_s,
    }
    return SeriesLoad("sum", Distribution(mean, knots), start_s, history, **recent | fields)


def create_planner(step_s=60, **settings):
    return ReplicaPlanner(PolicySettings(**{"capacity": 20, "startup": "5m"} | settings), step_s)


def decide_once(planner, load, delay_s=0):
    planner.update_loads({"shop": load})
    return planner.decide_replicas(["shop"], load.forecast_start_s + delay_s).get("shop")


def test_count_covers_peak_of_startup_window_and_names_it():
    decision = decide_once(create_planner(), build_load([100, 100, 100, 100, 100, 262, 900], [90]))
    assert decision.reason == "14, for 262 requests/s at 09:05 (q99)"
    assert (decision.load, decision.is_stale) == (pytest.approx(262), False)
    assert decision.valid_until_s == NINE_O_CLOCK_S + 60


def test_peak_inside_startup_window_keeps_replicas():
    assert decide_once(create_planner(), build_load([20, 20, 200, 20], [20])).replicas == 10


def test_penalty_selects_quantile():
    load = build_load([200], [10], spread=0.12)
    counts = [decide_once(create_planner(unserved_penalty=p), load).replicas for p in (10, 100, 1000, 10_000)]
    assert counts == [9, 10, 11, 12]


def test_reason_names_quantile_that_count_covers():
    # The eleventh replica would serve 2 requests/s, and only 1% of the time.
    decision = decide_once(create_planner(), build_load([202], [10], spread=0.2))
    assert decision.reason == "10, for 190 requests/s at 09:00 (q98)"


def test_count_is_never_below_present_load():
    decision = decide_once(create_planner(), build_load([40], [40, 300]))
    assert decision.reason == "15, for the present load of 300 requests/s"
    assert decide_once(create_planner(), build_load([40], [40], open_value=500 * 60)).replicas == 25


@pytest.mark.parametrize(
    ("bounds", "replicas", "cause"),
    [({"min_replicas": 8}, 8, Cause.MIN_REPLICAS), ({"max_replicas": 3}, 3, Cause.MAX_REPLICAS)],
)
def test_bounds_apply(bounds, replicas, cause):
    decision = decide_once(create_planner(**bounds), build_load([100], [100]))
    assert (decision.replicas, decision.cause) == (replicas, cause)


def test_noisy_forecast_does_not_flap_and_lasting_drop_scales_down():
    planner, counts = create_planner(), []
    for minute, rate in enumerate([225, 215] * 10 + [60] * 20):
        load = build_load([rate], [50] * 6, NINE_O_CLOCK_S + 60 * minute, spread=0.1)
        counts.append(decide_once(planner, load).replicas)
    assert len(set(counts[:20])) == 1
    assert counts[-1] <= 4


def test_late_source_serves_earlier_forecast_until_it_expires():
    planner = create_planner(startup=0)
    load = build_load([100, 100, 100, 100, 100, 100, 100, 400], [100])
    assert not decide_once(planner, load, 70).is_stale
    late = decide_once(planner, load, 7 * 60)
    assert (late.replicas, late.is_stale) == (20, True)
    assert decide_once(planner, load, 12 * 60) is None


def test_idle_series_scales_to_zero_and_warms_up_before_timer():
    history = [2, *[0] * 59] * 3
    planner = create_planner(min_replicas=0, startup="2m")
    assert (
        decide_once(planner, build_load([0.01, 0.01, 0.01, 2], history)).reason == "0, as no load is forecast"
    )
    assert decide_once(planner, build_load([0.01, 0.01, 2], history, NINE_O_CLOCK_S + 60)).replicas == 1


def test_model_without_quantiles_gets_headroom():
    load = build_load([140], [100])
    load.forecast.knots[:] = np.nan
    assert decide_once(create_planner(), load).replicas == 10


def test_long_step_raises_count_one_startup_before_next_step():
    planner = create_planner(900, startup="2m")
    load = build_load([100, 400], [100], step_s=900)
    assert [decide_once(planner, load, 60 * minute).replicas for minute in (0, 12, 13)] == [5, 5, 20]


def test_series_without_capacity_has_no_decision():
    planner = ReplicaPlanner(PolicySettings(series={"api-*": {"capacity": 5}}), 60)
    planner.update_loads({"shop": build_load([10], [10]), "api-1": build_load([10], [10])})
    assert list(planner.decide_replicas(["shop", "api-1", "absent"], NINE_O_CLOCK_S)) == ["api-1"]


def run_minutes(planner, minutes):
    for minute in minutes:
        planner.update_loads({"shop": build_load([120], [100] * 8, NINE_O_CLOCK_S + 60 * minute)})


def test_dry_run_accounts_each_minute_once():
    planner = create_planner(price=0.5)
    run_minutes(planner, [*range(31), 25, *range(26, 61)])
    accounts = planner.get_accounts()["shop"]
    assert (accounts["glnode"].replica_hours, accounts["glnode"].cost) == (6, 3)
    assert accounts["hpa"].replica_hours == 8  # ceil(100 / (0.7 * 20))
    assert (accounts["hpa"].requests, accounts["hpa"].unserved_requests) == (360_000, 0)
    assert planner.since_s == NINE_O_CLOCK_S


def test_account_survives_restart_unless_capacity_changes():
    planner, restarted, resized = create_planner(), create_planner(), create_planner(capacity=10)
    run_minutes(planner, range(31))
    for other in (restarted, resized):
        other.import_state(json.loads(json.dumps(planner.export_state(), allow_nan=False)))
    run_minutes(restarted, range(30, 61))
    assert restarted.get_accounts()["shop"]["glnode"].replica_hours == 6
    assert resized.get_accounts() == {}
