"""What a sequence of replica counts costs, and what load it leaves unserved."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from glnode.learning.distribution import Floats
from glnode.scaling.settings import SeriesPolicy
from glnode.scaling.ticks import reduce_windows


class Usage(NamedTuple):
    """Sums over the ticks with a known load. Load is in replica-seconds."""

    observed_s: Floats
    replica_s: Floats
    load_s: Floats
    unserved_s: Floats
    underprovisioned_s: Floats
    cold_starts: Floats
    scaling_actions: Floats


class Account(BaseModel):
    """One policy's usage for a series, or for several. This is the schema of every JSON account."""

    observed_hours: float = Field(0, description="The time with a known load, summed over the series.")
    replica_hours: float = Field(0, description="Replicas are billed from their request.")
    cost: float | None = Field(None, description="`replica_hours` times `policy.price`; null with no price.")
    requests: float = 0
    unserved_requests: float = Field(0, description="Load above the capacity of the ready replicas.")
    underprovisioned_minutes: float = Field(0, description="The time with unserved load.")
    cold_starts: int = Field(0, description="How often load arrived with no ready replica.")
    scaling_actions: int = Field(0, description="How often the count changed.")
    waste_hours: float = Field(
        0, description="Replica-hours above the load, plus `policy.unserved_penalty` times the unserved ones."
    )

    @classmethod
    def from_usage(cls, usage: Iterable[float], policy: SeriesPolicy) -> "Account":
        """Convert one series' values of `Usage` to the user's units."""
        observed_s, replica_s, load_s, unserved_s, underprovisioned_s, cold_starts, scaling_actions = usage
        return cls(
            observed_hours=observed_s / 3600,
            replica_hours=replica_s / 3600,
            cost=None if policy.price is None else policy.price * replica_s / 3600,
            requests=load_s * policy.capacity,
            unserved_requests=unserved_s * policy.capacity,
            underprovisioned_minutes=underprovisioned_s / 60,
            cold_starts=round(cold_starts),
            scaling_actions=round(scaling_actions),
            waste_hours=(replica_s - load_s + policy.unserved_penalty * unserved_s) / 3600,
        )

    @property
    def unserved_fraction(self) -> float:
        return self.unserved_requests / self.requests if self.requests else 0.0


def sum_accounts(accounts: Iterable[Account]) -> Account:
    """Return the total. Its cost is that of the series that have a price."""
    rows = [vars(account) for account in accounts]
    columns = {key: [row[key] for row in rows if row[key] is not None] for key in Account.model_fields}
    return Account(**{key: sum(values) for key, values in columns.items() if values})


def count_history_ticks(startup_s: float, tick_s: float) -> int:
    """Return how many earlier requests `measure_usage` reads."""
    return math.ceil(startup_s / tick_s) + 1


def prepend_history(
    replicas: Floats, startup_s: float, tick_s: float, earlier: Floats | None = None
) -> Floats:
    """Return `replicas` after the `earlier` requests. Where those are unknown, the first count was ready."""
    padding = np.repeat(replicas[:1], count_history_ticks(startup_s, tick_s), 0)
    return np.concatenate(
        [padding if earlier is None else np.where(np.isnan(earlier), padding, earlier), replicas]
    )


def measure_usage(requests: Floats, load: Floats, present: Floats, startup_s: float, tick_s: float) -> Usage:
    """Return the usage of `requests`, which come from `prepend_history`.

    A replica is billed from its request and serves `startup_s` later. `present` is the previous tick's load.
    """
    history_count = count_history_ticks(startup_s, tick_s)
    is_known = ~np.isnan(load)
    load = np.where(is_known, load, 0).astype(requests.dtype)
    replicas, previous = requests[history_count:], requests[history_count - 1 : -1]
    ready = reduce_windows(np.minimum, requests, history_count)  # from the tick before the first
    unserved_s, underprovisioned_s = _measure_shortfall(load, ready[1:], tick_s)
    if early_fraction := history_count - 1 - startup_s / tick_s:
        # The start-up ends inside a tick, so for part of each tick one more request has taken effect.
        early_ready = reduce_windows(np.minimum, requests[2:], history_count - 1)
        early_unserved_s, early_underprovisioned_s = _measure_shortfall(load, early_ready, tick_s)
        unserved_s += early_fraction * (early_unserved_s - unserved_s)
        underprovisioned_s += early_fraction * (early_underprovisioned_s - underprovisioned_s)
    cold_starts: Any = 0
    if not ready.all():
        cold_starts = ((ready[1:] == 0) & (load > 0) & ~((ready[:-1] == 0) & (present > 0))).sum(0)
    return Usage(
        *np.broadcast_arrays(
            is_known.sum(0) * tick_s,
            (replicas * is_known).sum(0, dtype=float) * tick_s,
            load.sum(0, dtype=float) * tick_s,
            unserved_s,
            underprovisioned_s,
            cold_starts,
            ((replicas != previous) & is_known).sum(0),
        )
    )


def _measure_shortfall(load: Floats, ready: Floats, tick_s: float) -> tuple[Floats, Floats]:
    shortfall = np.maximum(load - ready, 0)
    return shortfall.sum(0, dtype=float) * tick_s, (shortfall > 1e-6 * load).sum(0, dtype=float) * tick_s
