"""Plots of the theory (lines) against the simulation (points)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from glnode.studies.floating.capacity import LoadCurve
from glnode.studies.floating.comparison import Comparison, compute_reachable_fraction
from glnode.studies.floating.performance import Performance

_SOURCES = {
    "theory": ("C0-", "delay equation"),
    "random_start": ("C0--", "the same, from a random start"),
    "mixed": ("C2s", "simulation without space"),
    "simulation": ("C1o", "simulation"),
}


def plot_load_curves(curves: Sequence[LoadCurve], path: Path) -> None:
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    panels = [
        ("stored_observations", 0, "Stored information", "live observations per node", "log"),
        ("capacity_s", 0, "Learning capacity, relative to load", "seconds of one model's load", "linear"),
        ("staleness_s", 0, "Staleness F", "age of the newest observation (s)", "log"),
        ("staleness_s", 1, "Staleness, relative to load", "F x load (observations behind)", "log"),
    ]
    for axis, (name, power, title, unit, scale) in zip(figure.subplots(2, 2).flat, panels, strict=True):
        for index, curve in enumerate(curves):
            for results, style in ((curve.theory, "-"), (curve.simulation, "o")):
                loads, values = _get_series(results, name)
                axis.plot(loads, values * loads**power, style, color=f"C{index}", markersize=5)
            if curve.unstable_load:
                axis.axvline(curve.unstable_load, color=f"C{index}", linestyle=":")
        axis.set(title=title, ylabel=unit, xscale="log", yscale=scale)
        axis.set_xlabel("load: observations a second in the zone, per model")
        axis.grid(alpha=0.3)
    handles = [
        Line2D([], [], color=f"C{i}", lw=6, label=f"M = {curve.models}") for i, curve in enumerate(curves)
    ]
    handles += [
        Line2D([], [], color="k", label="theory"),
        Line2D([], [], color="k", marker="o", linestyle="", label="simulation"),
        Line2D([], [], color="k", linestyle=":", label="queue becomes unstable"),
    ]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False)
    figure.savefig(path, dpi=90)


def _get_series(results: dict[float, Performance], name: str) -> tuple[np.ndarray, np.ndarray]:
    values = [result.get_metrics()[name] or np.nan for result in results.values()]
    return np.array(list(results)), np.array(values)


def plot_spread(comparisons: Sequence[Comparison], path: Path) -> None:
    figure = Figure(figsize=(max(7, 5.5 * len(comparisons)), 4.4), layout="constrained")
    axes = figure.subplots(1, len(comparisons), sharey=True, squeeze=False)[0]
    for axis, comparison in zip(axes, comparisons, strict=True):
        scenario = comparison.scenario
        ages_s = np.linspace(0, scenario.lifetime_s, 200)
        axis.fill_between(
            ages_s, compute_reachable_fraction(scenario, ages_s), color="0.9", label="zone within a walk"
        )
        for source, (style, label) in _SOURCES.items():
            if source in comparison.by_age:
                axis.plot(*comparison.by_age[source], style, label=label, markersize=4)
        axis.set(title=f"{scenario.nodes} nodes, load {scenario.load:g}", xlabel="age of an observation (s)")
    axes[0].set_ylabel("o: share of models that hold it")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)
