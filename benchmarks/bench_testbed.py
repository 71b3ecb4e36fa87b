"""The local testbed: memory beside one ordinary node's, and the time until every node has learned."""

import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

from benchmarks.bench_node import start_node_process
from benchmarks.measure import Row
from glnode.series.files import write_panel
from glnode.workloads import demo
from tests.testbed.running import LocalRun
from tests.waiting import wait_until

SETTLED_UPDATES = 5


def measure_pss_mb(processes: Iterable[psutil.Process]) -> float:
    """Each shared page is split among all that map it, so run no other glnode process meanwhile."""
    return sum(process.memory_full_info().pss for process in processes) / 1e6


def measure_one_node_mb(directory: Path) -> float:
    write_panel(demo.load_demo_panel(1), directory / "one.csv")
    with start_node_process(directory / "one", "--step", "1h") as server:
        server.upload_file(directory / "one.csv")
        wait_until(lambda: server.client.get("/v1/state")["updates"] >= SETTLED_UPDATES)
        return measure_pss_mb([server.process])


def measure_fleet(
    directory: Path, size: int, label: str, one_node_mb: float, *arguments: str
) -> Iterator[Row]:
    started = time.perf_counter()
    with LocalRun(size, directory, *arguments) as run:
        if size > 1:
            run.wait_until_learned()
            yield Row("Testbed, to learned forecasts", "CLI", label, time.perf_counter() - started, "s")
        wait_until(lambda: all(state["updates"] >= SETTLED_UPDATES for state in run.get_states()))
        megabytes = measure_pss_mb([psutil.Process(run.process.pid), *run.list_children()])
    yield Row("Testbed, memory (PSS)", "CLI", label, megabytes, "MB", "one `glnode run`", one_node_mb)


def run(data_dir: Path | None) -> Iterable[Row]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        one_node_mb = measure_one_node_mb(directory)
        for size in (1, 10, 50):
            yield from measure_fleet(directory, size, f"a fleet of {size}", one_node_mb)
        if data_dir:
            data = f"--data={data_dir.resolve()}/bench/nyc.csv.gz"
            for profile in ("default", "paper"):
                label = f"10 nodes, NYC, {profile}"
                yield from measure_fleet(directory, 10, label, one_node_mb, data, f"--profile={profile}")
