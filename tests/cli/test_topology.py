import json

import networkx as nx
import numpy as np
import pytest
from typer.testing import CliRunner

from glnode.cli.main import app
from glnode.topology.files import read_topology


def run_topology(*arguments):
    result = CliRunner().invoke(app, ["topology", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_generate_teleport_and_show(tmp_path):
    cycle, linked, picture = tmp_path / "cycle.json", tmp_path / "linked.json", tmp_path / "linked.svg"
    run_topology("generate", "cycle", "--nodes", 12, "-o", cycle)
    added = json.loads(run_topology("teleport", cycle, "--links", 2, "-o", linked, "--json").stdout)
    metrics = json.loads(run_topology("show", linked, "-o", picture, "--json").stdout)
    expected = nx.average_shortest_path_length(read_topology(linked))
    assert added["average_distance"] == metrics["average_distance"] == pytest.approx(expected)
    assert (len(added["added"]), metrics["teleportation_links"], metrics["links"]) == (2, 2, 14)
    assert "teleportation links (2)" in picture.read_text()


def test_show_of_a_disconnected_graph(tmp_path):
    (tmp_path / "apart.json").write_text('{"nodes": [{"id": 1}, {"id": 2}], "edges": []}')
    assert "average distance        infinite" in run_topology("show", tmp_path / "apart.json").stdout


def test_build_links_towers_and_reports_skipped_rows(tmp_path):
    positions = np.random.default_rng(0).uniform((-34, 18), (-33, 19), (40, 2))
    towers, output = tmp_path / "towers.csv", tmp_path / "net.json"
    towers.write_text("lat,lon\n" + "".join(f"{lat},{lon}\n" for lat, lon in positions) + "unknown,\n")
    flags = "--nodes", 20, "--connectivity", 4, "--box", "-34,18,-33,19", "-o", output, "--json"
    result = run_topology("build", "--towers", towers, *flags)
    assert json.loads(result.stdout)["towers_in_box"] == 40
    assert "no valid position: 1" in result.stderr
    assert nx.edge_connectivity(read_topology(output)) == 4
