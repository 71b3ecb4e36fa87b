"""Makes a forecaster of a `torch.nn.Module` that maps a window of past values to the next ones."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from glnode.common.errors import InputError
from glnode.learning.distribution import Distribution, Indices
from glnode.learning.plugins.torch_learner import TorchLearner
from glnode.learning.settings import LearningSettings
from glnode.learning.sliding_windows import MAX_VALUE, split_windows
from glnode.learning.windows import read_windows
from glnode.protocol.learner import Model, Weights
from glnode.series.panel import Panel

DEFAULT_WINDOW = 24
WINDOWS_PER_EPOCH = 2048
MAX_VALIDATION_WINDOWS = 1024
MAX_STORED_VALUES = 2**22


class ModuleForecaster(TorchLearner):
    """The module maps (batch, window) to (batch, horizon), in units of the window's mean plus 1."""

    has_quantiles = False
    is_pretrained = False

    def __init__(
        self, module: nn.Module, name: str, settings: LearningSettings, step_s: int, seed: int
    ) -> None:
        super().__init__(
            module,
            loss=lambda outputs, targets: nn.functional.mse_loss(outputs.reshape(targets.shape), targets),
            learning_rate=settings.learning_rate,
            batch_size=settings.batch_size,
            epochs=settings.epochs,
            max_batches=max(1, WINDOWS_PER_EPOCH // settings.batch_size),
            seed=seed,
        )
        self.lookback = int(getattr(module, "window", DEFAULT_WINDOW))
        self.max_horizon = self._measure_output_width(settings.model)
        self.horizon = min(settings.horizon, self.max_horizon)
        shapes = [self.lookback, *(tuple(tensor.shape) for tensor in module.state_dict().values())]
        checksum = zlib.crc32(str(shapes).encode())
        self.signature = f"{name}/shape{checksum:08x}/h{self.max_horizon}/init{settings.init_seed}/{step_s}s"
        self._pending_history: Panel | None = None

    def set_history(self, panel: Panel) -> None:
        self._pending_history = panel

    def score(self, weights: Weights) -> float:
        self._read_history()
        return super().score(weights)

    def train(self, model: Model) -> Model:
        self._read_history()
        return super().train(model)

    def predict_distribution(
        self, weights: Weights, panel: Panel, rows: Indices, origins: Indices, horizon: int
    ) -> Distribution:
        windows = read_windows(panel.values, rows, origins - self.lookback, self.lookback)
        usable = (windows <= MAX_VALUE).all(axis=1)
        forecasts = Distribution.create_empty(len(rows), horizon)
        if usable.any():
            scales = self._compute_scales(windows[usable])
            outputs = self.predict(weights, windows[usable] / scales).numpy().reshape(len(scales), -1)
            values = np.where(np.isfinite(outputs), np.maximum(outputs, 0) * scales, np.nan)
            forecasts.mean[usable, : self.max_horizon] = values[:, :horizon]
        return forecasts

    def export_state(self) -> dict[str, NDArray[Any]]:
        return self._adam.export_state()

    def import_state(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._adam.import_state(arrays)

    def _compute_scales(self, windows: NDArray[Any]) -> NDArray[Any]:
        return windows[:, : self.lookback].mean(axis=1, keepdims=True) + 1

    def _measure_output_width(self, reference: str) -> int:
        contract = (
            f"learning.model: the module of {reference} must map inputs of shape (batch, {self.lookback}) to "
            "(batch, horizon), and its attribute `window` sets the input's width"
        )
        try:
            shape = tuple(self.predict(self.initial_weights(), torch.ones(3, self.lookback)).shape)
        except Exception as error:
            raise InputError(f"{contract}. It raised {type(error).__name__}: {error}") from error
        if shape[:1] != (3,) or len(shape) > 2:
            raise InputError(f"{contract}. For a batch of 3 it returned the shape {shape}.")
        return shape[1] if len(shape) == 2 else 1

    def _read_history(self) -> None:
        if self._pending_history is None:
            return
        values, self._pending_history = self._pending_history.values, None
        width = self.lookback + self.max_horizon
        training, validation = split_windows(values, width, MAX_STORED_VALUES // width)
        if len(validation) > MAX_VALIDATION_WINDOWS:
            validation = validation[np.linspace(0, len(validation) - 1, MAX_VALIDATION_WINDOWS).astype(int)]
        training, validation = (part / self._compute_scales(part) for part in (training, validation))
        self.set_examples(
            (training[:, : self.lookback], training[:, self.lookback :]),
            (validation[:, : self.lookback], validation[:, self.lookback :]),
        )
