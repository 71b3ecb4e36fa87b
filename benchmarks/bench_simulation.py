"""The simulator: its driver, the overlay, a backtest, a fleet of 1,000, the forecasts file and a sweep."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

from benchmarks.measure import Row, measure_min_seconds
from glnode.learning.distribution import KNOT_LEVELS, Distribution
from glnode.protocol.learner import Model
from glnode.series.files import write_panel
from glnode.sim.backtest import simulate
from glnode.sim.fleet import Fleet
from glnode.sim.forecast_file import ForecastFile
from glnode.sim.methods import make_forecasters
from glnode.sim.settings import simulation_settings
from glnode.sim.sites import Sites
from glnode.sim.sweep.plan import read_plan
from glnode.sim.sweep.runner import run_plan
from glnode.sim.sweep.worker import NullLearner, execute_run
from glnode.topology import default_topology
from glnode.workloads.synthetic import generate_synthetic_panel

UPDATES = 20
FIXED_UPDATES = {"protocol": {"stopping": "fixed", "max_updates": UPDATES}}

measure_cpu_seconds = partial(measure_min_seconds, clock=time.process_time)


def run(data_dir: Path | None) -> Iterable[Row]:
    yield from measure_driver()
    yield from measure_backtest()
    with tempfile.TemporaryDirectory() as name:
        yield from measure_forecast_file(Path(name))
        yield from measure_sweep(Path(name))
        yield from measure_large_fleets(Path(name))


def measure_command(*arguments: object) -> tuple[float, float]:
    """Return the CPU seconds and peak megabytes of a glnode command."""
    command = [sys.executable, "-m", "glnode", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def measure_driver() -> Iterable[Row]:
    def run_fleet(graph: nx.Graph, neighbours: str) -> None:
        settings = simulation_settings(FIXED_UPDATES, {"sim": {"neighbours": neighbours}})
        Fleet(graph, dict.fromkeys(graph, NullLearner()), settings).run()

    graphs = default_topology(100), default_topology(1000)
    for neighbours in ("topology", "overlay"):
        small_s, large_s = (measure_cpu_seconds(partial(run_fleet, g, neighbours), repeats=1) for g in graphs)
        feature, size = f"fleet with no learning, {neighbours}", f"1,000 nodes, {UPDATES} updates"
        yield Row(feature, "library", size, large_s, "s", "10 times 100 nodes", 10 * small_s)


def measure_backtest() -> Iterable[Row]:
    graph, settings = default_topology(10), simulation_settings(FIXED_UPDATES)
    sites = Sites.of(generate_synthetic_panel(graph), graph)

    def train_learners() -> None:
        for learner in make_forecasters(sites, settings, 0).values():
            model = Model(learner.initial_weights())
            for _ in range(UPDATES):
                model = learner.train(model)

    training_s = measure_cpu_seconds(train_learners, repeats=2)
    seconds = measure_cpu_seconds(lambda: simulate(sites, settings, "gossip"), repeats=2)
    size = f"10 nodes, {UPDATES} updates"
    yield Row("backtest of gossip", "library", size, seconds, "s", "its training alone", training_s)


def measure_forecast_file(directory: Path) -> Iterable[Row]:
    panel, origins = generate_synthetic_panel(default_topology(100)), np.arange(800, 1000)
    knots = np.sort(np.random.default_rng(0).uniform(0, 1000, (100, len(origins), 12, len(KNOT_LEVELS))))
    forecasts = Distribution(knots.mean(axis=-1), knots)

    def write_file() -> None:
        with (directory / "forecasts.csv").open("wb") as file:
            ForecastFile(file, origins).write("gossip", panel, forecasts)

    seconds = measure_cpu_seconds(write_file)
    frame = pd.read_csv(directory / "forecasts.csv")
    baseline = measure_cpu_seconds(lambda: frame.to_csv(directory / "pandas.csv", index=False), repeats=1)
    yield Row("write forecasts.csv", "library", f"{len(frame):,} rows", seconds, "s", "pandas", baseline)


def measure_sweep(directory: Path) -> Iterable[Row]:
    """Compare wall times, since a sweep gains by using every core."""
    file = directory / "sweep.toml"
    file.write_text('settings = { profile = "paper", run.learn = false, run.nodes = 20 }')
    execute_run(*read_plan(file, seeds=1).runs[0].arguments)  # loads the lazy imports
    for seeds in (4, 40):
        started = time.perf_counter()
        plan = read_plan(file, seeds=seeds)
        run_plan(plan, directory / f"sweep{seeds}")
        seconds, started = time.perf_counter() - started, time.perf_counter()
        for each in plan.runs:
            execute_run(*each.arguments)
        loop_s = time.perf_counter() - started
        yield Row("sweep", "library", f"{seeds} short runs", seconds, "s", "a plain loop", loop_s)


def measure_large_fleets(directory: Path) -> Iterable[Row]:
    smaller_s = None
    flags = [
        "--methods",
        "gossip",
        "--set",
        f"protocol.max_updates={UPDATES}",
        "--set",
        "sim.neighbours=overlay",
    ]
    for nodes in (100, 1000):
        write_panel(generate_synthetic_panel(default_topology(nodes), steps=1000), directory / "data.csv")
        seconds, memory_mb = measure_command(
            "simulate", "--data", directory / "data.csv", "--out", directory / "out", *flags
        )
        size = f"{nodes:,} nodes on the overlay, 1,000 steps, {UPDATES} updates"
        linear = ("10 times 100 nodes", 10 * smaller_s) if smaller_s else ()
        yield Row("simulate", "CLI", size, seconds, "s", *linear)
        yield Row("simulate, peak memory", "CLI", size, memory_mb, "MB")
        smaller_s = seconds
