"""Forecast distributions: a mean and a quantile function for each forecast step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glnode.common.errors import InputError

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.int64]

# The quantile function is stored at these levels, and is linear in logit(level) between them.
KNOT_LEVELS = (0.01, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.997, 0.999)
DEFAULT_LEVELS = (0.1, 0.5, 0.9)
MIN_LEVEL, MAX_LEVEL = 0.001, 0.999


def compute_logit(levels: Sequence[float] | Floats) -> Floats:
    array = np.asarray(levels, float)
    return np.log(array / (1 - array))


KNOT_LOGITS = compute_logit(KNOT_LEVELS)


def format_quantile_name(level: float) -> str:
    """Return the field name of a quantile: `q90` for 0.9, `q99.9` for 0.999."""
    return f"q{round(100 * level, 6):g}"


def validate_level(level: float) -> float:
    if not MIN_LEVEL <= level <= MAX_LEVEL:
        raise InputError(
            f"quantile {level!r} is outside {MIN_LEVEL} to {MAX_LEVEL}; the 95% quantile is 0.95"
        )
    return level


@dataclass(frozen=True, eq=False)
class Distribution:
    """An array of distributions, indexed like `mean`. The last axis is usually the lead time.

    NaN means no forecast. A model with no quantiles has a finite `mean` and NaN `knots`.
    """

    mean: Floats
    knots: Floats  # (*mean.shape, len(KNOT_LEVELS)), non-decreasing along the last axis

    @classmethod
    def create_empty(cls, *shape: int) -> "Distribution":
        return cls(np.full(shape, np.nan), np.full((*shape, len(KNOT_LEVELS)), np.nan))

    def __getitem__(self, index: Any) -> "Distribution":
        """Index the leading axes. An Ellipsis is not supported."""
        return Distribution(self.mean[index], self.knots[index])

    def __setitem__(self, index: Any, other: "Distribution") -> None:
        self.mean[index], self.knots[index] = other.mean, other.knots

    def reshape(self, *shape: int) -> "Distribution":
        return Distribution(self.mean.reshape(shape), self.knots.reshape(*shape, len(KNOT_LEVELS)))

    def get_quantile(self, level: float) -> Floats:
        """Return the `level` quantile, with the shape of `mean`."""
        if level in KNOT_LEVELS:
            return self.knots[..., KNOT_LEVELS.index(level)]
        [logit] = compute_logit([validate_level(level)])
        upper = max(int(np.searchsorted(KNOT_LOGITS, logit)), 1)
        fraction = (logit - KNOT_LOGITS[upper - 1]) / (KNOT_LOGITS[upper] - KNOT_LOGITS[upper - 1])
        low, high = self.knots[..., upper - 1], self.knots[..., upper]
        return np.maximum(low + fraction * (high - low), 0)

    def get_columns(self, levels: Sequence[float] = DEFAULT_LEVELS) -> dict[str, Floats]:
        """Return `mean` and each quantile by its field name."""
        return {"mean": self.mean} | {
            format_quantile_name(level): self.get_quantile(level) for level in levels
        }
