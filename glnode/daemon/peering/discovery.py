"""Finds addresses to probe, by mDNS and by resolving seeds. Only a probe shows that a peer is alive."""

import asyncio
import logging
import socket
from collections.abc import Callable, Collection

import ifaddr
from zeroconf import Error as ZeroconfError
from zeroconf import IPVersion, ServiceStateChange
from zeroconf.asyncio import AsyncServiceBrowser, AsyncServiceInfo, AsyncZeroconf

from glnode.daemon.peering.address import Address
from glnode.daemon.peering.settings import PeerSettings

SERVICE = "_glnode._tcp.local."
MAX_TXT_BYTES = 200

# Takes a seed or record name, the addresses that it now resolves to, and the node id expected there.
OnAddresses = Callable[[str, Collection[Address], str | None], None]

log = logging.getLogger(__name__)


async def poll_seed(seed: str, on_addresses: OnAddresses, period_s: float) -> None:
    """Resolve `seed` every `period_s`, since a DNS name may gain and lose addresses."""
    host, port = Address.parse(seed)
    warned = False
    while True:
        try:
            records = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            if not warned:
                log.warning("Seed %s does not resolve (%s). Trying again in the background.", seed, error)
            warned = True
        else:
            on_addresses(f"seed {seed}", {Address(str(record[4][0]), port) for record in records}, None)
        await asyncio.sleep(period_s)


class Mdns:
    """Announces this process, and reports the others that share one of its keys."""

    def __init__(
        self,
        settings: PeerSettings,
        node_id: str,
        session: bytes,
        port: int,
        key_tags: set[str],
        on_addresses: OnAddresses,
    ) -> None:
        self._settings = settings
        self._node_id = node_id
        self._session = session
        self._port = port
        self._key_tags = key_tags
        self._on_addresses = on_addresses
        self._changes: asyncio.Queue[tuple[str, ServiceStateChange]] = asyncio.Queue(maxsize=4096)

    async def run(self, period_s: float) -> None:
        """Run until cancelled. The host's addresses are read every `period_s`, and a change restarts mDNS."""
        while True:
            interfaces = list_local_addresses()
            async with asyncio.TaskGroup() as tasks:
                responder = tasks.create_task(self._run_responder(interfaces))
                while list_local_addresses() == interfaces:  # noqa: ASYNC110 (there is no portable event)
                    await asyncio.sleep(period_s)
                responder.cancel()

    async def _run_responder(self, interfaces: list[str]) -> None:
        """Announce and browse until cancelled. If mDNS cannot start, log that and return."""
        zeroconf, session = None, self._session.hex()
        try:
            if self._settings.host not in ("0.0.0.0", "::", ""):
                interfaces = [socket.gethostbyname(self._settings.host)]
            if not interfaces:
                return
            zeroconf = AsyncZeroconf(interfaces, ip_version=IPVersion.V4Only)
            # The session names the record, so neither a shared host name nor a restart can collide.
            record = AsyncServiceInfo(
                SERVICE,
                f"{session}.{SERVICE}",
                port=self._port,
                # Another host cannot use a loopback address.
                parsed_addresses=[host for host in interfaces if not host.startswith("127.")] or interfaces,
                server=f"glnode-{session}.local.",
                properties=self._build_txt_properties(),
            )
            await zeroconf.async_register_service(record, cooperating_responders=True)
            async with AsyncServiceBrowser(zeroconf.zeroconf, SERVICE, handlers=[self._on_change]):
                await self._process_changes(zeroconf, record.name)
        except (OSError, RuntimeError, ZeroconfError) as error:
            log.warning("mDNS cannot start (%s). Peers can still be found with --seed-peer.", error)
        finally:
            if zeroconf:
                await zeroconf.async_close()

    def _build_txt_properties(self) -> dict[str, str]:
        properties = {
            "id": self._node_id,
            "keys": ",".join(sorted(self._key_tags)),
            "at": self._settings.advertise or "",
        }
        return {name: text for name, text in properties.items() if 0 < len(text.encode()) <= MAX_TXT_BYTES}

    def _on_change(self, name: str, state_change: ServiceStateChange, **_: object) -> None:
        if not self._changes.full():
            self._changes.put_nowait((name, state_change))

    async def _process_changes(self, zeroconf: AsyncZeroconf, local_name: str) -> None:
        slots = asyncio.Semaphore(32)
        async with asyncio.TaskGroup() as lookups:
            while True:
                name, change = await self._changes.get()
                if change is ServiceStateChange.Removed:
                    self._on_addresses(name, (), None)
                elif name != local_name:
                    await slots.acquire()
                    lookups.create_task(self._resolve_record(zeroconf, name)).add_done_callback(
                        lambda _: slots.release()
                    )

    async def _resolve_record(self, zeroconf: AsyncZeroconf, name: str) -> None:
        try:
            record = AsyncServiceInfo(SERVICE, name)
            if not await record.async_request(zeroconf.zeroconf, 10_000) or not record.port:
                return
            text = record.decoded_properties
            addresses = [Address(host, record.port) for host in record.parsed_addresses(IPVersion.V4Only)]
            if advertised := text.get("at"):
                addresses.append(Address.parse(advertised, record.port))
        except (ValueError, ZeroconfError):
            return
        if self._key_tags.intersection((text.get("keys") or "").split(",")):
            self._on_addresses(name, addresses[-16:], text.get("id"))
        elif addresses:
            log.debug("Ignoring the mDNS record of %s, which has another cluster key.", addresses[0])


def list_local_addresses() -> list[str]:
    """Return this host's IPv4 addresses, sorted."""
    return sorted(
        {ip.ip for adapter in ifaddr.get_adapters() for ip in adapter.ips if isinstance(ip.ip, str)}
    )
