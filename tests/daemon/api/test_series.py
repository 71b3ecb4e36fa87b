"""Series that break forecasters, through a real node whose clock is stopped half way through a step."""

import gzip
import json
import math
import random
import socket
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families

from glnode.daemon.points import format_timestamp
from tests.waiting import wait_until

HOUR = 3600
OPEN = 1_772_452_800  # 2026-03-02T12:00:00Z
WAVE = [round(100 + 80 * math.sin(hour * math.tau / 24)) for hour in range(24 * 21)]
ONE_UPDATE = {"protocol.interval_s": 0.02, "protocol.stopping": "fixed", "protocol.max_updates": 1}
STOPPED_CLOCK = {"clock.origin": OPEN + HOUR / 2, "clock.speed": 0}


@pytest.fixture(scope="module")
def node(start_module_node):
    node = start_module_node("--step", "1h", settings={**STOPPED_CLOCK, "protocol.interval_s": 0.05})
    node.observe("wave", WAVE, end_s=OPEN)
    wait_until(
        lambda: node.get("/v1/forecast/wave")["method"] == "learned" or node.get("/v1/state")["updates"] > 20
    )
    return node


def make_batch(series, points):
    return {"observations": [{"series": series, "timestamp": time, "value": value} for time, value in points]}


def get_forecast(node, series):
    response = node.get(f"/v1/forecast/{quote(series, safe='')}")
    for point in response["points"]:
        assert 0 <= point["q10"] <= point["q50"] <= point["q90"] < math.inf
        assert 0 <= point["mean"] < math.inf
    return response


def get_samples(node, series):
    families = text_string_to_metric_families(node.request("GET", "/metrics").text)
    return {
        (sample.name, sample.labels.get("stat")): sample.value
        for family in families
        for sample in family.samples
        if sample.labels.get("series") == series
    }


def test_forecast_is_there_on_the_next_read_and_starts_after_the_last_closed_step(node):
    node.observe("fresh", WAVE, end_s=OPEN)
    response = get_forecast(node, "fresh")
    assert (response["series"], response["stale"], response["step_seconds"]) == ("fresh", False, HOUR)
    assert [point["timestamp"] for point in response["points"]] == [
        format_timestamp(OPEN + HOUR * n) for n in range(12)
    ]
    assert [point["q50"] for point in response["points"]] == pytest.approx(WAVE[:12], abs=40)
    assert len(node.get("/v1/forecast/fresh?horizon=3")["points"]) == 3
    assert "fresh" in [each["series"] for each in node.get("/v1/forecasts?horizon=1")]


def test_years_old_file_is_retained_and_forecast_as_stale_beside_live_series(node):
    rows = "".join(f"{format_timestamp(1_500_001_200 + HOUR * n)},{value}\n" for n, value in enumerate(WAVE))
    stored = node.post("/v1/import", data=gzip.compress(f"time,old\n{rows}".encode()))
    assert (stored["accepted"], stored["skipped"], stored["series"]) == (len(WAVE), 0, 1)
    assert "stale" in stored["notes"][0]
    assert node.history("old") == WAVE
    response = get_forecast(node, "old")
    assert (response["stale"], response["points"][0]["timestamp"]) == (
        True,
        format_timestamp(1_500_001_200 + HOUR * len(WAVE)),
    )
    assert get_forecast(node, "wave")["points"][0]["timestamp"] == format_timestamp(OPEN)


def test_stale_data_gives_no_value_and_its_gauges_are_withdrawn(node):
    node.observe("silent", WAVE, end_s=OPEN - 2 * HOUR)
    rejection = node.request("GET", "/v1/scale/silent")
    assert rejection.status_code == 409 and "stale" in rejection.json()["detail"]
    assert "silent" in node.get("/v1/scale")["unavailable"]
    assert get_samples(node, "silent") == {("glnode_forecast_stale", None): 1}

    node.observe("silent", [5000], end_s=OPEN)
    assert node.get("/v1/scale/silent")["value"] >= 5000
    assert get_samples(node, "silent")["glnode_observed", None] == 5000


def test_hourly_rows_across_a_clock_change_are_consecutive_steps(node):
    times = ("01:00+02:00", "02:00+02:00", "02:00+01:00", "03:00+01:00")
    node.post(
        "/v1/observations", make_batch("dst", [(f"2025-10-26T{time}", n) for n, time in enumerate(times)])
    )
    assert node.history("dst") == [0, 1, 2, 3]


def test_shuffled_and_repeated_batches_give_the_same_series_and_forecast(start_node):
    node = start_node("--step", "1h", settings={**STOPPED_CLOCK, **ONE_UPDATE})
    points = [(OPEN - 900 * n, n % 7) for n in range(1, 401)]
    node.post("/v1/observations", make_batch("ordered", sorted(points)))
    wait_until(lambda: node.get("/v1/state")["updates"])
    random.Random(0).shuffle(points)
    for part in (points[:150], points[100:], points):
        node.post("/v1/observations", make_batch("shuffled", part))
        node.request("GET", "/v1/forecast/shuffled")
    assert node.history("shuffled") == node.history("ordered")

    def get_medians(series):
        return [point["q50"] for point in get_forecast(node, series)["points"]]

    wait_until(lambda: get_medians("shuffled") == pytest.approx(get_medians("ordered"), rel=1e-4))


def test_absent_steps_and_nulls_are_gaps_and_later_data_does_not_shift(node):
    node.observe("gaps", [5, None, 6], end_s=OPEN - 32 * HOUR)
    node.observe("gaps", [7, 8], end_s=OPEN)
    assert node.history("gaps") == [5, None, 6, *[None] * 30, 7, 8]


def test_negative_values_are_left_out_and_the_sender_is_told_how_many_and_where(node):
    stored = node.observe("sensor", [4, -1, -1, 5], end_s=OPEN)
    assert (stored["accepted"], stored["skipped"]) == (2, 2)
    assert (
        "2 points" in stored["notes"][0]
        and f'"sensor" at {format_timestamp(OPEN - 3 * HOUR)}' in stored["notes"][0]
    )
    assert node.history("sensor") == [4, None, None, 5]


def test_finer_points_combine_and_an_open_or_half_filled_step_is_no_drop(node):
    minutes = [(OPEN + 600 * n, 10) for n in range(-120, 2) if n not in (-1, -2)]
    node.post("/v1/observations", make_batch("fine", minutes))
    node.post("/v1/observations", {**make_batch("gauge", minutes), "rule": "mean"})
    assert (node.history("fine"), node.history("gauge")) == ([60] * 20, [10] * 20)
    assert get_forecast(node, "fine")["points"][0]["timestamp"] == format_timestamp(OPEN)
    assert node.get("/v1/scale/fine?quantile=q50")["value"] == pytest.approx(60, rel=0.01)


def test_burst_in_the_open_step_raises_the_autoscalers_value_at_once(node):
    node.observe("burst", [10] * 48, end_s=OPEN)
    assert node.get("/v1/scale/burst")["value"] < 20
    node.post("/v1/observations", make_batch("burst", [(OPEN + 60, 7200)]))
    assert node.get("/v1/scale/burst?per=second") == {"value": 2}
    assert node.get("/v1/scale?floor=false")["values"]["burst"] < 20


def test_late_correction_replaces_and_is_in_the_next_forecast(node):
    node.observe("corrected", [10] * 48, end_s=OPEN)
    get_forecast(node, "corrected")
    node.observe("corrected", [300] * 48, end_s=OPEN)
    assert get_forecast(node, "corrected")["points"][0]["q50"] == pytest.approx(300, rel=0.01)


@pytest.mark.parametrize("level", [0, 42])
def test_constant_is_forecast_as_itself_with_finite_errors(node, level):
    node.observe(f"flat{level}", [level] * 200, end_s=OPEN)
    means = [point["mean"] for point in get_forecast(node, f"flat{level}")["points"]]
    assert means == pytest.approx([level] * 12, rel=0.01)
    (summary,) = (series for series in node.get("/v1/series") if series["name"] == f"flat{level}")
    assert summary["error"] == pytest.approx(0, abs=0.5)
    assert node.get(f"/v1/scale/flat{level}?quantile=q50")["value"] == pytest.approx(level, rel=0.01, abs=0)


@pytest.mark.parametrize(
    ("name", "values", "low", "high"),
    [
        ("spike", [0] * 100 + [100_000] + [0] * 100, 0, 1000),
        ("large", [1e8 + 1e5 * value for value in WAVE], 1e8, 1.3e8),
        ("ramp", list(range(200, -1, -1)), 0, 30),
        ("one", [7], 6, 8),
        ("three", [7, 8, 9], 5, 15),
    ],
)
def test_odd_series_are_forecast_at_their_own_scale(node, name, values, low, high):
    node.observe(name, values, end_s=OPEN)
    assert low <= get_forecast(node, name)["points"][0]["q50"] <= high


def test_series_with_no_closed_step_gets_a_message_and_never_a_zero(node):
    node.post("/v1/observations", make_batch("new", [(OPEN + 5, 3)]))
    response = node.request("GET", "/v1/forecast/new")
    assert response.status_code == 409 and format_timestamp(OPEN + HOUR) in response.json()["detail"]
    assert node.request("GET", "/v1/scale/new").status_code == 409
    assert node.request("GET", "/v1/forecast/never").status_code == 404


@pytest.mark.parametrize("value", ['"NaN"', "NaN", "1e999", "-Infinity"])
def test_value_that_is_not_finite_is_a_gap(node, value):
    body = f'{{"observations": [{{"series": "nan", "timestamp": {OPEN}, "value": {value}}}]}}'
    assert node.post("/v1/observations", data=body)["skipped"] == 1
    assert node.request("GET", "/v1/history/nan").status_code == 404


def test_timestamp_in_milliseconds_is_understood(node):
    node.post("/v1/observations", make_batch("ms", [((OPEN - HOUR) * 1000, 3)]))
    assert node.get("/v1/history/ms")["points"] == [{"timestamp": format_timestamp(OPEN - HOUR), "value": 3}]


@pytest.mark.parametrize(
    ("invalid_fields", "cause"),
    [
        ({"value": 1e20}, "limit of 1e+15"),
        ({"value": "many"}, "not a number"),
        ({"value": True}, "observations[1].value"),
        ({"timestamp": "9999-01-01T00:00:00Z"}, "1970 to 2099"),
        ({"timestamp": "2062-01-01T00:00:00Z"}, "ahead of this node's clock"),
        ({"timestamp": "yesterday"}, "observations[1]"),
        ({"series": " "}, "empty"),
        ({"series": ".."}, "a URL cannot hold"),
        ({"series": "x" * 513}, "512 characters"),
        ({"series": "a\nb"}, "control character"),
        ({"colour": 1}, "observations[1].colour"),
    ],
)
def test_bad_observation_rejects_its_entire_batch_and_names_the_cause(node, invalid_fields, cause):
    good = {"series": "rejected", "timestamp": OPEN - HOUR, "value": 1}
    response = node.request("POST", "/v1/observations", json={"observations": [good, good | invalid_fields]})
    assert response.status_code == 422 and cause in response.json()["detail"]
    assert node.request("GET", "/v1/history/rejected").status_code == 404


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/v1/observations", lambda: b"{", 422, "Invalid JSON"),
        ("/v1/observations", lambda: b"[" * 100_000, 422, "Invalid JSON"),
        ("/v1/observations", lambda: b" " * (33 * 2**20), 413, "32 MiB"),
        ("/v1/observations", lambda: iter([b" " * 2**20] * 33), 413, "32 MiB"),
        ("/v1/observations", lambda: json.dumps(make_batch("a", [(OPEN, 1)] * 200_001)), 422, "200000"),
        ("/v1/import?name=x.csv", lambda: b"\x00\x01 no table", 422, "x.csv"),
        ("/v1/import?timezone=Mars", lambda: b"", 422, "time zone"),
        ("/v1/import", lambda: "time,a,b\n2026-01-01T00:00Z,1,\n2062-01-01T00:00Z,,1\n", 422, "ahead"),
        (
            "/v1/import",
            lambda: "time,a\n" + "".join(f"2026-01-{d},1\n" for d in range(10, 30)),
            422,
            "--step 1d",
        ),
    ],
)
def test_bad_body_is_rejected_and_stores_nothing(node, path, body, status, cause):
    response = node.request("POST", path, data=body())
    assert response.status_code == status and cause in response.json()["detail"]
    assert node.request("GET", "/v1/history/a").status_code == 404


@pytest.mark.parametrize(
    "path",
    [
        "forecast/wave?horizon=0",
        "forecast/wave?horizon={too_far}",
        "scale/wave?lookahead={too_far}h",
        "scale/wave?quantil=q50",
    ],
)
def test_query_that_cannot_be_served_is_rejected(node, path):
    path = path.format(too_far=node.get("/v1/state")["max_horizon"] + 1)
    response = node.request("GET", f"/v1/{path}")
    assert (
        response.status_code == 422 and path.partition("?")[2].partition("=")[0] in response.json()["detail"]
    )


@pytest.mark.parametrize("name", ["a/b.c", "=1+1", "<b>", "größe", 'x"\\ ?#%2F:nan'])
def test_any_name_is_text_in_urls_json_and_metrics_and_can_be_deleted(node, name):
    node.observe(name, [3, 3], end_s=OPEN)
    assert get_forecast(node, name)["series"] == name
    assert get_samples(node, name)["glnode_observed", None] == 3
    assert node.request("DELETE", f"/v1/series/{quote(name, safe='')}").status_code == 204
    assert name not in [series["name"] for series in node.get("/v1/series")]
    assert get_samples(node, name) == {}
    assert node.request("GET", f"/v1/forecast/{quote(name, safe='')}").status_code == 404


def test_untrained_node_labels_its_fallback_and_the_paper_profile_gives_one_step(start_node):
    node = start_node("--step", "1h", "--profile", "paper", settings=STOPPED_CLOCK)
    node.observe("short", [3, 4], end_s=OPEN)
    response = node.get("/v1/forecast/short?horizon=12")
    assert response["method"] == "naive"
    assert response["points"] == [
        {"timestamp": format_timestamp(OPEN), "mean": 4, "q10": None, "q50": None, "q90": None}
    ]
    assert node.get("/v1/scale/short") == {"value": 4}


def test_step_closes_and_data_goes_stale_by_the_clock_alone(start_node):
    node = start_node("--step", "1s", settings={"history.stale_steps": 1})
    ahead = wait_until(lambda: node.get("/v1/state")["data_time"])
    node.post("/v1/observations", make_batch("a", [(ahead, 5)]))
    wait_until(lambda: node.request("GET", "/v1/forecast/a").ok)
    wait_until(lambda: node.get("/v1/forecast/a")["stale"])
    assert node.request("GET", "/v1/scale/a").status_code == 409


@pytest.mark.parametrize("step_s", [1, 60, 1500, 86_400, 604_800])
def test_any_step_learns_and_forecasts(start_node, step_s):
    node = start_node(
        "--step", str(step_s), settings={**STOPPED_CLOCK, **ONE_UPDATE, "history.retention": "3000d"}
    )
    end_s = OPEN // step_s * step_s
    node.observe("a", WAVE[:300], step_s, end_s)
    wait_until(lambda: node.get("/v1/state")["updates"])
    assert get_forecast(node, "a")["points"][1]["timestamp"] == format_timestamp(end_s + step_s)


def test_endless_headers_are_cut_off(node):
    with socket.create_connection(("127.0.0.1", node.settings["api.port"])) as client:
        client.sendall(b"GET /healthz HTTP/1.1\r\nX: ")
        with pytest.raises(ConnectionError):
            client.sendall(b"x" * 50 * 2**20)
    assert node.get("/healthz") == {"status": "ok"}


def test_points_further_apart_than_the_step_are_reported(start_node):
    node = start_node(settings=STOPPED_CLOCK)
    node.observe("hourly", WAVE, end_s=OPEN)
    assert "--step 1h" in wait_until(lambda: node.get("/v1/state")["errors"])[0]["message"]
