"""Executes the runs that a plan lacks, and saves each result as it arrives, so that a sweep can resume."""

import json
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from glnode.common.files import replace_text
from glnode.sim.sweep.backends import execute_locally, execute_on_dask
from glnode.sim.sweep.plan import SweepPlan


@dataclass
class SweepResult:
    results: dict[str, dict[str, Any]] = field(default_factory=dict)  # by the run's key
    reused: int = 0
    failures: list[str] = field(default_factory=list)


def run_plan(
    plan: SweepPlan,
    out: Path,
    scheduler: str | None = None,
    workers: int | None = None,
    on_progress: Callable[[str, float], object] = lambda stage, share: None,
) -> SweepResult:
    """Execute the runs that `out` does not contain yet. One that fails does not stop the others."""
    directory = out / "runs"
    directory.mkdir(parents=True, exist_ok=True)
    # Seed by seed, so that an interrupted sweep has covered every case.
    runs = {run.key: run for run in sorted(plan.runs, key=lambda run: run.seed)}
    sweep = SweepResult({key: saved for key in runs if (saved := _load_metrics(directory / f"{key}.json"))})
    sweep.reused = len(sweep.results)
    pending = [run for key, run in runs.items() if key not in sweep.results]
    if not pending:
        return sweep

    def report_progress() -> None:
        done = len(sweep.results) + len(sweep.failures)
        on_progress(f"{done:,} of {len(runs):,} runs", done / len(runs))

    report_progress()
    if scheduler:
        completions = execute_on_dask(pending, scheduler, lambda: on_progress("waiting for a Dask worker", 0))
    else:
        completions = execute_locally(pending, workers or _count_cpus())
    with closing(completions):
        for run, result in completions:
            if isinstance(result, str):
                sweep.failures.append(f"{run.point.label}, {run.method}, seed {run.seed}: {result}")
            else:
                sweep.results[run.key] = result
                record = {"case": run.point.label, "method": run.method, "seed": run.seed, "metrics": result}
                record["settings"] = run.settings.model_dump(mode="json")
                replace_text(directory / f"{run.key}.json", json.dumps(record, allow_nan=False))
            report_progress()
    return sweep


def _load_metrics(path: Path) -> dict[str, Any] | None:
    """Return a saved run's metrics, or None if the file is missing or damaged."""
    try:
        return dict(json.loads(path.read_bytes())["metrics"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _count_cpus() -> int:
    """Return the usable cores, within the CPU quota of a container."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota_us, period_us = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return count
    return min(count, -(-quota_us // period_us))
