"""Drives the protocol core in real time: timers on the event loop, jobs on the compute thread."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial

import numpy as np

from glnode.daemon.peering.membership import Problems
from glnode.daemon.peering.network import PeerNetwork
from glnode.daemon.peering.settings import PeerSettings
from glnode.protocol.counters import MIN_ROLLBACKS, ROLLBACK_CAUSES, Counters
from glnode.protocol.jobs import Result, Trained
from glnode.protocol.learner import Learner, Model, Weights
from glnode.protocol.messages import Message, Send
from glnode.protocol.node import Action, GossipNode
from glnode.protocol.overlay import OverlaySettings
from glnode.protocol.settings import ProtocolSettings

RETRY_AFTER_ROUNDS = 30

log = logging.getLogger(__name__)


class Gossip:
    """`on_update` is called when the model changes. `model`, `served` and `counters` resume a saved node."""

    def __init__(
        self,
        node_id: str,
        *,
        protocol: ProtocolSettings,
        overlay: OverlaySettings,
        peers: PeerSettings,
        learner: Learner,
        signature: str,
        compute: Executor,
        on_update: Callable[[], None],
        problems: Problems,
        model: Model | None = None,
        served: Weights | None = None,
        counters: Counters | None = None,
    ) -> None:
        self._learner = learner
        self._compute = compute
        self._on_update = on_update
        self._problems = problems
        self._initial_model = Model(learner.initial_weights())
        self._rng = np.random.default_rng()
        self._loop: asyncio.AbstractEventLoop | None = None  # set while running
        self._timer: asyncio.TimerHandle | None = None
        self._present = True
        self._consecutive_rollbacks = 0
        self.node = GossipNode(protocol, model or self._initial_model, self._rng, served, counters)
        self.network = PeerNetwork(
            node_id,
            peers,
            overlay,
            signature,
            len(self._initial_model.weights),
            self._on_message,
            self._on_neighbours,
            problems,
        )

    async def start(self) -> None:
        await self.network.start()
        self._loop = asyncio.get_running_loop()
        self._start_core()

    async def stop(self) -> None:
        self._loop = None
        if self._timer:
            self._timer.cancel()
        await self.network.stop()

    def data_arrived(self) -> None:
        self._dispatch_event(self.node.data_arrived)

    def replace(self, model: Model, served: Weights | None = None) -> None:
        """Continue from another model."""
        self._replace_core(model, served, self.node.counters)

    def pause(self) -> None:
        """Stop learning and leave the fleet, but retain the model, until `join`."""
        self._present = False
        self.network.set_present(False)

    def leave(self) -> None:
        """Pause, and drop the model."""
        self.pause()
        self._replace_core(self._initial_model, None, Counters())

    def join(self) -> None:
        if not self._present:
            self._present = True
            self.network.set_present(True)
            self._start_core()

    def _replace_core(self, model: Model, served: Weights | None, counters: Counters) -> None:
        self.node = GossipNode(self.node.settings, model, self._rng, served, counters)
        self._start_core()
        if self._loop:
            self._on_update()

    def _start_core(self) -> None:
        self._on_neighbours(self.network.neighbours)
        self._dispatch_event(self.node.start)

    def _on_message(self, peer: str, message: Message) -> None:
        self._dispatch_event(lambda now: self.node.receive_message(peer, message, now))

    def _on_neighbours(self, peers: frozenset[str]) -> None:
        self._dispatch_event(lambda now: self.node.set_neighbours(peers, now))

    def _on_result(self, node: GossipNode, future: "asyncio.Future[Result]") -> None:
        error = None if future.cancelled() else future.exception()
        if future.cancelled() or self._loop is None or node is not self.node:
            return
        if error:
            log.debug("A learning job failed.", exc_info=error)
            self._problems.report("learning", f"Learning failed, and will be tried again: {error!r}")
            self._dispatch_event(node.fail)
            self._loop.call_later(RETRY_AFTER_ROUNDS * node.settings.interval_s, self._recover_core, node)
            return
        result, previous_model = future.result(), node.model
        self._dispatch_event(partial(node.finish_job, result))
        if isinstance(result, Trained):
            self._report_update(result)
        if node.model is not previous_model:
            self._on_update()

    def _recover_core(self, node: GossipNode) -> None:
        if node is self.node:
            self._dispatch_event(node.recover)

    def _report_update(self, result: Trained) -> None:
        if result.was_reset:
            log.warning(
                "Reset the model, whose loss exceeded protocol.reset_tolerance times the initial one's."
            )
        reason = result.rollback_reason
        self._consecutive_rollbacks = self._consecutive_rollbacks + 1 if reason else 0
        if reason and self._consecutive_rollbacks >= MIN_ROLLBACKS:
            self._problems.report("learning", f"Every update is rolled back: {ROLLBACK_CAUSES[reason]}.")
        else:
            self._problems.clear("learning")

    def _send_message(self, node: GossipNode, send: Send) -> None:
        transfer = self.network.send(send.peer, send.message)
        if not send.awaited:
            return
        finish = partial(node.finish_transfer, send.peer)
        if transfer:
            transfer.add_done_callback(lambda _: self._dispatch_event(finish))
        else:
            asyncio.get_running_loop().call_soon(self._dispatch_event, finish)

    def _dispatch_event(self, handler: Callable[[float], list[Action]]) -> None:
        """Call an event handler of the core, execute its actions, and set its timer."""
        loop, node = self._loop, self.node
        if loop is None or not self._present:
            return
        for action in handler(loop.time()):
            if isinstance(action, Send):
                self._send_message(node, action)
            else:
                future: asyncio.Future[Result] = loop.run_in_executor(
                    self._compute, action.run, self._learner
                )
                future.add_done_callback(lambda done: self._on_result(node, done))
        if self._timer:
            self._timer.cancel()
        if (deadline := node.timer_deadline) is not None:
            # uvloop's clock counts milliseconds, so a shorter wait would spin.
            self._timer = loop.call_later(
                max(deadline - loop.time(), 0.001), lambda: self._dispatch_event(self.node.handle_timer)
            )
