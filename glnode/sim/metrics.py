"""Errors of forecasts, and their spread over nodes (Tundo et al., V-C)."""

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from glnode.learning.distribution import Distribution, Floats

Spread = dict[str, float | None]


def compute_spread(errors: Iterable[float | None]) -> Spread:
    """Return the MMSE, STD and RSD of the nodes' mean squared errors. An error of None is omitted."""
    known = np.array([error for error in errors if error is not None])
    if not len(known):
        return {"mmse": None, "std": None, "rsd": None}
    mmse, std = float(known.mean()), float(known.std())
    return {"mmse": mmse, "std": std, "rsd": std / mmse if mmse else 0.0}


class Means:
    """Running means by name, over the values that are not NaN."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = {}
        self._counts: Counter[str] = Counter()

    def add(self, name: str, values: Floats) -> None:
        known = ~np.isnan(values)
        self._sums[name] = self._sums.get(name, 0.0) + float(values.sum(where=known))
        self._counts[name] += int(known.sum())

    def __getitem__(self, name: str) -> float | None:
        count = self._counts[name]
        return self._sums[name] / count if count and math.isfinite(self._sums[name]) else None


ACCURACY = ("mse_1", "mae", "pinball_90", "coverage_80")


def compute_squared_errors(forecasts: Distribution, actual: Floats) -> Floats:
    """Return the errors one step ahead. Both arguments are (series, origins, horizon)."""
    return (forecasts.mean[:, :, 0] - actual[:, :, 0]) ** 2


def add_accuracy(means: Means, forecasts: Distribution, actual: Floats) -> None:
    """Add to each of ACCURACY. All but the first are over the full horizon."""
    low, median, high = (forecasts.get_quantile(level) for level in (0.1, 0.5, 0.9))
    excess = actual - high
    means.add("mse_1", compute_squared_errors(forecasts, actual))
    means.add("mae", np.abs(np.where(np.isnan(median), forecasts.mean, median) - actual))
    means.add("pinball_90", np.maximum(0.9 * excess, -0.1 * excess))
    means.add("coverage_80", np.where(np.isnan(excess), np.nan, (low <= actual) & (actual <= high)))
