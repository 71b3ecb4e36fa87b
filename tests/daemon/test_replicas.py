"""Replica counts and the dry-run account of a running node."""

import math

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from glnode.scaling.settings import PolicySettings
from glnode.series.panel import Panel
from glnode.sim.savings.history import LoadHistory
from glnode.sim.savings.replay import ReplayOptions, replay_history

NOW_S = 1_799_193_600
SETTINGS = {
    "step": "1m",
    "clock.origin": NOW_S,
    "clock.speed": 0,
    "protocol.interval_s": 100_000,
    "policy.capacity": 20,
    "policy.price": 0.5,
}


def read_samples(node):
    families = text_string_to_metric_families(node.request("GET", "/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_count_has_a_reason_a_gauge_and_settings_by_pattern(start_node, tmp_path):
    config = tmp_path / "glnode.toml"
    config.write_text(
        '[policy.series."shop*"]\ncapacity = 20\n[policy.series.shop-small]\nmax_replicas = 3\n'
    )
    settings = {key: value for key, value in SETTINGS.items() if key != "policy.capacity"}
    node = start_node("--config", str(config), settings=settings)
    for name in ("shop", 'shop/"a"', "shop-small", "other"):
        node.observe(name, [250 * 60] * 300, 60, NOW_S)

    count = node.get("/v1/replicas/shop")
    assert 250 <= count["load"] <= 280 and count["replicas"] == math.ceil(count["load"] / 20)
    assert count["reason"].startswith(f"{count['replicas']}, for ") and "requests/s" in count["reason"]
    assert count == node.get("/v1/replicas/shop") and not count["stale"]
    assert node.get("/v1/replicas/shop-small")["reason"].startswith("3, the maximum")
    everything = node.get("/v1/replicas")
    assert [item["series"] for item in everything["replicas"]] == ["shop", "shop-small", 'shop/"a"']
    assert list(everything["unavailable"]) == ["other"]
    response = node.request("GET", "/v1/replicas/other")
    assert response.status_code == 409 and "policy.capacity" in response.json()["detail"]
    assert node.request("GET", "/v1/replicas/none").status_code == 404
    samples = read_samples(node)
    assert samples["glnode_replicas", 'shop/"a"'] == count["replicas"]
    assert ("glnode_replicas", "other") not in samples

    # A burst in the open step raises the count at once, although the response was cached.
    node.observe("shop", [1000 * 60], 60, NOW_S + 60)
    assert node.get("/v1/replicas/shop")["replicas"] == 50
    # An HPA at 49 replicas ignores up to 49 * 1.1 = 53.9.
    assert node.get("/v1/replicas/shop?tolerance=0.1")["replicas"] == 54
    assert node.get("/v1/replicas/shop")["replicas"] == 50


def test_forecast_is_served_and_marked_while_the_source_is_away_until_it_expires(start_node):
    node = start_node(settings=SETTINGS)
    node.observe("shop", [250 * 60] * 300, 60, NOW_S)
    replicas = node.get("/v1/replicas/shop")["replicas"]

    node.advance_clock(6 * 60)
    count = node.get("/v1/replicas/shop")
    assert count["stale"] and count["replicas"] >= replicas and "late" in count["reason"]
    assert read_samples(node)["glnode_replicas_stale", "shop"] == 1

    node.advance_clock(3600)
    response = node.request("GET", "/v1/replicas/shop")
    assert response.status_code == 409 and "expired" in response.json()["detail"]
    assert ("glnode_replicas", "shop") not in read_samples(node)


def test_dry_run_accounts_each_step_once_across_restarts(start_node):
    node = start_node(settings=SETTINGS)
    node.observe("shop", [250 * 60] * 300, 60, NOW_S)
    assert node.get("/v1/savings")["since"] is None
    for minute in range(1, 11):
        node.advance_clock(60)
        node.observe("shop", [250 * 60], 60, NOW_S + 60 * minute)
        savings = node.get("/v1/savings")
    assert savings["since"] == "2027-01-06T00:00:00Z" and savings["total"] == savings["series"]["shop"]
    glnode, hpa = savings["total"]["glnode"], savings["total"]["hpa"]
    assert glnode["requests"] == pytest.approx(250 * 600) and glnode["unserved_requests"] == 0
    assert hpa["replica_hours"] == pytest.approx(math.ceil(250 / 20 / 0.7) / 6)
    assert 13 / 6 - 1e-9 <= glnode["replica_hours"] < hpa["replica_hours"]
    samples = read_samples(node)
    assert samples["glnode_dry_run_replica_seconds_total", "shop", "hpa"] == pytest.approx(18 * 600)
    assert samples["glnode_dry_run_cost_total", "shop", "hpa"] == pytest.approx(1.5)

    assert node.stop() == 0
    assert node.start().get("/v1/savings") == savings
    node.advance_clock(60)
    node.observe("shop", [250 * 60] * 11, 60, NOW_S + 660)
    savings = node.get("/v1/savings")
    assert savings["total"]["glnode"]["requests"] == pytest.approx(250 * 660)

    assert node.request("DELETE", "/v1/series/shop").ok
    assert node.stop() == 0
    assert node.start().get("/v1/savings")["series"] == {}


@pytest.mark.parametrize("step_s", [60, 900])
def test_node_and_savings_give_the_same_counts_for_the_same_rows(start_node, step_s):
    minute_count = 90
    minutes = np.arange(-3 * 1440, minute_count)
    wave = 60 * (200 + 150 * np.sin(minutes * np.pi / 60))
    job = 60 * 90 * (minutes % 30 < 4)
    values = np.random.default_rng(0).poisson([job, wave]).astype(float)
    rows = Panel(("job", "wave"), NOW_S + 60 * int(minutes[0]), 60, values)
    policy = {"capacity": 20, "startup": 120, "min_replicas": 0}
    options = ReplayOptions(PolicySettings(**policy), step_s=step_s, start_s=NOW_S)
    replay = replay_history(LoadHistory("rows", rows, ("sum", "sum")), options)

    node = start_node(settings=SETTINGS | {"step": step_s} | {f"policy.{k}": v for k, v in policy.items()})
    for name, history in zip(rows.names, rows.values[:, :-minute_count], strict=True):
        node.observe(name, history.tolist(), 60, NOW_S)
    counts = []
    for minute, loads in enumerate(rows.values[:, -minute_count:].T.tolist(), 1):
        counts.append([count["replicas"] for count in node.get("/v1/replicas")["replicas"]])
        node.advance_clock(60)
        node.get("/v1/series")  # the step closes before its last row arrives
        for name, load in zip(rows.names, loads, strict=True):
            node.observe(name, [load], 60, NOW_S + 60 * minute)
    assert node.get("/v1/state")["model_age"] == 0  # the weights are the pretrained ones, as in the replay
    assert counts == replay.replicas["glnode"].tolist()
    assert len({wave_count for _, wave_count in counts}) > 3
    total = node.get("/v1/savings")["total"]["glnode"]
    expected = replay.savings.total["glnode"]
    assert total["replica_hours"] == pytest.approx(expected.replica_hours)
    assert total["unserved_requests"] == pytest.approx(expected.unserved_requests, rel=1e-4)
