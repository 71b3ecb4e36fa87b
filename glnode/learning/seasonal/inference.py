"""Run the shipped backbone on a panel with NumPy, and convert its outputs to loads."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np

from glnode.learning.distribution import KNOT_LOGITS, Distribution, Floats, Indices
from glnode.learning.seasonal.adapter import Features, apply_adapter, extract_features
from glnode.learning.seasonal.backbone import MEDIAN_INDEX, Parameters, run_backbone
from glnode.learning.seasonal.history import PanelHistory
from glnode.learning.seasonal.inputs import MIN_OBSERVED_STEPS, build_inputs
from glnode.learning.seasonal.prior import Prior
from glnode.series.panel import Panel

WEIGHTS_FILE = files("glnode.learning.seasonal") / "backbone.npz"
_BATCH_SIZE = 64  # the intermediate arrays then fit in the processor's cache


@cache
def load_backbone() -> Parameters:
    with WEIGHTS_FILE.open("rb") as file, np.load(file) as arrays:
        return {name: array.astype(np.float32) for name, array in arrays.items()}


def _compute_mean_weights() -> Floats:
    """Return the weights on the knots that integrate the quantile function, which gives the mean."""
    logits = np.linspace(-12, 12, 4801)
    density = 1 / np.cosh(logits / 2) ** 2
    weights = (
        np.array([np.interp(logits, KNOT_LOGITS, basis) for basis in np.eye(len(KNOT_LOGITS))]) @ density
    )
    return weights / weights.sum()


_MEAN_WEIGHTS = _compute_mean_weights()


@dataclass(frozen=True)
class Blocks:
    """The backbone's forecasts for some blocks of lead times, before the adapter."""

    features: Features  # rows are (block, lead time)
    anchor: Floats  # NaN where the history is insufficient
    unit: Floats

    def compute_distribution(self, adapter_weights: Floats) -> Distribution:
        """Return the forecasts, (blocks, lead times)."""
        knots = apply_adapter(adapter_weights, self.features).reshape(len(self.anchor), -1, len(KNOT_LOGITS))
        roots = self.anchor[:, None, None] + self.unit[:, None, None] * knots
        loads = np.square(np.maximum(roots, 0, out=roots), out=roots)
        median = loads[..., MEDIAN_INDEX]
        return Distribution(median + (loads - median[..., None]) @ _MEAN_WEIGHTS, loads)


def forecast_blocks(
    panel: Panel, rows: Indices, origins: Indices, offsets: Indices, lead_count: int, prior: Prior | None
) -> Blocks:
    """Return `lead_count` lead times from each of `offsets`. `rows` is not empty."""
    features, anchors, units = [], [], []
    for start in range(0, len(rows), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        inputs = build_inputs(PanelHistory(panel, rows[batch], origins[batch], offsets[batch], prior))
        features.append(extract_features(run_backbone(load_backbone(), inputs, lead_count)))
        anchors.append(np.where(inputs.observed_count >= MIN_OBSERVED_STEPS, inputs.anchor, np.nan))
        units.append(inputs.unit)
    return Blocks(
        Features.concatenate_rows(features),
        np.concatenate(anchors, dtype=float),
        np.concatenate(units, dtype=float),
    )
