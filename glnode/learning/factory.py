"""Construct the forecaster that `learning.model` names."""

from glnode.common.errors import require_extra
from glnode.common.plugins import is_plugin
from glnode.learning.forecaster import Forecaster
from glnode.learning.seasonal.forecaster import SeasonalForecaster
from glnode.learning.settings import LearningSettings


def make_forecaster(settings: LearningSettings, step_s: int, seed: int) -> Forecaster:
    """Return a forecaster whose batches and dropout are drawn from `seed`."""
    if is_plugin(settings.model):
        from glnode.learning.plugins.factory import make_plugin_forecaster

        return make_plugin_forecaster(settings, step_s, seed)
    if settings.model == "lstm":
        require_extra("torch", "torch")
        from glnode.learning.lstm import LstmForecaster

        return LstmForecaster(settings, step_s, seed)
    return SeasonalForecaster(settings, step_s, seed)
