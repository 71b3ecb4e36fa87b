"""Drives the protocol core of many nodes in virtual time: any learners on any graph."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import networkx as nx
import numpy as np

from glnode.common.errors import InputError
from glnode.protocol import wire
from glnode.protocol.counters import check_rollbacks
from glnode.protocol.jobs import Trained
from glnode.protocol.learner import Learner, Model
from glnode.protocol.liveness import MISSES_BEFORE_DEAD, FailureDetector
from glnode.protocol.messages import Message, ModelMessage, Send
from glnode.protocol.node import GossipNode, State
from glnode.sim.costs import CostMeter
from glnode.sim.events import EventQueue
from glnode.sim.faults import FaultInjector
from glnode.sim.hostile import Tamper, make_tamper
from glnode.sim.member import Member, SimulationContext
from glnode.sim.membership import Membership, OverlayLinks, TopologyLinks
from glnode.sim.network import NetworkModel
from glnode.sim.settings import SimSettings

# A run with no set end stops after this many update periods in which no node updated.
MAX_STALL_PERIODS = 50


class Fleet:
    """The same graph, learners, settings and seed give the same run.

    Schedule changes with `queue.at(time_s, fleet.fail, "node3")`, or make them between calls of `run`.
    """

    def __init__(
        self, graph: nx.Graph, learners: Mapping[str, Learner], settings: SimSettings, seed: int = 0
    ) -> None:
        check_node_names(graph, settings)
        self.settings = settings
        self.queue = EventQueue()
        self.costs = CostMeter.from_settings(settings.sim)
        self.members: dict[str, Member] = {}
        self.nodes: dict[str, GossipNode] = {}
        self.on_delivery: list[Callable[[str, str, Message], object]] = []  # sender, receiver, message
        self.on_update: list[Callable[[str, Trained], object]] = []
        self.tamper: dict[str, Tamper] = {}
        self.unfinished: set[str] = set()  # nodes that have data and have not stopped

        # Separate streams, so that turning on loss or failures changes nothing else in a run.
        self._node_rngs, network_rng, fault_rng, self._attack_rng = np.random.default_rng(seed).spawn(4)
        self._directed = graph.is_directed()
        self._network = NetworkModel(graph, settings.network, network_rng)
        self._cuts: dict[tuple[str, str], bool] = {}  # whether the link was dropped for it
        self._context = SimulationContext(
            settings.sim, self.queue, self.costs, self._send_messages, self._on_update
        )
        self._membership: Membership = TopologyLinks(graph)
        if settings.sim.neighbours == "overlay":
            self._membership = OverlayLinks(
                graph, settings.overlay, lambda a, b: self._network.get_shape(a, b).delay_ms
            )
        self._last_update_s = 0.0
        self._stop_when_finished = False

        for name in graph:
            self._create_member(name, learners[name])
        late = [name for name in graph if name in settings.sim.late_nodes]
        self._join_members([name for name in graph if name not in late], settings.sim.start_window_s)
        if late:
            self.queue.at(settings.sim.late_join_s, self._join_members, late, settings.sim.start_window_s)
        FaultInjector(self, settings.failures, fault_rng)

    def run(self, until_s: float | None = None) -> None:
        """Run to `until_s` or `sim.duration_s`. With neither, until all have stopped or none can update.

        Without `until_s`, raise InputError at the end if most updates were rolled back.
        """
        end_s = self.settings.sim.duration_s if until_s is None else until_s
        self._stop_when_finished = end_s is None
        if end_s is not None:
            self.queue.run(end_s)
        elif self.settings.protocol.stopping == "never":
            raise InputError("These nodes never stop: set sim.duration_s, or protocol.stopping to fixed")
        else:
            while self.unfinished and self.queue.now < (deadline_s := self._compute_stall_deadline_s()):
                self.queue.run(deadline_s)
        if until_s is None:
            check_rollbacks([node.counters for node in self.nodes.values()])

    # Nodes

    def add_node(self, name: str, learner: Learner) -> None:
        """Start an untrained node now, with no links of the topology. It replaces any of that name."""
        if name in self.members:
            self.remove_node(name)
        self._update_links(self._membership.remove_node(name))
        self._create_member(name, learner)
        self._join_members([name], start_window_s=0)

    def remove_node(self, name: str) -> None:
        """Remove the node, its links and its pending jobs at once."""
        self.members.pop(name).stop_node()
        del self.nodes[name]
        self._update_links(self._membership.remove_node(name))
        self._mark_finished(name)

    def is_running(self, name: str) -> bool:
        member = self.members.get(name)
        return member is not None and member.joined and member.node.state is not State.FAILED

    def fail(self, name: str, permanent: bool = False) -> None:
        """Halt a node. Its neighbours detect it after `failures.detect_rounds`."""
        member = self.members[name]
        member.failures += member.node.state is not State.FAILED
        member.stop_node()
        self._start_probing(partial(self.is_running, name), partial(self._update_liveness, name))
        if permanent:
            self._mark_finished(name)

    def recover(self, name: str) -> None:
        member = self.members[name]
        # Restore its links first, or it would train as a node with no neighbours.
        self._update_links(self._membership.set_alive([name], member.joined))
        member.dispatch_event("send", member.node.recover)

    def restart(self, name: str) -> None:
        """Restart the node from what a daemon saves: model, served weights and counters."""
        member, saved = self.members[name], self.nodes[name]
        member.stop_node()
        rng = self._node_rngs.spawn(1)[0]
        self.nodes[name] = member.node = GossipNode(
            self.settings.protocol, saved.model, rng, saved.served, saved.counters
        )
        member.set_links(member.targets, member.senders)
        self._update_liveness(name)
        if member.joined:
            self._start_member(member)

    def data_arrived(self, name: str) -> None:
        """Tell a node that its learner has new data."""
        member = self.members[name]
        if member.node.state is not State.STOPPED:
            self.unfinished.add(name)
        member.dispatch_event("receive", member.node.data_arrived)

    # Links

    def links(self) -> list[tuple[str, str]]:
        """The links in use now. An undirected one is listed once."""
        pairs = [(a, b) for a, member in self.members.items() for b in sorted(member.targets)]
        return [(a, b) for a, b in pairs if self._directed or a < b]

    def connect(self, a: str, b: str) -> None:
        """Link two nodes at once; on a directed graph, from `a` to `b`."""
        self._update_links(self._membership.set_linked(a, b, True))

    def disconnect(self, a: str, b: str) -> None:
        """Unlink two nodes at once. Messages in transit are lost."""
        self._update_links(self._membership.set_linked(a, b, False))

    def cut(self, a: str, b: str) -> None:
        """Lose every message on a link. Its ends detect it after `failures.detect_rounds`."""
        self._cuts.setdefault(self._get_link_key(a, b), False)
        self._start_probing(
            lambda: self._get_link_key(a, b) not in self._cuts, partial(self._drop_link, a, b)
        )

    def heal(self, a: str, b: str) -> None:
        if self._cuts.pop(self._get_link_key(a, b), False):
            self.connect(a, b)

    def _get_link_key(self, a: str, b: str) -> tuple[str, str]:
        return (a, b) if self._directed or a < b else (b, a)

    def _drop_link(self, a: str, b: str) -> None:
        if a in self.members and b in self.members[a].targets:
            self._cuts[self._get_link_key(a, b)] = True
            self.disconnect(a, b)

    def _update_liveness(self, name: str) -> None:
        if name in self.members:
            self._update_links(self._membership.set_alive([name], self.is_running(name)))

    def _update_links(self, names: Iterable[str]) -> None:
        for name in names:
            if member := self.members.get(name):
                links = self._membership.get_targets(name), self._membership.get_senders(name)
                if links != (member.targets, member.senders):
                    member.set_links(*links)

    def _start_probing(self, responds: Callable[[], bool], on_dead: Callable[[], None]) -> None:
        """Probe a failed node or link until it responds or is dead. Working ones need no probe events."""
        detector = FailureDetector(alive=True)
        detection_s = self.settings.failures.detect_rounds * self.settings.protocol.interval_s

        def send_probe() -> None:
            if detector.record_probe(responds()):
                on_dead()
            elif detector.is_suspect:
                self.queue.after(detection_s / MISSES_BEFORE_DEAD, send_probe)

        self.queue.after(detection_s / MISSES_BEFORE_DEAD, send_probe)

    # Start and end

    def _create_member(self, name: str, learner: Learner) -> None:
        initial_weights = learner.initial_weights()
        node = GossipNode(self.settings.protocol, Model(initial_weights), self._node_rngs.spawn(1)[0])
        member = self.members[name] = Member(name, node, learner, self._context)
        self.nodes[name] = node
        self.unfinished.add(name)
        if name in self.settings.hostile.nodes:
            attack = self.settings.hostile.attack
            self.tamper[name] = make_tamper(
                attack, lambda: member.node.model.weights, initial_weights, self._attack_rng
            )

    def _join_members(self, names: list[str], start_window_s: float) -> None:
        for member in (self.members[name] for name in names if name in self.members):
            member.joined = True
            self.queue.after(self._node_rngs.uniform(0, start_window_s), self._start_member, member)
        self._update_links(self._membership.set_alive(filter(self.is_running, names), True))

    def _start_member(self, member: Member) -> None:
        member.dispatch_event("send", member.node.start)

    def _on_update(self, member: Member, result: Trained) -> None:
        if result.had_data:
            self._last_update_s = self.queue.now
        for observer in self.on_update:
            observer(member.name, result)
        if member.node.state is State.STOPPED or not result.had_data:
            self._mark_finished(member.name)

    def _mark_finished(self, name: str) -> None:
        self.unfinished.discard(name)
        if self._stop_when_finished and not self.unfinished:
            self.queue.stop()

    def _compute_stall_deadline_s(self) -> float:
        sim, protocol, failures = self.settings.sim, self.settings.protocol, self.settings.failures
        planned_s = [outage.at_s + (outage.for_s or 0) for outage in failures.outages]
        planned_s.append(sim.start_window_s + (sim.late_join_s if sim.late_nodes else 0))
        period_s = protocol.interval_s * (protocol.deadline_rounds or 1) / protocol.send_probability
        period_s += sim.training_s + sim.scoring_s + self._network.longest_stage_s
        if failures.node_probability or failures.link_probability:
            period_s += failures.recovery_s
        return max(self._last_update_s, *planned_s) + MAX_STALL_PERIODS * period_s

    # Messages

    def _send_messages(self, member: Member, sends: list[Send]) -> None:
        tamper = self.tamper.get(member.name)
        encoded: Message | None = None
        for send in sends:
            end_s = self.queue.now
            for message in tamper(send.peer, send.message) if tamper else (send.message,):
                if isinstance(message, bytes):
                    body, encoded = message, None
                elif message is not encoded:  # a round sends one message to several peers
                    body, encoded = self.costs.run("send", wire.encode, message), message
                end_s = self._send_body(member, send.peer, body, isinstance(message, ModelMessage | bytes))
            if send.awaited:
                member.schedule_transfer_end(send.peer, end_s)

    def _send_body(self, sender: Member, peer: str, body: bytes, counted: bool) -> float:
        """Return when the transfer ends for the sender. `counted` is whether `body` is a model."""
        sender.traffic.messages_sent += counted
        sender.traffic.bytes_sent += counted * len(body)
        arrival_s = self._network.schedule_transmission(sender.name, peer, len(body), self.queue.now)
        if arrival_s is None or peer not in sender.targets:
            sender.traffic.messages_lost += counted
            return self.queue.now
        self.queue.at(arrival_s, self._start_download, sender, self.members[peer], body, counted)
        return arrival_s

    def _start_download(self, sender: Member, receiver: Member, body: bytes, counted: bool) -> None:
        done_s = self._network.schedule_download(receiver.name, len(body), self.queue.now)
        self.queue.at(done_s, self._receive_body, sender, receiver, body, counted)

    def _receive_body(self, sender: Member, receiver: Member, body: bytes, counted: bool) -> None:
        is_unlinked = sender.name not in receiver.senders or self.members.get(receiver.name) is not receiver
        if is_unlinked or self._get_link_key(sender.name, receiver.name) in self._cuts:
            sender.traffic.messages_lost += counted
            return
        receiver.traffic.bytes_received += counted * len(body)
        if message := receiver.decode_message(body):
            for observer in self.on_delivery:
                observer(sender.name, receiver.name, message)
            receiver.dispatch_event("receive", receiver.node.receive_message, sender.name, message)


def check_node_names(graph: nx.Graph, settings: SimSettings) -> None:
    for setting, names in settings.get_named_nodes().items():
        for name in names:
            if name not in graph:
                known = ", ".join(list(graph)[:3])
                raise InputError(f"{setting}: the topology has no node {name!r}; its ids begin {known}")
    for link in (outage.link for outage in settings.failures.outages):
        if link and settings.sim.neighbours == "topology" and not graph.has_edge(*link):
            raise InputError(f"failures.outages: the topology has no link from {link[0]!r} to {link[1]!r}")
