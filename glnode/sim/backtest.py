"""A backtest: train each method on the first rows, forecast the rest, and write the results."""

import gc
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from glnode.common.files import replace_text, write_atomically
from glnode.learning.distribution import Distribution
from glnode.profiles import Settings
from glnode.series.observations import quote_text
from glnode.series.panel import Panel
from glnode.sim.curves import compute_learning_curves
from glnode.sim.evaluation import Scores, make_baseline_predictors, make_model_predictors, score_predictors
from glnode.sim.fleet import check_node_names
from glnode.sim.forecast_file import ForecastFile
from glnode.sim.methods import METHODS, TRAINERS, parse_method_names
from glnode.sim.metrics import ACCURACY, compute_spread
from glnode.sim.output import prepare_output
from glnode.sim.results import Backtest
from glnode.sim.settings import SimSettings
from glnode.sim.sites import Sites
from glnode.sim.training import Training

# Takes the name of a stage, and the share of it that is done.
OnStage = Callable[[str, float], object]


def simulate(
    sites: Sites,
    settings: SimSettings,
    methods: str | Iterable[str] = METHODS,
    seed: int = 0,
    out: Path | None = None,
    on_stage: OnStage = lambda stage, share: None,
) -> Backtest:
    """Train `methods` in virtual time and score them. With `out`, write the three files there."""
    methods = parse_method_names(methods)
    sites.check_length()
    check_node_names(sites.graph, settings)
    if out:
        prepare_output(out)
    if settings.sim.late_history_s:
        sites = sites.truncate_history(settings.sim.late_nodes, settings.sim.late_history_s)
    trainings: dict[str, Training | None] = dict.fromkeys(methods)
    for method in filter(TRAINERS.__contains__, methods):
        trainings[method] = TRAINERS[method](sites, settings, seed, partial(on_stage, f"training {method}"))
        gc.collect()  # a fleet refers to itself, and holds every learner's examples
    return evaluate_trainings(sites, settings, trainings, out, on_stage, seed)


def evaluate_trainings(
    sites: Sites,
    settings: Settings,
    trainings: Mapping[str, Training | None],
    out: Path | None = None,
    on_stage: OnStage = lambda stage, share: None,
    seed: int | None = None,
) -> Backtest:
    """Score weights, whether simulated or real nodes trained them. The two naive methods map to None."""
    result = Backtest(sites, settings, seed, notes=list(sites.notes))
    curves = compute_learning_curves(sites, settings.learning, {m: t for m, t in trainings.items() if t})
    with _open_forecast_file(out, sites) as file:

        def record_forecasts(method: str, panel: Panel, forecasts: Distribution) -> None:
            result.record_examples(method, panel, forecasts)
            if file:
                file.write(method, panel, forecasts)

        for method, training in trainings.items():
            started = time.process_time()
            if training is None:
                predictors = make_baseline_predictors(sites, settings.learning, method)
            else:
                predictors = make_model_predictors(sites, settings.learning, training.weights)
            scores = score_predictors(
                sites, predictors, partial(record_forecasts, method), partial(on_stage, f"testing {method}")
            )
            result.metrics[method] = _build_metrics(sites, settings, training or Training({}), scores) | {
                "test_cpu_seconds": time.process_time() - started,
                "curve": curves.get(method, []),
            }
            result.notes += [
                note for note in _iter_notes(method, training, scores) if note not in result.notes
            ]
        if out:
            from glnode.sim.report.backtest import render_report

            on_stage("drawing the report", 0)
            replace_text(out / "report.html", render_report(result))
            replace_text(out / "metrics.json", json.dumps(result.metrics, indent=2, allow_nan=False) + "\n")
    return result


def _build_metrics(sites: Sites, settings: Settings, training: Training, scores: Scores) -> dict[str, Any]:
    def summarize_errors(nodes: Iterable[str]) -> dict[str, Any]:
        return {
            "classical": compute_spread(scores.classical[node] for node in nodes),
            "generalization": compute_spread(scores.generalization[node] for node in nodes),
        }

    nodes = list(sites.panels)
    return {
        **summarize_errors(nodes),
        "messages_sent": training.messages_sent,
        "messages_discarded": training.messages_discarded,
        "bytes_sent": training.bytes_sent,
        "cpu_seconds": training.cpu_seconds,
        "messages_per_node": training.messages_sent / len(nodes),
        "bytes_per_node": training.bytes_sent / len(nodes),
        "accuracy": {name: scores.accuracy[name] for name in ACCURACY},
        **training.details,
        "groups": {
            name: {"count": len(group), **summarize_errors(group)}
            for name, group in _group_nodes(nodes, settings, training).items()
        },
        "nodes": {
            node: {
                "classical_mse": scores.classical[node],
                "generalization_mse": scores.generalization[node],
                **training.nodes.get(node, {}),
            }
            for node in nodes
        },
    }


def _group_nodes(nodes: list[str], settings: Settings, training: Training) -> dict[str, list[str]]:
    """Return both sides of each split of the fleet whose first side is not empty."""
    splits = {
        ("failed", "non_failed"): {n for n, details in training.nodes.items() if details.get("failures")}
    }
    if isinstance(settings, SimSettings):
        splits["hostile", "honest"] = set(settings.hostile.nodes)
        splits["late", "founding"] = set(settings.sim.late_nodes)
    return {
        name: [node for node in nodes if (node in members) == inside]
        for names, members in splits.items()
        for name, inside in zip(names, (True, False), strict=True)
        if members
    }


def _iter_notes(method: str, training: Training | None, scores: Scores) -> Iterator[str]:
    if untrained := [
        node for node, weights in (training.weights if training else {}).items() if weights is None
    ]:
        yield f"{method}: {_format_names(untrained)} did not train (no varying data, or no messages)."
    if scores.unforecast:
        names = _format_names(scores.unforecast)
        yield f"{names}: no value before the test rows, so the first forecasts are empty."


def _format_names(names: list[str]) -> str:
    return ", ".join(map(quote_text, sorted(names)[:3])) + (
        f" and {len(names) - 3} more" if len(names) > 3 else ""
    )


@contextmanager
def _open_forecast_file(out: Path | None, sites: Sites) -> Iterator[ForecastFile | None]:
    if out is None:
        yield None
        return
    prepare_output(out)
    with write_atomically(out / "forecasts.csv") as staging, staging.open("wb") as file:
        yield ForecastFile(file, sites.origins)
