"""Events on a running node: validation, durability, and their effect on forecasts and replicas."""

import math

import pytest

NOW_S = 1_799_193_600  # Wednesday 2027-01-06, a public holiday in Austria
HOUR_S = 3600
SETTINGS = {
    "step": "1h",
    "clock.origin": NOW_S,
    "clock.speed": 0,
    "protocol.interval_s": 100_000,
    "policy.capacity": 1,
}
INTERVAL = {"start": NOW_S, "end": NOW_S + 2 * HOUR_S}


@pytest.fixture(scope="module")
def shared_node(start_module_node):
    return start_module_node(settings=SETTINGS)


@pytest.fixture
def node(shared_node):
    for name in ("shop", "other"):
        shared_node.observe(name, [9.5 * HOUR_S] * 200, end_s=NOW_S)
    yield shared_node
    for event in shared_node.get("/v1/events"):
        assert shared_node.request("DELETE", f"/v1/events/{event['id']}").status_code == 204


def get_rates(node, series, horizon=3):
    return [point["q50"] / HOUR_S for point in node.get(f"/v1/forecast/{series}?horizon={horizon}")["points"]]


def test_planned_load_changes_matching_forecasts_and_replicas_until_it_is_deleted(node):
    before = node.get("/v1/replicas/shop")["replicas"]
    event = node.post("/v1/events", {"kind": "planned", "factor": 3, "series": "sh*", **INTERVAL})
    assert (event["start"], event["end"]) == ("2027-01-06T00:00:00Z", "2027-01-06T02:00:00Z")
    assert get_rates(node, "shop") == pytest.approx([28.5, 28.5, 9.5], rel=0.02)
    assert get_rates(node, "shop", 48)[:3] == pytest.approx([28.5, 28.5, 9.5], rel=0.02)
    assert get_rates(node, "other") == pytest.approx([9.5] * 3, rel=0.02)
    assert node.get("/v1/replicas/shop")["replicas"] >= 29

    assert node.request("DELETE", f"/v1/events/{event['id']}").status_code == 204
    assert node.request("DELETE", f"/v1/events/{event['id']}").status_code == 404
    assert node.get("/v1/replicas/shop")["replicas"] == before


def test_floor_is_in_requests_a_second(node):
    node.post("/v1/events", {"kind": "planned", "floor": 99.5, **INTERVAL})
    assert get_rates(node, "shop") == pytest.approx([99.5, 99.5, 9.5], rel=0.02)
    assert node.get("/v1/replicas/shop")["replicas"] == 100


def test_ignored_outage_stays_in_history_and_the_forecast_starts_after_it(node):
    day = [(5 + hour) * HOUR_S for hour in range(24)]
    node.observe("daily", (day * 15)[:-10] + [0] * 10, end_s=NOW_S)
    node.post("/v1/events", {"kind": "ignore", "start": NOW_S - 10 * HOUR_S, "end": NOW_S})
    assert node.get("/v1/forecast/daily")["points"][0]["timestamp"] == "2027-01-06T00:00:00Z"
    assert get_rates(node, "daily") == pytest.approx([5, 6, 7], rel=0.25)
    assert get_rates(node, "daily", 24)[:3] == pytest.approx([5, 6, 7], rel=0.25)
    assert node.history("daily", 10) == [0] * 10


def test_series_with_all_history_ignored_scales_by_its_present_load(node):
    node.post("/v1/events", {"kind": "ignore", "start": NOW_S - 1000 * HOUR_S, "end": NOW_S})
    response = node.request("GET", "/v1/forecast/shop")
    assert response.status_code == 409 and "/v1/events" in response.json()["detail"]
    assert node.get("/v1/replicas/shop")["replicas"] == 14  # 9.5 requests/s at 70% utilization
    assert node.request("GET", "/metrics").ok and node.get("/v1/series")


def test_holiday_is_forecast_like_a_weekend(node):
    holidays = (-12, -5)  # 25 December and 1 January
    rates = [2 if (day + 2) % 7 >= 5 or day in holidays else 10 for day in range(-28, 0)]
    node.observe("office", [rate * HOUR_S for rate in rates for _ in range(24)], end_s=NOW_S)
    node.post("/v1/events", {"kind": "holidays", "country": "AT"})
    rates = get_rates(node, "office", 48)
    assert rates[12] < 4 and rates[36] > 7


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            {"kind": "ignore", "start": "2027-01-02", "end": "2027-01-01"},
            "end 2027-01-01T00:00:00+00:00 is not",
        ),
        ({"kind": "ignore", "start": "soon", "end": NOW_S}, 'start: "soon"'),
        ({"kind": "ignore", "start": NOW_S}, "end: Field required"),
        ({"kind": "planned", "factor": 0, **INTERVAL}, 'and it is "0"'),
        ({"kind": "planned", **INTERVAL}, "a factor, a floor or both"),
        ({"kind": "holidays", "country": "Narnia"}, "'Narnia'"),
        ({"kind": "sale"}, '"kind"'),
        ([], '"kind"'),
    ],
)
def test_invalid_event_is_named_and_not_stored(shared_node, body, expected):
    response = shared_node.request("POST", "/v1/events", json=body)
    assert response.status_code == 422 and expected in response.json()["detail"]
    assert shared_node.get("/v1/events") == []


@pytest.mark.parametrize(
    ("start", "end"), [("1970-01-01T00:00:00Z", "2099-01-01T00:00:00Z"), (NOW_S, NOW_S + 0.001)]
)
@pytest.mark.parametrize("effect", [{"factor": 0.001}, {"factor": 1000, "floor": 1e12}])
def test_extreme_planned_event_leaves_every_route_valid(node, start, end, effect):
    node.post("/v1/events", {"kind": "planned", "start": start, "end": end, **effect})
    assert all(0 <= rate < math.inf for rate in get_rates(node, "shop", 48))
    assert node.get("/v1/replicas/shop")["replicas"] >= 10 and node.get("/v1/timeline/shop")["points"]


def test_event_is_stored_once_in_the_nodes_time_zone_and_survives_a_kill(start_node):
    node = start_node(settings=SETTINGS | {"data.timezone": "Asia/Tokyo"})
    node.observe("shop", [HOUR_S] * 200, end_s=NOW_S)
    body = {"kind": "planned", "factor": 2, "start": "2027-01-06 09:00", "end": "2027-01-06 10:00"}
    event = node.post("/v1/events", body)
    assert event == node.post("/v1/events", body | {"start": "2027-01-06T00:00:00Z"})
    node.kill()
    assert node.start().get("/v1/events") == [event]
    assert get_rates(node, "shop") == pytest.approx([2, 1, 1], rel=0.02)
