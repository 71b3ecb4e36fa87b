"""The KEDA objects, the example configs and the systemd unit, against the node that they describe."""

import configparser
import json
import shlex
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
import yaml

from glnode.daemon.config import check_files, load_settings
from glnode.daemon.settings import NodeSettings
from tests.deploy.dashboard import DEPLOY
from tests.prometheus import Prometheus, needs_prometheus
from tests.waiting import wait_until

NOW_S = 1_767_225_600
UNIT = DEPLOY / "systemd" / "glnode.service"


def load_keda_example(name):
    """Return the file's objects by kind, and its ScaledObject's triggers by name."""
    objects = {each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "keda" / name).read_text())}
    return objects, {trigger["name"]: trigger for trigger in objects["ScaledObject"]["spec"]["triggers"]}


@pytest.fixture
def busy_node(start_node):
    """A node at a 1-minute step whose series needs 21 replicas, for which an HPA must be told 23."""
    settings = {"clock.origin": NOW_S, "clock.speed": 0, "step": "1m", "policy.capacity": 20}
    node = start_node(settings={**settings, "api.read_token": "reader", "api.write_token": "writer"})
    node.observe("checkout", [410 * 60] * 200, step_s=60, end_s=NOW_S)
    return node


@pytest.mark.parametrize("path", sorted((DEPLOY / "examples").glob("*.toml")), ids=lambda path: path.name)
def test_example_is_a_complete_config(path):
    settings = load_settings(path, environment={})
    check_files(settings)
    assert settings.prometheus.url and settings.step == 60


@pytest.mark.parametrize("name", ["metrics-api.yaml", "prometheus.yaml"])
def test_reactive_trigger_is_independent_of_the_node(name):
    _, triggers = load_keda_example(name)
    forecast, present = triggers["forecast"]["metadata"], triggers["present"]["metadata"]
    assert "glnode" not in json.dumps(present)
    assert forecast.get("targetValue", forecast.get("threshold")) == "1"
    assert all(
        isinstance(value, str) for value in (*forecast.values(), *present.values())
    )  # as the CRD demands


def test_metrics_api_trigger_gets_replicas(busy_node):
    objects, triggers = load_keda_example("metrics-api.yaml")
    trigger = triggers["forecast"]
    assert trigger["authenticationRef"]["name"] == objects["TriggerAuthentication"]["metadata"]["name"]
    url = urlsplit(trigger["metadata"]["url"])
    assert url.port == NodeSettings().api.port
    busy_node.http.headers.update({"Host": url.netloc, "Authorization": "Bearer reader"})
    assert busy_node.get(f"{url.path}?{url.query}")[trigger["metadata"]["valueLocation"]] == 23


@needs_prometheus
@pytest.mark.slow
def test_prometheus_trigger_gets_replicas_and_nothing_when_data_is_stale(busy_node, tmp_path):
    metadata = load_keda_example("prometheus.yaml")[1]["forecast"]["metadata"]
    assert metadata["ignoreNullValues"] == "false"
    job = {
        "job_name": "glnode",
        "scrape_interval": "1s",
        "authorization": {"credentials": "reader"},
        "static_configs": [{"targets": [urlsplit(busy_node.url).netloc]}],
    }
    with Prometheus(tmp_path, json.dumps({"scrape_configs": [job]})) as server:
        (row,) = wait_until(lambda: server.query(metadata["query"]))
        assert float(row["value"][1]) == 23
        busy_node.stop()
        busy_node.settings["clock.origin"] = NOW_S + 86_400
        busy_node.start()
        wait_until(lambda: server.query("glnode_series_stale == 1"))
        assert server.query(metadata["query"]) == []


def test_units_commands_start_reload_and_stop_a_node(start_node, tmp_path):
    unit = configparser.ConfigParser()
    unit.read(UNIT)
    command = unit["Service"]["ExecStart"].replace("/etc/glnode", str(tmp_path))
    state_dir = f"/var/lib/{unit['Service']['StateDirectory']}"
    _, verb, *flags = shlex.split(command.replace(state_dir, str(tmp_path / "state")))
    (tmp_path / "glnode.toml").write_text('name = "harbour"')
    node = start_node(*flags)
    assert (verb, node.get("/v1/state")["id"]) == ("run", "harbour")
    subprocess.run(shlex.split(unit["Service"]["ExecReload"].replace("$MAINPID", str(node.pid))), check=True)
    wait_until(lambda: "SIGHUP: reloaded" in node.log)
    assert node.stop() == 0
    assert (tmp_path / "state" / "state.sqlite").exists()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_rates_the_units_exposure_at_most_2_of_10():
    command = ["systemd-analyze", "security", "--offline=true", "--threshold=20", UNIT]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
