"""Building topologies, the teleportation searches, and a step of the MNIST study."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import torch
from torch import nn

from benchmarks.measure import Row, measure_min_seconds
from glnode.learning.classifier import Classifier, Examples
from glnode.studies.teleportation.drivers import LockstepDriver
from glnode.topology.connectivity import build_k_connected_links
from glnode.topology.files import write_topology
from glnode.topology.generators import generate_graph
from glnode.topology.geography import PORTO_BOX
from glnode.topology.properties import compute_distances, measure
from glnode.topology.teleport import add_teleports
from glnode.topology.towers import read_towers

KINDS = ("cycle", "ring-of-cliques", "sphere")


def run(data_dir: Path | None) -> Iterable[Row]:
    with tempfile.TemporaryDirectory() as name:
        yield from _measure_build(Path(name))
        yield from _measure_teleport(Path(name))
        yield from _measure_show(Path(name))
    yield from _measure_mnist_step()


def _time_command(*arguments: object) -> float:
    command = [sys.executable, "-m", "glnode", "topology", *map(str, arguments)]
    return measure_min_seconds(lambda: subprocess.run(command, check=True, capture_output=True), repeats=1)


def _measure_build(directory: Path) -> Iterable[Row]:
    rng = np.random.default_rng(0)
    points = rng.random((100, 2))
    lengths = {(a, b): float(np.linalg.norm(points[a] - points[b])) for b in range(100) for a in range(b)}
    result, baseline_result = [], []
    seconds = measure_min_seconds(lambda: result.append(build_k_connected_links(points, 3)))
    baseline = measure_min_seconds(
        lambda: baseline_result.extend(nx.k_edge_augmentation(nx.empty_graph(100), 3, lengths)), 1
    )
    name = "networkx k_edge_augmentation"
    yield Row("link towers", "library", "100 sites, k = 3", seconds, "s", name, baseline)
    yield Row(
        "link towers, result",
        "library",
        "100 sites, k = 3",
        len(result[0]),
        "links",
        name,
        len(baseline_result),
    )

    towers = directory / "towers.csv"
    for rows, nodes in ((4_000, 10), (1_000_000, 1_000)):
        with towers.open("w") as file:
            for lat, lon in rng.uniform(PORTO_BOX[:2], PORTO_BOX[2:], (rows, 2)).tolist():
                file.write(f"LTE,268,1,10,7,0,{lon:.6f},{lat:.6f},1000,4,1,1459692000,1459692000,0\n")
        seconds = _time_command("build", "--towers", towers, "--nodes", nodes, "-o", directory / "built.json")
        yield Row("topology build", "CLI", f"{rows:,} cells, {nodes:,} nodes", seconds, "s")
    seconds = measure_min_seconds(lambda: read_towers(towers), 1)
    yield Row("read towers", "library", f"{rows:,} cells", rows / seconds, "rows/s")


def _measure_teleport(directory: Path) -> Iterable[Row]:
    for kind in KINDS:
        graph, size, graphs = generate_graph(kind, 100), f"{kind}, 100 nodes, 9 links", {}

        def run_search(name: str, graph: nx.Graph = graph, graphs: dict = graphs) -> None:
            graphs[name] = add_teleports(graph, 9, name)

        result, baseline_result = (
            measure_min_seconds(partial(run_search, name), 1) for name in ("anneal", "genetic")
        )
        yield Row("teleport", "library", size, result, "s", "genetic algorithm", baseline_result)
        result, baseline_result = (compute_distances(graphs[name])[0] for name in ("anneal", "genetic"))
        yield Row(
            "teleport, average distance",
            "library",
            size,
            result,
            "hops",
            "genetic algorithm",
            baseline_result,
        )

    for nodes, links in ((100, 9), (1_000, 30)):
        write_topology(generate_graph("sphere", nodes), directory / "sphere.json")
        seconds = _time_command(
            "teleport", directory / "sphere.json", "--links", links, "-o", directory / "out.json"
        )
        yield Row("topology teleport", "CLI", f"sphere, {nodes:,} nodes, {links} links", seconds, "s")


def _measure_show(directory: Path) -> Iterable[Row]:
    for nodes in (100, 1_000):
        graph, size = generate_graph("sphere", nodes), f"sphere, {nodes:,} nodes"
        result, baseline_result = (
            measure_min_seconds(partial(function, graph), 1)
            for function in (measure, _compute_networkx_metrics)
        )
        yield Row("topology figures", "library", size, result, "s", "networkx", baseline_result)
        write_topology(graph, directory / "sphere.json")
        seconds = _time_command("show", directory / "sphere.json", "-o", directory / "sphere.png")
        yield Row("topology show, with a picture", "CLI", size, seconds, "s")


def _compute_networkx_metrics(graph: nx.Graph) -> None:
    for compute_metric in (
        nx.average_shortest_path_length,
        nx.diameter,
        nx.average_clustering,
        nx.edge_connectivity,
        nx.normalized_laplacian_spectrum,
    ):
        compute_metric(graph)


def _measure_mnist_step() -> Iterable[Row]:
    """Dense arithmetic takes the same time on noise as on digits, so no data set is needed."""
    rng = np.random.default_rng(0)
    examples = Examples(
        rng.standard_normal((600, 784), np.float32), rng.integers(10, size=600, dtype=np.uint8)
    )
    torch.set_num_threads(1)
    for kind, nodes in (*((kind, 100) for kind in KINDS), ("ring-of-cliques", 1_000)):
        graph = generate_graph(kind, nodes)
        result = LockstepDriver(
            graph, [Classifier(examples[:20], validation_fraction=0, node=node) for node in range(nodes)]
        )
        glnode_ms, torch_ms = (
            1000 * measure_min_seconds(fleet.step, 10 if nodes == 100 else 3, time.process_time)
            for fleet in (result, _TorchLoop(graph, examples))
        )
        yield Row(
            "MNIST step", "library", f"{kind}, {nodes:,} nodes", glnode_ms, "ms", "torch loop", torch_ms
        )


class _TorchLoop:
    """The baseline: one torch module and optimiser per node."""

    def __init__(self, graph: nx.Graph, examples: Examples) -> None:
        self._graph = graph
        self._images, self._labels = torch.tensor(examples.images), torch.tensor(examples.labels).long()
        self._models = {
            node: nn.Sequential(
                nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10)
            )
            for node in graph
        }
        self._optimisers = {node: torch.optim.SGD(self._models[node].parameters(), 0.01) for node in graph}

    def step(self) -> None:
        for node, model in self._models.items():
            rows = torch.randint(len(self._labels), (10,))
            self._optimisers[node].zero_grad()
            nn.functional.cross_entropy(model(self._images[rows]), self._labels[rows]).backward()
            self._optimisers[node].step()
        with torch.no_grad():
            parameters = {node: list(model.parameters()) for node, model in self._models.items()}
            means = {
                node: [
                    sum(group[1:], group[0]) / len(group)
                    for group in zip(*(parameters[peer] for peer in (node, *self._graph[node])), strict=True)
                ]
                for node in self._graph
            }
            for node, node_parameters in parameters.items():
                for parameter, mean in zip(node_parameters, means[node], strict=True):
                    parameter.copy_(mean)
