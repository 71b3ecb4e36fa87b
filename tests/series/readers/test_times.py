"""Times in any format, across clock changes, and out of range."""

import pytest

from tests.series.reading import capture_input_error, read_content, read_points, read_steps


def make_csv(*times, header="time"):
    return f"{header};a\n" + "".join(f"{time};{value}\n" for value, time in enumerate(times, 1))


def read_times(*texts, **settings):
    return [time for time, _ in read_points(make_csv(*texts), **settings)["a"]]


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-31T15:30:00Z",
        "2026-01-31t15:30:00z",
        "2026-01-31 15:30",
        "2026-01-31T21:00:00+05:30",
        "2026-01-31 10:30:00-0500",
        "2026-01-31 16:30:00+01",
        "2026-01-31 15:30:00.000000000",
        "20260131T153000Z",
        "2026-01-31 15:30:00 UTC",
        "2026-01-31 16:30:00 +0100 CET",
        "2026/1/31 15:30",
        "2026-01-31_15:30",
        "31/01/2026 15:30",
        "1/31/2026 3:30 PM",
        "1/31/26, 3:30:00\u202fpm",
        "31.01.2026 15:30",
        "31.1.2026 15.30.00",
        "31-01-2026 15:30:00,000",
        "31 Jan 2026 15:30",
        "31-JAN-26 15:30",
        "January 31st, 2026 at 3:30 p.m.",
        "Jan 31, 2026 @ 15:30:00.000",
        "January 31st 2026, 15:30:00.000",
        "31. Januar 2026 15:30",
        "31 de enero de 2026 15:30",
        "Sat, 31 Jan 2026 15:30:00 GMT",
        "Sat Jan 31 15:30:00 UTC 2026",
        "Sat Jan 31 2026 16:30:00 GMT+0100 (Central European Standard Time)",
        "31/Jan/2026:16:30:00 +0100",
        "2026年1月31日 15:30",
        "1769873400",
        "1769873400.0",
        "1769873400000",
        "1769873400000000",
        "1769873400000000000",
        "1.7698734E+09",
        "46053.645833333",
        "46053,64583",
        "202601311530",
        "20260131153000",
    ],
)
def test_every_format_of_one_instant(text):
    assert read_times(text) == ["2026-01-31 15:30:00"]


def test_midnight_and_noon():
    assert read_times("1/31/2026 12 AM", "1/31/2026 12:00 PM", "1/31/2026 24:00") == [
        "2026-01-31 00:00:00",
        "2026-01-31 12:00:00",
        "2026-02-01 00:00:00",
    ]


def test_an_ambiguous_date_names_the_row_the_value_and_the_fix():
    assert capture_input_error(make_csv("03/03/2026", "03/04/2026")) == (
        'load.csv, row 3, column "time": "03/04/2026" could be 3 April 2026 or 4 March 2026. '
        "Pass --date-order dmy or mdy."
    )
    assert read_times("03/04/2026", date_order="dmy") == ["2026-04-03 00:00:00"]
    assert read_times("03/04/2026", date_order="mdy") == ["2026-03-04 00:00:00"]


def test_one_date_anywhere_determines_the_order_of_all():
    assert read_times("12/04/2026", "13/04/2026")[0] == "2026-04-12 00:00:00"
    assert read_times("04/12/2026", "04/13/2026")[0] == "2026-04-12 00:00:00"
    assert "row 4" in capture_input_error(make_csv("13/04/2026", "14/04/2026", "04/15/2026"))


def test_a_short_year_is_not_guessed_to_come_last():
    assert "--date-order" in capture_input_error(make_csv("26-01-13", "26-01-14", "26-01-15"))
    assert read_times("26-01-13", "26-01-14", date_order="ymd")[1] == "2026-01-14 00:00:00"
    assert read_times("13/01/26", "14/01/26", "15/01/26")[1] == "2026-01-14 00:00:00"


def test_offsets_across_a_clock_change_are_consecutive_steps():
    clocks = "01:00+02:00", "02:00+02:00", "02:00+01:00", "03:00+01:00"
    assert read_steps(make_csv(*(f"2026-10-25T{clock}" for clock in clocks))) == {"a": [1, 2, 3, 4]}


def test_a_repeated_hour_with_no_offset_goes_by_the_order_of_the_rows():
    rows = [f"2026-10-25 {clock}" for clock in ("01:30", "02:00", "02:30", "02:00", "02:30", "03:00")]
    berlin = {"timezone": "Europe/Berlin"}
    assert read_steps(make_csv(*rows), **berlin) == {"a": [1, 2, 3, 4, 5, 6]}
    assert read_steps(make_csv(*reversed(rows)), **berlin) == {"a": [6, 5, 4, 3, 2, 1]}
    assert read_steps(make_csv(*rows[:1], *rows[2:]), **berlin) == {"a": [1, None, 2, 3, 4, 5]}
    assert read_times(*rows, **berlin)[0] == "2026-10-24 23:30:00"
    assert "--timezone" in read_content(make_csv(*rows)).notes[0]


def test_each_series_of_a_long_file_has_its_own_repeated_hour():
    rows = [f"2026-10-25 {hour}:00,{name},{i}\n" for i, hour in enumerate((1, 2, 2, 3)) for name in "ab"]
    assert read_steps("time,series,value\n" + "".join(rows), timezone="Europe/Berlin") == {
        "a": [0, 1, 2, 3],
        "b": [0, 1, 2, 3],
    }


def test_a_skipped_hour_is_no_gap_and_a_time_inside_it_is_rejected():
    assert read_steps(
        make_csv("2026-03-29 01:00", "2026-03-29 03:00", "2026-03-29 04:00"), timezone="Europe/Berlin"
    ) == {"a": [1, 2, 3]}
    assert "does not exist in Europe/Berlin" in capture_input_error(
        make_csv("2026-03-29 02:30"), timezone="Europe/Berlin"
    )


def test_a_zone_abbreviation_needs_its_zone():
    rows = "2026-10-25 02:00 CEST", "2026-10-25 02:00 CET"
    assert read_times(*rows, timezone="Europe/Berlin") == ["2026-10-25 00:00:00", "2026-10-25 01:00:00"]
    assert "--timezone" in capture_input_error(make_csv(*rows))


def test_a_header_that_says_utc_overrides_the_setting():
    assert (
        read_points(make_csv("2026-07-01 12:00", header="Time (UTC)"), timezone="Asia/Tokyo")["a"][0][0]
        == "2026-07-01 12:00:00"
    )


@pytest.mark.parametrize(
    ("outlier", "cause"),
    [
        ("9999-12-31 00:00", "outside the years 1970 to 2099"),
        ("0001-01-01 00:00", "outside the years 1970 to 2099"),
        ("1970-01-01 00:00", "over a year from the other times"),
        ("2062-01-01 00:00", "over a year from the other times"),
        ("2026-02-30 00:00", "is not a time"),
        ("2026-01-01 06:00-06:59", "is not a time"),
    ],
)
def test_one_outlier_time_is_named(outlier, cause):
    message = capture_input_error(
        make_csv("2026-01-01 00:00", "2026-01-01 01:00", outlier, "2026-01-01 02:00")
    )
    assert f'row 4, column "time": "{outlier}"' in message
    assert cause in message


def test_row_numbers_are_not_taken_for_times():
    assert "is not a Unix time" in capture_input_error(make_csv("0", "1", "2"))


def test_unix_times_that_a_spreadsheet_rounded_are_rejected():
    assert "rounded" in capture_input_error(make_csv("1.76987E+12", "1.76987E+12", "1.76988E+12"))


def test_points_within_one_second_stay_apart():
    assert read_steps(make_csv("1769873400.25", "1769873400.75"), 60) == {"a": [3]}


@pytest.mark.parametrize("text", ["2026-07-01 12:00", "01.07.2026 12:00", "1 Jul 2026 12h00", "46204.5"])
@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("Time (UTC+03:00)", "09:00"),
        ("time GMT-5", "17:00"),
        ("Time [+05:30]", "06:30"),
        ("Time (Europe/Berlin)", "10:00"),
        ("Time (JST)", "03:00"),
        ("Time zone: America/New_York\ntime", "16:00"),
        ("Timezone;UTC+1\n\ntime", "11:00"),
    ],
)
def test_zone_stated_in_the_file_overrides_the_setting(header, expected, text):
    points = read_points(make_csv(text, header=header), timezone="Asia/Tokyo")
    assert points["a"][0][0] == f"2026-07-01 {expected}:00"


def test_abbreviation_in_the_header_needs_its_zone():
    assert "--timezone" in capture_input_error(make_csv("2026-07-01 12:00", header="Time (PST)"))
    assert read_points(make_csv("2026-07-01T12:00Z", header="Time (PST)"))["a"][0][0] == "2026-07-01 12:00:00"


def test_zone_column_applies_to_times_with_no_offset():
    content = "time,timezone,a\n2026-07-01 12:00,Europe/Berlin,5\n"
    assert read_points(content) == {"a": [("2026-07-01 10:00:00", 5)]}
    assert "several time zones" in capture_input_error(content + "2026-07-01 13:00,Asia/Tokyo,5\n")
