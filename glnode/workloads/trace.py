"""Read a raw trace in blocks, and hold the workload that is built from it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from glnode.common.errors import InputError
from glnode.series.panel import Panel
from glnode.series.readers.containers import open_text
from glnode.series.readers.delimited import stream_delimited
from glnode.series.readers.header import Header, find_header
from glnode.series.readers.raw_table import Column, RawTable, normalize_header

OnRead = Callable[[int], object]  # called with the number of bytes read from disk since the last call


@dataclass(frozen=True, eq=False)
class Workload:
    """Requests per step and tower, with counts of the trace's records."""

    panel: Panel
    counts: Mapping[str, object]
    notes: tuple[str, ...] = ()


def read_blocks(path: Path, required_header: str, on_read: OnRead | None) -> Iterator[RawTable]:
    """Yield the rows of a trace, whose header is the row that contains `required_header`."""
    key = normalize_header(required_header)

    def find_trace_header(lines: list[str]) -> Header:
        if header := find_header(lines, lambda row: key in map(normalize_header, row)):
            return header
        raise _make_format_error(str(path), required_header)

    position = 0
    with path.open("rb") as file, open_text(file, str(path)) as text:
        for table in stream_delimited(text, str(path), find_trace_header):
            yield table
            if on_read and file.seekable():
                on_read(file.tell() - position)
                position = file.tell()


def require_column(table: RawTable, header: str) -> Column:
    for column in table.columns:
        if column.key == normalize_header(header):
            return column
    raise _make_format_error(table.source, header)


def _make_format_error(source: str, header: str) -> InputError:
    return InputError(f"{source} has no {header} column, so it is not in the trace's format.")
