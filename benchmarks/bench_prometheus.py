"""Backfill from a real Prometheus: four weeks at 15 minutes."""

import shutil
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import requests

from benchmarks.measure import Row, measure_min_seconds
from glnode.daemon.sources.prometheus_client import fetch_panel
from glnode.daemon.sources.promql import PrometheusSettings
from tests.nodes import NodeProcess
from tests.prometheus import Prometheus
from tests.waiting import wait_until

START_S, STEP_S, STEPS = 1_767_225_600, 900, 2688
END_S = START_S + STEPS * STEP_S
# Values as long as increase()'s, from one stored sample for each series, so that loading takes no time.
QUERY = "last_over_time(load[29d]) * (1 + time() % 977) / 7"


def fetch_response(url: str) -> requests.Response:
    parameters = {"query": QUERY, "start": START_S + STEP_S, "end": END_S, "step": STEP_S}
    return requests.get(f"{url}/api/v1/query_range", parameters, timeout=600)


def read_with_pandas(url: str) -> pd.DataFrame:
    columns = {
        result["metric"]["name"]: pd.DataFrame(result["values"]).set_index(0)[1].astype(float)
        for result in fetch_response(url).json()["data"]["result"]
    }
    return pd.DataFrame(columns)


def measure_backfill_seconds(server: Prometheus, series: int) -> float:
    """Return the time from a node's readiness until every point is on its disk."""
    source = {"prometheus.url": server.url, "prometheus.query": QUERY, "prometheus.label": "name"}
    node = NodeProcess(server.directory / "node", settings={**source, "clock.origin": END_S + 20}).start()
    try:
        started = time.perf_counter()
        wait_until(lambda: "Caught up" in node.log, 600)
        seconds = time.perf_counter() - started
        assert sum(each["steps"] for each in node.get("/v1/series")) == series * STEPS
        return seconds
    finally:
        node.kill()


def measure_rows(server: Prometheus, series: int) -> Iterable[Row]:
    url, size = server.url, f"{series:,} series, four weeks"
    settings = PrometheusSettings(url=url, query=QUERY, label="name")
    glnode_cpu_s = measure_min_seconds(
        lambda: fetch_panel(settings, START_S, END_S, STEP_S), 2, time.process_time
    )
    pandas_cpu_s = measure_min_seconds(lambda: read_with_pandas(url), 2, time.process_time)
    yield Row(
        "Prometheus query, CPU", "library", size, glnode_cpu_s, "s", "requests and pandas", pandas_cpu_s
    )
    pandas_s = measure_min_seconds(lambda: read_with_pandas(url), 1)
    backfill_s = measure_backfill_seconds(server, series)
    yield Row(
        "Prometheus backfill to disk",
        "CLI",
        size,
        backfill_s,
        "s",
        "requests and pandas, not stored",
        pandas_s,
    )


def run(data_dir: Path | None) -> Iterable[Row]:
    for series in (50, 2000) if shutil.which("prometheus") else ():
        samples = {f'load{{name="f{index}"}}': np.array([index + 1.0]) for index in range(series)}
        with (
            tempfile.TemporaryDirectory() as directory,
            Prometheus(Path(directory)).load(np.array([START_S]), samples) as server,
        ):
            yield from measure_rows(server, series)
