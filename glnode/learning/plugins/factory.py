"""Builds a forecaster from the plug-in that `learning.model` names."""

import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.common.plugins import load_plugin
from glnode.learning.distribution import Distribution, Indices
from glnode.learning.forecaster import Forecaster
from glnode.learning.settings import LearningSettings
from glnode.protocol.learner import Learner, Model, Weights
from glnode.series.panel import Panel

_LEARNER_MEMBERS = ("initial_weights", "score", "train")
_FORECASTER_MEMBERS = (
    *Forecaster.__annotations__,
    "set_history",
    "predict_distribution",
    "export_state",
    "import_state",
)


def make_plugin_forecaster(settings: LearningSettings, step_s: int, seed: int) -> Forecaster:
    """Call the plug-in, and adapt the torch module, forecaster or learner that it returns."""
    reference = settings.model
    location, _, attribute = reference.rpartition(":")
    # The same plug-in may have another path on each node.
    name = f"{Path(location.removesuffix('.py')).name.rpartition('.')[2]}:{attribute}"
    product = _call_plugin(settings, step_s, seed)
    if (torch := sys.modules.get("torch")) and isinstance(product, torch.nn.Module):
        from glnode.learning.plugins.module_forecaster import ModuleForecaster

        return ModuleForecaster(product, name, settings, step_s, seed)
    is_forecaster = hasattr(product, "predict_distribution")
    members = _LEARNER_MEMBERS + (_FORECASTER_MEMBERS if is_forecaster else ())
    if missing := [member for member in members if not hasattr(product, member)]:
        raise InputError(
            f"learning.model: {reference} must return a torch.nn.Module, a Forecaster or a Learner. "
            f"It returned a {type(product).__name__}, which lacks {', '.join(missing)}."
        )
    weights = product.initial_weights()
    if not (isinstance(weights, np.ndarray) and weights.dtype == np.float32 and weights.ndim == 1):
        raise InputError(f"learning.model: initial_weights() of {reference} must return a flat float32 array")
    if is_forecaster:
        return cast(Forecaster, product)
    return _LearnerAdapter(product, f"{name}/size{len(weights)}/init{settings.init_seed}/{step_s}s", settings)


def _call_plugin(settings: LearningSettings, step_s: int, seed: int) -> Any:
    plugin = load_plugin(settings.model, "learning.model")
    offered = {"settings": settings, "step_s": step_s, "seed": seed, "horizon": settings.horizon}
    try:
        declared = inspect.signature(plugin).parameters
        arguments = {name: value for name, value in offered.items() if name in declared} | settings.options
        if "torch" not in sys.modules:
            product = plugin(**arguments)
            if "torch" not in sys.modules:
                return product
        # A module draws its weights from torch's global generator. A plug-in that has only now imported
        # torch drew them unseeded, and is called again.
        torch = sys.modules["torch"]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.init_seed if settings.shared_init else seed)
            return plugin(**arguments)
    except Exception as error:
        raise InputError(
            f"learning.model: {settings.model} raised {type(error).__name__}: {error}"
        ) from error


class _LearnerAdapter:
    """A learner with its own task. It gives no forecasts, so the node serves a baseline for any series."""

    lookback = 1
    has_quantiles = False
    is_pretrained = False

    def __init__(self, learner: Learner, signature: str, settings: LearningSettings) -> None:
        self._learner = learner
        self.signature = signature
        self.horizon = self.max_horizon = settings.horizon

    def initial_weights(self) -> Weights:
        return self._learner.initial_weights()

    def score(self, weights: Weights) -> float:
        return self._learner.score(weights)

    def train(self, model: Model) -> Model:
        return self._learner.train(model)

    def set_history(self, panel: Panel) -> None:
        """Pass the node's series on, if the learner reads them."""
        if set_history := getattr(self._learner, "set_history", None):
            set_history(panel)

    def predict_distribution(
        self, weights: Weights, panel: Panel, rows: Indices, origins: Indices, horizon: int
    ) -> Distribution:
        return Distribution.create_empty(len(rows), horizon)

    def export_state(self) -> dict[str, NDArray[Any]]:
        return {}

    def import_state(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Do nothing: a learner has no saved state."""
