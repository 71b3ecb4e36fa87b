"""Which observations a history admits, how long it retains them, and which series it holds in memory."""

import tracemalloc
from contextlib import closing

import numpy as np
import pytest

from glnode.daemon.history import History, HistorySettings
from glnode.daemon.points import Points
from glnode.daemon.storage.database import Database
from glnode.series.panel import Panel

HOUR, DAY = 3600, 86_400
NOW = 20_000 * DAY


@pytest.fixture
def open_history(tmp_path):
    with closing(Database(tmp_path)) as database:
        database.sql.execute("PRAGMA synchronous = OFF")
        yield lambda step_s=HOUR, **settings: History(database, HistorySettings(**settings), step_s, "sum")


def write_points(history, times_s, values, name="a", now_s=NOW, **options):
    times_us = np.array(times_s, np.int64) * 10**6
    values = np.broadcast_to(np.array(values, float), times_us.shape)
    return history.write(Points([name], np.zeros(len(times_us), int), times_us, values, **options), now_s)


def read_values(history, name="a", now_s=NOW):
    """Return the steps in memory, with None for a gap."""
    return [None if np.isnan(value) else value for value in history.read_series(name, now_s).steps.values]


def count_stored_steps(history, name="a"):
    return np.count_nonzero(~np.isnan(history.read_history(name, 10**6, HOUR, NOW + 1000 * DAY).values))


def test_points_in_any_order_give_the_same_steps(open_history):
    history, rng = open_history(), np.random.default_rng(0)
    times, values = NOW - 900 * np.arange(1, 201), rng.integers(0, 100, 200)
    for part in np.array_split(rng.permutation(200), 25):
        write_points(history, times[part], values[part])
        read_values(history)
    expected = values[::-1].reshape(50, 4).sum(axis=1).tolist()
    assert read_values(history) == read_values(open_history()) == expected


def test_null_deletes_the_observation_at_its_timestamp(open_history):
    history = open_history()
    history.write(Points.from_panel(Panel(("a",), NOW - 4 * HOUR, HOUR, np.array([[1.0, 0, 2, 3]]))), NOW)
    result = write_points(history, [NOW - 3 * HOUR, NOW - HOUR, NOW], np.nan)
    assert (result.accepted, result.skipped) == (0, 3)
    assert read_values(history) == read_values(open_history()) == [1, None, 2]
    write_points(history, [NOW - 4 * HOUR, NOW - 2 * HOUR], np.nan)
    assert not history.series and not open_history().series


def test_posted_point_corrects_the_imported_row_with_its_timestamp(open_history):
    history = open_history()
    write_points(history, NOW - 60 * np.arange(1, 121), 10, durations_us=60 * 10**6)
    write_points(history, [NOW - 2 * HOUR], 110)
    assert read_values(history) == [700, 600]


@pytest.mark.parametrize("order", [1, -1])
def test_posted_totals_and_finer_posted_points_do_not_add(open_history, order):
    history = open_history()
    for spacing_s in (60, HOUR)[::order]:
        write_points(history, np.arange(NOW - 4 * HOUR, NOW, spacing_s), spacing_s)
    assert read_values(history) == [HOUR] * 4


def test_posted_corrections_of_the_first_points_of_steps_are_not_totals(open_history):
    history = open_history()
    write_points(history, np.arange(NOW - 4 * HOUR, NOW, 60), 60)
    write_points(history, np.arange(NOW - 4 * HOUR, NOW, HOUR), 70)
    assert read_values(history) == [HOUR + 10] * 4


def test_totals_of_a_longer_step_are_shared_after_a_change_to_a_shorter_one(open_history):
    hourly = open_history(HOUR)
    write_points(hourly, NOW - HOUR * np.arange(2, 8), 40)
    write_points(hourly, NOW - HOUR * np.arange(2, 8), 40, "gauge", rule="mean")
    write_points(hourly, NOW - 900 * np.arange(5, 9), [4, 3, 2, 1], "fine")
    history = open_history(900)
    for quarters in (4, 3, 2, 1):
        write_points(history, [NOW - 900 * quarters], 11)
        read_values(history)
    for each in (history, open_history(900)):
        assert read_values(each) == [10] * 24 + [11] * 4
        assert read_values(each, "gauge") == [40] * 24
        assert read_values(each, "fine") == [1, 2, 3, 4]
    assert read_values(open_history(HOUR)) == [40] * 6 + [44]


def test_change_of_rule_converts_earlier_counts_and_applies_to_later_writes(open_history):
    history = open_history()
    write_points(history, [NOW - 3 * HOUR], 7200)
    write_points(history, [NOW - 2 * HOUR], 3, rule="mean")
    write_points(history, [NOW - HOUR], 7)
    assert read_values(history) == read_values(open_history()) == [2, 3, 7]


def test_unit_sets_the_rule_of_a_new_series_only(open_history):
    history = open_history()
    write_points(history, [NOW - 2 * HOUR], 7200)
    for name in ("a", "new"):
        write_points(history, [NOW - HOUR], 50, name, unit_rules=["mean"])
    assert (history.get_rule("a"), read_values(history)) == ("sum", [7200, 50 * HOUR])
    assert (history.get_rule("new"), read_values(history, "new")) == ("mean", [50])


def test_peaks_and_minutes_follow_one_minute_rows(open_history):
    history, counts = open_history(900), np.full(300, 60.0)
    counts[[7, 290]] = 600, 120
    write_points(history, NOW - 60 * np.arange(300, 30, -1), counts[:270])
    for minute in range(270, 300):
        write_points(history, [NOW - 60 * (300 - minute)], counts[minute])
        state = history.read_series("a", NOW)
    assert state.peaks.values.tolist() == [9000, *[900] * 18, 1800]
    assert (state.minutes.stop, state.minutes.values.tolist()) == (NOW // 60, counts[-120:].tolist())
    write_points(history, NOW - 900 * np.arange(1, 9), 5, "coarse")
    state = history.read_series("coarse", NOW)
    assert state.peaks is state.steps and state.minutes is None


def test_rows_beyond_the_retention_are_skipped_however_old_the_file_is(open_history):
    history = open_history(retention="10d")
    result = write_points(history, NOW - 3000 * DAY - HOUR * np.arange(15 * 24), 1)
    assert (result.accepted, result.skipped) == (241, 119)
    assert "history.retention (10d)" in result.notes[0]
    assert len(read_values(history)) == 241


def test_retention_counts_only_time_with_data(open_history):
    history = open_history(retention="10d")
    write_points(history, NOW - 420 * DAY - HOUR * np.arange(200), 1)
    assert write_points(history, [NOW - HOUR], 1).notes == []
    assert write_points(history, [NOW - 900 * DAY], 1).accepted == 1
    assert count_stored_steps(open_history(retention="10d")) == 202


def test_live_writes_and_a_lower_retention_delete_the_oldest_data(open_history):
    history = open_history(retention="10d")
    for day in range(-30, 0):
        write_points(history, NOW + day * DAY + HOUR * np.arange(24), 1, now_s=NOW + (day + 1) * DAY)
    assert 240 <= count_stored_steps(open_history()) <= 241
    open_history(retention="2d")
    assert count_stored_steps(open_history()) == 49


def test_clock_jump_deletes_nothing_and_blocks_no_write(open_history):
    history, wrong_s = open_history(retention="10d"), NOW + 730 * DAY
    for name in ("a", "b"):
        write_points(history, NOW - HOUR * np.arange(1, 101), 1, name)
    write_points(history, [wrong_s - HOUR], 9, now_s=wrong_s)
    assert read_values(history, now_s=wrong_s) == [9]
    assert write_points(history, [NOW], 2, now_s=NOW + HOUR).accepted == 1
    for each in (history, open_history(retention="10d")):
        assert read_values(each, now_s=NOW + HOUR) == [1] * 100 + [2]
        assert read_values(each, "b", 0) == []  # a clock that starts in 1970
        assert read_values(each, "b", NOW + HOUR) == [1] * 100


def test_series_is_deleted_once_it_has_gone_unwritten_for_the_retention(open_history):
    history = open_history(retention="10d")
    write_points(history, [NOW], 1, "ended")
    for day in range(1, 14):
        assert ("ended" in history.series) == (day <= 12), day
        write_points(history, [NOW + day * DAY], 1, now_s=NOW + day * DAY)
        if day == 5:  # the day across a restart does not count
            history = open_history(retention="10d")
    assert open_history().read_history("ended", 1, HOUR, NOW) is None


def test_series_limit_skips_only_the_new_names(open_history):
    history = open_history(max_series=2)
    write_points(history, [NOW - HOUR], 1, "c")
    result = history.write(Points(["a", "b", "c"], np.arange(3), np.full(3, NOW * 10**6), np.ones(3)), NOW)
    assert (result.series, result.created, result.rejected_names) == ({"a", "c"}, {"a"}, {"b"})
    assert "history.max_series" in result.notes[0]
    history.delete_series("a")
    assert write_points(history, [NOW], 7, "b").created == {"b"}
    assert read_values(open_history(), "b") == [7]


def test_stalest_series_gives_up_its_slot_and_keeps_its_history(open_history):
    history = open_history(max_series=2)
    write_points(history, [NOW - 9 * HOUR], 9, "stalest")
    write_points(history, [NOW - 5 * HOUR], 5, "stale")
    assert write_points(history, [NOW - 20 * HOUR], 1, "older").skipped == 1
    write_points(history, [NOW - HOUR], 1, "live")
    assert set(history.series) == set(open_history(max_series=2).series) == {"stale", "live"}
    assert history.read_history("stalest", 9, HOUR, NOW).values.tolist() == [9]
    assert not write_points(history, [NOW - HOUR], 2, "stalest").created
    assert read_values(history, "stalest") == [9, *[None] * 7, 2]


def test_range_deletion_removes_overlapping_intervals_too(open_history):
    history = open_history()
    write_points(history, NOW - HOUR * np.arange(1, 9), 10)
    write_points(history, [NOW - 6 * HOUR], 40, durations_us=4 * HOUR * 10**6)
    history.delete_range("a", (NOW - 5 * HOUR) * 10**6, (NOW - 3 * HOUR) * 10**6)
    assert read_values(history) == read_values(open_history()) == [10, 10, 10, None, None, 10, 10, 10]


def test_window_bounds_memory_and_the_disk_holds_the_rest(open_history):
    history = open_history(window="1h")
    write_points(history, NOW - HOUR * np.arange(1, 3001), 1)
    assert (len(read_values(history)), count_stored_steps(history)) == (1000, 3000)
    assert len(read_values(open_history(window="200d"))) == 3000


def test_four_weeks_of_minutes_take_under_200_kb_and_are_read_exactly(open_history):
    history, values = open_history(60), np.random.default_rng(0).random((10, 28 * 1440)) * 1e9
    names = tuple(f"s{row}" for row in range(10))
    history.write(Points.from_panel(Panel(names, NOW - 28 * DAY, 60, values)), NOW)
    history = open_history(60)
    tracemalloc.start()
    states = [history.read_series(name, NOW) for name in names]
    size_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size_bytes / 10 < 200_000
    assert states[3].get_value(NOW // 60 - 1) == values[3, -1]
    assert history.read_history("s3", 50_400, 60, NOW).values.tolist() == values[3].tolist()


def test_long_intervals_at_a_short_step_take_bounded_memory(open_history):
    write_points(open_history(DAY), NOW - DAY * np.arange(1, 366), DAY)
    history = open_history(1)
    tracemalloc.start()
    steps, stored = history.read_series("a", NOW).steps, history.read_history("a", 50_400, 1, NOW)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (steps.values.tolist(), stored.values.tolist()) == ([1] * 43_200, [1] * 50_400)
    assert peak_bytes < 30e6


def test_earlier_steps_are_immutable_and_tell_an_append_from_a_rewrite(open_history):
    history = open_history()
    write_points(history, NOW - HOUR * np.arange(2, 10), 1)
    before = history.read_series("a", NOW).steps
    write_points(history, [NOW - HOUR], 2)
    appended = history.read_series("a", NOW).steps
    write_points(history, [NOW - HOUR], 3)
    corrected = history.read_series("a", NOW).steps
    write_points(history, NOW - HOUR * np.array([3, 2, 1]), 4)
    rewritten = history.read_series("a", NOW).steps
    assert (before.values.tolist(), appended.values.tolist()) == ([1] * 8, [1] * 8 + [2])
    assert appended.continues(before) and corrected.continues(appended) and not rewritten.continues(corrected)
    assert not corrected.is_equal_to(appended) and corrected.slice_range(0, before.stop).is_equal_to(before)
