"""The link model of the simulator and the testbed: delay, jitter, loss and bandwidth."""

import math
from dataclasses import dataclass

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike, NDArray

from glnode.topology.geography import compute_haversine_km

ACCESS_MS = 2.0
ROUTING_MS_PER_DOUBLING = 3.0
FIBRE_MS_PER_KM = 0.005
KM_PER_HOP = 1.0


@dataclass(frozen=True)
class LinkShape:
    """One direction of a path."""

    delay_ms: float
    jitter_ms: float = 0.0
    loss: float = 0.0  # a probability
    bandwidth_mbps: float | None = None  # megabits a second; None is unlimited


class RateLimiter:
    """A first-in, first-out transmission queue. A `rate_mbps` of None is unlimited."""

    def __init__(self, rate_mbps: float | None) -> None:
        self._rate_mbps = rate_mbps
        self._busy_until = -math.inf
        self.longest_transmission_s = 0.0

    def enqueue_message(self, size_bytes: int, now: float) -> float:
        """Return when the transmission of a message that is enqueued `now` ends."""
        if self._rate_mbps is None:
            return now
        duration_s = size_bytes * 8 / (self._rate_mbps * 1e6)
        self.longest_transmission_s = max(self.longest_transmission_s, duration_s)
        self._busy_until = max(now, self._busy_until) + duration_s
        return self._busy_until


class LinkShaper(RateLimiter):
    """Applies a shape to one direction of a link. `extra_delay_s` is added to its delay."""

    def __init__(self, shape: LinkShape, rng: np.random.Generator, extra_delay_s: float = 0.0) -> None:
        super().__init__(shape.bandwidth_mbps)
        self.delay_s = shape.delay_ms / 1000 + extra_delay_s
        self._jitter_s, self._loss = shape.jitter_ms / 1000, shape.loss
        self._rng = rng

    def draw_loss(self) -> bool:
        return self._loss > 0 and self._rng.random() < self._loss

    def draw_delay_s(self) -> float:
        jitter_s = self._rng.uniform(-self._jitter_s, self._jitter_s) if self._jitter_s else 0.0
        return max(0.0, self.delay_s + jitter_s)


def compute_delay_ms(km: ArrayLike) -> NDArray:
    """Return the one-way delay: access network, routing (logarithmic in `km`) and propagation in fibre."""
    km = np.asarray(km)
    return ACCESS_MS + ROUTING_MS_PER_DOUBLING * np.log2(1 + km) + FIBRE_MS_PER_KM * km


def link_shape(graph: nx.Graph, a: str, b: str) -> LinkShape:
    """Return the shape from `a` to `b`: their link's attributes if any, else a delay by distance."""
    link = graph.get_edge_data(a, b) or (graph.get_edge_data(b, a) if not graph.has_edge(a, b) else {}) or {}
    delay_ms = link["delay_ms"] if "delay_ms" in link else compute_delay_ms(compute_distance_km(graph, a, b))
    return LinkShape(
        round(float(delay_ms), 3),
        link.get("jitter_ms", 0.0),
        link.get("loss", 0.0),
        link.get("bandwidth_mbps"),
    )


def compute_distance_km(graph: nx.Graph, a: str, b: str) -> float:
    """Return the great-circle distance or, without positions, `KM_PER_HOP` for each ordinary link."""
    source, target = graph.nodes[a], graph.nodes[b]
    if "lat" in source and "lat" in target:
        return float(compute_haversine_km(source["lat"], source["lon"], target["lat"], target["lon"]))
    if (link := graph.get_edge_data(a, b)) is not None and not link.get("teleport"):
        return KM_PER_HOP
    try:
        return KM_PER_HOP * nx.shortest_path_length(filter_ordinary_links(graph), a, b)
    except nx.NetworkXNoPath:
        return KM_PER_HOP * len(graph)


def filter_ordinary_links(graph: nx.Graph) -> nx.Graph:
    """Return an undirected view without teleportation links, which are routed over the others."""
    undirected = graph.to_undirected(as_view=True) if graph.is_directed() else graph
    return nx.subgraph_view(undirected, filter_edge=lambda a, b: not undirected[a][b].get("teleport"))
