"""The replay of recorded load under every policy."""

from dataclasses import replace

import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.scaling.events import IgnoreEvent, PlannedEvent
from glnode.scaling.settings import PolicySettings
from glnode.series.panel import Panel
from glnode.series.settings import ReadSettings
from glnode.sim.savings.history import LoadHistory, read_file_history
from glnode.sim.savings.replay import ReplayOptions, replay_history
from tests.sim.savings.loads import START_S, generate_counts

DAY = 1440


def replay_rows(rows, scored_count=120, step_s=None, events=(), rule="sum", **policy):
    settings = PolicySettings(**{"capacity": 10, "startup": "2m"} | policy)
    start_s = rows.start_s + (rows.steps - scored_count) * rows.step_s
    history = LoadHistory("test", rows, (rule,) * len(rows.names), events)
    return replay_history(history, ReplayOptions(settings, step_s=step_s, start_s=start_s, update_count=5))


@pytest.mark.parametrize("step_s", [60, 900])
def test_later_rows_change_no_earlier_count(step_s):
    rows = generate_counts(2 * DAY, ("shop", "timer"))
    rows.values[1] *= np.arange(rows.steps) % 30 == 0
    changed = replace(rows, values=rows.values.copy())
    changed.values[:, -53:] = 3 * changed.values[:, -53:] + 5000
    original, modified = (replay_rows(each, step_s=step_s, min_replicas=0) for each in (rows, changed))
    for policy in ("glnode", "hpa", "keda", "knative"):
        # The count of the first changed minute is requested before that minute is observed.
        assert (original.replicas[policy][:-52] == modified.replicas[policy][:-52]).all()
        assert original.replicas[policy][-52, 0] < modified.replicas[policy][-52, 0]


def test_accounts_equal_independent_computation():
    rows = generate_counts(DAY)
    rows.values[0, -40:-35] *= 3
    replay = replay_rows(rows, price=2)
    load = rows.values[0, -120:] / 60
    for policy, account in replay.savings.total.items():
        counts = replay.replicas[policy][:, 0].tolist()
        ready = np.array([min(counts[max(minute - 2, 0) : minute + 1]) for minute in range(120)])
        shortfall = np.maximum(load - 10 * ready, 0)
        assert account.replica_hours == pytest.approx(sum(counts) / 60)
        assert account.cost == pytest.approx(2 * sum(counts) / 60)
        assert account.unserved_requests == pytest.approx(60 * shortfall.sum(), rel=1e-4)
        assert account.underprovisioned_minutes == np.count_nonzero(shortfall > 1e-3)
        assert account.scaling_actions == np.count_nonzero(np.diff(counts))
    assert replay.savings.total["hpa"].unserved_requests > 0


def test_smooth_load_is_cheaper_than_hpa_and_tuning_improves_hpa():
    savings = replay_rows(generate_counts(3 * DAY), 360).savings
    assert savings.series["shop"].verdict == "cheaper"
    assert savings.saving > 0.1
    assert savings.total["glnode"].unserved_fraction < 0.002
    assert savings.total["hpa_tuned"].waste_hours < savings.total["hpa"].waste_hours
    assert 0.7 < savings.series["shop"].tuned_settings["hpa"]["utilization"] < 1.05


def test_long_step_plans_for_busiest_minute():
    rows = generate_counts(4 * DAY)
    rows.values[0, np.arange(rows.steps) % 5 == 0] *= 2  # the mean of 15 minutes hides this
    savings = replay_rows(rows, 360, step_s=900).savings
    assert savings.total["glnode"].unserved_fraction < 0.002
    assert savings.total["glnode"].observed_hours == 6


@pytest.mark.slow
def test_long_step_at_most_doubles_unserved_load_on_real_trace(data_dir):
    rows = read_file_history(data_dir / "traces" / "worldcup-1m.csv.gz", ReadSettings(), None).rows
    capacity = np.nanmean(rows.values[:, : rows.steps * 4 // 5]) / 60 / 20
    short, long = (
        replay_rows(rows, rows.steps // 5, step_s, capacity=capacity).savings.total["glnode"]
        for step_s in (60, 900)
    )
    assert long.observed_hours == short.observed_hours
    assert long.unserved_requests <= 2 * short.unserved_requests


def test_timer_scales_to_zero_and_is_warm_when_it_fires():
    values = 300.0 * (np.arange(4 * DAY) % 60 == 0)
    savings = replay_rows(Panel(("cron",), START_S, 60, values[None]), 350, min_replicas=0).savings
    assert savings.baseline == "keda"
    assert (savings.total["glnode"].cold_starts, savings.total["keda"].cold_starts) == (0, 5)
    assert savings.total["glnode"].replica_hours < 0.25 * savings.total["hpa"].replica_hours


def test_service_inside_minimum_gains_nothing():
    series = replay_rows(generate_counts(DAY), capacity=5000).savings.series["shop"]
    assert (series.verdict, series.saving) == ("no_gain", 0)
    assert "minimum count" in series.explanation


def test_rates_give_same_counts_as_counts():
    rows = generate_counts(DAY)
    by_rate = replay_rows(replace(rows, values=rows.values / 60), rule="mean")
    assert by_rate.savings.total["hpa"] == replay_rows(rows).savings.total["hpa"]
    assert np.abs(by_rate.replicas["glnode"] - replay_rows(rows).replicas["glnode"]).max() <= 1


@pytest.mark.slow
def test_processes_give_same_result_as_one(monkeypatch):
    monkeypatch.setattr("glnode.sim.savings.replay._BATCH_TICKS", 100)
    history = LoadHistory("test", generate_counts(400, ("a", "b", "c")), ("sum",) * 3)
    options = ReplayOptions(PolicySettings(capacity=10))
    assert (
        replay_history(history, replace(options, process_count=2)).savings
        == replay_history(history, options).savings
    )


def test_steady_noisy_load_does_not_flap():
    rows = generate_counts(2 * DAY)
    rows.values[:] = np.random.default_rng(0).normal(12_000, 600, rows.values.shape)
    assert replay_rows(rows, 300).savings.total["glnode"].scaling_actions < 20


def test_gaps_keep_counts_and_are_not_billed():
    rows = generate_counts(DAY)
    rows.values[0, -100:-40] = np.nan
    replay = replay_rows(rows)
    assert replay.savings.total["glnode"].observed_hours == 1
    assert all(np.isfinite(counts).all() and counts.min() > 5 for counts in replay.replicas.values())


def test_planned_floor_raises_count_one_startup_early():
    rows = generate_counts(DAY)
    start_s = START_S + 60 * (DAY - 60)
    counts = replay_rows(rows, events=(PlannedEvent(start=start_s, end=start_s + 600, floor=900),)).replicas
    assert counts["glnode"][57, 0] < 40
    assert (counts["glnode"][58:70, 0] >= 90).all()


def test_ignored_load_test_is_not_scored():
    rows = generate_counts(DAY)
    rows.values[0, -60:-30] *= 20
    event = IgnoreEvent(start=START_S + 60 * (DAY - 60), end=START_S + 60 * (DAY - 30))
    account = replay_rows(rows, events=(event,)).savings.total["glnode"]
    assert account.observed_hours == 1.5
    assert account.unserved_fraction < 0.01


def test_coarse_rows_are_replayed_by_minute_with_note():
    rows = generate_counts(3 * DAY)
    hourly = replace(rows, step_s=3600, values=rows.values.reshape(1, -1, 60).sum(2))
    replay = replay_rows(hourly, 6)
    assert len(replay.times_s) == 360
    assert replay.savings.total["hpa"].requests == pytest.approx(rows.values[0, -360:].sum())
    assert "one row every 1 hour" in replay.savings.notes[0]


def test_series_without_capacity_or_data_is_left_out_with_note():
    rows = generate_counts(DAY, ("api-1", "api-2", "batch"))
    rows.values[1, -200:] = np.nan
    savings = replay_rows(rows, capacity=None, series={"api-*": {"capacity": 10}}).savings
    assert list(savings.series) == ["api-1"]
    assert '"api-2"' in savings.notes[0] and '"batch"' in savings.notes[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step_s": 90}, "--step is 90 s"),
        ({"scored_count": 0}, "outside the data"),
        ({"capacity": 1e-9}, "Check --capacity"),
    ],
)
def test_invalid_replay_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        replay_rows(generate_counts(300), **options)
