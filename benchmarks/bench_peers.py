"""glnode against Flower, gossipy and Chronos-2, installed in a temporary directory. Times are CPU time."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from benchmarks.bench_learning import STEPS_FOR_4096_WINDOWS, generate_counts, time_forecast
from benchmarks.bench_node import start_node_process
from benchmarks.measure import Row
from glnode.daemon.peering.settings import generate_key
from glnode.series.files import write_panel
from tests.waiting import find_free_port, wait_until

FLOWER, CHRONOS = "flwr==1.42.0", "chronos-forecasting==3.0.0"
GOSSIPY = "gossipy-dfl==0.0.1", "torchvision"  # it imports torchvision without declaring it
UPDATES = 40


def install_peer(directory: Path, *requirements: str) -> dict[str, str]:
    """Return an environment in which `requirements` can be imported, with the installed torch and numpy."""
    command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
    command += ["--target", str(directory), "--excludes", "-", *requirements]
    subprocess.run(command, input=b"torch\nnumpy\n", check=True)
    offline = {
        "OMP_NUM_THREADS": "1",
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    return os.environ | offline | {"PYTHONPATH": str(directory)}


def measure_flower_round_ms(environment: dict[str, str]) -> float:
    port = find_free_port()
    with ExitStack() as running:

        def start_process(role: str) -> subprocess.Popen[bytes]:
            command = [sys.executable, "-m", "benchmarks.peer_flower", role, str(port)]
            process = subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
            running.callback(process.kill)
            return process

        start_process("server")
        wait_until(lambda: socket.create_connection(("127.0.0.1", port))).close()
        clients = [start_process("client"), start_process("client")]
        return sum(float(client.communicate(timeout=600)[0]) for client in clients) / len(clients)


def measure_node_update_ms(directory: Path) -> float:
    """Return the whole CPU time of two real nodes, for each update."""
    write_panel(generate_counts(1, STEPS_FOR_4096_WINDOWS), directory / "load.csv")
    flags = [
        "--profile=paper",
        "--peer-port=0",
        "--set=protocol.interval_s=0.1",
        "--set=protocol.max_updates=9999",
    ]
    flags += [f"--set=peers.keys=['{generate_key()}']", "--set=peers.host=127.0.0.1"]
    with start_node_process(directory / "a", *flags) as a, start_node_process(directory / "b", *flags) as b:

        def get_totals() -> tuple[float, int]:
            return a.get_cpu_seconds() + b.get_cpu_seconds(), sum(
                server.client.get("/v1/state")["updates"] for server in (a, b)
            )

        for server in (a, b):
            server.upload_file(directory / "load.csv")
        wait_until(
            lambda: a.client.get("/v1/state")["merges"] > 3 and b.client.get("/v1/state")["updates"] > 3
        )
        cpu_before_s, updates_before = get_totals()
        wait_until(lambda: time.sleep(1) or get_totals()[1] >= updates_before + 2 * UPDATES, 600)
        cpu_s, updates = get_totals()
    return 1000 * (cpu_s - cpu_before_s) / (updates - updates_before)


def compare_with_gossipy(environment: dict[str, str]) -> Iterable[Row]:
    output = subprocess.check_output([sys.executable, "-m", "benchmarks.peer_gossipy"], env=environment)
    results = json.loads(output.splitlines()[-1])
    update_ms = {name: 1000 * result["cpu_seconds"] / result["updates"] for name, result in results.items()}
    for learner in ("torch", "numpy"):
        assert results[learner]["accuracy"] > results["gossipy"]["accuracy"] - 0.02, results
        feature, size = f"Simulated update, {learner} learner", "100 nodes, 30 rounds"
        yield Row(feature, "library", size, update_ms[learner], "ms", "gossipy", update_ms["gossipy"])


def run(data_dir: Path | None) -> Iterable[Row]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        glnode_ms, flower_ms = (
            measure_node_update_ms(directory),
            measure_flower_round_ms(install_peer(directory / "flower", FLOWER)),
        )
        feature = "Update of the paper's model, networking included"
        yield Row(feature, "CLI", "4,096 windows, 2 nodes", glnode_ms, "ms", "a Flower client", flower_ms)
        yield from compare_with_gossipy(install_peer(directory / "gossipy", *GOSSIPY))
        command = [sys.executable, "-m", "benchmarks.peer_chronos"]
        chronos_us = float(subprocess.check_output(command, env=install_peer(directory / "chronos", CHRONOS)))
        yield replace(time_forecast(2000), baseline="Chronos-2", baseline_value=chronos_us)
