"""The API against its own OpenAPI document."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_manual_names_every_route_and_metric(start_node):
    node = start_node(settings={"api.faults": True})
    manual = (Path(__file__).parents[3] / "docs" / "api.md").read_text()
    paths = node.get("/openapi.json")["paths"]
    routes = [f"{method.upper()} {path}" for path, methods in paths.items() for method in methods]
    metrics = re.findall(r"# TYPE (glnode_\w+)", node.request("GET", "/metrics").text)
    assert len(routes) > 15 and len(metrics) > 30
    assert [name for name in routes + metrics if not re.search(f"`{re.escape(name)}[`{{]", manual)] == []


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_undocumented_response(start_node, tmp_path):
    node = start_node("--step", "1h", settings={"api.faults": True, "policy.capacity": 0.01})
    node.observe("a", list(range(100)))

    def run_schemathesis(*options):
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{node.url}/openapi.json"]
        options = ("--checks", CHECKS, "--seed", "1", "--request-timeout", "120", *options)
        result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout[-6000:]

    run_schemathesis(
        "--exclude-path", "/v1/import", "--max-examples", "30", "--phases", "examples,coverage,fuzzing"
    )
    # Each import starts a process, so it gets fewer examples.
    run_schemathesis("--include-path", "/v1/import", "--max-examples", "10", "--phases", "fuzzing")
    node.observe("a", list(range(100)))
    for event in node.get("/v1/events"):  # one may ignore the series
        assert node.request("DELETE", f"/v1/events/{event['id']}").ok
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.series" = "a"\n')
    run_schemathesis(
        "--include-name-regex", "GET .*series}", "--max-examples", "40", "--phases", "coverage,fuzzing"
    )
    assert node.get("/healthz") == {"status": "ok"}
