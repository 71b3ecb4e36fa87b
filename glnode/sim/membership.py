"""Which simulated nodes are linked, as nodes and links fail and recover.

Each change returns the nodes whose neighbours may now differ.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import networkx as nx
import numpy as np

from glnode.protocol.overlay import Overlay, OverlaySettings, compute_ring_position
from glnode.topology.geography import get_node_positions, to_cartesian_km
from glnode.topology.links import filter_ordinary_links

MAX_PROBE_PASSES = 100
EXTRA_CANDIDATES = 2  # beyond overlay.nearest, because delays are rounded and may tie


class Membership(Protocol):
    def set_alive(self, names: Iterable[str], alive: bool) -> list[str]: ...

    def set_linked(self, a: str, b: str, linked: bool) -> list[str]: ...

    def remove_node(self, name: str) -> list[str]: ...

    def get_targets(self, name: str) -> frozenset[str]:
        """Return the nodes that `name` may send to."""

    def get_senders(self, name: str) -> frozenset[str]:
        """Return the nodes that may send to `name`."""


class TopologyLinks:
    """The links of a graph, directed or not, between the nodes that are alive."""

    def __init__(self, graph: nx.Graph) -> None:
        self._graph = nx.DiGraph() if graph.is_directed() else nx.Graph()
        self._graph.add_edges_from(graph.edges)
        self._alive: set[str] = set()

    def set_alive(self, names: Iterable[str], alive: bool) -> list[str]:
        affected = set()
        for name in names:
            self._graph.add_node(name)
            (self._alive.add if alive else self._alive.discard)(name)
            affected |= {name, *nx.all_neighbors(self._graph, name)}
        return sorted(affected)

    def set_linked(self, a: str, b: str, linked: bool) -> list[str]:
        (self._graph.add_edges_from if linked else self._graph.remove_edges_from)([(a, b)])
        return [a, b]

    def remove_node(self, name: str) -> list[str]:
        affected = self.set_alive([name], False)
        self._graph.remove_node(name)
        return affected

    def get_targets(self, name: str) -> frozenset[str]:
        return self._filter_alive(name, self._graph.adj)

    def get_senders(self, name: str) -> frozenset[str]:
        return self._filter_alive(name, self._graph.pred if self._graph.is_directed() else self._graph.adj)

    def _filter_alive(self, name: str, adjacency: nx.coreviews.AdjacencyView) -> frozenset[str]:
        return frozenset(self._alive.intersection(adjacency[name]) if name in self._alive else ())


class OverlayLinks:
    """Each live node's `Overlay` chooses its links. Probes are instant and not counted.

    A real node knows every peer. To keep the cost linear, a node here is shown only the peers that it could
    choose: those beside it on each ring, those linked to it in the topology, and the nearest with capacity.
    """

    def __init__(
        self, graph: nx.Graph, settings: OverlaySettings, get_delay_ms: Callable[[str, str], float]
    ) -> None:
        self._graph = graph
        self._settings = settings
        self._get_delay_ms = get_delay_ms
        self._iter_by_distance = _make_distance_iterator(graph)
        self._overlays: dict[str, Overlay] = {}
        self._rings: list[list[tuple[int, str]]] = [[] for _ in range(settings.long_links // 2)]
        self._visible: dict[str, set[str]] = defaultdict(set)  # symmetric
        self._watchers: dict[str, set[str]] = defaultdict(set)  # of a node: those that may choose it if alive
        self._unplaced: set[str] = set()  # live nodes that are not in the topology, and have no delay to any
        self._rejected_by: dict[str, set[str]] = defaultdict(set)  # of a node: the peers that were full
        self._severed: set[frozenset[str]] = set()
        self._dirty: set[str] = set()  # nodes whose selection or capacity may have changed

    def set_alive(self, names: Iterable[str], alive: bool) -> list[str]:
        names = [name for name in names if alive != (name in self._overlays)]
        for name in names:
            if alive:
                self._add_overlay(name)
            else:
                self._remove_overlay(name)
        return sorted(self._negotiate_links().union(names))

    def set_linked(self, a: str, b: str, linked: bool) -> list[str]:
        if linked:
            self._severed.discard(frozenset((a, b)))
            self._show_peer(a, b)
        else:
            self._severed.add(frozenset((a, b)))
            self._hide_peer(a, b)
        return sorted(self._negotiate_links())

    def remove_node(self, name: str) -> list[str]:
        return self.set_alive([name], False)

    def get_targets(self, name: str) -> frozenset[str]:
        return self._overlays[name].neighbours if name in self._overlays else frozenset()

    get_senders = get_targets

    def _add_overlay(self, name: str) -> None:
        self._overlays[name] = Overlay(name, self._settings)
        self._dirty.add(name)
        for index, ring in enumerate(self._rings):
            bisect.insort(ring, (compute_ring_position(index, name), name))
        if name not in self._graph:
            self._unplaced.add(name)
        for peer in self._watchers[name] | self._unplaced if name in self._graph else self._overlays:
            self._show_peer(name, peer)

    def _remove_overlay(self, name: str) -> None:
        for peer in list(self._visible[name]):
            self._hide_peer(name, peer)
        for index, ring in enumerate(self._rings):
            del ring[bisect.bisect_left(ring, (compute_ring_position(index, name), name))]
        del self._overlays[name]
        self._unplaced.discard(name)
        self._dirty.discard(name)

    def _show_peer(self, a: str, b: str) -> bool:
        """Make two nodes see each other if they can, and return whether they do."""
        if b in self._visible[a]:
            return True
        if a == b or a not in self._overlays or b not in self._overlays or frozenset((a, b)) in self._severed:
            return False
        rtt_s = 2 * self._get_delay_ms(a, b) / 1000
        for name, peer in ((a, b), (b, a)):
            self._overlays[name].record_rtt(peer, rtt_s)
            self._visible[name].add(peer)
            self._dirty.add(name)
        return True

    def _hide_peer(self, a: str, b: str) -> None:
        for name, peer in ((a, b), (b, a)) if b in self._visible[a] else ():
            self._overlays[name].remove_peer(peer)
            self._visible[name].discard(peer)
            self._rejected_by[name].discard(peer)
            self._dirty.add(name)

    def _show_candidates(self, name: str) -> None:
        for index, ring in enumerate(self._rings):
            origin = bisect.bisect_left(ring, (compute_ring_position(index, name), name))
            for direction in (1, -1):
                for offset in range(1, len(ring)):
                    if self._show_peer(name, ring[(origin + direction * offset) % len(ring)][1]):
                        break
        if name not in self._graph:
            return
        # A link of the topology may state any delay, so distance says nothing about it.
        linked = set(nx.all_neighbors(self._graph, name))
        missing = self._settings.nearest + EXTRA_CANDIDATES
        for peer in itertools.chain(linked, self._settings.fixed or (), self._iter_by_distance(name)):
            self._watchers[peer].add(name)
            if self._show_peer(name, peer) and peer not in linked and peer not in self._rejected_by[name]:
                missing -= self._settings.fixed is None or peer not in self._settings.fixed
                if not missing:
                    return

    def _negotiate_links(self) -> set[str]:
        """Exchange probes until no link request is outstanding, and return the nodes that took part."""
        overlays, affected = self._overlays, set[str]()
        for _ in range(MAX_PROBE_PASSES):
            if not self._dirty:
                break
            for name in list(self._dirty):
                self._show_candidates(name)
            names, self._dirty = sorted(self._dirty), set()
            # A peer that was full may have capacity after a change.
            probes = [
                (a, b)
                for b in names
                if b not in affected
                for a in sorted(self._visible[b])
                if b in self._rejected_by[a]
            ]
            probes += [(a, b) for a in names for b in sorted(overlays[a].pending)]
            # A node that stops selecting a peer may no longer have capacity for that peer's own request.
            probes += [
                (a, b) for b in names for a in sorted(overlays[b].neighbours) if b in overlays[a].selected
            ]
            affected.update(names)
            for a, b in probes:
                requests_link = b in overlays[a].selected
                has_capacity = overlays[b].on_request(a, requests_link)
                overlays[a].on_response(b, requests_link, has_capacity)
                is_new_rejection = not has_capacity and b not in self._rejected_by[a]
                (self._rejected_by[a].discard if has_capacity else self._rejected_by[a].add)(b)
                affected.update((a, b))
                if is_new_rejection or (has_capacity and overlays[a].pending):
                    self._dirty.add(a)
        return affected


def _make_distance_iterator(graph: nx.Graph) -> Callable[[str], Iterator[str]]:
    """Return a function that lazily yields the graph's nodes by ascending distance from a node."""
    names, positions = list(graph), get_node_positions(graph)
    if np.isnan(positions).any():
        ordinary = nx.Graph(filter_ordinary_links(graph))

        def iter_by_hops(name: str) -> Iterator[str]:
            reached = set()
            for layer in nx.bfs_layers(ordinary, name):
                reached.update(layer)
                yield from sorted(layer)
            yield from (peer for peer in names if peer not in reached)

        return iter_by_hops

    from scipy.spatial import KDTree

    points = dict(zip(names, to_cartesian_km(positions), strict=True))
    tree = KDTree(list(points.values()))

    def iter_by_km(name: str) -> Iterator[str]:
        seen: set[int] = set()
        while len(seen) < len(names):
            nearest = np.ravel(tree.query(points[name], min(max(16, 4 * len(seen)), len(names)))[1]).tolist()
            yield from (names[index] for index in nearest if index not in seen)
            seen.update(nearest)

    return iter_by_km
