"""Observations over intervals become steps."""

import numpy as np
import pytest

from glnode.daemon.storage.chunks import merge_observations
from glnode.series.intervals import RATE, REVISION_SHIFT, Observations, compute_steps


def to_us(times_s):
    return np.round(np.asarray(times_s) * 1e6).astype(np.int64)


def to_dict(result):
    pairs = zip(result.steps.tolist(), result.values.tolist(), strict=True)
    return {step: value for step, value in pairs if not np.isnan(value)}


@pytest.fixture(params=[Observations.from_points, Observations.from_rows], ids=["points", "rows"])
def aggregate(request):
    def aggregate(times_s, values=2.0, step_s=900, rule="sum"):
        values = np.broadcast_to(np.asarray(values, float), np.shape(times_s))
        return to_dict(compute_steps(request.param(to_us(times_s), values, rule, step_s), step_s, rule))

    return aggregate


def combine_exports(exports, step_s=900, rule="sum"):
    """`exports` holds (starts in seconds, duration in seconds, values, flags), oldest first."""
    merged = Observations.concatenate(
        [
            Observations.from_columns(
                to_us(starts), duration * 10**6, values, flags | revision << REVISION_SHIFT
            )
            for revision, (starts, duration, values, flags) in enumerate(exports)
        ]
    )
    return to_dict(compute_steps(merged[np.argsort(merged.starts_us, kind="stable")], step_s, rule))


def test_counts_are_summed_and_rates_are_averaged(aggregate):
    assert aggregate([0, 30, 60, 90], [1, 2, 3, 5], 60) == {0: 3, 1: 8}
    assert aggregate([0, 30, 60, 90], [1, 2, 3, 5], 60, "mean") == {0: 1.5, 1: 4}
    assert aggregate([1, 7, 50], [1, 2, 6], 60, "mean") == {0: 3}


@pytest.mark.parametrize("rule", ["sum", "mean"])
def test_no_points_give_no_steps(aggregate, rule):
    assert aggregate([], rule=rule) == {}


@pytest.mark.parametrize("minutes", range(1, 15))
def test_partly_covered_step_is_scaled_up_or_a_gap(aggregate, minutes):
    assert aggregate(60 * np.arange(15 + minutes)) == ({0: 30, 1: 30} if minutes >= 8 else {0: 30})


@pytest.mark.parametrize("offset_s", [0, 7])
def test_missing_point_of_a_certain_cadence_is_not_zero(aggregate, offset_s):
    steps = aggregate(offset_s + 60 * np.delete(np.arange(45), [17, 20, 29]))
    assert steps == pytest.approx({0: 30, 1: 30, 2: 30})


def test_irregular_events_are_summed(aggregate):
    times_s = np.cumsum(np.random.default_rng(0).exponential(60, 500))
    assert aggregate(times_s, 1) == dict(enumerate(np.bincount((times_s // 900).astype(int))))


@pytest.mark.parametrize(("rate", "weight"), [(0.05, 1), (0.5, 1), (1.2, 1), (3, 1), (1.2, 512)])
def test_counts_with_no_row_for_an_idle_second_are_not_scaled_up(aggregate, rate, weight):
    counts = np.random.default_rng(1).poisson(rate, 3600) * weight
    steps = aggregate(np.flatnonzero(counts), counts[counts > 0])
    assert steps == dict(enumerate(counts.reshape(4, 900).sum(axis=1)))


def test_absent_rows_between_counts_of_one_are_idle(aggregate):
    rows = np.array([*range(19), 24, 25, *range(36, 48)])
    assert aggregate(300 * rows, 1, 3600) == {0: 12, 1: 7, 2: 2, 3: 12}


@pytest.mark.parametrize(("row_count", "last_step"), [(1798, 599), (1502, 402 * 900 / 602)])
def test_filled_export_is_scaled_up_only_if_it_ends_earlier_than_an_idle_period_explains(
    row_count, last_step
):
    counts = np.resize([1.0, 1, 0], row_count)
    rows = Observations.from_rows(to_us(np.arange(row_count)), counts, "sum", 900, 10**6)
    assert to_dict(compute_steps(rows, 900, "sum")) == pytest.approx({0: 600, 1: last_step})


def test_rows_that_do_not_divide_the_step_are_shared(aggregate):
    assert aggregate(600 * np.arange(12), 600) == dict.fromkeys(range(8), 900)


def test_totals_before_a_finer_cadence_are_retained(aggregate):
    steps = aggregate([0, 900, 1800, *range(2700, 9000, 60)])
    assert [steps[step] for step in range(4)] == [2, 2, 2, 30]


@pytest.mark.parametrize("period_s", [60, 900])
def test_timer_jitter_does_not_change_totals(aggregate, period_s):
    times_s = np.arange(0, 9000, period_s)
    steps = aggregate(times_s + np.random.default_rng(2).uniform(0, 2, len(times_s)))
    assert steps == dict.fromkeys(range(10), 1800 / period_s)


def test_point_covers_the_step_for_which_it_was_sent():
    points = Observations.from_points(to_us(3600 * np.arange(4)), np.full(4, 600.0), "sum", 900)
    assert to_dict(compute_steps(points, 3600, "sum")) == dict.fromkeys(range(4), 600)
    assert list(to_dict(compute_steps(points, 300, "sum")).values()) == [200] * 12


def test_counts_and_rates_convert_to_the_series_rule():
    exports = [
        ([0], 900, [1800], 0),
        ([900], 900, [3], RATE),
        ([1800], 450, [450], 0),
        ([2250], 450, [3], RATE),
    ]
    assert combine_exports(exports) == {0: 1800, 1: 2700, 2: 1800}
    assert combine_exports(exports, rule="mean") == {0: 2, 1: 3, 2: 2}


@pytest.mark.parametrize("order", [1, -1])
def test_coarse_count_fills_what_finer_rows_leave(order):
    exports = [([0], 3600, [1000], 0), ([0, 900], 900, [100, 300], 0)]
    assert combine_exports(exports[::order]) == {0: 100, 1: 300, 2: 300, 3: 300}


def test_later_export_wins_a_conflict():
    fine, coarse = ([0, 900], 900, [100, 300], 0), ([0], 1800, [800], 0)
    assert combine_exports([fine, coarse]) == {0: 200, 1: 600}
    assert combine_exports([coarse, fine]) == {0: 100, 1: 300}
    assert combine_exports([([0, 900], 900, [0, 0], 0), coarse]) == {0: 400, 1: 400}


def test_crossing_intervals_determine_a_step_together():
    exports = [([0, 600, 1200], 600, [10, 50, 20], 0), ([900], 900, [65], 0)]
    assert combine_exports(exports) == {0: 15, 1: 65}


def test_peak_is_the_highest_one_minute_rate():
    counts = np.full(1800, 1.0)
    counts[130] = 601
    rows = Observations.from_rows(to_us(np.arange(1800)), counts, "sum", 900)
    total = Observations.from_columns(to_us([1800]), 900 * 10**6, [900], 0)
    peaks = compute_steps(Observations.concatenate([rows, total]), 900, "sum", with_peaks=True).peaks
    np.testing.assert_array_equal(peaks, [11 * 900, 900, 900])


@pytest.mark.filterwarnings("error")
def test_any_mix_of_observations_gives_ordered_steps_of_finite_load():
    rng = np.random.default_rng(0)
    for _ in range(300):
        parts = []
        for revision in range(rng.integers(1, 4)):
            count, spacing_s = rng.integers(1, 120), rng.choice([1, 7, 60, 200, 900, 3600])
            times_s = spacing_s * (np.arange(count) + rng.choice([0, 0.05, 2]) * rng.random(count))
            times_us = np.unique(to_us(times_s + rng.choice([0, 7, 900, 5000])))
            values = rng.poisson(rng.choice([0.5, 100]), len(times_us)).astype(float)
            build = Observations.from_points if rng.random() < 0.5 else Observations.from_rows
            parts.append(build(times_us, values, rng.choice(["sum", "mean"]), rng.choice([60, 900, 3600])))
            parts[-1].flags[:] |= revision << REVISION_SHIFT
        result = compute_steps(merge_observations(parts), rng.choice([60, 900]), "sum", with_peaks=True)
        assert (np.diff(result.steps) > 0).all() and np.isfinite(result.observed).all()
        assert not (result.values < 0).any() and not np.isinf(result.values).any()
        assert result.peaks is None or not (result.peaks < result.values).any()
