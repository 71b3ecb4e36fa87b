"""JSON exports of Prometheus, VictoriaMetrics and CloudWatch, and lists of records."""

import gzip
import json

import pytest

from tests.series.reading import capture_input_error, read_dataset, read_steps

TIMES_S = [1_777_852_800 + 3600 * hour for hour in range(3)]
TIMES = [f"2026-05-04T0{hour}:00:00+00:00" for hour in range(3)]
VALUES = [7, 1.125, 30]
RECORDS = [{"time": time, "series": "web", "value": value} for time, value in zip(TIMES, VALUES, strict=True)]


def make_range_query(*metrics, values=VALUES, **fields):
    samples = [[time_s, str(value)] for time_s, value in zip(TIMES_S, values, strict=True)]
    result = [{"metric": metric, "values": samples} for metric in metrics]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}, **fields})


def make_metric_data(times=TIMES, values=VALUES, **fields):
    result = {"Id": "m1", "Label": "web", "Timestamps": times[::-1], "Values": values[::-1], **fields}
    return json.dumps({"MetricDataResults": [result], "Messages": []}, indent=1)


def make_statistics(statistic):
    points = [{"Timestamp": time, statistic: value} for time, value in zip(TIMES, VALUES, strict=True)]
    return json.dumps({"Label": "web", "Datapoints": points})


EXPORTS = {
    "range query": (make_range_query({"job": "web", "instance": "a:80"}), "mean"),
    "annotated": (make_range_query({"job": "web"}, warnings=["PromQL info: not a counter"]), "mean"),
    "gzip": (gzip.compress(make_range_query({"job": "web"}).encode(), mtime=0), "mean"),
    "VictoriaMetrics": (
        json.dumps({"metric": {"job": "web"}, "values": VALUES, "timestamps": [1000 * t for t in TIMES_S]}),
        "mean",
    ),
    "metric data": (make_metric_data(), "sum"),
    "PowerShell's UTF-16": (make_metric_data().encode("utf-16"), "sum"),
    "pages": (make_metric_data(TIMES[:2], VALUES[:2]) + make_metric_data(TIMES[2:], VALUES[2:]), "sum"),
    "Sum statistic": (make_statistics("Sum"), "sum"),
    "Average statistic": (make_statistics("Average"), "mean"),
    "records": (json.dumps(RECORDS), "sum"),
    "JSON Lines": ("\n".join(map(json.dumps, RECORDS)), "sum"),
    "observations": (json.dumps({"observations": RECORDS, "rule": "mean"}), "mean"),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_export_gives_the_series_and_its_rule(name):
    content, rule = EXPORTS[name]
    dataset = read_dataset(content)
    assert (dataset.panel.names, dataset.panel.start_s, dataset.rules) == (("web",), TIMES_S[0], (rule,))
    assert dataset.panel.values.tolist() == [VALUES]


def test_rule_option_overrides_the_default_of_a_range_query():
    assert read_dataset(make_range_query({"job": "web"}), rule="sum").rules == ("sum",)


def test_series_are_named_by_the_labels_that_differ():
    content = make_range_query(*({"job": "web", "code": code, "service": code[0]} for code in ("200", "500")))
    assert list(read_steps(content)) == ["2/200", "5/500"]
    assert list(read_steps(content, series_column="job,code")) == ["web/200", "web/500"]
    assert list(read_steps(make_range_query({}))) == ["value"]
    assert 'no label "pod"' in capture_input_error(content, series_column="pod")


def test_raw_counter_becomes_its_increases():
    content = make_range_query({"__name__": "hits_total", "job": "web"}, values=[900, 960, 1000])
    assert read_steps(content) == {"web": [60, 40, None]}


def test_nan_and_infinity_are_gaps():
    assert read_steps(make_range_query({"job": "web"}, values=["NaN", 2, "+Inf"])) == {"web": [None, 2, None]}


def test_cloudwatch_omits_idle_periods():
    content = make_metric_data([*TIMES, "2026-05-04T05:00:00+00:00"], [70, 80, 90, 60])
    assert read_steps(content) == {"web": [70, 80, 90, 0, 0, 60]}
    assert read_steps(content, rule="mean") == {"web": [70, 80, 90, None, None, 60]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            make_range_query({"job": "web"}, warnings=["store eu is down"]),
            'partial response ("store eu is down")',
        ),
        (make_range_query({"job": "web"}, isPartial=True), "partial response"),
        (make_range_query(), "no samples"),
        (make_range_query({"job": "web"}).replace("matrix", "vector"), "query_range"),
        (make_range_query({"job": "web"})[:-9], "not valid JSON"),
        ('{"status": "error", "errorType": "timeout", "error": "query timed out"}', "query timed out"),
        (make_metric_data(StatusCode="InternalError"), '"InternalError"'),
        (make_metric_data(values=[1, 2]), "3 times and 2 values"),
        (make_metric_data(values=[1, True, 2]), "Values is invalid"),
        (make_metric_data().replace('"Id"', '"Values": [], "Id"'), 'key "Values" twice'),
        ('{"panels": 3}', "Expected a Prometheus range query"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=lambda text: text[-30:],
)
def test_unusable_export_is_rejected_with_its_cause(content, message):
    assert message in capture_input_error(content)


def test_summed_counter_has_no_name_and_needs_the_option():
    samples = [[TIMES_S[0] + 3600 * hour, str(9_000_000 + 600 * hour)] for hour in range(12)]
    content = json.dumps({"resultType": "matrix", "result": [{"metric": {}, "values": samples}]})
    assert "--cumulative yes" in capture_input_error(content)
    assert read_steps(content, 7200, cumulative=True) == {"value": [1200] * 6}
