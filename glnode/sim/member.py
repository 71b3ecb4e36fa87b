"""One simulated node: the protocol core, its timer and its one compute thread."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from glnode.common.errors import PeerError
from glnode.protocol import wire
from glnode.protocol.jobs import Job, Train, Trained
from glnode.protocol.learner import Learner
from glnode.protocol.messages import Message, Send
from glnode.protocol.node import Action, GossipNode
from glnode.sim.costs import CostMeter, Phase
from glnode.sim.events import EventQueue
from glnode.sim.settings import RunSettings


@dataclass
class Traffic:
    """A node's model messages, at their size on the wire before encryption."""

    messages_sent: int = 0
    messages_lost: int = 0  # of those sent
    bytes_sent: int = 0
    bytes_received: int = 0

    def to_dict(self) -> dict[str, int]:
        """Return the keys of a node's entry in metrics.json."""
        return {
            "messages_sent": self.messages_sent,
            "messages_lost": self.messages_lost,
            "bytes_sent": self.bytes_sent,
            "bytes_received": self.bytes_received,
        }


@dataclass(frozen=True)
class SimulationContext:
    """Dependencies shared by all simulated nodes."""

    settings: RunSettings
    queue: EventQueue
    costs: CostMeter
    send_messages: Callable[["Member", list[Send]], None]
    on_update: Callable[["Member", Trained], None]


class Member:
    def __init__(self, name: str, node: GossipNode, learner: Learner, context: SimulationContext) -> None:
        self.name = name
        self.node = node
        self.learner = learner
        self.traffic = Traffic()
        self.failures = 0
        self.joined = False
        self.targets: frozenset[str] = frozenset()
        self.senders: frozenset[str] = frozenset()
        self._context = context
        self._timer_s = math.inf
        self._busy_until_s = 0.0
        self._epoch = 0  # incremented at each stop, which invalidates the scheduled events

    def dispatch_event(self, phase: Phase, handler: Callable[..., list[Action]], *arguments: object) -> None:
        """Call an event handler of the core at the current time, and execute its actions."""
        context = self._context
        now = context.queue.now
        sends = []
        for action in context.costs.run(phase, handler, *arguments, now):
            if isinstance(action, Send):
                sends.append(action)
            else:
                duration_s = (
                    context.settings.training_s if isinstance(action, Train) else context.settings.scoring_s
                )
                self._busy_until_s = max(now, self._busy_until_s) + duration_s
                context.queue.at(self._busy_until_s, self._run_job, action, self._epoch)
        if sends:
            context.send_messages(self, sends)
        deadline_s = self.node.timer_deadline
        if deadline_s is not None and deadline_s < self._timer_s:
            self._timer_s = max(deadline_s, now)
            context.queue.at(self._timer_s, self._on_timer, self._timer_s, self._epoch)

    def set_links(self, targets: frozenset[str], senders: frozenset[str]) -> None:
        self.targets, self.senders = targets, senders
        self.dispatch_event("receive", lambda now: self.node.set_neighbours(targets, now, senders))

    def decode_message(self, body: bytes) -> Message | None:
        """Return the message in `body`, or None if it is rejected."""
        try:
            if len(body) > wire.compute_size_limit(len(self.node.model.weights)):
                raise PeerError("oversized", "it is larger than any valid message")
            return self._context.costs.run("receive", wire.decode, body)
        except PeerError as error:
            self.node.counters.rejected[error.reason] += 1
            return None

    def stop_node(self) -> None:
        """Drop the timer and the pending jobs."""
        self._epoch += 1
        self._timer_s, self._busy_until_s = math.inf, 0.0
        self.dispatch_event("receive", self.node.fail)

    def schedule_transfer_end(self, peer: str, time_s: float) -> None:
        self._context.queue.at(time_s, self._finish_transfer, peer, self._epoch)

    def _finish_transfer(self, peer: str, epoch: int) -> None:
        if epoch == self._epoch:
            self.dispatch_event("send", self.node.finish_transfer, peer)

    def _on_timer(self, due_s: float, epoch: int) -> None:
        if (due_s, epoch) == (self._timer_s, self._epoch):
            self._timer_s = math.inf
            self.dispatch_event("send", self.node.handle_timer)

    def _run_job(self, job: Job, epoch: int) -> None:
        if epoch != self._epoch:
            return
        phase: Phase = "fit" if isinstance(job, Train) else "receive"
        result = self._context.costs.run(phase, job.run, self.learner)
        self.dispatch_event("receive", self.node.finish_job, result)
        if isinstance(result, Trained):
            self._context.on_update(self, result)
