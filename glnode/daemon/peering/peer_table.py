"""The known peers and candidate addresses, their liveness, and when each is next probed. It does no I/O."""

import math
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import KW_ONLY, dataclass, field

from glnode.daemon.peering.address import Address
from glnode.daemon.peering.envelope import ReplayWindow
from glnode.protocol.liveness import MISSES_BEFORE_DEAD, FailureDetector

PROBES_PER_CANDIDATE = 6
MAX_ENTRIES = 4096
MAX_RETRY_INTERVALS = 5
EXPIRY_INTERVALS = 300


@dataclass(eq=False)
class Peer(FailureDetector):
    """A node that has responded to a probe."""

    _: KW_ONLY
    id: str
    session: bytes
    address: Address
    window: ReplayWindow
    one_way_count: int = 0  # consecutive responses that said that it has not reached this node
    seen_at: float = -math.inf
    probed_at: float = -math.inf
    rtts_s: deque[float] = field(default_factory=lambda: deque(maxlen=5))

    @property
    def rtt_s(self) -> float:
        """The minimum of the last few, since load on the peer only ever adds to the path's time."""
        return min(self.rtts_s)


@dataclass
class CandidateAddress:
    """An address where a node may be."""

    expected_id: str | None
    sources: set[str] = field(default_factory=set)  # the seeds and mDNS records that list it
    miss_count: int = 0
    one_way_count: int = 0  # probes from it that arrived after a probe to it had failed
    probed_at: float = -math.inf


class PeerTable:
    def __init__(self, interval_s: float) -> None:
        self.peers: dict[str, Peer] = {}
        self.candidates: dict[Address, CandidateAddress] = {}
        self._interval_s = interval_s

    def find_by_session(self, session: bytes) -> Peer | None:
        return next((peer for peer in self.peers.values() if peer.session == session), None)

    def find_by_address(self, address: Address) -> Peer | None:
        return max(self._list_peers_at(address), key=lambda peer: peer.seen_at, default=None)

    def list_alive(self) -> list[Peer]:
        return [peer for peer in self.peers.values() if peer.alive]

    def add_candidate(
        self, address: Address, expected_id: str | None, urgent: bool = False
    ) -> CandidateAddress:
        """Add an address. `urgent` resets its backoff, because a node was just seen there."""
        candidates = self.candidates
        if address not in candidates and len(candidates) >= MAX_ENTRIES:
            del candidates[max(candidates, key=lambda known: candidates[known].miss_count)]
        candidate = candidates.setdefault(address, CandidateAddress(expected_id))
        if urgent:
            candidate.expected_id, candidate.miss_count = expected_id, 0
            if (peer := self.find_by_address(address)) and not peer.alive:
                peer.miss_count = 0
        return candidate

    def record_inbound_probe(self, address: Address, node_id: str) -> bool:
        """Record a probe from a node that is not marked alive. Return False if only it can connect."""
        candidate = self.add_candidate(address, node_id)
        candidate.one_way_count += candidate.miss_count > 0
        return self.add_candidate(address, node_id, urgent=True).one_way_count < PROBES_PER_CANDIDATE

    def get_expected_id(self, address: Address) -> str | None:
        if peer := self.find_by_address(address):
            return peer.id
        return self.candidates[address].expected_id if address in self.candidates else None

    def set_source_addresses(
        self, source: str, addresses: Collection[Address], expected_id: str | None
    ) -> None:
        """Set the addresses that a seed or an mDNS record lists. They are probed as long as it does."""
        for address, candidate in self.candidates.items():
            if address not in addresses:
                candidate.sources.discard(source)
        for address in addresses:
            self.add_candidate(address, expected_id, urgent=expected_id is not None).sources.add(source)

    def reset_probe_timers(self) -> None:
        for candidate in self.candidates.values():
            candidate.probed_at = -math.inf
        for peer in self.peers.values():
            peer.probed_at = -math.inf

    def iter_probe_times(
        self, neighbours: Collection[str], pending: Collection[str]
    ) -> Iterator[tuple[float, Address]]:
        """Yield when each address is next due for a probe, peers first and then candidates."""
        # However large the fleet, the peers that are not neighbours cost about two probes an interval.
        background = max(1, (len(self.peers) - len(neighbours)) / 2)
        live_addresses = set()
        for peer in self.peers.values():
            if not peer.alive:
                backoff = _compute_backoff(peer.miss_count - MISSES_BEFORE_DEAD)
                intervals = max(backoff, background if peer.miss_count > 9 else 0)
            elif peer.is_suspect or peer.id in pending:
                intervals = 0.25
            else:
                intervals = 1 if peer.id in neighbours else background
            if peer.alive:
                live_addresses.add(peer.address)
            yield peer.probed_at + intervals * self._interval_s, peer.address
        for address, candidate in self.candidates.items():
            expected = self.peers.get(candidate.expected_id or "")
            if address not in live_addresses and not (expected and expected.alive):
                yield candidate.probed_at + _compute_backoff(candidate.miss_count) * self._interval_s, address

    def record_probe_start(self, address: Address, now: float) -> None:
        for peer in self._list_peers_at(address):
            peer.probed_at = now
        if candidate := self.candidates.get(address):
            candidate.probed_at = now

    def record_response(
        self, address: Address, node_id: str, session: bytes, counter: int, rtt_s: float, now: float
    ) -> Peer | None:
        """Return the peer, or None if the table is full or another live process has `node_id`."""
        if candidate := self.candidates.get(address):
            candidate.expected_id, candidate.miss_count, candidate.one_way_count = node_id, 0, 0
        peer = self.peers.get(node_id)
        if peer is None and len(self.peers) >= MAX_ENTRIES:
            return None
        if peer and peer.alive and peer.session != session and peer.address != address:
            return None
        if peer is None or peer.session != session:
            peer = Peer(id=node_id, session=session, address=address, window=ReplayWindow(counter))
            self.peers[node_id] = peer
        if not peer.alive:
            peer.address = address
        if peer.address == address:
            peer.record_probe(responded=True)
            peer.seen_at = now
            peer.rtts_s.append(rtt_s)
        return peer

    def record_misses(self, address: Address, responder: Peer | None) -> list[Peer]:
        """Count a miss for each entry at `address` but `responder`, and return the peers that became dead."""
        if responder is None and (candidate := self.candidates.get(address)):
            candidate.miss_count += 1
        silent = [peer for peer in self._list_peers_at(address) if peer is not responder]
        return [peer for peer in silent if peer.record_probe(responded=False)]

    def prune_expired(self, now: float) -> None:
        oldest = now - EXPIRY_INTERVALS * self._interval_s
        self.peers = {name: peer for name, peer in self.peers.items() if peer.alive or peer.seen_at > oldest}
        self.candidates = {
            address: candidate
            for address, candidate in self.candidates.items()
            if candidate.sources or candidate.miss_count < PROBES_PER_CANDIDATE
        }

    def _list_peers_at(self, address: Address) -> list[Peer]:
        return [peer for peer in self.peers.values() if peer.address == address]


def _compute_backoff(miss_count: int) -> float:
    """Return the probe intervals to wait after `miss_count` misses."""
    return min(MAX_RETRY_INTERVALS, 0.25 * 2 ** min(max(miss_count, 0), 8))
