"""What the API reads about one series. The store's thread builds views, and any thread may read them."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from glnode.common.errors import InputError
from glnode.daemon.steps import Steps
from glnode.learning.distribution import Distribution
from glnode.series.settings import Rule

_IDLE_WINDOW_S = 8 * 86_400  # long enough to contain a weekly job


class UnavailableError(InputError):
    """There is no reliable value for the series at present."""


@dataclass(eq=False, slots=True)
class Forecast:
    """One series' forecast, which starts after the last of `steps`."""

    steps: Steps
    rule: Rule
    method: str
    distribution: Distribution  # (default horizon,)
    error: float  # the recent mean absolute error one step ahead; NaN until scored
    naive_error: float
    for_last_step: Distribution | None  # what was forecast for the last closed step, before it closed
    extended: Distribution | None = None  # a longer forecast, cached after a request for it

    def get_cached(self, horizon: int) -> Distribution | None:
        """Return the first `horizon` steps, or None if they have not been computed."""
        for distribution in (self.distribution, self.extended):
            if distribution and horizon <= len(distribution.mean):
                return distribution if horizon == len(distribution.mean) else distribution[:horizon]
        return None


@dataclass(eq=False)
class View:
    """One series at one moment. A write, a closing step or a new model replaces the view."""

    name: str
    rule: Rule
    step_s: int
    steps: Steps  # the closed steps
    forecast: Forecast | None  # None until a step with data has closed
    stale: bool
    stale_at_s: float
    last_value: float  # of the last closed step with data, at full precision; NaN if there is none
    present: float  # the load now: the last closed step's, or the open step's so far if that is higher
    valid_until_s: float  # on the data clock
    # HTTP bodies and their expiry on the data clock, by route and query string.
    responses: dict[tuple[str, bytes], tuple[bytes, float]] = field(default_factory=dict)

    @property
    def start_s(self) -> int:
        return self.steps.stop * self.step_s

    @property
    def rate_divisor(self) -> int:
        """What a value is divided by to give requests a second."""
        return self.step_s if self.rule == "sum" else 1

    @cached_property
    def observed_count(self) -> int:
        return len(self.steps.values) - int(np.count_nonzero(np.isnan(self.steps.values)))

    @cached_property
    def idle_threshold(self) -> float:
        """The forecast up to which the series counts as idle, relative to its own recent load."""
        recent = self.steps.values[-max(_IDLE_WINDOW_S // self.step_s, 16) :]
        positive = recent[recent > 0]
        if not len(positive):
            return math.inf
        return max(0.5 * float(positive.min()), 0.02 * float(np.median(positive)))
