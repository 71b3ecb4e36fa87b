"""Which live peers are a node's neighbours: the nearest few, and long links that join the fleet.

The long links are teleportation links with no coordinator. Every node orders the live ids by a hash
and links to the one before and the one after its own. The links form a ring through the whole fleet,
so there are no partitions; the order is independent of distance, so they are shortcuts; and when a node
dies, its two ring neighbours link to each other.
"""

import hashlib
import heapq
from functools import lru_cache
from typing import Self

from pydantic import Field, model_validator

from glnode.common.settings import Section

# A peer must be clearly nearer to replace a neighbour, or jitter would keep changing the links.
INCUMBENT_FACTOR = 0.7
INCUMBENT_MARGIN_S = 0.001


class OverlaySettings(Section):
    """Which peers a node gossips with."""

    nearest: int = Field(3, ge=0)
    """Neighbours to seek by lowest round-trip time."""
    long_links: int = Field(2, ge=0, multiple_of=2)
    """Links across the fleet, in pairs. With none, a fleet can split into components."""
    max_neighbours: int = Field(10, ge=1)
    """Limit on neighbours, those that chose this node included."""
    fixed: tuple[str, ...] | None = None
    """Ids of the only peers to link with, as a topology gives them. Replaces the three settings above."""

    @model_validator(mode="after")
    def _validate_capacity(self) -> Self:
        if self.nearest + self.long_links > self.max_neighbours:
            raise ValueError("max_neighbours must be at least nearest + long_links")
        return self


class Overlay:
    """One node's side of its links.

    A link is agreed in a probe, so it is mutual. Node a tells b whether `b in a.selected`;
    b responds with the result of `on_request`; and a passes that to `on_response`.
    """

    def __init__(self, node_id: str, settings: OverlaySettings) -> None:
        self._id = node_id
        self._settings = settings
        self._rtt_s: dict[str, float] = {}
        self._outbound: set[str] = set()  # peers that accepted this node's link request
        self._inbound: set[str] = set()  # peers whose link request this node accepted
        self._full: set[str] = set()
        self._selected: frozenset[str] | None = None
        self._long: frozenset[str] | None = None

    def record_rtt(self, peer: str, rtt_s: float) -> None:
        """Record that `peer` is alive, with this round-trip time."""
        if peer not in self._rtt_s:
            self._long = None
        self._rtt_s[peer] = rtt_s
        self._selected = None

    def remove_peer(self, peer: str) -> None:
        self._rtt_s.pop(peer, None)
        for peers in (self._outbound, self._inbound, self._full):
            peers.discard(peer)
        self._selected = self._long = None

    @property
    def neighbours(self) -> frozenset[str]:
        return frozenset((self._outbound & self.selected) | (self._inbound & self._rtt_s.keys()))

    @property
    def pending(self) -> frozenset[str]:
        """Peers with which a link request or its withdrawal is outstanding."""
        return self.selected ^ self._outbound

    @property
    def long_links(self) -> frozenset[str]:
        if self._long is None:
            rings = range(self._settings.long_links // 2 if self._settings.fixed is None else 0)
            self._long = frozenset(peer for ring in rings for peer in self._find_ring_neighbours(ring))
        return self._long

    @property
    def selected(self) -> frozenset[str]:
        if self._selected is None:
            if self._settings.fixed is not None:
                self._selected = frozenset(self._rtt_s.keys() & self._settings.fixed)
            else:
                open_peers = self._rtt_s.keys() - self._full
                nearest = heapq.nsmallest(self._settings.nearest, open_peers, key=self._compute_rank)
                self._selected = self.long_links.union(nearest)
        return self._selected

    def can_link(self, peer: str) -> bool:
        return self._settings.fixed is None or peer in self._settings.fixed

    def on_request(self, peer: str, requests_link: bool) -> bool:
        """Return whether there is capacity for `peer`, and link it if it also requests that."""
        settings = self._settings
        self._inbound.discard(peer)
        if settings.fixed is not None:
            has_capacity = self.can_link(peer)
        else:
            inbound_limit = settings.max_neighbours - settings.nearest - settings.long_links
            has_capacity = peer in self.selected or len(self._inbound - self.selected) < inbound_limit
        if requests_link and has_capacity:
            self._inbound.add(peer)
        return has_capacity

    def on_response(self, peer: str, requests_link: bool, has_capacity: bool | None) -> None:
        """`has_capacity` is None from a peer that has not yet verified this node."""
        (self._outbound.add if requests_link and has_capacity else self._outbound.discard)(peer)
        (self._full.add if has_capacity is False else self._full.discard)(peer)
        self._selected = None

    def _compute_rank(self, peer: str) -> tuple[float, str]:
        rtt_s = self._rtt_s[peer]
        return (INCUMBENT_FACTOR * rtt_s - INCUMBENT_MARGIN_S if peer in self._outbound else rtt_s), peer

    def _find_ring_neighbours(self, ring: int) -> list[str]:
        origin = compute_ring_position(ring, self._id)
        clockwise = sorted(self._rtt_s, key=lambda peer: (compute_ring_position(ring, peer) - origin) % 2**64)
        return clockwise[:1] + clockwise[-1:]


@lru_cache(maxsize=16_384)
def compute_ring_position(ring: int, node_id: str) -> int:
    return int.from_bytes(hashlib.blake2b(f"{ring}/{node_id}".encode(), digest_size=8).digest())
