"""Convert the text of value columns to numbers, with one decimal mark for the whole file."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.series.observations import quote_text
from glnode.series.readers.raw_table import Column, Indices, Mask, RawTable, match_regex
from glnode.series.readers.units import SUFFIX_PATTERN, Unit, parse_unit
from glnode.series.settings import DecimalMark

GAP_TEXTS = frozenset({
    "", "-", "--", "\u2013", "\u2014", "?", ".", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "null", "none",
    "nil", "undefined", "missing", "no data", "\\n", "inf", "+inf", "-inf", "infinity", "+infinity",
    "-infinity", "∞", "-∞", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!",
})  # fmt: skip
NULL_VALUES = ["", "NaN", "nan", "NA", "N/A", "null", "NULL"]  # the gaps that Arrow converts while parsing

_EXPONENT = r"(?:[eE][+-]?\d+)?"
_SPACES = " \u00a0\u202f"
NUMBER_PATTERN = rf"^[+\-−]?[.,]?\d[\d.,'’{_SPACES}]*{_EXPONENT}{SUFFIX_PATTERN}$"  # noqa: RUF001
_NUMBER = re.compile(NUMBER_PATTERN)
_MIN_GROUPED_COUNT = 10  # numbers like 1.234 beside small integers that indicate a thousands separator
_SLICE_LENGTH = 2**16


def _build_number_pattern(mark: str, group: str) -> str:
    integer = rf"(\d+|[1-9]\d{{0,2}}(([{group}]\d\d)*[{group}]\d\d\d|([{group}]\d\d\d)+|([ '’]\d\d\d)+))"  # noqa: RUF001
    return rf"^[+-]?({integer}([{mark}]\d*)?|[{mark}]\d+){_EXPONENT}$"


_PATTERNS: dict[DecimalMark, str] = {
    "point": _build_number_pattern(".", ","),
    "comma": _build_number_pattern(",", "."),
}


@dataclass(frozen=True, eq=False)
class ParsedCells:
    """The number in each of a column's `cells`, with NaN for a gap and rates converted to per second."""

    numbers: NDArray[np.float64]
    units: Sequence[Unit] = ()
    unit_codes: Indices | None = None  # each cell's index in `units`


def is_number(text: str) -> bool:
    if text.isdecimal():
        return True
    return len(text) < 400 and bool(
        _NUMBER.match(text if text.isascii() else unicodedata.normalize("NFKC", text))
    )


@dataclass(frozen=True, eq=False)
class _ConcatenatedCells:
    """Maps the concatenated cells of several columns back to a row and a column."""

    table: RawTable
    columns: Sequence[Column]

    def split_by_column(self, values: NDArray) -> list[NDArray]:
        return np.split(values, np.cumsum([len(column.cells) for column in self.columns])[:-1])

    def find_first(self, mask: Mask) -> tuple[Column, Mask]:
        return next(
            pair for pair in zip(self.columns, self.split_by_column(mask), strict=True) if pair[1].any()
        )

    def format_example(self, mask: Mask) -> str:
        column, cells = self.find_first(mask)
        row = column.find_first_row(cells)
        return f"{quote_text(column.get_text(row))} in {self.table.format_location(row, column)}"

    def make_error(self, mask: Mask, cause: str) -> InputError:
        return self.table.make_cell_error(*self.find_first(mask), cause)


def parse_numbers(table: RawTable, columns: Sequence[Column], mark: DecimalMark | None) -> list[ParsedCells]:
    """Parse text columns. Without `mark`, the decimal mark is inferred from all of them."""
    if not columns:
        return []
    cells = _ConcatenatedCells(table, columns)
    texts = pa.concat_arrays([column.get_texts() for column in columns])
    numbers = _cast_plain_numbers(texts) if mark != "comma" else None
    if numbers is not None and (mark or _has_decimal_point(texts)):
        return [ParsedCells(part) for part in cells.split_by_column(numbers)]

    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "\u2212", "-")
    gap_texts = pa.array(sorted(GAP_TEXTS))
    if (is_gap := _map_slices(texts, lambda part: pc.is_in(pc.utf8_lower(part), gap_texts))).any():
        texts = pc.if_else(is_gap, None, texts)
    if not match_regex(texts, r"[^\d.,]$").any():
        return [
            ParsedCells(part) for part in cells.split_by_column(_parse_digits(cells, texts, is_gap, mark))
        ]

    texts, units, unit_codes = _split_units(cells, texts)
    numbers = _parse_digits(cells, texts, is_gap, mark)
    multipliers = np.array([unit.multiplier for unit in units])[unit_codes]
    with np.errstate(over="ignore"):
        # 1.1 * 1000 is not exactly 1100, nor 50 * 0.001 exactly 0.05.
        numbers = np.where(
            multipliers > 1,
            np.round(numbers * multipliers, 6),
            numbers / np.round(1 / np.minimum(multipliers, 1)),
        )
    numbers /= np.array([unit.period_s for unit in units])[unit_codes]
    if (is_rounded := multipliers > 1).any():
        table.notes.append(
            f"Values like {cells.format_example(is_rounded)} were rounded when they were exported. "
            "For exact ones, turn off Grafana's Formatted data."
        )
    parts = zip(cells.split_by_column(numbers), cells.split_by_column(unit_codes), strict=True)
    return [ParsedCells(part, units, codes) for part, codes in parts]


def _map_slices(texts: pa.Array, function: Callable[[pa.Array], pa.Array]) -> NDArray:
    """Apply `function` in slices, because each Arrow kernel copies its input."""
    starts = range(0, max(len(texts), 1), _SLICE_LENGTH)
    parts = (function(texts[start : start + _SLICE_LENGTH]) for start in starts)
    return np.concatenate([part.to_numpy(zero_copy_only=False) for part in parts])


def _cast_plain_numbers(texts: pa.Array) -> NDArray[np.float64] | None:
    """Return the numbers if all are in the format of a programming language, or else None."""
    try:
        return _map_slices(texts, lambda part: pc.if_else(pc.equal(part, ""), None, part).cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _has_decimal_point(texts: pa.Array) -> bool:
    """Return whether a quick check rules out that a point separates thousands, as in 1.234."""
    is_proven = match_regex(texts[:_SLICE_LENGTH], r"^0\.|\.(\d\d?|\d{4,})$").any()
    return bool(is_proven or not pc.any(pc.match_substring(texts, ".")).as_py())


def _split_units(cells: _ConcatenatedCells, texts: pa.Array) -> tuple[pa.Array, list[Unit], Indices]:
    """Split `1.2K req/s` into `1.2` and its unit. A cell with an unknown suffix is left unchanged."""
    parts = pc.extract_regex(texts, r"^(?P<digits>.*\d) ?(?P<suffix>[^\d.,]*)$")
    suffixes = pc.struct_field(parts, "suffix").fill_null("").dictionary_encode()
    units = [parse_unit(suffix) for suffix in suffixes.dictionary.to_pylist()]
    codes = suffixes.indices.to_numpy()
    is_known = np.array([unit is not None for unit in units])[codes]
    digits = pc.if_else(is_known, pc.coalesce(pc.struct_field(parts, "digits"), texts), texts)
    return digits, [unit or Unit("") for unit in units], codes


def _parse_digits(
    cells: _ConcatenatedCells, texts: pa.Array, is_gap: Mask, mark: DecimalMark | None
) -> NDArray[np.float64]:
    is_valid = {name: match_regex(texts, pattern) for name, pattern in _PATTERNS.items()}
    if (is_invalid := ~(is_gap | is_valid["point"] | is_valid["comma"])).any():
        raise cells.make_error(is_invalid, "is not a number. Correct it, or empty the cell to leave a gap.")
    mark = mark or _infer_decimal_mark(cells, texts, is_valid["point"], is_valid["comma"])
    if (is_invalid := ~(is_gap | is_valid[mark])).any():
        raise cells.make_error(is_invalid, f"is not a number with a decimal {mark}. Check --decimal.")
    content = texts.buffers()[2].to_pybytes()
    separators = [sign for sign in " '\u2019" + ("," if mark == "point" else ".") if sign.encode() in content]
    del content

    def cast_slice(part: pa.Array) -> pa.Array:
        for separator in separators:
            part = pc.replace_substring(part, separator, "")
        return pc.replace_substring(part, ",", ".").cast(pa.float64())

    return _map_slices(texts, cast_slice)


def _infer_decimal_mark(cells: _ConcatenatedCells, texts: pa.Array, point: Mask, comma: Mask) -> DecimalMark:
    """`point` and `comma` mark the cells that are valid with each. Only ones like 1,234 are ambiguous."""
    if (only_comma := comma & ~point).any():
        if (only_point := point & ~comma).any():
            example = cells.format_example(only_point)
            cause = f"has a decimal comma, but {example} has a decimal point. Use one format for all numbers."
            raise cells.make_error(only_comma, cause)
        return "comma"
    has_comma, has_point = match_regex(texts, ","), match_regex(texts, r"\.")
    if (point & ~comma).any() or not (has_mark := has_comma | has_point).any():
        return "point"
    # Small integers in one column with numbers that have three digits after the mark indicate thousands.
    is_small = cells.split_by_column(match_regex(texts, r"^[1-9]\d{0,2}$"))
    pairs = zip(cells.split_by_column(has_mark), is_small, strict=True)
    grouped_count = sum(marked.sum() for marked, small in pairs if small.any())
    separator = cells.table.separator
    if (
        not has_comma.any()
        and separator != ";"
        and grouped_count < (1 if separator == "\t" else _MIN_GROUPED_COUNT)
    ):
        return "point"
    if not has_point.any() and separator == "," and grouped_count >= _MIN_GROUPED_COUNT:
        return "point"
    column, mask = cells.find_first(has_mark)
    text = column.get_text(column.find_first_row(mask))
    first, second = ("point", "comma") if "," in text else ("comma", "point")
    cause = (
        f"could be {re.sub('[.,]', '', text)} or a number with three decimals. "
        f"Pass --decimal {first} for the first, or --decimal {second} for the second."
    )
    raise cells.make_error(has_mark, cause)
