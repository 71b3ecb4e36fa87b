"""The commands that call a running node."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from glnode.cli.connection import DEFAULT_URL
from glnode.cli.main import app
from glnode.common.errors import InputError
from glnode.daemon.api.settings import ApiSettings
from glnode.daemon.peering.settings import generate_key
from tests.waiting import find_free_port, wait_until

NOW_S = 1_799_193_600
SETTINGS = {
    "step": "1h",
    "clock.origin": NOW_S,
    "clock.speed": 0,
    "api.write_token": "token",
    "protocol.interval_s": 0.05,
    "policy.capacity": 10,
}


@pytest.fixture(scope="module")
def node(start_module_node):
    return start_module_node(settings=SETTINGS)


@pytest.fixture
def glnode(node, tmp_path, monkeypatch):
    """Run a command against `node`. Return its output, followed by the error message if it `fails`."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, fails=False, token="token"):
        environment = {"GLNODE_URL": node.url, "GLNODE_TOKEN": token}
        result = CliRunner().invoke(app, list(map(str, arguments)), env=environment)
        assert isinstance(result.exception, InputError) if fails else result.exit_code == 0, result
        return result.stdout + str(result.exception or "")

    return run_command


def test_ingest_status_forecast_export_import_and_backup(glnode, node, tmp_path):
    rows = [f"{NOW_S + 3600 * (n - 300)};{-1 if n == 3 else n % 24}" for n in range(200)]
    (tmp_path / "load.csv").write_text("\n".join(["time;a/b [x]", *rows]))
    output = glnode("ingest", "load.csv")
    assert "Stored 199 points of 1 series." in output and "negative" in output
    assert "a/b [x]" in glnode("status")
    assert json.loads(glnode("status", "--json"))["step_seconds"] == 3600
    title, headings, _, *points = glnode(
        "forecast", "a/b [x]", "--horizon", 30, "--quantiles", 0.99
    ).splitlines()
    assert "Stale" in title and headings.split()[-1] == "q99"
    assert len(points) == 30 and points[0].startswith("2027-01-01T20:00:00Z")
    assert "no series" in glnode("forecast", "c", fails=True)
    assert "GLNODE_TOKEN" in glnode("ingest", "load.csv", fails=True, token=None)

    wait_until(lambda: node.get("/v1/state")["model_age"])
    glnode("model", "export", "-o", "model.bin")
    assert "now has a model" in glnode("model", "import", "model.bin")
    glnode("backup", "-o", "copy.sqlite")
    assert (tmp_path / "copy.sqlite").read_bytes().startswith(b"SQLite format 3")


def test_replicas_prints_counts_causes_and_the_dry_run(glnode, node):
    node.observe("ended", [1] * 10, end_s=NOW_S - 100 * 3600)
    node.observe("shop", [95 * 3600] * 100, end_s=NOW_S - 3600)
    assert "starts with the next step" in glnode("replicas", "shop")
    node.observe("shop", [95 * 3600], end_s=NOW_S)
    output = glnode("replicas")
    assert json.loads(glnode("replicas", "shop", "--json"))["reason"] in output
    assert "ended: its forecast has expired" in output
    assert "HPA at 70%" in output and "fewer replica-hours" in output


def test_delete_removes_a_range_and_needs_a_flag_for_the_whole_series(glnode, node):
    node.observe("typo", [1, 2, 999, 4], end_s=NOW_S)
    assert "--all" in glnode("delete", "typo", fails=True)
    glnode("delete", "typo", "--from", "2027-01-05T23:00:00+01:00", "--to", "2027-01-05 23:00")
    assert node.history("typo") == [1, 2, None, 4]
    glnode("delete", "typo", "--all")
    assert "no series" in glnode("delete", "typo", "--all", fails=True)


def test_events_are_added_listed_and_deleted(glnode):
    interval = ("--from", "2027-02-01 08:00", "--to", "2027-02-01T20:00:00Z")
    glnode("events", "ignore", *interval, "--note", "load test")
    glnode("events", "plan", *interval, "--factor", 3, "--floor", 50, "--series", "shop-*")
    glnode("events", "holidays", "DE", "--subdivision", "BY")
    output = glnode("events", "list")
    assert all(text in output for text in ("load test", "load x 3, at least 50 requests/s", "DE, BY"))
    assert "a factor, a floor or both" in glnode("events", "plan", *interval, fails=True)
    for event in json.loads(glnode("events", "list", "--json")):
        glnode("events", "delete", event["id"])
    assert "No events" in glnode("events", "list")


def test_status_of_several_nodes_is_a_table_that_includes_unreachable_ones(glnode, node, start_node):
    other = start_node(settings={"name": "other-site", "peers.keys": [generate_key()], "peers.mdns": False})
    assert [entry["url"] for entry in json.loads(glnode("status", node.url, other.url, "--json"))] == [
        node.url,
        other.url,
    ]
    output = glnode("status", "--url", other.url, "--url", f"127.0.0.1:{find_free_port()}", fails=True)
    assert "other-site" in output and "UNAVAILABLE" in output and "1 of 2 nodes" in output

    seed = f"127.0.0.1:{other.get('/v1/state')['peer_port']}"
    start_node("--seed-peer", seed, settings={"peers.keys": [generate_key()], "peers.mdns": False})
    wait_until(lambda: other.get("/v1/state")["counters"]["refused"])
    assert " for key" in glnode("status", other.url)


def test_client_with_no_node_says_how_to_start_one_and_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "glnode", "status", f"127.0.0.1:{find_free_port()}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "Start a node with `glnode run`" in result.stderr
    assert " numpy\n" not in result.stderr and "Traceback" not in result.stderr


def test_default_url_is_where_a_node_listens_by_default():
    assert ApiSettings().url == DEFAULT_URL
