"""What the replica policy saves on public traces, and what `glnode savings` costs to run.

`python -m benchmarks savings --data DIR` prints the speed rows.
`python -m benchmarks.bench_savings DIR` prints the savings tables of docs/savings.md.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.measure import Row
from glnode.scaling.settings import PolicySettings
from glnode.series.files import write_panel
from glnode.series.panel import Panel
from glnode.series.settings import ReadSettings
from glnode.sim.savings.history import LoadHistory, read_file_history
from glnode.sim.savings.replay import DEFAULT_UPDATE_COUNT, HISTORY_FRACTION, ReplayOptions, replay_history
from glnode.sim.savings.results import Savings, compute_saving, format_percentage

TRACES = ("azure", "crane", "microsoft", "worldcup")
MEAN_REPLICAS = 20
CASES = {  # start-up time and step, in seconds
    "2m": (120, 60),
    "5m": (300, 60),
    "2m-15m": (120, 900),
}


def load_trace(data_dir: Path, name: str, is_validation: bool) -> LoadHistory:
    """Return the trace, scaled so that each series needs MEAN_REPLICAS on average before the replay."""
    history = read_file_history(data_dir / "traces" / f"{name}-1m.csv.gz", ReadSettings(), None)
    rows = history.rows
    split = int(HISTORY_FRACTION * rows.steps)
    scales = 60 * MEAN_REPLICAS / np.nanmean(rows.values[:, :split], 1, keepdims=True)
    values = (rows.values * scales).round(3)
    return replace(history, rows=replace(rows, values=values[:, :split] if is_validation else values))


def compute_geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def compute_waste_ratio(savings: Savings, history: LoadHistory) -> float:
    """Return glnode's waste over that of the best HPA or constant count in hindsight, over the series."""
    loads = history.rows.values[:, int(HISTORY_FRACTION * history.rows.steps) :] / 60
    ratios = []
    for name, entry in savings.series.items():
        load = loads[history.rows.names.index(name)]
        count = np.ceil(np.nanquantile(load, 1 - 1 / entry.unserved_penalty))
        constant_hours = np.nansum(count - load + entry.unserved_penalty * np.maximum(load - count, 0)) / 60
        best_hours = min(entry.policies["hpa_tuned"].waste_hours, constant_hours)
        ratios.append(entry.policies["glnode"].waste_hours / best_hours)
    return compute_geometric_mean(ratios)


def print_savings_table(data_dir: Path, case: str, is_validation: bool) -> None:
    startup_s, step_s = CASES[case]
    print(f"\nStart-up time {startup_s // 60} min, step {step_s // 60} min\n")
    print("| Trace | Waste over the tuned HPA's | Waste over the 70% HPA's | Replica-hours saved ", end="")
    print(
        "| Unserved | Unserved with the 70% HPA | Scaling actions over its |\n|---|---|---|---|---|---|---|"
    )
    options = ReplayOptions(
        PolicySettings(capacity=1, startup=startup_s), step_s=step_s, update_count=DEFAULT_UPDATE_COUNT
    )
    ratios = []
    for name in TRACES:
        history = load_trace(data_dir, name, is_validation)
        savings = replay_history(history, options).savings
        account, hpa = savings.total["glnode"], savings.total["hpa"]
        policies = [entry.policies for entry in savings.series.values()]
        hpa_ratio = compute_geometric_mean(
            each["glnode"].waste_hours / each["hpa"].waste_hours for each in policies
        )
        ratios.append((compute_waste_ratio(savings, history), hpa_ratio))
        cells = [
            name,
            *(f"{ratio:.3f}" for ratio in ratios[-1]),
            f"{compute_saving(account, hpa):.1%}",
            format_percentage(account.unserved_fraction),
            format_percentage(hpa.unserved_fraction),
            f"{account.scaling_actions / hpa.scaling_actions:.2f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    means = [f"{compute_geometric_mean(column):.3f}" for column in zip(*ratios, strict=True)]
    print(f"| Geometric mean | {' | '.join(means)} | | | | |")


def generate_load(series_count: int, minute_count: int) -> Panel:
    random = np.random.default_rng(0)
    days = np.arange(minute_count) / 1440 + random.random((series_count, 1))
    means = random.uniform(2000, 20_000, (series_count, 1)) * (1 + 0.6 * np.sin(2 * np.pi * days))
    values = (means * random.lognormal(0, 0.08, means.shape)).round()
    return Panel(tuple(f"service-{index}" for index in range(series_count)), 1_767_571_200, 60, values)


def run(data_dir: Path | None) -> Iterator[Row]:
    description = "100 series, four weeks at 1 min, the last week replayed"
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_panel(generate_load(100, 28 * 1440), directory / "load.csv")
        command = [
            sys.executable,
            "-m",
            "glnode",
            "savings",
            "--data",
            directory / "load.csv",
            "--out",
            directory,
        ]
        command += ["--capacity", "10", "--startup", "2m", "--from", "2026-01-26T00:00Z"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        assert process.returncode == 0
        assert (
            json.loads((directory / "savings.json").read_text())["total"]["hpa"]["observed_hours"]
            == 100 * 168
        )
    yield Row("Savings replay, CPU time", "CLI", description, usage.ru_utime + usage.ru_stime, "s")
    yield Row("Savings replay, peak memory", "CLI", description, usage.ru_maxrss / 1024, "MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="the public data sets")
    parser.add_argument("--case", action="append", choices=CASES, help="START-UP[-STEP]; all by default")
    parser.add_argument("--validation", action="store_true", help="use only the first 80%% of each trace")
    arguments = parser.parse_args()
    for case in arguments.case or CASES:
        print_savings_table(arguments.data_dir, case, arguments.validation)
