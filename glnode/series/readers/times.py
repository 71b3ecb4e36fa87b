"""Convert the cells of a time column to Unix microseconds."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from glnode.series.observations import (
    END_US,
    OUT_OF_RANGE,
    SECOND_US,
    convert_epoch_to_us,
    quote_text,
    resolve_local_time_us,
)
from glnode.series.readers import dates
from glnode.series.readers.raw_table import Column, RawTable, match_regex, to_mask
from glnode.series.settings import DateOrder

_NUMBER = re.compile(r"\d{1,19}([.,]\d+)?([eE]\+?\d\d?)?", re.ASCII)
_COMPACT = re.compile(
    r"(19[7-9]\d|20\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?"
)
_ROUNDED = re.compile(r"\d([.,]\d{1,5})?[eE]\+?\d+")
_DATE_AND_CLOCK = r"^(?P<date>[^:]*[^\s:,])[, ]+(?P<clock>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?)$"
_SERIAL_DAYS = range(25_569, 73_051)  # 1970 to 2099 as a spreadsheet's day numbers
_SERIAL_EPOCH = datetime(1899, 12, 30)
_NOT_A_TIME = "is not a time; write it like 2026-01-31 12:00:00"
_DAY_US = 86_400 * SECOND_US

Times = NDArray[np.int64]
Zone = str | timezone  # an IANA name or a fixed offset


@dataclass(frozen=True, eq=False)
class ParsedTimes:
    """Unix microseconds of each cell. `later` differs only in the hour that a clock change repeats."""

    earlier: Times
    later: Times
    errors: dict[int, str] = field(default_factory=dict)  # by cell index


def is_date(text: str) -> bool:
    if len(text) < 5 or text.replace(".", "", 1).isdecimal():
        return False
    return (len(text) > 8 and not _NUMBER.fullmatch(text) and _is_iso(text)) or bool(
        dates.split_datetime(text)
    )


def is_time_number(text: str) -> bool:
    """Return whether a number could be a Unix time, a date without separators or a spreadsheet date."""
    if len(text) < 5 or not _NUMBER.fullmatch(text):
        return False
    number = float(text.replace(",", "."))
    return int(number) in _SERIAL_DAYS or 10**8 <= number < 10**19 or bool(_COMPACT.fullmatch(text))


def parse_times(table: RawTable, column: Column, zone: Zone, order: DateOrder | None = None) -> ParsedTimes:
    """Parse each cell. A time with no offset is in `zone`."""
    is_empty = to_mask(
        pc.equal(column.cells, "") if pa.types.is_string(column.cells.type) else column.cells.is_null()
    )
    if is_empty.all():
        zeros = np.zeros(len(is_empty), np.int64)
        return ParsedTimes(zeros, zeros, dict.fromkeys(range(len(is_empty)), _NOT_A_TIME))
    has_empty_cell = is_empty.any()
    cells = (
        pc.if_else(is_empty, column.cells[int(is_empty.argmin())], column.cells)
        if has_empty_cell
        else column.cells
    )
    if (parsed := _parse_in_bulk(cells, zone, order)) is not None:
        earlier, later = parsed
        errors = dict.fromkeys(np.flatnonzero((earlier < 0) | (earlier >= END_US)).tolist(), OUT_OF_RANGE)
        return ParsedTimes(
            earlier, later, errors | dict.fromkeys(np.flatnonzero(is_empty).tolist(), _NOT_A_TIME)
        )

    texts = column.get_texts().to_pylist()
    parse_cell = _make_cell_parser(table, column, texts, order, zone)
    pairs, errors = [], {}
    for cell, text in enumerate(texts):
        try:
            pairs.append(parse_cell(text))
        except (ValueError, OverflowError) as error:
            pairs.append((0, 0))
            errors[cell] = str(error) if isinstance(error, ValueError) else OUT_OF_RANGE
    earlier, later = np.array(pairs, np.int64).T
    return ParsedTimes(earlier, later, errors)


def _parse_in_bulk(cells: pa.Array, zone: Zone, order: DateOrder | None) -> tuple[Times, Times] | None:
    """Parse a column in one uniform format with Arrow. Return None if any cell needs its own treatment."""
    if pa.types.is_string(cells.type):
        if (times_us := _cast_unix_times(cells)) is not None:
            return times_us, times_us
        if (cells := _cast_iso_times(cells) or _parse_dates_and_clocks(cells, order)) is None:
            return None
    if cells.type.tz or not isinstance(zone, str) or zone == "UTC":
        offset = timedelta() if cells.type.tz or isinstance(zone, str) else zone.utcoffset(None)
        times_us = cells.cast(pa.int64()).to_numpy() - offset // timedelta(microseconds=1)
        return times_us, times_us
    # Arrow's time zone rules end in 2037, and a skipped time needs an error that names its row.
    if pc.max(cells.cast(pa.int64())).as_py() < 2**31 * SECOND_US:
        with suppress(pa.ArrowInvalid):
            earlier, later = (
                pc.assume_timezone(cells, zone, ambiguous=choice).cast(pa.int64()).to_numpy()
                for choice in ("earliest", "latest")
            )
            return earlier, later
    return None


def _cast_unix_times(cells: pa.Array) -> Times | None:
    first = cells[0].as_py()
    if not first.isdecimal() or len(first) not in (10, 13, 16) or _COMPACT.fullmatch(first):
        return None
    with suppress(pa.ArrowInvalid):
        numbers, factor = cells.cast(pa.int64()).to_numpy(), 10 ** (16 - len(first))
        if numbers.min() >= 10 ** (len(first) - 1) and numbers.max() < END_US // factor:
            return numbers * factor
    return None


def _cast_iso_times(cells: pa.Array) -> pa.Array | None:
    for type_ in (pa.timestamp("us", "UTC"), pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            cells[:1].cast(type_)  # a failing cast costs as much as a successful one
            return cells.cast(type_)
    return None


def _parse_dates_and_clocks(cells: pa.Array, order: DateOrder | None) -> pa.Array | None:
    """Parse texts like `31.01.2026 15:30` by parsing each distinct date and each time of day once."""
    parts = pc.extract_regex(pc.utf8_lower(cells), _DATE_AND_CLOCK)
    if parts.null_count:
        return None
    day_texts, clock_texts = (parts.field(name).dictionary_encode() for name in ("date", "clock"))
    days = [(dates.parse_day(text), text) for text in day_texts.dictionary.to_pylist()]
    clocks = [dates.parse_clock(text) for text in clock_texts.dictionary.to_pylist()]
    if not all(day for day, _ in days) or not all(clocks):
        return None
    orders = [order] if order else _find_date_orders({day: text for day, text in days if day})
    meanings = [{getattr(day, order) for order in orders} for day, _ in days]
    if any(len(meaning) > 1 or None in meaning for meaning in meanings):
        return None
    days_us = np.array([(meaning.pop() - date(1970, 1, 1)).days for meaning in meanings]) * _DAY_US
    clocks_us = np.array([clock.since_midnight // timedelta(microseconds=1) for clock in clocks if clock])
    local_us = days_us[day_texts.indices.to_numpy()] + clocks_us[clock_texts.indices.to_numpy()]
    return pa.array(local_us, pa.timestamp("us"))


def _make_cell_parser(
    table: RawTable, column: Column, texts: list[str], order: DateOrder | None, zone: Zone
) -> Callable[[str], tuple[int, int]]:
    """Infer the format from the whole column, and return the parser for one cell."""
    sample = column.sample
    if 2 * sum(bool(_NUMBER.fullmatch(text)) for text in sample) > len(sample):
        if all(map(_ROUNDED.fullmatch, sample)):
            cause = "was rounded by a spreadsheet. Use the original file, or format the column as a number."
            raise table.make_cell_error(column, match_regex(column.get_texts(), "[eE]"), cause)
        is_compact = all(_COMPACT.fullmatch(text) for text in texts if text.isdecimal())
        return lambda text: _parse_time_number(text, is_compact, zone)

    parts = {text: dates.split_datetime(text) for text in texts if not _is_iso(text)}
    days = {pair[0]: text for text, pair in parts.items() if pair}
    order = order or _infer_date_order(table, column, texts, days)

    def parse_cell(text: str) -> tuple[int, int]:
        if text not in parts:
            return _resolve_time(datetime.fromisoformat(text), zone)
        if not (pair := parts[text]):
            raise ValueError(_NOT_A_TIME)
        day, clock = pair
        if (calendar_date := getattr(day, order)) is None:
            raise ValueError(
                f"is not a date in the order {order}; use one date format, or check --date-order"
            )
        moment = dates.combine_datetime(calendar_date, clock)
        return _resolve_time(_apply_abbreviation(moment, clock.abbreviation, zone), zone)

    return parse_cell


def _resolve_time(moment: datetime, zone: Zone) -> tuple[int, int]:
    if isinstance(zone, str):
        return resolve_local_time_us(moment, zone)
    return resolve_local_time_us(moment.replace(tzinfo=moment.tzinfo or zone), "UTC")


def _is_iso(text: str) -> bool:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return False
    # Python would read 12.30 as a fraction, and the range 06:00-06:59 as a time with an offset.
    return not re.search(r"[T ]\d\d[.,]|:\d\d-\d\d:?(?!00|30|45)\d\d$", text)


def _parse_time_number(text: str, is_compact: bool, zone: Zone) -> tuple[int, int]:
    if not _NUMBER.fullmatch(text):
        raise ValueError("is not a number like the column's other times")
    if is_compact and text.isdecimal() and _COMPACT.fullmatch(text):
        try:
            moment = datetime.fromisoformat(f"{text[:8]}T{text[8:] or '00'}")
        except ValueError:
            raise ValueError(_NOT_A_TIME) from None
        return _resolve_time(moment, zone)
    digits = text.replace(",", ".")
    number = int(digits) if digits.isdecimal() else float(digits)
    if int(number) not in _SERIAL_DAYS:
        return (convert_epoch_to_us(number),) * 2
    # The fraction of a day is rounded, so 00:15 may be stored as 00:14:59.7.
    seconds, error_s = number * 86_400, 43_200 / 10 ** len(digits.partition(".")[2][:20])
    minute_s = round(seconds / 60) * 60
    rounded_s = minute_s if abs(seconds - minute_s) <= error_s else round(seconds)
    return _resolve_time(_SERIAL_EPOCH + timedelta(seconds=rounded_s), zone)


def _apply_abbreviation(moment: datetime, abbreviation: str, zone: Zone) -> datetime:
    """An abbreviation can denote several zones, so it only selects summer or winter time within `zone`."""
    if not abbreviation:
        return moment
    for fold in (0, 1):
        local = moment.replace(tzinfo=ZoneInfo(zone) if isinstance(zone, str) else zone, fold=fold)
        if local.tzname() == abbreviation:
            return local
    raise ValueError(f"is in {abbreviation}, which {zone} is not at that time; pass its zone as --timezone")


def _find_date_orders(days: dict[dates.Day, str]) -> list[DateOrder]:
    """Return the orders in which the most dates are valid."""
    counts = {order: sum(getattr(day, order) is not None for day in days) for order in dates.ORDERS}
    orders = [order for order in dates.ORDERS if counts[order] == max(counts.values())]
    if len(orders) > 1 and "ymd" in orders and not _can_start_with_year(days, orders[0]):
        orders.remove("ymd")
    return orders


def _infer_date_order(
    table: RawTable, column: Column, texts: list[str], days: dict[dates.Day, str]
) -> DateOrder:
    orders = _find_date_orders(days)
    for day, text in days.items():
        meanings = {meaning: order for order in reversed(orders) if (meaning := getattr(day, order))}
        if len(meanings) > 1:
            alternatives = " or ".join(map(dates.format_date, reversed(meanings)))
            cause = f"could be {alternatives}. Pass --date-order {' or '.join(reversed(meanings.values()))}."
            raise table.make_cell_error(column, np.arange(len(texts)) == texts.index(text), cause)
    return orders[0]


def _can_start_with_year(days: dict[dates.Day, str], other_order: DateOrder) -> bool:
    """Return whether 24/01/31 can be in 2024: not if that scatters dates that are otherwise adjacent."""
    ambiguous = [day for day in days if day.ymd and getattr(day, other_order)]
    if not any(re.search(r"(?<![\d:])\d\d([-/.])\d\d\1\d\d(?!\d)", days[day]) for day in ambiguous):
        return False
    first, last = ([getattr(day, order).toordinal() for day in ambiguous] for order in ("ymd", other_order))
    return max(first) - min(first) <= 10 * (max(last) - min(last))


def check_outliers(table: RawTable, column: Column, cell_times_us: Times) -> None:
    """Reject a few times that are years from all others, such as an unset clock's 1970."""
    if np.ptp(cell_times_us) <= 366 * _DAY_US or len(times_us := np.unique(cell_times_us)) < 4:
        return
    intervals = np.diff(times_us)
    split = int(intervals.argmax()) + 1
    outliers, rest = sorted((times_us[:split], times_us[split:]), key=len)
    is_distant = intervals.max() > max(366 * _DAY_US, rest[-1] - rest[0], 100 * np.median(intervals))
    if is_distant and len(outliers) <= max(1, len(times_us) // 100):
        nearest_us = rest[0 if outliers[0] < rest[0] else -1]
        nearest = quote_text(column.get_text(column.find_first_row(cell_times_us == nearest_us)))
        cause = f"is over a year from the other times, such as {nearest}. Correct or remove the row."
        raise table.make_cell_error(column, np.isin(cell_times_us, outliers), cause)


def resolve_repeated_hour(earlier: Times, later: Times) -> Times:
    """Return one series' times, assigning those in a repeated hour by the order of their rows."""
    ambiguous_rows = np.flatnonzero(earlier != later)
    directions = np.sign(np.diff(earlier[earlier == later]))
    is_descending = bool(directions.sum() < 0)
    is_ordered = abs(directions.sum()) >= 0.9 * len(directions)
    times_us = earlier.copy()
    occurrences: Counter[int] = Counter()
    previous, is_after_change = None, False
    for row in ambiguous_rows[::-1] if is_descending else ambiguous_rows:
        is_adjacent = previous is not None and abs(row - previous) == 1
        is_after_change = (
            is_ordered and is_adjacent and (is_after_change or earlier[row] <= earlier[previous])
        )
        if is_after_change or occurrences[earlier[row]] % 2:
            times_us[row] = later[row]
        occurrences[earlier[row]] += 1
        previous = row
    return times_us
