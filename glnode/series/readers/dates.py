"""Parse dates and times of day in regional and log formats."""

import calendar
import re
from datetime import date, datetime, timedelta, timezone
from functools import lru_cache
from typing import NamedTuple

from glnode.series.settings import DateOrder

ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")

# Prefixes of the month names in English, German, Dutch, French, Spanish, Portuguese and Italian.
_MONTHS = (
    "jan|jän|ene|gen", "feb|fév|fev", "mar|mär|mrz|maa|mrt", "apr|avr|abr", "may|mai|mei|mag", "jun|juin|giu",
    "jul|juil|lug", "aug|aoû|ago", "sep|set", "oct|okt|out|ott", "nov", "dec|dez|déc|dic",
)  # fmt: skip
_FILLER = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|st|nd|rd|th|of|at|de|t|[年月日]")
_CLOCK = re.compile(
    r"(?:^|(?<=[\st_,])|(?<=\d{4}:))(?P<hour>\d{1,2})"
    r"(?:[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?(?![\d.])|(?=\s*[ap]\.?m))"
    r"(?:\s*(?P<half>[ap])\.?m\b\.?)?"
    r"(?:\s*(?P<zone>z|[a-z]{2,4}t|utc)\b)?"
    r"(?:\s*(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>00|30|45)?\b(?:\s*(?:[a-z]{3,5}$|\(.*\)|\[.*\]))?)?"
)
_MAX_LENGTH = 90


class Clock(NamedTuple):
    since_midnight: timedelta
    offset: timezone | None
    abbreviation: str  # of a zone, such as CET, when there is no offset


class Day(NamedTuple):
    """The date that a text denotes in each of `ORDERS`, or None where it is invalid."""

    dmy: date | None
    mdy: date | None
    ymd: date | None


def split_datetime(text: str) -> tuple[Day, Clock] | None:
    """Return the date and the time of day in `text`, or None if it contains anything else."""
    if len(text) > _MAX_LENGTH:
        return None
    text = text.lower()
    for match in _CLOCK.finditer(text):
        # With dots, only the remaining text distinguishes a time (12.30.00) from a date (31.01.24).
        if (day := parse_day(f"{text[: match.start()]} {text[match.end() :]}")) and (
            clock := parse_clock(match[0])
        ):
            return day, clock
    day = None if ":" in text else parse_day(text)
    return (day, Clock(timedelta(), None, "")) if day else None


def is_clock(text: str) -> bool:
    return bool(re.search("[:m]", text.lower()) and _CLOCK.fullmatch(text.lower()))


def combine_datetime(day: date, clock: Clock) -> datetime:
    return datetime(day.year, day.month, day.day, tzinfo=clock.offset) + clock.since_midnight


def format_date(day: date) -> str:
    return f"{day.day} {calendar.month_name[day.month]} {day.year}"


@lru_cache(maxsize=4096)
def parse_clock(text: str) -> Clock | None:
    """Parse a lower-case time of day with an optional offset or zone."""
    if not (match := _CLOCK.fullmatch(text)):
        return None
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"]:
        if hour > 12:
            return None
        hour = hour % 12 + 12 * (match["half"] == "p")
    since_midnight = timedelta(
        hours=hour, minutes=minute, seconds=second + float(f"0.{match['fraction'] or 0}")
    )
    utc_offset = timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
    if minute > 59 or second > 59 or since_midnight > timedelta(days=1) or utc_offset > timedelta(hours=14):
        return None
    if match["sign"] or match["zone"] in ("z", "utc", "gmt"):
        return Clock(since_midnight, timezone(-utc_offset if match["sign"] == "-" else utc_offset), "")
    return Clock(since_midnight, None, (match["zone"] or "").upper())


@lru_cache(maxsize=4096)
def parse_day(text: str) -> Day | None:
    if re.search(r"[^\w\s,./:@-]", text):
        return None
    words = [word for word in re.findall(r"\d+|[^\W\d_]+", text) if not _FILLER.fullmatch(word)]
    numbers = [word for word in words if word.isdecimal()]
    if len(words) != 3 or len(numbers) < 2:
        return None
    if len(numbers) == 2:
        name = next(word for word in words if not word.isdecimal())
        month = next((str(m) for m, prefixes in enumerate(_MONTHS, 1) if re.match(prefixes, name)), "0")
        year_last, year_first = (
            _make_date(numbers[1], month, numbers[0]),
            _make_date(numbers[0], month, numbers[1]),
        )
        day = Day(year_last or year_first, year_last or year_first, year_first or year_last)
    elif not re.search(r"\d+([-/.] ?)\d+\1\d|年", text):
        return None
    elif len(numbers[0]) == 4:
        day = Day(*[_make_date(*numbers)] * 3)
    else:
        a, b, c = numbers
        # No locale writes the month first with dots.
        day = Day(_make_date(c, b, a), None if "." in text else _make_date(c, a, b), _make_date(a, b, c))
    return day if any(day) else None


def _make_date(year: str, month: str, day: str) -> date | None:
    if len(year) not in (2, 4) or len(month) > 2 or len(day) > 2:
        return None
    century = 0 if len(year) == 4 else 2000 if int(year) < 70 else 1900
    try:
        return date(century + int(year), int(month), int(day))
    except ValueError:
        return None
