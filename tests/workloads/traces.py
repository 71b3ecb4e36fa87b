"""Tiny traces in the public formats, over two towers."""

import json

import networkx as nx

from glnode.topology.geography import PORTO_BOX
from glnode.workloads.grid import Grid

MIDNIGHT_S = 1_372_636_800
WEST, EAST, OUTSIDE = [-8.63, 41.15], [-8.59, 41.15], [-8.7, 41.15]


def make_grid():
    graph = nx.Graph()
    for name, (lon, lat) in (("west", WEST), ("east", EAST)):
        graph.add_node(name, lat=lat, lon=lon)
    return Grid(graph, PORTO_BOX)


def write_trips(path, *trips):
    """Each trip is a taxi, seconds since midnight and positions. All share one trip id."""
    rows = [
        f'"1","{taxi}","{MIDNIGHT_S + start_s}","{json.dumps(points)}"\n' for taxi, start_s, points in trips
    ]
    path.write_text('"TRIP_ID","TAXI_ID","TIMESTAMP","POLYLINE"\n' + "".join(rows))
    return path


def write_day(path, *functions, first_minute=1):
    """Each function is an owner and its invocations a minute."""
    minutes = range(first_minute, first_minute + len(functions[0][1]))
    rows = [["HashOwner", "HashApp", "HashFunction", "Trigger", *minutes]]
    rows += [[owner, "app", "function", "http", *calls] for owner, calls in functions]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path
