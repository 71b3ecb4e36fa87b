"""Which model a node learns, and how. Importing this does not import torch."""

from typing import Any, Literal

from pydantic import Field

from glnode.common.plugins import PluginReference
from glnode.common.settings import Section


class LearningSettings(Section):
    """The forecasting model, its training, and the checks on what it serves."""

    model: Literal["seasonal", "lstm"] | PluginReference = "seasonal"
    """`seasonal` is pretrained and scale-free, with quantiles. `lstm` is the model of Tundo et al.
    `module:callable` or `file.py:callable` names a plug-in."""

    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for a plug-in model's callable."""

    horizon: int = Field(12, ge=1, le=172_800)
    """Steps in a forecast by default, and in forecasts.csv: up to 48 hours, or 96 steps if that is more.
    Nodes of one fleet may differ. The `lstm` model always gives one."""

    epochs: int = Field(1, ge=1, le=1000)
    """Passes in one update: over all windows for `lstm`, over a fixed-size sample for `seasonal`."""

    batch_size: int = Field(512, ge=1, le=65_536)
    """Examples in one gradient step."""

    learning_rate: float = Field(0.007, gt=0, le=1)
    """The optimizer's rate. For `seasonal` it decreases as the model ages."""

    adam_steps: int | None = Field(350, ge=0)
    """For `lstm`: an update starts a fresh Adam once the last has taken this many steps; never, with null.
    The paper's code does so at every update (0), which on its year of data was about 390 steps."""

    init_seed: int = Field(0, ge=0, lt=2**32)
    """For `lstm` and plug-ins: the seed of the untrained weights, equal on all nodes."""

    shared_init: bool = True
    """For `lstm` and plug-in modules: all nodes start from init_seed, or each draws its own weights."""

    output_relu: bool = False
    """For `lstm`: apply a ReLU to the output in training, as the paper's code does."""

    calibrate: bool = True
    """Stretch each series' quantiles, so that 80% of recent outcomes lie between q10 and q90."""

    fallback: bool = True
    """Serve the naive or seasonal-naive forecast for a series while it clearly beats the model."""


PAPER: dict[str, Any] = {
    "model": "lstm",
    "horizon": 1,
    "batch_size": 64,
    "learning_rate": 0.001,
    "shared_init": False,
    "output_relu": True,
    "calibrate": False,
    "fallback": False,
}
