"""A real node: serving, its footprint, and the cost of a large site. The serving rows need `wrk`."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.measure import Row, measure_min_seconds
from glnode.common.errors import InputError
from glnode.daemon.client import Client
from glnode.daemon.peering.settings import generate_key
from glnode.learning.factory import make_forecaster
from glnode.learning.settings import LearningSettings
from glnode.series.panel import Panel
from tests.waiting import find_free_port, wait_until

GLNODE = [sys.executable, "-m", "glnode"]
NOW_S = 1_799_193_600  # the data clock is held here
STEP_S, STEP_COUNT = 900, 2688
LIVE_STEP_COUNT = 2  # the steps between the end of a site's file and NOW_S
IDLE_S = 10
POLICY = "--set=policy.capacity=0.1"
FAST_ROUNDS = "--set=protocol.interval_s=0.05"
NO_TRAINING = "--set=protocol.stopping=fixed", "--set=protocol.max_updates=1"
NONSTOP_TRAINING = (
    "--set=protocol.stopping=fixed",
    "--set=protocol.max_updates=1000000",
    "--set=protocol.interval_s=0.001",
)


class Server:
    def __init__(self, command: list[str], probe: str) -> None:
        self.port = find_free_port()
        self.client = Client(f"http://127.0.0.1:{self.port}", timeout_s=600)
        started_s = time.perf_counter()
        self.process = psutil.Popen([*command, str(self.port)], stderr=subprocess.DEVNULL)
        wait_until(lambda: self.process.poll() is not None or self._is_serving(probe), 300)
        assert self.process.poll() is None, f"{command} exited"
        self.start_s = time.perf_counter() - started_s

    def _is_serving(self, path: str) -> bool:
        with suppress(InputError):
            return bool(self.client.get(path))
        return False

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()

    def get_cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:4])

    def get_resident_megabytes(self) -> float:
        return self.process.memory_info().rss / 1e6

    def fetch_bytes(self, path: str) -> bytes:
        with self.client.open("GET", path) as response:
            return response.read()

    def upload_file(self, file: Path) -> int:
        with file.open("rb") as body:
            return self.client.send("POST", "/v1/import", body)["accepted"]

    def wait_until_trained(self) -> None:
        wait_until(lambda: (state := self.client.get("/v1/state"))["quiet"] and state["updates"], 600)

    def wait_for_updates(self, count: int) -> None:
        wait_until(lambda: self.client.get("/v1/state")["updates"] >= count, 600)

    def wait_until_idle(self, idle_s: float) -> None:
        """Return once the process has used under 2% of a core for `idle_s`."""
        for _ in range(100):
            before_s = self.get_cpu_seconds()
            time.sleep(idle_s)
            if self.get_cpu_seconds() - before_s < 0.02 * idle_s:
                return
        raise TimeoutError("the node did not become idle")

    def run_wrk(self, path: str, connection_count: int) -> tuple[float, float]:
        """Return the requests for each second of the server's CPU, and the p99 latency in ms."""
        before_s = self.get_cpu_seconds()
        command = ["wrk", "-t1", f"-c{connection_count}", "-d3s", "--latency", self.client.url + path]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert "Non-2xx" not in report, report
        [count] = re.findall(r"(\d+) requests in", report)
        [(p99, unit)] = re.findall(r"99%\s+([\d.]+)(\w+)", report)
        rate = int(count) / (self.get_cpu_seconds() - before_s)
        return rate, float(p99) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit]

    def measure_post_rate(self, path: str, bodies: list[bytes], point_count: int) -> float:
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            started_s = time.perf_counter()
            for body in bodies:
                connection.request("POST", path, body)
                assert json.load(connection.getresponse())["accepted"] == point_count
        return point_count * len(bodies) / (time.perf_counter() - started_s)


def start_node_process(state_directory: Path, *flags: str) -> closing[Server]:
    command = [*GLNODE, "run", "--state-dir", str(state_directory), *flags, "--api-port"]
    return closing(Server(command, "/readyz"))


def start_site_node(state_directory: Path, *flags: str) -> closing[Server]:
    """Start a node for the data of `generate_site`."""
    clock = f"--set=clock.origin={NOW_S}", "--set=clock.speed=0", "--set=history.stale_steps=10"
    return start_node_process(state_directory, *clock, *flags)


def generate_site(series_count: int, step_s: int = STEP_S, step_count: int = STEP_COUNT) -> Panel:
    """Return noisy daily waves that end at NOW_S."""
    rng, times_s = np.random.default_rng(0), step_s * np.arange(step_count)
    wave = 1.2 + np.sin(2 * np.pi * (times_s / 86_400 + rng.random((series_count, 1))))
    values = rng.poisson(wave * rng.uniform(5, 500, (series_count, 1))).astype(float)
    return Panel(tuple(f"s{row}" for row in range(series_count)), NOW_S - step_count * step_s, step_s, values)


def write_history(site: Panel, directory: Path) -> Path:
    """Write all but the last LIVE_STEP_COUNT steps."""
    path, history = directory / "history.parquet", site.window(0, site.steps - LIVE_STEP_COUNT)
    frame = pd.DataFrame(history.values.T, columns=history.names)
    frame.insert(0, "timestamp", pd.to_datetime(history.times_s, unit="s", utc=True))
    frame.to_parquet(path, index=False)
    return path


def encode_step(site: Panel, column: int, time_s: int | None = None) -> bytes:
    """Return one point for every series, which is the costliest batch for storage."""
    time_s = time_s or int(site.times_s[column])
    values = zip(site.names, site.values[:, column].tolist(), strict=True)
    rows = [{"series": name, "timestamp": time_s, "value": value} for name, value in values]
    return json.dumps({"observations": rows}).encode()


def measure_command(*arguments: str) -> float:
    return measure_min_seconds(lambda: subprocess.run([*GLNODE, *arguments], capture_output=True, check=True))


@contextmanager
def request_repeatedly(server: Server, path: str) -> Iterator[None]:
    stop = threading.Event()

    def send_requests() -> None:
        while not stop.is_set():
            server.fetch_bytes(path)

    thread = threading.Thread(target=send_requests)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def measure_serving(directory: Path, baseline: Server) -> Iterator[Row]:
    state, flags = directory / "serving", ("--step=1m", POLICY)
    routes = "/v1/forecast/s0", "/v1/replicas/s0"
    with start_site_node(state, *flags, FAST_ROUNDS, *NO_TRAINING) as server:
        server.upload_file(write_history(generate_site(10, 60, 28 * 1440), directory))
        server.wait_for_updates(1)
        for route in routes:
            rate, constant = server.run_wrk(route, 16)[0], baseline.run_wrk("/constant", 16)[0]
            yield Row(
                f"GET {route[:-3]}", "HTTP", "one core", rate, "requests/s", "FastAPI, constant", constant
            )
        long_route = "/v1/forecast/s1?horizon=2880"
        duration_s = measure_min_seconds(lambda: server.fetch_bytes(long_route))
        yield Row("A 48-hour forecast", "HTTP", "2,880 steps", 1000 * duration_s, "ms")
        with request_repeatedly(server, long_route):
            for route in routes:
                load = "8 connections, during nonstop 48-hour forecasts"
                yield Row(f"GET {route[:-3]}, p99", "HTTP", load, server.run_wrk(route, 8)[1], "ms")
    with start_site_node(state, *flags, *NONSTOP_TRAINING) as server:
        server.wait_for_updates(3)
        for route in routes:
            load = "8 connections, during nonstop training"
            yield Row(f"GET {route[:-3]}, p99", "HTTP", load, server.run_wrk(route, 8)[1], "ms")


def measure_footprint(directory: Path) -> Iterator[Row]:
    file, size = write_history(generate_site(10), directory), f"10 x {STEP_COUNT:,} points"
    with start_site_node(directory / "single", POLICY, FAST_ROUNDS) as server:
        url = "--url", server.client.url
        yield Row("Ingest a file", "CLI", size, measure_command("ingest", str(file), *url), "s")
        server.wait_until_trained()
        for arguments in (["status"], ["forecast", "s0"], ["replicas"]):
            yield Row(f"glnode {arguments[0]}", "CLI", "10 series", measure_command(*arguments, *url), "s")
        server.wait_until_idle(3)
        yield Row("A node's memory", "CLI", "10 series, trained", server.get_resident_megabytes(), "MB")
    durations_s = []
    for _ in range(3):
        with start_site_node(directory / "single", POLICY) as server:
            durations_s.append(server.start_s)
    yield Row("Start to ready", "CLI", "10 series, trained", min(durations_s), "s")

    fleet = (
        FAST_ROUNDS,
        f"--set=peers.keys=['{generate_key()}']",
        "--set=peers.host=127.0.0.1",
        "--peer-port=0",
    )
    with ExitStack() as stack:
        *_, server = (
            stack.enter_context(start_site_node(directory / f"member{n}", *fleet)) for n in range(4)
        )
        server.upload_file(file)
        server.wait_until_trained()
        before_s, size = server.get_cpu_seconds(), "10 series, 3 peers"
        time.sleep(IDLE_S)
        yield Row(
            "An idle node's CPU", "CLI", size, 100 * (server.get_cpu_seconds() - before_s) / IDLE_S, "%"
        )
        yield Row("A node's memory", "CLI", f"{size}, trained", server.get_resident_megabytes(), "MB")
    yield Row("glnode --help", "CLI", "", measure_command("--help"), "s")


def measure_forecast_cpu(site: Panel) -> float:
    """Return the CPU seconds of the model alone for one forecast of every series."""
    forecaster = make_forecaster(LearningSettings(), site.step_s, 0)
    weights, batches = forecaster.initial_weights(), np.array_split(np.arange(len(site.names)), 20)

    def forecast_site() -> None:
        for rows in batches:
            origins = np.full(len(rows), site.steps)
            forecaster.predict_distribution(weights, site, rows, origins, forecaster.horizon)

    return measure_min_seconds(forecast_site, 2, time.process_time)


def measure_site(directory: Path, series_count: int, baseline: Server) -> Iterator[Row]:
    site, state = generate_site(series_count), directory / f"site{series_count}"
    size, file = f"{series_count:,} x {STEP_COUNT:,} points", write_history(site, directory)
    flags = POLICY, f"--set=history.max_series={series_count}"
    live_steps = (encode_step(site, column) for column in range(-LIVE_STEP_COUNT, 0))
    with start_site_node(state, *flags, *NO_TRAINING) as server:
        yield Row(
            "Import a file", "HTTP", size, measure_min_seconds(lambda: server.upload_file(file), 1), "s"
        )
        server.wait_for_updates(1)
    with start_site_node(state, *flags, *NO_TRAINING, f"--set=clock.origin={NOW_S - STEP_S}") as server:
        yield Row("Start to ready", "CLI", size, server.start_s, "s")
        server.client.send("POST", "/v1/observations", next(live_steps))
        duration_s = measure_min_seconds(lambda: server.fetch_bytes("/v1/replicas"), 1)
        yield Row("Refresh every forecast, and fetch every replica count", "HTTP", size, duration_s, "s")
        for path in ("/metrics", "/v1/forecasts", "/v1/replicas", "/v1/scale", "/v1/series"):
            duration_s = measure_min_seconds(lambda path=path: server.fetch_bytes(path))
            yield Row(f"GET {path}", "HTTP", size, 1000 * duration_s, "ms")
        yield Row("A node's memory", "CLI", size, server.get_resident_megabytes(), "MB")
        if series_count <= 2000:
            bodies = [encode_step(site, 0, NOW_S + second) for second in range(100)]
            rate = server.measure_post_rate("/v1/observations", bodies, series_count)
            ceiling = (
                "FastAPI, parse and discard",
                baseline.measure_post_rate("/discard", bodies, series_count),
            )
            yield Row(
                "Ingest, synced to disk", "HTTP", f"batches of {series_count:,}", rate, "points/s", *ceiling
            )
            return
    # A step includes the write, forecasts, replica counts, the dry run, and training with default limits.
    with start_site_node(state, *flags, FAST_ROUNDS) as server:
        server.wait_until_trained()
        server.wait_until_idle(12)
        before_s = server.get_cpu_seconds()
        server.client.send("POST", "/v1/observations", next(live_steps))
        server.wait_until_idle(12)
        step_s = server.get_cpu_seconds() - before_s
    yield Row(
        "CPU for one step", "HTTP", size, step_s, "s", "its forecasts alone", measure_forecast_cpu(site)
    )


def run(data_dir: Path | None) -> Iterable[Row]:
    command = [sys.executable, "-m", "benchmarks.node_baselines"]
    with tempfile.TemporaryDirectory() as name, closing(Server(command, "/constant")) as baseline:
        directory = Path(name)
        if shutil.which("wrk"):
            yield from measure_serving(directory, baseline)
        yield from measure_footprint(directory)
        for series_count in (2000, 10_000):
            yield from measure_site(directory, series_count, baseline)
        if data_dir:
            with start_site_node(directory / "azure") as server:
                started_s = time.perf_counter()
                point_count = server.upload_file(data_dir / "azure" / "functions-1min.csv.gz")
                duration_s = time.perf_counter() - started_s
                yield Row("Import a file", "HTTP", f"Azure, {point_count:,} points", duration_s, "s")
