"""The gossiped layer on top of the backbone: a linear map that shifts and stretches its quantiles.

It reads the backbone's last hidden layer. Weights of 0 leave the backbone's forecast unchanged.
"""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from glnode.learning.distribution import KNOT_LEVELS, KNOT_LOGITS, Floats
from glnode.learning.seasonal.backbone import HIDDEN_WIDTH, MEDIAN_INDEX, PROFILE_COUNT, Outputs

_DIRECTION_COUNT = 2 * PROFILE_COUNT + 5
# The log stretch of each knot is a sum of three factors: the lower side, the upper side and the upper tail.
_STRETCH_BASIS = np.array(
    [KNOT_LOGITS < 0, KNOT_LOGITS > 0, (KNOT_LOGITS / KNOT_LOGITS[-1] - 0.3).clip(0)], np.float32
)
_SHAPE = (HIDDEN_WIDTH + 1, _DIRECTION_COUNT + len(_STRETCH_BASIS))
ADAPTER_SIZE = _SHAPE[0] * _SHAPE[1]

_LEVELS = np.array(KNOT_LEVELS, np.float32)
_LEVEL_WEIGHTS = np.maximum(0.1 / np.minimum(_LEVELS, 1 - _LEVELS), 1) ** np.float32(0.3) / len(_LEVELS)
_LOW_INDEX, _HIGH_INDEX = KNOT_LEVELS.index(0.1), KNOT_LEVELS.index(0.9)
_MAX_LOG_STRETCH = 3


@dataclass(frozen=True)
class Features:
    """The backbone's forecasts and what the adapter reads of them, with one row for each forecast step."""

    hidden: Floats
    directions: Floats  # differences between the median and alternative forecasts
    knots: Floats

    def __getitem__(self, rows: np.ndarray) -> "Features":
        return Features(self.hidden[rows], self.directions[rows], self.knots[rows])

    @classmethod
    def concatenate_rows(cls, parts: list["Features"]) -> "Features":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class Examples:
    """Forecast steps with their outcomes. Every array has one row for each."""

    features: Features
    targets: Floats
    is_idle: NDArray[np.bool_]
    weights: Floats

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples(self.features[rows], self.targets[rows], self.is_idle[rows], self.weights[rows])


def extract_features(outputs: Outputs) -> Features:
    knots, profiles = outputs.knots, outputs.profiles
    median = knots[..., MEDIAN_INDEX, None]
    spread = (knots[..., _HIGH_INDEX, None] - knots[..., _LOW_INDEX, None]) / 2 + 1e-9
    alternatives = [
        outputs.biases[:, None, 0] - median,
        profiles - median,
        profiles + outputs.biases[:, None, 1:, 2] - median,
    ]
    # An alternative far from the median has no effect, since training data rarely covers such a change.
    directions = np.concatenate(alternatives, axis=2)
    directions *= np.exp(-2 * np.square(np.minimum(abs(directions), 4 * spread) / spread))
    directions = np.concatenate([directions, spread / 4], axis=2)
    hidden = outputs.hidden / (
        np.sqrt(np.einsum("...i,...i", outputs.hidden, outputs.hidden))[..., None] + 1e-6
    )
    hidden = np.concatenate([hidden, np.full_like(median, 0.5)], axis=2)
    return Features(*(array.reshape(-1, array.shape[2]) for array in (hidden, directions, knots)))


def apply_adapter(weights: Floats, features: Features) -> Floats:
    """Return the adapted knots, in non-decreasing order."""
    median, offsets = _compute_terms(weights, features)
    return np.sort(median + offsets, axis=1)


def compute_loss(weights: Floats, examples: Examples) -> tuple[float, Floats]:
    """Return the weighted mean pinball loss and its gradient."""
    features = examples.features
    median, offsets = _compute_terms(weights, features)
    errors = examples.targets - median - offsets
    # Every negative root is served as 0, so a knot below an idle step has no error.
    slopes = ((errors < 0) - _LEVELS) * ~((errors > 0) & examples.is_idle)
    slopes *= _LEVEL_WEIGHTS * (examples.weights / len(errors))
    output_gradient = [
        slopes.sum(axis=1, keepdims=True) * features.directions,
        (slopes * offsets) @ _STRETCH_BASIS.T,
    ]
    gradient = features.hidden.T @ np.concatenate(output_gradient, axis=1)
    return float(-(slopes * errors).sum()), gradient.ravel()


def _compute_terms(weights: Floats, features: Features) -> tuple[Floats, Floats]:
    """Return the shifted median, and each knot's stretched offset from it."""
    outputs = features.hidden @ weights.reshape(_SHAPE)
    median = features.knots[:, MEDIAN_INDEX, None]
    shift = np.einsum("ij,ij->i", outputs[:, :_DIRECTION_COUNT], features.directions)[:, None]
    stretch = np.exp(
        (outputs[:, _DIRECTION_COUNT:] @ _STRETCH_BASIS).clip(-_MAX_LOG_STRETCH, _MAX_LOG_STRETCH)
    )
    return median + shift, (features.knots - median) * stretch
