"""The result of one method's training, and how it is collected from a simulated fleet."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from glnode.protocol.counters import summarize_rollbacks
from glnode.protocol.learner import Weights
from glnode.protocol.node import GossipNode
from glnode.sim.fleet import Fleet

# Takes the share of the work that is done.
OnProgress = Callable[[float], object]

MONITORED_NODES = 10


@dataclass(frozen=True, eq=False)
class Checkpoint:
    time_s: float
    updates: float  # the mean over nodes
    weights: Mapping[str, Weights | None]  # of the monitored nodes


@dataclass(frozen=True, eq=False)
class Training:
    """The weights that each node serves, None where it never trained, and what they cost the fleet."""

    weights: Mapping[str, Weights | None]
    messages_sent: int = 0
    messages_discarded: int = 0
    bytes_sent: int = 0
    cpu_seconds: float = 0.0
    details: Mapping[str, Any] = field(default_factory=dict)  # more entries for metrics.json
    nodes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # and for each node there
    checkpoints: tuple[Checkpoint, ...] = ()


def select_monitored_nodes(nodes: list[str]) -> list[str]:
    """Return the nodes that learning curves follow: all of a small fleet, or an even sample."""
    return [nodes[index] for index in np.unique(np.linspace(0, len(nodes) - 1, MONITORED_NODES).astype(int))]


def run_fleet(fleet: Fleet, on_progress: OnProgress = lambda share: None) -> Training:
    """Run a fleet to its end, and gather its weights and counts."""
    sim, protocol = fleet.settings.sim, fleet.settings.protocol
    updates = 0

    def count_update(*_: object) -> None:
        nonlocal updates
        updates += 1
        budget = protocol.max_updates * len(fleet.nodes)
        on_progress(min(1, fleet.queue.now / sim.duration_s if sim.duration_s else updates / budget))

    fleet.on_update.append(count_update)
    checkpoints: list[Checkpoint] = []
    if sim.checkpoints:
        length_s = sim.duration_s or protocol.max_updates * protocol.interval_s
        fleet.queue.after(
            length_s / sim.checkpoints, _record_checkpoint, fleet, checkpoints, length_s / sim.checkpoints
        )
    fleet.run()
    if sim.checkpoints:
        checkpoints.append(_create_checkpoint(fleet))

    nodes = {
        name: {
            "updates": member.node.counters.updates,
            "merges": member.node.counters.merges,
            "rollbacks": member.node.counters.rollbacks,
            "failures": member.failures,
            "messages_discarded": member.node.counters.discarded.total(),
            "messages_rejected": member.node.counters.rejected.total(),
            **member.traffic.to_dict(),
        }
        for name, member in fleet.members.items()
    }
    total = {key: sum(node[key] for node in nodes.values()) for key in next(iter(nodes.values()))}
    counters = [node.counters for node in fleet.nodes.values()]
    details = {
        "messages_lost": total["messages_lost"],
        "messages_rejected": total["messages_rejected"],
        "discarded_by_reason": dict(sum((each.discarded for each in counters), Counter[str]())),
        "rejected_by_reason": dict(sum((each.rejected for each in counters), Counter[str]())),
        **summarize_rollbacks(counters),
        "updates_per_node": total["updates"] / len(nodes),
        "node_failures": total["failures"],
        "virtual_seconds": fleet.queue.now,
        "phases": fleet.costs.to_dict(),
    }
    return Training(
        {name: _get_served_weights(node) for name, node in fleet.nodes.items()},
        total["messages_sent"],
        total["messages_discarded"],
        total["bytes_sent"],
        fleet.costs.cpu_seconds,
        details,
        nodes,
        tuple(checkpoints),
    )


def _get_served_weights(node: GossipNode) -> Weights | None:
    return node.served if node.model.age else None


def _create_checkpoint(fleet: Fleet) -> Checkpoint:
    updates = sum(node.counters.updates for node in fleet.nodes.values()) / len(fleet.nodes)
    weights = {
        name: _get_served_weights(fleet.nodes[name]) for name in select_monitored_nodes(list(fleet.nodes))
    }
    return Checkpoint(fleet.queue.now, updates, weights)


def _record_checkpoint(fleet: Fleet, checkpoints: list[Checkpoint], period_s: float) -> None:
    checkpoints.append(_create_checkpoint(fleet))
    # The length of a run is not known in advance, so a long one thins its record.
    if len(checkpoints) >= 2 * fleet.settings.sim.checkpoints:
        del checkpoints[::2]
        period_s *= 2
    fleet.queue.after(period_s, _record_checkpoint, fleet, checkpoints, period_s)
