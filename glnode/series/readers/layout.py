"""Classify each column other than the time as a node label, a series label, values, or unused."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.series.observations import quote_text
from glnode.series.readers.numbers import GAP_TEXTS, is_number
from glnode.series.readers.raw_table import (
    Column,
    NumberColumn,
    RawTable,
    group_rows,
    is_majority,
    normalize_header,
    to_mask,
)
from glnode.series.readers.time_column import CALENDAR_FIELDS, TIME_KEY, TimeColumn, is_redundant_time
from glnode.series.readers.times import is_date
from glnode.series.settings import ReadSettings

_NODE_KEYS = ("node", "nodeid", "nodename")
_SERIES_KEYS = (
    "series", "seriesname", "seriesid", "uniqueid", "itemid", "function", "functionname", "name", "service",
    "endpoint", "variable", "metric", "metricname", "sensor", "sensorid", "id",
)  # fmt: skip
_VALUE_KEYS = ("value", "y", "target", "count", "requests", "invocations", "load", "metricvalue")
_UNIT_KEYS = ("unit", "units", "einheit")
_LABEL_KEYS = frozenset(_NODE_KEYS + _SERIES_KEYS)
# Request attributes: rows that differ in one of these are different series, even at different times.
_DIMENSION_KEY = re.compile(
    r"(http|request)?(method|verb|route|path|handler|operation|field)|(status|response)?code"
)
_COMMENT_KEY = re.compile("comment|note|remark")
_CODE_KEYS = ("status", "shard", "port", "partition")
_ANNOTATION_KEY = re.compile("day|month|status|comment|note|remark|flag|quality")
_ROW_NUMBER_KEY = re.compile(r"|index|idx|id|row|no|nr|unnamed\d+|indexlevel\d+")
_NUMBER_WITH_SUFFIX = re.compile(r"\W?\d[\d.,]* ?[\w/]{0,8}")
_MIN_SPLIT_RATIO = 1.2  # by which a label multiplies the number of distinct keys, unless it is rare
_MIN_TIME_NUMBER = 25_569  # 1970 as a spreadsheet's day number


@dataclass(frozen=True)
class Layout:
    """A series is one value column in the rows that share their node and labels."""

    node: Column | None
    labels: list[Column]
    values: list[Column]
    ignored: list[Column]
    unit: Column | None
    possible_label: Column | None  # distinguishes some repeated rows, but may be an id or a measurement

    @property
    def keys(self) -> list[Column]:
        return [self.node, *self.labels] if self.node else self.labels

    def filter_rows(self, rows: NDArray[np.bool_]) -> "Layout":
        node, unit = (column and column.filter_rows(rows) for column in (self.node, self.unit))
        labels, values = (
            [column.filter_rows(rows) for column in each] for each in (self.labels, self.values)
        )
        return Layout(node, labels, values, self.ignored, unit, self.possible_label)


def is_label_header(header: str, requested_headers: set[str]) -> bool:
    """Return whether a column must be parsed as text, because its digits may be a name or a time."""
    key = normalize_header(header)
    return key in _LABEL_KEYS or bool(TIME_KEY.fullmatch(key)) or header.casefold() in requested_headers


def detect_layout(table: RawTable, time: TimeColumn, row_times_us: NDArray, settings: ReadSettings) -> Layout:
    requested = settings.value_column and table.get_column(settings.value_column, "--value-column")
    columns = [
        column
        for column in table.columns
        if column.index not in time.source_indices
        and column is not requested
        and not _is_filler(table, column)
    ]
    numeric = {column for column in columns if _is_numeric(column)}
    redundant = [
        column
        for column in columns
        if column in numeric and _can_be_time(column) and is_redundant_time(column, row_times_us)
    ]
    if (
        len(redundant) == len(numeric) and not requested
    ):  # the only numbers are the load, whatever their header
        redundant = [column for column in redundant if column.key not in CALENDAR_FIELDS]
    is_influx = any(column.header == "_value" for column in table.columns)
    redundant += [column for column in columns if is_influx and column.header in ("result", "table")]
    columns = [column for column in columns if column not in redundant]
    value = requested or _find_by_key([column for column in columns if column in numeric], _VALUE_KEYS)
    unit = _find_by_key([column for column in columns if column not in numeric], _UNIT_KEYS)
    columns = [column for column in columns if column is not value]
    node, labels, possible_label = _find_labels(table, time.column, columns, numeric, value, settings)
    if is_influx and not labels and (field := _find_by_key(columns, ("field", "measurement"))):
        labels = [_to_label(field)]

    label_indices = {column.index for column in ([node, *labels] if node else labels)}
    others = [column for column in columns if column.index not in label_indices]
    if value and (requested or labels or (node and value.key == "value")):
        values, ignored = [value], others
    else:
        # A series with many invalid cells is rejected: ignoring it would shift later ones to other nodes.
        ignored = [column for column in others if column not in numeric and not _contains_numbers(column)]
        values = sorted({*others, *([value] if value else [])} - {*ignored}, key=lambda column: column.index)
    if not values:
        examples = [f" ({column} contains {quote_text(column.sample[0])})" for column in ignored]
        raise InputError(f"{table.source} has no column of numbers beside its times{''.join(examples[:1])}.")
    ignored = sorted({*ignored, *redundant} - {unit}, key=lambda column: column.index)
    return Layout(node, labels, values, ignored, unit if len(values) == 1 else None, possible_label)


def _find_labels(
    table: RawTable,
    time: Column,
    columns: list[Column],
    numeric: set[Column],
    value: Column | None,
    settings: ReadSettings,
) -> tuple[Column | None, list[Column], Column | None]:
    """Return the node column, the columns that name the series, and `Layout.possible_label`."""

    def is_label(column: Column, keys: list[Column]) -> bool:
        """Numbers are names only if they distinguish rows with the same time, or the headers say so."""
        if not column.sample:
            return False
        if (column not in numeric and column.key != "id") or _splits_many_rows(column, keys):
            return True
        if value is None or (column.key != "series" and value.key != "value"):
            return False
        return (
            (column.key == "series" and len(columns) <= 2)
            or len(column.cells) == 1
            or _is_categorical(column)
        )

    node = _find_by_key(columns, _NODE_KEYS)
    node = _to_label(node) if node and is_label(node, [time]) else None
    if settings.series_column:
        names = settings.series_column.split(",")
        return node, [_to_label(table.get_column(name, "--series-column")) for name in names], None
    keys = [time, node] if node else [time]
    known = _find_by_key(columns, _SERIES_KEYS)
    labels = [_to_label(known)] if known and is_label(known, keys) else []

    def get_candidates() -> list[Column]:
        used = {column.index for column in keys + labels}
        return [column for column in columns if column.index not in used]

    for column in get_candidates():
        if column not in numeric:
            is_single = (
                not (labels or node) and len(numeric) == 1 and len(time) < _MIN_SPLIT_RATIO * len(time.cells)
            )
            if _is_interleaved(column, time) if is_single else _splits_many_rows(column, keys + labels):
                labels.append(_to_label(column))
    # A label value can also be rare. Ignoring its column would let its rows replace those of another series.
    possible_label = None
    is_long = bool(value and (labels or value.key == "value"))
    for column in get_candidates():
        is_dimension = bool(_DIMENSION_KEY.fullmatch(column.key))
        if column in numeric:
            is_code = is_dimension or column.key in _CODE_KEYS
            if not ((is_code or is_long) and len(numeric) > 1 and _has_few_values(column)):
                continue
        elif _COMMENT_KEY.search(column.key) or is_majority(is_date, column.sample):
            continue
        elif not is_long and _contains_numbers(column):
            continue  # a series with invalid cells
        else:
            is_code = len(column.cells) <= max(2, len(column) / 2)  # not a request id
        splits_rows = _splits_rows(column, keys + labels)
        if is_code and (splits_rows or (is_dimension and column not in numeric and _is_categorical(column))):
            labels.append(_to_label(column))
        elif splits_rows:
            possible_label = column
    return node, labels, possible_label


def _find_by_key(columns: list[Column], keys: tuple[str, ...]) -> Column | None:
    matches = [column for column in columns if column.key in keys]
    return min(matches, key=lambda column: keys.index(column.key), default=None)


def _is_numeric(column: Column) -> bool:
    if isinstance(column, NumberColumn) or all(map(is_number, column.get_texts()[:4].to_pylist())):
        return True
    sample = [text for text in column.sample if text.lower() not in GAP_TEXTS]
    return not sample or is_majority(is_number, sample)


def _can_be_time(column: Column) -> bool:
    """A cheap necessary condition for `is_redundant_time`."""
    if column.key in CALENDAR_FIELDS:
        return True
    if isinstance(column, NumberColumn):
        return not column.numbers[0] < _MIN_TIME_NUMBER
    return not 0 < len(column.get_texts()[:1].to_pylist()[0]) < 5


def _contains_numbers(column: Column) -> bool:
    return any(map(is_number, column.sample)) or is_majority(_NUMBER_WITH_SUFFIX.fullmatch, column.sample)


def _is_filler(table: RawTable, column: Column) -> bool:
    """Return whether a column is empty and has no header, or only numbers the rows."""
    if not _ROW_NUMBER_KEY.fullmatch(column.key) or (column.header not in ("", "#") and not column.key):
        return False
    sample = column.sample
    if not column.header and not sample:
        return True
    is_unnamed = column.key in ("", "index") or column.key.startswith(("unnamed", "indexlevel"))
    if sample and all(map(str.isdecimal, sample)):
        if (is_unnamed and column.index == 0) or column.key.startswith("indexlevel"):
            return True
        texts = column.get_texts(np.arange(min(len(column), 50))).to_pylist()
        if len(texts) > 2 and any(
            texts == [str(first + row) for row in range(len(texts))] for first in (0, 1)
        ):
            return True
    if not column.header and _is_numeric(column):
        cause = "has no header above it. Name the column, and quote numbers that contain the separator."
        raise table.make_cell_error(column, to_mask(pc.not_equal(column.get_texts(), "")), cause)
    return False


def _to_label(column: Column) -> Column:
    # macOS writes an accent as a separate code point.
    names = [unicodedata.normalize("NFC", text) for text in column.get_texts().to_pylist()]
    return column.replace_cells(pa.array(names, pa.string()))


def _is_categorical(column: Column) -> bool:
    return 1 < len(column.cells) <= len(column) / 2 and pc.index(column.get_texts(), "").as_py() < 0


def _has_few_values(column: Column) -> bool:
    """Return whether a numeric column looks like a code, such as an HTTP status, and not a measurement."""
    is_code = all(text.isdecimal() for text in column.sample)
    return is_code and 1 < len(column.cells) <= max(2, min(len(column) / 4, 64))


def _measure_split_ratio(column: Column, keys: list[Column]) -> float:
    groups, count = group_rows(keys, len(column))
    if count == len(column):
        return 1.0
    return len(np.unique(groups.astype(np.int64) * len(column.cells) + column.codes)) / count


def _splits_rows(column: Column, keys: list[Column]) -> bool:
    """Return whether any rows that are equal in `keys` differ in `column`."""
    return _measure_split_ratio(column, keys) > 1


def _splits_many_rows(column: Column, keys: list[Column]) -> bool:
    """Return whether many rows that are equal in `keys` differ in `column`, as those of two series do."""
    has_one_time = len(keys[0].cells) == 1 and len(column.cells) == len(column)
    return (has_one_time or _is_categorical(column)) and _measure_split_ratio(
        column, keys
    ) >= _MIN_SPLIT_RATIO


def _is_interleaved(column: Column, time: Column) -> bool:
    """Return whether a text column names series sampled at different times, and is not an annotation."""
    if not _is_categorical(column) or _ANNOTATION_KEY.search(column.key):
        return False
    codes = column.codes[np.argsort(pc.rank(time.cells).to_numpy()[time.codes], kind="stable")]
    return bool(np.mean(codes[1:] != codes[:-1]) > 0.8)
