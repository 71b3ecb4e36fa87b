"""Taxi samples become requests to towers through the grid."""

import csv
import gzip
import json
import math

import networkx as nx
import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.series.readers import delimited
from glnode.topology import porto
from glnode.topology.geography import PORTO_BOX, Box
from glnode.workloads.grid import Grid
from glnode.workloads.taxi import build_taxi_workload
from tests.workloads.traces import EAST, MIDNIGHT_S, OUTSIDE, WEST, make_grid, write_trips


def test_each_sample_counts_at_its_own_time_and_tower(tmp_path):
    trip = ("a", 30, [WEST, OUTSIDE, WEST, EAST])  # at 30, 45, 60 and 75 s
    path = write_trips(tmp_path / "t.csv", trip, ("b", 0, []), trip, ("b", 180, [EAST]))
    workload = build_taxi_workload(path, make_grid(), 60)
    assert workload.panel.start_s == MIDNIGHT_S
    assert workload.panel.values.tolist() == [[2, 2, 0, 0], [0, 2, 0, 1]]
    assert workload.counts == {"trips": 4, "samples_outside_box": 2, "requests": 7}


def test_a_sample_goes_to_the_tower_nearest_its_cell_s_centre_and_edges_are_inside():
    graph = nx.Graph()
    graph.add_nodes_from([("a", {"lat": 0.5, "lon": 0.2}), ("b", {"lat": 0.5, "lon": 0.45})])
    towers = Grid(graph, Box(0, 0, 1, 1), cells=2).find_towers(np.array([0.5, 0, 1]), np.array([0.45, 0, 1]))
    assert towers.tolist() == [0, 0, 1]


def test_trips_in_any_order_over_many_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_SIZE", 500)
    monkeypatch.setattr(delimited, "_BLOCK_SIZE_PER_COLUMN", 1)
    trips = [("a", 60 * int(minute), [WEST]) for minute in np.random.default_rng(0).permutation(400)]
    panel = build_taxi_workload(write_trips(tmp_path / "t.csv", *trips), make_grid(), 60).panel
    assert panel.values.tolist() == [[1] * 400, [0] * 400]


@pytest.mark.parametrize(
    ("trips", "message"),
    [
        ([("a", 0, [WEST]), ("a", 0, [[1, 2, 3]])], 'row 3, column "POLYLINE"'),
        ([("a", 0, [OUTSIDE])], "no GPS sample inside the box"),
        ([("a", 0, [WEST]), ("a", -MIDNIGHT_S, [WEST])], 'row 3, column "TIMESTAMP": "0"'),
        ([("a", 0, [WEST]), ("a", 2 * 10**9, [WEST]), ("a", 9, [WEST])], "row 3: the trips now run from"),
    ],
)
def test_invalid_trace_is_rejected_with_its_cause(tmp_path, trips, message):
    with pytest.raises(InputError, match=message):
        build_taxi_workload(write_trips(tmp_path / "t.csv", *trips), make_grid())


def test_towers_need_positions_in_the_box():
    with pytest.raises(InputError, match="has no lat and lon"):
        Grid(nx.cycle_graph(3), PORTO_BOX)
    with pytest.raises(InputError, match="--box"):
        Grid(porto(10), Box(0, 0, 1, 1))


def test_every_sample_of_the_public_trace_in_the_box_is_counted_once(data_dir):
    path, graph, box = data_dir / "porto/taxi-40h.csv.gz", porto(10), PORTO_BOX
    panel = build_taxi_workload(path, Grid(graph, box)).panel

    def find_nearest_tower(row, column):
        lat = box.south + (row + 0.5) / 20 * (box.north - box.south)
        lon = box.west + (column + 0.5) / 20 * (box.east - box.west)
        squeeze = math.cos(math.radians(lat))
        return np.argmin(
            [math.hypot(n["lat"] - lat, (n["lon"] - lon) * squeeze) for n in graph.nodes.values()]
        )

    towers = [[find_nearest_tower(row, column) for column in range(20)] for row in range(20)]
    expected = np.zeros_like(panel.values)
    with gzip.open(path, "rt") as file:
        for trip in csv.DictReader(file):
            for index, (lon, lat) in enumerate(json.loads(trip["POLYLINE"])):
                if box.south <= lat <= box.north and box.west <= lon <= box.east:
                    row = min(19, int((lat - box.south) / (box.north - box.south) * 20))
                    column = min(19, int((lon - box.west) / (box.east - box.west) * 20))
                    expected[
                        towers[row][column], (int(trip["TIMESTAMP"]) + 15 * index - panel.start_s) // 900
                    ] += 1
    assert panel.values.sum() == 177_622
    np.testing.assert_array_equal(panel.values, expected)
