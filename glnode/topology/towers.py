"""Sample cell towers from an OpenCelliD export, which may be gigabytes, and link them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TextIO

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.series.readers.containers import open_text
from glnode.series.readers.delimited import stream_delimited
from glnode.series.readers.header import Header, find_header
from glnode.series.readers.raw_table import Column, match_regex, normalize_header, to_mask
from glnode.topology.defaults import check_size, link_sites
from glnode.topology.geography import PORTO_BOX, Box

CREDIT = "Tower positions: OpenCelliD (CC BY-SA 4.0)."

_COORDINATE_KEYS = ({"lat", "latitude"}, {"lon", "long", "lng", "longitude"})
# The first columns of a country's export, which has no header.
_EXPORT_NAMES = ["radio", "mcc", "net", "area", "cell", "unit", "lon", "lat"]
_DECIMAL = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


@dataclass(frozen=True)
class Towers:
    positions: NDArray  # (n, 2) latitude and longitude: distinct, sorted, inside the box
    rows_without_position: int


def build_topology(towers: Towers, nodes: int, connectivity: int, seed: int = 0) -> nx.Graph:
    """Sample `nodes` of the towers with `seed`, and add short links that give this edge connectivity."""
    check_size(nodes, connectivity)
    if nodes > len(towers.positions):
        raise InputError(
            f"The box contains only {len(towers.positions):,} distinct tower positions, not {nodes:,}. "
            "Lower --nodes or widen --box."
        )
    graph = link_sites(
        np.random.default_rng(seed).choice(towers.positions, nodes, replace=False), connectivity
    )
    graph.graph.update(name=f"{nodes} towers, {connectivity}-edge-connected", credit=CREDIT)
    return graph


def read_towers(path: Path, box: Box = PORTO_BOX, encoding: str | None = None) -> Towers:
    """Read the towers in `box`. Cells with the same position, to six decimals, are one tower."""
    inside, invalid_count, example = [], 0, None
    with path.open("rb") as file, open_text(file, str(path), encoding) as text:
        for lat, lon in _read_coordinates(text, path):
            is_valid = (np.abs(lat) <= 90) & (np.abs(lon) <= 180)
            invalid_count += int((~is_valid).sum())
            if example is None and is_valid.any():
                example = f"{lat[is_valid][0]:g},{lon[is_valid][0]:g}"
            # As complex numbers, pairs sort and compare in one pass.
            inside.append(np.unique((lat + 1j * lon)[box.contains(lat, lon)].round(6)))
    if example is None:
        raise InputError(f"{path} has no row with a latitude and a longitude in decimal degrees.")
    distinct = np.unique(np.concatenate(inside))
    if not len(distinct):
        raise InputError(
            f"{path} has no tower inside the box {box}; its first is at {example}. "
            "Pass --box SOUTH,WEST,NORTH,EAST."
        )
    return Towers(np.column_stack([distinct.real, distinct.imag]), invalid_count)


def _read_coordinates(text: TextIO, path: Path) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield latitudes and longitudes in blocks, with NaN where a row has no number."""
    for table in stream_delimited(
        text, str(path), partial(_find_tower_header, path), set().union(*_COORDINATE_KEYS)
    ):
        latitude, longitude = (
            next(column for column in table.columns if column.key in keys) for keys in _COORDINATE_KEYS
        )
        has_text = [to_mask(pc.not_equal(column.cells, ""))[column.codes] for column in table.columns]
        is_filled = np.any(has_text, axis=0)
        yield _parse_degrees(latitude)[is_filled], _parse_degrees(longitude)[is_filled]


def _find_tower_header(path: Path, lines: list[str]) -> Header:
    def count_coordinates(row: list[str]) -> list[int]:
        return [sum(normalize_header(cell) in keys for cell in row) for keys in _COORDINATE_KEYS]

    def get_export_names(row: list[str]) -> list[str] | None:
        is_export = len(row) > 7 and not row[0].isdigit() and all(map(str.isdigit, row[1:5]))
        return _EXPORT_NAMES if is_export else None

    header = find_header(lines, lambda row: all(count_coordinates(row)), get_export_names)
    if header is None:
        raise InputError(
            f"{path} has no header with lat and lon columns, and its rows do not start as an OpenCelliD "
            f"export's do ({','.join(_EXPORT_NAMES)})."
        )
    if count_coordinates(header.names or []) != [1, 1]:
        raise InputError(f"{path} has more than one latitude or longitude column. Keep one of each.")
    return header


def _parse_degrees(column: Column) -> NDArray:
    with suppress(pa.ArrowInvalid):
        return column.cells.cast(pa.float64()).to_numpy()[column.codes]
    texts = pc.utf8_trim(pc.utf8_normalize(column.cells, "NFKC"), " '°")
    # Degrees are below 1,000, so a comma can only be a decimal mark.
    texts = pc.replace_substring(pc.replace_substring(texts, ",", "."), "\u2212", "-")
    numbers = pc.if_else(match_regex(texts, _DECIMAL), texts, None).cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False)[column.codes]
