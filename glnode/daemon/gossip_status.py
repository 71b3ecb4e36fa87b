"""The schema of what a node reports about its model, protocol and peers."""

import math
from typing import Self

from pydantic import BaseModel, Field

from glnode.daemon.gossip import Gossip
from glnode.protocol.node import State


def to_optional(value: float) -> float | None:
    """Return None for NaN and infinities, which JSON cannot represent."""
    return value if math.isfinite(value) else None


class Peer(BaseModel):
    id: str
    alive: bool
    address: str
    rtt_ms: float | None
    neighbour: bool = Field(description="Whether models are exchanged with it.")
    long_link: bool


class CacheEntry(BaseModel):
    peer: str
    loss: float | None = Field(description="On this node's data.")
    age: int


class StateCounters(BaseModel):
    """Totals since the model was created. Message counts are of models only."""

    updates: int
    merges: int
    rollbacks: int
    rollbacks_by_reason: dict[str, int]
    sent: int
    received: int
    discarded: dict[str, int] = Field(description="Models that could not be processed then, by reason.")
    rejected: dict[str, int] = Field(description="Models that failed a check, by reason.")
    refused: dict[str, int] = Field(description="Messages that the transport rejected, by reason.")


class GossipStatus(BaseModel):
    signature: str = Field(description="Model, features and step. Only equal signatures are merged.")
    state: State
    quiet: bool = Field(description="Whether the node has nothing to learn until new data or a better model.")
    validation_loss: float | None
    updates: int
    merges: int = Field(description="Peers' models merged.")
    model_age: int = Field(description="Examples that the model has trained on.")
    messages_sent: int = Field(description="Model messages since the process started; probes are excluded.")
    bytes_sent: int
    counters: StateCounters
    cache: list[CacheEntry] = Field(description="The PENS cache, best first.")
    peering: bool = Field(description="Whether the node has a cluster key.")
    peer_port: int | None
    peers_alive: int
    neighbours: list[str]
    cut: list[str]

    @classmethod
    def from_gossip(cls, gossip: Gossip, signature: str) -> Self:
        core, network = gossip.node, gossip.network
        counters = StateCounters(**core.counters.to_dict(), refused=network.refused)
        return cls(
            signature=signature,
            state=core.state,
            quiet=core.quiet,
            validation_loss=to_optional(core.loss),
            updates=counters.updates,
            merges=counters.merges,
            model_age=core.model.age,
            messages_sent=network.messages_sent,
            bytes_sent=network.bytes_sent,
            counters=counters,
            cache=[
                CacheEntry(peer=entry.peer, loss=to_optional(entry.loss), age=entry.model.age)
                for entry in core.cache
            ],
            peering=network.port is not None,
            peer_port=network.port,
            peers_alive=sum(peer.alive for peer in list_peers(gossip)),
            neighbours=sorted(network.neighbours),
            cut=sorted(network.cut),
        )


def list_peers(gossip: Gossip) -> list[Peer]:
    return [Peer(**peer) for peer in gossip.network.peers()]
