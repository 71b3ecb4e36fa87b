"""Reading data files and making workloads, beside pandas on the same files."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import traces
from benchmarks.measure import Row, measure_min_seconds
from glnode.series.files import read_panel, write_panel
from glnode.topology import default_topology, porto
from glnode.topology.geography import PORTO_BOX
from glnode.workloads.azure import build_azure_workload, find_daily_files
from glnode.workloads.grid import Grid
from glnode.workloads.synthetic import generate_synthetic_panel
from glnode.workloads.taxi import build_taxi_workload

_FOUR_WEEKS = 2688
# A child's peak memory starts at its parent's, so a small process in between runs and measures it.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def run(data_dir: Path | None) -> Iterable[Row]:
    with tempfile.TemporaryDirectory() as directory:
        yield from _measure_reading(Path(directory))
        for nodes in (1000, 10_000):
            seconds, _ = _measure_workload(Path(directory), "synthetic", "--nodes", nodes, "--steps", 1000)
            yield Row("Synthetic workload", "CLI", f"{nodes:,} nodes, 1,000 steps", seconds, "s")
        if data_dir:
            yield from _measure_large_file(data_dir / "azure/functions-1min.csv.gz")
            yield from _measure_traces(data_dir, Path(directory))


def _measure_process(*arguments: object) -> tuple[float, float]:
    """Return the seconds and peak megabytes of a Python process."""
    output = subprocess.check_output([sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)])
    seconds, megabytes = map(float, output.split())
    return seconds, megabytes


def _measure_workload(directory: Path, *arguments: object) -> tuple[float, float]:
    return _measure_process("-m", "glnode", "workload", *arguments, "-o", directory / "workload.csv")


def _measure_reading(directory: Path) -> Iterable[Row]:
    """pandas is given each file's layout and formats; glnode detects them."""
    wide, long, german, parquet = (directory / name for name in ("w.csv", "l.csv", "g.csv", "w.parquet"))
    read_csv = partial(pd.read_csv, index_col=0, parse_dates=True)
    day_first = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M"}
    readers = {
        "wide CSV": (wide, lambda: read_csv(wide)),
        "long CSV": (long, partial(_read_long_csv, long)),
        "CSV with decimal commas": (german, lambda: read_csv(german, **day_first)),
        "Parquet": (parquet, lambda: pd.read_parquet(parquet).set_index("timestamp")),
    }
    for series in (10, 2000):
        panel = generate_synthetic_panel(default_topology(series), _FOUR_WEEKS)
        write_panel(panel, wide)
        write_panel(panel, parquet)
        frame = read_csv(wide)
        frame.rename_axis(columns="series").stack().rename("value").reset_index(level=1).to_csv(long)
        (frame / 4).to_csv(german, **day_first)
        for name, (path, baseline) in readers.items():
            readers_under_test = (
                partial(read_panel, path),
                lambda read=baseline: read().asfreq("15min").to_numpy(float),
            )
            size = f"{series:,} series, four weeks"
            # Arrow parses a large file on all cores, so its elapsed time is below its CPU time.
            for unit, clock in (("ms", time.perf_counter), ("CPU ms", time.process_time))[
                : 1 + (series > 10)
            ]:
                glnode_ms, pandas_ms = (
                    1000 * measure_min_seconds(read, 3, clock) for read in readers_under_test
                )
                yield Row(f"Read {name}", "library", size, glnode_ms, unit, "pandas", pandas_ms)


def _measure_large_file(path: Path) -> Iterable[Row]:
    glnode_result = _measure_process(
        "-c", "import sys, glnode.series.files as f; f.read_panel(sys.argv[1])", path
    )
    script = "import sys, pandas; pandas.read_csv(sys.argv[1], index_col=0, parse_dates=True).to_numpy(float)"
    for unit, value, baseline in zip(
        ("s", "MB"), glnode_result, _measure_process("-c", script, path), strict=True
    ):
        yield Row("Read gzipped CSV", "library", "17 million points", value, unit, "pandas", baseline)


def _measure_traces(data_dir: Path, directory: Path) -> Iterable[Row]:
    trips, day = data_dir / "porto/taxi-40h.csv.gz", data_dir / "azure/invocations-8h.csv.gz"
    grid = Grid(porto(10), PORTO_BOX)
    glnode_result, pandas_result = (
        measure_min_seconds(partial(build_taxi_workload, trips, grid)),
        measure_min_seconds(partial(_parse_trips, trips)),
    )
    yield Row(
        "Taxi workload",
        "library",
        "7,732 trips",
        glnode_result,
        "s",
        "pandas and json, parsing only",
        pandas_result,
    )
    seconds = measure_min_seconds(partial(build_azure_workload, find_daily_files([day]), trips, grid))
    yield Row("Azure workload", "library", "500 functions, 8 hglnode_result", seconds, "s")

    traces.write_taxi_trace(data_dir, directory / "trips.csv", traces.FULL_TRIPS)
    seconds, megabytes = _measure_workload(directory, "porto-taxi", directory / "trips.csv")
    yield Row("Taxi workload", "CLI", "1.7 million trips, 1.9 GB", seconds, "s")
    yield Row("Taxi workload", "CLI", "1.7 million trips, 1.9 GB", megabytes, "MB")
    days = traces.write_azure_trace(data_dir, directory, 14, traces.FULL_FUNCTIONS)
    seconds, megabytes = _measure_workload(directory, "azure", *days, "--taxi", directory / "trips.csv")
    yield Row("Azure workload", "CLI", "14 days, 2.0 GB, and those trips", seconds, "s")
    yield Row("Azure workload", "CLI", "14 days, 2.0 GB, and those trips", megabytes, "MB")


def _read_long_csv(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path).pivot(index="timestamp", columns="series", values="value")
    return frame.set_axis(pd.to_datetime(frame.index))


def _parse_trips(path: Path) -> np.ndarray:
    return np.array([point for line in pd.read_csv(path)["POLYLINE"] for point in json.loads(line)])
