"""Imports, posts and deletions through a real node."""

import numpy as np
import pytest

from glnode.daemon.points import format_timestamp

STEP, HOUR, DAY = 900, 3600, 86_400
NOW = 1_799_193_600
STOPPED_CLOCK = {"clock.origin": NOW, "clock.speed": 0}


@pytest.fixture(scope="module")
def node(start_module_node):
    return start_module_node(settings=STOPPED_CLOCK)


def import_rows(node, name, rows, query=""):
    text = "".join(f"{time_s},{value}\n" for time_s, value in rows)
    return node.post(f"/v1/import{query}", data=f"timestamp,{name}\n{text}")


def post_points(node, points, **fields):
    rows = [{"series": name, "timestamp": time_s, "value": value} for name, time_s, value in points]
    return node.post("/v1/observations", {"observations": rows, **fields})


def test_seconds_without_a_row_are_idle(node):
    counts = np.random.default_rng(1).poisson(1.2, HOUR)
    import_rows(node, "sparse", [(NOW - HOUR + second, counts[second]) for second in np.flatnonzero(counts)])
    assert node.history("sparse") == counts.reshape(4, STEP).sum(axis=1).tolist()


def test_imports_at_any_resolution_give_the_true_totals_and_never_add(node):
    for interval_s in (600, 60, STEP):
        import_rows(node, "overlap", [(time_s, interval_s) for time_s in range(NOW - DAY, NOW, interval_s)])
        assert node.history("overlap") == [STEP] * 96


def test_rate_unit_gives_that_rate_per_second(node):
    import_rows(node, "rate", [(time_s, "600 req/m") for time_s in range(NOW - DAY, NOW, 300)])
    assert node.history("rate") == [10] * 96
    assert node.get("/v1/scale/rate?per=second&quantile=q50")["value"] == pytest.approx(10, rel=0.01)


def test_stated_interval_shares_coarse_counts_among_steps(node):
    import_rows(
        node, "hourly", [(time_s, 400) for time_s in range(NOW - DAY, NOW - HOUR, HOUR)], "?interval=1h"
    )
    post_points(node, [("hourly", NOW - HOUR, 800)], interval="1h")
    assert node.history("hourly") == [100] * 92 + [200] * 4


@pytest.mark.parametrize("interval", [0, -1, "8d", "soon", None, [60], True])
def test_invalid_interval_rejects_the_batch(node, interval):
    response = node.request("POST", "/v1/observations", json={"observations": [], "interval": interval})
    assert response.status_code == 422 and "interval" in response.json()["detail"]


def test_null_over_a_stored_value_is_a_gap(node):
    node.observe("corrected", [4, 0, 5], STEP, NOW)
    assert "gap" in post_points(node, [("corrected", NOW - 2 * STEP, None)])["notes"][0]
    assert node.history("corrected") == [4, None, 5]


def test_range_deletion_updates_history_and_forecast(node):
    node.observe("spike", [10] * 46 + [9000, 9000, 10, 9000], STEP, NOW)
    assert node.get("/v1/scale/spike")["value"] >= 9000
    for query in (f"from={format_timestamp(NOW - 4 * STEP)}&to={NOW - 2 * STEP}", f"from={NOW - STEP}"):
        assert node.request("DELETE", f"/v1/series/spike?{query}").status_code == 204
    assert node.history("spike") == [10] * 46 + [None, None, 10]
    assert node.get("/v1/scale/spike")["value"] < 20
    assert node.request("DELETE", f"/v1/series/spike?to={NOW}").status_code == 204
    assert node.request("DELETE", f"/v1/series/spike?to={NOW}").status_code == 404


@pytest.mark.parametrize("query", ["from=", "from=yesterday", f"start={NOW}", f"from={NOW}&to={NOW - DAY}"])
def test_invalid_range_deletes_nothing(node, query):
    node.observe("intact", [1, 2], STEP, NOW)
    assert node.request("DELETE", f"/v1/series/intact?{query}").status_code == 422
    assert node.history("intact") == [1, 2]


def test_round_trip_of_the_step_leaves_the_history_unchanged(start_node):
    node = start_node(settings={**STOPPED_CLOCK, "step": "1m"})
    node.observe("job", [600] * 48, HOUR, NOW)
    before = node.history("job")
    for step in ("15m", "1m"):
        node.stop()
        node.settings["step"] = step
        assert [value for value in node.start().history("job") if value] == [600] * 48
    assert node.history("job") == before


def test_series_limit_skips_new_names_and_reports_them(start_node):
    node = start_node(settings={**STOPPED_CLOCK, "history.max_series": 2})
    post_points(node, [("ended", NOW - 500 * DAY, 1), ("live", NOW - 2 * STEP, 5)])
    stored = post_points(node, [(name, NOW - STEP, 7) for name in ("first", "second", "live")])
    assert (stored["accepted"], stored["skipped"]) == (2, 1) and "history.max_series" in stored["notes"][0]
    assert [series["name"] for series in node.get("/v1/series")] == ["first", "live"]
    assert (node.history("live"), node.history("ended")) == ([5, 7], [1])
    assert [error["source"] for error in node.get("/v1/state")["errors"]] == ["series_limit"]
    assert "\nglnode_series_rejected_total 1" in node.request("GET", "/metrics").text
    node.request("DELETE", "/v1/series/first")
    assert node.get("/v1/state")["errors"] == []
