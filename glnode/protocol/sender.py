"""The sending half of a node: when a round is due, which neighbours it goes to, and what each is sent."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from glnode.protocol.compression import Sample, compress_top_k, compress_weights
from glnode.protocol.guards import TokenBucket
from glnode.protocol.learner import Model, Weights
from glnode.protocol.messages import ModelMessage, PullRequest, Send
from glnode.protocol.settings import ProtocolSettings

ROUND_JITTER = 0.15  # keeps nodes that started together from staying synchronised


@dataclass
class Neighbour:
    rate_limit: TokenBucket = field(default_factory=TokenBucket)
    stopped: bool = False
    full_model_requested: bool = False
    rejection_count: int = 0  # consecutive models that failed the loss check
    sent_weights: Weights | None = None  # for top-k: the value last sent at each index


class Sender:
    """Holds the neighbour table, and builds model messages. Top-k measures change from `first_weights`."""

    def __init__(self, settings: ProtocolSettings, first_weights: Weights, rng: np.random.Generator) -> None:
        self.neighbours: dict[str, Neighbour] = {}
        self.targets: list[str] = []
        self.next_round: float | None = None  # None until the node starts
        self.last_round_model: Model | None = None
        self.transfers: set[str] = set()  # the peers whose transfer the next round waits for
        self._settings = settings
        self._first_weights = first_weights
        self._rng = rng

    def set_neighbours(self, targets: Iterable[str], senders: frozenset[str]) -> bool:
        """Replace the neighbours, and return whether any is new."""
        self.targets = sorted(targets)
        previous = self.neighbours
        self.neighbours = {peer: previous.get(peer) or Neighbour() for peer in senders.union(self.targets)}
        return not self.neighbours.keys() <= previous.keys()

    def get_round_time(self) -> float:
        """Return when the next round is due. There is none without an active target (III-C4, rule 2)."""
        if self.next_round is None or self.transfers:
            return math.inf
        for peer in self.targets:
            if not self.neighbours[peer].stopped:
                return self.next_round
        return math.inf

    def run_round(self, model: Model, stopped: bool, now: float) -> list[Send]:
        """Send `model` by active-peer random selection (Tundo et al., III-C2)."""
        settings, rng = self._settings, self._rng
        self.next_round = now + settings.interval_s * rng.uniform(1 - ROUND_JITTER, 1 + ROUND_JITTER)
        self.last_round_model = model
        active = [peer for peer in self.targets if not self.neighbours[peer].stopped]
        if settings.peer_selection == "exact":
            count = math.ceil(round(settings.send_probability * len(active), 9))
            peers = [active[index] for index in sorted(rng.permutation(len(active))[:count])]
        else:
            peers = [peer for peer in active if rng.random() < settings.send_probability]
        sends = self.send_model(model, stopped, peers, settings.subsample, settings.wait_for_transfers)
        self.transfers = {send.peer for send in sends if send.awaited}
        if settings.exchange == "push_pull" and not stopped:
            sends += [Send(peer, PullRequest()) for peer in peers]
        return sends

    def send_model(
        self, model: Model, stopped: bool, peers: list[str], share: float, awaited: bool = False
    ) -> list[Send]:
        settings = self._settings
        # Without a deadline only a message triggers an update, so even an untrained model must be sent.
        if not peers or (model.age == 0 and settings.deadline_rounds is not None):
            return []
        age, seed = settings.clamp_age(model.age), int(self._rng.integers(2**32))
        if settings.compression == "top_k":
            samples = [self._compress_changes(model.weights, peer, share, seed) for peer in peers]
            messages = [ModelMessage(sample, age, stopped) for sample in samples]
        else:
            sample = compress_weights(model.weights, share, settings.quantise, seed)
            messages = [ModelMessage(sample, age, stopped)] * len(peers)
        return [Send(peer, message, awaited) for peer, message in zip(peers, messages, strict=True)]

    def _compress_changes(self, weights: Weights, peer: str, share: float, seed: int) -> Sample:
        """Top-k with error feedback: an unsent change stays in `weights - sent_weights` until it is sent."""
        neighbour = self.neighbours[peer]
        reference = self._first_weights if neighbour.sent_weights is None else neighbour.sent_weights
        sample = compress_top_k(weights, reference, share, self._settings.quantise, seed)
        neighbour.sent_weights = sample.expand().apply_to(reference)
        return sample
