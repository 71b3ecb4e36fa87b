"""The ways to train a fleet's forecasters: by gossip, alone, on pooled data and by federated averaging."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import networkx as nx
import numpy as np

from glnode.common.errors import InputError
from glnode.learning.factory import make_forecaster
from glnode.learning.forecaster import Forecaster
from glnode.learning.settings import LearningSettings
from glnode.protocol import wire
from glnode.series.panel import Panel
from glnode.sim.fedavg import count_full_model_bytes, run_fedavg
from glnode.sim.fleet import Fleet
from glnode.sim.settings import SimSettings, apply_update_budget
from glnode.sim.sites import Sites
from glnode.sim.training import OnProgress, Training, run_fleet, select_monitored_nodes

METHODS = ("gossip", "single", "central", "fedavg", "naive", "seasonal_naive")
_ALIASES = {"centralized": "central", "centralised": "central", "single_node": "single"}
_SERVER = "server"


def parse_method_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """The methods in a list or in `gossip,single`, each once."""
    given = [name.strip() for name in (names.split(",") if isinstance(names, str) else names) if name.strip()]
    found = []
    for name in given or [""]:
        normalized = name.lower().replace("-", "_")
        found.append(_ALIASES.get(normalized, normalized))
        if found[-1] not in METHODS:
            raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    return tuple(dict.fromkeys(found))


def make_forecasters(sites: Sites, settings: SimSettings, seed: int) -> dict[str, Forecaster]:
    """A learner for each node. A node draws the same batches whichever method trains it."""
    seeds = np.random.SeedSequence(seed).generate_state(len(sites.panels)).tolist()
    return {
        node: _make_learner(settings.learning, sites.history(node), node_seed)
        for node, node_seed in zip(sites.panels, seeds, strict=True)
    }


def train_gossip(sites: Sites, settings: SimSettings, seed: int, on_progress: OnProgress) -> Training:
    settings = settings if settings.sim.duration_s else apply_update_budget(settings)
    fleet = Fleet(sites.graph, make_forecasters(sites, settings, seed), settings, seed)
    training = run_fleet(fleet, on_progress)
    model_bytes = count_full_model_bytes(next(iter(fleet.nodes.values())).model)
    traffic = sum(
        member.traffic.bytes_sent + member.traffic.bytes_received for member in fleet.members.values()
    )
    cost = _compute_network_cost(len(fleet.nodes), model_bytes, _count_data_bytes(sites), traffic)
    return replace(training, details={**training.details, "network_cost": cost})


def train_single(sites: Sites, settings: SimSettings, seed: int, on_progress: OnProgress) -> Training:
    """The same nodes with no links."""
    graph, settings = nx.empty_graph(sites.graph), _remove_disturbances(settings)
    return run_fleet(Fleet(graph, make_forecasters(sites, settings, seed), settings, seed), on_progress)


def train_central(sites: Sites, settings: SimSettings, seed: int, on_progress: OnProgress) -> Training:
    """One node that holds every series, and sees as many examples in an update as the whole fleet does."""
    settings = _remove_disturbances(settings)
    nodes, learning = list(sites.panels), settings.learning
    # An epoch grows with the data, unless the forecaster declares that it is a sample of fixed size.
    if getattr(make_forecaster(learning, sites.step_s, seed), "has_fixed_epoch_size", False):
        learning = learning.model_copy(update={"epochs": learning.epochs * len(nodes)})
    learner = _make_learner(learning, sites.pool_history(nodes).window(0, sites.first), seed)
    fleet = Fleet(nx.empty_graph([_SERVER]), {_SERVER: learner}, settings, seed)
    training = run_fleet(fleet, on_progress)
    return replace(
        training,
        weights=dict.fromkeys(nodes, training.weights[_SERVER]),
        messages_sent=2 * len(nodes),
        bytes_sent=_count_data_bytes(sites) + len(nodes) * count_full_model_bytes(fleet.nodes[_SERVER].model),
        nodes={},
        checkpoints=tuple(
            replace(point, weights=dict.fromkeys(select_monitored_nodes(nodes), point.weights[_SERVER]))
            for point in training.checkpoints
        ),
    )


def train_fedavg(sites: Sites, settings: SimSettings, seed: int, on_progress: OnProgress) -> Training:
    return run_fedavg(make_forecasters(sites, settings, seed), settings, seed, on_progress)


TRAINERS: dict[str, Callable[[Sites, SimSettings, int, OnProgress], Training]] = {
    "gossip": train_gossip,
    "single": train_single,
    "central": train_central,
    "fedavg": train_fedavg,
}


def _make_learner(settings: LearningSettings, history: Panel, seed: int) -> Forecaster:
    forecaster = make_forecaster(settings, history.step_s, seed)
    forecaster.set_history(history)
    return forecaster


def _remove_disturbances(settings: SimSettings) -> SimSettings:
    """Return `settings` with one optimizer, and no failure, attack, late start or time limit."""
    defaults = SimSettings()
    sim = settings.sim.model_copy(update={"late_nodes": (), "duration_s": None, "neighbours": "topology"})
    learning = settings.learning.model_copy(update={"adam_steps": None})
    changes = {"sim": sim, "learning": learning, "failures": defaults.failures, "hostile": defaults.hostile}
    return apply_update_budget(settings).model_copy(update=changes)


def _count_data_bytes(sites: Sites) -> int:
    """Return the size of all histories as float32, the best case for a central server."""
    return sum(len(wire.pack(sites.history(node).values.astype("<f4").tobytes())) for node in sites.panels)


def _compute_network_cost(
    nodes: int, model_bytes: int, data_bytes: int, gossip_bytes: int
) -> dict[str, float]:
    """Bytes in and out at a gossip node and at a central server (Tundo et al., VI-C5)."""
    per_client = data_bytes / nodes + model_bytes
    return {
        "model_bytes": model_bytes,
        "data_to_model_ratio": data_bytes / nodes / model_bytes,
        "gossip_node_bytes": gossip_bytes / nodes,
        "central_server_bytes": nodes * per_client,
        "break_even_nodes": gossip_bytes / nodes / per_client,
    }
