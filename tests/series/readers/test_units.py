"""Units distinguish a rate from a count, and rates are converted to per second."""

import pytest

from tests.series.reading import capture_input_error, make_hourly_csv, read_content, read_dataset, read_steps


def make_five_minute_csv(cell, header="time,shop"):
    return f"{header}\n" + "".join(
        f"2026-05-04 {row // 12:02}:{row % 12 * 5:02},{cell}\n" for row in range(24)
    )


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("40 req/s", 40),
        ("900 req/m", 15),
        ("7200 requests per hour", 2),
        ("1.5K ops/s", 1500),
        ("1.5 kp/s", 1500),
        ("250 mp/s", 0.25),
        ("250 \u00b5c/s", 0.00025),
        ("250 msg/s", 250),
        ("120 rpm", 2),
        ("8 QPS", 8),
        ("3/s", 3),
        ("2 KiB/s", 2048),
        ("55%", 55),
    ],
)
def test_rate_in_cells_is_averaged_per_second(cell, expected):
    dataset = read_dataset(make_five_minute_csv(cell), 3600, rule="sum")
    assert dataset.panel.values.tolist() == [pytest.approx([expected] * 2)]
    assert dataset.rules == ("mean",)


@pytest.mark.parametrize(
    ("header", "cell", "expected"),
    [
        ("time,shop (req/s)", "40", 40),
        ("time,shop [1/min]", "900", 15),
        ("time,shop_rps", "40", 40),
        ("time,requests_per_minute", "900", 15),
        ("time,requestsPerSecond", "40", 40),
        ("time,request_rate", "40", 40),
        ("time,sum(rate(http_requests_total[5m]))", "40", 40),
        ("time,rate(http_requests_total[5m]) * 60", "900", 15),
        ("time,shop\nUTC,req/min", "900", 15),
        ("time,series,value,unit", "shop,900,req/min", 15),
        ("time,series,value", "shop_qps,40", 40),
    ],
)
def test_rate_outside_cells_is_averaged_per_second(header, cell, expected):
    assert list(read_steps(make_five_minute_csv(cell, header), 3600).values()) == [[expected] * 2]


@pytest.mark.parametrize(
    "name", ["cart/s", "api/h", "rate-limiter", "shop (eu/s3)", "groups", "paper_s", "a (%)"]
)
def test_name_that_resembles_a_unit_is_a_count(name):
    assert read_steps(make_five_minute_csv("40", f"time,{name}"), 3600) == {name: [480, 480]}


def test_explicit_sum_overrides_a_unit_in_the_name():
    assert read_steps(make_five_minute_csv("40", "time,shop_rpm"), 3600, rule="sum") == {
        "shop_rpm": [480, 480]
    }


def test_prefixes_and_periods_can_vary_within_a_series():
    content = make_hourly_csv("4 p/s", "700 mp/s", "20 mp/s", "0", "1.1 kp/s", "90 p/m")
    assert read_steps(content) == {"a": [4, 0.7, 0.02, 0, 1100, 1.5]}


def test_each_series_has_its_own_rule():
    wide = make_five_minute_csv("40 req/s,40,40 reqs", "time,a,b,c")
    assert [series.rule for series in read_content(wide).series] == ["mean", None, None]
    assert read_steps(wide, 3600) == {"a": [40, 40], "b": [480, 480], "c": [480, 480]}
    long = make_five_minute_csv("a,40 req/s", "time,series,value") + make_five_minute_csv("b,40", "")
    assert read_steps(long, 3600) == {"a": [40, 40], "b": [480, 480]}


@pytest.mark.parametrize("cells", [("5 req/s", "5 reqs"), ("60 req/m", "5"), ("5 B/s", "5 b/s")])
def test_inconvertible_units_in_one_series_are_rejected(cells):
    assert f'row 3, column "a": "{cells[1]}" has another unit' in capture_input_error(make_hourly_csv(*cells))
