"""The learning curve of one MNIST run: each node's accuracy and false positives over time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from glnode.learning.classifier import DIGITS, Examples, compute_logits
from glnode.protocol.learner import Weights

MIN_INTERVAL_STEPS, INTERVAL_FRACTION = 20, 0.04


@dataclass
class Curve:
    """`mistakes` has a (nodes, digits) array for each of `steps`: false positives per test image."""

    steps: list[int] = field(default_factory=list)
    mistakes: list[NDArray] = field(default_factory=list)

    def record_step(
        self, step: int, get_weights: Callable[[int], Weights], test: Examples, rows: NDArray
    ) -> None:
        """Evaluate `get_weights(i)` on `test[rows[i]]` for each node i."""
        table = np.zeros((len(rows), DIGITS))
        for node, node_rows in enumerate(rows):
            sample = test[node_rows]
            predicted = compute_logits(get_weights(node), sample.images).argmax(axis=1)
            table[node] = np.bincount(predicted[predicted != sample.labels], minlength=DIGITS) / len(sample)
        self.steps.append(step)
        self.mistakes.append(table)

    @property
    def accuracy(self) -> NDArray:
        """(tested steps, nodes)."""
        return 1 - np.sum(self.mistakes, axis=2)

    @property
    def band(self) -> NDArray:
        """(2, tested steps): the accuracies between which 90% of the nodes lie."""
        return np.quantile(self.accuracy, [0.05, 0.95], axis=1)

    @property
    def bias(self) -> NDArray:
        """(tested steps, nodes, digits): a digit's false positives as a share of all of a node's mistakes."""
        mistakes = np.array(self.mistakes)
        totals = mistakes.sum(axis=2, keepdims=True)
        return np.divide(mistakes, totals, out=np.zeros_like(mistakes), where=totals > 0)

    def find_steps_to(self, target: float) -> int | None:
        """Return the step at which mean accuracy first reaches `target`, interpolated linearly."""
        mean = self.accuracy.mean(axis=1)
        reached = np.flatnonzero(mean >= target)
        if not len(reached):
            return None
        bracket = slice(max(0, reached[0] - 1), reached[0] + 1)
        return round(np.interp(target, mean[bracket], self.steps[bracket]))


def iter_evaluation_steps(last_step: int) -> Iterator[int]:
    """Yield steps from 0 to `last_step` at growing intervals: an evaluation costs about ten steps."""
    step = 0
    while step < last_step:
        yield step
        step += max(MIN_INTERVAL_STEPS, int(INTERVAL_FRACTION * step))
    yield last_step
