"""Properties of the history under random loads, exports and changes of step."""

import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from glnode.daemon.history import History, HistorySettings
from glnode.daemon.points import Points
from glnode.daemon.storage import archive
from glnode.daemon.storage.database import Database
from glnode.series.intervals import Observations

ORIGIN_S = 20_160 * 86_400  # a multiple of every step below
MINUTE_COUNT = 240
NOW_S = ORIGIN_S + 10 * 86_400
STEP_MINUTES = st.sampled_from([1, 2, 5, 10, 15, 20, 60])

# (minutes in a row, first minute, the most rows, whether the rows are rates)
EXPORTS = st.tuples(
    st.sampled_from([1, 2, 3, 5, 7, 10, 15, 30, 60]),
    st.integers(0, 120) | st.sampled_from([0, 5, 10, 15, 30, 60]),
    st.integers(1, MINUTE_COUNT),
    st.booleans(),
)


@contextmanager
def open_database():
    with (
        mock.patch.multiple(archive, JOURNAL_RECORDS=150, CHUNK_RECORDS=40),
        tempfile.TemporaryDirectory() as directory,
        mock.patch.object(Database, "_allocate_reserve"),
        closing(Database(Path(directory))) as database,
    ):
        database.sql.execute("PRAGMA synchronous = OFF")
        yield database


def make_points(times_s, values, **options):
    times_us = np.round((ORIGIN_S + np.asarray(times_s)) * 1e6).astype(np.int64)
    return Points(["a"], np.zeros(len(times_us), int), times_us, np.asarray(values, float), **options)


def find_determined_steps(intervals, step_minutes):
    """Return the steps whose indicator vector is a linear combination of those of `intervals`."""
    matrix = np.zeros((MINUTE_COUNT, len(intervals)))
    for column, (first, stop) in enumerate(intervals):
        matrix[first:stop, column] = 1
    steps = np.repeat(np.eye(MINUTE_COUNT // step_minutes), step_minutes, axis=0)
    residuals = matrix @ np.linalg.lstsq(matrix, steps)[0] - steps
    return np.flatnonzero(np.abs(residuals).max(axis=0) < 1e-6)


def assert_equal_steps(actual, expected):
    assert (actual.first, actual.stop) == (expected.first, expected.stop)
    np.testing.assert_allclose(actual.values, expected.values, rtol=1e-6, atol=1e-6)


@settings(max_examples=100, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    seed=st.integers(0, 1000),
    step_minutes=STEP_MINUTES,
    actions=st.lists(EXPORTS | STEP_MINUTES, min_size=2, max_size=7),
)
def test_each_step_equals_the_true_total_wherever_the_exports_determine_it(seed, step_minutes, actions):
    rng = np.random.default_rng(seed)
    load = rng.poisson(rng.gamma(0.5, 100, MINUTE_COUNT))
    cumulative, intervals = np.append(0, load.cumsum()), set()
    with open_database() as database:
        history = History(database, HistorySettings(), 60 * step_minutes, "sum")
        for action in actions:
            if isinstance(action, int):
                step_minutes = action
                history = History(database, HistorySettings(), 60 * step_minutes, "sum")
            else:
                length, first, max_count, is_rate = action
                firsts = np.arange(first, MINUTE_COUNT - length + 1, length)[:max_count]
                values = (cumulative[firsts + length] - cumulative[firsts]) / (60 * length if is_rate else 1)
                # As in an import, the interval is inferred where the rows allow it, and else stated.
                stated_us = 60_000_000 * length if len(firsts) < 3 or length > step_minutes else None
                rows = Observations.from_rows(
                    60_000_000 * firsts, values, "sum", 60 * step_minutes, stated_us
                )
                options = {"durations_us": rows.durations_us, "flags": rows.flags}
                unit_rules = ["mean" if is_rate else "sum"]
                history.write(
                    make_points(60 * firsts, values, rule="sum", unit_rules=unit_rules, **options), NOW_S
                )
                intervals |= {(first, first + length) for first in firsts.tolist()}
            if intervals:
                determined = find_determined_steps(intervals, step_minutes)
                state = history.read_series("a", NOW_S)
                actual = [state.get_value(ORIGIN_S // (60 * step_minutes) + step) for step in determined]
                expected = load.reshape(-1, step_minutes).sum(axis=1)[determined]
                np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)
                assert_equal_steps(history.read_history("a", 1000, 60 * step_minutes, NOW_S), state.steps)


# (seconds between points, number of points, seconds from the end of the data to the first, kind)
WRITES = st.tuples(
    st.sampled_from([60, 60, 60, 300, 300, 200, 17]),
    st.sampled_from([1, 1, 2, 5, 10, 150, 300]),
    st.sampled_from([0, 0, 0, 0, -60, -600, -3000, 60, 900]),
    st.sampled_from(["same", "same", "same", "same", "points", "intervals", "null"]),
)


@settings(max_examples=100, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    rule=st.sampled_from(["sum", "mean"]),
    has_intervals=st.booleans(),
    is_steady=st.booleans(),
    writes=st.lists(WRITES, min_size=4, max_size=12),
)
def test_incremental_updates_equal_a_restart(rule, has_intervals, is_steady, writes):
    rng, end_s = np.random.default_rng(0), 0
    with open_database() as database:
        history = History(database, HistorySettings(), 300, rule)
        for spacing_s, count, offset_s, kind in writes:
            spacing_s = writes[0][0] if is_steady else spacing_s
            has_intervals = {"points": False, "intervals": True}.get(kind, has_intervals)
            times_s = end_s + offset_s + spacing_s * np.arange(count)
            values = rng.integers(5, 100, count).astype(float)
            if kind == "null" and count > 1:
                values[1::3] = np.nan
            history.write(
                make_points(times_s, values, durations_us=spacing_s * 10**6 if has_intervals else None), NOW_S
            )
            end_s = max(end_s, times_s[-1] + spacing_s)
            actual = history.read_series("a", NOW_S)
            expected = History(database, HistorySettings(), 300, rule).read_series("a", NOW_S)
            assert_equal_steps(actual.steps, expected.steps)
            assert_equal_steps(actual.peaks, expected.peaks)
            assert actual.newest_step == expected.newest_step
            np.testing.assert_allclose(actual.newest_value, expected.newest_value)
