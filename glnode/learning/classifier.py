"""The digit classifier of Wang et al., III-A: 784-200-200-10 with ReLU, trained by plain SGD.

With batches of ten, autograd's gradient buffers cost more than the arithmetic. Each layer's update is instead
one in-place BLAS call on the flat weight vector.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import sgemm

from glnode.protocol.learner import Model, Weights

PIXELS, DIGITS = 784, 10
LAYERS = tuple(pairwise((PIXELS, 200, 200, DIGITS)))
_BOUNDS = tuple(pairwise(accumulate(((inputs + 1) * outputs for inputs, outputs in LAYERS), initial=0)))
WEIGHT_COUNT = _BOUNDS[-1][1]

Batch = NDArray[np.float32]


@dataclass(frozen=True)
class Examples:
    images: Batch  # (n, 784), standardised
    labels: NDArray[np.uint8]  # (n,)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: NDArray | slice) -> "Examples":
        return Examples(self.images[rows], self.labels[rows])

    def save(self, path: Path) -> None:
        np.savez(path, images=self.images, labels=self.labels)


def split_layers(weights: Weights) -> list[tuple[Batch, Batch]]:
    """Return views of each kernel (outputs, inputs) and bias, in `torch.nn.Linear`'s parameter order."""
    return [
        (weights[start : end - outputs].reshape(outputs, inputs), weights[end - outputs : end])
        for (start, end), (inputs, outputs) in zip(_BOUNDS, LAYERS, strict=True)
    ]


def initialize_weights(seed: int) -> Weights:
    """Sample weights uniformly within 1 / sqrt(inputs), as `torch.nn.Linear` does."""
    weights = np.random.default_rng(seed).uniform(-1, 1, WEIGHT_COUNT).astype(np.float32)
    for (start, end), (inputs, _) in zip(_BOUNDS, LAYERS, strict=True):
        weights[start:end] /= np.sqrt(inputs)
    return weights


def compute_logits(weights: Weights, images: Batch) -> Batch:
    return _compute_activations(split_layers(weights), images)[-1]


def apply_sgd_step(weights: Weights, batch: Examples, rate: float) -> None:
    """Take one gradient step on the mean cross-entropy of `batch`, in place."""
    network = split_layers(weights)
    *inputs, output = _compute_activations(network, batch.images)
    gradient = np.exp(output - output.max(axis=1, keepdims=True))  # (batch, 10)
    gradient /= gradient.sum(axis=1, keepdims=True)
    gradient[np.arange(len(gradient)), batch.labels] -= 1
    gradient *= -rate / len(gradient)
    for (kernel, bias), layer_input in zip(network[::-1], inputs[::-1], strict=True):
        output_gradient = gradient
        if layer_input is not batch.images:
            gradient = sgemm(1, output_gradient, kernel.T, trans_b=True) * (
                layer_input > 0
            )  # output_gradient @ kernel
        sgemm(
            1, layer_input.T, output_gradient, 1, kernel.T, overwrite_c=True
        )  # kernel += output_gradient.T @ layer_input
        bias += output_gradient.sum(axis=0)


def _compute_activations(network: list[tuple[Batch, Batch]], images: Batch) -> list[Batch]:
    """Return each layer's input, then the logits. BLAS is column-major, so transposes copy nothing."""
    values = [images]
    for kernel, bias in network:
        value = sgemm(1, values[-1].T, kernel.T, trans_a=True)  # (batch, outputs)
        value += bias
        values.append(value if len(values) == len(network) else np.maximum(value, 0, out=value))
    return values


class Classifier:
    """A `Learner` on one node's examples. `seed` sets the initial weights, and `node` the batch order."""

    def __init__(
        self,
        examples: Examples,
        *,
        rate: float = 0.01,
        batch_size: int = 10,
        batches_per_update: int = 1,
        validation_fraction: float = 0.1,
        seed: int = 0,
        node: int = 0,
    ) -> None:
        self._rng = np.random.default_rng([seed, node])
        order, validation_count = (
            self._rng.permutation(len(examples)),
            int(validation_fraction * len(examples)),
        )
        self._validation, self._training = (
            examples[order[:validation_count]],
            examples[order[validation_count:]],
        )
        self._rate, self._batch_size, self._seed = rate, batch_size, seed
        self.batches_per_update = batches_per_update
        self._remaining_rows = order[:0]

    def initial_weights(self) -> Weights:
        return initialize_weights(self._seed)

    def score(self, weights: Weights) -> float:
        """Return the cross-entropy on the held-out examples."""
        if not len(self._validation):
            return float("nan")
        output = compute_logits(weights, self._validation.images)
        label_logits = output[np.arange(len(output)), self._validation.labels]
        with np.errstate(invalid="ignore"):
            loss = float(np.mean(np.logaddexp.reduce(output, axis=1) - label_logits))
        return loss if np.isfinite(loss) else float("inf")

    def train(self, model: Model) -> Model:
        if not len(self._training):
            return model
        weights = model.weights.astype(np.float32)
        return Model(
            weights, model.age + sum(self.train_batch(weights) for _ in range(self.batches_per_update))
        )

    def train_batch(self, weights: Weights) -> int:
        """Train in place on the next batch of a shuffled epoch, and return its size."""
        if not len(self._remaining_rows):
            self._remaining_rows = self._rng.permutation(len(self._training))
        rows, self._remaining_rows = (
            self._remaining_rows[: self._batch_size],
            self._remaining_rows[self._batch_size :],
        )
        apply_sgd_step(weights, self._training[rows], self._rate)
        return len(rows)


def load_classifier(
    path: str, rate: float = 0.01, batches_per_update: int = 10, shared_seed: int = 0, node: int = 0
) -> Classifier:
    """A `learning.model` plug-in on the examples in `path`, a file that `Examples.save` wrote."""
    with np.load(path) as arrays:
        examples = Examples(arrays["images"], arrays["labels"])
    # A node scores every model that it receives, so the validation set is kept small.
    fraction = min(0.1, 50 / max(1, len(examples)))
    return Classifier(
        examples,
        rate=rate,
        batches_per_update=batches_per_update,
        validation_fraction=fraction,
        seed=shared_seed,
        node=node,
    )
