"""The MNIST study's results: steps to each target, with intervals over seeds, beside the paper's Table I."""

import csv
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, TypedDict

from glnode.sim.sweep.summary import Estimate
from glnode.studies.teleportation.study import Run, RunSpec, StudySettings
from glnode.topology.properties import compute_distances

# Wang et al., Table I: steps with 0, 3, 6 and 9 links. None is a target that the paper did not reach.
_PAPER_LINKS = (0, 3, 6, 9)
_PAPER_STEPS = {
    ("cycle", 0.8): (1412, 967, 884, 679),
    ("cycle", 0.9): (None, None, 3034, 1992),
    ("ring-of-cliques", 0.8): (643, 528, 450, 373),
    ("ring-of-cliques", 0.9): (1965, 1493, 1318, 1038),
    ("sphere", 0.8): (837, 659, 595, 546),
    ("sphere", 0.9): (2655, 1929, 1664, 1509),
}
TIME_STEP = {
    "lockstep": "every node trains on one batch of 10, then averages its model with all its neighbours'",
    "gossip": "the nodes train on one batch of 10 each, on average",
    "nodes": "the real nodes train on one batch of 10 each, on average",
}


class TargetJson(TypedDict):
    accuracy: float
    steps: int | None
    saved: float | None  # the fraction of the steps of the same seed's run without links
    paper_steps: int | None


class CaseJson(TypedDict):
    topology: str
    links: int
    rate: float
    search: str


class RunJson(CaseJson):
    seed: int
    average_distance: float | None
    steps_run: int
    final_accuracy: float
    targets: list[TargetJson]


class IntervalJson(TypedDict):
    """A mean over seeds, and half the width of its 95% confidence interval (null for one seed)."""

    mean: float
    margin: float | None


class TableRowJson(CaseJson):
    """`steps` and `saved` are null unless every seed reached `accuracy`."""

    accuracy: float
    steps: IntervalJson | None
    saved: IntervalJson | None
    paper_steps: int | None


class ResultsJson(TypedDict):
    """The schema of results.json and of `--json`."""

    settings: dict[str, Any]
    time_step: str
    runs: list[RunJson]
    table: list[TableRowJson]


def summarize_runs(runs: list[Run], settings: StudySettings) -> ResultsJson:
    baselines = {run.spec._replace(search="anneal"): run.curve for run in runs if run.spec.links == 0}
    rows: list[RunJson] = []
    cells: dict[tuple[RunSpec, float], list[TargetJson]] = defaultdict(list)
    for run in runs:
        spec, targets = run.spec, []
        baseline = baselines.get(spec._replace(links=0, search="anneal")) if spec.links else None
        for target in settings.targets:
            steps, before = run.curve.find_steps_to(target), baseline and baseline.find_steps_to(target)
            saved = 1 - steps / before if steps is not None and before else None
            paper_steps = _get_paper_steps(spec, target, settings)
            targets.append(TargetJson(accuracy=target, steps=steps, saved=saved, paper_steps=paper_steps))
            cells[spec._replace(seed=0), target].append(targets[-1])
        average_distance, _ = compute_distances(run.graph) or (None, None)
        rows.append(
            {
                **_describe_case(spec),
                "seed": spec.seed,
                "average_distance": average_distance,
                "steps_run": run.curve.steps[-1],
                "final_accuracy": float(run.curve.accuracy[-1].mean()),
                "targets": targets,
            }
        )
    table: list[TableRowJson] = [
        {
            **_describe_case(spec),
            "accuracy": target,
            "steps": _estimate_interval([entry["steps"] for entry in entries]),
            "saved": _estimate_interval([entry["saved"] for entry in entries]),
            "paper_steps": entries[0]["paper_steps"],
        }
        for (spec, target), entries in cells.items()
    ]
    time_step = TIME_STEP[settings.driver]
    return {"settings": settings.model_dump(), "time_step": time_step, "runs": rows, "table": table}


def _describe_case(spec: RunSpec) -> CaseJson:
    return {"topology": spec.topology, "links": spec.links, "rate": spec.rate, "search": spec.search}


def _estimate_interval(values: list[Any]) -> IntervalJson | None:
    if None in values:
        return None
    estimate = Estimate.from_samples(values)
    return {"mean": estimate.mean, "margin": estimate.margin}


def write_results(runs: list[Run], summary: ResultsJson, out: Path) -> None:
    (out / "results.json").write_text(json.dumps(summary, indent=2) + "\n")
    with (out / "curves.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["topology", "links", "rate", "step", "mean", "q05", "q95", "search", "seed"])
        for run in runs:
            spec, curve = run.spec, run.curve
            for row in zip(
                curve.steps, curve.accuracy.mean(axis=1).round(5), *curve.band.round(5), strict=True
            ):
                writer.writerow([spec.topology, spec.links, spec.rate, *row, spec.search, spec.seed])


def _get_paper_steps(spec: RunSpec, target: float, settings: StudySettings) -> int | None:
    comparable = (settings.nodes, settings.driver, spec.rate, settings.dirichlet) == (
        100,
        "lockstep",
        0.01,
        None,
    )
    row = _PAPER_STEPS.get((spec.topology, target)) if comparable else None
    return row[_PAPER_LINKS.index(spec.links)] if row and spec.links in _PAPER_LINKS else None
