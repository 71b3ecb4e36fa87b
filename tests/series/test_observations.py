"""The checks that a posted point shares with a file's."""

import math

import pytest

from glnode.series.observations import check_name, parse_timestamp, parse_value
from glnode.series.settings import ReadSettings

NEW_YEAR_US = 1_767_225_600_000_000


@pytest.mark.parametrize(
    "value",
    [
        "2026-01-01T00:00:00Z",
        "2026-01-01T01:00+01:00",
        "2026-01-01",
        1767225600,
        1767225600.0,
        1767225600000,
        "1767225600000",
        NEW_YEAR_US,
        NEW_YEAR_US * 1000,
    ],
)
def test_timestamps(value):
    assert parse_timestamp(value) == NEW_YEAR_US


@pytest.mark.parametrize(
    "value",
    [
        "9999-12-31T23:59:59-12:00",
        "0001-01-01T00:00+12:00",
        253402300799 * 100,
        0,
        -1,
        True,
        None,
        math.nan,
        math.inf,
        10**400,
        "9" * 400,
        "soon",
        "",
        [1],
    ],
)
def test_bad_timestamps_raise_only_value_errors(value):
    with pytest.raises(ValueError, match=r"^\".*\" is"):
        parse_timestamp(value, "Pacific/Auckland")


def test_a_time_with_no_offset_is_in_the_zone_unless_it_happens_twice():
    assert parse_timestamp("2026-01-01 09:00", "Asia/Tokyo") == NEW_YEAR_US
    with pytest.raises(ValueError, match="add the UTC offset"):
        parse_timestamp("2026-10-25T02:30", "Europe/Berlin")


def test_values():
    assert [parse_value(value) for value in (12, "1.5", -1, 0)] == [12, 1.5, -1, 0]
    assert all(math.isnan(parse_value(gap)) for gap in (None, "NaN", math.nan, "1e999", "+Inf"))
    for value, cause in (
        (1e20, "limit"),
        (10**400, "limit"),
        ("many", "not a number"),
        (True, "not a number"),
    ):
        with pytest.raises(ValueError, match=cause):
            parse_value(value)


def test_names():
    assert [check_name(name) for name in (" a/b.c ", "=1+1", "<b>", "größe")] == [
        "a/b.c",
        "=1+1",
        "<b>",
        "größe",
    ]
    for name, cause in ((" ", "empty"), ("x" * 513, "limit"), ("a\nb", "control"), ("\ud800", "control")):
        with pytest.raises(ValueError, match=cause):
            check_name(name)


@pytest.mark.parametrize("setting", [{"timezone": "Europe"}, {"timezone": "../x"}, {"encoding": "rot13"}])
def test_invalid_settings_are_rejected(setting):
    with pytest.raises(ValueError, match="no such"):
        ReadSettings(**setting)
