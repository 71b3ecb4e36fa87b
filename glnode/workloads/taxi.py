"""Porto's taxi trajectories as load: each GPS sample is a request to the tower of its grid cell.

The traces are from Moreira-Matias et al., ECML/PKDD 2015; the method from Tundo et al., V-A2.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.series.observations import SECOND_US, format_times
from glnode.series.panel import Panel
from glnode.series.readers.raw_table import Column, RawTable, match_regex, to_mask
from glnode.series.readers.times import parse_times
from glnode.series.table import MAX_CELLS
from glnode.workloads.grid import Grid
from glnode.workloads.trace import OnRead, Workload, read_blocks, require_column

CREDIT = "Taxi positions as requests. Data: Moreira-Matias et al., ECML/PKDD 2015 (UCI data set 339)."
SAMPLE_S = 15
MAX_DAYS = 3660

_DELIMITERS = "[] \t\n\r\f"
_NUMBER = r"\s*-?\d+(\.\d+)?([eE][+-]?\d+)?\s*"
_POINT = rf"\s*\[{_NUMBER},{_NUMBER}\]\s*"
_POLYLINE = rf"^(\[(\s*|{_POINT}(,{_POINT})*)\])?$"


class TaxiCounts(TypedDict):
    trips: int
    samples_outside_box: int
    requests: int


@dataclass(frozen=True, eq=False)
class GpsSamples:
    """The GPS samples of one block of trips. A trip's samples are consecutive and in time order."""

    table: RawTable
    trips: NDArray[np.intp]  # each sample's row in `table`
    times_s: NDArray[np.int64]
    longitudes: NDArray[np.float64]
    latitudes: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class TowerSamples:
    """The samples of one block that are inside a grid's box, with the tower that serves each."""

    table: RawTable
    trips: NDArray[np.intp]
    times_s: NDArray[np.int64]
    towers: NDArray[np.intp]
    outside_count: int


def read_gps_samples(path: Path, on_read: OnRead | None = None) -> Iterator[GpsSamples]:
    for table in read_blocks(path, "POLYLINE", on_read):
        columns = [require_column(table, header) for header in ("TIMESTAMP", "POLYLINE")]
        is_trip = np.any(
            [to_mask(pc.not_equal(column.cells, ""))[column.codes] for column in columns], axis=0
        )
        if not is_trip.any():
            continue
        if not is_trip.all():
            table.filter_rows(is_trip)
        starts, polylines = (table.columns[column.index] for column in columns)
        longitudes, latitudes, lengths = _parse_polylines(table, polylines)
        trips = np.repeat(np.arange(len(lengths)), lengths)
        offsets = np.arange(len(trips)) - (np.cumsum(lengths) - lengths)[trips]
        times_s = _parse_starts_s(table, starts)[trips] + SAMPLE_S * offsets
        yield GpsSamples(table, trips, times_s, longitudes, latitudes)


def read_tower_samples(path: Path, grid: Grid, on_read: OnRead | None = None) -> Iterator[TowerSamples]:
    sample_count = 0
    for block in read_gps_samples(path, on_read):
        inside = np.flatnonzero(grid.box.contains(block.latitudes, block.longitudes))
        towers = grid.find_towers(block.latitudes[inside], block.longitudes[inside])
        sample_count += len(inside)
        outside_count = len(block.trips) - len(inside)
        yield TowerSamples(block.table, block.trips[inside], block.times_s[inside], towers, outside_count)
    if not sample_count:
        raise InputError(f"{path} has no GPS sample inside the box {grid.box}. Pass its area as --box.")


def _parse_starts_s(table: RawTable, starts: Column) -> NDArray[np.int64]:
    times = parse_times(table, starts, "UTC")
    for cell, error in times.errors.items():
        raise table.make_cell_error(starts, np.arange(len(starts.cells)) == cell, f"{error}.")
    return times.earlier[starts.codes] // SECOND_US


def _parse_polylines(table: RawTable, polylines: Column) -> tuple[NDArray, NDArray, NDArray]:
    """Return all longitudes, all latitudes, and the number of positions in each row."""
    if (is_invalid := ~match_regex(polylines.cells, _POLYLINE)).any():
        cause = "is not a list of [longitude, latitude]. Remove the row."
        raise table.make_cell_error(polylines, is_invalid, cause)
    texts = pc.ascii_trim(polylines.cells.take(polylines.codes), _DELIMITERS)
    numbers = pc.split_pattern(pc.if_else(pc.equal(texts, ""), None, texts), ",")
    flat = pc.ascii_trim(numbers.flatten(), _DELIMITERS).cast(pa.float64()).to_numpy()
    return flat[0::2], flat[1::2], numbers.value_lengths().fill_null(0).to_numpy() // 2


def build_taxi_workload(path: Path, grid: Grid, step_s: int = 900, on_read: OnRead | None = None) -> Workload:
    """Count requests per step and tower. Every sample inside the box counts, whatever its trip's id."""
    tower_count = len(grid.names)
    requests = np.zeros((0, tower_count))  # (steps from `first`, towers)
    first = trip_count = outside_count = 0
    for samples in read_tower_samples(path, grid, on_read):
        trip_count += len(samples.table.row_numbers)
        outside_count += samples.outside_count
        if not len(samples.times_s):
            continue
        steps = samples.times_s // step_s
        first = first if len(requests) else int(steps.min())
        before, after = max(0, first - int(steps.min())), max(0, int(steps.max()) + 1 - first - len(requests))
        _check_span(samples, first - before, before + len(requests) + after, step_s, tower_count)
        if before or after:
            requests, first = np.pad(requests, ((before, after), (0, 0))), first - before
        np.add.at(requests.reshape(-1), (steps - first) * tower_count + samples.towers, 1.0)
    counts = TaxiCounts(trips=trip_count, samples_outside_box=outside_count, requests=int(requests.sum()))
    return Workload(Panel(grid.names, first * step_s, step_s, np.ascontiguousarray(requests.T)), counts)


def _check_span(samples: TowerSamples, first: int, step_count: int, step_s: int, tower_count: int) -> None:
    start, end = format_times([first * step_s, (first + step_count) * step_s])
    if step_count * step_s > MAX_DAYS * 86_400:
        outlier_row = int(samples.trips[np.abs(samples.times_s - np.median(samples.times_s)).argmax()])
        cause = f"the trips now run from {start} to {end}, over the limit of {MAX_DAYS:,} days."
        raise samples.table.make_error(outlier_row, None, f"{cause} Correct or remove this one.")
    if step_count * tower_count > MAX_CELLS:
        raise InputError(
            f"{tower_count:,} towers from {start} to {end} exceed the limit of {MAX_CELLS:,} values. "
            "Pass a longer --step."
        )
