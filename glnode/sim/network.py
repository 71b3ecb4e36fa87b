"""Computes when a simulated message arrives, if it does: delay, jitter, loss, and queues for bandwidth."""

from dataclasses import replace

import networkx as nx
import numpy as np

from glnode.sim.settings import NetworkSettings
from glnode.topology.links import LinkShape, LinkShaper, RateLimiter, link_shape

# The path to a node that was added during the run, and so is not in the topology.
DIRECT = LinkShape(delay_ms=0.0)


class NetworkModel:
    """A message queues for the sender's upload and for the link, travels, then queues for the download."""

    def __init__(self, graph: nx.Graph, settings: NetworkSettings, rng: np.random.Generator) -> None:
        self._graph = graph
        self._settings = settings
        self._rng = rng
        self._links: dict[tuple[str, str], LinkShaper] = {}
        self._node_queues: dict[tuple[str, str], RateLimiter] = {}

    @property
    def longest_stage_s(self) -> float:
        """The longest delay or transmission so far, without time spent in a queue."""
        queues = (*self._links.values(), *self._node_queues.values())
        delays_s = (link.delay_s for link in self._links.values())
        return max((*delays_s, *(queue.longest_transmission_s for queue in queues)), default=0.0)

    def get_shape(self, sender: str, receiver: str) -> LinkShape:
        """Return the topology's shape, with the values that the settings override."""
        graph, settings = self._graph, self._settings
        shape = link_shape(graph, sender, receiver) if sender in graph and receiver in graph else DIRECT
        return replace(
            shape,
            delay_ms=shape.delay_ms if settings.delay_ms is None else settings.delay_ms,
            loss=shape.loss if settings.loss is None else settings.loss,
            bandwidth_mbps=settings.bandwidth_mbps or shape.bandwidth_mbps,
        )

    def schedule_transmission(self, sender: str, receiver: str, size: int, now: float) -> float | None:
        """Return when `size` bytes sent `now` reach the receiver's download queue, or None if lost."""
        link = self._links.get((sender, receiver))
        if link is None:
            transfer_s = self._rng.uniform(min(self._settings.transfer_s), max(self._settings.transfer_s))
            link = LinkShaper(self.get_shape(sender, receiver), self._rng, transfer_s)
            self._links[sender, receiver] = link
        uploaded = self._get_node_queue(sender, "upload_mbps").enqueue_message(size, now)
        sent = link.enqueue_message(size, uploaded)
        return None if link.draw_loss() else sent + link.draw_delay_s()

    def schedule_download(self, receiver: str, size: int, now: float) -> float:
        """Return when `size` bytes that reach the receiver's download queue `now` are received."""
        return self._get_node_queue(receiver, "download_mbps").enqueue_message(size, now)

    def _get_node_queue(self, node: str, setting: str) -> RateLimiter:
        queue = self._node_queues.get((node, setting))
        if queue is None:
            rate_mbps = getattr(self._settings, setting) or self._graph.nodes.get(node, {}).get(setting)
            queue = self._node_queues[node, setting] = RateLimiter(rate_mbps)
        return queue
