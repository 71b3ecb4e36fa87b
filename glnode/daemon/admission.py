"""Check a batch of observations against the limits and the stored history, before it is written."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.daemon.history_window import MAX_AHEAD_S, SeriesWindow
from glnode.daemon.points import Points, WriteResult
from glnode.daemon.storage.archive import Archive, find_cutoff_us
from glnode.daemon.storage.chunks import merge_observations
from glnode.daemon.storage.journal import SERIES_ROW
from glnode.series.intervals import POINT, RATE, Observations
from glnode.series.observations import MAX_VALUE, SECOND_US, TOO_LARGE, check_name
from glnode.series.overlaps import Integers

_NOT_FINITE = "the value is not a finite number, so it counts as a gap"


def validate_points(
    points: Points, known_names: Container[str], now_s: float, result: WriteResult, partial: bool = False
) -> Points:
    """Return the valid points. One over a limit rejects the batch, or is skipped if `partial` is set."""

    def skip_points(mask: NDArray[np.bool_], cause: str, rejects_batch: bool = True) -> None:
        nonlocal points
        if result.record_skips(points, mask, cause):
            if rejects_batch and not partial:
                raise InputError(f"{result.skips[cause][1]}: {cause}. Nothing was stored.")
            points = points[~mask]

    if result.record_skips(points, is_gap := ~np.isfinite(points.values), _NOT_FINITE):
        points = replace(points, values=np.where(is_gap, np.nan, points.values))
    skip_points(points.values < 0, "the value is negative, so it is not load", rejects_batch=False)
    skip_points(points.values > MAX_VALUE, f"the value {TOO_LARGE}")
    skip_points(
        (points.times_us > (now_s + MAX_AHEAD_S) * SECOND_US) & ~np.isnan(points.values),
        "the time is more than a day ahead of this node's clock; check the year and both clocks",
    )
    invalid: dict[str, list[int]] = {}
    if not all(map(known_names.__contains__, points.names)):
        for index in np.flatnonzero(np.bincount(points.series)).tolist():
            name = points.names[index]
            if name not in known_names and (cause := _find_name_error(name)):
                invalid.setdefault(cause, []).append(index)
    for cause, indices in invalid.items():
        skip_points(np.isin(points.series, indices), cause)
    return points


def mark_step_totals(
    records: Integers, archive: Archive, windows: Mapping[int, SeriesWindow], step_us: int
) -> None:
    """State the interval of points that are totals of consecutive steps, over finer stored points.

    Without an interval, each would replace only the first of its step's points, and add to the others.
    """
    starts_us, ids = records[0], records[SERIES_ROW]
    earlier_rows = np.flatnonzero(starts_us < archive.newest_us[ids])
    if len(earlier_rows) < 2:
        return
    for series_id, rows in _group_rows(ids, earlier_rows):
        window = windows.get(series_id)
        if len(rows) < 2 or (window and not window.has_finer_points) or (starts_us[rows] % step_us).any():
            continue
        stored = archive.read(series_id, int(starts_us[rows].min()), int(starts_us[rows].max()) + step_us)
        stored = stored[stored.has_flag(POINT) & ~stored.has_flag(RATE)]
        firsts, stops = stored.starts_us.searchsorted((starts_us[rows], starts_us[rows] + step_us))
        matched, firsts, stops = (column[stops - firsts > 1] for column in (rows, firsts, stops))
        cumulative, values = np.append(0, stored.values.cumsum()), Observations(records).values[matched]
        replaced = np.where(stored.starts_us[firsts] == starts_us[matched], stored.values[firsts], values)
        is_total = np.abs(values - cumulative[stops] + cumulative[firsts]) < np.abs(values - replaced)
        if len(matched) > 1 and is_total.mean() > 0.5:
            records[3, matched] &= ~POINT


def find_expired_records(records: Integers, archive: Archive, retention_us: int) -> NDArray[np.bool_]:
    """Return a mask of the records that more than the retention of data would follow."""
    starts_us, ids = records[0], records[SERIES_ROW]
    newest_us = archive.newest_us.copy()
    np.maximum.at(newest_us, ids, starts_us)
    is_expired = starts_us < newest_us[ids] - retention_us
    if not is_expired.any():
        return is_expired
    for series_id, rows in _group_rows(ids, np.flatnonzero(np.isin(ids, ids[is_expired]))):
        added = Observations(records[:SERIES_ROW].take(rows, axis=1))
        merged = merge_observations([archive.read(series_id, int(added.starts_us.min())), added])
        is_expired[rows] = added.starts_us < find_cutoff_us(merged, retention_us)
    return is_expired & ~np.isnan(Observations(records).values)


def _group_rows(ids: Integers, rows: Integers) -> Iterator[tuple[int, Integers]]:
    """Yield each series id among `rows`, with its rows in order."""
    rows = rows[np.argsort(ids[rows], kind="stable")]
    for first, stop in pairwise([*np.flatnonzero(np.diff(ids[rows], prepend=-1)).tolist(), len(rows)]):
        yield int(ids[rows[first]]), rows[first:stop]


def _find_name_error(name: str) -> str | None:
    try:
        check_name(name)
    except ValueError as error:
        return str(error)
    return "a URL cannot hold that name" if name in (".", "..") else None
