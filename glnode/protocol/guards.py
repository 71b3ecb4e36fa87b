"""Checks on received and locally trained weights, on a peer's message rate, and on its model signature."""

import math
import re
from dataclasses import dataclass

import numpy as np

from glnode.protocol.learner import Weights

# In a round, an honest peer sends a model, and at most a request and a response.
MESSAGES_PER_ROUND = 4
BURST_SIZE = 8

_SIGNATURE_SETTINGS = {r"init\d+": "learning.init_seed", r"\d+s": "step", r"h\d+": "learning.horizon"}


def find_weight_fault(weights: Weights, max_weight: float) -> str | None:
    """Return the reason why `weights` are unusable, `non_finite` or `huge`, or None."""
    largest = float(np.abs(weights).max())
    if not math.isfinite(largest):
        return "non_finite"
    return "huge" if largest > max_weight else None


def exceeds_loss_tolerance(loss: float, reference: float, tolerance: float | None, share: float = 1) -> bool:
    """Return whether `loss` exceeds `tolerance**share * reference`. False if `reference` is NaN.

    `share` is the fraction of the weights that differs. A small fraction changes the loss little,
    and would always pass the limit for a full model.
    """
    if tolerance is None or math.isnan(reference):
        return False
    return not loss <= tolerance**share * reference + 1e-9


def describe_signature_difference(local: str, remote: str) -> str:
    """Return what must be made equal for two signatures, such as `lstm-1/init0/900s`, to match."""
    (local_model, *local_parts), (remote_model, *remote_parts) = local.split("/"), remote.split("/")
    if local_model != remote_model:
        if re.sub(r"-\d+$", "", local_model) == re.sub(r"-\d+$", "", remote_model):
            return "the model's version differs, so upgrade the older node"
        return "learning.model differs (the profile sets it), or else the glnode release"
    settings = {
        next(
            (name for pattern, name in _SIGNATURE_SETTINGS.items() if re.fullmatch(pattern, part)),
            "the shape of learning.model",
        )
        for part in set(local_parts) ^ set(remote_parts)
    }
    return f"{' and '.join(sorted(settings)) or 'learning.model'} must be equal on both nodes"


@dataclass
class TokenBucket:
    """Limits the rate of one peer's messages."""

    tokens: float = BURST_SIZE
    refilled_round: float = -math.inf

    def acquire_token(self, now_round: float) -> bool:
        self.tokens = min(BURST_SIZE, self.tokens + MESSAGES_PER_ROUND * (now_round - self.refilled_round))
        self.refilled_round = now_round
        if self.tokens < 1:
            return False
        self.tokens -= 1
        return True
