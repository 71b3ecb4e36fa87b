"""A file's grid, and which node gets which series."""

import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.series.dataset import Dataset, assign
from glnode.series.panel import Panel
from tests.series.reading import make_hourly_csv, read_dataset, read_steps

NEW_YEAR_S = 1_767_225_600


def make_csv(times_s):
    return "time,a\n" + "".join(f"{NEW_YEAR_S + time},{value}\n" for value, time in enumerate(times_s, 1))


def test_absent_rows_are_gaps_and_later_data_does_not_shift():
    content = make_csv([0, 900, 1800, 33 * 900, 34 * 900])
    assert read_steps(content) == {"a": [1, 2, 3, *[None] * 30, 4, 5]}
    assert read_dataset(content).rows.tolist() == [0, 1, 2, 33, 34]


def test_empty_rows_at_the_ends_are_part_of_the_grid():
    assert read_steps(make_hourly_csv("", 1, "")) == {"a": [None, 1, None]}


def test_rows_keep_their_own_times_when_these_are_not_round():
    panel = read_dataset(make_csv([1800, 5400, 9000])).panel
    assert (panel.start_s - NEW_YEAR_S, panel.step_s) == (1800, 3600)


def test_a_jittery_timer_puts_one_row_in_each_step():
    content = make_csv([0.2, 59.7, 120.4, 179.9, 240, 299.6, 360.1])
    assert read_steps(content) == {"a": [1, 2, 3, 4, 5, 6, 7]}
    assert read_dataset(content).panel.start_s == NEW_YEAR_S


def test_daily_rows_stay_one_a_step_across_a_clock_change():
    content = "date,a\n" + "".join(f"2026-03-{day},{day}\n" for day in range(26, 32))
    assert read_steps(content, timezone="Europe/London") == {"a": list(range(26, 32))}


def test_a_coarser_step_combines_rows():
    assert read_steps(make_hourly_csv(1, 2, 3, 4), 7200) == {"a": [3, 7]}
    assert read_steps(make_hourly_csv(1, 2, 3, 4), 7200, rule="mean") == {"a": [1.5, 3.5]}


def test_a_step_that_is_no_multiple_of_the_rows_does_not_make_a_sawtooth():
    assert read_steps(make_hourly_csv(*[10] * 9), 5400) == {"a": [15] * 6}


@pytest.mark.parametrize(
    ("times_s", "step_s", "message"),
    [
        ([0], None, "only one time"),
        ([0, 7, 100, 131, 700, 719], None, "no regular spacing"),
        ([0, 31 * 86_400, 59 * 86_400, 90 * 86_400], None, "months differ"),
        ([0, 3600, 7200], 900, "a row every 3600 s"),
        ([0, 1, 2, 3, 200_000_000, 200_000_001], None, "limit of 100,000,000 values"),
    ],
)
def test_a_file_with_no_usable_grid_is_rejected(times_s, step_s, message):
    with pytest.raises(InputError, match=message):
        read_dataset(make_csv(times_s), step_s)


def assign_names(names, nodes, **fields):
    panel = Panel(tuple(names), 0, 60, np.arange(len(names), dtype=float)[:, None])
    panels = assign(Dataset(panel, **fields), nodes)
    assert all(
        names[int(row[0])] == name
        for own in panels.values()
        for name, row in zip(own.names, own.values, strict=True)
    )
    return {node: "".join(own.names) for node, own in panels.items()}


def test_column_i_belongs_to_node_i_and_further_ones_wrap_around():
    assert assign_names("ba", "ab") == {"a": "b", "b": "a"}
    assert assign_names("abcde", "xy") == {"x": "ace", "y": "bd"}


def test_a_long_file_s_series_go_to_the_nodes_that_they_are_named_after():
    assert assign_names("ab", "ba", is_long=True) == {"b": "b", "a": "a"}


def test_a_node_column_decides_by_name_or_else_in_order():
    assert assign_names("abc", "xy", owners=("y", "x", "y")) == {"x": "b", "y": "ac"}
    assert assign_names("abc", "xy", owners=("10", "9", "10")) == {"x": "b", "y": "ac"}


@pytest.mark.parametrize(
    ("nodes", "owners", "message"),
    [
        ("xyz", None, "2 series for 3 nodes"),
        ("xy", ("x", "q"), 'node "q" is not in the topology'),
        ("xyz", ("x", "y"), 'node "z" has no data'),
    ],
)
def test_a_fleet_that_does_not_fit_the_data_is_rejected(nodes, owners, message):
    with pytest.raises(InputError, match=message):
        assign_names("ab", nodes, owners=owners)
