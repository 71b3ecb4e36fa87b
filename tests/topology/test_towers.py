import gzip

import networkx as nx
import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.series.readers import delimited
from glnode.topology.geography import PORTO_BOX, Box, get_node_positions, parse_box
from glnode.topology.towers import build_topology, read_towers

# Two cells share a mast, and one is in Lisbon.
CELLS = [(41.15, -8.61), (41.14, -8.6), (38.72, -9.14), (41.15, -8.61), (41.169, -8.5862)]
IN_PORTO = [[41.14, -8.6], [41.15, -8.61], [41.169, -8.5862]]
HEADER = "radio,mcc,net,area,cell,unit,lon,lat,range,samples,changeable,created,updated,averageSignal\n"
EXPORT = "".join(f"LTE,268,1,10,7,,{lon},{lat},1000,4,1,1459692000,1459692000,0\n" for lat, lon in CELLS)


@pytest.fixture
def read(tmp_path):
    def read(content, *arguments):
        path = tmp_path / "cells.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_towers(path, *arguments)

    return read


@pytest.mark.parametrize(
    "content",
    [
        HEADER + EXPORT,
        EXPORT,
        gzip.compress(EXPORT.encode(), mtime=0),
        "".join(reversed(EXPORT.splitlines(keepends=True))),
        ("Towers, March\n\n" + HEADER.upper() + "\n" + EXPORT + ",,,\n").replace("\n", "\r\n"),
        (HEADER + EXPORT).replace(",", ";").replace(".", ",").encode("utf-8-sig"),
        (HEADER + EXPORT).replace(",", "\t").encode("utf-16"),
        '"Latitude (deg)", "Longitude (deg)"\n' + "".join(f'"{lat}", "{lon}"\n' for lat, lon in CELLS),
    ],
    ids=["header", "no header", "gzip", "reversed", "title", "semicolons", "utf-16", "own table"],
)
def test_each_way_of_saving_gives_the_distinct_positions_in_the_box(read, content, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_SIZE", 1)
    towers = read(content)
    assert (towers.positions.tolist(), towers.rows_without_position) == (IN_PORTO, 0)


def test_another_box(read):
    assert read(EXPORT, Box(38, -10, 39, -9)).positions.tolist() == [[38.72, -9.14]]


def test_rows_without_a_position_are_counted(read):
    towers = read("lat,lon\n41.15,-8.61\n41.14,\nabc,-8.6\n411.5,-8.6\n41.1\n")
    assert (towers.positions.tolist(), towers.rows_without_position) == ([[41.15, -8.61]], 4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("cell,x,y\n1,2,3\n", "no header with lat and lon"),
        ("lat,lon,lat\n1,2,3\n", "more than one"),
        (HEADER, "no row with a latitude"),
        ("lat,lon\n38.72,-9.14\n", "no tower inside the box .* first is at 38.72,-9.14. Pass --box"),
        ('lat,lon\n"41.15,-8.61\n41.14,-8.6\n', "row 2: a quote is never closed"),
        (gzip.compress(EXPORT.encode() * 500, mtime=0)[:-30], "damaged or incomplete"),
    ],
    ids=range(7),
)
def test_unusable_file_is_rejected_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("text", ["1,2,3", "a,b,c,d", "42,-8,41,-7", "nan,0,1,1"])
def test_bad_box(text):
    with pytest.raises(InputError, match="--box"):
        parse_box(text)


@pytest.mark.parametrize(("nodes", "k", "message"), [(4, 2, "only 3 distinct"), (3, 3, "at least 4 nodes")])
def test_impossible_graph_is_rejected(read, nodes, k, message):
    with pytest.raises(InputError, match=message):
        build_topology(read(EXPORT), nodes, k)


@pytest.mark.parametrize(("nodes", "k"), [(10, 3), (50, 15), (200, 3)])
def test_real_towers_make_a_k_edge_connected_graph(data_dir, nodes, k):
    graph = build_topology(read_towers(data_dir / "porto/cells.csv"), nodes, k)
    positions = get_node_positions(graph)
    assert len(np.unique(positions, axis=0)) == nodes
    assert PORTO_BOX.contains(*positions.T).all()
    assert nx.edge_connectivity(graph) == k
    assert graph.number_of_edges() <= 1.05 * nodes * k / 2 + 1
