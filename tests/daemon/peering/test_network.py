"""Real sockets on loopback, with several nodes in one event loop."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import networkx as nx
import pytest

from glnode.common.errors import InputError
from glnode.daemon.gossip import Gossip
from glnode.daemon.peering import discovery
from glnode.daemon.peering.settings import PeerSettings, generate_key
from glnode.protocol.learner import Model
from glnode.protocol.overlay import OverlaySettings
from glnode.protocol.settings import ProtocolSettings
from tests.protocol.driver import QuadraticLearner, make_weights
from tests.waiting import find_free_port, wait_until_async

KEY = generate_key()


class Problems(dict):
    report = dict.__setitem__

    def clear(self, source):
        self.pop(source, None)


@pytest.fixture
async def start():
    started = []

    async def start(
        name, *seeds, learner=None, signature="quadratic-1/init0/900s", overlay=None, protocol=None, **peers
    ):
        defaults = {"keys": [KEY], "host": "127.0.0.1", "port": 0, "mdns": False, "probe_interval_s": 0.2}
        node = Gossip(
            name,
            protocol=ProtocolSettings(interval_s=0.05, settle_updates=10**6, **protocol or {}),
            overlay=overlay or OverlaySettings(),
            peers=PeerSettings(**defaults | peers, seeds=[get_address(seed) for seed in seeds]),
            learner=learner or QuadraticLearner(),
            signature=signature,
            compute=compute,
            on_update=lambda: None,
            problems=(problems := Problems()),
        )
        node.problems = problems
        await node.start()
        started.append(node)
        return node

    with ThreadPoolExecutor(1) as compute:
        yield start
        await asyncio.gather(*(node.stop() for node in started))


def get_address(seed):
    return seed if isinstance(seed, str) else f"127.0.0.1:{seed.network.port}"


def list_alive(node):
    return {peer["id"] for peer in node.network.peers() if peer["alive"]}


async def wait_until_linked(*nodes):
    await wait_until_async(lambda: all(len(node.network.neighbours) == len(nodes) - 1 for node in nodes))


async def post_body(node, body):
    async with (
        aiohttp.ClientSession() as client,
        client.post(f"http://{get_address(node)}/gossip", data=body) as reply,
    ):
        return reply.status, await reply.read()


async def test_nodes_find_each_other_by_mdns_and_ignore_another_cluster(start, caplog):
    caplog.set_level("DEBUG", "glnode.daemon.peering.discovery")
    key = generate_key()
    outsider = await start("a", mdns=True, keys=[generate_key()])
    a, b = [await start(name, mdns=True, keys=[key]) for name in "ab"]
    await wait_until_linked(a, b)
    await wait_until_async(lambda: caplog.text.count("another cluster key") >= 4)
    assert (list_alive(a), list_alive(outsider)) == ({"b"}, set())
    assert not (outsider.network.refused or a.network.refused["key"] or b.network.refused["key"])
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


async def test_an_address_assigned_after_start_is_announced(start, monkeypatch):
    # The host has no interface at first. Only loopback addresses follow, which keeps mDNS on loopback.
    assigned = []
    monkeypatch.setattr(discovery, "list_local_addresses", lambda: list(assigned))
    key = generate_key()
    a = await start("a", mdns=True, keys=[key], host="0.0.0.0")
    b = await start("b", mdns=True, keys=[key])
    await wait_until_async(lambda: b.node.counters.updates > 10)
    assert not list_alive(b)
    assigned.append("127.0.0.1")
    await wait_until_linked(a, b)
    assigned.append("127.0.0.2")
    await wait_until_async(lambda: ("127.0.0.2", a.network.port) in b.network._members.table.candidates)


async def test_keys_are_rotated_at_run_time_and_a_revoked_key_is_rejected(start):
    old, new = PeerSettings(keys=[KEY, generate_key()]).load_keys()
    a = await start("a")
    b, revoked = await start("b", a), await start("c", a)
    await wait_until_linked(a, b, revoked)
    for keys in ([old, new], [new, old], [new]):
        for node in (a, b):
            await node.network.replace_keys(keys)
    await wait_until_async(lambda: a.network.neighbours == {"b"} and not list_alive(revoked))
    with pytest.raises(InputError, match="no cluster key is left"):
        await a.network.replace_keys([])
    merges = a.node.counters.merges
    await wait_until_async(lambda: a.node.counters.merges > merges + 3)


async def test_nodes_given_a_key_at_run_time_find_each_other_by_mdns(start):
    nodes = await start("a", mdns=True, keys=[]), await start("b", mdns=True, keys=[generate_key()])
    keys = PeerSettings(keys=[generate_key()]).load_keys()
    for node in nodes:
        await node.network.replace_keys(keys)
    await wait_until_linked(*nodes)


async def test_one_seed_reveals_the_fleet_and_a_node_with_no_data_gets_a_model(start):
    a = await start("a")
    b = await start("b", f"localhost:{a.network.port}")
    c = await start("c", b, learner=QuadraticLearner(target=None))
    await wait_until_linked(a, b, c)
    await wait_until_async(lambda: c.node.served == pytest.approx(make_weights(1), abs=0.05))
    assert a.network.bytes_sent > a.network.messages_sent > 0


async def test_neighbours_are_bounded_mutual_and_connected(start):
    overlay = OverlaySettings(nearest=1, max_neighbours=4)
    nodes = {"n0": await start("n0", overlay=overlay, probe_interval_s=0.5)}
    for i in range(1, 8):
        nodes[f"n{i}"] = await start(f"n{i}", nodes["n0"], overlay=overlay, probe_interval_s=0.5)

    def is_stable():
        graph = nx.DiGraph({name: list(node.network.neighbours) for name, node in nodes.items()})
        known = all(len(list_alive(node)) == 7 for node in nodes.values())
        bounded = max(degree for _, degree in graph.out_degree) <= 4
        return known and bounded and nx.is_strongly_connected(graph) and nx.reciprocity(graph) == 1

    assert await wait_until_async(is_stable)


async def test_node_starts_before_its_seed_and_knows_itself_among_the_seeds(start):
    own, other = find_free_port(), find_free_port()
    a = await start("a", f"127.0.0.1:{own}", f"127.0.0.1:{other}", port=own)
    await wait_until_async(lambda: a.node.counters.updates > 5)
    assert a.network.peers() == []
    await wait_until_linked(a, await start("b", port=other))
    assert not a.problems and not a.network.refused["unreachable"]


async def test_dead_peer_is_dropped_and_taken_back_on_another_port(start):
    a = await start("a")
    b = await start("b", a)
    await wait_until_linked(a, b)
    await b.stop()
    await wait_until_async(lambda: not list_alive(a) and not a.network.neighbours)
    again = await start("b", a)
    await wait_until_linked(a, again)
    assert [peer["address"] for peer in a.network.peers()] == [get_address(again)]


async def test_copy_of_a_node_is_told_so_and_takes_over_when_the_first_ends(start):
    a = await start("a")
    first = await start("b", a)
    await wait_until_linked(a, first)
    copy = await start("b", a)
    await wait_until_async(lambda: "copied" in copy.problems.get("identity", ""))
    assert not first.problems and not copy.network.neighbours
    assert [peer["address"] for peer in a.network.peers()] == [get_address(first)]
    await first.stop()
    await wait_until_linked(a, copy)
    assert not copy.problems


@pytest.mark.parametrize(
    ("difference", "reason", "words"),
    [
        ({"keys": [generate_key()]}, "key", "cluster key"),
        ({"signature": "lstm-1/init0/900s"}, "model", "learning.model differs"),
        ({"signature": "quadratic-1/init7/900s"}, "model", ": learning.init_seed must be equal"),
    ],
)
async def test_incompatible_peer_is_rejected_counted_and_explained_once(
    start, caplog, difference, reason, words
):
    a = await start("a")
    b = await start("b", a, **difference)
    await wait_until_async(lambda: min(a.network.refused[reason], b.network.refused[reason]) >= 3)
    assert a.network.peers() == b.network.peers() == []
    assert sum(words in record.message for record in caplog.records) == 2  # once by each node


async def test_nodes_halfway_through_a_key_rotation_still_link(start):
    new = generate_key()
    a = await start("a", keys=[KEY, new])
    b = await start("b", a, keys=[new, KEY])
    await wait_until_linked(a, b)
    assert not a.network.refused["key"]


async def test_bad_bodies_are_rejected_and_counted(start):
    a = await start("a")
    answers = [await post_body(a, body) for body in (b"junk", b"\x02" + bytes(99), b"\x01" + bytes(99))]
    assert answers == [(400, b"malformed"), (400, b"version"), (400, b"key")]
    reader, writer = await asyncio.open_connection("127.0.0.1", a.network.port)
    writer.write(b"POST /gossip HTTP/1.1\r\nHost: a\r\nContent-Length: 9999999999\r\n\r\n")
    assert b" 413 " in await reader.read()
    writer.close()
    assert a.network.refused == {"malformed": 1, "version": 1, "key": 1, "oversized": 1}


async def test_recorded_messages_cannot_be_replayed_even_after_a_restart(start):
    port, recorded = find_free_port(), []

    async def record_request(request):
        recorded.append(await request.read())
        status, body = await post_body(f"127.0.0.1:{port}", recorded[-1])
        return aiohttp.web.Response(status=status, body=body)

    proxy = await asyncio.get_running_loop().create_server(aiohttp.web.Server(record_request), "127.0.0.1", 0)
    through = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    a = await start("a", port=port, advertise=through)
    b = await start("b", through)
    await wait_until_async(lambda: a.node.counters.merges > 3)
    await b.stop()
    proxy.close()
    replayed = recorded[:-4]  # the last few may not have arrived
    for target in ("same process", "restarted"):
        if target == "restarted":
            await a.stop()
            a = await start("a", port=port)
        await wait_until_async(lambda a=a: not list_alive(a))
        received = a.node.counters.received
        for body in replayed:
            await post_body(a, body)
        assert (a.node.counters.received, list_alive(a)) == (received, set())
        assert a.network.refused["replay" if target == "same process" else "session"] > 0


async def test_peers_that_hang_delay_nobody_and_are_disconnected(start):
    connections = []
    silent_server = await asyncio.start_server(lambda _, writer: connections.append(writer), "127.0.0.1", 0)
    a = await start("a", f"127.0.0.1:{silent_server.sockets[0].getsockname()[1]}", timeout_s=0.5)
    stalled = []
    for opening in (
        b"",
        b"POST /gos",
        b"POST /gossip HTTP/1.1\r\nHost: a\r\nContent-Length: 500\r\n\r\nhalf",
    ):
        stalled.append(await asyncio.open_connection("127.0.0.1", a.network.port))
        stalled[-1][1].write(opening)
    await start("b", a)
    await wait_until_async(lambda: a.node.counters.merges > 3 and len(connections) > 1)
    for reader, writer in stalled:
        assert b"200" not in await asyncio.wait_for(reader.read(), 30)
        writer.close()
    silent_server.close()
    for writer in connections:
        writer.close()


async def test_unreachable_advertised_address_is_explained(start, caplog):
    a = await start("a")
    await start("b", a, advertise=f"127.0.0.1:{find_free_port()}")
    await wait_until_async(
        lambda: "which cannot reach it" in caplog.text and "but cannot reach this" in caplog.text
    )
    assert not a.network.neighbours


async def test_seeds_work_when_mdns_cannot_start(start, caplog, monkeypatch):
    def raise_no_device(*_, **__):
        raise OSError(19, "No such device")

    monkeypatch.setattr("glnode.daemon.peering.discovery.AsyncZeroconf", raise_no_device)
    a = await start("a", mdns=True)
    await wait_until_linked(a, await start("b", a))
    assert "mDNS cannot start" in caplog.text


async def test_emulated_delay_shows_in_the_round_trip_and_a_cut_link_heals(start):
    shaped = {"shaping": "emulated", "links": {name: {"delay_ms": 40} for name in "ab"}}
    a = await start("a", **shaped)
    b = await start("b", a, **shaped)
    await wait_until_linked(a, b)
    assert a.network.peers()[0]["rtt_ms"] >= 79
    a.network.set_cut({"b"})
    await wait_until_async(lambda: not list_alive(a) and not list_alive(b))
    a.network.set_cut(())
    await wait_until_linked(a, b)


async def test_node_that_leaves_drops_its_model_and_gets_a_model_again_on_return(start):
    a = await start("a")
    b = await start("b", a, learner=QuadraticLearner(target=None))
    await wait_until_async(lambda: b.node.model.age > 0)
    b.leave()
    await wait_until_async(lambda: not list_alive(a))
    assert b.node.model.age == 0 and not b.node.served.any()
    b.join()
    await wait_until_async(lambda: b.node.model.age > 0)


async def test_a_learner_that_raises_is_reported_and_tried_again(start):
    a = await start("a", learner=(learner := QuadraticLearner(rate="fast")))
    await wait_until_async(lambda: "learning" in a.problems and a.node.state == "FAILED")
    learner.rate = 0.2
    await wait_until_async(lambda: a.node.counters.updates > 0)
    assert not a.problems


async def test_a_failed_job_of_a_replaced_model_is_ignored(start):
    began, released = threading.Event(), threading.Event()

    class FailsOnce(QuadraticLearner):
        def train(self, model):
            if began.is_set():
                return super().train(model)
            began.set()
            released.wait(60)
            raise RuntimeError("the first job fails")

    a = await start("a", learner=FailsOnce())
    reported = []
    a.problems.report = lambda source, text: reported.append(text)
    await wait_until_async(began.is_set)
    a.replace(Model(make_weights(0.5), 1000))
    released.set()
    await wait_until_async(lambda: a.node.model.age > 1000)
    assert reported == []


async def test_persistent_rollbacks_are_reported_with_the_setting(start):
    a = await start("a", learner=(learner := QuadraticLearner(target=1000)))
    await wait_until_async(lambda: "protocol.max_weight" in a.problems.get("learning", ""))
    learner.target = 1
    await wait_until_async(lambda: not a.problems)


async def test_a_top_k_push_pull_node_and_a_default_node_merge_each_others_models(start):
    a = await start("a")
    b = await start(
        "b", a, protocol={"exchange": "push_pull", "compression": "top_k", "wait_for_transfers": True}
    )
    await wait_until_async(lambda: min(a.node.counters.merges, b.node.counters.merges) > 10)
    assert not (a.network.refused["malformed"] or b.network.refused["malformed"])


async def test_without_a_key_no_port_opens_and_a_busy_port_is_named(start, caplog):
    caplog.set_level("INFO")
    assert (await start("alone", keys=[])).network.port is None
    assert "glnode init" in caplog.text
    with pytest.raises(InputError, match="--peer-port"):
        await start("b", port=(await start("a")).network.port)
