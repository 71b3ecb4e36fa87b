"""Positions on the Earth and the distances between them."""

from typing import NamedTuple

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike, NDArray

from glnode.common.errors import InputError

EARTH_RADIUS_KM = 6371.0088


class Box(NamedTuple):
    """An area in degrees, edges included."""

    south: float
    west: float
    north: float
    east: float

    def contains(self, lat: NDArray, lon: NDArray) -> NDArray[np.bool_]:
        return (lat >= self.south) & (lat <= self.north) & (lon >= self.west) & (lon <= self.east)

    def __str__(self) -> str:
        return ",".join(map(str, self))


# Central Porto, as in Tundo et al., V-A.
PORTO_BOX = Box(south=41.1369, west=-8.6338, north=41.1690, east=-8.5862)


def parse_box(text: str) -> Box:
    try:
        box = Box(*map(float, text.split(",")))
    except (TypeError, ValueError):
        raise InputError(
            f"--box {text}: expected SOUTH,WEST,NORTH,EAST in degrees, like {PORTO_BOX}"
        ) from None
    if not (-90 <= box.south < box.north <= 90 and -180 <= box.west < box.east <= 180):
        raise InputError(f"--box {text}: needs -90 <= SOUTH < NORTH <= 90 and -180 <= WEST < EAST <= 180")
    return box


def compute_haversine_km(lat_a: ArrayLike, lon_a: ArrayLike, lat_b: ArrayLike, lon_b: ArrayLike) -> NDArray:
    """Return the great-circle distance between positions in degrees. Arrays broadcast."""
    phi_a, phi_b, east = np.radians(lat_a), np.radians(lat_b), np.radians(np.subtract(lon_b, lon_a))
    haversine = np.sin((phi_b - phi_a) / 2) ** 2 + np.cos(phi_a) * np.cos(phi_b) * np.sin(east / 2) ** 2
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.minimum(haversine, 1)))


def to_cartesian_km(positions: NDArray) -> NDArray:
    """Convert (n, 2) latitudes and longitudes to (n, 3) points, preserving the order of distances."""
    lat, lon = np.radians(positions).T
    return EARTH_RADIUS_KM * np.column_stack(
        [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    )


def get_node_positions(graph: nx.Graph) -> NDArray:
    """Return (n, 2) latitudes and longitudes in node order, with NaN where a node has none."""
    return np.array(
        [(node.get("lat", np.nan), node.get("lon", np.nan)) for node in graph.nodes.values()], float
    )


def to_local_metres(longitudes: NDArray, latitudes: NDArray, origin: tuple[float, float]) -> NDArray:
    """Project positions near `origin` (longitude, latitude) to (n, 2) metres east and north of it."""
    return (np.column_stack([longitudes, latitudes]) - origin) * _get_metres_per_degree(origin)


def from_local_metres(points: NDArray, origin: tuple[float, float]) -> NDArray:
    """Invert `to_local_metres`: return (n, 2) longitudes and latitudes."""
    return origin + points / _get_metres_per_degree(origin)


def _get_metres_per_degree(origin: tuple[float, float]) -> NDArray:
    return np.radians(1000 * EARTH_RADIUS_KM) * np.array([np.cos(np.radians(origin[1])), 1])
