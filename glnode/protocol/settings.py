"""The protocol's settings. The defaults are the default profile, and `PAPER` is the paper's difference."""

from typing import Any, Literal, get_args

from pydantic import Field, field_validator

from glnode.common.plugins import is_plugin
from glnode.common.settings import Section

MergeName = Literal["overwrite", "average", "age_average", "age_overwrite", "median", "trimmed_mean"]


class ProtocolSettings(Section):
    """How models are sent, checked, merged and served."""

    interval_s: float = Field(1.0, gt=0)
    """Length of a round, which is the unit of every protocol timer. Shorter learns sooner and costs CPU."""
    send_probability: float = Field(0.75, gt=0, le=1)
    """Chance that an active neighbour is sent the model in a round (the paper's pi)."""
    peer_selection: Literal["independent", "exact"] = "independent"
    """Draw each neighbour independently, or choose exactly ceil(send_probability x active neighbours)."""
    wait_for_transfers: bool = False
    """Extend a round until its transfers have ended, if they take longer than interval_s."""
    exchange: Literal["push", "push_pull"] = "push"
    """With push_pull, each neighbour that is sent the model responds with its own."""
    compression: Literal["random", "top_k"] = "random"
    """Which weights a message holds: a random subsample, or those that changed most since that peer last
    received them (top-k with error feedback, which stores a copy of the weights for each neighbour)."""
    subsample: float = Field(0.5, gt=0, le=1)
    """Share of the weights in a message."""
    quantise: bool = True
    """Send 8-bit values rather than float32."""
    catch_up: bool = True
    """Let a node that is new or far behind request a full model and adopt it."""

    cache_threshold: int = Field(2, ge=1)
    """Cached models that trigger an update (the paper's T). The live neighbours cap it."""
    merge_count: int = Field(3, ge=1)
    """How many of the best cached models join the local one (the paper's N)."""
    merge: str = "age_average"
    """How models are combined: overwrite, average, age_average, age_overwrite, median, trimmed_mean,
    or a plug-in, written `module:callable` or `file.py:callable`."""
    deadline_rounds: float | None = Field(1.5, ge=1)
    """Update after this many rounds with whatever is cached, and at most once a round.
    With null, every full cache triggers an update, and nothing else does unless the node is alone."""
    cache_while_training: bool = True
    """Keep models that arrive during an update rather than discard them."""
    mature_age: int | None = Field(120_000, ge=1)
    """Ages above this weigh the same, so a false age gains nothing. Null accepts any age."""

    tolerance: float | None = Field(1.25, ge=1)
    """Reject a model, or roll back an update, whose local loss is this many times the local model's.
    For a subsample the limit is this to the power of its share."""
    merge_tolerance: float | None = Field(1.03, ge=1)
    """Undo a merge that multiplies the local loss by more than this."""
    reset_tolerance: float | None = Field(2.0, ge=1)
    """Return to the initial weights if new data shows a loss of more than this many times theirs."""
    max_weight: float = Field(100.0, gt=0)
    """Reject a model with a weight of greater magnitude, and roll back an update that gives one."""

    serve: Literal["latest", "best", "average"] = "average"
    """Which weights make forecasts: the latest, those with the best loss, or a moving average."""
    average_rate: float = Field(0.1, gt=0, le=1)
    """Weight of the newest update in the moving average."""

    stopping: Literal["never", "fixed", "early"] = "never"
    """When to stop permanently. A node that never stops goes quiet while there is nothing to learn."""
    max_updates: int = Field(60, ge=1)
    """Updates before fixed stopping."""
    patience: int = Field(5, ge=1)
    """Updates in a row without a gain of min_delta before early stopping."""
    min_delta: float = Field(0.1, ge=0)
    """The smallest fall in validation loss that early stopping counts as a gain."""
    settle_updates: int = Field(40, ge=1)
    """Updates in a row without a gain before a node that never stops slows down and goes quiet."""

    @field_validator("merge")
    @classmethod
    def _validate_merge(cls, name: str) -> str:
        if name not in get_args(MergeName) and not is_plugin(name):
            raise ValueError(f"expected one of {', '.join(get_args(MergeName))}, or module:callable")
        return name

    @property
    def uses_received_loss(self) -> bool:
        """Whether any rule depends on a received model's loss. Otherwise it is merged at once, unscored."""
        ranks_cache = (
            self.cache_threshold > 1 or self.cache_while_training or self.deadline_rounds is not None
        )
        return ranks_cache or self.tolerance is not None or self.catch_up or self.stopping == "never"

    def clamp_age(self, age: int) -> int:
        return age if self.mature_age is None else min(age, self.mature_age)


PAPER: dict[str, Any] = {
    "send_probability": 0.5,
    "peer_selection": "exact",
    "wait_for_transfers": True,
    "subsample": 1.0,
    "quantise": False,
    "catch_up": False,
    "cache_threshold": 1,
    "merge_count": 1,
    "deadline_rounds": None,
    "cache_while_training": False,
    "mature_age": None,
    "tolerance": None,
    "merge_tolerance": None,
    "reset_tolerance": None,
    "serve": "best",
    "stopping": "fixed",
    "max_updates": 100,
}
