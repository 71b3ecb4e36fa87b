"""A node's connection to its fleet: runs discovery and probing, and transports the core's messages."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from glnode.common.errors import InputError, PeerError
from glnode.daemon.peering.address import Address, Unreachable
from glnode.daemon.peering.channel import Channel
from glnode.daemon.peering.membership import Membership, Problems
from glnode.daemon.peering.peer_table import MAX_RETRY_INTERVALS, Peer
from glnode.daemon.peering.probes import GOSSIP
from glnode.daemon.peering.settings import PeerSettings
from glnode.protocol import wire
from glnode.protocol.messages import Message, ModelMessage
from glnode.protocol.overlay import Overlay, OverlaySettings

MAX_SENDS_PER_PEER = 4
MODEL_TIMEOUT_FACTOR = 5

log = logging.getLogger(__name__)


class PeerNetwork:
    def __init__(
        self,
        node_id: str,
        settings: PeerSettings,
        overlay: OverlaySettings,
        signature: str,
        weight_count: int,
        on_message: Callable[[str, Message], None],
        on_neighbours: Callable[[frozenset[str]], None],
        problems: Problems,
    ) -> None:
        self._channel = Channel(settings)
        self.port: int | None = None
        self.messages_sent = 0
        self.bytes_sent = 0
        self.refused = self._channel.rejections.counts
        self._id = node_id
        self._settings = settings
        self._on_message = on_message
        self._timeout_s = MODEL_TIMEOUT_FACTOR * settings.timeout_s
        self._max_bytes = wire.compute_size_limit(weight_count)
        self._members = Membership(
            node_id, signature, settings, Overlay(node_id, overlay), self._channel, on_neighbours, problems
        )
        self._sending: Counter[str] = Counter()
        self._mdns_task: asyncio.Task[None] | None = None
        self._retry_s = MAX_RETRY_INTERVALS * settings.probe_interval_s
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        settings, sealer = self._settings, self._channel.sealer
        if not sealer.keys:
            log.info(
                "No cluster key, so this node learns alone. To join a fleet, give every node the same "
                "peers.keys (`glnode init` makes one), and --seed-peer where mDNS does not reach."
            )
            return
        from glnode.daemon.peering.discovery import poll_seed  # loads zeroconf

        self.port = await self._channel.open(self._handle_request, self._max_bytes, self._timeout_s)
        log.info(
            "Listening for peers on %s. Link shaping: %s.",
            Address(settings.host, self.port),
            settings.shaping,
        )
        self._spawn_task(self._members.run_probe_loop(self.port))
        for seed in settings.seeds:
            self._spawn_task(poll_seed(seed, self._members.set_source_addresses, self._retry_s))
        self._start_mdns(self.port)

    async def replace_keys(self, keys: list[bytes]) -> None:
        """Use `keys` from now on. A started node that had no key begins to listen for peers."""
        sealer = self._channel.sealer
        if keys == sealer.keys:
            return
        if not keys:
            raise InputError("peers.keys: no cluster key is left. To leave the fleet, restart the node.")
        sealer.keys = keys
        if self.port is None:
            try:
                await self.start()
            except InputError:
                sealer.keys = []
                raise
            return
        self._members.reset_probe_timers()
        if self._mdns_task:
            self._mdns_task.cancel()
            await asyncio.wait([self._mdns_task])
            self._start_mdns(self.port)

    def _start_mdns(self, port: int) -> None:
        from glnode.daemon.peering.discovery import Mdns

        if self._settings.mdns:
            sealer, on_addresses = self._channel.sealer, self._members.set_source_addresses
            mdns = Mdns(self._settings, self._id, sealer.session, port, sealer.key_tags, on_addresses)
            self._mdns_task = self._spawn_task(mdns.run(self._retry_s))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self.port is not None:
            await self._channel.close()

    @property
    def neighbours(self) -> frozenset[str]:
        return self._members.neighbours

    @property
    def cut(self) -> frozenset[str]:
        return self._channel.emulator.cut

    def peers(self) -> list[dict[str, Any]]:
        return [
            {
                "id": peer.id,
                "alive": peer.alive,
                "address": str(peer.address),
                "rtt_ms": round(1000 * peer.rtt_s, 3) if peer.alive else None,
                "neighbour": peer.id in self.neighbours,
                "long_link": peer.id in self.neighbours & self._members.overlay.long_links,
            }
            for _, peer in sorted(self._members.table.peers.items())
        ]

    def set_cut(self, peers: Iterable[str]) -> None:
        """Drop all traffic to and from these peers, as a broken link would. Probes then detect it."""
        if (cut := frozenset(peers)) != self.cut:
            self._channel.emulator.cut = cut
            self._members.reset_probe_timers()

    def set_present(self, present: bool) -> None:
        """An absent node neither probes nor responds."""
        self._members.set_present(present)

    def send(self, peer_id: str, message: Message) -> asyncio.Task[None] | None:
        """Return the task that delivers `message`, or None if it is dropped, as for a peer that is slow."""
        peer = self._members.table.peers.get(peer_id)
        if peer is None or self._sending[peer_id] >= MAX_SENDS_PER_PEER:
            return None
        sealed = self._channel.sealer.encrypt_content(peer.session, GOSSIP + wire.encode(message))
        if isinstance(message, ModelMessage):
            self.messages_sent += 1
            self.bytes_sent += len(sealed)
        if self._channel.emulator.draw_loss(peer_id):
            return None
        self._sending[peer_id] += 1
        return self._spawn_task(self._send_envelope(peer, sealed))

    async def _send_envelope(self, peer: Peer, sealed: bytes) -> None:
        try:
            with contextlib.suppress(Unreachable, PeerError):  # probes detect and log the cause
                await self._channel.post_envelope(peer.id, peer.address, sealed, self._timeout_s)
        finally:
            self._sending -= Counter([peer.id])

    async def _handle_request(self, sealed: bytes, remote: str) -> bytes:
        envelope = self._channel.sealer.open(sealed)
        if not self._members.is_participating:
            raise Unreachable
        peer = None
        if envelope.recipient == self._channel.sealer.session:
            peer = self._members.table.find_by_session(envelope.sender)
        if peer and envelope.counter <= peer.window.start:
            peer = None  # it precedes the first probe response: sent concurrently, or replayed
        if peer:
            self._channel.emulator.check_link(peer.id)
            peer.window.accept_counter(envelope.counter)
        if not envelope.content.startswith(GOSSIP):
            return await self._members.handle_probe(envelope, peer, remote)
        if peer is None:
            raise PeerError("session", "it is for another process, or its sender is not verified yet")
        self._on_message(peer.id, wire.decode(envelope.content[1:]))
        return b""

    def _spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
