"""`glnode floating`: the availability, capacity and staleness of a model in a zone."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from glnode.cli.flag_group import add_flag_group
from glnode.cli.options import AsJson, Overrides, Profile, Seed, print_json
from glnode.cli.reading import reading_flags

if TYPE_CHECKING:
    from glnode.studies.floating.scenario import Scenario
    from glnode.studies.floating.summary import Blocks

app = typer.Typer(
    name="floating", help="Floating Gossip: moving nodes keep a model within a zone.", no_args_is_help=True
)

FLAGS = {
    "nodes": ("N", "Nodes on the whole square. [default: 200]"),
    "radius_m": ("METRES", "Radius of the zone. [default: 100]", "--radius"),
    "side_m": ("METRES", "Side of the square; the zone's diameter if not given.", "--side"),
    "speed_m_s": ("M/S", "Speed of the nodes. [default: 0.5]", "--speed"),
    "turn_s": ("TIME", "Mean time between changes of direction. [default: 300]", "--turn-time"),
    "range_m": ("METRES", "Radio range. [default: 5]", "--range"),
    "bit_rate": ("BITS/S", "Bit rate, each way. [default: 10e6]"),
    "setup_s": ("TIME", "Time to connect before an exchange. [default: 0]", "--setup-time"),
    "models": ("M", "Models that every node carries. [default: 1]"),
    "model_bits": ("L", "Size of a model. [default: 10000]"),
    "observation_bits": ("K", "Bits of a model that one observation fills. [default: 1]"),
    "load": ("RATE", "Observations a second in the whole zone, per model. [default: 0.05]"),
    "lifetime_s": ("TIME", "Lifetime of an observation. [default: 300]", "--lifetime"),
    "train_s": ("TIME", "Time to train on an observation. [default: 5]", "--train-time"),
    "merge_s": ("TIME", "Time to merge a model. [default: 2.5]", "--merge-time"),
    "duration_s": ("TIME", "Time to measure, such as 90m. [default: 3600]", "--duration"),
    "warm_up_s": ("TIME", "Time before that, from an empty zone. [default: 900]", "--warm-up"),
}
scenario_flags = add_flag_group("flags", FLAGS)
PlotDirectory = Annotated[Path | None, typer.Option("--out", metavar="DIR", help="Write the plot here.")]


def _build_layers(flags: dict[str, str], overrides: list[str] | None) -> list[dict[str, Any]]:
    from glnode.common.settings import parse_overrides

    return [{"floating": flags}, parse_overrides(overrides)]


def _build_scenario(flags: dict[str, str], overrides: list[str] | None) -> "Scenario":
    from glnode.studies.floating.scenario import build_scenario

    return build_scenario(*_build_layers(flags, overrides))


def _print_blocks(blocks: "Blocks") -> None:
    from glnode.cli.display import print_table

    for index, block in enumerate(blocks):
        print(end="\n" if index else "")
        if isinstance(block, str):
            print(block)
        else:
            print_table(*block)


def _prepare_output(out: Path | None) -> None:
    if out:
        out.mkdir(parents=True, exist_ok=True)


@app.command("solve")
@scenario_flags
def solve_equations(overrides: Overrides = None, as_json: AsJson = False, *, flags: dict[str, str]) -> None:
    """Solve the mean-field equations and the compute queue."""
    scenario = _build_scenario(flags, overrides)
    from glnode.studies.floating import summary, theory

    result, limit = theory.solve_scenario(scenario), theory.find_unstable_load(scenario)
    if as_json:
        stability = {"stable": theory.is_stable(scenario), "unstable_load": limit}
        print_json(stability | result.to_json() | {"scenario": scenario.model_dump()})
    else:
        _print_blocks(summary.describe_theory(scenario, result))


@app.command("simulate")
@scenario_flags
def simulate_scenario(
    seed: Seed = 0, overrides: Overrides = None, as_json: AsJson = False, *, flags: dict[str, str]
) -> None:
    """Simulate moving nodes, and track which observations each model holds."""
    scenario = _build_scenario(flags, overrides)
    from glnode.studies.floating import simulation, summary, theory

    result = simulation.simulate(scenario, seed)
    if as_json:
        run = {"seed": seed, "scenario": scenario.model_dump()}
        print_json({"stable": theory.is_stable(scenario)} | result.to_json() | run)
    else:
        _print_blocks(summary.describe_simulation(scenario, result))


@app.command("capacity")
@scenario_flags
def find_capacity(
    max_models: Annotated[int, typer.Option(min=1, max=1000, help="The largest M to try.")] = 32,
    out: PlotDirectory = None,
    seed: Seed = 0,
    overrides: Overrides = None,
    as_json: AsJson = False,
    *,
    flags: dict[str, str],
) -> None:
    """Find the best M and L (up to --model-bits), and capacity and staleness against load."""
    scenario = _build_scenario(flags, overrides)
    _prepare_output(out)
    from glnode.cli.display import show_progress
    from glnode.studies.floating import summary
    from glnode.studies.floating.capacity import evaluate_capacity

    with show_progress() as progress:
        assessment = evaluate_capacity(scenario, max_models, seed, progress)
    if out:
        from glnode.studies.floating.plots import plot_load_curves

        plot_load_curves(assessment.curves, out / "capacity.png")
    if as_json:
        print_json(assessment.to_json() | {"seed": seed, "scenario": scenario.model_dump()})
    else:
        _print_blocks(summary.describe_capacity(scenario, assessment))
        print(f"\nWrote {out / 'capacity.png'}" if out else "\nPass --out DIR for the plots.")


@app.command("compare")
@scenario_flags
def compare_theory(
    runs: Annotated[int, typer.Option(min=1, max=1000, help="Simulations to average in each row.")] = 5,
    out: PlotDirectory = None,
    seed: Seed = 0,
    overrides: Overrides = None,
    as_json: AsJson = False,
    *,
    flags: dict[str, str],
) -> None:
    """Theory against simulation. --nodes and --load take lists; 100,200,400 and 0.05,1,10 if not given."""
    grid = [
        _build_scenario(flags | {"nodes": nodes, "load": load}, overrides)
        for nodes in flags.get("nodes", "100,200,400").split(",")
        for load in flags.get("load", "0.05,1,10").split(",")
    ]
    _prepare_output(out)
    from glnode.cli.display import show_progress
    from glnode.studies.floating import comparison, summary

    rows: list[comparison.Comparison] = []
    with show_progress() as progress:
        for scenario in dict.fromkeys(grid):
            progress(f"{scenario.nodes} nodes, load {scenario.load:g}", len(rows) / len(grid))
            rows.append(comparison.compare_scenario(scenario, range(seed, seed + runs)))
    if out:
        from glnode.studies.floating.plots import plot_spread

        plot_spread([row for row in rows if row.scenario.load == grid[0].load], out / "spread.png")
    if as_json:
        print_json([row.metrics | {"scenario": row.scenario.model_dump()} for row in rows])
    else:
        _print_blocks(summary.describe_comparisons(rows))
        print(f"\nWrote {out / 'spread.png'}" if out else "\nPass --out DIR for a plot of o.")


@app.command("learn")
@scenario_flags
@reading_flags
def run_learning(
    data: Annotated[Path | None, typer.Option(help="Series to observe. The demo data if not given.")] = None,
    sample_steps: Annotated[int, typer.Option(min=8, help="Steps of a series in one observation.")] = 168,
    newcomer_steps: Annotated[int, typer.Option(min=6, help="Steps of history that a newcomer has.")] = 24,
    newcomers: Annotated[int, typer.Option(min=1, help="Number of newcomers to score.")] = 20,
    profile: Profile = "default",
    seed: Seed = 0,
    overrides: Overrides = None,
    as_json: AsJson = False,
    *,
    flags: dict[str, str],
    reading: dict[str, str],
) -> None:
    """Run the real protocol and forecaster on moving nodes; score newcomers after every founder has left."""
    from glnode.cli.display import show_progress
    from glnode.series.files import read_panel
    from glnode.studies.floating import summary
    from glnode.studies.floating.learning import Experiment, build_floating_settings
    from glnode.workloads import demo

    settings = build_floating_settings(
        {"profile": profile, "data": reading}, *_build_layers(flags, overrides)
    )
    if data:
        dataset = read_panel(data, settings.data)
        panel, notes = dataset.panel, dataset.notes
    else:
        panel, notes = demo.load_demo_panel(), (demo.get_attribution(),)
    for note in notes:
        typer.echo(note, err=True)
    with show_progress() as progress:
        result = Experiment(settings, panel, sample_steps, newcomer_steps, newcomers, seed).run(progress)
    if as_json:
        print_json(result.to_json() | {"seed": seed, "scenario": settings.floating.model_dump()})
    else:
        _print_blocks(summary.describe_learning(result))
