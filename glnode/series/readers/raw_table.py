"""A file's cells by column, before interpretation. Text is dictionary-encoded, so it is parsed once."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.series.observations import quote_text
from glnode.series.table import MAX_CELLS

MAX_BYTES = 2**30
MAX_COLUMNS = 20_000

_SAMPLE_SIZE = 64
# A golden-ratio stride does not alias with any period of the rows.
_SAMPLE_FRACTIONS = np.arange(_SAMPLE_SIZE) * 0.618034 % 1
_PADDING = pc.TrimOptions(" \t\r\n\u00a0\u202f\ufeff")
_HEADER_DECORATION = re.compile(r"\(.*|\[.*|[\W_]")

Mask = NDArray[np.bool_]
Indices = NDArray[np.integer]


def normalize_header(header: str) -> str:
    """Return the key under which a header is compared: `Time_Stamp (UTC)` becomes `timestamp`."""
    return header.casefold() if header.isalnum() else _HEADER_DECORATION.sub("", header.casefold())


def check_size(source: str, row_count: int = 0, column_count: int = 0, byte_count: int = 0) -> None:
    for amount, limit, unit in (
        (column_count, MAX_COLUMNS, "columns"),
        (row_count * column_count, MAX_CELLS, "cells"),
        (byte_count, MAX_BYTES, "bytes, uncompressed"),
    ):
        if amount > limit:
            raise InputError(f"{source} is over the limit of {limit:,} {unit}. Split it into several files.")


def to_mask(booleans: pa.Array) -> Mask:
    return (booleans.fill_null(False) if booleans.null_count else booleans).to_numpy(zero_copy_only=False)


def match_regex(texts: pa.Array, pattern: str) -> Mask:
    return to_mask(pc.match_substring_regex(texts, pattern))


def is_majority(predicate: Callable[[str], object], sample: list[str]) -> bool:
    """Return whether `predicate` holds for at least half of a non-empty `sample`."""
    match_count = 0
    for text in sample:
        match_count += bool(predicate(text))
        if 2 * match_count >= len(sample):
            return True
    return False


def downcast_codes(codes: Indices, count: int) -> Indices:
    """Return indices below `count` in the smallest integer type, which NumPy sorts by radix."""
    return codes.astype(np.min_scalar_type(count))


class Column:
    """Row i contains `cells[codes[i]]`. Cells are trimmed strings, or a typed file's timestamps."""

    def __init__(self, header: str, index: int, cells: pa.Array, codes: Indices) -> None:
        self.header, self.index, self.key = header, index, normalize_header(header)
        self.cells, self.codes = cells, codes

    @staticmethod
    def from_arrow(header: str, index: int, array: pa.ChunkedArray) -> "Column":
        """Build a column from an array that is dictionary-encoded with no unused entry, or not encoded."""
        encoded = array.dictionary_encode(null_encoding="encode").combine_chunks()
        cells = encoded.dictionary
        column = Column(header.strip(), index, cells, downcast_codes(encoded.indices.to_numpy(), len(cells)))
        if pa.types.is_string(cells.type):
            trimmed = pc.utf8_trim(cells.fill_null("") if cells.null_count else cells, options=_PADDING)
            return column if trimmed.equals(cells) else column.replace_cells(trimmed)
        return column

    def __str__(self) -> str:
        return f"column {quote_text(self.header) if self.header else self.index + 1}"

    def __len__(self) -> int:
        return len(self.codes)

    def get_texts(self, rows: Indices | None = None) -> pa.Array:
        """Return `cells` as strings, or the cell of each of `rows`."""
        cells = self.cells if rows is None else self.cells.take(self.codes[rows])
        return cells if pa.types.is_string(cells.type) else cells.cast(pa.string()).fill_null("")

    def get_text(self, row: int) -> str:
        return self.get_texts(np.array([row]))[0].as_py()

    @cached_property
    def sample(self) -> list[str]:
        """Non-empty cells from evenly distributed rows."""
        is_short = len(self) <= _SAMPLE_SIZE
        rows = np.arange(len(self)) if is_short else (_SAMPLE_FRACTIONS * len(self)).astype(int)
        texts = list(filter(None, self.get_texts(rows).to_pylist()))
        return texts or list(filter(None, self.get_texts()[:_SAMPLE_SIZE].to_pylist()))

    def replace_cells(self, texts: pa.Array) -> "Column":
        """Return the column with `texts` in place of `cells`, and equal texts merged."""
        encoded = texts.dictionary_encode()
        codes = downcast_codes(encoded.indices.to_numpy(), len(encoded.dictionary))[self.codes]
        return Column(self.header, self.index, encoded.dictionary, codes)

    def filter_rows(self, rows: Mask) -> "Column":
        codes = self.codes[rows]
        is_used = np.zeros(len(self.cells), bool)
        is_used[codes] = True
        new_codes = downcast_codes(np.cumsum(is_used) - is_used, len(is_used))
        return Column(self.header, self.index, self.cells.filter(is_used), new_codes[codes])

    def find_first_row(self, cells: Mask) -> int:
        return int(cells[self.codes].argmax())


class NumberColumn(Column):
    """A column that the parser converted to numbers. It is dictionary-encoded only on demand."""

    def __init__(self, header: str, index: int, numbers: NDArray[np.float64]) -> None:
        self.header, self.index, self.key = header, index, normalize_header(header)
        self.numbers = numbers

    def __getattr__(self, name: str) -> Any:
        if name not in ("cells", "codes"):
            raise AttributeError(name)
        encoded = pa.array(self.numbers, mask=np.isnan(self.numbers)).dictionary_encode("encode")
        self.cells, self.codes = encoded.dictionary, encoded.indices.to_numpy()
        return getattr(self, name)

    def __len__(self) -> int:
        return len(self.numbers)

    def get_texts(self, rows: Indices | None = None) -> pa.Array:
        numbers = self.cells.to_numpy(zero_copy_only=False) if rows is None else self.numbers[rows]
        is_gap = np.isnan(numbers)
        # Arrow formats a large double with an exponent, which would alter an identifier or a Unix time.
        is_integer = (np.abs(numbers) < 2**63) & (numbers == np.trunc(numbers))
        integers = pa.array(np.where(is_integer, numbers, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(is_integer, integers, pa.array(numbers, mask=is_gap).cast(pa.string())).fill_null(
            ""
        )

    def filter_rows(self, rows: Mask) -> "NumberColumn":
        return NumberColumn(self.header, self.index, self.numbers[rows])


@dataclass(eq=False)
class RawTable:
    """Columns of equal length, and the notes collected while reading them."""

    source: str
    columns: list[Column]
    row_numbers: NDArray[np.int32]  # 1-based, as a spreadsheet displays them
    separator: str = ""
    notes: list[str] = field(default_factory=list)
    preamble: list[list[str]] = field(default_factory=list)  # the rows above the first data row
    defaults: dict[str, Any] = field(default_factory=dict)  # `ReadSettings` that the format implies
    overrides: dict[str, Any] = field(default_factory=dict)  # `ReadSettings` that the format requires
    matrix: NDArray[np.float64] | None = None  # (columns, rows): the storage of every `NumberColumn`

    @classmethod
    def from_arrow(cls, source: str, table: pa.Table, headers: Sequence[str], rows: Indices) -> "RawTable":
        """Build a table whose numeric columns share one float64 matrix. `rows` are the row numbers."""
        is_numeric = [
            pa.types.is_integer(type_) or pa.types.is_floating(type_) for type_ in table.schema.types
        ]
        matrix = np.empty((0, table.num_rows))
        if any(is_numeric):
            numbers = table.select(np.flatnonzero(is_numeric).tolist())
            tensor = numbers.to_tensor(null_to_nan=True, row_major=False)
            matrix = np.require(tensor.to_numpy().T, np.float64, ["C_CONTIGUOUS", "WRITEABLE"])
        matrix_rows = iter(matrix)
        columns = [
            NumberColumn(header.strip(), index, next(matrix_rows))
            if is_numeric[index]
            else Column.from_arrow(header, index, table.column(index))
            for index, header in enumerate(headers)
        ]
        return cls(source, columns, rows.astype(np.int32, copy=False), matrix=matrix)

    def format_location(self, row: int, column: Column | None = None) -> str:
        return f"row {self.row_numbers[row]}" + (f", {column}" if column else "")

    def make_error(self, row: int, column: Column | None, cause: str) -> InputError:
        return InputError(f"{self.source}, {self.format_location(row, column)}: {cause}")

    def make_cell_error(self, column: Column, cells: Mask, cause: str) -> InputError:
        """Return the error for the first row with one of `cells`. `cause` follows the quoted cell."""
        row = column.find_first_row(cells)
        return self.make_error(row, column, f"{quote_text(column.get_text(row))} {cause}")

    def filter_rows(self, rows: Mask) -> None:
        self.columns = [column.filter_rows(rows) for column in self.columns]
        self.row_numbers, self.matrix = self.row_numbers[rows], None

    def get_column(self, header: str, option: str) -> Column:
        """Return the column that `option` names, preferring an exact match to a case-insensitive one."""
        header = header.strip()
        columns = [column for column in self.columns if column.header == header] or [
            column for column in self.columns if column.header.casefold() == header.casefold()
        ]
        if not columns:
            raise InputError(
                f"{self.source} has no column {quote_text(header)} for {option}. "
                f"It has {format_names([column.header for column in self.columns], 8)}."
            )
        return columns[0]


def group_rows(columns: Iterable[Column], row_count: int) -> tuple[Indices, int]:
    """Return each row's group index, equal where all `columns` are equal, and the number of groups."""
    groups: Indices = np.zeros(row_count, np.uint8)
    count = 1
    for column in columns:
        if count == 1:
            groups, count = column.codes, len(column.cells)
        else:
            encoded = pa.array(groups.astype(np.int64) * len(column.cells) + column.codes).dictionary_encode()
            count = len(encoded.dictionary)
            groups = downcast_codes(encoded.indices.to_numpy(), count)
    return groups, count


def select_group_rows(groups: Indices, count: int) -> NDArray[np.int32]:
    """Return one row of each group."""
    rows = np.empty(count, np.int32)
    rows[groups] = np.arange(len(groups), dtype=np.int32)
    return rows


def format_truncated_list(items: Sequence[str], limit: int = 3, total: int | None = None) -> str:
    """Join the first `limit` items, and state how many of `total` are omitted."""
    omitted_count = (total or len(items)) - len(items[:limit])
    return "; ".join(items[:limit]) + (f"; and {omitted_count:,} more" if omitted_count else "")


def format_names(names: Sequence[str], limit: int = 3) -> str:
    return format_truncated_list([quote_text(name) for name in names[:limit]], limit, len(names))
