"""Forecasts at any horizon and quantile, the timeline, and the gauges of `/v1/scale`."""

import json
import math
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.waiting import wait_until

NOW_S = 1_799_193_600  # a midnight in UTC
DAY_STEPS = 1440
FIXTURES = Path(__file__).parents[2] / "fixtures" / "format-1" / "default"
FROZEN = {"clock.origin": NOW_S, "clock.speed": 0, "protocol.interval_s": 100_000}


def compute_wave(indices):
    return 6000 + 3000 * np.sin(2 * np.pi * np.asarray(indices) / DAY_STEPS)


def read_gauges(node, metric):
    families = text_string_to_metric_families(node.request("GET", "/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == metric]
    return {sample.labels["series"]: sample.value for sample in samples}


@pytest.fixture(scope="module")
def node(start_module_node):
    node = start_module_node("--step", "1m", settings=FROZEN)
    values = np.random.default_rng(0).poisson(compute_wave(range(-4 * DAY_STEPS, 0)))
    node.observe("wave", values.tolist(), 60, NOW_S)
    node.observe("flat", [120] * 300, 60, NOW_S)
    return node


def test_forecast_reaches_48_hours_at_a_one_minute_step(node):
    points = node.get("/v1/forecast/wave?horizon=2880")["points"]
    assert (points[0]["timestamp"], points[-1]["timestamp"]) == (
        "2027-01-06T00:00:00Z",
        "2027-01-07T23:59:00Z",
    )
    errors = np.array([point["q50"] for point in points]) / compute_wave(range(2880)) - 1
    assert np.abs(errors).mean() < 0.1
    assert len(node.get("/v1/forecast/wave")["points"]) == node.get("/v1/state")["horizon"] == 12


def test_requested_quantiles_are_added_in_order(node):
    for point in node.get("/v1/forecast/wave?quantiles=0.999,0.95&quantiles=0.025")["points"]:
        assert list(point) == ["timestamp", "mean", "q2.5", "q10", "q50", "q90", "q95", "q99.9"]
        quantiles = list(point.values())[2:]
        assert quantiles == sorted(quantiles) and point["q99.9"] > point["q90"]
    assert list(node.get("/v1/forecast/wave")["points"][0]) == ["timestamp", "mean", "q10", "q50", "q90"]


def test_list_has_the_same_forecasts_as_single_requests(node):
    query = "?horizon=100&quantiles=0.99"
    assert node.get(f"/v1/forecasts{query}") == [
        node.get(f"/v1/forecast/{n}{query}") for n in ("flat", "wave")
    ]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("forecast/wave?horizon=2881", "2,881 is beyond this node's limit of 2,880 steps"),
        ("forecasts?quantiles=95", '"95" is not a quantile'),
        ("forecast/wave?quantiles=0.9,nan", '"nan" is not a quantile'),
        ("forecast/wave?quantiles=" + "0.5," * 21, "the limit is 20"),
        ("scale/wave?quantile=1", '"1" is not a quantile'),
        ("scale/wave?lookahead=49h", "49h is beyond the forecast"),
        ("timeline/wave?range=29d", "range"),
    ],
)
def test_invalid_parameter_is_named(node, path, expected):
    response = node.request("GET", f"/v1/{path}")
    assert response.status_code == 422 and expected in response.json()["detail"]


def test_scale_takes_any_quantile_and_a_lookahead_beyond_the_default_horizon(node):
    points = node.get("/v1/forecast/wave?horizon=30&quantiles=0.99")["points"]
    expected = max(point["q99"] for point in points) / 60
    for quantile in ("q99", "0.99"):
        query = f"?quantile={quantile}&lookahead=30m&per=second&floor=false"
        assert node.get(f"/v1/scale/wave{query}")["value"] == pytest.approx(expected)
        assert node.get(f"/v1/scale{query}")["values"]["wave"] == pytest.approx(expected)


def test_gauge_with_a_unit_is_a_rate_whatever_the_scale_settings(node):
    assert read_gauges(node, "glnode_scale_value")["flat"] == pytest.approx(120, rel=0.1)
    assert read_gauges(node, "glnode_scale_value_per_second")["flat"] == pytest.approx(2, rel=0.1)


def test_cached_response_is_replaced_after_a_write(node):
    for value in (10, 1000):
        node.observe("changing", [value] * 50, 60, NOW_S)
        first, second = (node.get("/v1/forecast/changing?quantiles=0.99") for _ in range(2))
        assert first == second and first["points"][0]["q50"] == pytest.approx(value, rel=0.1)
    assert node.request("DELETE", "/v1/series/changing").ok
    assert node.request("GET", "/v1/forecast/changing?quantiles=0.99").status_code == 404


def test_timeline_has_rates_and_forecasts_that_read_no_later_data(node):
    timeline = node.get("/v1/timeline/wave?range=1d&points=24")
    assert timeline["bucket_seconds"] == 3600 and timeline["points"][0]["timestamp"] == "2027-01-05T00:00:00Z"
    history = np.reshape(node.history("wave", DAY_STEPS), (24, 60)) / 60
    assert [point["value"] for point in timeline["points"]] == pytest.approx(history.mean(1))
    assert [point["peak"] for point in timeline["points"]] == pytest.approx(history.max(1))
    assert [point["mean"] for point in timeline["points"]] == pytest.approx(history.mean(1), rel=0.15)

    node.observe("jump", [60] * 200 + [6000] * 10, 60, NOW_S)
    last = node.get("/v1/timeline/jump?range=100m&points=10")["points"][-1]
    assert last["value"] == 100 and last["mean"] == pytest.approx(1, rel=0.1)
    assert node.request("DELETE", "/v1/series/jump").ok


def test_every_series_has_its_gauges_as_soon_as_the_node_is_ready(start_node):
    node = start_node(settings=FROZEN)
    rows = [
        {"series": f"s{n}", "timestamp": NOW_S - 900 * age, "value": n} for n in range(1000) for age in (1, 2)
    ]
    node.post("/v1/observations", {"observations": rows})
    assert len(read_gauges(node, "glnode_scale_value")) == 1000
    node.kill()
    assert len(read_gauges(node.start(), "glnode_scale_value")) == 1000


def read_saved_models(path):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        return dict(database.execute("SELECT key, value FROM facts WHERE key LIKE 'model:%'"))


def test_upgraded_node_serves_learned_forecasts_and_retains_its_earlier_weights(start_node, tmp_path):
    stored = json.loads((FIXTURES / "responses.json").read_text())["settings"]
    settings = {key: value for key, value in stored.items() if "prometheus" not in key}
    node = start_node(settings=settings | {"protocol.interval_s": 100_000}, started=False)
    node.state_dir.mkdir()
    shutil.copy(FIXTURES / "state.sqlite", node.state_dir)
    earlier_models = read_saved_models(shutil.copy(FIXTURES / "state.sqlite", tmp_path))
    assert node.start().get("/v1/forecast/web")["method"] == "learned"

    response = node.request("PUT", "/v1/model", data=(FIXTURES / "model.glm").read_bytes())
    detail = response.json()["detail"]
    assert response.status_code == 422 and "upgrade that node" in detail
    assert any(key.removeprefix("model:") in detail for key in earlier_models)
    assert node.stop() == 0
    assert earlier_models.items() <= read_saved_models(node.state_dir / "state.sqlite").items()


@pytest.mark.slow
@pytest.mark.parametrize(("period_steps", "day_count", "web_count"), [(96, 28, 197), (672, 84, 1)])
def test_scale_anticipates_a_daily_or_weekly_job(start_node, period_steps, day_count, web_count):
    node = start_node(settings={"clock.origin": NOW_S + 840, "clock.speed": 0, "protocol.interval_s": 0.05})
    generator, indices = np.random.default_rng(1), np.arange(-96 * day_count, 0)
    for number in range(3):
        job = generator.normal(1000, 50 * number, len(indices)).round() * (indices % period_steps == 1)
        node.observe(f"job{number}", job.tolist(), 900, NOW_S)
    for number in range(web_count):
        web = generator.normal(500 + 250 * np.sin(indices[-672:] * math.pi / 48), 30).round()
        node.observe(f"web{number}", web.tolist(), 900, NOW_S)
    for is_trained in (False, True):
        if is_trained:
            wait_until(lambda: (state := node.get("/v1/state"))["updates"] >= 25 or state["quiet"])
        values = [node.get(f"/v1/scale/job{number}")["value"] for number in range(3)]
        assert all(700 <= value <= 2000 for value in values), values
