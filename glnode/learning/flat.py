"""Parameters as views of one flat tensor, and Adam on that tensor."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-7  # Keras's defaults


class Layout:
    """The names and shapes of a model's parameters, in the order of its flat weight vector."""

    def __init__(self, **shapes: tuple[int, ...]) -> None:
        self._shapes = shapes
        self._sizes = [math.prod(shape) for shape in shapes.values()]
        self.size = sum(self._sizes)

    def split_views(self, flat: Tensor) -> dict[str, Tensor]:
        parts = zip(self._shapes.items(), flat.split(self._sizes), strict=True)
        return {name: part.view(shape) for (name, shape), part in parts}


class Adam:
    """Adam without `torch.optim`, which imports torch's compiler at a cost of seconds and 100 MB."""

    def __init__(self, size: int) -> None:
        self._state = {"mean": torch.zeros(size), "square": torch.zeros(size), "steps": torch.zeros(())}

    def step(self, weights: Tensor, gradient: Tensor, learning_rate: float) -> None:
        """Update `weights` in place."""
        state = self._state
        steps = float(state["steps"].add_(1))
        state["mean"].lerp_(gradient, 1 - BETA_1)
        state["square"].mul_(BETA_2).addcmul_(gradient, gradient, value=1 - BETA_2)
        correction = math.sqrt(1 - BETA_2**steps)
        denominator = state["square"].sqrt().add_(EPSILON * correction)
        weights.addcdiv_(state["mean"], denominator, value=-learning_rate * correction / (1 - BETA_1**steps))

    def reset_if_diverged(self) -> None:
        if not np.isfinite(self._state["square"].numpy()).all():
            for tensor in self._state.values():
                tensor.zero_()

    def export_state(self) -> dict[str, NDArray[Any]]:
        return {name: tensor.numpy().copy() for name, tensor in self._state.items()}

    def import_state(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        if all(name in arrays and arrays[name].shape == tensor.shape for name, tensor in self._state.items()):
            self._state = {name: torch.tensor(arrays[name], dtype=torch.float32) for name in self._state}
            self.reset_if_diverged()
