"""`glnode workload`, from the command line to a file that reads back."""

import json
import time

import pytest
from typer.testing import CliRunner

from glnode.cli.main import app
from glnode.common.errors import InputError
from glnode.series.files import read_panel
from tests.workloads.traces import EAST, WEST, write_day, write_trips


def run(*arguments):
    result = CliRunner().invoke(app, ["workload", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_traces_become_a_file_with_a_column_per_porto_tower(tmp_path):
    trips = write_trips(tmp_path / "t.csv", ("a", 890, [WEST, EAST]))
    assert json.loads(run("porto-taxi", trips, "-o", tmp_path / "a.csv", "--json"))["requests"] == 2
    panel = read_panel(tmp_path / "a.csv").panel
    assert panel.names == tuple(f"node{index}" for index in range(10))
    assert panel.values[4].tolist() == [1, 0]

    run(
        "azure", write_day(tmp_path / "d.csv", ("x", [1] * 30)), "--taxi", trips, "-o", tmp_path / "b.parquet"
    )
    assert read_panel(tmp_path / "b.parquet").panel.values.sum(axis=0).tolist() == [15, 15]


def test_synthetic_and_demo_data_say_what_they_are(tmp_path):
    assert "not measured" in run(
        "synthetic", "--nodes", 12, "--steps", 20, "--step", "1h", "-o", tmp_path / "s.csv"
    )
    assert read_panel(tmp_path / "s.csv").panel.values.shape == (12, 20)
    assert "Heart of the City" in run("demo", "--weeks", 1, "-o", tmp_path / "d.csv")


def test_an_input_is_never_overwritten(tmp_path):
    trips = write_trips(tmp_path / "t.csv", ("a", 0, [WEST]))
    with pytest.raises(InputError, match="one of the inputs"):
        run("porto-taxi", trips, "-o", trips)


def test_demo_until_now_ends_with_the_last_closed_hour_and_keeps_its_weekdays(tmp_path):
    started_s = time.time()
    run("demo", "--nodes", 2, "--weeks", 3, "--until-now", "-o", tmp_path / "a.csv")
    panel = read_panel(tmp_path / "a.csv").panel
    assert started_s - 3600 < panel.times_s[-1] + 3600 <= time.time()
    assert time.strftime("%a %H", time.gmtime(panel.start_s)) == "Mon 00"
