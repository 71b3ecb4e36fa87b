"""Validate series names, timestamps and values, whether they are posted or read from a file."""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike

SECOND_US = 1_000_000
MAX_NAME_LENGTH = 512
MAX_VALUE = 1e15  # counts are exact in float64 up to here, and their squares fit float32
END_US = 4_102_444_800 * SECOND_US  # the year 2100
OUT_OF_RANGE = "is outside the years 1970 to 2099"
TOO_LARGE = f"is above the limit of {MAX_VALUE:.0e}; use a larger unit"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def quote_text(text: object) -> str:
    """Return a user's `text` for an error message: quoted, truncated, and without control characters."""
    displayed = _CONTROL.sub("\ufffd", str(text)[:61])
    return f'"{displayed[:57]}..."' if len(displayed) > 60 else f'"{displayed}"'


def check_name(name: str) -> str:
    """Return `name` without surrounding whitespace. Raise ValueError if it is not a valid series name."""
    name = name.strip()
    if not name:
        raise ValueError("the name is empty")
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError(
            f"the name {quote_text(name)} is longer than the limit of {MAX_NAME_LENGTH} characters"
        )
    if _CONTROL.search(name):
        raise ValueError(f"the name {quote_text(name)} holds a control character")
    return name


def parse_value(value: float | str | None) -> float:
    """Return `value` as a number, or NaN for a gap. The caller drops and reports negative numbers."""
    try:
        if isinstance(value, bool):
            raise TypeError
        number = math.nan if value is None or value == "" else float(value)
    except (TypeError, ValueError):
        raise ValueError(f"{quote_text(value)} is not a number") from None
    except OverflowError:
        raise ValueError(f"the value {TOO_LARGE}") from None
    if not math.isfinite(number):
        return math.nan
    if number > MAX_VALUE:
        raise ValueError(f"{number:g} {TOO_LARGE}")
    return number


def convert_epoch_to_us(number: float) -> int:
    """Convert Unix time in s, ms, us or ns, whose ranges do not overlap between 1973 and 2099."""
    for per_second in (1, 10**3, 10**6, 10**9):
        if 10**8 * per_second <= number < END_US // SECOND_US * per_second:
            return round(number * SECOND_US / per_second)
    raise ValueError("is not a Unix time from 1973 to 2099 in seconds, milli-, micro- or nanoseconds")


def resolve_local_time_us(moment: datetime, timezone: str) -> tuple[int, int]:
    """Return the earlier and later Unix time of `moment`, which differ only in a repeated DST hour."""
    if moment.tzinfo is None:
        zone = ZoneInfo(timezone)
        first, second = ((moment.replace(tzinfo=zone, fold=f) - _EPOCH) // _MICROSECOND for f in (0, 1))
    else:
        first = second = (moment - _EPOCH) // _MICROSECOND
    if not 0 <= first < END_US:
        raise ValueError(OUT_OF_RANGE)
    if second < first:
        raise ValueError(f"does not exist in {timezone}, whose clocks skip it; check the time zone")
    return first, second


@lru_cache(maxsize=4096)
def _parse_timestamp_text(text: str, timezone: str) -> int:
    if re.fullmatch(r"\d{9,}(\.\d*)?", text):
        return convert_epoch_to_us(float(text))
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError("is not a time; write it like 2026-01-31T12:00:00Z, or as Unix time") from None
    first, second = resolve_local_time_us(moment, timezone)
    if first != second:
        raise ValueError(f"happens twice in {timezone}, whose clocks go back then; add the UTC offset")
    return first


def parse_timestamp(value: str | float, timezone: str = "UTC") -> int:
    """Return the Unix microseconds of an ISO 8601 or Unix time. A time with no offset is in `timezone`."""
    try:
        if isinstance(value, str):
            return _parse_timestamp_text(value.strip(), timezone)
        if isinstance(value, int | float):
            return convert_epoch_to_us(value)
        raise ValueError("is not a time")
    except ValueError as error:
        raise ValueError(f"{quote_text(value)} {error}") from None


def format_times(times_s: ArrayLike) -> list[str]:
    """Format Unix seconds as ISO 8601 in UTC, such as 2026-01-31T12:00:00Z."""
    return np.datetime_as_string(np.asarray(times_s).astype("datetime64[s]"), timezone="UTC").tolist()
