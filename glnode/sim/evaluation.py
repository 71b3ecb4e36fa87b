"""Score one method on the test rows: each node's model on its local series, and on its neighbours'."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from glnode.learning import baselines
from glnode.learning.distribution import KNOT_LEVELS, Distribution, Floats, Indices
from glnode.learning.factory import make_forecaster
from glnode.learning.forecaster import FeatureSharing, Forecaster
from glnode.learning.monitor import run_backtest
from glnode.learning.settings import LearningSettings
from glnode.learning.windows import read_windows
from glnode.protocol.learner import Weights
from glnode.series.panel import Panel
from glnode.sim.metrics import Means, add_accuracy, compute_squared_errors
from glnode.sim.sites import Sites
from glnode.sim.training import OnProgress

# Returns (series, steps from the first test step on, horizon).
Predictor = Callable[[Panel], Distribution]
# Takes some series and their forecasts, (series, test rows, horizon).
OnForecasts = Callable[[Panel, Distribution], object]

# These bound memory, whatever the size of the data.
MAX_BLOCK_FORECASTS = 2500
MAX_CACHED_STEPS = 120_000  # forecast steps, including those that a backtest makes before the test rows
RESIDUAL_ORIGIN_COUNT = 336  # the training rows whose errors give a baseline its quantiles


@dataclass
class Scores:
    """Mean squared errors one step ahead, by node, and accuracy over all series."""

    classical: Means = field(default_factory=Means)
    generalization: Means = field(default_factory=Means)
    accuracy: Means = field(default_factory=Means)
    unforecast: list[str] = field(default_factory=list)  # series with test rows before their first value


def score_predictors(
    sites: Sites, predictors: Mapping[str, Predictor], on_forecasts: OnForecasts, on_progress: OnProgress
) -> Scores:
    """Forecast each node's series with its predictor and its neighbours'. A shared predictor runs once."""
    scores = Scores()
    for done_count, (node, series) in enumerate(sites.panels.items(), 1):
        peers = sites.neighbours(node)
        for panel in _split_panel(series, sites.first):
            forecasts = {
                predictor: predictor(panel)[:, sites.origins - sites.first]
                for predictor in dict.fromkeys(predictors[each] for each in (node, *peers))
            }
            local, rows = forecasts[predictors[node]], np.arange(len(panel.names))
            actual = read_windows(panel.values, rows[:, None], sites.origins, local.mean.shape[2])
            scores.classical.add(node, compute_squared_errors(local, actual))
            for peer in peers:
                scores.generalization.add(peer, compute_squared_errors(forecasts[predictors[peer]], actual))
            add_accuracy(scores.accuracy, local, actual)
            scores.unforecast += [panel.names[row] for row in np.flatnonzero(np.isnan(local.mean[:, 0, 0]))]
            on_forecasts(panel, local)
        on_progress(done_count / len(sites.panels))
    return scores


class _FeatureCache:
    """Wraps a forecaster, and caches the work on the latest panel that does not depend on the weights."""

    def __init__(self, forecaster: Any) -> None:
        self._forecaster = forecaster
        self._panel: Panel | None = None
        self._prepared: dict[tuple[bytes, bytes, int], Callable[[Weights], Distribution]] = {}
        self._step_count = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._forecaster, name)

    def predict_distribution(
        self, weights: Weights, panel: Panel, rows: Indices, origins: Indices, horizon: int
    ) -> Distribution:
        if panel is not self._panel:
            self._panel, self._prepared, self._step_count = panel, {}, 0
        key = rows.tobytes(), origins.tobytes(), horizon
        if key not in self._prepared:
            if self._step_count + len(rows) * horizon > MAX_CACHED_STEPS:
                return self._forecaster.predict_distribution(weights, panel, rows, origins, horizon)
            self._step_count += len(rows) * horizon
            self._prepared[key] = self._forecaster.prepare_forecasts(panel, rows, origins, horizon)
        return self._prepared[key](weights)


def make_caching_forecaster(settings: LearningSettings, step_s: int) -> Forecaster:
    """Return a forecaster for predicting from the same origins with many weights."""
    forecaster = make_forecaster(settings, step_s, seed=0)
    return (
        cast(Forecaster, _FeatureCache(forecaster)) if isinstance(forecaster, FeatureSharing) else forecaster
    )


def make_model_predictors(
    sites: Sites, settings: LearningSettings, weights: Mapping[str, Weights | None]
) -> dict[str, Predictor]:
    """Return what each node would serve with its weights frozen, including calibration and fallback."""
    forecaster = make_caching_forecaster(settings, sites.step_s)

    def make_predictor(node_weights: Weights | None) -> Predictor:
        return lambda panel: run_backtest(forecaster, settings, node_weights, panel, sites.first)

    shared = {id(each): make_predictor(each) for each in weights.values()}
    return {node: shared[id(weights.get(node))] for node in sites.panels}


def make_baseline_predictors(sites: Sites, settings: LearningSettings, method: str) -> dict[str, Predictor]:
    """Return the baseline `method`, with the quantiles of its errors on the last training rows."""
    forecast = {"naive": baselines.forecast_naive, "seasonal_naive": baselines.forecast_seasonal_naive}[
        method
    ]
    horizon, first = settings.horizon, sites.first
    past = np.arange(max(1, first - RESIDUAL_ORIGIN_COUNT), first)
    sides = np.sign(np.array(KNOT_LEVELS) - 0.5)

    def predict_baseline(panel: Panel) -> Distribution:
        rows = np.arange(len(panel.names))[:, None]
        origins = np.concatenate([past, np.arange(first, panel.steps)])
        flat_rows, flat_origins = (array.ravel() for array in np.broadcast_arrays(rows, origins))
        points = forecast(panel, flat_rows, flat_origins, horizon).reshape(len(rows), len(origins), horizon)
        residuals = read_windows(panel.values[:, :first], rows, past, horizon) - points[:, : len(past)]
        offsets = sides * np.maximum(sides * _compute_knots(residuals), 0)
        points = points[:, len(past) :]
        return Distribution(points, np.maximum(points[..., None] + offsets[:, None], 0))

    return dict.fromkeys(sites.panels, predict_baseline)


def _compute_knots(residuals: Floats) -> Floats:
    """Return quantiles over the origins, (series, horizon, knots), without gaps; 0 where all are gaps."""
    ordered = np.sort(residuals.transpose(0, 2, 1))  # `np.nanquantile` loops in Python
    last = np.maximum((~np.isnan(ordered)).sum(axis=2, keepdims=True) - 1, 0)
    return np.nan_to_num(np.take_along_axis(ordered, np.rint(last * KNOT_LEVELS).astype(int), 2))


def _split_panel(panel: Panel, first: int) -> Iterator[Panel]:
    size = max(1, MAX_BLOCK_FORECASTS // (panel.steps - first))
    for start in range(0, len(panel.names), size):
        yield panel.select(range(start, min(start + size, len(panel.names))))
