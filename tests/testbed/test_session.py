"""Whole runs of `glnode testbed up`: how they start and end, and what they write."""

import json
import os
import re
import signal
import socket

import pytest

from glnode.series.files import write_panel
from glnode.topology import porto
from glnode.topology.links import link_shape
from glnode.workloads import demo
from tests.testbed.running import FleetClient, LocalRun, has_exited
from tests.waiting import wait_until


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_ends_the_run_with_a_summary_and_leaves_nothing(tmp_path, number):
    with LocalRun(1, tmp_path) as run:
        wait_until(lambda: run.get_state(0))
        children = run.list_children()
        os.killpg(run.process.pid, number)

        assert run.process.wait(60) == 0
    assert all(map(has_exited, children))
    assert not list(tmp_path.glob("glnode-testbed-*"))
    assert "1/1 up" in run.output and "\x1b" not in run.output and "Traceback" not in run.output


def test_run_ends_with_replica_counts_and_the_dry_run_account(tmp_path):
    with LocalRun(2, tmp_path) as run:
        wait_until(lambda: all(run.get(index, "/v1/savings")["since"] for index in range(2)))
        hours = sum(run.get(index, "/v1/savings")["total"]["hpa"]["replica_hours"] for index in range(2))
        run.process.terminate()
        assert run.process.wait(60) == 0

    assert re.findall(r"^(node\d) .* \d+, .* requests/s", run.output, re.MULTILINE) == ["node0", "node1"]
    assert float(re.search(r"HPA at 70% +\S+ +([\d,.]+)", run.output)[1].replace(",", "")) >= 0.99 * hours > 0
    assert "replica-hours than the HPA" in run.output.splitlines()[-1]


def test_busy_port_is_named(tmp_path):
    nodes = FleetClient(3, tmp_path)
    with socket.create_server(("127.0.0.1", nodes.base_port + 2)):
        result = nodes.run_glnode("testbed", "up", "--nodes=3", f"--base-port={nodes.base_port}", check=False)

    assert result.returncode == 1
    assert f"Port {nodes.base_port + 2} cannot be used (Address already in use)" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["default", "paper"])
def test_ten_nodes_learn_along_the_porto_links_with_their_delays(tmp_path, profile):
    graph = porto(10)
    with LocalRun(10, tmp_path, f"--profile={profile}") as run:
        run.wait_until_learned()
        for index, name in enumerate(graph):
            wait_until(
                lambda index=index, name=name: set(run.get_state(index)["neighbours"]) == set(graph[name])
            )
            for peer in run.get(index, "/v1/peers"):
                assert not peer["alive"] or peer["rtt_ms"] > link_shape(graph, name, peer["id"]).delay_ms - 1


@pytest.mark.slow
def test_real_nodes_and_the_simulator_end_within_a_tenth_in_error(tmp_path):
    write_panel(demo.load_demo_panel(), tmp_path / "load.csv")
    with LocalRun(10, tmp_path, "--data=load.csv", "--out=real", "--set=protocol.interval_s=0.4") as run:
        assert run.process.wait(280) == 0, run.output
    run.run_glnode("simulate", "--data=load.csv", "--methods=gossip,naive,seasonal_naive", "--out=simulated")

    real, simulated = (
        json.loads((tmp_path / out / "metrics.json").read_text()) for out in ("real", "simulated")
    )
    assert {file.name for file in (tmp_path / "real").iterdir()} == {
        "metrics.json",
        "forecasts.csv",
        "report.html",
    }
    assert real["naive"]["classical"] == simulated["naive"]["classical"]
    assert real["gossip"]["updates_per_node"] == simulated["gossip"]["updates_per_node"]
    assert real["gossip"]["classical"]["mmse"] == pytest.approx(
        simulated["gossip"]["classical"]["mmse"], rel=0.1
    )


def test_backtest_cut_short_by_its_duration_says_so_and_writes_the_files(tmp_path):
    nodes = FleetClient(2, tmp_path)
    write_panel(demo.load_demo_panel(2, weeks=2), tmp_path / "load.csv")
    arguments = ("--data=load.csv", "--out=out", "--duration=1s", "--json", f"--base-port={nodes.base_port}")
    result = nodes.run_glnode("testbed", "up", *arguments)

    assert "cut short at 2 of 2 nodes" in result.stderr
    assert json.loads(result.stdout) == json.loads((tmp_path / "out/metrics.json").read_text())
    assert "gossip,1 Courthouse Lane,2023-05-12T04:00:00Z,1," in (tmp_path / "out/forecasts.csv").read_text()


def test_node_that_cannot_start_ends_the_run_with_its_error(tmp_path):
    nodes = FleetClient(2, tmp_path)
    arguments = ("--nodes=2", f"--base-port={nodes.base_port}", "--set=peers.key_file=absent")
    result = nodes.run_glnode("testbed", "up", *arguments, check=False)

    assert result.returncode == 1
    assert "cannot read absent" in result.stderr and "Traceback" not in result.stderr
