"""The computations that the core delegates. A driver runs jobs in order, and passes back their results."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from glnode.protocol.guards import exceeds_loss_tolerance, find_weight_fault
from glnode.protocol.learner import Learner, Model, Weights
from glnode.protocol.merges import Received
from glnode.protocol.settings import ProtocolSettings


@dataclass(frozen=True, eq=False)
class Score:
    """Compute the local loss of a peer's weights. The local weights fill the gaps of a subsample."""

    settings: ProtocolSettings
    peer: str
    received: Received
    share: float  # of the difference between the two models that the message carries
    requested: bool
    local: Weights
    local_loss: float | None  # None if it must be computed too

    def run(self, learner: Learner) -> "Scored":
        if not self.settings.uses_received_loss:
            return Scored(self, math.nan, math.nan)
        loss = learner.score(self.received.patch.apply_to(self.local))
        return Scored(self, loss, learner.score(self.local) if self.local_loss is None else self.local_loss)


@dataclass(frozen=True, eq=False)
class Scored:
    job: Score
    loss: float
    local_loss: float


@dataclass(frozen=True, eq=False)
class Train:
    """One update: merge, check the merge, train, and check the trained weights."""

    settings: ProtocolSettings
    local: Model
    local_loss: float | None  # None if the model or the data changed since it was computed
    served: Weights | None  # given if their loss must be computed again, because the data changed
    peers: tuple[str, ...]  # whose models `merge` combines, or else the one that `local` came from
    merge: Callable[[], Model] | None = None  # deferred, because a plug-in may be slow or raise

    @cached_property
    def merged(self) -> Model | None:
        return self.merge() if self.merge else None

    def run(self, learner: Learner) -> "Trained":
        start, start_loss = self._choose_start(learner)
        was_reset = False
        if self.local_loss is None and start.age and self.settings.reset_tolerance is not None:
            # A node with no data accepts any weights, and its first data may show that they are bad.
            initial = Model(learner.initial_weights())
            initial_loss = learner.score(initial.weights)
            loss = learner.score(start.weights) if math.isnan(start_loss) else start_loss
            if was_reset := exceeds_loss_tolerance(loss, initial_loss, self.settings.reset_tolerance):
                start, start_loss = initial, initial_loss

        model = learner.train(start)
        had_data = model.age > start.age
        rollback_reason = find_weight_fault(model.weights, self.settings.max_weight)
        loss = math.nan if rollback_reason else learner.score(model.weights)
        if not rollback_reason and exceeds_loss_tolerance(loss, start_loss, self.settings.tolerance):
            rollback_reason = "loss"
        if rollback_reason:
            model, loss = start, start_loss

        served = start.weights if was_reset else self.served
        served_loss = None if served is None else learner.score(served)
        merged = bool(self.peers) and start is (self.merged or self.local)
        return Trained(self, start, model, loss, served_loss, merged, had_data, was_reset, rollback_reason)

    def _choose_start(self, learner: Learner) -> tuple[Model, float]:
        """Return the merged model if it passes its checks, else the local one, with its loss or NaN."""
        settings, merged = self.settings, self.merged
        if merged is not None and find_weight_fault(merged.weights, math.inf):
            merged = None
        if settings.tolerance is None and settings.merge_tolerance is None:
            return merged or self.local, math.nan
        local_loss = learner.score(self.local.weights) if self.local_loss is None else self.local_loss
        if merged is not None:
            merged_loss = learner.score(merged.weights)
            if not exceeds_loss_tolerance(merged_loss, local_loss, settings.merge_tolerance):
                return merged, merged_loss
        return self.local, local_loss


@dataclass(frozen=True, eq=False)
class Trained:
    job: Train
    start: Model  # the model that training began from
    model: Model
    loss: float
    served_loss: float | None
    merged: bool  # the models of the job's peers are part of `model`
    had_data: bool
    was_reset: bool  # `start` is the initial model, because the local one was far worse
    rollback_reason: str | None  # a key of ROLLBACK_CAUSES if training was undone


Job = Score | Train
Result = Scored | Trained
