"""`glnode study`: the experiments on teleportation links."""

import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from glnode.cli.flag_group import add_flag_group
from glnode.cli.options import AsJson, Overrides, Profile, Seed, print_json
from glnode.cli.reading import reading_flags
from glnode.common.errors import InputError

if TYPE_CHECKING:
    from glnode.studies.teleportation.results import IntervalJson, ResultsJson
    from glnode.studies.teleportation.spread import OverlayJson

app = typer.Typer(name="study", help="Experiments on teleportation links.", no_args_is_help=True)

_STUDY_FLAGS = {
    "topologies": ("NAMES", "Default: cycle,ring-of-cliques,sphere."),
    "links": ("COUNTS", "Teleportation links to add. Default: 0,3,6,9."),
    "rates": ("RATES", "The first runs every case, the others only the first case. Default: 0.01,0.1."),
    "targets": ("SHARES", "Mean accuracies to time. A run ends at the highest. Default: 0.8,0.9."),
    "nodes": ("N", "Each gets two shards of the digits. Default: 100."),
    "max_steps": ("N", "A run ends here at the latest. Default: 5000."),
    "test_images": ("N", "Images that each node is tested on; 10000 is all. Default: 500."),
    "search": (
        "anneal|genetic|both",
        "How links are chosen; genetic is the paper's algorithm. Default: anneal.",
    ),
    "seeds": ("N", "Repeat each run with N seeds from --seed on, and give 95% intervals. Default: 1."),
    "dirichlet": ("ALPHA", "Partition each digit among the nodes by Dirichlet(ALPHA), in place of shards."),
    "driver": (
        "lockstep|gossip|nodes",
        "The paper's synchronous steps, simulated gossip, or real nodes on loopback. Default: lockstep.",
    ),
    "batches_per_update": ("N", "With --driver gossip or nodes, batches between two exchanges. Default: 10."),
}


@app.command("teleportation")
@add_flag_group("flags", _STUDY_FLAGS)
def run_mnist_study(
    mnist: Annotated[Path, typer.Option(help="Directory of MNIST's four IDX files, gzipped or not.")],
    out: Annotated[Path, typer.Option(help="Output directory. Runs cached in it are not repeated.")],
    base_port: Annotated[
        int, typer.Option(min=1, max=65_535, help="With --driver nodes: the first API port.")
    ] = 8100,
    seed: Seed = 0,
    overrides: Overrides = None,
    as_json: AsJson = False,
    *,
    flags: dict[str, str],
) -> None:
    """Train a digit classifier on 100 nodes, with and without shortcuts.

    The defaults are the paper's 13 runs, which take tens of minutes. Stop at any time: the same command
    goes on from the last finished run.
    """
    from glnode.cli.display import show_progress
    from glnode.common.settings import build_settings, parse_overrides
    from glnode.studies.teleportation.mnist import read_mnist
    from glnode.studies.teleportation.plots import draw_study
    from glnode.studies.teleportation.results import summarize_runs, write_results
    from glnode.studies.teleportation.study import (
        RunSpec,
        StudySettings,
        list_run_specs,
        partition_training_set,
        run_study,
        train_in_simulation,
    )
    from glnode.testbed.mnist import train_on_nodes

    settings = build_settings(StudySettings, flags, {"seed": seed, "gossip": parse_overrides(overrides)})
    digits, specs = read_mnist(mnist), list_run_specs(settings)
    uses_nodes, started = settings.driver == "nodes", set()
    # A progress bar has a thread, and a process with threads cannot safely fork nodes.
    with nullcontext(lambda *_: None) if uses_nodes else show_progress() as on_stage:

        def on_progress(spec: RunSpec, step: int, accuracy: float) -> None:
            index, stage = specs.index(spec), f"step {step}, accuracy {accuracy:.3f}"
            if spec not in started:
                started.add(spec)
                print(f"Run {index + 1} of {len(specs)}: {spec}", file=sys.stderr)
            if uses_nodes:
                print(f"  {stage}", file=sys.stderr)
            on_stage(stage, (index + step / settings.max_steps) / len(specs))

        train_run = partial(train_on_nodes, base_port=base_port) if uses_nodes else train_in_simulation
        runs = run_study(digits, settings, out / "runs", on_progress, train_run)
    summary = summarize_runs(runs, settings)
    write_results(runs, summary, out)
    node_labels = [digits.train.labels[rows] for rows in partition_training_set(digits, settings, seed)]
    draw_study(runs, settings, node_labels, out)
    if as_json:
        print_json(summary)
    else:
        _print_steps(summary)
        print(f"Wrote results.json, curves.csv, accuracy.png, rates.png and bias/ in {out}")


@app.command("spread")
@reading_flags
def run_spread_study(
    nodes: Annotated[
        int | None, typer.Option(min=2, max=2000, help="200, or as the data or topology has.")
    ] = None,
    data: Annotated[Path | None, typer.Option(help="A file of series. By default, synthetic ones.")] = None,
    topology: Annotated[
        Path | None, typer.Option(help="Where the nodes are. By default, random sites.")
    ] = None,
    updates: Annotated[int, typer.Option(min=1, help="Updates for each node.")] = 40,
    profile: Profile = "default",
    seed: Seed = 0,
    overrides: Overrides = None,
    as_json: AsJson = False,
    *,
    reading: dict[str, str],
) -> None:
    """Time how an update spreads in a forecasting fleet, with and without long links, at equal bytes."""
    from glnode.cli.display import show_progress
    from glnode.common.settings import parse_overrides
    from glnode.sim.settings import simulation_settings
    from glnode.sim.sites import Sites, load_sites
    from glnode.studies.teleportation.spread import compare_overlays
    from glnode.topology import default_topology
    from glnode.topology.files import read_topology
    from glnode.workloads.synthetic import LABEL, generate_synthetic_panel

    flags = {"profile": profile, "data": reading, "protocol": {"max_updates": updates}}
    settings = simulation_settings(flags, parse_overrides(overrides))
    if data:
        sites = load_sites(data, topology, settings, seed, nodes)
    elif topology and nodes:
        raise InputError("Give --nodes or --topology, not both")
    else:
        graph = read_topology(topology) if topology else default_topology(nodes or 200, seed)
        sites = Sites.of(generate_synthetic_panel(graph, seed=seed), graph, LABEL)
    for note in sites.notes:
        print(f"note: {note}", file=sys.stderr)
    with show_progress() as on_stage:
        overlays = compare_overlays(sites, settings, seed, on_stage)
    if as_json:
        print_json({"nodes": len(sites.graph), "data": sites.source, "overlays": overlays})
    else:
        print(f"{len(sites.graph)} nodes. {sites.source}\n")
        _print_spread(overlays)


def _print_steps(summary: "ResultsJson") -> None:
    from glnode.cli.display import print_table

    def format_interval(interval: "IntervalJson | None", format_spec: str, placeholder: str) -> str:
        if interval is None:
            return placeholder
        return " ± ".join(
            format(x, format_spec) for x in (interval["mean"], interval["margin"]) if x is not None
        )

    settings = summary["settings"]
    rows = (
        [
            row["topology"],
            row["search"] if row["links"] else "-",
            *(f"{row[key]:g}" for key in ("links", "rate", "accuracy")),
            format_interval(row["steps"], ".0f", f"> {settings['max_steps']}"),
            format_interval(row["saved"], ".0%", "-"),
            _format_optional(row["paper_steps"], "d"),
        ]
        for row in sorted(summary["table"], key=lambda row: row["accuracy"])
    )
    print_table(["Topology", "Search", "Links", "Rate", "Target", "Steps", "Saved", "Paper"], rows, labels=2)
    print(f"\nIn one step, {summary['time_step']}.")
    if settings["seeds"] > 1:
        print(f"Means over {settings['seeds']} seeds, with 95% confidence intervals.")


def _print_spread(overlays: dict[str, "OverlayJson"]) -> None:
    from glnode.cli.display import print_table

    def format_cells(overlay: "OverlayJson") -> dict[str, str]:
        return {
            "Links": str(overlay["links"]),
            "Nodes in the largest island": str(overlay["largest_island"]),
            "Average distance": _format_optional(overlay["average_distance"], ".2f", "infinite"),
            "Bytes a node sends in a round": _format_optional(overlay["bytes_per_node_round"], ",.0f"),
            "Rounds to reach 90% (median)": _format_optional(
                overlay["median_rounds_to_reach"], ".1f", "not reached"
            ),
            "Updates that reached 90%": _format_optional(overlay["share_that_reached"], ".0%"),
            "Classical MMSE": _format_optional(overlay["classical"]["mmse"], ",.5g"),
            "Generalization MMSE": _format_optional(overlay["generalization"]["mmse"], ",.5g"),
        }

    columns = [format_cells(overlay) for overlay in overlays.values()]
    rows = ([label, *(column[label] for column in columns)] for label in columns[0])
    print_table(["Neighbours", *(name.replace("_", " ") for name in overlays)], rows)


def _format_optional(value: float | None, format_spec: str, placeholder: str = "-") -> str:
    return placeholder if value is None else format(value, format_spec)
