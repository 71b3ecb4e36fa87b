"""Adapts any `torch.nn.Module` to the protocol's `Learner` interface."""

import copy
import math
import threading
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from glnode.common.errors import InputError
from glnode.learning.flat import Adam
from glnode.protocol.learner import Model, Weights

Examples = tuple[Any, Any]  # inputs and targets: tensors or arrays of equal length
INFERENCE_BATCH_SIZE = 1024


class FlatModule:
    """A copy of a module whose state is read and written as one float32 vector.

    The vector holds the trainable parameters, then the floating-point buffers of the `state_dict`. Buffers
    are stored as their asinh, so that a variance of raw inputs stays below `protocol.max_weight`. Integer
    buffers such as `num_batches_tracked`, non-finite masks and frozen parameters are local to each node.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = module = copy.deepcopy(module)
        self.parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if not self.parameters or any(parameter.dtype != torch.float32 for parameter in self.parameters):
            raise InputError(f"{type(module).__name__} must have trainable parameters, all of type float32")
        # As views of one tensor, the parameters take one copy to load and one optimizer step to update.
        self.flat = nn.utils.parameters_to_vector(self.parameters).detach().clone()
        nn.utils.vector_to_parameters(self.flat, self.parameters)
        self._flat_array = self.flat.numpy()
        persistent = module.state_dict().keys()
        self._buffer_names = [
            name
            for name, buffer in module.named_buffers()
            if name in persistent and buffer.is_floating_point() and buffer.isfinite().all()
        ]

    def get_weights(self) -> Weights:
        buffers = (self.module.get_buffer(name).detach().float().asinh() for name in self._buffer_names)
        return np.concatenate([self._flat_array, *(buffer.numpy().ravel() for buffer in buffers)])

    def set_weights(self, weights: Weights) -> None:
        offset = len(self._flat_array)
        self._flat_array[:] = weights[:offset]
        for name in self._buffer_names:
            buffer = self.module.get_buffer(name).detach()
            buffer.copy_(torch.tensor(weights[offset : offset + buffer.numel()]).sinh().view(buffer.shape))
            offset += buffer.numel()


class TorchLearner:
    """Trains a copy of `module` on `training`, and scores it on `validation`, both (inputs, targets).

    `loss(outputs, targets)` returns a batch's mean. An update is `epochs` shuffled passes, each of at most
    `max_batches` batches. `optimizer` is Adam or SGD at `learning_rate`, or builds a torch optimizer.
    """

    def __init__(
        self,
        module: nn.Module,
        training: Examples = ((), ()),
        validation: Examples = ((), ()),
        *,
        loss: Callable[[Tensor, Tensor], Tensor] = nn.functional.mse_loss,
        learning_rate: float = 1e-3,
        batch_size: int = 64,
        epochs: int = 1,
        max_batches: int | None = None,
        optimizer: Literal["adam", "sgd"] | Callable[[Iterable[Tensor]], Any] = "adam",
        seed: int = 0,
    ) -> None:
        # Inference has its own copy, because a node forecasts on one thread while it trains on another.
        self._trainee, self._predictor = FlatModule(module), FlatModule(module)
        self._trainee.module.train()
        self._predictor.module.eval()
        self._predictor_lock = threading.Lock()
        self._initial_weights = self._trainee.get_weights()
        self._loss, self._learning_rate = loss, learning_rate
        self._batch_size, self._epochs, self._max_batches = batch_size, epochs, max_batches
        self._rng = np.random.default_rng(seed)
        self._gradient = torch.zeros_like(self._trainee.flat)
        self._gradient_array = self._gradient.numpy()
        parameters = self._trainee.parameters
        gradients = self._gradient.split([parameter.numel() for parameter in parameters])
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.view(parameter.shape)
        self._adam = Adam(len(self._gradient))
        if not callable(optimizer) and optimizer not in ("adam", "sgd"):
            raise InputError(
                f'optimizer is {optimizer!r}, expected "adam", "sgd" or a function of parameters'
            )
        self._optimizer: Any = optimizer(parameters) if callable(optimizer) else optimizer
        self.set_examples(training, validation)

    def set_examples(self, training: Examples, validation: Examples) -> None:
        self._training, self._validation = _convert_examples(training), _convert_examples(validation)

    def initial_weights(self) -> Weights:
        return self._initial_weights

    def predict(self, weights: Weights, inputs: Any) -> Tensor:
        """Return the module's outputs in evaluation mode."""
        inputs = _convert_to_array(inputs)
        with self._predictor_lock, torch.no_grad():
            self._predictor.set_weights(weights)
            if len(inputs) <= INFERENCE_BATCH_SIZE:
                return self._predictor.module(torch.from_numpy(inputs))
            batches = torch.from_numpy(inputs).split(INFERENCE_BATCH_SIZE)
            return torch.cat([self._predictor.module(batch) for batch in batches])

    def score(self, weights: Weights) -> float:
        inputs, targets = self._validation
        if not len(inputs):
            return math.nan
        loss = float(self._loss(self.predict(weights, inputs), torch.from_numpy(targets)))
        return loss if math.isfinite(loss) else math.inf

    def train(self, model: Model) -> Model:
        inputs, targets = self._training
        if (count := len(inputs)) < min(2, self._batch_size):
            return model
        trainee, example_count = self._trainee, 0
        trainee.set_weights(model.weights)
        # Dropout draws from torch's global generator, which other nodes of a simulation share.
        global_state = torch.get_rng_state()
        torch.default_generator.manual_seed(int(self._rng.integers(2**63)))
        for _ in range(self._epochs):
            order = self._rng.permutation(count)
            # BatchNorm cannot train on one example, so a remainder of one is skipped.
            for start in range(0, count - (self._batch_size > 1), self._batch_size)[: self._max_batches]:
                rows = order[start : start + self._batch_size]
                self._gradient_array.fill(0)
                self._loss(
                    trainee.module(torch.from_numpy(inputs[rows])), torch.from_numpy(targets[rows])
                ).backward()
                self._apply_gradient()
                example_count += len(rows)
        torch.set_rng_state(global_state)
        weights = trainee.get_weights()
        if self._optimizer == "adam":
            self._adam.reset_if_diverged()
        elif self._optimizer != "sgd" and not np.isfinite(weights).all():
            self._optimizer.state.clear()
        return Model(weights, model.age + example_count)

    def _apply_gradient(self) -> None:
        if self._optimizer == "adam":
            self._adam.step(self._trainee.flat, self._gradient, self._learning_rate)
        elif self._optimizer == "sgd":
            self._trainee.flat.sub_(self._gradient, alpha=self._learning_rate)
        else:
            self._optimizer.step()


def _convert_to_array(values: Any) -> NDArray[Any]:
    """Return a writable array, as torch needs. NumPy selects a batch several times as fast as torch."""
    array = values.detach().numpy() if isinstance(values, Tensor) else np.asarray(values)
    return np.require(array, np.float32 if array.dtype == np.float64 else None, ["C", "W"])


def _convert_examples(examples: Examples) -> tuple[NDArray[Any], NDArray[Any]]:
    inputs, targets = map(_convert_to_array, examples)
    if len(inputs) != len(targets):
        raise InputError(f"there are {len(inputs):,} inputs and {len(targets):,} targets, expected as many")
    return inputs, targets
