"""Draw a topology on a matplotlib axis."""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.topology.geography import get_node_positions
from glnode.topology.links import filter_ordinary_links

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NODE_COLOUR, LINK_COLOUR, TELEPORT_COLOUR = "#1f5f8b", "#9aa5b1", "#d9480f"
MAX_LABELLED_NODES = 30
MAX_SPRING_NODES = 500


def draw_topology(
    graph: nx.Graph, axis: "Axes", values: Mapping[str, float] | None = None, value_label: str = ""
) -> None:
    """Draw a map if every node has a position, and a diagram otherwise. `values` colour the nodes."""
    from matplotlib.collections import LineCollection

    coordinates = get_node_positions(graph)[:, ::-1]
    if np.isfinite(coordinates).all():
        axis.set(xlabel="Longitude", ylabel="Latitude")
        axis.set_aspect(1 / max(0.05, np.cos(np.radians(coordinates[:, 1].mean()))), adjustable="datalim")
        axis.ticklabel_format(useOffset=False)
        axis.locator_params(nbins=5)
    else:
        coordinates = _compute_layout(graph)
        axis.set_aspect("equal", adjustable="datalim")
        axis.set_axis_off()
    position_of = dict(zip(graph, coordinates, strict=True))

    for teleport, colour, width in ((False, LINK_COLOUR, 0.8), (True, TELEPORT_COLOUR, 1.6)):
        links = [
            (a, b) for a, b, is_teleport in graph.edges(data="teleport") if bool(is_teleport) == teleport
        ]
        lines = LineCollection(
            [(position_of[a], position_of[b]) for a, b in links], colors=colour, linewidths=width
        )
        axis.add_collection(lines)
        one_way = [(position_of[a], position_of[b]) for a, b in links if not graph.has_edge(b, a)]
        if one_way:
            starts, ends = np.transpose(one_way, (1, 2, 0))
            axis.quiver(
                *starts,
                *(0.7 * (ends - starts)),
                color=colour,
                angles="xy",
                scale_units="xy",
                scale=1,
                width=0.003,
            )
        if teleport and links:
            axis.legend(
                [lines],
                [f"teleportation links ({len(links)})"],
                loc="lower left",
                bbox_to_anchor=(0, -0.04) if not axis.axison else None,
                frameon=False,
            )

    colours = NODE_COLOUR if values is None else [values.get(node, np.nan) for node in graph]
    markers = axis.scatter(
        coordinates[:, 0], coordinates[:, 1], s=np.clip(2500 / len(graph), 3, 70), c=colours, zorder=3
    )
    if values is not None:
        axis.figure.colorbar(markers, ax=axis, label=value_label)
    if len(graph) <= MAX_LABELLED_NODES:
        for node, (x, y) in position_of.items():
            axis.annotate(node, (x, y), (5, 5), textcoords="offset points", fontsize=8, parse_math=False)
    axis.margins(0.08)


def _compute_layout(graph: nx.Graph) -> NDArray:
    if all("x" in node and "y" in node for node in graph.nodes.values()):
        return np.array([(node["x"], node["y"]) for node in graph.nodes.values()])
    base_graph = nx.Graph(filter_ordinary_links(graph))
    if len(graph) <= MAX_SPRING_NODES:
        layout = nx.kamada_kawai_layout(base_graph, weight=None)
    else:
        layout = nx.circular_layout(list(nx.dfs_preorder_nodes(base_graph)))
    return np.array([layout[node] for node in graph])


def save_drawing(graph: nx.Graph, path: Path) -> None:
    """Write the drawing in the format of the suffix of `path`, such as .png, .svg or .pdf."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 7), layout="constrained")
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{path}: a picture's name must end in a format such as .png, .svg or .pdf")
    axis = figure.add_subplot()
    draw_topology(graph, axis)
    axis.set_title(str(graph.graph.get("name", ""))[:80], parse_math=False)
    if credit := graph.graph.get("credit"):
        figure.supxlabel(textwrap.fill(str(credit)[:400], 110), fontsize=7, parse_math=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
