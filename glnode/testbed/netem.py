"""Shape the traffic that leaves one host with tc: for each peer a class, a netem leaf and a filter."""

import subprocess
from collections.abc import Callable, Mapping
from ipaddress import IPv4Address

from glnode.common.errors import InputError
from glnode.topology.links import LinkShape

# htb only sorts packets, since prio stops at 16 bands. Its own limits are far above any link's.
_UNLIMITED = "rate 100gbit burst 10m cburst 10m quantum 65536"


def run_tc(batch: str) -> None:
    try:
        subprocess.run(["tc", "-batch", "-"], input=batch, capture_output=True, text=True, check=True)
    except FileNotFoundError:
        raise InputError("tc is not installed; it comes with iproute2") from None
    except subprocess.CalledProcessError as error:
        raise InputError(f"tc failed: {' '.join(error.stderr.split())}") from None


def format_netem_options(shape: LinkShape) -> str:
    options = f"delay {shape.delay_ms:.3f}ms {shape.jitter_ms:.3f}ms loss {100 * shape.loss:.4f}%"
    if shape.bandwidth_mbps is not None:
        options += f" rate {round(shape.bandwidth_mbps * 1e6)}bit"
    return options


class Shaper:
    """The qdiscs of one network device. Traffic to addresses other than peers' is not shaped."""

    def __init__(
        self, shapes: Mapping[str, LinkShape], device: str = "eth0", tc: Callable[[str], None] = run_tc
    ) -> None:
        self._shapes = shapes
        self._device = f"dev {device}"
        self._tc = tc
        self._class_ids = {peer: class_id for class_id, peer in enumerate(shapes, start=2)}  # 1: is the root
        self._routed: dict[str, IPv4Address] = {}

    def install(self) -> None:
        """Replace whatever queues the device has. Raises InputError where the kernel cannot."""
        # An htb root cannot replace itself, so it is first replaced by pfifo.
        lines = [
            f"qdisc replace {self._device} root handle fffe: pfifo",
            f"qdisc replace {self._device} root handle 1: htb",
        ]
        for peer, class_id in self._class_ids.items():
            lines += [
                f"class add {self._device} parent 1: classid 1:{class_id:x} htb {_UNLIMITED}",
                f"qdisc add {self._device} parent 1:{class_id:x} handle {class_id:x}: "
                f"netem {format_netem_options(self._shapes[peer])}",
            ]
        self._routed = {}
        self._run_batch(lines)

    def set_routes(self, addresses: Mapping[str, IPv4Address]) -> None:
        """Direct each peer's packets to its qdisc. Only filters of changed `addresses` are replaced."""
        routes = {peer: address for peer, address in addresses.items() if peer in self._class_ids}
        lines = []
        for peer, class_id in self._class_ids.items():
            if self._routed.get(peer) == routes.get(peer):
                continue
            # A u32 filter's match cannot be changed in place, so each has a priority to delete it by.
            selector = f"{self._device} parent 1: protocol ip prio {class_id}"
            if peer in self._routed:
                lines.append(f"filter del {selector}")
            if peer in routes:
                lines.append(
                    f"filter add {selector} u32 match ip dst {routes[peer]}/32 flowid 1:{class_id:x}"
                )
        if lines:
            self._run_batch(lines)
        self._routed = routes

    def _run_batch(self, lines: list[str]) -> None:
        self._tc("".join(f"{line}\n" for line in lines))
