"""Federated averaging with client sampling (McMahan et al., 2017): synchronous rounds around a server."""

import math
from collections.abc import Mapping

import numpy as np

from glnode.protocol import wire
from glnode.protocol.compression import compress_weights
from glnode.protocol.counters import Counters, check_rollbacks, summarize_rollbacks
from glnode.protocol.guards import find_weight_fault
from glnode.protocol.learner import Learner, Model
from glnode.protocol.merges import Received, compute_average
from glnode.protocol.messages import ModelMessage
from glnode.protocol.progress import Progress
from glnode.sim.costs import CostMeter
from glnode.sim.settings import SimSettings
from glnode.sim.training import Checkpoint, OnProgress, Training, select_monitored_nodes


def count_full_model_bytes(model: Model) -> int:
    """Return the size of a message that holds every weight as float32."""
    return len(wire.encode(ModelMessage(compress_weights(model.weights, 1.0, False, 0), model.age)))


def run_fedavg(
    learners: Mapping[str, Learner],
    settings: SimSettings,
    seed: int = 0,
    on_progress: OnProgress = lambda share: None,
) -> Training:
    """Rounds go on until the clients have had, on average, as many updates as a gossip node gets."""
    protocol, costs, rng = (
        settings.protocol,
        CostMeter.from_settings(settings.sim),
        np.random.default_rng(seed),
    )
    names, clients = list(learners), list(learners.values())
    sampled = max(1, round(settings.fedavg.client_share * len(clients)))
    rounds = math.ceil(protocol.max_updates * len(clients) / sampled)
    stride = math.ceil(rounds / settings.sim.checkpoints) if settings.sim.checkpoints else 0
    model = Model(clients[0].initial_weights())
    progress = Progress(protocol, model.weights, 0)
    progress.reset_best_loss(math.nan)
    checkpoints = []
    bytes_sent = 0
    counters = Counters()

    for done in range(1, rounds + 1):
        chosen = [clients[index] for index in rng.choice(len(clients), sampled, replace=False)]
        bytes_sent += sampled * costs.run("send", count_full_model_bytes, model)
        results = [costs.run("fit", client.train, model) for client in chosen]
        bytes_sent += sum(costs.run("send", count_full_model_bytes, result) for result in results)
        model = costs.run("receive", _aggregate_models, model, results, protocol.max_weight, counters)
        if model.age:
            needs_loss = protocol.serve == "best" or protocol.stopping == "early"
            loss = costs.run("fit", _compute_mean_loss, clients, model) if needs_loss else math.nan
            progress.record_update(model.weights, loss)
        served = progress.served if model.age else None
        updates = done * sampled / len(clients)
        on_progress(done / rounds)
        last = done == rounds or (protocol.stopping == "early" and progress.should_stop(done))
        if stride and (last or done % stride == 0):
            weights = dict.fromkeys(select_monitored_nodes(names), served)
            checkpoints.append(Checkpoint(done * protocol.interval_s, updates, weights))
        if last:
            break

    check_rollbacks([counters])
    details = {
        **summarize_rollbacks([counters]),
        "rounds": done,
        "updates_per_node": updates,
        "virtual_seconds": done * protocol.interval_s,
        "phases": costs.to_dict(),
    }
    return Training(
        dict.fromkeys(names, served),
        messages_sent=2 * sampled * done,
        bytes_sent=bytes_sent,
        cpu_seconds=costs.cpu_seconds,
        details=details,
        checkpoints=tuple(checkpoints),
    )


def _aggregate_models(start: Model, results: list[Model], max_weight: float, counters: Counters) -> Model:
    """Return the mean of the valid results, weighted by the examples that each saw in this round."""
    updates = []
    for result in (result for result in results if result.age > start.age):
        counters.updates += 1
        if fault := find_weight_fault(result.weights, max_weight):
            counters.record_rollback(fault)
        else:
            updates.append(Model(result.weights, result.age - start.age))
    if not updates:
        return start
    examples = round(sum(update.age for update in updates) / len(updates))
    return Model(
        compute_average([Received.from_model(update) for update in updates], by_age=True),
        start.age + examples,
    )


def _compute_mean_loss(clients: list[Learner], model: Model) -> float:
    losses = [loss for client in clients if not math.isnan(loss := client.score(model.weights))]
    return sum(losses) / len(losses) if losses else math.nan
