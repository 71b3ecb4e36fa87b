"""A backtest's report.html."""

import json
from collections.abc import Iterator
from typing import Any

from glnode.common.settings import iter_fields
from glnode.profiles import resolve_settings
from glnode.sim.report import charts
from glnode.sim.report.page import render_chart, render_template
from glnode.sim.results import SUMMARY, Backtest, format_metric, get_by_path
from glnode.sim.settings import PAPER_TIME_SCALE, SimSettings

# The metric's path, the reference method, and the caption.
_COMPARISONS = (
    ("classical.mmse", "naive", "the error of repeating the last value"),
    ("classical.mmse", "central", "the error of training on a central server"),
    ("generalization.mmse", "single", "the error of learning alone, on the neighbours' series"),
)


def render_report(result: Backtest) -> str:
    metrics = result.metrics
    method = "gossip" if "gossip" in metrics else next(iter(metrics))
    has_curves = any(entry["curve"] for entry in metrics.values())
    return render_template(
        "backtest.html",
        result=result,
        method=method,
        get_colour=charts.get_colour,
        headlines=list(_iter_headlines(metrics, method)),
        headings=[heading for heading, _ in SUMMARY],
        boxes=render_chart(charts.draw_error_boxes, result, height=1.2 + 0.4 * len(metrics)),
        curves=render_chart(charts.draw_learning_curves, result, height=3.3) if has_curves else None,
        forecasts=render_chart(
            charts.draw_forecasts, result, method, height=0.8 + 1.5 * len(result.example_series)
        ),
        topology=render_chart(charts.draw_node_errors, result, method, height=5),
        changes=list(_iter_changed_settings(result)),
    )


def _iter_headlines(metrics: dict[str, Any], method: str) -> Iterator[tuple[str, str]]:
    for path, reference, caption in _COMPARISONS:
        value, reference_value = get_by_path(metrics[method], path), get_by_path(metrics.get(reference), path)
        if reference != method and value is not None and reference_value:
            yield f"{value / reference_value:.2f}\N{MULTIPLICATION SIGN}", caption
    if sent := metrics[method]["bytes_per_node"]:
        yield format_metric(sent, "bytes"), "sent by a node in the whole run"


def _iter_changed_settings(result: Backtest) -> Iterator[tuple[str, str]]:
    """Yield the settings that differ from the profile's."""
    settings = result.settings
    scale = PAPER_TIME_SCALE if isinstance(settings, SimSettings) else {}
    defaults = resolve_settings(type(settings), scale, {"profile": settings.profile}).model_dump(mode="json")
    actual = settings.model_dump(mode="json")
    # A testbed's settings may hold keys and tokens, so only the fields of SimSettings are listed.
    for path, _ in iter_fields(SimSettings):
        if get_by_path(actual, path) != get_by_path(defaults, path):
            yield path, json.dumps(get_by_path(actual, path), ensure_ascii=False)
