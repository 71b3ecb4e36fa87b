"""`glnode topology`: build, generate, add shortcuts to and inspect graphs."""

import sys
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypedDict

import typer

from glnode.cli.options import AsJson, Seed, print_json

app = typer.Typer(
    name="topology", help="Make and inspect the graphs that fleets run on.", no_args_is_help=True
)


class Kind(StrEnum):
    CYCLE = "cycle"
    RING_OF_CLIQUES = "ring-of-cliques"
    SPHERE = "sphere"


class Search(StrEnum):
    ANNEAL = "anneal"
    GENETIC = "genetic"


class GenerateJson(TypedDict):
    nodes: int
    links: int
    output: str


class BuildJson(GenerateJson):
    towers_in_box: int
    fewest_possible_links: int
    mean_link_km: float
    longest_link_km: float


class TeleportJson(TypedDict):
    added: list[list[str]]
    average_distance_before: float | None
    average_distance: float | None
    output: str


File = Annotated[Path, typer.Argument(metavar="FILE", help="A topology: networkx node-link JSON.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The topology file to write.")]
Nodes = Annotated[int, typer.Option(min=1, help="Number of nodes.")]
SearchOption = Annotated[Search, typer.Option(help="How links are chosen; genetic is the paper's algorithm.")]


@app.command("build")
def build_from_towers(
    towers: Annotated[Path, typer.Option(help="An OpenCelliD export, or any table with lat and lon.")],
    output: Output,
    nodes: Nodes = 10,
    connectivity: Annotated[int, typer.Option(min=1, help="Links that must fail to split the graph.")] = 3,
    box: Annotated[
        str | None, typer.Option(metavar="SOUTH,WEST,NORTH,EAST", help="The area. Central Porto by default.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="For a file that is not Unicode: cp1252, say.")] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Sample cell towers inside a box and join them with short links."""
    from glnode.common.settings import build_settings
    from glnode.series.settings import ReadSettings
    from glnode.topology.defaults import check_size
    from glnode.topology.files import write_topology
    from glnode.topology.geography import PORTO_BOX, parse_box
    from glnode.topology.links import compute_distance_km
    from glnode.topology.towers import build_topology, read_towers

    check_size(nodes, connectivity)
    reading = build_settings(ReadSettings, {"encoding": encoding})
    tower_set = read_towers(towers, parse_box(box) if box else PORTO_BOX, reading.encoding)
    if tower_set.rows_without_position:
        print(
            f"note: rows left out for having no valid position: {tower_set.rows_without_position:,}",
            file=sys.stderr,
        )
    graph = build_topology(tower_set, nodes, connectivity, seed)
    write_topology(graph, output)
    lengths_km = [compute_distance_km(graph, a, b) for a, b in graph.edges]
    result: BuildJson = {
        "towers_in_box": len(tower_set.positions),
        "nodes": nodes,
        "links": len(lengths_km),
        "fewest_possible_links": max(nodes - 1, (nodes * connectivity + 1) // 2),
        "mean_link_km": sum(lengths_km) / len(lengths_km),
        "longest_link_km": max(lengths_km),
        "output": str(output),
    }
    _print_result(result, as_json)


@app.command("generate")
def generate_topology(
    kind: Annotated[Kind, typer.Argument(help="The graph family.")],
    output: Output,
    nodes: Nodes = 100,
    clique_size: Annotated[int, typer.Option(help="Nodes in each clique of a ring of cliques.")] = 4,
    as_json: AsJson = False,
) -> None:
    """Write a cycle, a ring of cliques or a Fibonacci sphere."""
    from glnode.topology import generators
    from glnode.topology.files import write_topology

    graph = generators.generate_graph(kind.value, nodes, clique_size)
    write_topology(graph, output)
    _print_result(GenerateJson(nodes=nodes, links=graph.number_of_edges(), output=str(output)), as_json)


@app.command("teleport")
def add_teleport_links(
    file: File,
    links: Annotated[int, typer.Option(min=0, help="Number of links to add.")],
    output: Output,
    search: SearchOption = Search.ANNEAL,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Add the links that most shorten the average distance."""
    from glnode.topology.files import read_topology, write_topology
    from glnode.topology.properties import compute_distances
    from glnode.topology.teleport import add_teleports

    graph = read_topology(file)
    shortened = add_teleports(graph, links, search.value, seed)
    write_topology(shortened, output)
    before, after = compute_distances(graph), compute_distances(shortened)
    result: TeleportJson = {
        "added": [[a, b] for a, b in shortened.edges if not graph.has_edge(a, b)],
        "average_distance_before": before[0] if before else None,
        "average_distance": after[0] if after else None,
        "output": str(output),
    }
    _print_result(result, as_json)


@app.command("show")
def show_topology(
    file: File,
    picture: Annotated[
        Path | None,
        typer.Option(
            "--picture", "--output", "-o", help="Draw it, with added links marked: .png, .svg or .pdf."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a topology's graph metrics, and draw it."""
    from glnode.topology.drawing import save_drawing
    from glnode.topology.files import read_topology
    from glnode.topology.properties import measure

    graph = read_topology(file)
    result = measure(graph).model_dump()
    if picture:
        save_drawing(graph, picture)
        result["picture"] = str(picture)
    _print_result(result, as_json)
    if not picture and not as_json:
        print("Add -o FILE.png for a picture.")


def _print_result(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    width = max(map(len, result))
    for name, value in result.items():
        print(f"{name.replace('_', ' '):{width}}  {_format_value(value)}")


def _format_value(value: Any) -> str:
    match value:
        case None:
            return "infinite"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.4g}"
        case list():
            return ", ".join(" - ".join(link) for link in value) or "none"
    return str(value)
