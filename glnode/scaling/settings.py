"""The replica policy's settings, and their resolution for one series."""

import math
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from glnode.common.settings import Seconds, Section

MAX_REPLICAS = 1_000_000

Capacity = Annotated[float, Field(gt=0)]
Startup = Annotated[Seconds, Field(ge=0, le=6 * 3600)]
Penalty = Annotated[float, Field(ge=2, le=100_000)]
Price = Annotated[float, Field(ge=0)]


def matches_pattern(name: str, pattern: str) -> bool:
    """Return whether `pattern` is `name`, or a shell-style pattern that matches it."""
    return name == pattern or fnmatchcase(name, pattern)


@dataclass(frozen=True)
class SeriesPolicy:
    """The settings in force for one series."""

    capacity: float
    startup_s: float
    min_replicas: int
    max_replicas: int
    unserved_penalty: float
    price: float | None


class PolicyOverride(Section):
    """The settings of one series or pattern. Those left unset come from `[policy]`."""

    capacity: Capacity | None = None
    startup: Startup | None = None
    min_replicas: int | None = Field(None, ge=0, le=MAX_REPLICAS)
    max_replicas: int | None = Field(None, ge=1, le=MAX_REPLICAS)
    unserved_penalty: Penalty | None = None
    price: Price | None = None


class PolicySettings(Section):
    """How forecasts become replica counts. A series with no capacity gets no count."""

    capacity: Capacity | None = None
    """The requests a second that one replica serves at full load, with no headroom."""
    startup: Startup = 60
    """The time from requesting a replica until it serves."""
    min_replicas: int = Field(1, ge=0, le=MAX_REPLICAS)
    """The lower bound of the count. 0 allows scale to zero."""
    max_replicas: int | None = Field(None, ge=1, le=MAX_REPLICAS)
    """The upper bound of the count."""
    unserved_penalty: Penalty = 100
    """The cost of one replica-minute of unserved load, in replica-minutes. 100 plans for the q99."""
    price: Price | None = None
    """The price of one replica-hour, for reporting savings as money."""
    currency: str = Field("USD", min_length=1, max_length=8)
    """The label of `price`."""
    baseline_utilization: float = Field(0.7, ge=0.01, le=1)
    """The utilization target of the reactive autoscaler that savings are measured against."""
    series: dict[str, PolicyOverride] = Field(default_factory=dict)
    """`capacity`, `startup`, the bounds, `unserved_penalty` and `price` by series name or pattern, as in
    `[policy.series."shop-*"]`. An exact name beats a pattern, and a longer pattern a shorter one."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        for pattern in (None, *self.series):
            values = self._merge_overrides(pattern)
            if values["min_replicas"] > (values["max_replicas"] or math.inf):
                location = "" if pattern is None else f" for series {pattern!r}"
                raise ValueError(
                    f"min_replicas {values['min_replicas']} exceeds max_replicas {values['max_replicas']}"
                    + location
                )
        return self

    def _merge_overrides(self, name: str | None) -> dict[str, Any]:
        values = {key: getattr(self, key) for key in PolicyOverride.model_fields}
        patterns = [pattern for pattern in self.series if name is not None and matches_pattern(name, pattern)]
        for pattern in sorted(patterns, key=lambda pattern: (pattern == name, len(pattern))):
            values |= self.series[pattern].model_dump(exclude_none=True)
        return values

    def resolve_series(self, name: str) -> SeriesPolicy | None:
        """Return the settings of series `name`, or None if it has no capacity."""
        values = self._merge_overrides(name)
        if values["capacity"] is None:
            return None
        max_replicas = values["max_replicas"] or MAX_REPLICAS
        return SeriesPolicy(
            capacity=values["capacity"],
            startup_s=values["startup"],
            min_replicas=min(values["min_replicas"], max_replicas),  # two overlapping patterns can conflict
            max_replicas=max_replicas,
            unserved_penalty=values["unserved_penalty"],
            price=values["price"],
        )

    def get_horizon(self, step_s: int) -> int:
        """Return the forecast steps that cover the longest start-up window through a short source outage."""
        longest_s = max([self.startup, *(override.startup or 0 for override in self.series.values())])
        return max(math.ceil(longest_s / step_s) + 4, 12)
