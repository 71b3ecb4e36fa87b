"""A real node reads a real or a mock Prometheus: its history must equal the loaded counts."""

import contextlib
import json
import re
import shutil
from datetime import datetime
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest

from tests.json_server import serve_json
from tests.prometheus import (
    Prometheus,
    VictoriaMetrics,
    accumulate_counter,
    needs_prometheus,
    needs_victoria_metrics,
)
from tests.waiting import find_free_port, wait_until

START_S, DAY_S, SCRAPE_S = 1_767_225_600, 86_400, 30


def build_source_settings(url, **more):
    settings = {
        "url": url,
        "counter": "requests_total",
        "label": "function",
        "scrape_interval": SCRAPE_S,
        **more,
    }
    return {f"prometheus.{name}": value for name, value in settings.items()}


def generate_counter(days, step_s, seed):
    """Return scrape times, a counter's samples, and its true increase in each step."""
    scrapes = step_s // SCRAPE_S
    per_scrape = np.random.default_rng(seed).integers(0, 50, days * DAY_S // step_s)
    times_s = START_S + np.arange(0, days * DAY_S + 1, SCRAPE_S)
    return times_s, accumulate_counter(np.repeat(per_scrape, scrapes)), (per_scrape * scrapes).astype(float)


def get_history(node, name, steps):
    """Return the node's steps from START_S on."""
    points = node.get(f"/v1/history/{name}?steps={steps}")["points"]
    assert datetime.fromisoformat(points[0]["timestamp"]).timestamp() == START_S
    return np.array([point["value"] for point in points], dtype=float)


def get_step_counts(node):
    return {series["name"]: series["steps"] for series in node.get("/v1/series")}


def get_errors(node):
    return "".join(error["message"] for error in node.get("/v1/state")["errors"])


@pytest.mark.parametrize(
    ("server_type", "step_s", "flags"),
    [
        pytest.param(
            Prometheus, 900, ["--query.max-samples=60000"], id="sample limit", marks=needs_prometheus
        ),
        pytest.param(Prometheus, 180, [], id="point limit", marks=needs_prometheus),
        pytest.param(
            VictoriaMetrics,
            900,
            ["-search.maxPointsPerTimeseries=2000"],
            id="VictoriaMetrics",
            marks=needs_victoria_metrics,
        ),
    ],
)
@pytest.mark.slow
def test_four_weeks_with_a_reset_and_a_gap_equal_the_truth(start_node, tmp_path, server_type, step_s, flags):
    scrapes = step_s // SCRAPE_S
    times_s, regular, regular_truth = generate_counter(28, step_s, seed=1)
    _, reset, reset_truth = generate_counter(28, step_s, seed=2)
    _, gappy, gappy_truth = generate_counter(28, step_s, seed=3)
    restart = 1000 * scrapes + scrapes // 2
    reset[restart + 1 :] -= reset[restart]
    gappy[2000 * scrapes + scrapes // 2 : 2030 * scrapes + scrapes // 2] = np.nan
    gappy_truth[2000:2031] = np.nan
    samples = {"regular": regular, "reset": reset, "gappy": gappy}
    truth = {"regular": regular_truth, "reset": reset_truth, "gappy": gappy_truth}

    server = server_type(tmp_path / "prometheus", flags=flags)
    server.load(times_s, {f'requests_total{{function="{name}"}}': values for name, values in samples.items()})
    with server:
        clock = {"clock.origin": int(times_s[-1]) + 20, "clock.speed": 0}
        node = start_node("--step", f"{step_s}s", settings=build_source_settings(server.url) | clock)
        wait_until(
            lambda: (
                get_step_counts(node) == {name: np.isfinite(values).sum() for name, values in truth.items()}
            )
        )
    for name, values in truth.items():
        np.testing.assert_allclose(get_history(node, name, len(values)), values, rtol=1e-9)
    assert not get_errors(node)


@needs_prometheus
@pytest.mark.slow
def test_follows_live_and_fills_the_holes_after_an_outage_and_a_crash(start_node, tmp_path):
    step_s, backfill = 300, 288
    times_s, samples, truth = generate_counter(14, step_s, seed=4)
    server = Prometheus(tmp_path / "prometheus").load(times_s, {'requests_total{function="a"}': samples})

    def count_closed_steps():
        return (datetime.fromisoformat(node.get("/v1/state")["data_time"]).timestamp() - START_S) // step_s

    def wait_for_steps(more):
        expected = count_closed_steps() + more
        wait_until(lambda: get_step_counts(node).get("a", 0) >= expected)

    with server:
        clock = {"clock.origin": START_S + backfill * step_s, "clock.speed": 10 * step_s}
        clock["log_level"] = "debug"
        node = start_node("--step", "5m", settings=build_source_settings(server.url) | clock)
        wait_for_steps(3)

        server.stop()
        wait_until(lambda: "cannot connect" in get_errors(node))
        wait_until(lambda: count_closed_steps() > get_step_counts(node)["a"] + 5)
        server.start()
        wait_for_steps(1)
        wait_until(lambda: not get_errors(node))

        node.kill()
        node.start()
        wait_for_steps(1)
        wait_until(lambda: None not in node.history("a"))
        stored = get_history(node, "a", len(truth))
    np.testing.assert_allclose(stored, truth[: len(stored)], rtol=1e-9)
    full_backfills = [
        steps for steps in re.findall(r"Reading (\d+) steps", node.log) if int(steps) > len(truth)
    ]
    assert len(full_backfills) == 1


@pytest.mark.parametrize("function", ["increase", "rate"])
@needs_prometheus
def test_counts_and_rates_both_scale_in_requests_a_second(start_node, tmp_path, function):
    times_s = START_S + np.arange(0, DAY_S + 1, SCRAPE_S)
    server = Prometheus(tmp_path).load(times_s, {'requests_total{function="a"}': 7.0 * (times_s - START_S)})
    settings = build_source_settings(server.url, query=f"{function}(requests_total[$step])")
    del settings["prometheus.counter"]
    with server:
        node = start_node(settings=settings | {"clock.origin": START_S + DAY_S + 20, "clock.speed": 0})
        wait_until(lambda: get_step_counts(node).get("a", 0) >= 96)
    assert node.get("/v1/scale/a?per=second")["value"] == pytest.approx(7, rel=0.01)


@needs_prometheus
def test_series_past_the_limit_are_reported_and_the_rest_are_stored(start_node, tmp_path):
    times_s, samples, _ = generate_counter(1, 900, seed=5)
    server = Prometheus(tmp_path).load(
        times_s, {f'requests_total{{function="{name}"}}': samples for name in "abc"}
    )
    limits = {"history.max_series": 2, "clock.origin": START_S + DAY_S + 20, "clock.speed": 0}
    with server:
        node = start_node(settings=build_source_settings(server.url) | limits)
        assert "history.max_series" in wait_until(lambda: get_errors(node))
        wait_until(lambda: get_step_counts(node) == {"a": 96, "b": 96})


@needs_prometheus
def test_query_that_matches_nothing_is_reported(start_node, tmp_path):
    with Prometheus(tmp_path / "prometheus") as server:
        node = start_node(settings=build_source_settings(server.url, counter="misspelt_total"))
        assert "misspelt_total" in wait_until(lambda: get_errors(node))


@needs_prometheus
def test_secrets_stay_out_of_the_log_state_and_metrics(start_node):
    url = f"http://edge:hunter2@127.0.0.1:{find_free_port()}/hunter2?key=hunter2"
    node = start_node(settings=build_source_settings(url))
    assert "Connection refused" in wait_until(lambda: get_errors(node))
    assert "hunter2" not in str(node.get("/v1/state")) + node.request("GET", "/metrics").text + node.log


NOW_S = START_S + 30 * DAY_S
STOPPED_CLOCK = {"clock.origin": NOW_S + 20, "clock.speed": 0}


class MockPrometheus:
    """Serves 10 requests a second for each of `names`, unless `get_fault` gives a fault for the range."""

    def __init__(self):
        self.names, self.ranges, self.get_fault = ["shop"], [], lambda start_s, end_s: None

    def handle_request(self, request):
        parameters = dict(parse_qsl(urlsplit(request.path).query))
        start_s, end_s, step_s = (int(parameters[key]) for key in ("start", "end", "step"))
        self.ranges.append((start_s, end_s))
        fault = self.get_fault(start_s, end_s)
        if fault == "timeout":
            request.connection.recv(1)  # until the client disconnects
            return None
        if fault == "proxy":
            return 504, "Gateway Time-out"
        if fault == "mimir":
            message = "the query exceeded the maximum number of chunks (err-mimir-max-chunks-per-query)"
            return 422, {"status": "error", "errorType": "execution", "error": message}
        value = str(10 * step_s // (2 if fault == "partial" else 1))
        samples = [[time_s, value] for time_s in range(start_s, end_s + 1, step_s)]
        result = [{"metric": {"function": name, "service": name}, "values": samples} for name in self.names]
        warnings = ["store b is unreachable"] if fault == "partial" else []
        return 200, {"status": "success", "data": {"result": result}, "warnings": warnings}


@contextlib.contextmanager
def serve_mock(port=0):
    mock = MockPrometheus()
    with serve_json(mock.handle_request, port=port) as bound_port:
        mock.url = f"http://127.0.0.1:{bound_port}"
        yield mock


@pytest.fixture
def mock():
    with serve_mock() as server:
        yield server


def start_reader(start_node, mock, **settings):
    return start_node(settings=build_source_settings(mock.url, backfill="1d", **settings) | STOPPED_CLOCK)


def test_partial_response_is_a_gap_and_an_error_until_it_is_read_again(start_node, mock):
    mock.get_fault = lambda start_s, end_s: "partial"
    node = start_reader(start_node, mock)
    assert "store b is unreachable" in wait_until(lambda: get_errors(node))
    assert get_step_counts(node) == {}

    # One step in the middle stays partial: the steps on both sides of it are read, also after a crash.
    mock.get_fault = lambda start_s, end_s: "partial" if start_s <= NOW_S - DAY_S / 2 <= end_s else None
    wait_until(lambda: get_step_counts(node) == {"shop": 95})
    assert node.history("shop") == [9000] * 47 + [None] + [9000] * 48
    assert "partial" in get_errors(node)
    node.kill()
    mock.get_fault = lambda start_s, end_s: None
    node.start()
    wait_until(lambda: node.history("shop") == [9000] * 96 and not get_errors(node))


@pytest.mark.parametrize("fault", ["timeout", "proxy", "mimir"])
def test_page_over_a_limit_is_split_and_live_steps_come_first(start_node, mock, fault):
    mock.get_fault = lambda start_s, end_s: fault if end_s - start_s > 6 * 3600 else None
    node = start_reader(start_node, mock, timeout=1)
    wait_until(lambda: get_step_counts(node) == {"shop": 96} and not get_errors(node))
    assert mock.ranges[0] == (NOW_S - 900, NOW_S)
    assert node.history("shop") == [9000] * 96


def test_live_steps_are_read_while_a_backfill_request_hangs(start_node, mock):
    mock.get_fault = lambda start_s, end_s: "timeout" if end_s - start_s > 3600 else None
    clock = {"clock.origin": NOW_S, "clock.speed": 3000}
    node = start_node(settings=build_source_settings(mock.url, timeout="1h") | clock)
    wait_until(lambda: 6 <= get_step_counts(node).get("shop", 0) < 1000)


def test_deleted_series_is_backfilled_and_other_series_are_not_rewritten(start_node, mock):
    mock.names = ["shop", "cart"]
    node = start_reader(start_node, mock)
    wait_until(lambda: "Caught up" in node.log)
    node.observe("cart", [7], step_s=900, end_s=NOW_S - 10 * 900)
    assert node.request("DELETE", "/v1/series/shop").ok
    node.kill()
    node.settings["clock.origin"] += 900
    node.start()
    wait_until(lambda: get_step_counts(node) == {"shop": 96, "cart": 97})
    assert node.history("cart")[-12] != 9000


def test_two_sources_are_read_and_never_write_the_same_series(start_node, mock, tmp_path):
    table = f'[[prometheus]]\nurl = "{mock.url}"\nlabel = "function"\nbackfill = "1h"\n'
    config = tmp_path / "glnode.toml"
    config.write_text(f'{table}counter = "a"\n{table}query = "b"\nname = "gauge"\n{table}query = "c"\n')
    node = start_node("--config", str(config), settings=STOPPED_CLOCK)
    assert "also has a series 'shop'; set prometheus.name" in wait_until(lambda: get_errors(node))
    wait_until(lambda: get_step_counts(node) == {"shop": 4, "gauge/shop": 4})
    assert {each["name"]: each["rule"] for each in node.get("/v1/series")} == {
        "shop": "sum",
        "gauge/shop": "mean",
    }


def test_cursor_of_state_directory_1_is_resumed(start_node):
    fixture = Path(__file__).parents[2] / "fixtures" / "format-1" / "default"
    settings = json.loads((fixture / "responses.json").read_text())["settings"]
    read_to_s = settings["clock.origin"]
    node = start_node(settings=settings | {"clock.origin": read_to_s + 3600}, started=False)
    node.state_dir.mkdir()
    shutil.copy(fixture / "state.sqlite", node.state_dir)
    # The cursor is valid only for the server's address, so the mock takes the fixture's port.
    with serve_mock(urlsplit(settings["prometheus.url"]).port) as mock:
        node.start()
        wait_until(lambda: "Caught up" in node.log)
    assert min(start_s for start_s, _ in mock.ranges) > read_to_s - 900
    assert node.history("shop")[-52:] == [9000] * 52


@needs_prometheus
def test_counter_is_stored_by_the_minute_where_the_minutes_give_the_steps_total(start_node, tmp_path):
    times_s = START_S + np.arange(0, 3601, SCRAPE_S)
    increases = np.where(np.arange(120) % 30 == 14, 1000, 0)  # a burst in minute 7 of each step
    samples = accumulate_counter(increases)
    samples[66:70] = np.nan  # two minutes of the third step are not scraped
    with Prometheus(tmp_path).load(times_s, {'requests_total{function="a"}': samples}) as server:
        clock = {"clock.origin": START_S + 3620, "clock.speed": 0}
        node = start_node(settings=build_source_settings(server.url, backfill="1h") | clock)
        wait_until(lambda: "Caught up" in node.log)
    assert node.history("a") == [1000] * 4
    minutes = [point["value"] for point in node.get("/v1/history/a?steps=60&step=1m")["points"]]
    burst = [0] * 7 + [1000] + [0] * 7
    assert minutes == pytest.approx(burst * 2 + [1000 / 15] * 15 + burst)
