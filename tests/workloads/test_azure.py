"""An owner's invocations follow its taxi."""

import numpy as np
import pandas as pd
import pytest

from glnode.common.errors import InputError
from glnode.topology import porto
from glnode.topology.geography import PORTO_BOX
from glnode.workloads.azure import START_S, build_azure_workload, find_daily_files
from glnode.workloads.grid import Grid
from tests.workloads.traces import EAST, OUTSIDE, WEST, make_grid, write_day, write_trips


@pytest.fixture
def taxi(tmp_path):
    """One taxi: west in minute 1, east by the end of minute 3, and then outside the box."""
    return write_trips(tmp_path / "t.csv", ("a", 60, [WEST]), ("a", 210, [WEST, EAST, OUTSIDE, OUTSIDE]))


def test_calls_go_to_the_tower_where_the_taxi_was_last_seen(tmp_path, taxi):
    day = write_day(tmp_path / "d.csv", ("x", [1, 2, 3, 4, 5]), ("y", [10, 0, 0, 0, 10]))
    panel = build_azure_workload({0: day}, taxi, make_grid(), 60).panel
    assert panel.start_s == START_S
    assert panel.values.tolist() == [[11, 2, 3, 0, 0], [0, 0, 0, 4, 15]]


def test_files_are_ordered_by_their_day_and_a_missing_day_is_a_gap(tmp_path, taxi):
    for day in (3, 1):
        write_day(tmp_path / f"invocations_per_function_md.anon.d0{day}.csv", ("x", [day] * 1440))
    workload = build_azure_workload(find_daily_files([tmp_path]), taxi, make_grid(), 86_400)
    np.testing.assert_array_equal(workload.panel.values, [[3, np.nan, 9], [1437, np.nan, 3 * 1437]])
    assert "repeat" in workload.notes[0]


def test_an_owner_keeps_one_taxi_which_the_seed_chooses(tmp_path):
    taxis = write_trips(tmp_path / "t.csv", ("a", 0, [WEST]), ("b", 0, [EAST]))
    files = {day: write_day(tmp_path / f"{day}.csv", *[("x", [1])] * 3) for day in range(2)}
    totals = {
        tuple(np.nansum(build_azure_workload(files, taxis, make_grid(), 60, seed).panel.values, axis=1))
        for seed in range(8)
    }
    assert totals == {(6, 0), (0, 6)}


@pytest.mark.parametrize(
    ("functions", "first_minute", "message"),
    [
        ([("x", [1, "many"])], 1, 'row 2, column "2": "many" is not a number'),
        ([("x", [1, -1])], 1, "not a number of invocations"),
        ([("x", [1]), ("", [1])], 1, "row 3: there are invocations but no HashOwner"),
        ([("x", [1, 1])], 0, "headers from 1 to 1440"),
        ([("x", [1, 1])], 1440, "headers from 1 to 1440"),
    ],
)
def test_invalid_day_is_rejected_with_its_cause(tmp_path, taxi, functions, first_minute, message):
    with pytest.raises(InputError, match=message):
        build_azure_workload(
            {0: write_day(tmp_path / "d.csv", *functions, first_minute=first_minute)}, taxi, make_grid()
        )


def test_a_row_of_totals_is_not_taken_for_an_owner(tmp_path, taxi):
    day = write_day(tmp_path / "d.csv", ("x", [1]))
    day.write_text(day.read_text() + "Total,,,,1\n")
    with pytest.raises(InputError, match="row 3: there are invocations but no HashFunction"):
        build_azure_workload({0: day}, taxi, make_grid())


def test_a_day_is_not_counted_twice(taxi):
    with pytest.raises(InputError, match="same day"):
        find_daily_files([taxi, taxi])


def test_every_invocation_of_the_public_sample_is_counted_once(data_dir):
    day = data_dir / "azure/invocations-8h.csv.gz"
    panel = build_azure_workload(
        {0: day}, data_dir / "porto/taxi-40h.csv.gz", Grid(porto(10), PORTO_BOX)
    ).panel
    per_step = pd.read_csv(day).iloc[:, 4:].sum().to_numpy().reshape(32, 15).sum(axis=1)
    np.testing.assert_array_equal(panel.values.sum(axis=0), per_step)
