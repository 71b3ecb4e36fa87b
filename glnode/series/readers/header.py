"""Detect the separator and the header in the first lines of a text file."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from glnode.series.readers.numbers import is_number
from glnode.series.readers.time_column import is_time_header
from glnode.series.readers.times import is_date, is_time_number

MAX_HEADER_LINES = 100

# Ties go to the earlier separator: a comma may be a decimal mark, and a space may separate date and time.
_SEPARATORS = "\t;|, "
_SEPARATOR_DIRECTIVE = re.compile(r'"?sep=([^\w"\s]|\t)"?\s*', re.IGNORECASE)
_TIME_SEARCH_CELLS = 16  # at either end of a row
_PROBE_LINES = 6

Rows = list[list[str]]


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str] | None  # None if the file has no header row
    column_count: int
    line_count: int  # up to and including the header row
    row_count: int  # the same in rows: a quoted cell may span lines
    preamble: Rows  # every row above the first data row
    data_rows: Rows  # a sample


def detect_header(lines: list[str]) -> Header:
    """Choose the separator under which rows contain times, and the best header above the first of them."""
    if len(lines) > _PROBE_LINES:
        header = detect_header(lines[:_PROBE_LINES])
        if (
            header.names
            and sum(len(row) == len(header.names) for row in header.data_rows) == _PROBE_LINES - 1
        ):
            return header
    directive = _SEPARATOR_DIRECTIVE.fullmatch(lines[0])
    separators = [separator for separator in _SEPARATORS if any(separator in line for line in lines)]
    splits = {
        separator: _split_lines(lines, separator)
        for separator in ([directive[1]] if directive else separators or ["\t"])
    }
    timed = {separator: _find_timed_rows(rows) for separator, (rows, _) in splits.items()}
    separator = max(timed, key=lambda key: (key != " " and bool(timed[key][1]), len(timed[key][1])))
    if separator == " " or not timed[separator][1]:
        # Without times, a separator that splits most rows lets a later error name the true cause.
        separator = next((key for key in splits if key != " " and _is_tabular(splits[key][0])), separator)
    rows, end_lines = splits[separator]
    time_index, data_indices = timed[separator]
    widths = Counter(len(row) for row in ([rows[index] for index in data_indices] or rows) if any(row))
    width = max(widths, key=widths.__getitem__, default=1)

    def has_value(row: list[str]) -> bool:
        return any(is_number(cell) for index, cell in enumerate(row) if index != time_index)

    def score_header(index: int) -> tuple[int, ...]:
        """A header names its time column, and has more distinct words than a title or a row of units."""
        row, name_count = rows[index], len(set(rows[index]) - {""})
        if not data_indices:
            return len(row) == width and any(map(is_time_header, row)), len(row) == width, -index
        names_time = 2 * name_count > width and any(map(is_time_header, row[time_index : time_index + 1]))
        return names_time, min(name_count, width), not any(map(is_number, row[:_TIME_SEARCH_CELLS])), index

    first_timed = data_indices[0] if data_indices else len(rows)
    first_data = next((index for index in data_indices if has_value(rows[index])), first_timed)
    candidates = [
        index
        for index in range(bool(directive), first_data)
        if any(rows[index]) and index not in data_indices
    ]
    best = max(candidates, key=score_header, default=None)
    if best is None or (data_indices and len(rows[best]) == 1):
        names, start = None, first_timed if data_indices else 0
    else:
        names, start = rows[best], best + 1
    data_rows = [rows[index] for index in data_indices if index >= start]
    line_count = end_lines[start - 1] if start else 0
    preamble = (
        list(_split_lines(lines[: end_lines[first_data - 1]], separator, True)[0]) if first_data else []
    )
    return Header(separator, names, max(width, len(names or ())), line_count, start, preamble, data_rows)


def find_header(
    lines: list[str],
    is_header: Callable[[list[str]], object],
    default_names: Callable[[list[str]], list[str] | None] = lambda _: None,
) -> Header | None:
    """Find the header of a known format: the first row for which `is_header` holds.

    `default_names` returns the column names for a data row of a format that may omit its header.
    """
    for separator in _SEPARATORS:
        rows, end_lines = _split_lines(lines, separator)
        for index, row in enumerate(rows):
            if len(row) > 1 and is_header(row):
                return Header(separator, row, len(row), end_lines[index], index + 1, [], [])
            if names := default_names(row):
                return Header(separator, names, len(row), end_lines[index] - 1, index, [], [])
    return None


def is_time_cell(cell: str) -> bool:
    return is_date(cell) or is_time_number(cell)


def _split_lines(lines: Sequence[str], separator: str, keep_comments: bool = False) -> tuple[Rows, list[int]]:
    """Return the rows, and the number of the line on which each ends."""
    rows, end_lines = [], []
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # a cell exceeds the field size limit, so this is not the separator
        for row in reader:
            rows.append([] if not keep_comments and _is_comment(row) else list(map(str.strip, row)))
            end_lines.append(reader.line_num)
    return rows, end_lines


def _is_comment(row: list[str]) -> bool:
    """Return whether a row starts with `#` and is not a header as NumPy or gnuplot write it."""
    return bool(row) and row[0].startswith("#") and (len(row) == 1 or not any(map(is_time_header, row)))


def _is_tabular(rows: Rows) -> bool:
    return 2 * sum(len(row) > 1 for row in rows) > sum(map(any, rows))


def _find_timed_rows(rows: Rows) -> tuple[int, list[int]]:
    """Return the column that most often contains a time, and those rows. A date outweighs a number."""
    scores: Counter[int] = Counter()
    row_indices: dict[int, list[int]] = {}
    for row_index, row in enumerate(rows):
        indices = range(len(row) if len(row) > 1 else 0)
        for index in sorted({*indices[:_TIME_SEARCH_CELLS], *indices[-_TIME_SEARCH_CELLS:]}):
            if score := 2 * is_date(row[index]) or is_time_number(row[index]):
                scores[index] += score
                row_indices.setdefault(index, []).append(row_index)
    if not scores:
        return 0, []
    index = max(scores, key=scores.__getitem__)
    if len(row_indices[index]) == 1 and _is_transposed(rows, row_indices[index][0]):
        return 0, []
    return index, row_indices[index]


def _is_transposed(rows: Rows, index: int) -> bool:
    """Return whether row `index` is a header of times, with one series in each row below it."""
    next_rows = rows[index + 1 : index + 2]
    return sum(map(is_date, rows[index][:4])) >= 2 and any(len(row) == len(rows[index]) for row in next_rows)
