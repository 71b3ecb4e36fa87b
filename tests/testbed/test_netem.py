"""The tc commands that containers run, replayed on a kernel that has netem."""

import re
from collections import defaultdict
from ipaddress import IPv4Address

import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.testbed.netem import Shaper, run_tc
from glnode.topology import default_topology
from glnode.topology.links import LinkShape, link_shape
from tests.testbed.qemu import run_on_netem_kernel


class Guest:
    """Writes a script in which each host is a network namespace on one bridge."""

    def __init__(self, hosts):
        self.addresses = {host: IPv4Address("10.0.0.1") + index for index, host in enumerate(hosts)}
        self.lines = ["ip link add bridge0 type bridge", "ip link set bridge0 up"]
        for host, address in self.addresses.items():
            self.lines += [
                f"ip netns add {host}",
                f"ip link add to-{host} master bridge0 up type veth peer name eth0 netns {host}",
                f"ip -n {host} address add {address}/24 dev eth0",
                f"ip -n {host} link set eth0 up",
            ]

    def make_shaper(self, host, shapes):
        return Shaper(shapes, tc=lambda batch: self.lines.append(f"tc -n {host} -batch - <<END\n{batch}END"))

    def move_host(self, host, address):
        self.addresses[host] = address
        self.lines += [f"ip -n {host} address flush eth0", f"ip -n {host} address add {address}/24 dev eth0"]

    def add_ping(self, label, source, target, count=3, size=56, gap_s=0.2):
        ping = f"ip netns exec {source} ping -s {size} -i {gap_s} {self.addresses[target]}"
        self.lines += [
            f"{ping} -c 1 -W 2 >/dev/null || true",  # the first answer also waits for ARP
            f"{ping} -c {count} -W 2 | sed 's/^/{label} {target} /'",
        ]

    def measure_round_trips_ms(self, work):
        output = run_on_netem_kernel("\n".join(self.lines), work)
        times = defaultdict(list)
        for label, target, time in re.findall(r"(\w+) (\w+) \d+ bytes from .* time=([\d.]+) ms", output):
            times[label, target].append(float(time))
        return times


@pytest.mark.slow
def test_delays_match_the_topology_with_twenty_peers_applied_twice_and_after_a_move(tmp_path):
    graph = default_topology(21)
    hub, *peers = graph
    # Delays 4 ms apart, so that a packet in another peer's queue cannot pass.
    for index, peer in enumerate(peers[5:]):
        graph.add_edge(hub, peer, delay_ms=20 + 4 * index)
    guest = Guest([*graph, "outsider"])
    shapers = {a: guest.make_shaper(a, {b: link_shape(graph, a, b) for b in graph if b != a}) for a in graph}
    for label in ("first", "second"):
        for shaper in shapers.values():
            shaper.install()
            shaper.set_routes(guest.addresses)
        for peer in [*peers, "outsider"]:
            guest.add_ping(label, hub, peer)
    guest.move_host(peers[-1], IPv4Address("10.0.0.200"))
    shapers[hub].set_routes(guest.addresses)
    for peer in peers:
        guest.add_ping("moved", hub, peer)

    times = guest.measure_round_trips_ms(tmp_path)

    gaps_ms = [
        abs(np.median(times[label, peer]) - 2 * link_shape(graph, hub, peer).delay_ms)
        for label in ("first", "second", "moved")
        for peer in peers
    ]
    print(f"largest gap between a round trip and the topology's: {np.max(gaps_ms):.2f} ms")
    assert np.max(gaps_ms) < 3
    assert max(times["second", "outsider"]) < 3


@pytest.mark.slow
def test_jitter_loss_and_rate_take_effect(tmp_path):
    shapes = {
        "jittery": LinkShape(20, jitter_ms=10),
        "lossy": LinkShape(1, loss=0.3),
        "narrow": LinkShape(0, bandwidth_mbps=0.1),
    }
    guest = Guest(["hub", *shapes])
    shaper = guest.make_shaper("hub", shapes)
    shaper.install()
    shaper.set_routes(guest.addresses)
    guest.add_ping("out", "hub", "jittery", count=100, gap_s=0.05)
    guest.add_ping("out", "hub", "lossy", count=500, gap_s=0.01)
    guest.add_ping("out", "hub", "narrow", size=1208)  # a frame of 10,000 bits

    times = guest.measure_round_trips_ms(tmp_path)

    assert 9 < min(times["out", "jittery"]) < 15
    assert 25 < max(times["out", "jittery"]) < 33
    assert len(times["out", "lossy"]) / 500 == pytest.approx(0.7, abs=0.1)
    assert np.median(times["out", "narrow"]) == pytest.approx(100, abs=3)


def test_only_a_peer_that_moved_has_its_filter_changed():
    batches = []
    shaper = Shaper({"a": LinkShape(5), "b": LinkShape(7)}, tc=batches.append)
    addresses = {"a": IPv4Address("10.0.0.1"), "b": IPv4Address("10.0.0.2")}
    shaper.set_routes(addresses)
    shaper.set_routes(addresses)
    shaper.set_routes(addresses | {"b": IPv4Address("10.0.0.9")})

    assert len(batches) == 2
    assert batches[1].splitlines() == [
        "filter del dev eth0 parent 1: protocol ip prio 3",
        "filter add dev eth0 parent 1: protocol ip prio 3 u32 match ip dst 10.0.0.9/32 flowid 1:3",
    ]


def test_missing_tc_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="iproute2"):
        run_tc("")
