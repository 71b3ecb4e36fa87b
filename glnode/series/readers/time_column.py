"""Find the column, or the two columns, with a table's times, and the time zone that the file states."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glnode.common.errors import InputError
from glnode.series.observations import quote_text
from glnode.series.readers import dates
from glnode.series.readers.raw_table import (
    Column,
    NumberColumn,
    RawTable,
    format_names,
    group_rows,
    is_majority,
    normalize_header,
    select_group_rows,
)
from glnode.series.readers.times import Zone, is_date, is_time_number
from glnode.series.settings import ReadSettings

TIME_KEY = re.compile(
    r"(unix|epoch|event|start|local|utc)?(time|timestamp|datetime|date|ts|epoch)(utc\d*|gmt\d*|local|s|ms|us|ns)?"
    r"|unix|t|ds|day|period|createdat|zeit|zeitstempel|datum|fecha|data|horodatage"
)
_HOUR_HEADERS = ("hour", "hr", "hourofday", "stunde", "heure", "hora")
_CLOCK_HEADERS = (*_HOUR_HEADERS, "time", "timeofday", "clock", "zeit", "uhrzeit", "ora", "tijd")
_ZONE_HEADERS = ("timezone", "tz", "utcoffset", "zeitzone")
CALENDAR_FIELDS = {
    "year": 2099, "quarter": 4, "month": 12, "week": 53, "day": 31, "dayofyear": 366, "dayofmonth": 31,
    "weekday": 7, "dayofweek": 7, "dow": 7, "hour": 24, "hourofday": 24, "minute": 59,
}  # fmt: skip
_CLOCK_RANGE = r"^(\d\d?:\d\d) ?- ?\d\d?:\d\d$"
_MIDNIGHT = r"[ T]00:00(:00(\.0+)?)?$"
_COMPACT_DAY = r"^((?:19|20)\d\d)(\d\d)(\d\d)$"
_UNIX_TIME = re.compile(r"1\d{9}(\d{3}){0,3}(\.\d+)?")
_OFFSET = re.compile(r"(?i)(?:utc|gmt|^|[(\[]) ?([+\u2212\u2013-]) ?(\d\d?)(?::?(\d\d)|\.(5))?(?![\d.-])")
_IANA_NAME = re.compile(r"[A-Z][a-z]+(?:/[A-Z][\w+-]+){1,2}")
_ABBREVIATION = re.compile(
    r"(?i)(?<![a-z])([ecmp][sd]?t|[cewm]es?t|mesz|mez|a[ecw][sd]t|ak[sd]t|nz[sd]t|[bhijk]st|sast|sgt|hkt|msk|brt)(?![a-z])"
)


@dataclass(frozen=True)
class TimeColumn:
    column: Column  # dates and times of day are joined
    source_indices: set[int]
    zone: Zone


def is_time_header(header: str) -> bool:
    return bool(TIME_KEY.fullmatch(normalize_header(header)))


def find_time_column(table: RawTable, settings: ReadSettings) -> TimeColumn:
    requested = settings.time_column
    column = table.get_column(requested, "--time-column") if requested else _detect_time_column(table)
    if isinstance(column, NumberColumn):
        column = column.replace_cells(column.get_texts())
    if (clock := _find_clock_column(table, column)) is None:
        return TimeColumn(column, {column.index}, _find_zone(table, [column], settings.timezone))
    codes, count = group_rows([column, clock], len(column))
    rows = select_group_rows(codes, count)
    days = pc.replace_substring_regex(column.get_texts(rows), _MIDNIGHT, "")
    days = pc.replace_substring_regex(days, _COMPACT_DAY, r"\1-\2-\3")
    clocks = pc.if_else(pc.equal(clock.get_texts(rows), ""), "??:??", clock.get_texts(rows))
    joined = pc.if_else(pc.equal(days, ""), "", pc.binary_join_element_wise(days, clocks, " "))
    zone = _find_zone(table, [clock, column], settings.timezone)
    return TimeColumn(Column(column.header, column.index, joined, codes), {column.index, clock.index}, zone)


def _detect_time_column(table: RawTable) -> Column:
    columns = table.columns
    named = [column for column in columns if TIME_KEY.fullmatch(column.key)]
    outer = columns if len(columns) <= 32 else columns[:16] + columns[-16:]
    if dated := [column for column in dict.fromkeys(named + outer) if _has_dates(column)]:
        # An export may repeat the requested range in every row, and give both ends of each interval.
        column = max(
            dated, key=lambda column: (len(column.cells), not re.search("end|stop|^to$", column.key))
        )
        # A Unix time beside a local time is the same instant, with no doubt about the zone.
        for other in named if not _has_offset(column) else ():
            is_unix = other.key != "createdat" and is_majority(_UNIX_TIME.fullmatch, other.sample)
            if is_unix and len(other.cells) >= len(column.cells):
                return other
        return column
    for column in named + [column for column in outer if re.search("time|date|epoch", column.key)]:
        if is_majority(is_time_number, column.sample):
            return column
    if is_majority(_UNIX_TIME.fullmatch, columns[0].sample):
        return columns[0]
    if named:
        return named[0]  # parsing it reports the cause
    if 2 * sum(is_date(column.header) for column in outer) > len(outer):
        raise InputError(
            f"{table.source} has its times in the header. Transpose it, so that each time is a row."
        )
    raise InputError(
        f"{table.source} has no column of times, such as 2026-01-31 12:00:00 or 1769860800. Its columns are "
        f"{format_names([column.header for column in columns], 8)}. Add one, or pass --time-column."
    )


def _has_dates(column: Column) -> bool:
    if isinstance(column, NumberColumn):
        return False
    return pa.types.is_timestamp(column.cells.type) or is_majority(is_date, column.sample[:16])


def _find_clock_column(table: RawTable, column: Column) -> Column | None:
    """Return the times of day for a column of bare dates. A range like 6:00-6:59 yields its start."""
    days = []
    for text in column.sample:
        days.append(re.sub(_MIDNIGHT, "", text))
        if ":" in days[-1]:
            return None
    if not is_majority(lambda day: is_date(day) or re.match(_COMPACT_DAY, day), days):
        return None
    for other in table.columns[max(0, column.index - 3) : column.index + 4]:
        if other.key in _CLOCK_HEADERS or (
            len(column.cells) < len(column) and not isinstance(other, NumberColumn)
        ):
            texts = pc.replace_substring_regex(other.get_texts(), _CLOCK_RANGE, r"\1")
            if other.key in _HOUR_HEADERS:
                texts = pc.replace_substring_regex(texts, r"^(\d\d?)$", r"\1:00")
            if is_majority(dates.is_clock, (clock := other.replace_cells(texts)).sample):
                return clock
    return None


def _find_zone(table: RawTable, time_columns: list[Column], default: str) -> Zone:
    """Return the zone stated in the time header, a row of units, the preamble or a column; else `default`."""
    statements = [column.header for column in time_columns]
    for row in table.preamble:
        text = " ".join(row)
        if match := re.search(r"(?i)\b(time ?zone|zeitzone)\b[\s:=]*(.{1,60})", text):
            statements.append(match[2])
        elif len(row) > (index := time_columns[0].index) and re.fullmatch(
            r"[(\[]?(UTC|GMT).{0,8}", row[index]
        ):
            statements.append(row[index])
    for column in table.columns:
        if column.key in _ZONE_HEADERS and not isinstance(column, NumberColumn):
            zones = {
                text for text in column.get_texts().to_pylist() if _parse_zone(text, default, table, False)
            }
            if len(zones) > 1 and not _has_offset(time_columns[0]):
                cause = (
                    "has several time zones. Add the UTC offset to each time, or convert the times to UTC."
                )
                raise InputError(f"{table.source}, {column} {cause}")
            statements += zones
    needs_zone = not _has_offset(time_columns[0])
    return next(filter(None, (_parse_zone(text, default, table, needs_zone) for text in statements)), default)


def _has_offset(column: Column) -> bool:
    return all(
        _UNIX_TIME.fullmatch(text) or re.search(r"(?i)\d ?(z|[+-]\d\d:?\d\d)$", text)
        for text in column.sample[:2]
    )


def _parse_zone(text: str, default: str, table: RawTable, is_required: bool) -> Zone | None:
    """Parse the zone in `text`. An abbreviation can denote several, so it must be one of `default`."""
    if name := _IANA_NAME.search(text):
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name[0]).key
    if (match := _OFFSET.search(text)) and int(match[2]) <= 14:
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0) + 30 * bool(match[4]))
        return timezone(offset if match[1] == "+" else -offset)
    if re.search(r"(?i)(?<![a-z])(utc|gmt)(?![a-z])", text):
        return "UTC"
    match = _ABBREVIATION.search(text)
    if is_required and match and (match[1].isupper() or text.rstrip(")]").endswith(match[1])):
        abbreviation = match[1].upper().replace("MEZ", "CET").replace("MESZ", "CEST")
        names = {
            datetime(2026, month, 1, tzinfo=UTC).astimezone(ZoneInfo(default)).tzname() for month in (1, 7)
        }
        if not any(abbreviation in (name, re.sub("[SD]T$", "T", name or "")) for name in names):
            raise InputError(
                f"{table.source}: {quote_text(text)} states that times are in {abbreviation}, "
                f"which {default} is not. Pass that zone's name as --timezone, such as America/New_York."
            )
    return None


def is_redundant_time(column: Column, row_times_us: np.ndarray) -> bool:
    """Return whether a numeric column restates the time as a Unix time, serial date or calendar field."""
    if column.key in CALENDAR_FIELDS:
        return _is_calendar_field(column, row_times_us)
    rows = np.linspace(0, len(column) - 1, min(len(column), 16)).astype(int)
    texts = column.get_texts(rows).to_pylist()
    if not any(texts) or not all(is_time_number(text) for text in texts if text):
        return False
    numbers = np.array([float(text.replace(",", ".") or "nan") for text in texts])
    times_s, numbers = row_times_us[rows][numbers > 0] / 1e6, numbers[numbers > 0]
    has_time_header = bool(re.search(r"(?i)time|date|epoch|(^|[\s_])(ts|at|start|stop|end)$", column.header))
    if not has_time_header and np.ptp(numbers) == 0:
        return False
    # An export time can be long after the rows. Without a header to confirm it, the column must track them.
    tolerance_s = 2 * 366 * 86_400 if has_time_header else 2 * 86_400
    candidates = [numbers / 1000**power for power in range(4)] + [(numbers - 25_569) * 86_400]
    is_compact = all(text[:4] == str(np.datetime64(int(times_s[0]), "s"))[:4] for text in texts[:1])
    return (is_compact and has_time_header) or any(
        np.abs(error_s := seconds - times_s).max() <= tolerance_s
        and (has_time_header or np.ptp(error_s) <= max(3600, np.ptp(times_s) / 2))
        for seconds in candidates
    )


def _is_calendar_field(column: Column, row_times_us: np.ndarray) -> bool:
    """Return whether a column is in the range of the field that its header names, and follows the clock."""
    texts = column.get_texts().to_pylist()
    if not all(text.isdecimal() and int(text[:5]) <= CALENDAR_FIELDS[column.key] for text in texts):
        return False
    numbers = np.array([int(text[:5]) for text in texts])[column.codes]
    if column.key.startswith(("hour", "minute")):
        unit_s, cycle = (3600, 24) if column.key.startswith("hour") else (60, 60)
        return len(np.unique((numbers - row_times_us // (unit_s * 10**6)) % cycle)) <= 2  # a clock change
    change_count = np.count_nonzero(np.diff(numbers[np.argsort(row_times_us, kind="stable")]))
    return bool(change_count <= np.ptp(row_times_us) / (86_400 * 10**6) + 1)
