"""Absent rows, repeated rows and cumulative counters."""

from collections import Counter

import numpy as np
import pytest

from glnode.common.errors import InputError
from tests.series.reading import capture_input_error, make_hourly_csv, read_content, read_steps

START_S = 1_777_852_800  # midnight
LOAD = [30, 80, 260, 410, 900, 170, 150, 120, 95, 60]
CLOUDWATCH_HEADER = "Id,m1\nStatusCode,Complete\nMessages,\nFull label,api RequestCount {}\nLabel,a"


def make_csv(rows, header="time,a"):
    return f"{header}\n" + "".join(f"{START_S + offset_s},{value}\n" for offset_s, value in rows)


def make_quarter_hours(value):
    """Four hours with 4, 3, 1 and 4 rows."""
    return [(900 * row, value) for row in range(16) if row not in (6, 8, 10, 11)]


def test_cloudwatch_sum_has_no_row_for_an_idle_period():
    content = make_csv(make_quarter_hours(50), CLOUDWATCH_HEADER.format("Sum"))
    assert read_steps(content, 3600) == {"a": [200, 150, 50, 200]}
    assert read_steps(content)["a"][5:9] == [50, 0, 50, 0]
    assert read_steps(content, 3600, absent_rows="gap") == {"a": [200, 200, None, 200]}


def test_cloudwatch_average_is_a_gauge_with_gaps():
    content = make_csv(make_quarter_hours(50), CLOUDWATCH_HEADER.format("Average"))
    assert read_steps(content, 3600) == {"a": [50] * 4}


def test_absent_rows_among_small_counts_need_the_option():
    content = make_csv(make_quarter_hours(2))
    with pytest.raises(InputError, match=r"no row at 2026-05-04T01:30:00Z\. Pass --absent-rows zero"):
        read_steps(content, 3600)
    assert read_steps(content, 3600, absent_rows="zero") == {"a": [8, 6, 2, 8]}
    assert read_steps(content, 3600, absent_rows="gap") == {"a": [8, 8, None, 8]}


def test_absent_rows_among_large_counts_are_gaps():
    assert read_steps(make_csv(make_quarter_hours(50)), 3600) == {"a": [200, 200, None, 200]}


@pytest.mark.parametrize("mean", [0.3, 1.2, 2.5])
def test_counts_that_omit_their_zeros_are_restored(mean):
    counts = np.random.default_rng(0).poisson(mean, 600)
    counts[[0, -1]] = 1
    content = make_csv((60 * minute, count) for minute, count in enumerate(counts) if count)
    assert read_steps(content) == {"a": counts.tolist()}
    assert read_steps(content, 3600) == {"a": counts.reshape(-1, 60).sum(axis=1).tolist()}


def test_absent_rows_are_gaps_if_the_file_writes_zeros():
    counts = np.random.default_rng(0).poisson(1.2, 200).tolist()
    expected = [None if minute % 10 == 5 else count for minute, count in enumerate(counts)]
    content = make_csv((60 * minute, count) for minute, count in enumerate(expected) if count is not None)
    assert read_steps(content) == {"a": expected}


def test_log_with_one_row_per_request_is_summed():
    offsets_s = np.random.default_rng(0).integers(0, 120, 40) ** 2 // 2
    content = make_csv(((offset_s, "a,1") for offset_s in offsets_s), "time,service,count")
    totals = Counter(offsets_s // 3600)
    assert read_steps(content, 3600) == {"a": [totals[0], totals[1]]}


@pytest.mark.parametrize(
    ("rows", "total"),
    [
        ([(3, 2), (3, 5), (10, 1), (611, 4), (1802, 2), (2999, 3)], 17),
        ([(3, 2), (3, 2), (10, 1), (611, 4), (1802, 2), (2999, 3)], 14),
        ([(second, 1) for second in range(0, 3600, 60) for _ in range(4)], 240),
    ],
)
def test_repeated_rows_that_may_be_separate_requests_need_the_option(rows, total):
    assert "--repeated-rows sum" in capture_input_error(make_csv(rows))
    assert read_steps(make_csv(rows), 3600, repeated_rows="sum") == {"a": [total]}


def test_last_of_repeated_rows_can_be_requested():
    content = make_csv((3600 * hour, value) for value in (5, 7) for hour in range(6))
    assert "--repeated-rows last" in capture_input_error(content)
    assert read_steps(content, repeated_rows="last") == {"a": [7] * 6}


@pytest.mark.parametrize("name", ["http_requests_total", "requests_total{job='a'}", "Cumulative hits"])
def test_named_counter_becomes_the_increase_after_each_row(name):
    content = make_hourly_csv(*np.cumsum([5_000_000, *LOAD]), header=f"time,{name}")
    assert read_steps(content) == {name: [*LOAD, None]}
    assert "Cumulative counters" in read_content(content).notes[0]


def test_counter_reset_and_missing_sample():
    content = make_hourly_csv(100, 130, 210, 260, 40, 100, "", 300, 310, header="time,hits_total")
    assert read_steps(content) == {"hits_total": [30, 80, 50, 40, 60, None, None, 10, None]}


def test_idle_counter_beside_an_active_one_has_no_load():
    content = make_hourly_csv("10,70,5", "30,70,3", "35,70,8", header="time,a_total,b_total,queue")
    assert read_steps(content) == {"a_total": [20, 5, None], "b_total": [0, 0, None], "queue": [5, 3, 8]}


@pytest.mark.parametrize("values", [np.cumsum([0, *LOAD]), 9_000_000 + 600 * np.arange(12)])
def test_unnamed_counter_needs_the_option(values):
    content = make_hourly_csv(*values)
    assert "--cumulative yes" in capture_input_error(content)
    assert read_steps(content, cumulative=True) == {"a": [*np.diff(values), None]}
    assert read_steps(content, cumulative=False) == {"a": values.tolist()}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("hits_total", LOAD),
        ("increase(hits_total[1h])", [1, 5, 20]),
        ("a", [1000 + hour for hour in range(50)]),
        ("a", [round(0.7 * hour) for hour in range(50)]),
        ("a", [round(10 * 1.1**hour) for hour in range(50)]),
        ("a", [(hour % 24) ** 2 for hour in range(96)]),
        ("a", [10] * 20 + [50] * 20 + [70] * 20),
    ],
)
def test_rising_load_is_not_a_counter(name, values):
    assert read_steps(make_hourly_csv(*values, header=f"time,{name}")) == {name: values}


def test_value_header_of_a_long_file_names_a_counter():
    content = make_hourly_csv("a,100", "a,130", "a,210", header="time,service,requests_total")
    assert read_steps(content) == {"a": [30, 80, None]}


@pytest.mark.parametrize(
    "values",
    [[*np.cumsum([9000, *LOAD]), 20, 100], np.cumsum(np.random.default_rng(0).poisson(0.4, 200))],
    ids=["reset", "low rate"],
)
def test_irregular_unnamed_counter_is_rejected(values):
    assert "--cumulative yes" in capture_input_error(make_hourly_csv(*values))
