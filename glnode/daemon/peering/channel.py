"""The layers under every exchange with a peer: encryption, link emulation and transport."""

import asyncio
from collections.abc import Awaitable, Callable

import numpy as np

from glnode.daemon.peering.address import Address, Unreachable
from glnode.daemon.peering.envelope import Sealer
from glnode.daemon.peering.rejections import RejectionLog
from glnode.daemon.peering.settings import PeerSettings


class LinkEmulator:
    """Applies a testbed's link cuts, and shapes outgoing traffic where netem is not available."""

    def __init__(self, settings: PeerSettings) -> None:
        self.cut: frozenset[str] = frozenset()
        self._shapers = {}
        if settings.shaping == "emulated":
            # The import loads networkx, which other nodes do not need.
            from glnode.topology.links import LinkShape, LinkShaper

            rng = np.random.default_rng()
            for peer, link in settings.links.items():
                shape = LinkShape(link.delay_ms, link.jitter_ms, link.loss, link.bandwidth_mbps)
                self._shapers[peer] = LinkShaper(shape, rng)

    def draw_loss(self, peer: str) -> bool:
        """Return whether a gossip message is lost. Probes never are, since TCP would retransmit them."""
        return peer in self._shapers and self._shapers[peer].draw_loss()

    def check_link(self, peer: str | None) -> None:
        if peer in self.cut:
            raise Unreachable

    async def wait_for_transmission(self, peer: str | None, size_bytes: int) -> None:
        self.check_link(peer)
        if peer is not None and (shaper := self._shapers.get(peer)):
            now = asyncio.get_running_loop().time()
            await asyncio.sleep(shaper.enqueue_message(size_bytes, now) + shaper.draw_delay_s() - now)


class Channel:
    def __init__(self, settings: PeerSettings) -> None:
        self.sealer = Sealer(settings.load_keys())
        self.emulator = LinkEmulator(settings)
        self.rejections = RejectionLog()
        self._settings = settings

    async def open(
        self, handle: Callable[[bytes, str], Awaitable[bytes]], max_bytes: int, timeout_s: float
    ) -> int:
        """Listen for requests, and return the port."""
        # The import loads aiohttp, which a node with no cluster key does not need.
        from glnode.daemon.peering.transport import Transport

        self._transport = Transport(handle, self.rejections.record_rejection, max_bytes, timeout_s)
        return await self._transport.start(self._settings.host, self._settings.port)

    async def close(self) -> None:
        await self._transport.stop()

    async def post_envelope(
        self, peer: str | None, address: Address, sealed: bytes, timeout_s: float
    ) -> bytes:
        await self.emulator.wait_for_transmission(peer, len(sealed))
        return await self._transport.post_body(address, sealed, timeout_s)
