"""Closed forms for random-direction motion: how often nodes leave and meet, and for how long."""

import math
from dataclasses import dataclass
from functools import lru_cache

from scipy.integrate import quad

from glnode.studies.floating.scenario import Scenario


@dataclass(frozen=True)
class Rates:
    exit: float  # alpha: a node's exits a second
    contact: float  # g: the zone's contacts a second, divided by N
    observation: float  # lambda: a node's observations a second, for one model
    exchange_s: float  # T_S: the mean length of an exchange, interrupted ones included
    success: float  # S: the chance that an exchange completes before its contact ends


def compute_rates(scenario: Scenario) -> Rates:
    speed, range_m = scenario.speed_m_s, scenario.range_m
    head_on_s = range_m / speed
    success, length = _compute_exchange_statistics(scenario.exchange_s / head_on_s)
    return Rates(
        # Isotropic motion sends density * speed / pi nodes a second over each metre of the border.
        exit=2 * speed / (math.pi * scenario.radius_m),
        # A node sweeps a strip 2 * range_m wide at a mean relative speed of 4 * speed / pi. Pairs that
        # the border splits are, to first order, made up for by pairs that it joins when one enters.
        contact=scenario.density * range_m * 4 * speed / math.pi,
        observation=scenario.load / scenario.zone_nodes,
        exchange_s=length * head_on_s,
        success=success,
    )


@lru_cache(maxsize=1024)
def _compute_exchange_statistics(required_time: float) -> tuple[float, float]:
    """Return P(contact > required_time) and E[min(contact, required_time)], in head-on contact durations.

    Two nodes whose headings differ by 2x meet at a rate in proportion to sin x. They pass at an offset y,
    uniform on [0, 1], so the contact lasts sqrt(1 - y^2) / sin x.
    """

    def compute_success_density(x: float) -> float:
        return math.sin(x) * math.sqrt(max(0.0, 1 - (required_time * math.sin(x)) ** 2))

    def compute_duration_density(x: float) -> float:
        z = min(1.0, required_time * math.sin(x))
        return (z * math.sqrt(1 - z * z) + math.asin(z)) / 2

    max_angle = math.asin(min(1.0, 1 / required_time))  # at a wider angle no contact is long enough
    too_short = (math.pi / 2 - max_angle) * math.pi / 4
    return min(1.0, quad(compute_success_density, 0, max_angle)[0]), quad(
        compute_duration_density, 0, max_angle
    )[0] + too_short
