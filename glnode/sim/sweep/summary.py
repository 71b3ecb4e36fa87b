"""A sweep's metrics as means over seeds, with 95% confidence intervals."""

import csv
import io
import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from scipy.special import stdtrit

from glnode.series.cells import escape_cell
from glnode.sim.results import format_metric
from glnode.sim.sweep.plan import Point, Run, SweepPlan

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None  # half the width of Student's interval; one seed gives none
    seeds: int

    @classmethod
    def from_samples(cls, values: list[float]) -> "Estimate":
        count = len(values)
        if count == 1:
            return cls(values[0], None, 1)
        margin = stdtrit(count - 1, (1 + CONFIDENCE) / 2) * statistics.stdev(values) / math.sqrt(count)
        return cls(statistics.fmean(values), float(margin), count)

    def format_interval(self, name: str) -> str:
        return format_metric(self.mean, name) + (
            "" if self.margin is None else f" ± {format_metric(self.margin, name)}"
        )


@dataclass(frozen=True)
class Row:
    point: Point
    method: str
    seeds: int
    figures: dict[str, Estimate]


def summarize_results(plan: SweepPlan, results: Mapping[str, Mapping[str, Any]]) -> list[Row]:
    """Return a row for each case and method that has a result, in the file's order."""
    groups: dict[tuple[str, str], dict[int, Run]] = {}
    for run in plan.runs:
        if run.key in results:
            groups.setdefault((run.point.label, run.method), {})[run.seed] = run
    rows = []
    for (_, method), runs in groups.items():
        samples: dict[str, list[float]] = {}
        for run in runs.values():
            for name, value in _iter_metrics(results[run.key]):
                samples.setdefault(name, []).append(value)
        figures = {
            name: Estimate.from_samples(values + _fill_absent(name, len(runs) - len(values)))
            for name, values in samples.items()
        }
        rows.append(Row(run.point, method, len(runs), figures))
    return rows


def build_table(plan: SweepPlan, rows: list[Row]) -> tuple[list[str], list[list[str]]]:
    """Return headings and cells for the figures that the plan names."""
    cells = [
        [row.point.label, row.method, str(row.seeds)]
        + [row.figures[name].format_interval(name) if name in row.figures else "-" for name in plan.figures]
        for row in rows
    ]
    return ["Case", "Method", "Seeds", *plan.figures], cells


def iter_notes(plan: SweepPlan, rows: list[Row]) -> Iterator[str]:
    known = {name for row in rows for name in row.figures}
    for name in plan.figures:
        if name not in known:
            yield f"no run gave the figure {name!r}. summary.csv lists those that there are."


def build_json(rows: list[Row]) -> list[dict[str, Any]]:
    return [
        {
            "case": row.point.label,
            "settings": row.point.values,
            "method": row.method,
            "figures": {
                name: {"mean": each.mean, "margin": each.margin, "seeds": each.seeds}
                for name, each in row.figures.items()
            },
        }
        for row in rows
    ]


def format_csv(rows: list[Row]) -> str:
    """Return one metric a line, with a column for each setting of the grids."""
    paths = list(dict.fromkeys(path for row in rows for path in row.point.values))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["case", *paths, "method", "figure", "mean", "low", "high", "seeds"])
    for row in rows:
        labels = [
            escape_cell(row.point.label),
            *(escape_cell(str(row.point.values.get(path, ""))) for path in paths),
            row.method,
        ]
        for name, each in row.figures.items():
            bounds = ["", ""] if each.margin is None else [each.mean - each.margin, each.mean + each.margin]
            writer.writerow([*labels, name, each.mean, *bounds, each.seeds])
    return text.getvalue()


def _iter_metrics(metrics: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in metrics.items():
        if isinstance(value, Mapping) and key != "nodes":
            yield from _iter_metrics(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):
            yield prefix + key, value


def _fill_absent(name: str, count: int) -> list[float]:
    """A reason that a run does not list occurred 0 times there. Any other absent figure is unknown."""
    return [0.0] * count if "_by_reason." in name else []
