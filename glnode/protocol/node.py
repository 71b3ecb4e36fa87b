"""One node's gossip state machine (Tundo et al., Algorithms 1 and 2, and IV-A).

Each event handler takes the event and the time, and returns actions: messages to send and jobs to run.
The driver also calls `handle_timer` at `timer_deadline`.
"""

import math
from collections.abc import Iterable, Sequence
from enum import Enum, StrEnum, auto
from functools import partial

import numpy as np

from glnode.protocol.cache import CacheEntry, PensCache
from glnode.protocol.counters import Counters
from glnode.protocol.guards import exceeds_loss_tolerance, find_weight_fault
from glnode.protocol.jobs import Job, Result, Score, Scored, Train, Trained
from glnode.protocol.learner import Model, Weights
from glnode.protocol.merges import Received, load_merge
from glnode.protocol.messages import (
    FullModelRequest,
    Message,
    ModelMessage,
    PullRequest,
    Send,
    StoppedNotice,
)
from glnode.protocol.progress import MIN_GAIN, Progress
from glnode.protocol.sender import Neighbour, Sender
from glnode.protocol.settings import ProtocolSettings

Action = Send | Job

# A subsample of a model with this many times the local age does not fit the other local weights.
FAR_AHEAD_FACTOR = 4
# Nor does one of a model whose subsamples fail this many checks in a row, as after a long partition.
REJECTIONS_BEFORE_REQUEST = 5


class State(StrEnum):
    """The values appear in `/v1/state` and in metrics."""

    ACTIVE = "ACTIVE"
    TRAINING = "TRAINING"
    STOPPED = "STOPPED"
    FAILED = "FAILED"


class _DataState(Enum):
    """How the local data relates to the last update."""

    CHANGED = auto()  # since the last update began
    UNSCORED = auto()  # no update has finished on it
    SCORED = auto()  # `loss` is the model's loss on it
    EMPTY = auto()  # the last update found nothing to train on


class GossipNode:
    """The protocol core. `served` and `counters` resume a saved node."""

    def __init__(
        self,
        settings: ProtocolSettings,
        model: Model,
        rng: np.random.Generator,
        served: Weights | None = None,
        counters: Counters | None = None,
    ) -> None:
        self.settings = settings
        self.model = model
        self.counters = counters or Counters()
        self.cache = PensCache()
        self.loss = math.nan  # the model's latest validation loss
        self._progress = Progress(
            settings, model.weights if served is None else served, self.counters.updates
        )
        self.state = self._get_idle_state()
        self._data = _DataState.UNSCORED
        self._rng = rng
        # Merges run on the driver's compute thread, so they have their own generator.
        self._merge, self._merge_rng = load_merge(settings.merge), rng.spawn(1)[0]
        self._sender = Sender(settings, model.weights, rng)
        self._sources: frozenset[str] = frozenset()
        self._last_update = -math.inf
        self._training: Train | None = None
        self._scoring: dict[str, Score] = {}  # by peer; a job outlives the link that it came over
        self._needs_full_model = self.counters.merges == 0

    @property
    def served(self) -> Weights:
        """The weights to forecast with. A new array whenever they change."""
        return self._progress.served

    @property
    def quiet(self) -> bool:
        """Whether the loss has stalled, and the node waits for new data or a better model."""
        return math.isinf(self._progress.rounds_per_update)

    @property
    def timer_deadline(self) -> float | None:
        """When `handle_timer` is next due, which may be in the past. Any event may change it."""
        deadline = min(self._get_round_time(), self._get_update_time())
        return None if deadline == math.inf else max(deadline, 0.0)

    def start(self, now: float) -> list[Action]:
        """Begin the main loop. A node responds to its peers before that too."""
        self._sender.next_round = now
        return self.handle_timer(now)

    def handle_timer(self, now: float) -> list[Action]:
        actions = self._run_round(now) if self._get_round_time() <= now else []
        return actions + self._start_update_if_due(now)

    def set_neighbours(
        self, peers: Iterable[str], now: float, senders: Iterable[str] | None = None
    ) -> list[Action]:
        """Set the live peers to send to. On directed links, `senders` are those to accept models from."""
        targets = list(peers)
        self._sources = frozenset(targets if senders is None else senders)
        if self._sender.set_neighbours(targets, self._sources):
            self._progress.reset_stalls()
        return self._start_update_if_due(now)

    def data_arrived(self, now: float) -> list[Action]:
        """Handle a change of the learner's data."""
        self._data = _DataState.CHANGED
        self._progress.best_loss = None
        if self.model.age < (self.settings.mature_age or 0):
            self._progress.reset_stalls()  # it stalled for lack of data, and needs more than one update
        return self._start_update_if_due(now)

    def receive_message(self, peer: str, message: Message, now: float) -> list[Action]:
        is_model = isinstance(message, ModelMessage)
        self.counters.received += is_model
        if self.state is State.FAILED:
            return self._discard_model("failed") if is_model else []
        neighbour = self._sender.neighbours.get(peer)
        if neighbour is None or (is_model and peer not in self._sources):
            return self._discard_model("not_neighbour") if is_model else []
        if not neighbour.rate_limit.acquire_token(now / self.settings.interval_s):
            return self._reject_message("flood")
        match message:
            case ModelMessage():
                return self._receive_model(peer, neighbour, message)
            case FullModelRequest() | PullRequest():
                share = self.settings.subsample if isinstance(message, PullRequest) else 1.0
                peers = [peer] if peer in self._sender.targets else []
                stopped = self.state is State.STOPPED
                return self._count_sends(self._sender.send_model(self.model, stopped, peers, share))
            case StoppedNotice():
                neighbour.stopped = True
                return []

    def finish_transfer(self, peer: str, now: float) -> list[Action]:
        """Handle the delivery or loss of an `awaited` message."""
        self._sender.transfers.discard(peer)
        return []

    def finish_job(self, result: Result, now: float) -> list[Action]:
        """Handle a job's result. It is ignored if a failure or a full model has superseded the job."""
        actions: list[Action] = []
        if isinstance(result, Scored):
            if self._scoring.get(result.job.peer) is result.job:
                actions = self._finish_scoring(result)
        elif self._training is result.job:
            self._finish_update(result)
        return actions + self._start_update_if_due(now)

    def fail(self, now: float) -> list[Action]:
        """Halt. The model is retained, and the cache and the pending jobs are dropped."""
        self.state = State.FAILED
        self._training = None
        self.cache.clear()
        self._scoring.clear()
        self._sender.transfers.clear()
        return []

    def recover(self, now: float) -> list[Action]:
        if self.state is State.FAILED:
            self.state = self._get_idle_state()
        return self.handle_timer(now)

    # Sending

    def _get_round_time(self) -> float:
        has_no_news = self._sender.last_round_model is self.model and self._progress.rounds_per_update > 1
        return math.inf if has_no_news or self.state is State.FAILED else self._sender.get_round_time()

    def _run_round(self, now: float) -> list[Action]:
        if self._data is _DataState.EMPTY:
            self._progress.record_stall()
        actions = self._count_sends(self._sender.run_round(self.model, self.state is State.STOPPED, now))
        if self._needs_full_model and self._sources and self.state is not State.STOPPED:
            sources = sorted(self._sources)
            actions += self._request_full_model(sources[self._rng.integers(len(sources))])
        return actions

    def _count_sends(self, sends: list[Send]) -> list[Action]:
        self.counters.sent += sum(isinstance(send.message, ModelMessage) for send in sends)
        return list(sends)

    def _request_full_model(self, peer: str) -> list[Action]:
        if not self.settings.catch_up or peer not in self._sender.targets:
            return []
        if self.cache.has_replacement or any(job.requested for job in self._scoring.values()):
            return []
        neighbour = self._sender.neighbours[peer]
        neighbour.full_model_requested, neighbour.rejection_count = True, 0
        return [Send(peer, FullModelRequest())]

    # Receiving

    def _discard_model(self, reason: str) -> list[Action]:
        self.counters.discarded[reason] += 1
        return []

    def _reject_message(self, reason: str) -> list[Action]:
        self.counters.rejected[reason] += 1
        return []

    def _can_accept_models(self) -> bool:
        return self.state is State.ACTIVE or (
            self.state is State.TRAINING and self.settings.cache_while_training
        )

    def _is_far_behind(self, age: int) -> bool:
        return age > FAR_AHEAD_FACTOR * self.model.age

    def _receive_model(self, peer: str, neighbour: Neighbour, message: ModelMessage) -> list[Action]:
        neighbour.stopped = message.final
        if self.state is State.STOPPED:
            return [*self._discard_model("stopped"), Send(peer, StoppedNotice())]
        if not self._can_accept_models():
            return self._discard_model("training")
        sample = message.sample
        requested = neighbour.full_model_requested and sample.is_full
        if peer in self._scoring and not requested:
            return self._discard_model("busy")
        if sample.size != len(self.model.weights):
            return self._reject_message("shape")
        patch = sample.expand()
        if fault := find_weight_fault(patch.values, self.settings.max_weight):
            return self._reject_message(fault)
        age = self.settings.clamp_age(message.age)
        if age < message.age:
            self._reject_message("age")  # only the claimed age: the weights are still scored
        if not sample.is_full and self._is_far_behind(age) and (request := self._request_full_model(peer)):
            return self._discard_model("behind") + request
        neighbour.full_model_requested &= not requested
        # The largest changes make up most of a model's difference, however few they are.
        share = 1 if sample.mask else sample.count / sample.size
        job = Score(
            self.settings,
            peer,
            Received(patch, age),
            share,
            requested,
            self.model.weights,
            self._get_valid_loss(),
        )
        self._scoring[peer] = job
        return [job]

    def _finish_scoring(self, result: Scored) -> list[Action]:
        job = self._scoring.pop(result.job.peer)
        neighbour = self._sender.neighbours.get(job.peer) or Neighbour()
        if not self._can_accept_models():
            return self._discard_model(self.state.lower())
        if exceeds_loss_tolerance(result.loss, result.local_loss, self.settings.tolerance, job.share):
            neighbour.rejection_count += 1
            has_diverged = neighbour.rejection_count >= REJECTIONS_BEFORE_REQUEST
            return self._reject_message("loss") + (self._request_full_model(job.peer) if has_diverged else [])
        neighbour.rejection_count = 0
        self._needs_full_model &= not job.requested
        is_better = result.loss < (1 - MIN_GAIN) * result.local_loss
        is_replacement = job.requested and (is_better or self._is_far_behind(job.received.age))
        if is_replacement or result.loss < (1 - 3 * MIN_GAIN) * result.local_loss:
            self._progress.reset_stalls()
        self.cache.put(CacheEntry(job.peer, job.received, result.loss, is_replacement))
        return []

    # Updating

    def _get_update_time(self) -> float:
        if self.state is not State.ACTIVE:
            return math.inf
        deadline, period = self.settings.deadline_rounds, self._progress.rounds_per_update
        can_train = self._sender.next_round is not None and self._data is not _DataState.EMPTY
        rounds = math.inf
        if self.cache.has_replacement:
            rounds = 0
        elif not self._sources:
            rounds = period if can_train or self.cache else math.inf
        elif len(self.cache) >= min(self.settings.cache_threshold, len(self._sources)):
            rounds = 0 if deadline is None else period
        elif deadline is not None and (can_train or self.cache):
            rounds = deadline * period
        if self._data is _DataState.CHANGED and can_train and (deadline is not None or not self._sources):
            rounds = min(rounds, deadline or 1)
        return math.inf if rounds == math.inf else self._last_update + rounds * self.settings.interval_s

    def _start_update_if_due(self, now: float) -> list[Action]:
        if self._get_update_time() > now:
            return []
        entries = self.cache.pop_best(self.settings.merge_count)
        peers, received = tuple(entry.peer for entry in entries), [entry.model for entry in entries]
        if entries and entries[0].is_replacement:
            # It has passed the loss check, and must not fail the stricter merge check on a few examples.
            model = Model(
                received[0].patch.apply_to(self.model.weights), max(received[0].age, self.model.age)
            )
            job = Train(self.settings, model, None, model.weights, peers)
        else:
            served = self.served if self._progress.best_loss is None else None
            merge = partial(self._merge_models, self.model, received) if entries else None
            job = Train(self.settings, self.model, self._get_valid_loss(), served, peers, merge)
        self.state, self._training, self._last_update = State.TRAINING, job, now
        if self._data is _DataState.CHANGED:
            self._data = _DataState.UNSCORED
        return [job]

    def _merge_models(self, local: Model, received: Sequence[Received]) -> Model:
        clamped_age = self.settings.clamp_age(local.age)
        merged = self._merge(Model(local.weights, clamped_age), received, self._merge_rng)
        return Model(merged.weights, local.age if merged.age == clamped_age else merged.age)

    def _finish_update(self, result: Trained) -> None:
        job, counters, progress = result.job, self.counters, self._progress
        if result.was_reset:
            progress.restart_from(result.start.weights)
            self._needs_full_model = True
        elif job.local is not self.model:
            progress.restart_from(job.local.weights)
        if result.merged:
            counters.merges += len(job.peers)
        elif job.peers:
            counters.rejected["merge"] += len(job.peers)
        counters.updates += result.had_data
        if result.rollback_reason:
            counters.record_rollback(result.rollback_reason)
        if result.served_loss is not None:
            progress.reset_best_loss(result.served_loss)
        if result.had_data or result.merged:
            progress.record_update(result.model.weights, result.loss)
        if self._data is _DataState.CHANGED:
            progress.best_loss = None  # the update did not see the data that arrived during it
        else:
            self._data = _DataState.SCORED if result.had_data else _DataState.EMPTY
        self.model, self.loss = result.model, result.loss
        self.state, self._training = self._get_idle_state(), None
        if self.state is State.STOPPED:
            self.cache.clear()

    def _get_valid_loss(self) -> float | None:
        return self.loss if self._data in (_DataState.SCORED, _DataState.EMPTY) else None

    def _get_idle_state(self) -> State:
        return State.STOPPED if self._progress.should_stop(self.counters.updates) else State.ACTIVE
