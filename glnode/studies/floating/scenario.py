"""The scenario (nodes, zone and load) that the theory, the simulation and the testbed share."""

import math
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from glnode.common.settings import Layer, Seconds, Section, build_settings


class Scenario(Section):
    nodes: int = Field(200, ge=2, le=1_000_000)
    """Nodes on the whole square, inside the zone or not."""
    radius_m: float = Field(100, ge=0.1, le=1e6)
    """Radius of the replication zone, which lies in the middle of the square."""
    side_m: float | None = Field(None, gt=0, le=1e7)
    """Side of the square. By default, the zone's diameter."""
    speed_m_s: float = Field(0.5, ge=1e-3, le=1e3)
    """Every node's speed."""
    turn_s: Seconds = Field(300, ge=0.1, le=1e9)
    """Mean time until a node picks a new direction. It also bounces off the square's sides."""
    mobility: Literal["random-direction", "mixed"] = "random-direction"
    """`mixed` has the same rates, but any two nodes are equally likely to meet, as the equations assume."""
    range_m: float = Field(5, ge=1e-3)
    """Two nodes in the zone are in contact while they are this close."""
    bit_rate: float = Field(10e6, ge=1, le=1e15)
    """Bits a second, in each direction of a contact."""
    setup_s: Seconds = Field(0, le=1e6)
    """Time to connect, before the first bit of an exchange."""
    models: int = Field(1, ge=1, le=1000)
    """M: how many models every node carries."""
    model_bits: float = Field(10_000, ge=1, le=1e15)
    """L: the size of one model."""
    observation_bits: float = Field(1, ge=1e-6, le=1e15)
    """k: the part of a model that one observation fills."""
    load: float = Field(0.05, ge=1e-9, le=1e6)
    """Observations a second in the whole zone, for each model."""
    lifetime_s: Seconds = Field(300, ge=1, le=1e7)
    """Time after which an observation expires."""
    train_s: Seconds = Field(5, le=1e6)
    """Computing time to train on one observation."""
    merge_s: Seconds = Field(2.5, le=1e6)
    """Computing time to merge one received model."""
    duration_s: Seconds = Field(3600, ge=10, le=1e8)
    """The time that a simulation measures."""
    warm_up_s: Seconds = Field(900, le=1e8)
    """The time simulated before that, starting with no model in the zone."""

    @model_validator(mode="after")
    def _check_geometry(self) -> Self:
        if self.square_m < 2 * self.radius_m:
            raise ValueError("the zone does not fit the square: side_m must be at least twice radius_m")
        if self.range_m > self.radius_m:
            raise ValueError("range_m must not exceed radius_m: the equations assume short contacts")
        return self

    @property
    def square_m(self) -> float:
        return self.side_m or 2 * self.radius_m

    @property
    def density(self) -> float:
        """Nodes on a square metre."""
        return self.nodes / self.square_m**2

    @property
    def zone_nodes(self) -> float:
        """N: the mean number of nodes in the zone."""
        return self.density * math.pi * self.radius_m**2

    @property
    def exchange_s(self) -> float:
        """The time that two nodes need to exchange all their models, trained or not."""
        return self.setup_s + self.models * self.model_bits / self.bit_rate

    @property
    def observation_capacity(self) -> float:
        """L/k: how many observations fit in one model."""
        return self.model_bits / self.observation_bits

    @property
    def end_s(self) -> float:
        return self.warm_up_s + self.duration_s

    def copy_with(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class _ScenarioSettings(Section):
    floating: Scenario = Scenario()


def build_scenario(*layers: Layer) -> Scenario:
    """Return the `floating` section of layered settings."""
    return build_settings(_ScenarioSettings, *layers).floating
