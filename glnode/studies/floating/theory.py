"""The mean-field equations of Floating Gossip, its compute queue, and what follows from them."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.integrate import cumulative_trapezoid, odeint, trapezoid
from scipy.optimize import brentq
from scipy.special import roots_laguerre

from glnode.studies.floating.mobility import Floats
from glnode.studies.floating.performance import Performance
from glnode.studies.floating.rates import Rates, compute_rates
from glnode.studies.floating.scenario import Scenario

_MAX_STEPS = 20_000
_CURVE_POINTS = 61


@dataclass(frozen=True)
class FixedPoint:
    availability: float  # a
    busy: float  # b
    exchange_rate: float  # b S / T_S: a node's completed exchanges a second


@dataclass(frozen=True)
class Queue:
    utilisation: float
    train_delay_s: float  # d_I
    merge_delay_s: float  # d_M


def compute_derivatives(state: Floats, _time_s: float, rate: Rates) -> tuple[float, float]:
    """Return da/dt and db/dt."""
    a, b = state
    return (
        b / rate.exchange_s * a * (1 - a) * rate.success + rate.observation * (1 - a) - rate.exit * a,
        2 * rate.contact * (1 - b) ** 2 - b / rate.exchange_s - 2 * rate.exit * b,
    )


def solve_fixed_point(rate: Rates) -> FixedPoint:
    """Both derivatives are quadratic. The roots are in a form that avoids cancellation when b is small."""
    end_ratio = (1 / rate.exchange_s + 2 * rate.exit) / (4 * rate.contact)
    b = 1 / (1 + end_ratio + math.sqrt(end_ratio * (end_ratio + 2)))
    exchange_rate = b / rate.exchange_s * rate.success
    growth = exchange_rate - rate.observation - rate.exit
    root = math.sqrt(growth**2 + 4 * exchange_rate * rate.observation)
    a = (growth + root) / (2 * exchange_rate) if growth > 0 else 2 * rate.observation / (root - growth)
    return FixedPoint(a, b, exchange_rate)


def compute_queue(scenario: Scenario, rate: Rates) -> Queue:
    """Solve the M/G/1 queue of a node that has the models, by the Pollaczek-Khinchine formula.

    An exchange enqueues a binomial batch of merges, so each also waits for half of the rest of its batch.
    """
    point, train_s, merge_s = solve_fixed_point(rate), scenario.train_s, scenario.merge_s
    trainings = scenario.models * rate.observation
    merges = scenario.models * point.exchange_rate * point.availability
    batch_peers = (scenario.models - 1) * point.availability
    utilisation = trainings * train_s + merges * merge_s
    residual_s = (trainings * train_s**2 + merges * (1 + batch_peers) * merge_s**2) / 2
    wait_s = residual_s / (1 - utilisation) if utilisation < 1 else math.inf
    return Queue(utilisation, wait_s + train_s, wait_s + (1 + batch_peers / 2) * merge_s)


def is_stable(scenario: Scenario) -> bool:
    return compute_queue(scenario, compute_rates(scenario)).utilisation < 1


def find_unstable_load(scenario: Scenario) -> float | None:
    """Return the load at which the queue becomes unstable: 0 if merges alone overload it, None if no load
    does.
    """
    rate = compute_rates(scenario)

    def compute_overload(log_load: float) -> float:
        loaded = replace(rate, observation=math.exp(log_load) / scenario.zone_nodes)
        return compute_queue(scenario, loaded).utilisation - 1

    if compute_overload(-60) >= 0:
        return 0.0
    return math.exp(brentq(compute_overload, -60, 60)) if compute_overload(60) > 0 else None


def compute_observation_availability(scenario: Scenario, copies: float = 1) -> tuple[Floats, Floats]:
    """Return ages from d_I to the lifetime, and o at each, starting from `copies` nodes (Heun's method).

    With a long merge delay the delay equation overshoots 1, so o is clipped.
    """
    rate = compute_rates(scenario)
    point, queue = solve_fixed_point(rate), compute_queue(scenario, rate)
    a, train_s, merge_s = point.availability, queue.train_delay_s, queue.merge_delay_s
    initial_fraction = min(1.0, copies / math.ceil(a * scenario.zone_nodes))
    begin_s = train_s + merge_s
    if begin_s >= scenario.lifetime_s:
        is_trained = train_s < scenario.lifetime_s
        return np.array([train_s * is_trained, scenario.lifetime_s]), np.full(
            2, initial_fraction * is_trained
        )

    span_s = scenario.lifetime_s - begin_s
    step_count = max(100, math.ceil(20 * span_s * (point.exchange_rate + rate.exit)))
    step_s = span_s / step_count
    lag, lag_fraction = divmod(merge_s / step_s, 1)
    local_rate, merge_rate = point.exchange_rate * (1 - a) - rate.exit, point.exchange_rate * a
    values = [initial_fraction]

    def compute_slope(index: int) -> float:
        at = index - int(lag)
        delayed = values[at] + lag_fraction * (values[at - 1] - values[at]) if at > 0 else initial_fraction
        return local_rate * values[index] + merge_rate * delayed * (1 - delayed)

    for index in range(min(step_count, _MAX_STEPS)):
        slope = compute_slope(index)
        values.append(values[index] + step_s * slope)
        values[-1] = min(1.0, max(0.0, values[index] + step_s * (slope + compute_slope(index + 1)) / 2))
        if index > lag and abs(values[-1] - values[index - int(lag)]) < 1e-10 * values[-1]:
            break
    # If the loop ends early, o has converged: _MAX_STEPS spans a thousand exchanges.
    ages_s = np.concatenate([[train_s], begin_s + step_s * np.arange(len(values) - 1), [scenario.lifetime_s]])
    return ages_s, np.array([initial_fraction, *values])


def compute_random_start_availability(scenario: Scenario, ages_s: Floats) -> Floats:
    """Return o averaged over the randomness of the first few copies, which the delay equation omits.

    Early on, copies are a birth-death process. It dies out with probability alpha / (b S / T_S); otherwise it
    grows as if from an exponentially distributed number of copies.
    """
    rate = compute_rates(scenario)
    survival_probability = 1 - rate.exit / solve_fixed_point(rate).exchange_rate
    if survival_probability <= 0:
        return np.interp(ages_s, *compute_observation_availability(scenario), left=0)
    fractions = [
        weight
        * np.interp(
            ages_s, *compute_observation_availability(scenario, copies / survival_probability), left=0
        )
        for copies, weight in zip(*roots_laguerre(16), strict=True)
    ]
    return survival_probability * np.sum(fractions, axis=0)


def compute_staleness_s(load: float, ages_s: Floats, fraction: Floats) -> float | None:
    """Return the mean age of a model's newest live observation, given that it has one.

    Arrivals are Poisson, so none is younger than t with probability exp(-load * integral of o to t).
    """
    expected = load * cumulative_trapezoid(fraction, ages_s, initial=0)
    if expected[-1] <= 0:
        return None
    probabilities = (np.arange(2000) + 0.5) / 2000 * -math.expm1(-expected[-1])
    return float(np.interp(-np.log1p(-probabilities), expected, ages_s).mean())


def solve_scenario(scenario: Scenario, curves: bool = True) -> Performance:
    rate = compute_rates(scenario)
    point = solve_fixed_point(rate)
    queue = compute_queue(scenario, rate)
    result = Performance(
        model_availability=point.availability,
        busy_fraction=point.busy,
        zone_nodes=scenario.zone_nodes,
        exit_rate=rate.exit,
        contact_rate=rate.contact,
        exchange_s=rate.exchange_s,
        exchange_success=rate.success,
        utilisation=queue.utilisation,
        curves={"over_time": _solve_over_time(scenario, rate, point)} if curves else {},
    )
    if queue.utilisation >= 1:
        return result
    ages_s, fraction = compute_observation_availability(scenario)
    integral_s = float(trapezoid(fraction, ages_s))
    capacity_s = point.availability * min(scenario.observation_capacity / scenario.load, integral_s)
    if curves:
        grid_s = np.linspace(0, scenario.lifetime_s, _CURVE_POINTS)
        on_grid = np.interp(grid_s, ages_s, fraction, left=0)
        result.curves["by_age"] = {"age_s": grid_s, "observation_availability": on_grid}
    return replace(
        result,
        train_delay_s=queue.train_delay_s,
        merge_delay_s=queue.merge_delay_s,
        observation_integral_s=integral_s,
        capacity_s=capacity_s,
        stored_observations=scenario.models * scenario.load * capacity_s,
        staleness_s=compute_staleness_s(scenario.load, ages_s, fraction),
    )


def _solve_over_time(scenario: Scenario, rate: Rates, point: FixedPoint) -> dict[str, Floats]:
    """Integrate a and b from an empty zone. The system is stiff: b converges far faster than a."""
    times_s = np.linspace(0, scenario.end_s, 5 * _CURVE_POINTS - 4)
    tolerance = [
        1e-6 * min(point.availability, rate.observation / (point.exchange_rate + rate.exit)),
        1e-6 * point.busy,
    ]
    a, b = odeint(compute_derivatives, [0, 0], times_s, (rate,), rtol=1e-6, atol=tolerance, mxstep=20_000).T
    return {"time_s": times_s, "model_availability": a, "busy_fraction": b}
