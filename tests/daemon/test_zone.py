"""Real daemons that enter and leave a zone."""

import math

import numpy as np
import pytest

from glnode.daemon import model_file
from glnode.daemon.peering.settings import generate_key
from glnode.learning.factory import make_forecaster
from glnode.learning.monitor import run_backtest
from glnode.learning.settings import LearningSettings
from glnode.learning.windows import read_windows
from glnode.workloads import demo
from tests.waiting import wait_until

NOW_S = 1_767_225_600
CENTER = [-8.61, 41.15]
METRE_EAST = 1 / (111_195 * math.cos(math.radians(CENTER[1])))
SETTINGS = {"step": "1h", "zone.center": CENTER, "protocol.interval_s": 0.05}
WAVE = [100 + 50 * math.sin(hour / 4) + hour % 5 for hour in range(200)]


def set_position(node, metres_east):
    body = {"longitude": CENTER[0] + metres_east * METRE_EAST, "latitude": CENTER[1]}
    response = node.request("PUT", "/v1/position", json=body)
    assert response.ok, response.text
    return response.json()


def get_model_age(node):
    return node.get("/v1/state")["model_age"]


def get_forecast_means(node):
    return [point["mean"] for point in node.get("/v1/forecast/a")["points"]]


def export_model(node):
    return node.request("GET", "/v1/model").content


def build_peer_settings(key, *seeds):
    addresses = [f"127.0.0.1:{seed.get('/v1/state')['peer_port']}" for seed in seeds]
    return {"peers.keys": [key], "peers.mdns": False, "peers.seeds": addresses, "peers.probe_interval_s": 0.2}


def test_node_learns_only_inside_and_a_dropped_model_stays_gone(start_node):
    node = start_node(settings=SETTINGS | {"clock.origin": NOW_S, "clock.speed": 0})
    untrained = export_model(node)
    node.observe("a", WAVE, end_s=NOW_S)
    assert node.get("/v1/position") == {
        "longitude": None,
        "latitude": None,
        "distance_m": None,
        "inside": False,
    }
    untrained_forecast = get_forecast_means(node)
    assert set_position(node, 101)["inside"] is False

    entered = set_position(node, 99)
    assert (entered["inside"], entered["distance_m"]) == (True, 99)
    wait_until(
        lambda: node.get("/v1/state")["updates"] >= 5 and get_forecast_means(node) != untrained_forecast
    )
    trained = export_model(node)
    assert node.request("GET", "/v1/backup").ok  # which saves the model
    assert b"model:" in b"".join(path.read_bytes() for path in node.state_dir.iterdir())

    set_position(node, 101)
    assert export_model(node) == untrained
    assert get_forecast_means(node) == pytest.approx(untrained_forecast, rel=1e-4)
    assert "outside its zone" in node.request("PUT", "/v1/model", data=trained).json()["detail"]
    node.kill()
    assert b"model:" not in b"".join(path.read_bytes() for path in node.state_dir.iterdir())

    del node.settings["zone.center"]
    node.settings["protocol.interval_s"] = 3600
    node.start()
    assert node.get("/v1/state")["updates"] <= 1  # its own first, on its own history
    assert node.history("a") == WAVE


def test_restart_keeps_the_model_until_a_position_outside_the_zone_arrives(start_node):
    node = start_node(settings=SETTINGS | {"position": CENTER})
    node.observe("a", WAVE)
    wait_until(lambda: node.get("/v1/state")["updates"] >= 5)
    node.stop()
    del node.settings["position"]
    saved = node.start().get("/v1/state")
    assert saved["updates"] >= 5 and saved["model_age"] > 0
    assert node.get("/v1/position")["inside"] is False

    node.kill()  # a second restart with no position must not lose it either
    assert node.start().get("/v1/state")["updates"] == saved["updates"]
    set_position(node, 0)
    assert get_model_age(node) >= saved["model_age"]
    wait_until(lambda: node.get("/v1/state")["updates"] > saved["updates"])

    node.stop()
    set_position(node.start(), 101)
    assert get_model_age(node) == 0
    node.kill()
    assert get_model_age(node.start()) == 0


def test_deleting_the_position_erases_the_model(start_node):
    node = start_node(settings=SETTINGS | {"position": CENTER})
    node.observe("a", WAVE)
    wait_until(lambda: get_model_age(node))
    assert node.request("DELETE", "/v1/position").json()["inside"] is False
    assert get_model_age(node) == 0


def test_bad_position_is_rejected_and_changes_nothing(start_node):
    node = start_node(settings=SETTINGS | {"position": CENTER})
    for body, cause in [
        (b'{"longitude": 0, "latitude": 91}', "latitude"),
        (b'{"longitude": NaN, "latitude": 0}', "longitude"),
        (b'{"longitude": true, "latitude": 0}', "longitude"),
        (b'{"lon": 0, "lat": 0}', "longitude"),
        (b"\xff", "body"),
    ]:
        response = node.request("PUT", "/v1/position", data=body)
        assert (response.status_code, response.json()["detail"].partition(":")[0]) == (422, cause)
    assert node.get("/v1/position")["inside"] is True


def test_node_without_a_zone_only_records_its_position(start_node):
    node = start_node()
    assert set_position(node, 5000)["inside"] is True
    assert node.get("/v1/state")["position"] == [CENTER[0] + 5000 * METRE_EAST, CENTER[1]]


@pytest.mark.slow
def test_newcomer_after_every_founder_has_left_beats_learning_alone(start_node):
    panel, key, known, now = demo.load_demo_panel(), generate_key(), 6, 24 * 70
    now_s = int(panel.times_s[now])
    settings = SETTINGS | {"clock.origin": now_s, "clock.speed": 0}

    def post_history(node, rows, steps):
        for row in rows:
            node.observe(panel.names[row], panel.values[row, now - steps : now].tolist(), end_s=now_s)

    carrier = start_node(settings=settings | build_peer_settings(key))
    *founders, newcomer = (
        start_node(settings=settings | build_peer_settings(key, carrier)) for _ in range(3)
    )
    for founder, rows in zip(founders, ([0, 1, 2, 3], [4, 5, 6, 7]), strict=True):
        post_history(founder, rows, 24 * 28)
        set_position(founder, 10)
    set_position(carrier, 20)  # it has no data, so all that it ever knows is the founders'
    wait_until(lambda: min(founder.get("/v1/state")["updates"] for founder in founders) >= 10)
    wait_until(lambda: all(founder.get("/v1/state")["quiet"] for founder in founders))
    wait_until(lambda: carrier.get("/v1/state")["merges"] >= 10)
    assert newcomer.get("/v1/state")["counters"]["received"] == 0

    for founder in founders:
        set_position(founder, 500)
    wait_until(lambda: not carrier.get("/v1/state")["neighbours"])
    assert [get_model_age(founder) for founder in founders] == [0, 0]

    alone = start_node(settings=settings)
    for node in (newcomer, alone):
        post_history(node, [9], known)
        set_position(node, 30)
    wait_until(lambda: newcomer.get("/v1/state")["merges"])
    wait_until(lambda: get_model_age(newcomer))

    # Both forecast the next 30 hours of their series, which no founder had. The fleet prior
    # matters until a series has a full day of history.
    future, learning = panel.window(now - known, now + 30), LearningSettings(fallback=False)
    forecaster = make_forecaster(learning, 3600, seed=0)
    actual = read_windows(future.values, np.array([[9]]), np.arange(known, future.steps), learning.horizon)

    def compute_error(node):
        served = model_file.decode(export_model(node)).served
        forecasts = run_backtest(forecaster, learning, served, future.select([9]), known)
        return np.nanmean(np.abs(forecasts.get_quantile(0.5) - actual))

    assert compute_error(newcomer) < 0.8 * compute_error(alone)
