"""The default forecaster: the pretrained backbone, with an adapter and a fleet prior that are gossiped."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.learning.baselines import forecast_naive
from glnode.learning.distribution import Distribution, Indices
from glnode.learning.seasonal.adapter import ADAPTER_SIZE, compute_loss
from glnode.learning.seasonal.history import compute_lookback, estimate_prior_weights
from glnode.learning.seasonal.inference import Blocks, forecast_blocks
from glnode.learning.seasonal.inputs import BLOCK, RECENT, SHAPE_COUNT
from glnode.learning.seasonal.prior import FLAT_SHAPE, Prior
from glnode.learning.seasonal.training_set import Fingerprint, TrainingSet, sample_training_set
from glnode.learning.settings import LearningSettings
from glnode.learning.windows import DAY_S, read_windows
from glnode.protocol.learner import Model, Weights
from glnode.series.panel import Panel

# Increase this whenever the backbone's weights, the inputs or the layout of the gossiped weights change.
_VERSION = 6
_MIN_MAX_HORIZON = 96
_STEPS_PER_EPOCH = 4
_BLOCKS_PER_EPOCH, _MAX_BLOCKS = 768, 16_384
_AMPLE_BLOCKS = 600  # with fewer, updates shrink, so that a short history cannot undo the fleet's model
_BETAS = (0.9, 0.99)
_WEIGHT_DECAY = 20.0
_HALF_RATE_AGE = 40_000
_MIN_RATE_FRACTION = 0.15
_PRIOR_RATE, _MIN_PRIOR_RATE, _PRIOR_HALF_RATE_AGE = 0.4, 0.03, 8000
_LOSS_FLOOR = 0.05  # limits ratios of losses for a series that is easy to forecast
_SCARCE_LOSS_FLOOR = 1.5  # added in full for a node with no examples, whose loss is mostly noise


class SeasonalForecaster:
    """Its weights are the adapter's, followed by the prior's."""

    has_quantiles = is_pretrained = has_fixed_epoch_size = True

    def __init__(self, settings: LearningSettings, step_s: int, seed: int) -> None:
        self.horizon = settings.horizon
        self.max_horizon = max(math.ceil(2 * DAY_S / step_s), _MIN_MAX_HORIZON)
        if self.horizon > self.max_horizon:
            raise InputError(
                f"learning.horizon is {self.horizon}, but at a {step_s}s step the limit is {self.max_horizon}"
            )
        self.lookback = compute_lookback(step_s)
        self.signature = f"seasonal-{_VERSION}/init0/{step_s}s"
        self._settings, self._rng = settings, np.random.default_rng(seed)
        self._moments = np.zeros((2, ADAPTER_SIZE), np.float32)
        self._step_count = 0
        self._pending: Panel | None = None
        self._fingerprint: Fingerprint | None = None
        self._training_set = TrainingSet(None, None, np.empty((0, len(FLAT_SHAPE))), 0)

    def initial_weights(self) -> Weights:
        return np.concatenate([np.zeros(ADAPTER_SIZE, np.float32), *[FLAT_SHAPE] * SHAPE_COUNT])

    def set_history(self, panel: Panel) -> None:
        self._pending = panel

    def score(self, weights: Weights) -> float:
        data = self._get_training_set()
        if data.validation is None and self._fingerprint is None:
            return math.nan
        loss = compute_loss(weights[:ADAPTER_SIZE], data.validation)[0] if data.validation else 0
        floor = _LOSS_FLOOR + _SCARCE_LOSS_FLOOR * (1 - self._get_sufficiency())
        loss = (loss + floor) * Prior(weights[ADAPTER_SIZE:]).compute_penalty(data.shapes)
        return loss if math.isfinite(loss) else math.inf

    def train(self, model: Model) -> Model:
        data, settings = self._get_training_set(), self._settings
        if data.training is None:
            return model
        adapter, prior = model.weights[:ADAPTER_SIZE].copy(), model.weights[ADAPTER_SIZE:]
        sufficiency = self._get_sufficiency()
        rate = (
            settings.learning_rate
            * sufficiency
            * max(1 / (1 + model.age / _HALF_RATE_AGE), _MIN_RATE_FRACTION)
        )
        step_count = _STEPS_PER_EPOCH * settings.epochs
        for rows in self._rng.integers(len(data.training), size=(step_count, settings.batch_size)):
            direction = self._update_moments(compute_loss(adapter, data.training[rows])[1])
            adapter -= np.float32(rate) * (direction + np.float32(_WEIGHT_DECAY / sufficiency) * adapter)
        if not np.isfinite(self._moments).all():
            self._moments[:], self._step_count = 0, 0
        if len(data.shapes):
            # As the rate falls, merges outweigh local steps, and the nodes agree on the fleet's mean.
            prior_rate = max(_PRIOR_RATE / (1 + model.age / _PRIOR_HALF_RATE_AGE), _MIN_PRIOR_RATE)
            prior = Prior(prior).move_towards(data.shapes, prior_rate)
        # A model without a prior ages slowly, so it has little weight in a merge with one that has.
        example_count = step_count * settings.batch_size * sufficiency * (1 if len(data.shapes) else 0.05)
        return Model(np.concatenate([adapter, prior]), model.age + math.ceil(example_count))

    def predict_distribution(
        self, weights: Weights, panel: Panel, rows: Indices, origins: Indices, horizon: int
    ) -> Distribution:
        return self.prepare_forecasts(panel, rows, origins, horizon)(weights)

    def prepare_forecasts(
        self, panel: Panel, rows: Indices, origins: Indices, horizon: int
    ) -> Callable[[Weights], Distribution]:
        """Series with enough history do not read the prior, so the backbone runs on them only once."""
        offsets, lead_count = np.arange(0, horizon, BLOCK), min(horizon, BLOCK)

        def run_backbone(selected: Indices, prior: Prior | None) -> Blocks:
            block_rows, block_origins = (np.repeat(each[selected], len(offsets)) for each in (rows, origins))
            return forecast_blocks(
                panel, block_rows, block_origins, np.tile(offsets, len(selected)), lead_count, prior
            )

        reads_prior = estimate_prior_weights(panel, rows, origins) > 0
        young, mature = np.flatnonzero(reads_prior), np.flatnonzero(~reads_prior)
        shared = [(mature, run_backbone(mature, None))] if len(mature) else []

        recent = read_windows(panel.values, rows, origins - RECENT, RECENT)
        is_integer = ~(recent > np.floor(recent)).any(axis=1) & (recent > 0).any(
            axis=1
        )  # so are its quantiles

        def predict_with_weights(weights: Weights) -> Distribution:
            parts = [(young, run_backbone(young, Prior(weights[ADAPTER_SIZE:])))] if len(young) else []
            distribution = Distribution.create_empty(len(rows), horizon)
            for selected, blocks in shared + parts:
                forecasts = blocks.compute_distribution(weights[:ADAPTER_SIZE])
                distribution[selected] = forecasts.reshape(len(selected), len(offsets) * lead_count)[
                    :, :horizon
                ]
                # Squaring a root rounds, and a constant must be returned exactly.
                is_constant = (blocks.unit == 0) & ~np.isnan(blocks.anchor)
                if len(constant := selected[is_constant.reshape(len(selected), -1).all(axis=1)]):
                    values = forecast_naive(panel, rows[constant], origins[constant], horizon)
                    distribution[constant] = Distribution(values, values[..., None])
            if is_integer.any():
                distribution.knots[is_integer] = distribution.knots[is_integer].round()
            return distribution

        return predict_with_weights

    def export_state(self) -> dict[str, NDArray[Any]]:
        return {"moments": self._moments.copy(), "step_count": np.array(self._step_count)}

    def import_state(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        if all(
            name in arrays and arrays[name].shape == each.shape for name, each in self.export_state().items()
        ):
            self._moments, self._step_count = arrays["moments"].astype(np.float32), int(arrays["step_count"])

    def _update_moments(self, gradient: Weights) -> Weights:
        """Return Adam's direction for `gradient`."""
        self._step_count += 1
        for moment, value, beta in zip(self._moments, (gradient, gradient**2), _BETAS, strict=True):
            moment += (1 - beta) * (value - moment)
        mean, square = (
            moment / (1 - beta**self._step_count) for moment, beta in zip(self._moments, _BETAS, strict=True)
        )
        # One scale for all weights: with Adam's own, rarely active units would follow noise.
        return mean / (np.sqrt(square.mean()) + 1e-9)

    def _get_sufficiency(self) -> float:
        return min(self._training_set.block_count / _AMPLE_BLOCKS, 1)

    def _get_training_set(self) -> TrainingSet:
        if self._pending is not None:
            panel, self._pending = self._pending, None
            fingerprint = Fingerprint.from_panel(panel)
            if self._fingerprint is None or self._fingerprint.is_outdated_by(fingerprint):
                capacity = min(_BLOCKS_PER_EPOCH * self._settings.epochs, _MAX_BLOCKS)
                self._training_set = sample_training_set(panel, capacity, self._rng)
                self._fingerprint = fingerprint
        return self._training_set
