"""The forecaster of Tundo et al., V-A and V-B: an LSTM on the last four raw values, one step ahead."""

import threading
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from glnode.learning.distribution import Distribution, Floats, Indices
from glnode.learning.flat import Adam
from glnode.learning.lstm_network import DENSE, LAYOUT, UNITS, WINDOW, LstmNetwork, generate_keras_weights
from glnode.learning.settings import LearningSettings
from glnode.learning.sliding_windows import MAX_VALUE, split_windows
from glnode.learning.windows import read_windows
from glnode.protocol.learner import Model, Weights
from glnode.series.panel import Panel

DROPOUT = 0.2
MAX_WINDOWS = 2**18  # the most recent ones; a site with more would take minutes for one epoch
INFERENCE_BATCH_SIZE = 128


class _Workspace(threading.local):
    """One thread's weight buffer, and networks on it by batch size. Building one costs several batches."""

    def __init__(self) -> None:
        self.flat = torch.zeros(LAYOUT.size)
        self.get_network = lru_cache(maxsize=6)(partial(LstmNetwork, self.flat))


_workspace = _Workspace()


class LstmForecaster:
    """Trains as the paper's Keras code does: shuffled epochs, MSE, and an Adam that is often reset."""

    horizon = max_horizon = 1
    lookback = WINDOW
    has_quantiles = False
    is_pretrained = False

    def __init__(self, settings: LearningSettings, step_s: int, seed: int) -> None:
        self.signature = f"lstm-1/init{settings.init_seed}/{step_s}s"
        self._settings = settings
        self._init_seed = settings.init_seed if settings.shared_init else seed
        self._rng = np.random.default_rng(seed)
        self._adam, self._adam_steps = Adam(LAYOUT.size), 0
        self._pending_history: Panel | None = None
        self._training = self._validation = np.zeros((0, WINDOW + 1), np.float32)

    def set_history(self, panel: Panel) -> None:
        self._pending_history = panel

    def initial_weights(self) -> Weights:
        return generate_keras_weights(self._init_seed).numpy()

    def score(self, weights: Weights) -> float:
        self._read_history()
        if not len(self._validation):
            return float("nan")
        errors = self._predict_values(weights, self._validation[:, :WINDOW]) - self._validation[:, WINDOW]
        loss = float(np.mean(errors**2))
        return loss if np.isfinite(loss) else float("inf")

    @np.errstate(all="ignore")  # the protocol rolls back an update that diverges
    def train(self, model: Model) -> Model:
        self._read_history()
        settings, count = self._settings, len(self._training)
        if not count:
            return model
        # If Adam is reset every few steps, it saturates the gates, and the model forecasts the series' mean.
        if settings.adam_steps is not None and self._adam_steps >= settings.adam_steps:
            self._adam, self._adam_steps = Adam(LAYOUT.size), 0
        flat = _workspace.flat
        flat.numpy()[:] = model.weights
        for _ in range(settings.epochs):
            shuffled = self._training[self._rng.permutation(count)].T
            for start in range(0, count, settings.batch_size):
                batch = shuffled[:, start : start + settings.batch_size]
                retained = self._rng.random((UNITS + DENSE, batch.shape[1]), np.float32) >= DROPOUT
                gradient = _workspace.get_network(batch.shape[1]).compute_gradient(
                    batch[:WINDOW],
                    batch[WINDOW],
                    retained * np.float32(1 / (1 - DROPOUT)),
                    settings.output_relu,
                )
                self._adam.step(flat, gradient, settings.learning_rate)
                self._adam_steps += 1
        self._adam.reset_if_diverged()
        return Model(flat.numpy().copy(), model.age + count * settings.epochs)

    def predict_distribution(
        self, weights: Weights, panel: Panel, rows: Indices, origins: Indices, horizon: int
    ) -> Distribution:
        """Forecast the mean of the first step. Quantiles and later steps are NaN."""
        windows = read_windows(panel.values, rows, origins - WINDOW, WINDOW)
        usable = (windows <= MAX_VALUE).all(axis=1)
        forecasts = Distribution.create_empty(len(rows), horizon)
        if usable.any():
            values = self._predict_values(weights, windows[usable].astype(np.float32))
            forecasts.mean[usable, 0] = np.where(np.isfinite(values), values, np.nan)
        return forecasts

    def export_state(self) -> dict[str, NDArray[Any]]:
        return {}

    def import_state(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Do nothing: the optimizer is short-lived, and is not saved."""

    def _read_history(self) -> None:
        if self._pending_history is not None:
            values, self._pending_history = self._pending_history.values, None
            self._training, self._validation = split_windows(values, WINDOW + 1, MAX_WINDOWS)

    @np.errstate(all="ignore")
    def _predict_values(self, weights: Weights, windows: Weights) -> Floats:
        _workspace.flat.numpy()[:] = weights
        batches = np.split(windows, range(INFERENCE_BATCH_SIZE, len(windows), INFERENCE_BATCH_SIZE))
        values = np.concatenate([_workspace.get_network(len(batch)).forward(batch.T) for batch in batches])
        return (np.maximum(values, 0) if self._settings.output_relu else values).astype(float)
