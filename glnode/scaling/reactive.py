"""Models of the reactive autoscalers: the Kubernetes HPA, KEDA and Knative's KPA.

Each reads `present`, the load observed before each tick, and holds its count while that is NaN. A rule's
`utilization` and `tolerance` may be arrays that broadcast against a tick, to simulate many rules at once.
"""

import math
from dataclasses import dataclass

import numpy as np

from glnode.learning.distribution import Floats
from glnode.scaling.ticks import Bounds, SlidingMaximum, round_up_replicas


def count_ticks(duration_s: float, tick_s: float) -> int:
    return max(math.ceil(duration_s / tick_s), 1)


@dataclass(frozen=True, eq=False)
class HpaRule:
    """The HPA with no `behavior`. With a minimum of 0 replicas it is KEDA, which drives an HPA above zero."""

    utilization: float | Floats = 0.7
    tolerance: float | Floats = 0.1
    stabilization_s: float = 300
    sync_period_s: float = 15
    cooldown_s: float = 300  # KEDA's time from the last load to zero replicas

    def create_state(self, replicas: Floats, tick_s: float) -> Floats:
        """Return the state at `replicas`: the count, the idle time, and the recent recommendations."""
        state = np.zeros((2 + count_ticks(self.stabilization_s, tick_s), *replicas.shape), np.float32)
        state[0] = state[-1] = replicas
        return state

    def simulate(
        self, present: Floats, bounds: Bounds, tick_s: float, state: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return the replicas requested at each tick, and the state after the last.

        With no `state`, or NaN in it, the autoscaler starts settled at the first tick's load.
        """
        required = np.divide(present, self.utilization, dtype=np.float32)
        initial = self.create_state(bounds.clip(round_up_replicas(np.nan_to_num(required[0]))), tick_s)
        state = initial if state is None else np.where(np.isnan(state), initial, state)
        current, idle_s = bounds.clip(state[0]), state[1]
        window = SlidingMaximum(np.minimum(state[2:], bounds.maximum))
        # One sync scales to at most max(2 x current, 4), and a tick holds several.
        growth = 2.0 ** min(count_ticks(tick_s, self.sync_period_s), 20)
        # Operands have a tick's full shape, since broadcasting over few series is slow.
        tolerance = np.full(current.shape, self.tolerance + 1e-6, np.float32)
        can_idle = np.full(current.shape, bounds.minimum == 0)
        has_zero_minimum = bool(can_idle.any())
        replicas = Bounds(np.maximum(bounds.minimum, 1), bounds.maximum).clip(round_up_replicas(required))
        for tick, load in enumerate(required):
            # The comparison is False for NaN, which holds the count.
            is_outside_tolerance = np.abs(load - current) > tolerance * current
            recommended = window.push(np.where(is_outside_tolerance, replicas[tick], current))
            desired = np.minimum(recommended, np.maximum(current, 2) * growth)
            if has_zero_minimum:
                idle_s = np.where(load > 0, 0, idle_s + tick_s * (load == 0))
                is_idle = (idle_s >= self.cooldown_s) | ((current == 0) & ~(load > 0))
                desired = np.where(can_idle & is_idle, 0, desired)
            current = replicas[tick] = desired
        return replicas, np.concatenate([current[None], idle_s[None], window.get_window()], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class KnativeRule:
    """Knative's KPA on the `rps` metric. Its 6 s panic window is shorter than a tick, so it reads the tick.

    Its limit of halving the count every 2 s, and its 30 s grace period before zero, end within a tick.
    """

    utilization: float | Floats = 0.7
    stable_window_s: float = 60
    scale_down_delay_s: float = 0
    panic_threshold: float = 2

    def simulate(self, present: Floats, bounds: Bounds, tick_s: float, startup_s: float) -> Floats:
        """Return the replicas requested at each tick."""
        stable_ticks = count_ticks(self.stable_window_s, tick_s)
        panic_ticks = count_ticks(self.stable_window_s / 10, tick_s)
        utilization = np.asarray(self.utilization, np.float32)
        stable, panic = (
            round_up_replicas(_average_windows(present, width).astype(np.float32) / utilization)
            for width in (stable_ticks, panic_ticks)
        )
        # Panic starts if at most this many replicas are ready, where none counts as one.
        panic_limits = np.where(panic >= self.panic_threshold, panic / self.panic_threshold, -1)
        panic, stable = bounds.clip(np.fmax(panic, stable)), bounds.clip(stable)
        current = bounds.clip(np.nan_to_num(stable[0]))
        # The ready replicas are the minimum over the start-up window, tracked as a negated maximum.
        requests = SlidingMaximum(np.repeat(-current[None], count_ticks(startup_s, tick_s) + 1, 0))
        delay = SlidingMaximum(np.repeat(current[None], count_ticks(self.scale_down_delay_s, tick_s), 0))
        ready, panic_end = current, np.zeros_like(current)
        is_missing, replicas = np.isnan(stable), stable
        for tick in range(len(replicas)):
            np.putmask(panic_end, ready <= panic_limits[tick], tick + stable_ticks + 1)
            is_holding = (panic_end > tick) | is_missing[tick]
            desired = np.where(is_holding, np.fmax(panic[tick], current), stable[tick])
            current = replicas[tick] = delay.push(desired)
            ready = -requests.push(-current)
        return replicas


def _average_windows(values: Floats, width: int) -> Floats:
    """Return the mean of the known values among the last `width` at each tick, or NaN if there are none."""
    if width == 1:
        return values
    sums = np.cumsum([np.nan_to_num(values), ~np.isnan(values), values > 0], 1, dtype=float)
    sums[:, width:] -= sums[:, :-width].copy()
    total, known_count, positive_count = sums
    # An idle window is exactly 0, whatever rounding error the running sum holds.
    return np.where(positive_count, total, 0) / np.where(known_count, known_count, np.nan)
