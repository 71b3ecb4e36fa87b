"""Azure Functions invocations as load: each owner rides in a taxi and calls the tower that serves it.

The trace is Microsoft's of 2019; the method is from Tundo et al., V-A2.
"""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.series.intervals import Observations, compute_steps
from glnode.series.observations import SECOND_US
from glnode.series.panel import Panel
from glnode.series.readers.numbers import is_number, parse_numbers
from glnode.series.readers.raw_table import Column, RawTable, is_majority, to_mask
from glnode.series.table import MAX_CELLS
from glnode.workloads.grid import Grid
from glnode.workloads.taxi import read_tower_samples
from glnode.workloads.trace import OnRead, Workload, read_blocks, require_column

CREDIT = (
    "Invocations placed by taxi positions. Data: Azure Functions trace 2019 (Microsoft, CC BY 4.0), "
    "and Moreira-Matias et al., ECML/PKDD 2015 (UCI data set 339)."
)
START_S = 1_563_148_800  # the trace has no dates; its first day is taken as Monday 15 July 2019

_DAY_MINUTES = 1440
_NO_SAMPLE = -1


class AzureCounts(TypedDict):
    owners: int
    taxis: int
    requests: int


def find_daily_files(paths: Sequence[Path]) -> dict[int, Path]:
    """Return files by day, from 0: as their names number them (`.d01.`), or else in the order given."""
    files: list[Path] = []
    for path in paths:
        matches = sorted(path.glob("invocations*.csv*")) if path.is_dir() else [path]
        if not matches:
            raise InputError(f"{path} contains no invocations_per_function_md.anon.dNN.csv file.")
        files += matches
    numbers = [int(match[1]) - 1 for file in files if (match := re.search(r"\.d(\d\d)\.", file.name))]
    days = dict(zip(numbers if len(numbers) == len(files) else range(len(files)), files, strict=False))
    if len({file.resolve() for file in days.values()}) < len(files):
        raise InputError("Two of the files are for the same day. Pass each day once.")
    return dict(sorted(days.items()))


def build_azure_workload(
    files: dict[int, Path],
    taxi_path: Path,
    grid: Grid,
    step_s: int = 900,
    seed: int = 0,
    on_read: OnRead | None = None,
) -> Workload:
    """Count invocations per step and tower. Every invocation counts once."""
    if step_s % 60:
        raise InputError(f"The Azure trace counts by the minute, so a step of {step_s} s does not fit it.")
    first_day, day_count = min(files), max(files) + 1 - min(files)
    taxi_towers = _locate_taxis(taxi_path, grid, day_count, on_read)
    taxi_day_count, taxi_count = len(taxi_towers) // _DAY_MINUTES, taxi_towers.shape[1]
    requests = np.zeros((day_count * _DAY_MINUTES, len(grid.names)))
    is_covered = np.zeros(len(requests), bool)
    taxi_by_owner: dict[str, int] = {}
    for day, path in files.items():
        for table in read_blocks(path, "HashOwner", on_read):
            owners = require_column(table, "HashOwner")
            names = owners.cells.to_pylist()
            for name in set(names) - taxi_by_owner.keys():
                # Hashing the name gives an owner the same taxi whichever days and rows are read.
                digest = hashlib.blake2b(f"{seed} {name}".encode(), digest_size=8).digest()
                taxi_by_owner[name] = int.from_bytes(digest) % taxi_count
            taxis = np.array([taxi_by_owner[name] for name in names])[owners.codes]
            for minute, invocations in _parse_invocations(table):
                index = (day - first_day) * _DAY_MINUTES + minute
                towers = taxi_towers[index % len(taxi_towers)][taxis]
                requests[index] += np.bincount(towers, invocations, len(grid.names))
                is_covered[index] = True
    if not is_covered.any():
        raise InputError(f"{files[first_day]} has no rows of data below its header.")
    note = f"The taxi trace is shorter than {day_count} days, so its first {taxi_day_count} repeat."
    counts = AzureCounts(
        owners=len(taxi_by_owner.keys() - {""}), taxis=taxi_count, requests=int(requests.sum())
    )
    panel = _aggregate_minutes(requests, is_covered, START_S + first_day * 86_400, step_s, grid.names)
    return Workload(panel, counts, (note,) if taxi_day_count < day_count else ())


def _parse_invocations(table: RawTable) -> list[tuple[int, NDArray[np.float64]]]:
    """Return each row's invocations, by the minute of the day from 0. The trace's headers count from 1."""
    columns = [column for column in table.columns if _contains_counts(column)]
    minutes = [int(column.header) if re.fullmatch(r"\d{1,4}", column.header) else 0 for column in columns]
    if len(set(minutes).intersection(range(1, _DAY_MINUTES + 1))) < max(len(minutes), 1):
        raise InputError(f"{table.source} needs one column a minute, with headers from 1 to {_DAY_MINUTES}.")
    invocations = []
    for minute, column, parsed in zip(minutes, columns, parse_numbers(table, columns, None), strict=True):
        numbers = parsed.numbers
        if (is_invalid := (numbers < 0) | (numbers > 2**53)).any():
            raise table.make_cell_error(column, is_invalid, "is not a number of invocations.")
        invocations.append((minute - 1, np.fmax(numbers, 0).take(column.codes)))
    for header in ("HashOwner", "HashFunction"):
        ids = require_column(table, header)
        is_blank = to_mask(pc.equal(ids.cells, ""))[ids.codes]
        if is_blank.any() and (is_total := is_blank & np.any([row for _, row in invocations], axis=0)).any():
            cause = f"there are invocations but no {header}. If this is a total, remove it."
            raise table.make_error(int(is_total.argmax()), None, cause)
    return invocations


def _contains_counts(column: Column) -> bool:
    return column.header.isdecimal() or (
        not column.key.startswith("hash") and is_majority(is_number, column.sample)
    )


def _aggregate_minutes(
    requests: NDArray, is_covered: NDArray, start_s: int, step_s: int, names: tuple[str, ...]
) -> Panel:
    """Return steps that start at the first minute in the files. Minutes that they lack are gaps."""
    minutes = np.flatnonzero(is_covered)
    offsets_us = (minutes - minutes[0]) * 60 * SECOND_US
    values = np.full((len(names), offsets_us[-1] // (step_s * SECOND_US) + 1), np.nan)
    for row, counts in zip(values, requests[minutes].T, strict=True):
        result = compute_steps(
            Observations.from_rows(offsets_us, counts, "sum", step_s, 60 * SECOND_US), step_s, "sum"
        )
        row[result.steps] = result.values
    return Panel(names, start_s + 60 * int(minutes[0]), step_s, values)


def _locate_taxis(path: Path, grid: Grid, day_count: int, on_read: OnRead | None) -> NDArray[np.int32]:
    """Return the (minutes, taxis) tower indices, over at most the first `day_count` days of the trace.

    Between trips and outside the box a taxi stays with its last tower, so that no invocation is lost.
    """
    tower_count = len(grid.names)
    taxi_indices: dict[str, int] = {}
    latest_by_day: dict[int, NDArray[np.int32]] = {}  # (taxis, minutes) of second * tower_count + tower
    for samples in read_tower_samples(path, grid, on_read):
        ids = require_column(samples.table, "TAXI_ID")
        if (is_blank := to_mask(pc.equal(ids.cells, ""))).any():
            raise samples.table.make_cell_error(ids, is_blank, "names no taxi.")
        taxis = np.array([taxi_indices.setdefault(name, len(taxi_indices)) for name in ids.cells.to_pylist()])
        if max(len(taxi_indices), tower_count) * day_count * _DAY_MINUTES > MAX_CELLS:
            raise InputError(
                f"{path}: {len(taxi_indices):,} taxis and {tower_count:,} towers over {day_count} days "
                f"exceed the limit of {MAX_CELLS:,} values. Pass fewer days."
            )
        taxis = taxis[ids.codes[samples.trips]]
        sample_days, seconds = np.divmod(samples.times_s, 86_400)
        block_days = set(np.unique(sample_days).tolist())
        first_days = set(sorted(block_days | latest_by_day.keys())[:day_count])
        latest_by_day = {day: latest for day, latest in latest_by_day.items() if day in first_days}
        for day in block_days & first_days:
            latest_by_day[day] = _pad_taxis(latest_by_day.get(day), len(taxi_indices))
            in_day = sample_days == day
            encoded = (seconds[in_day] % 60 * tower_count + samples.towers[in_day]).astype(np.int32)
            np.maximum.at(latest_by_day[day], (taxis[in_day], seconds[in_day] // 60), encoded)
    latest = np.hstack([_pad_taxis(latest_by_day[day], len(taxi_indices)) for day in sorted(latest_by_day)])
    return _fill_forward(latest[[taxi_indices[name] for name in sorted(taxi_indices)]], tower_count)


def _pad_taxis(latest: NDArray[np.int32] | None, taxi_count: int) -> NDArray[np.int32]:
    latest = np.empty((0, _DAY_MINUTES), np.int32) if latest is None else latest
    return np.pad(latest, ((0, taxi_count - len(latest)), (0, 0)), constant_values=_NO_SAMPLE)


def _fill_forward(latest: NDArray[np.int32], tower_count: int) -> NDArray[np.int32]:
    """Drop taxis with no sample. The others start at their first tower, and stay at their latest one."""
    latest = latest[(latest != _NO_SAMPLE).any(axis=1)]
    for row in latest:
        has_sample = row != _NO_SAMPLE
        previous = np.maximum.accumulate(np.where(has_sample, np.arange(len(row)), has_sample.argmax()))
        row[:] = row[previous] % tower_count
    return np.ascontiguousarray(latest.T)
