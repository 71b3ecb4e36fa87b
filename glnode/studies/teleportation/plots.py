"""The MNIST study's plots, which are the paper's figures 1 to 4."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from glnode.learning.classifier import DIGITS
from glnode.studies.teleportation.study import Run, StudySettings
from glnode.topology.drawing import TELEPORT_COLOUR

DPI = 110


def draw_study(runs: list[Run], settings: StudySettings, node_labels: list[NDArray], out: Path) -> None:
    """Draw the runs of the first seed and search. `node_labels` has the labels that each node trains on."""
    runs = [
        run for run in runs if (run.spec.seed, run.spec.search) == (runs[0].spec.seed, runs[0].spec.search)
    ]
    figure = Figure(figsize=(4.5 * len(settings.topologies) + 1, 4.2), layout="constrained")
    axes = figure.subplots(1, len(settings.topologies), sharey=True, squeeze=False)[0]
    for topology, axis in zip(settings.topologies, axes, strict=True):
        topology_runs = [
            run for run in runs if (run.spec.topology, run.spec.rate) == (topology, settings.rates[0])
        ]
        _draw_curves(axis, {f"+{run.spec.links} links": run for run in topology_runs}, settings.targets)
        axis.set_title(f"{topology}, rate {settings.rates[0]:g}")
    figure.savefig(out / "accuracy.png", dpi=DPI)

    first = runs[0].spec
    figure = Figure(figsize=(6.5, 4.2), layout="constrained")
    axis = figure.add_subplot(title=f"{first.topology}, +{first.links} links")
    rates = {f"rate {run.spec.rate:g}": run for run in runs if run.spec._replace(rate=first.rate) == first}
    _draw_curves(axis, rates, settings.targets)
    figure.savefig(out / "rates.png", dpi=DPI)

    (out / "bias").mkdir(exist_ok=True)
    for run in runs:
        _draw_bias(run, node_labels).savefig(out / "bias" / f"{run.spec.name}.png", dpi=DPI)


def _draw_curves(axis: Axes, runs: dict[str, Run], targets: tuple[float, ...]) -> None:
    for label, run in runs.items():
        (line,) = axis.plot(run.curve.steps, run.curve.accuracy.mean(axis=1), label=label)
        axis.fill_between(run.curve.steps, *run.curve.band, color=line.get_color(), alpha=0.13, linewidth=0)
    for target in targets:
        axis.axhline(target, color="grey", linewidth=0.7, linestyle=":")
    axis.set(xlabel="Time step", ylabel="Test accuracy", xlim=(0, None), ylim=(0, 1))
    axis.label_outer()
    axis.legend(title="mean, and 90% of nodes", loc="lower right", frameon=False)


def _draw_bias(run: Run, node_labels: list[NDArray]) -> Figure:
    figure = Figure(figsize=(14, 9))
    figure.subplots_adjust(0.05, 0.06, 0.92, 0.91, wspace=0.17, hspace=0.1)
    axes = figure.subplots(2, DIGITS // 2, sharex=True, sharey=True)
    bias, nodes = run.curve.bias, np.arange(len(node_labels))
    for digit, axis in enumerate(axes.flat):
        mesh = axis.pcolormesh(run.curve.steps, nodes, bias[:, :, digit].T, cmap="Greys", vmin=0, vmax=1)
        holders = nodes[[digit in labels for labels in node_labels]]
        axis.plot(np.zeros(len(holders)), holders, ">", color=TELEPORT_COLOUR, markersize=4, clip_on=False)
        axis.set(title=f"Digit {digit}", xlabel="Time step", ylabel="Node", xlim=(0, run.curve.steps[-1]))
        axis.label_outer()
    figure.colorbar(mesh, figure.add_axes((0.935, 0.2, 0.012, 0.6)), label="Share of the node's mistakes")
    figure.suptitle(f"False positives for each digit: {run.spec}. Arrows mark the nodes that train on it.")
    return figure
