"""A backtest's inputs: the graph, each node's series, and where training ends and the test begins."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.profiles import Settings
from glnode.series.dataset import Dataset, assign, on_grid
from glnode.series.files import read_table
from glnode.series.panel import Panel
from glnode.topology import default_topology
from glnode.topology.files import read_topology
from glnode.workloads import demo

TRAINING_SHARE = 0.8
MIN_ROWS = 20
DEMO_NODES = 10


@dataclass(frozen=True, eq=False)
class Sites:
    graph: nx.Graph
    panels: dict[str, Panel]  # each node's series over all rows, in the graph's order
    rows: NDArray[np.int64]  # the steps that the file has a row for
    source: str = "data"
    notes: tuple[str, ...] = ()
    credit: str = ""

    @classmethod
    def of(cls, data: Dataset | Panel, graph: nx.Graph, source: str = "data") -> "Sites":
        """Distribute the series over the graph's nodes. In a bare panel, every step counts as a row."""
        dataset = Dataset(data) if isinstance(data, Panel) else data
        rows = np.arange(dataset.panel.steps) if dataset.rows is None else dataset.rows
        return cls(graph, assign(dataset, list(graph)), rows, source, dataset.notes)

    @property
    def origins(self) -> NDArray[np.int64]:
        """The steps of the test rows, each the first target of one forecast."""
        return self.rows[int(TRAINING_SHARE * len(self.rows)) :]

    @property
    def first(self) -> int:
        """The first test step."""
        return int(self.origins[0])

    @property
    def step_s(self) -> int:
        return next(iter(self.panels.values())).step_s

    def history(self, node: str) -> Panel:
        """Return the series that a node trains and validates on."""
        return self.panels[node].window(0, self.first)

    def pool_history(self, nodes: Iterable[str]) -> Panel:
        """Return the series of several nodes, in that order."""
        panels = [self.panels[node] for node in nodes]
        names = tuple(name for panel in panels for name in panel.names)
        return replace(panels[0], names=names, values=np.concatenate([panel.values for panel in panels]))

    def neighbours(self, node: str) -> list[str]:
        return sorted(set(nx.all_neighbors(self.graph, node)) - {node})

    def truncate_history(self, nodes: Iterable[str], history_s: float) -> "Sites":
        """Return a copy in which `nodes` have only `history_s` of data before the test."""
        panels = dict(self.panels)
        for node in nodes:
            values = panels[node].values.copy()
            values[:, : max(0, self.first - round(history_s / self.step_s))] = np.nan
            panels[node] = replace(panels[node], values=values)
        return replace(self, panels=panels)

    def check_length(self) -> None:
        """Raise InputError for data that cannot be backtested."""
        if len(self.rows) < MIN_ROWS:
            raise InputError(
                f"{self.source} has {len(self.rows)} rows, and a backtest needs at least {MIN_ROWS}: the "
                "first 80% to train on and the rest to test. A few weeks of history give a useful result."
            )
        for part, steps in (("first 80%", slice(self.first)), ("last 20%", slice(self.first, None))):
            if all(np.isnan(panel.values[:, steps]).all() for panel in self.panels.values()):
                raise InputError(f"{self.source} has no value in the {part} of its rows. Cut the empty rows.")


def load_sites(
    data: Path | bytes | None,
    topology: Path | nx.Graph | None,
    settings: Settings,
    seed: int = 0,
    nodes: int | None = None,
    step_s: int | None = None,
    name: str = "data",
) -> Sites:
    """Read the inputs. The defaults are the demo data, and a 3-edge-connected graph drawn from `seed`.

    `name` labels `data` if it is given as bytes.
    """
    graph = topology if topology is None or isinstance(topology, nx.Graph) else read_topology(Path(topology))
    if graph is not None and nodes not in (None, len(graph)):
        raise InputError(f"--nodes is {nodes}, but the topology has {len(graph)}. Give only one of the two.")
    if data is None:
        graph = default_topology(nodes or DEMO_NODES, seed) if graph is None else graph
        sites = Sites.of(demo.load_demo_panel(len(graph)), graph, "Auckland pedestrian counts")
        return replace(sites, credit=demo.get_attribution(len(graph)))

    table = read_table(data, settings.data, name, step_s)
    dataset = on_grid(table, settings.data, step_s)
    if graph is None:
        graph = default_topology(nodes or dataset.node_count, seed)
        owners = sorted(set(dataset.owners or ()))
        if len(owners) == len(graph) and set(owners) != set(graph):
            graph = nx.relabel_nodes(graph, dict(zip(graph, owners, strict=True)))
    return Sites.of(dataset, graph, Path(table.source).name)
