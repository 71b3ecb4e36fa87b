"""The messages that protocol cores exchange."""

from dataclasses import dataclass

from glnode.protocol.compression import Sample


@dataclass(frozen=True)
class ModelMessage:
    """Some or all of the sender's weights."""

    sample: Sample
    age: int
    final: bool = False  # the sender has stopped, and accepts no more models


@dataclass(frozen=True)
class FullModelRequest:
    """Requests all weights, because the sender cannot use a subsample yet."""


@dataclass(frozen=True)
class PullRequest:
    """Requests the receiver's model, compressed as in its own rounds."""


@dataclass(frozen=True)
class StoppedNotice:
    """The sender has met its stopping criterion (Tundo et al., III-C4, rule 1)."""


Message = ModelMessage | FullModelRequest | PullRequest | StoppedNotice


@dataclass(frozen=True)
class Send:
    """An action: deliver `message` to `peer`, if possible. Nothing is retried."""

    peer: str
    message: Message
    awaited: bool = False  # the driver must call `finish_transfer` once it is delivered or lost
