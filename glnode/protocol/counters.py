"""A node's event counts, their stored form, and the check on rolled-back updates."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from glnode.common.errors import InputError

MAX_ROLLBACK_SHARE = 0.5
MIN_ROLLBACKS = 10  # fewer can be chance

ROLLBACK_CAUSES = {
    "huge": "training gave a weight above protocol.max_weight. Raise that setting, or scale the inputs",
    "non_finite": "training gave NaN or infinite weights. Lower learning.learning_rate, or scale the inputs",
    "loss": "training raised the validation loss by more than the factor protocol.tolerance. "
    "Lower learning.learning_rate, or raise that factor",
}


@dataclass
class Counters:
    """Totals since the model was created. The message counts include model messages only."""

    updates: int = 0
    merges: int = 0
    rollbacks: int = 0
    sent: int = 0
    received: int = 0
    discarded: Counter[str] = field(default_factory=Counter)  # could not be used in that state, by reason
    rejected: Counter[str] = field(default_factory=Counter)  # failed a check, by reason
    rollbacks_by_reason: Counter[str] = field(default_factory=Counter)

    def to_dict(self) -> dict[str, Any]:
        """Return the form that a saved model and `/v1/state` contain."""
        return {
            "updates": self.updates,
            "merges": self.merges,
            "rollbacks": self.rollbacks,
            "sent": self.sent,
            "received": self.received,
            "discarded": dict(self.discarded),
            "rejected": dict(self.rejected),
            "rollbacks_by_reason": dict(self.rollbacks_by_reason),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Counters":
        """Invert `to_dict`. An absent key counts as zero, and an unknown one is ignored."""
        return cls(
            updates=stored.get("updates", 0),
            merges=stored.get("merges", 0),
            rollbacks=stored.get("rollbacks", 0),
            sent=stored.get("sent", 0),
            received=stored.get("received", 0),
            discarded=Counter(stored.get("discarded")),
            rejected=Counter(stored.get("rejected")),
            rollbacks_by_reason=Counter(stored.get("rollbacks_by_reason")),
        )

    def record_rollback(self, reason: str) -> None:
        self.rollbacks += 1
        self.rollbacks_by_reason[reason] += 1


def summarize_rollbacks(counters: Collection[Counters]) -> dict[str, Any]:
    """Return a fleet's `rollbacks` and `rollbacks_by_reason`, as result files contain them."""
    return {
        "rollbacks": sum(each.rollbacks for each in counters),
        "rollbacks_by_reason": dict(sum((each.rollbacks_by_reason for each in counters), Counter[str]())),
    }


def check_rollbacks(counters: Collection[Counters]) -> None:
    """Raise InputError, naming the responsible setting, if most of a fleet's updates were rolled back."""
    reasons = sum((each.rollbacks_by_reason for each in counters), Counter[str]())
    rollback_count, update_count = reasons.total(), sum(each.updates for each in counters)
    if rollback_count > MAX_ROLLBACK_SHARE * update_count and rollback_count >= min(
        MIN_ROLLBACKS, update_count
    ):
        [(reason, _)] = reasons.most_common(1)
        raise InputError(
            f"{rollback_count:,} of {update_count:,} updates were rolled back: {ROLLBACK_CAUSES[reason]}."
        )
