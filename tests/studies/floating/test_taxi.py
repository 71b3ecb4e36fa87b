"""Zone visits and contacts from taxi trips."""

import json
import math

import pytest

from glnode.common.errors import InputError
from glnode.studies.floating.scenario import Scenario
from glnode.studies.floating.taxi import read_taxi_trace

START_S = 1_372_636_800
CENTER = (-8.61, 41.15)
METRE_EAST = 1 / (111_195 * math.cos(math.radians(CENTER[1])))
SCENARIO = Scenario(radius_m=100, range_m=20, warm_up_s=0, duration_s=600)


def write_trips(path, *trips):
    """Each trip is a start time and its positions in metres east of CENTER, 15 s apart."""
    rows = (
        f'{START_S + start_s},"{json.dumps([[CENTER[0] + x * METRE_EAST, CENTER[1]] for x in metres])}"\n'
        for start_s, metres in trips
    )
    path.write_text("TIMESTAMP,POLYLINE\n" + "".join(rows))
    return path


def test_taxi_that_passes_a_parked_one_has_one_contact_and_a_gps_jump_has_none(tmp_path):
    parked, passing, jumping = (0, [0] * 5), (15, [-150, 0, 150]), (0, [-5000, 5000])
    trace = read_taxi_trace(write_trips(tmp_path / "trips.csv", parked, passing, jumping), CENTER, SCENARIO)

    assert trace.enter_s == pytest.approx([0, 20], abs=0.01)
    assert trace.leave_s == pytest.approx([60, 40], abs=0.01)
    assert (trace.pair.tolist(), *trace.start_s, *trace.end_s) == (
        [[0, 1]],
        pytest.approx(28, abs=0.01),
        pytest.approx(32, abs=0.01),
    )


def test_zone_that_no_taxi_enters_names_the_setting(tmp_path):
    with pytest.raises(InputError, match=r"no trip within 100 m.*zone\.center"):
        read_taxi_trace(write_trips(tmp_path / "trips.csv", (0, [500, 600])), CENTER, SCENARIO)
