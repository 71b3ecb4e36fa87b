"""Tracks the validation loss, to choose the served weights and to decide when to slow down or stop."""

import math

import numpy as np

from glnode.protocol.learner import Weights
from glnode.protocol.settings import ProtocolSettings

# A smaller relative fall in loss is within the noise of one update.
MIN_GAIN = 0.02
SLOWDOWNS_BEFORE_QUIET = 3


class Progress:
    """The stopping criteria are those of Tundo et al., III-C4."""

    def __init__(self, settings: ProtocolSettings, served: Weights, updates: int) -> None:
        self._settings = settings
        self.served = served
        self.best_loss: float | None = None  # None while it has not been measured on the current data
        self._averaged_count = updates
        self._updates_without_gain = 0
        self._stall_count = 0
        self._last_gain_loss = math.inf

    def reset_best_loss(self, served_loss: float) -> None:
        """Restart from the loss of the served weights, since losses on earlier data are not comparable."""
        self.best_loss = self._last_gain_loss = math.inf if math.isnan(served_loss) else served_loss

    def restart_from(self, weights: Weights) -> None:
        """Serve `weights`, which are unrelated to the current ones and must not be averaged with them."""
        self.served = weights
        self.reset_stalls()

    def record_update(self, weights: Weights, loss: float) -> None:
        settings = self._settings
        best = math.inf if self.best_loss is None else self.best_loss
        self._updates_without_gain = (
            0 if loss < best and best - loss >= settings.min_delta else self._updates_without_gain + 1
        )
        if loss < (1 - MIN_GAIN) * self._last_gain_loss:
            self._last_gain_loss = loss
            self.reset_stalls()
        else:
            self.record_stall()
        if self.best_loss is not None and loss < best:
            self.best_loss = loss

        self._averaged_count += 1
        if settings.serve == "average":
            # The first updates count for more, so that the untrained weights are soon outweighed.
            rate = np.float32(min(1, max(settings.average_rate, 3 / (self._averaged_count + 2))))
            self.served = self.served + rate * (weights - self.served)
        elif settings.serve == "latest" or loss < best or math.isinf(best):
            self.served = weights

    def reset_stalls(self) -> None:
        self._stall_count = 0

    def record_stall(self) -> None:
        self._stall_count += 1

    def should_stop(self, updates: int) -> bool:
        if self._settings.stopping == "fixed":
            return updates >= self._settings.max_updates
        return self._settings.stopping == "early" and self._updates_without_gain >= self._settings.patience

    @property
    def rounds_per_update(self) -> float:
        """1 while learning, then doubling, then infinite."""
        slowdowns = self._stall_count - self._settings.settle_updates + 1
        if self._settings.stopping != "never" or slowdowns <= 0:
            return 1
        return 2**slowdowns if slowdowns <= SLOWDOWNS_BEFORE_QUIET else math.inf
