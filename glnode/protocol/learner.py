"""The interface of a learning task: flat weights, a loss and one round of training."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Model:
    """A flat weight vector, never changed in place, and the count of examples that it has trained on."""

    weights: Weights
    age: int = 0


class Learner(Protocol):
    """One node's task and data. A driver calls it from one thread at a time."""

    def initial_weights(self) -> Weights:
        """Return the weights at age 0. Merges work best if they are equal on every node."""

    def score(self, weights: Weights) -> float:
        """Return the non-negative loss on local held-out data, or NaN if there is no such data yet."""

    def train(self, model: Model) -> Model:
        """Return new weights, with the age increased by the examples seen. With no data, return `model`.

        The protocol may roll the result back, so state kept between calls, such as an optimiser's,
        must stay usable after an update that diverged.
        """
