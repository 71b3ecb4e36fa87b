"""The interface of a forecasting model, as the daemon and the simulator use it."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from glnode.learning.distribution import Distribution, Indices
from glnode.protocol.learner import Learner, Weights
from glnode.series.panel import Panel


class Forecaster(Learner, Protocol):
    """A learner whose task is one model for all of a node's series."""

    signature: str  # model, features and step; weights are merged only between equal signatures
    horizon: int  # the default number of steps in a forecast
    max_horizon: int
    lookback: int  # the number of steps before its origin that a forecast may read
    has_quantiles: bool
    is_pretrained: bool  # whether the initial weights give usable forecasts

    def set_history(self, panel: Panel) -> None:
        """Learn from `panel` from now on. It is not copied, and is read only by later calls."""

    def predict_distribution(
        self, weights: Weights, panel: Panel, rows: Indices, origins: Indices, horizon: int
    ) -> Distribution:
        """Return uncalibrated forecasts, (len(rows), horizon), NaN where the history is insufficient.

        Forecast i is for series `rows[i]`. Its first target is column `origins[i]`, and it reads only
        earlier columns.
        """

    def export_state(self) -> dict[str, NDArray[Any]]:
        """Return the optimizer state, which is saved and never sent."""

    def import_state(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Restore the result of `export_state`. Arrays that do not match this model are ignored."""


@runtime_checkable
class FeatureSharing(Protocol):
    """A forecaster whose costly work does not depend on the gossiped weights."""

    def prepare_forecasts(
        self, panel: Panel, rows: Indices, origins: Indices, horizon: int
    ) -> Callable[[Weights], Distribution]:
        """Return `predict_distribution` as a function of the weights, with the shared work done once."""
