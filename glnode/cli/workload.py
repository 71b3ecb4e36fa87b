"""`glnode workload`: turn raw traces into a data file with one series per node."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from glnode.cli.options import AsJson, Seed, print_json
from glnode.common.errors import InputError

if TYPE_CHECKING:
    from glnode.series.panel import Panel
    from glnode.workloads.grid import Grid

app = typer.Typer(
    name="workload", help="Build data files from raw traces, or from a seed.", no_args_is_help=True
)

Output = Annotated[
    Path, typer.Option("--output", "-o", help="The data file to write: .csv, .tsv, .csv.gz or .parquet.")
]
Topology = Annotated[Path | None, typer.Option(help="The towers. Porto's ten by default.")]
Step = Annotated[str, typer.Option(metavar="DURATION", help="The interval between rows.")]
Area = Annotated[
    str | None, typer.Option(metavar="SOUTH,WEST,NORTH,EAST", help="The area. Central Porto by default.")
]
Cells = Annotated[int, typer.Option(min=1, max=1000, help="Cells along each side of the grid over the area.")]


class _Summary(TypedDict):
    """The output of `--json`, to which a trace adds its `TaxiCounts` or `AzureCounts`."""

    output: str
    about: str
    series: int
    steps: int
    step_seconds: int
    start: str


@app.command("porto-taxi")
def write_taxi_workload(
    trips: Annotated[
        Path, typer.Argument(metavar="TRIPS", help="The taxi data's train.csv; may be gzipped.")
    ],
    output: Output,
    topology: Topology = None,
    step: Step = "15m",
    box: Area = None,
    cells: Cells = 20,
    as_json: AsJson = False,
) -> None:
    """Count each taxi's GPS samples as requests to the tower of their grid cell."""
    from glnode.workloads import taxi

    grid = _build_grid(topology, box, cells)
    with _track_progress([trips], output) as on_read:
        workload = taxi.build_taxi_workload(trips, grid, _parse_step_s(step), on_read)
    _write_workload(workload.panel, output, taxi.CREDIT, workload.counts, as_json)


@app.command("azure")
def write_azure_workload(
    days: Annotated[
        list[Path], typer.Argument(metavar="DAYS...", help="The daily invocation files, or their directory.")
    ],
    taxi: Annotated[Path, typer.Option(metavar="TRIPS", help="The Porto taxi data, which moves the owners.")],
    output: Output,
    topology: Topology = None,
    step: Step = "15m",
    box: Area = None,
    cells: Cells = 20,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Send each Azure Functions owner's invocations to the tower that its taxi is near."""
    from glnode.workloads import azure

    grid, files = _build_grid(topology, box, cells), azure.find_daily_files(days)
    with _track_progress([taxi, *files.values()], output) as on_read:
        workload = azure.build_azure_workload(files, taxi, grid, _parse_step_s(step), seed, on_read)
    for note in workload.notes:
        print(f"note: {note}", file=sys.stderr)
    _write_workload(workload.panel, output, azure.CREDIT, workload.counts, as_json)


@app.command("synthetic")
def write_synthetic_workload(
    output: Output,
    topology: Topology = None,
    nodes: Annotated[int | None, typer.Option(min=1, help="Use the default topology of this size.")] = None,
    steps: Annotated[int, typer.Option(min=2, help="The number of rows.")] = 2688,
    step: Step = "15m",
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Generate a city's daily movements from a seed, for a fleet of any size."""
    from glnode.topology import default_topology
    from glnode.topology.files import read_topology
    from glnode.workloads import synthetic

    if topology and nodes:
        raise InputError("Pass --topology or --nodes, not both.")
    graph = read_topology(topology) if topology else default_topology(nodes or 10, seed)
    _write_workload(
        synthetic.generate_synthetic_panel(graph, steps, _parse_step_s(step), seed),
        output,
        synthetic.LABEL,
        {},
        as_json,
    )


@app.command("demo")
def write_demo_workload(
    output: Output,
    nodes: Annotated[int, typer.Option(min=1, help="The number of series.")] = 10,
    weeks: Annotated[int, typer.Option(help="The number of weeks of hourly rows.")] = 13,
    until_now: Annotated[
        bool,
        typer.Option("--until-now", help="Move the rows by whole weeks, and end them at the present hour."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write the demo's data: hourly pedestrian counts in Auckland."""
    from glnode.workloads import demo

    panel = demo.load_demo_panel(nodes, weeks)
    if until_now:
        panel = demo.shift_to_end_at(panel, time.time())
    _write_workload(panel, output, demo.get_attribution(nodes), {}, as_json)


def _build_grid(topology: Path | None, box: str | None, cells: int) -> "Grid":
    from glnode.topology import porto
    from glnode.topology.files import read_topology
    from glnode.topology.geography import PORTO_BOX, parse_box
    from glnode.workloads.grid import Grid

    return Grid(
        read_topology(topology) if topology else porto(10), parse_box(box) if box else PORTO_BOX, cells
    )


def _parse_step_s(step: str) -> int:
    from glnode.common.settings import parse_duration

    try:
        seconds = parse_duration(step)
    except ValueError as error:
        raise InputError(f"--step: {error}") from None
    if not 1 <= seconds <= 604_800 or seconds % 1:
        raise InputError(f"--step {step}: must be an integer number of seconds, from 1s to 1w")
    return int(seconds)


@contextmanager
def _track_progress(inputs: Iterable[Path], output: Path) -> Iterator[Callable[[int], None]]:
    """Validate the paths before a long run, then display the share of the bytes read."""
    from glnode.cli.display import show_progress

    total = done = 0
    for path in inputs:
        total += path.stat().st_size
        if output.exists() and output.samefile(path):
            raise InputError(f"{output} is one of the inputs. Pass another name as --output.")
    output.parent.stat()
    with show_progress() as show:

        def on_read(size: int) -> None:
            nonlocal done
            done += size
            show("reading", done / max(total, 1))

        yield on_read


def _write_workload(
    panel: "Panel", output: Path, about: str, counts: Mapping[str, object], as_json: bool
) -> None:
    from glnode.series.files import write_panel
    from glnode.series.observations import format_times

    write_panel(panel, output)
    start = format_times([panel.start_s])[0]
    if as_json:
        summary: _Summary = {
            "output": str(output),
            "about": about,
            "series": len(panel.names),
            "steps": panel.steps,
            "step_seconds": panel.step_s,
            "start": start,
        }
        print_json({**summary, **counts})
        return
    print(about)
    if counts:
        print(", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items()))
    print(
        f"Wrote {output}: {len(panel.names):,} series, {panel.steps:,} steps of {panel.step_s} s from {start}"
    )
