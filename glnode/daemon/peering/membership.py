"""Sends and handles probes, which establish liveness, round-trip times and links."""

import asyncio
import contextlib
import logging
import math
import random
import time
from collections.abc import Callable, Collection, Iterable
from typing import Protocol

from glnode.common.errors import PeerError
from glnode.daemon.peering import probes
from glnode.daemon.peering.address import Address, Unreachable
from glnode.daemon.peering.channel import Channel
from glnode.daemon.peering.envelope import ANY_SESSION, Envelope
from glnode.daemon.peering.peer_table import Peer, PeerTable
from glnode.daemon.peering.probes import Probe, ProbeResponse
from glnode.daemon.peering.settings import PeerSettings
from glnode.protocol.guards import describe_signature_difference
from glnode.protocol.overlay import Overlay

MAX_CONCURRENT_PROBES = 64
MEMBERS_PER_RESPONSE = 8
MAX_ONE_WAY_RESPONSES = 20
_PORT_HINT = "open or forward that peer port, or set its peers.advertise"

log = logging.getLogger(__name__)


class Problems(Protocol):
    """Displays persistent errors to the operator."""

    def report(self, source: str, text: str, /) -> None: ...
    def clear(self, source: str, /) -> None: ...


class Membership:
    def __init__(
        self,
        node_id: str,
        signature: str,
        settings: PeerSettings,
        overlay: Overlay,
        channel: Channel,
        on_neighbours: Callable[[frozenset[str]], None],
        problems: Problems,
    ) -> None:
        self.table = PeerTable(settings.probe_interval_s)
        self.overlay = overlay
        self.neighbours: frozenset[str] = frozenset()
        self._id = node_id
        self._signature = signature
        self._settings = settings
        self._channel = channel
        self._on_neighbours = on_neighbours
        self._problems = problems
        self._started = time.monotonic()
        self._present = True
        self._older_duplicate: Address | None = None  # of an older process with the same id
        self._local_addresses: set[Address] = set()
        self._probing: set[Address] = set()
        self._changed = asyncio.Event()

    @property
    def is_participating(self) -> bool:
        return self._present and self._older_duplicate is None

    def set_present(self, present: bool) -> None:
        self._present = present
        if not present:
            self._mark_dead(self.table.list_alive())
        self.reset_probe_timers()

    def reset_probe_timers(self) -> None:
        self.table.reset_probe_timers()
        self._changed.set()

    def set_source_addresses(
        self, source: str, addresses: Collection[Address], expected_id: str | None
    ) -> None:
        if expected_id is None or self._is_relevant(expected_id):
            self.table.set_source_addresses(source, addresses, expected_id)
            self._changed.set()

    async def handle_probe(self, envelope: Envelope, peer: Peer | None, remote: str) -> bytes:
        """Return the response. An unknown session may be a replay, so its probe only triggers one back."""
        probe = probes.decode(Probe, envelope.content)
        self._channel.emulator.check_link(probe.id)
        has_capacity = None
        if peer and peer.alive:
            has_capacity = self.overlay.on_request(peer.id, probe.requests_link)
            self._publish_neighbours()
        elif probe.signature != self._signature:
            self._channel.rejections.record_rejection(self._make_signature_error(probe.signature), remote)
        else:
            self._schedule_return_probe(probe, remote)
        others = [member for member in self.table.list_alive() if member is not peer]
        members = random.sample(
            others, min(len(others), MEMBERS_PER_RESPONSE if peer else probes.MAX_MEMBERS)
        )
        response = ProbeResponse(
            id=self._id,
            signature=self._signature,
            probe_counter=envelope.counter,
            uptime_s=time.monotonic() - self._started,
            has_capacity=has_capacity,
            members=[(member.id, str(member.address)) for member in members],
        )
        sealed = self._channel.sealer.encrypt_content(envelope.sender, probes.encode(response))
        await self._channel.emulator.wait_for_transmission(probe.id, len(sealed))
        return sealed

    def _schedule_return_probe(self, probe: Probe, remote: str) -> None:
        address = Address(remote, probe.port)
        if probe.advertise:
            address = Address.parse(probe.advertise, probe.port)
        if not self.table.record_inbound_probe(address, probe.id):
            message = f"{probe.id} reaches this node, which cannot reach it at {address}; {_PORT_HINT}"
            self._channel.rejections.record_rejection(PeerError("unreachable", message), remote)
        self._changed.set()

    async def run_probe_loop(self, local_port: int) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._changed.clear()
                now = time.monotonic()
                self.table.prune_expired(now)
                next_due = now + self._settings.probe_interval_s
                for due, address in list(self.table.iter_probe_times(self.neighbours, self.overlay.pending)):
                    if due > now:
                        next_due = min(next_due, due)
                    elif self._can_probe(address):
                        self.table.record_probe_start(address, now)
                        self._probing.add(address)
                        tasks.create_task(self._probe_address(address, local_port))
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(max(next_due - now, 0.002)):
                        await self._changed.wait()

    def _can_probe(self, address: Address) -> bool:
        if not self._present or address in self._probing or address in self._local_addresses:
            return False
        peer = self.table.find_by_address(address)
        has_slot = len(self._probing) < MAX_CONCURRENT_PROBES or (peer is not None and peer.alive)
        return has_slot and self._older_duplicate in (None, address)

    async def _probe_address(self, address: Address, local_port: int) -> None:
        peer = None
        try:
            peer = await self._exchange_probe(address, local_port)
        except PeerError as error:
            self._channel.rejections.record_rejection(error, address.host)
        except Unreachable:
            if address == self._older_duplicate:
                self._older_duplicate = None
                self._problems.clear("identity")
        self._probing.discard(address)
        self._mark_dead(self.table.record_misses(address, responder=peer))
        self._changed.set()

    async def _exchange_probe(self, address: Address, local_port: int) -> Peer | None:
        channel, sealer = self._channel, self._channel.sealer
        known = self.table.find_by_address(address)
        probe = Probe(
            id=self._id,
            signature=self._signature,
            port=local_port,
            advertise=self._settings.advertise,
            requests_link=known is not None and known.id in self.overlay.selected,
        )
        sealed = sealer.encrypt_content(known.session if known else ANY_SESSION, probes.encode(probe))
        counter, sent_at = sealer.counter, time.monotonic()
        body = await channel.post_envelope(
            self.table.get_expected_id(address), address, sealed, self._settings.timeout_s
        )
        now = time.monotonic()
        envelope = sealer.open(body)
        response = probes.decode(ProbeResponse, envelope.content)
        if (envelope.recipient, response.probe_counter) != (sealer.session, counter):
            raise PeerError("replay", "it responds to an earlier probe")
        if response.id == self._id:
            self._handle_duplicate_id(
                address, envelope.sender, is_older=response.uptime_s > now - self._started
            )
            return None
        if response.signature != self._signature:
            raise self._make_signature_error(response.signature)
        channel.emulator.check_link(response.id)
        peer = (
            self._accept_response(address, response, envelope, now - sent_at, now)
            if self.is_participating
            else None
        )
        if peer and peer is known:
            self.overlay.on_response(peer.id, probe.requests_link, response.has_capacity)
            peer.one_way_count = peer.one_way_count + 1 if response.has_capacity is None else 0
            if peer.one_way_count >= MAX_ONE_WAY_RESPONSES:
                message = f"{peer.id} responds, but cannot reach this node's port {local_port}; {_PORT_HINT}"
                channel.rejections.record_rejection(PeerError("one_way", message), address.host)
        elif peer:
            peer.probed_at = -math.inf  # a link request needs the session, which is known only now
        return peer

    def _accept_response(
        self, address: Address, response: ProbeResponse, envelope: Envelope, rtt_s: float, now: float
    ) -> Peer | None:
        for member, text in response.members:
            member_address = Address.parse(text)
            if self._is_relevant(member) and (address.is_loopback or not member_address.is_loopback):
                self.table.add_candidate(member_address, member)
        before = self.table.peers.get(response.id)
        was_alive = before is not None and before.alive
        peer = self.table.record_response(address, response.id, envelope.sender, envelope.counter, rtt_s, now)
        if peer is None:
            return None
        if peer is not before or not was_alive:
            log.info("Peer %s is up at %s.", peer.id, address)
            # Links agreed before it was down, or with its previous process, are invalid.
            self.overlay.remove_peer(peer.id)
            self._publish_neighbours()
        self.overlay.record_rtt(peer.id, peer.rtt_s)
        return peer

    def _handle_duplicate_id(self, address: Address, session: bytes, is_older: bool) -> None:
        if session == self._channel.sealer.session:
            self._local_addresses.add(address)
        elif is_older:
            self._older_duplicate = address
            self.table.add_candidate(address, self._id, urgent=True)
            self._mark_dead(self.table.list_alive())
            self._problems.report(
                "identity",
                f"Another node at {address} already has the id {self._id}, so this one stays out of the "
                "fleet. Was the state directory copied? Give this node its own id with --set name=NAME.",
            )

    def _is_relevant(self, node_id: str) -> bool:
        return node_id == self._id or self.overlay.can_link(node_id)

    def _mark_dead(self, peers: Iterable[Peer]) -> None:
        for peer in peers:
            log.info("Peer %s is down.", peer.id)
            peer.alive = False
            self.overlay.remove_peer(peer.id)
        self._publish_neighbours()

    def _publish_neighbours(self) -> None:
        if (neighbours := self.overlay.neighbours) != self.neighbours:
            self.neighbours = neighbours
            log.debug("Neighbours: %s.", ", ".join(sorted(neighbours)) or "none")
            self._on_neighbours(neighbours)

    def _make_signature_error(self, signature: str) -> PeerError:
        hint = describe_signature_difference(self._signature, signature)
        return PeerError("model", f"it runs {signature} and this node runs {self._signature}: {hint}")
