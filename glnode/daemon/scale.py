"""The value of `/v1/scale`: a quantile's peak over a look-ahead."""

import math
from typing import Literal

from pydantic import Field, field_validator

from glnode.common.errors import InputError
from glnode.common.settings import Seconds, Section
from glnode.daemon.points import format_duration, format_timestamp
from glnode.daemon.views import UnavailableError, View
from glnode.learning.distribution import MAX_LEVEL, MIN_LEVEL, Distribution, format_quantile_name
from glnode.series.observations import quote_text


def parse_level(text: str) -> float:
    """Return the level of a quantile written as `0.95` or `q95`."""
    try:
        level = round(float(text[1:]) / 100 if text.startswith("q") else float(text), 8)
    except ValueError:
        level = math.nan
    if not MIN_LEVEL <= level <= MAX_LEVEL:
        raise ValueError(
            f"{quote_text(text)} is not a quantile from {MIN_LEVEL} to {MAX_LEVEL}; write it like 0.95 or q95"
        )
    return level


class ScaleSettings(Section):
    """What `/v1/scale` and the `glnode_scale_value` gauge give. A request's query may override each."""

    quantile: str = "q90"
    """`mean`, or a quantile up to 0.999 like `q95` or `0.95`. A model with no quantiles gives its mean."""
    lookahead: Seconds | None = Field(None, ge=0)
    """How far past now to search for the peak, such as a replica's start-up time. Unset, one step."""
    per: Literal["step", "second"] = "step"
    """`second` divides a `sum` series by the step's length. A `mean` series is already a rate."""
    floor: bool = True
    """Never return less than the present load."""

    @field_validator("quantile")
    @classmethod
    def _normalize_quantile(cls, text: str) -> str:
        return text if text == "mean" else format_quantile_name(parse_level(text))

    def validate_lookahead(self, max_horizon: int, step_s: int, name: str = "lookahead") -> None:
        if self.lookahead and self.lookahead > max_horizon * step_s:
            raise InputError(
                f"{name}: {format_duration(self.lookahead)} is beyond the forecast, "
                f"which reaches {format_duration(max_horizon * step_s)} ahead"
            )


def find_lookahead_steps(view: View, settings: ScaleSettings, now_s: float) -> range:
    """Return the indices of the forecast steps that the look-ahead overlaps."""
    lookahead_s = view.step_s if settings.lookahead is None else settings.lookahead
    first = max(int((now_s - view.start_s) // view.step_s), 0)
    return range(first, max(math.ceil((now_s + lookahead_s - view.start_s) / view.step_s), first + 1))


def require_current_forecast(view: View, now_s: float) -> None:
    if view.forecast is None:
        raise UnavailableError("no step with data has closed yet")
    if now_s >= view.stale_at_s:
        raise UnavailableError(
            f"its data is stale: the last step with data ended at {format_timestamp(view.start_s)}"
        )


def compute_scale_value(view: View, forecast: Distribution, settings: ScaleSettings, now_s: float) -> float:
    """Return the peak of `forecast` over the look-ahead, or 0 if the series is idle."""
    steps, values = find_lookahead_steps(view, settings, now_s), forecast.mean
    if settings.quantile != "mean" and not math.isnan(forecast.knots[0, 0]):
        values = forecast.get_quantile(parse_level(settings.quantile))
    value: float = max(values[min(steps.start, len(values) - 1) : steps.stop].tolist())
    if settings.floor:
        value = max(value, view.present)
    # An autoscaler keeps a replica for any value above 0.
    if value and not view.present and value <= view.idle_threshold:
        return 0.0
    return value / view.rate_divisor if settings.per == "second" else value
