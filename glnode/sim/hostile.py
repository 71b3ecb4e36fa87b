"""The messages that a hostile member sends instead of its model."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from glnode.protocol import wire
from glnode.protocol.compression import compress_weights
from glnode.protocol.learner import Weights
from glnode.protocol.messages import Message, ModelMessage
from glnode.sim.settings import Attack

# Takes the receiver and the honest message, and returns the messages or raw bodies to send instead.
Tamper = Callable[[str, Message], Iterable[Message | bytes]]

FLOOD_COPIES = 50


def make_tamper(
    attack: Attack, get_weights: Callable[[], Weights], untrained: Weights, rng: np.random.Generator
) -> Tamper:
    """Return the function that applies `attack`. `get_weights` returns the node's true weights.

    Each forgery retains the real message's other fields. A false age or a flood of good weights would
    be harmless, so those two push the untrained model, which passes every check on magnitude.
    """

    def generate_weights() -> Weights:
        match attack:
            case "non_finite":
                return np.resize(np.array([np.nan, np.inf, -np.inf], np.float32), len(untrained))
            case "huge":
                return get_weights() * np.float32(1e6)
            case "random":
                return rng.normal(0, get_weights().std(), len(untrained)).astype(np.float32)
            case "sign_flip":
                return -get_weights()
            case _:
                return untrained

    def transform_message(peer: str, message: Message) -> Iterable[Message | bytes]:
        if attack == "none" or not isinstance(message, ModelMessage):
            return [message]
        if attack == "oversized":
            return [wire.encode(message) + bytes(wire.compute_size_limit(len(untrained)))]
        sample = message.sample
        with np.errstate(all="ignore"):
            sample = compress_weights(
                generate_weights(), sample.count / sample.size, bool(sample.scales), sample.seed
            )
        forged = replace(
            message, sample=sample, age=wire.MAX_AGE if attack == "inflated_age" else message.age
        )
        return [forged] * (FLOOD_COPIES if attack == "flood" else 1)

    return transform_message
