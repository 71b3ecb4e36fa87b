"""Import an uploaded data file.

A child process parses it, so that the reader's libraries and the file's cells never stay in the node's
memory, and a file too large for the machine ends only the child. Run as a module, this is that child.
"""

import asyncio
import contextlib
import math
import os
import sys
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import msgpack
import numpy as np
from pydantic import BaseModel

from glnode.common.errors import InputError
from glnode.daemon.points import Points, WriteResult, format_duration, format_timestamp
from glnode.series.files import read_table
from glnode.series.intervals import Observations
from glnode.series.observations import SECOND_US, quote_text
from glnode.series.settings import ReadSettings, Rule
from glnode.series.table import Table

if TYPE_CHECKING:
    from glnode.daemon.series_store import SeriesStore

_BATCH_POINTS = 250_000
_MIN_SPACING_ROWS = 8  # fewer rows are no evidence that a file is coarser than the step
_COLUMN_TYPES = np.int32, np.int64, np.int64, np.float64, np.uint8  # series, start, duration, value, flags


class Upload(BaseModel):
    """The first line that the child receives. The file follows it."""

    name: str
    reading: dict[str, Any]  # the ReadSettings that were set
    step_s: int
    interval_s: float | None
    is_sparse: bool


class _Summary(NamedTuple):
    """The first frame that the child sends. Batches of columns follow it, and then None."""

    error: str | None
    names: list[str]
    unit_rules: list[Rule | None]
    notes: list[str]
    newest: list[bytes]  # a batch with the last observation of each series


async def import_file(
    store: "SeriesStore", body: AsyncIterator[bytes], upload: Upload, rule: Rule | None
) -> WriteResult:
    """Store the observations of the file in `body`. Nothing is stored unless all of the file is valid."""
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        limit=2**20,
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is for the node, which then ends the child
    )
    assert child.stdin and child.stdout
    try:
        child.stdin.write(upload.model_dump_json().encode() + b"\n")
        async for piece in body:
            child.stdin.write(piece)
            await child.stdin.drain()
        child.stdin.close()
        summary = _Summary(*await _receive_frame(child.stdout))
        if summary.error:
            raise InputError(summary.error)
        await store.validate_points(_decode_batch(summary.newest, summary, rule))
        result = WriteResult(warnings=summary.notes)
        while batch := await _receive_frame(child.stdout):
            result.add(await store.write(_decode_batch(batch, summary, rule)))
        result.warnings += _describe_staleness(store, result)
        return result
    except (asyncio.IncompleteReadError, ConnectionError):
        raise InputError(
            f"{upload.name}: the reader ended early, as when memory runs out; split the file"
        ) from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        # asyncio reports the child's exit only after the pipe is drained.
        await child.stdout.read()
        await child.wait()


def _describe_staleness(store: "SeriesStore", result: WriteResult) -> list[str]:
    newest_s = store.get_newest_times_s()
    end_s = max((newest_s.get(name, 0) for name in result.series), default=math.inf)
    if end_s + store.step_s + store.stale_after_s > store.clock.now():
        return []
    return [
        f"The data ends at {format_timestamp(end_s)}. "
        "Until newer points come, its forecasts start from there, "
        "are marked stale, and give an autoscaler no value."
    ]


async def _receive_frame(pipe: asyncio.StreamReader) -> Any:
    size = int.from_bytes(await pipe.readexactly(8), "little")
    return msgpack.unpackb(await pipe.readexactly(size))


def _decode_batch(batch: list[bytes], summary: _Summary, rule: Rule | None) -> Points:
    series, starts_us, durations_us, values, flags = map(np.frombuffer, batch, _COLUMN_TYPES)
    return Points(summary.names, series, starts_us, values, rule, durations_us, flags, summary.unit_rules)


# The child


def _encode_batch(parts: list[tuple[int, Observations]]) -> list[bytes]:
    series = np.repeat([index for index, _ in parts], [len(part) for _, part in parts])
    merged = Observations.concatenate([part for _, part in parts])
    columns = series, merged.starts_us, merged.durations_us, merged.values, merged.flags
    return [
        column.astype(dtype, copy=False).tobytes()
        for column, dtype in zip(columns, _COLUMN_TYPES, strict=True)
    ]


def _check_spacing(table: Table, upload: Upload) -> None:
    if upload.is_sparse or upload.interval_s or len(table.times_us) < _MIN_SPACING_ROWS:
        return
    if table.step_s and table.step_s > upload.step_s:
        spacing = format_duration(table.step_s)
        raise InputError(
            f"{upload.name} has a row every {spacing}, "
            f"but this node's step is {format_duration(upload.step_s)}. "
            f"Run the node with --step {spacing}, or pass --interval {spacing} to share each row among the "
            "steps that it covers, or --sparse if each row is the load of one step."
        )


def _iter_frames(table: Table, upload: Upload) -> Iterator[Any]:
    notes = list(table.notes)
    if empty := [series.name for series in table.series if not len(series.values)]:
        notes.append(f"Left out {len(empty):,} series with no values. The first is {quote_text(empty[0])}.")
    newest = [
        (index, Observations.from_points(series.times_us[-1:], series.values[-1:], "sum", upload.step_s))
        for index, series in enumerate(table.series)
    ]
    names, unit_rules = [series.name for series in table.series], [series.rule for series in table.series]
    yield _Summary(None, names, unit_rules, notes, _encode_batch(newest))
    parts, size = [], 0
    for index, series in enumerate(table.series):
        interval_us = round(upload.interval_s * SECOND_US) if upload.interval_s else series.interval_us
        # The node decides between count and rate, since it knows the series' rule.
        observations = Observations.from_rows(
            series.times_us, series.values, "sum", upload.step_s, interval_us
        )
        # Newest first, so that rows beyond the retention are skipped, not stored and then deleted.
        for stop in range(len(observations), 0, -_BATCH_POINTS):
            parts.append((index, observations[max(stop - _BATCH_POINTS, 0) : stop]))
            size += min(stop, _BATCH_POINTS)
            if size >= _BATCH_POINTS:
                yield _encode_batch(parts)
                parts, size = [], 0
    if parts:
        yield _encode_batch(parts)
    yield None


def _run_child() -> None:
    if not (line := sys.stdin.buffer.readline()):
        return
    upload = Upload.model_validate_json(line)
    try:
        table = read_table(
            sys.stdin.buffer.read(), ReadSettings(**upload.reading), upload.name, upload.step_s
        )
        _check_spacing(table, upload)
        frames = _iter_frames(table, upload)
    except InputError as error:
        frames = iter([_Summary(str(error), [], [], [], [])])
    for frame in frames:
        packed = msgpack.packb(frame)
        sys.stdout.buffer.writelines([len(packed).to_bytes(8, "little"), packed])
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):
        _run_child()
