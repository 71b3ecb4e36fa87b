"""Resample a file's series onto one grid, and assign them to a fleet's nodes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.series.intervals import Observations, compute_steps
from glnode.series.observations import SECOND_US, format_times, quote_text
from glnode.series.panel import Panel
from glnode.series.settings import ReadSettings, Rule
from glnode.series.table import MAX_CELLS, Table

_MONTH_S = 28 * 86_400

Node = TypeVar("Node", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A fleet's series, and the node of each if the file states it."""

    panel: Panel
    owners: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    is_long: bool = False
    rows: NDArray[np.int64] | None = None  # the steps for which the file has a row, even an empty one
    rules: tuple[Rule, ...] = ()  # of each series: "sum" is a count per step, "mean" a rate per second

    @property
    def node_count(self) -> int:
        """The size of the fleet that the file describes."""
        return len(set(self.owners or self.panel.names))


def on_grid(table: Table, settings: ReadSettings, step_s: int | None = None) -> Dataset:
    """Resample `table` to its own spacing and times, or to steps that start at multiples of `step_s`."""
    step_s = _validate_step(table, step_s or table.step_s)
    is_native_step = step_s == table.step_s
    origin_s, tolerance_us = _find_phase(table, step_s) if is_native_step else (0, 0)
    step_us, shift_us = step_s * SECOND_US, tolerance_us - origin_s * SECOND_US
    row_steps = (table.times_us + shift_us) // step_us
    first, step_count = int(row_steps[0]), int(row_steps[-1] - row_steps[0]) + 1
    names = tuple(name for group in table.groups for name in group.names)
    if step_count * len(names) > MAX_CELLS:
        start, end = format_times(table.times_us[[0, -1]] // SECOND_US)
        raise InputError(
            f"{table.source}: {len(names):,} series from {start} to {end} in steps of {step_s} s "
            f"exceed the limit of {MAX_CELLS:,} values. Pass a longer --step, or shorten the file."
        )
    rules = tuple(rule or settings.rule for group in table.groups for rule in group.rules)
    blocks = []
    for group in table.groups:
        steps = (group.times_us + shift_us) // step_us - first
        has_one_row_per_step = is_native_step and (steps[1:] > steps[:-1]).all()
        if has_one_row_per_step and len(steps) == step_count:
            blocks.append(group.values)
            continue
        blocks.append(block := np.full((len(group.names), step_count), np.nan))
        if has_one_row_per_step:
            block[:, steps] = group.values
            continue
        for index, row in enumerate(block):
            series = group.get_series(index)
            if not len(series.values):
                continue
            rule = series.rule or settings.rule
            observations = (
                Observations.from_points(series.times_us + shift_us, series.values, rule, step_s)
                if is_native_step
                else Observations.from_rows(series.times_us, series.values, rule, step_s, series.interval_us)
            )
            result = compute_steps(observations, step_s, rule)
            in_range = (result.steps >= first) & (result.steps < first + step_count)
            row[result.steps[in_range] - first] = result.values[in_range]
    values = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    owners = tuple(group.node for group in table.groups if group.node is not None for _ in group.names)
    panel = Panel(names, origin_s + first * step_s, step_s, values, settings.timezone)
    rows = row_steps[np.diff(row_steps, prepend=first - 1) > 0] - first
    return Dataset(panel, owners or None, table.notes, table.is_long, rows, rules)


def _validate_step(table: Table, step_s: int | None) -> int:
    if step_s is None:
        cause = "has only one time" if len(table.times_us) == 1 else "has no regular spacing"
        raise InputError(f"{table.source} {cause}, so it gives no step. Pass --step, such as --step 15m.")
    if step_s >= _MONTH_S:
        raise InputError(f"{table.source}: a step must be under 28 days, since months differ in length.")
    if table.step_s and step_s < table.step_s:
        raise InputError(
            f"{table.source} has a row every {table.step_s} s, too few for a step of {step_s} s. "
            f"Pass --step {table.step_s}s or more."
        )
    return step_s


def _find_phase(table: Table, step_s: int) -> tuple[int, int]:
    """Return the rows' offset from multiples of the step in s, and how early a row may be in us.

    Hourly rows from India are at half past in UTC, a timer can fire early, and daily rows shift by an
    hour at a clock change. None of them may fall into the previous step.
    """
    step_us = step_s * SECOND_US
    offsets_us = table.times_us % step_us
    # Offsets are spread over the step when each series is sampled at its own.
    if np.ptp(offsets_us) and abs(np.exp(2j * np.pi * offsets_us / step_us).mean()) < 0.9:
        return 0, 0
    offsets_s, counts = np.unique((offsets_us + SECOND_US // 2) // SECOND_US % step_s, return_counts=True)
    return int(offsets_s[counts.argmax()]), step_us // 4


def assign(dataset: Dataset, nodes: Sequence[Node]) -> dict[Node, Panel]:
    """Return each node's series: those that the file assigns to it, or else in round-robin order."""
    ids = [str(node) for node in nodes]
    names = dataset.panel.names
    owners = dataset.owners or (names if dataset.is_long and set(names) == set(ids) else None)
    if owners is not None:
        indices = _map_owners(sorted(set(owners)), ids)
        node_indices = [indices[owner] for owner in owners]
    elif len(names) >= len(nodes):
        node_indices = [row % len(nodes) for row in range(len(names))]
    else:
        raise InputError(
            f"The data has {len(names)} series for {len(nodes)} nodes, and each node needs one. "
            f"Use a fleet of at most {len(names)}, or data with more series."
        )
    rows: list[list[int]] = [[] for _ in nodes]
    for row, node_index in enumerate(node_indices):
        rows[node_index].append(row)
    return {node: dataset.panel.select(node_rows) for node, node_rows in zip(nodes, rows, strict=True)}


def _map_owners(owners: list[str], ids: list[str]) -> dict[str, int]:
    """Return the index in `ids` of each of the file's nodes: by name, or in order if no name is shared."""
    if set(owners) == set(ids):
        return {node: index for index, node in enumerate(ids)}
    if len(owners) == len(ids) and set(owners).isdisjoint(ids):
        by_number = sorted(owners, key=len) if all(map(str.isdecimal, owners)) else owners
        return {owner: index for index, owner in enumerate(by_number)}
    if unknown := sorted(set(owners) - set(ids)):
        cause = f"the data's node {quote_text(unknown[0])} is not in the topology"
    else:
        cause = f"the topology's node {quote_text(min(set(ids) - set(owners)))} has no data"
    raise InputError(
        f"The data names {len(owners)} nodes and the topology has {len(ids)}: {cause}. "
        "Use the same names in both, or omit the topology and the number of nodes."
    )
