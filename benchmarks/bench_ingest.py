"""The CPU time and memory of a node's history. GLNODE_BASELINE names a checkout to compare with."""

import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil

from benchmarks.measure import Row
from glnode.daemon.history import History, HistorySettings
from glnode.daemon.points import Points
from glnode.daemon.storage.database import Database
from glnode.series.files import write_panel
from glnode.series.panel import Panel
from tests.waiting import find_free_port, wait_until

NOW_S, STEP_S, DAY_S = 1_799_193_600, 900, 86_400
# The clock is stopped before the data, so no step closes and nothing is forecast or trained.
SETTINGS = [f"clock.origin={NOW_S}", "clock.speed=0", "peers.mdns=false", "step=10s"]


@contextmanager
def start_node(checkout: Path, state_directory: str) -> Iterator[tuple[psutil.Popen, HTTPConnection]]:
    port = find_free_port()
    command = [sys.executable, "-m", "glnode", "run", "--state-dir", state_directory, "--api-port", str(port)]
    process = psutil.Popen(
        [*command, *(f"--set={setting}" for setting in SETTINGS)],
        cwd=checkout,
        env={**os.environ, "PYTHONPATH": str(checkout)},
        stderr=subprocess.DEVNULL,
    )
    try:
        wait_until(lambda: any(each.laddr.port == port for each in process.net_connections()), 600)
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/readyz")
            connection.getresponse().read()
            yield process, connection
    finally:
        process.kill()
        process.wait()


def measure_cpu_s(checkout: Path, path: str, bodies: list[bytes]) -> float:
    """Return the CPU time of a new node and its children until the steps of `bodies` can be read."""
    with tempfile.TemporaryDirectory() as directory, start_node(checkout, directory) as (process, connection):
        before_s = sum(process.cpu_times()[:4])
        for body in bodies:
            connection.request("POST", path, body)
            assert json.load(connection.getresponse())["accepted"]
        connection.request("GET", "/v1/scale")
        connection.getresponse().read()
        return sum(process.cpu_times()[:4]) - before_s


def make_batches(series_count: int, batch_steps: int, batch_count: int) -> list[bytes]:
    rng = np.random.default_rng(0)
    return [
        json.dumps(
            {
                "observations": [
                    {"series": f"s{row}", "timestamp": NOW_S + 10 * step, "value": value}
                    for step in range(first, first + batch_steps)
                    for row, value in enumerate(rng.poisson(100, series_count).tolist())
                ]
            }
        ).encode()
        for first in range(0, batch_count * batch_steps, batch_steps)
    ]


def make_file(series_count: int, step_count: int) -> bytes:
    values = np.random.default_rng(0).poisson(100, (series_count, step_count)).astype(float)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "load.csv")
        write_panel(Panel(tuple(f"s{row}" for row in range(series_count)), NOW_S, 10, values), path)
        return path.read_bytes()


def measure_writes() -> Iterator[Row]:
    baseline = os.environ.get("GLNODE_BASELINE")
    for feature, size, path, bodies in (
        (
            "Post observations",
            "50 batches of 100 series x 100",
            "/v1/observations",
            make_batches(100, 100, 50),
        ),
        (
            "Post observations",
            "300 batches of 1,000 series x 1",
            "/v1/observations",
            make_batches(1000, 1, 300),
        ),
        ("Post observations", "1,000 single points", "/v1/observations", make_batches(1, 1, 1000)),
        ("Import a file", "2,000 series x 2,688 rows", "/v1/import", [make_file(2000, 2688)]),
    ):
        baseline_s = measure_cpu_s(Path(baseline), path, bodies) if baseline else None
        cpu_s = measure_cpu_s(Path(__file__).parents[1], path, bodies)
        yield Row(f"{feature}, CPU time", "HTTP", size, cpu_s, "s", "the baseline checkout", baseline_s)


def write_random_steps(
    history: History, series_count: int, start_s: int, step_s: int, step_count: int
) -> None:
    """Write `step_count` values for each series, and then read each series' steps."""
    names, end_s = tuple(f"s{row}" for row in range(series_count)), start_s + step_count * step_s
    values = np.random.default_rng(0).poisson(100, (series_count, step_count)).astype(float)
    history.write(Points.from_panel(Panel(names, start_s, step_s, values)), end_s)
    for name in names:
        history.read_series(name, end_s)


def measure_steps() -> Iterator[Row]:
    series_count, settings = 10_000, HistorySettings(max_series=10_000)
    for interval_s in (STEP_S, 60):
        with tempfile.TemporaryDirectory() as directory, closing(Database(Path(directory))) as database:
            history = History(database, settings, STEP_S, "sum")
            write_random_steps(history, series_count, NOW_S - 300 * interval_s, interval_s, 300)
            step_count, started_s = 21 if interval_s == STEP_S else 7, time.process_time()
            for start_s in range(NOW_S, NOW_S + step_count * STEP_S, STEP_S):
                write_random_steps(history, series_count, start_s, interval_s, STEP_S // interval_s)
            cpu_us = (time.process_time() - started_s) / step_count / series_count * 1e6
        size = f"10,000 series, rows of {interval_s // 60}m at a 15m step"
        yield Row("Store and read one step of a series, CPU time", "library", size, cpu_us, "us")


def measure_memory() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory, closing(Database(Path(directory))) as database:
        history = History(database, HistorySettings(), 60, "sum")
        tracemalloc.start()
        write_random_steps(history, 100, NOW_S - 28 * DAY_S, 60, 28 * 1440)
        size_bytes, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    yield Row(
        "History in memory, for each series", "library", "four weeks at a 1m step", size_bytes / 1e8, "MB"
    )


def run(data_dir: Path | None) -> Iterator[Row]:
    yield from measure_writes()
    yield from measure_steps()
    yield from measure_memory()
