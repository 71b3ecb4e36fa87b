"""Parse delimited text into a raw table with Arrow's CSV reader."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from glnode.common.errors import InputError
from glnode.series.readers.header import MAX_HEADER_LINES, Header, detect_header, is_time_cell
from glnode.series.readers.layout import is_label_header
from glnode.series.readers.numbers import NULL_VALUES, is_number
from glnode.series.readers.raw_table import (
    NumberColumn,
    RawTable,
    check_size,
    format_truncated_list,
    match_regex,
    normalize_header,
)
from glnode.series.settings import ReadSettings

MAX_LINE_LENGTH = 2**24

_BLOCK_SIZE = 2**22
_BLOCK_SIZE_PER_COLUMN = 4096  # keeps the chunks of a very wide file from becoming tiny
_HEADER_SEARCH_SIZE = 2**17
_MIN_HEADER_LINES = 12
_MAX_LINES_PER_CELL = 64
_TEXT = pa.dictionary(pa.int32(), pa.string())
# Cells that survive conversion to float64: no leading zero, at most 15 digits before the decimal mark.
_PLAIN_NUMBERS = re.compile(r"(?:(?:-?(?:0|[1-9]\d{0,14})(?:[.,]\d+)?(?:[eE][+-]?\d+)?|NaN)?\n)+", re.ASCII)


def read_delimited(data: bytes, source: str, settings: ReadSettings) -> RawTable:
    """Read a complete UTF-8 table, whose header is detected from the position of its times."""
    lines = _read_first_lines(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), source)
    header = detect_header(lines)
    start = len("".join(lines[: header.line_count]).encode())
    if start == len(data):
        raise InputError(f"{source} has no rows of data below its header.")
    line_count = _count_lines(data, start)
    check_size(source, line_count, header.column_count)
    parser = _Parser(source, header)
    table = parser.parse_numbers(data, start, line_count, settings) or parser.parse_text(
        data[start:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    )
    table.preamble = header.preamble
    if header.names is None:
        table.notes.append("The file has no header, so its columns are named by position.")
    if short_rows := parser.short_rows:
        rows = format_truncated_list([f"row {row}" for row in short_rows[:3]], total=len(short_rows))
        table.notes.append(f"Rows with fewer cells than the header have gaps at their ends: {rows}.")
    return table


def read_rows(rows: Iterable[Sequence[object]], source: str, settings: ReadSettings) -> RawTable:
    """Read rows of Python values as the CSV file that contains them."""
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_format_cell, row) for row in rows)
    return read_delimited(text.getvalue().encode(errors="replace"), source, settings)


def stream_delimited(
    text: TextIO, source: str, find: Callable[[list[str]], Header], keys: Collection[str] = ()
) -> Iterator[RawTable]:
    """Read a table of any size in blocks of rows. `find` returns the header, given the first lines.

    With `keys`, columns other than those and the first may be omitted, which is faster.
    """
    lines = _read_first_lines(text, source)
    header = find(lines)
    parser = _Parser(source, header)
    for block in _iterate_blocks(text, lines, header, source):
        check_size(source, block.count(b"\n"), header.column_count)
        # An unclosed quote is detected only in a column that is parsed.
        yield parser.parse_text(block, () if b'"' in block else keys)


def _format_cell(value: object) -> object:
    if not isinstance(value, float):
        return value
    if value.is_integer():
        return int(value)
    # A fourth decimal shows that the point in 1.234 is not a thousands separator.
    return f"{value}0" if repr(value)[-4:-3] == "." else value


def _count_lines(data: bytes, start: int) -> int:
    """NumPy compares bytes several times as fast as `bytes.count`."""
    array = np.frombuffer(data, np.uint8, offset=start)
    slices = [array[offset : offset + 2**18] for offset in range(0, len(array), 2**18)]
    counts = [sum(np.count_nonzero(part == end) for part in slices) for end in b"\n\r" if end in data]
    return int(max(counts, default=0)) + (data[-1] not in b"\n\r")


def _read_line(text: TextIO, source: str) -> str:
    line = text.readline(MAX_LINE_LENGTH)
    if len(line) == MAX_LINE_LENGTH:
        raise InputError(f"{source} has a line over the limit of {MAX_LINE_LENGTH:,} characters.")
    return line


def _read_first_lines(text: TextIO, source: str) -> list[str]:
    lines: list[str] = []
    size = 0
    for line in islice(iter(lambda: _read_line(text, source), ""), MAX_HEADER_LINES):
        lines.append(line)
        size += len(line)
        if size >= _HEADER_SEARCH_SIZE and len(lines) >= _MIN_HEADER_LINES:
            break
    if not (start := "".join(lines).lstrip()):
        cause = f"is empty, or begins with {MAX_HEADER_LINES} empty lines" if lines else "is empty"
        raise InputError(f"{source} {cause}.")
    if re.match(r"<([!?]|html)", start):
        raise InputError(f"{source} contains XML or a web page. Export the data as CSV.")
    return lines


def _iterate_blocks(text: TextIO, first_lines: list[str], header: Header, source: str) -> Iterator[bytes]:
    """Yield complete rows as UTF-8. Only the file's last line can lack its newline."""
    check_size(source, column_count=header.column_count)
    start = "".join(first_lines[header.line_count :])
    size = max(_BLOCK_SIZE, _BLOCK_SIZE_PER_COLUMN * header.column_count)
    while block := start + text.read(size) + _read_line(text, source):
        start = ""
        quote_count = block.count('"') if '"' in block else 0
        for _ in range(_MAX_LINES_PER_CELL):
            if quote_count % 2 == 0:
                break
            line = _read_line(text, source)
            block, quote_count = block + line, quote_count + line.count('"')
        yield block.encode(errors="replace")


class _Parser:
    """Parses consecutive blocks of one file, and numbers their rows."""

    def __init__(self, source: str, header: Header) -> None:
        self._source, self._header, self._separator = source, header, header.separator
        self._names = [f"column {index + 1}" for index in range(header.column_count)]
        self._headers = ((header.names or self._names) + [""] * len(self._names))[: len(self._names)]
        self._named_count = max((index + 1 for index, name in enumerate(self._headers) if name), default=0)
        self._next_row = header.row_count + 1
        self.short_rows: list[int] = []

    def parse_numbers(
        self, data: bytes, start: int, line_count: int, settings: ReadSettings
    ) -> RawTable | None:
        """Parse a regular table with its numeric columns converted by Arrow, or return None if it is not one.

        The result equals that of `parse_text`, which handles every other number format.
        """
        rows = [row for row in self._header.data_rows if len(row) == len(self._names)]
        requested = f"{settings.series_column or ''},{settings.time_column or ''}".casefold()
        requested_headers = {header.strip() for header in requested.split(",")}
        samples = {
            name: sample
            for name, header, cells in zip(self._names, self._headers, zip(*rows, strict=True), strict=False)
            if _PLAIN_NUMBERS.fullmatch(sample := "\n".join(cells) + "\n")
            and not is_label_header(header, requested_headers)
        }
        sample = "".join(samples.values())
        if not samples or self._has_padding(data, start):
            return None
        mark = {"point": ".", "comma": ",", None: "," if "," in sample else "."}[settings.decimal]
        # Arrow's integer parser is the faster one, but it would accept 0x1F.
        try_integers = mark not in sample and all(data.find(letter, start) < 0 for letter in b"xX")
        for number_type in (pa.int64(), pa.float64()) if try_integers else (pa.float64(),):
            with suppress(pa.ArrowInvalid):
                parsed = self._read_csv(data, start, dict.fromkeys(samples, number_type), mark)
                break
        else:
            return None
        if parsed.num_rows != line_count:
            return None
        table = self._build_table(parsed, np.arange(parsed.num_rows))
        assert table.matrix is not None
        if number_type == pa.int64() or settings.decimal or data.find(mark.encode(), start) < 0:
            return table
        table.defaults["decimal"] = "point" if mark == "." else "comma"
        return table if self._is_decimal_mark(mark, sample) or _has_decimal_fraction(table.matrix) else None

    def parse_text(self, data: bytes, keys: Collection[str] = ()) -> RawTable:
        """Parse every column as text. Rows with another number of cells are padded, trimmed or rejected."""
        if self._has_padding(data):
            data = self._strip_padding(data)
        irregular_rows: dict[int, str] = {}

        def skip_row(row: pyarrow.csv.InvalidRow) -> str:
            irregular_rows[row.number - 1] = row.text
            return "skip"

        names = [
            name
            for index, (name, header) in enumerate(zip(self._names, self._headers, strict=True))
            if keys and (index == 0 or normalize_header(header) in keys)
        ]
        parsed = self._read_csv(data, on_invalid_row=skip_row, included_names=names)
        row_count = parsed.num_rows + len(irregular_rows)
        if irregular_rows:
            resized = [self._resize_row(self._next_row + row, text) for row, text in irregular_rows.items()]
            if self.short_rows == [self._next_row + row_count - 1] and not data.endswith(b"\n"):
                cause = "the file ends in the middle of this row. Export it again, or remove the row."
                raise self._make_error(self.short_rows[0], cause)
            text = self._read_csv("\n".join([*resized, ""]).encode(), included_names=names)
            rows = np.r_[np.delete(np.arange(row_count), list(irregular_rows)), list(irregular_rows)]
            parsed = pa.concat_tables([parsed, text]).unify_dictionaries().take(np.argsort(rows))
        table = self._build_table(parsed, np.arange(row_count))
        if b'"' in data:
            self._check_quotes(table)
        self._next_row += row_count
        return table

    def _read_csv(
        self,
        data: bytes,
        start: int = 0,
        types: dict[str, pa.DataType] | None = None,
        decimal_mark: str = ".",
        on_invalid_row: Callable[[pyarrow.csv.InvalidRow], str] | None = None,
        included_names: Sequence[str] = (),
    ) -> pa.Table:
        # Arrow numbers invalid rows only on one thread, so text is parsed as a single block.
        block_size = max(_BLOCK_SIZE, _BLOCK_SIZE_PER_COLUMN * len(self._names)) if types else len(data) + 1
        return pyarrow.csv.read_csv(
            pa.BufferReader(memoryview(data)[start:]),
            pyarrow.csv.ReadOptions(
                column_names=self._names, block_size=block_size, use_threads=len(data) > block_size
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                ignore_empty_lines=False,
                newlines_in_values=data.find(b'"', start) >= 0,
                invalid_row_handler=on_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(self._names, _TEXT) | (types or {}),
                include_columns=included_names,
                check_utf8=False,
                null_values=NULL_VALUES,
                decimal_point=decimal_mark,
            ),
        )

    def _build_table(self, parsed: pa.Table, rows: np.ndarray) -> RawTable:
        headers = dict(zip(self._names, self._headers, strict=True))
        table = RawTable.from_arrow(
            self._source, parsed, [headers[name] for name in parsed.column_names], self._next_row + rows
        )
        table.separator = self._separator
        return table

    def _is_decimal_mark(self, mark: str, sample: str) -> bool:
        """Return whether the sampled numbers rule out that `mark` separates thousands."""
        if re.search(rf"(?m)^0[{mark}]|[{mark}](\d\d?|\d{{4,}})$", sample):
            return True
        return (
            self._separator == "," and mark == "." and mark in sample and not re.search(r"(?m)^\d+$", sample)
        )

    def _has_padding(self, data: bytes, start: int = 0) -> bool:
        """Return whether spaces follow separators in a way that Arrow does not accept."""
        padded_quote = re.compile(re.escape(self._separator.encode()) + b' +"')
        return self._separator == " " or (
            data.find(b'"', start) >= 0 and bool(padded_quote.search(data, start))
        )

    def _strip_padding(self, data: bytes) -> bytes:
        separator = re.escape(self._separator.encode())
        padded_cell = rb'(^|%b) *("(?:[^"]|"")*")?' % separator
        return re.sub(padded_cell, rb"\1\2", data, flags=re.MULTILINE)

    def _resize_row(self, row_number: int, text: str) -> str:
        """Return the text of a row with exactly the header's number of cells."""
        if text.count('"') % 2 and self._contains_rows(text):
            raise self._make_error(row_number, "a quote is never closed, and includes the rows below it.")
        cells = [cell.strip() for cell in self._split_row(text)]
        width = len(self._names)
        if any(cells[width:]):
            if _has_time(cells) and not cells[0].startswith("#"):
                raise self._make_error(
                    row_number,
                    f"there are {len(cells)} cells under a header of {width}. "
                    f"A name or a number that contains {self._separator!r} needs quotes around it.",
                )
            cells = [" ".join(cells)]  # a comment
        elif len(cells) < self._named_count and _has_time(cells):
            self.short_rows.append(row_number)
        return self._separator.join(
            '"' + cell.replace('"', '""') + '"' for cell in (cells + [""] * width)[:width]
        )

    def _split_row(self, text: str) -> list[str]:
        try:
            return next(csv.reader([text], delimiter=self._separator))
        except csv.Error:  # a cell exceeds the field size limit
            return text.split(self._separator)

    def _check_quotes(self, table: RawTable) -> None:
        for column in table.columns:
            assert not isinstance(column, NumberColumn)
            for cell in np.flatnonzero(match_regex(column.cells, "\n")):
                if self._contains_rows(column.cells[cell].as_py()):
                    row = column.find_first_row(np.arange(len(column.cells)) == cell)
                    raise table.make_error(
                        row, None, "a quote is never closed, and includes the rows below it."
                    )

    def _contains_rows(self, cell: str) -> bool:
        rows = (line.split(self._separator) for line in cell.split("\n")[1:])
        return any(
            len(row) >= self._named_count and (_has_time(row) or any(map(is_number, row))) for row in rows
        )

    def _make_error(self, row_number: int, cause: str) -> InputError:
        return InputError(f"{self._source}, row {row_number}: {cause}")


def _has_time(row: list[str]) -> bool:
    return any(is_time_cell(cell.strip()) for cell in row[:8] + row[8:][-8:])


def _has_decimal_fraction(matrix: np.ndarray) -> bool:
    """Return whether a value such as 0.5 or 1234.5 rules out that the mark separates thousands."""
    return any(((values > np.floor(values)) & ((values < 1) | (values > 1000))).any() for values in matrix)
