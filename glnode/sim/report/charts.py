"""A backtest's charts. Each function draws on a figure."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from glnode.sim.methods import METHODS
from glnode.sim.report.page import PALETTE, TEXT_COLOUR, format_axis, format_time_axis, truncate_title
from glnode.sim.results import Backtest, get_by_path
from glnode.topology.drawing import draw_topology

COLOURS = dict(zip(METHODS, PALETTE, strict=False))
MAX_DOTS = 60


def get_colour(method: str) -> str:
    return COLOURS.get(method, PALETTE[-1])


def draw_error_boxes(figure: Figure, result: Backtest) -> None:
    titles = {"classical_mse": "On the node's own series", "generalization_mse": "On its neighbours' series"}
    all_values = []
    axes = figure.subplots(1, 2, sharex=True, sharey=True)
    for axis, (key, title) in zip(axes, titles.items(), strict=True):
        for index, (method, entry) in enumerate(result.metrics.items()):
            errors = [node[key] for node in entry["nodes"].values() if node[key] is not None]
            all_values += errors
            if not errors:
                continue
            line = {"color": get_colour(method)}
            axis.boxplot(
                errors,
                positions=[index],
                widths=0.6,
                orientation="horizontal",
                whis=(0, 100),
                patch_artist=True,
                showmeans=True,
                boxprops={"facecolor": (get_colour(method), 0.2), "edgecolor": get_colour(method)},
                medianprops={**line, "linewidth": 2},
                whiskerprops=line,
                capprops=line,
                meanprops={
                    "marker": "D",
                    "markersize": 4,
                    "markerfacecolor": TEXT_COLOUR,
                    "markeredgecolor": TEXT_COLOUR,
                },
            )
            if len(errors) <= MAX_DOTS:
                axis.plot(errors, [index] * len(errors), ".", color=get_colour(method), alpha=0.6)
        axis.set(title=title, xlabel="Mean squared error, one step ahead")
        axis.grid(axis="y", visible=False)
    axes[0].set_yticks(range(len(result.metrics)), list(result.metrics))
    axes[0].set_ylim(len(result.metrics) - 0.4, -0.6)
    format_axis(axes[0].xaxis, all_values)


def draw_learning_curves(figure: Figure, result: Backtest) -> None:
    curves = {method: entry["curve"] for method, entry in result.metrics.items() if entry["curve"]}
    titles = {"local_mse": "Error on own series", "fleet_mse": "Error on all watched series"}
    for benchmark in list(next(iter(curves.values()))[0]["distance_to"])[:1]:
        titles[f"distance_to.{benchmark}"] = f"Distance to the final {benchmark} model"
    axes = figure.subplots(1, len(titles))
    for axis, (path, title) in zip(axes, titles.items(), strict=True):
        all_values = []
        for method, curve in curves.items():
            # A benchmark's final distance from itself is 0, which a logarithmic axis cannot show.
            points = [point for point in curve if get_by_path(point, path)]
            values = [get_by_path(point, path) for point in points]
            minutes = [point["time_s"] / 60 for point in points]
            axis.plot(
                minutes, values, ".-", color=get_colour(method), label=method, linewidth=1.6, markersize=4
            )
            all_values += values
        axis.set(title=title, xlabel="Virtual minutes")
        format_axis(axis.yaxis, all_values)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=len(curves))


def draw_forecasts(figure: Figure, result: Backtest, method: str) -> None:
    axes = figure.subplots(len(result.example_series), 1, sharex=True, squeeze=False)[:, 0]
    for axis, (name, panel) in zip(axes, result.example_series.items(), strict=True):
        mean, low, _, high = result.examples[name][method].get_columns().values()
        steps = result.sites.origins[-len(mean) :]
        times: Any = panel.times_s[steps].astype("datetime64[s]")
        if not np.isnan(low).all():
            axis.fill_between(times, low, high, color=get_colour(method), alpha=0.2, lw=0, label="10% to 90%")
        axis.plot(times, panel.values[0, steps], color=TEXT_COLOUR, linewidth=0.9, label="actual")
        axis.plot(times, mean, color=get_colour(method), linewidth=1.3, label=method)
        axis.set_title(truncate_title(name))
        axis.margins(x=0)
        format_axis(axis.yaxis, [])
    format_time_axis(axes[-1].xaxis)
    axes[-1].set_xlabel("UTC")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)


def draw_node_errors(figure: Figure, result: Backtest, method: str) -> None:
    nodes = result.metrics[method]["nodes"]
    errors = {
        name: node["classical_mse"] ** 0.5
        for name, node in nodes.items()
        if node["classical_mse"] is not None
    }
    draw_topology(result.sites.graph, figure.subplots(), errors or None, f"Root mean squared error, {method}")
