"""The alert rules and the dashboard: validated by promtool and Grafana's SDK, then run on real nodes."""

import json
import re
import runpy
import subprocess

import numpy as np
import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from glnode.daemon.peering.settings import generate_key
from tests.deploy.dashboard import DASHBOARD, DEPLOY, list_dashboard_queries
from tests.prometheus import Prometheus, needs_prometheus
from tests.waiting import wait_until

RULES = DEPLOY / "prometheus" / "alerts.yml"


def read_yaml(path):
    return yaml.safe_load(path.read_text())


@needs_prometheus
@pytest.mark.parametrize("command", ["test rules alerts.test.yml", "check config prometheus.yml"])
def test_promtool_accepts(command):
    result = subprocess.run(["promtool", *command.split()], cwd=RULES.parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_test_in_which_it_fires():
    alerts = {rule["alert"] for group in read_yaml(RULES)["groups"] for rule in group["rules"]}
    tests = read_yaml(RULES.with_name("alerts.test.yml"))["tests"]
    assert alerts == {
        case["alertname"] for test in tests for case in test["alert_rule_test"] if "exp_alerts" in case
    }


def test_dashboard_file_equals_build_output():
    assert DASHBOARD.read_text() == runpy.run_path(DEPLOY / "grafana" / "build.py")["render_dashboard"]()


def test_dashboard_round_trips_through_grafana_sdk():
    register_default_plugins()
    board = Dashboard.from_json(json.loads(DASHBOARD.read_text()))
    panels = [panel for panel in board.panels if panel.type_val != "row"]
    assert {type(panel.options).__module__.rpartition(".")[2] for panel in panels} == {
        "stat",
        "geomap",
        "timeseries",
    }
    assert json.loads(JSONEncoder().encode(board)) == json.loads(DASHBOARD.read_text())


def test_dashboard_uses_the_provisioned_source_at_its_scrape_interval():
    (source,) = read_yaml(DEPLOY / "grafana/provisioning/datasources/prometheus.yml")["datasources"]
    assert set(re.findall(r'"type": "prometheus",\s+"uid": "(\w+)"', DASHBOARD.read_text())) == {
        source["uid"]
    }
    scraping = read_yaml(DEPLOY / "prometheus" / "prometheus.yml")["global"]
    assert source["jsonData"]["timeInterval"] == scraping["scrape_interval"]


@needs_prometheus
@pytest.mark.slow
def test_every_query_finds_data_on_real_nodes(start_node, tmp_path):
    start_s, hours = 1_767_225_600, np.arange(2000)
    rows = (
        f"{start_s + 3600 * hour},{100 + 50 * np.sin(hour * np.pi / 12) + hour % 5:.0f}\n" for hour in hours
    )
    (tmp_path / "load.csv").write_text("time,checkout\n" + "".join(rows))
    shared = {
        "step": "1h",
        "replay.file": tmp_path / "load.csv",
        "policy.capacity": 0.005,
        "policy.price": 1,
        "position": [-8.6, 41.1],
        "clock.origin": start_s + 1000 * 3600,
        "clock.speed": 3600,
        "peers.keys": [generate_key()],
        "peers.mdns": False,
    }
    first = start_node(settings=shared)
    second = start_node("--seed-peer", f"127.0.0.1:{first.get('/v1/state')['peer_port']}", settings=shared)

    # The shipped config, with other paths for its targets and rules.
    config = read_yaml(DEPLOY / "prometheus" / "prometheus.yml")
    config["rule_files"] = [str(RULES)]
    config["scrape_configs"][0]["file_sd_configs"][0]["files"] = [str(tmp_path / "targets.json")]
    targets = [f"127.0.0.1:{first.settings['api.port']}", f"localhost:{second.settings['api.port']}"]
    (tmp_path / "targets.json").write_text(json.dumps([{"targets": targets}]))

    with Prometheus(tmp_path / "prometheus", json.dumps(config)) as server:
        for _, expression in list_dashboard_queries():
            wait_until(
                lambda text=expression: [row for row in server.query(text) if row["value"][1] != "NaN"]
            )
        assert {row["metric"]["instance"] for row in server.query("up == 1")} == {"127.0.0.1", "localhost"}
        rules = " ".join(rule["expr"] for group in read_yaml(RULES)["groups"] for rule in group["rules"])
        for selector in re.findall(r"glnode_\w+(?:{.*?})?", rules):
            assert server.query(selector), selector

        second.kill()
        wait_until(lambda: server.query('ALERTS{alertname="GlnodeDown", instance="localhost"}'))
        wait_until(lambda: server.query('ALERTS{alertname="GlnodeIsolated", instance="127.0.0.1"}'))
        map_results = [server.query(text) for title, text in list_dashboard_queries() if title == "The fleet"]
    map_values = [
        {row["metric"]["instance"]: row["value"][1] for row in rows}["localhost"] for rows in map_results
    ]
    assert map_values == ["41.1", "-8.6", "-1"]


def test_dashboard_pairs_each_actual_with_the_forecast_made_for_it(start_node):
    now_s = 1_767_225_600
    node = start_node(settings={"step": "1h", "clock.origin": now_s, "clock.speed": 0})
    # No two points are adjacent, so there is nothing to train on and the model does not change.
    for age, value in ((5, 40), (3, 10), (1, 20)):
        node.observe("a", [value], end_s=now_s - age * 3600)
    (forecast,) = node.get("/v1/forecast/a?horizon=1")["points"]
    node.observe("a", [500], end_s=now_s)
    assert node.get("/v1/forecast/a?horizon=1")["points"][0]["mean"] != forecast["mean"]

    samples = dict(line.rsplit(" ", 1) for line in node.request("GET", "/metrics").text.splitlines())
    (panel,) = [
        p for p in json.loads(DASHBOARD.read_text())["panels"] if p["title"].startswith("Forecast against")
    ]
    selectors = {t["legendFormat"]: t["expr"].replace('instance="$node", ', "") for t in panel["targets"]}
    plotted = {
        name: float(samples[text.replace("$series", "a").replace(" ", "")])
        for name, text in selectors.items()
    }
    assert plotted == {
        "actual": 500,
        "forecast": forecast["mean"],
        "10%": forecast["q10"],
        "90%": forecast["q90"],
    }
