"""Measure how long links speed up the spread of updates in a forecasting fleet.

Fleets with the same sites, seed and traffic run on the real protocol core and overlay. One node's
update has reached another when that node has merged a model that descends from it.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypedDict

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.protocol.jobs import Trained
from glnode.protocol.learner import Learner
from glnode.protocol.messages import Message, ModelMessage
from glnode.sim.backtest import evaluate_trainings
from glnode.sim.fleet import Fleet
from glnode.sim.methods import make_forecasters
from glnode.sim.settings import SimSettings, apply_update_budget
from glnode.sim.sites import Sites
from glnode.sim.training import run_fleet
from glnode.topology.properties import compute_distances

TARGET_COVERAGE = 0.9
# New nodes request full models in their first rounds, so an earlier update would spread atypically fast.
WARM_UP_UPDATES = 5


class OverlayJson(TypedDict):
    """An entry of `overlays` in `glnode study spread --json`."""

    links: int
    largest_island: int
    average_distance: float | None
    send_probability: float
    bytes_per_node: float
    bytes_per_node_round: float
    median_rounds_to_reach: float | None
    share_that_reached: float
    classical: dict[str, Any]
    generalization: dict[str, Any]
    accuracy: dict[str, Any]


class Lineage:
    """Traces update number `traced_update` of every node through `fleet`, without affecting the run."""

    def __init__(self, fleet: Fleet, traced_update: int) -> None:
        self._fleet, self._traced_update = fleet, traced_update
        self._index = {name: index for index, name in enumerate(fleet.nodes)}
        # (node, origin): when the node's model first descended from the origin's update.
        self.reached_s = np.full((len(self._index),) * 2, np.inf)
        self._sent_s: dict[tuple[str, int], float] = {}  # by sender and the message's random seed
        # (arrival time, send time) by (sender, receiver)
        self._deliveries: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
        fleet.tamper.update({name: partial(self._on_send, name) for name in fleet.nodes})
        fleet.on_delivery.append(self._on_delivery)
        fleet.on_update.append(self._on_update)

    def compute_seconds_to_reach(self, share: float) -> NDArray:
        """Return for each origin the time until `share` of the fleet has its update; infinite if never."""
        created_s = np.nan_to_num(self.reached_s.diagonal(), posinf=0)
        return np.quantile(self.reached_s, share, axis=0, method="inverted_cdf") - created_s

    def _on_send(self, sender: str, _peer: str, message: Message) -> list[Message | bytes]:
        if isinstance(message, ModelMessage):
            self._sent_s[sender, message.sample.seed] = self._fleet.queue.now
        return [message]

    def _on_delivery(self, sender: str, receiver: str, message: Message) -> None:
        if isinstance(message, ModelMessage):
            sent_s = self._sent_s[sender, message.sample.seed]
            self._deliveries[sender, receiver].append((self._fleet.queue.now, sent_s))

    def _on_update(self, name: str, result: Trained) -> None:
        now, node = self._fleet.queue.now, self._index[name]
        node_reached_s = self.reached_s[node]
        if self._fleet.nodes[name].counters.updates == self._traced_update:
            node_reached_s[node] = min(node_reached_s[node], now)
        # The cache keeps a peer's latest model, and the update took it when it began.
        began_s = now - self._fleet.settings.sim.training_s + 1e-9
        for peer in result.job.peers if result.merged else ():
            sent_s = next(
                sent for arrived, sent in reversed(self._deliveries[peer, name]) if arrived <= began_s
            )
            is_inherited = self.reached_s[self._index[peer]] <= sent_s
            node_reached_s[is_inherited] = np.minimum(node_reached_s[is_inherited], now)


def compare_overlays(
    sites: Sites,
    settings: SimSettings,
    seed: int = 0,
    on_stage: Callable[[str, float], object] = lambda *_: None,
) -> dict[str, OverlayJson]:
    """Measure the configured overlay, and two of similar degree that choose all neighbours by latency."""
    sites.check_length()
    variants = build_overlay_variants(sites.graph, make_forecasters(sites, settings, seed), settings, seed)
    return {
        name: _measure_overlay(
            sites,
            Fleet(sites.graph, make_forecasters(sites, variant, seed), variant, seed),
            partial(on_stage, name.replace("_", " ")),
        )
        for name, variant in variants.items()
    }


def build_overlay_variants(
    graph: nx.Graph, learners: Mapping[str, Learner], settings: SimSettings, seed: int
) -> dict[str, SimSettings]:
    """Return the settings of each overlay, with send probabilities that give all the same traffic."""
    _check_settings(settings)
    settings = _override_section(apply_update_budget(settings), "sim", neighbours="overlay", checkpoints=0)
    nearest, long_links = settings.overlay.nearest, settings.overlay.long_links
    variants = {
        f"nearest_{count}": _override_section(settings, "overlay", nearest=count, long_links=0)
        for count in (nearest + long_links // 2, nearest + long_links)
    }
    variants[f"nearest_{nearest}_long_{long_links}"] = settings
    # Links are mutual, so the overlays differ in how many there are. A denser one sends less often.
    links = {name: len(Fleet(graph, learners, variant, seed).links()) for name, variant in variants.items()}
    sends_per_round = settings.protocol.send_probability * min(links.values())
    return {
        name: _override_section(variant, "protocol", send_probability=sends_per_round / links[name])
        for name, variant in variants.items()
    }


def _check_settings(settings: SimSettings) -> None:
    if not settings.overlay.long_links or settings.overlay.fixed is not None:
        raise InputError(
            "The study compares long links with none: it needs overlay.long_links, and no overlay.fixed"
        )
    if settings.hostile.nodes or settings.sim.late_nodes:
        raise InputError(
            "The study needs an honest fleet of fixed size: unset hostile.nodes and sim.late_nodes"
        )


def _override_section(settings: SimSettings, section: str, **values: Any) -> SimSettings:
    return settings.model_copy(update={section: getattr(settings, section).model_copy(update=values)})


def _measure_overlay(sites: Sites, fleet: Fleet, on_progress: Callable[[float], object]) -> OverlayJson:
    graph = nx.empty_graph(sites.graph)
    graph.add_edges_from(fleet.links())
    lineage = Lineage(fleet, WARM_UP_UPDATES)
    training = run_fleet(fleet, on_progress)
    metrics = evaluate_trainings(sites, fleet.settings, {"gossip": training}).metrics["gossip"]
    rounds = lineage.compute_seconds_to_reach(TARGET_COVERAGE) / fleet.settings.protocol.interval_s
    median = float(np.median(rounds))
    average_distance, _ = compute_distances(graph) or (None, None)
    return {
        "links": graph.number_of_edges(),
        "largest_island": max(map(len, nx.connected_components(graph))),
        "average_distance": average_distance,
        "send_probability": fleet.settings.protocol.send_probability,
        "bytes_per_node": metrics["bytes_per_node"],
        "bytes_per_node_round": metrics["bytes_per_node"]
        * fleet.settings.protocol.interval_s
        / fleet.queue.now,
        "median_rounds_to_reach": median if np.isfinite(median) else None,
        "share_that_reached": float(np.isfinite(rounds).mean()),
        "classical": metrics["classical"],
        "generalization": metrics["generalization"],
        "accuracy": metrics["accuracy"],
    }
