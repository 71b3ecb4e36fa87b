"""The statistics that a simulation collects after its warm-up: b by integration, a and o from samples."""

from dataclasses import dataclass

import numpy as np

from glnode.studies.floating.contacts import ContactTrace
from glnode.studies.floating.performance import Performance
from glnode.studies.floating.scenario import Scenario

_AGE_BINS = 30


@dataclass(slots=True)
class _Mean:
    total: float = 0.0
    weight: float = 0.0

    def add(self, total: float, weight: float = 1.0) -> None:
        self.total += total
        self.weight += weight

    @property
    def value(self) -> float | None:
        return float(self.total / self.weight) if self.weight else None


class Statistics:
    def __init__(self, scenario: Scenario, trace: ContactTrace) -> None:
        self._scenario, self._trace, self._from_s = scenario, trace, scenario.warm_up_s
        shortest_s = min(scenario.lifetime_s, scenario.duration_s)
        self.period_s = max(shortest_s / _AGE_BINS, scenario.end_s / 20_000)
        self._busy_s = 0.0
        self._exchange, self._success, self._train, self._merge = _Mean(), _Mean(), _Mean(), _Mean()
        self._available, self._stored, self._staleness, self._computing = _Mean(), _Mean(), _Mean(), _Mean()
        self._copies_with_observation = np.zeros(_AGE_BINS)  # by the observation's age
        self._copies = np.zeros(_AGE_BINS)
        self._over_time: dict[float, _Mean] = {}

    def record_exchange(self, now: float, length_s: float, completes: bool) -> None:
        if now >= self._from_s:
            self._busy_s += 2 * length_s
            self._exchange.add(length_s)
            self._success.add(completes)
        elif now + length_s > self._from_s:
            self._busy_s += 2 * (now + length_s - self._from_s)

    def record_training(self, now: float, delay_s: float) -> None:
        if now >= self._from_s:
            self._train.add(delay_s)

    def record_merge(self, now: float, delay_s: float) -> None:
        if now >= self._from_s:
            self._merge.add(delay_s)

    def record_utilisation(self, now: float, busy_count: int, nodes: int) -> None:
        if now >= self._from_s:
            self._computing.add(busy_count, nodes)

    def record_sample(self, now: float, nodes: int, copies: list[int], ages_s: np.ndarray) -> None:
        """Record one model's `copies` among `nodes` nodes. Bit i of a copy is the observation of age
        `ages_s[i]`.
        """
        self._over_time.setdefault(now, _Mean()).add(len(copies), nodes)
        if now < self._from_s:
            return
        self._available.add(len(copies), nodes)
        # A full model evicts its oldest observation, so it stores at most L/k.
        capacity = self._scenario.observation_capacity
        self._stored.add(sum(min(bits.bit_count(), capacity) for bits in copies), nodes)
        newest = [bits.bit_length() - 1 for bits in copies if bits]
        self._staleness.add(ages_s[newest].sum(), len(newest))

        width = (len(ages_s) + 7) // 8
        packed = np.frombuffer(b"".join([bits.to_bytes(width, "little") for bits in copies]), np.uint8)
        contains = np.unpackbits(
            packed.reshape(len(copies), width), axis=1, count=len(ages_s), bitorder="little"
        )
        bins = np.minimum(ages_s / self._scenario.lifetime_s * _AGE_BINS, _AGE_BINS - 1).astype(int)
        self._copies_with_observation += np.bincount(bins, contains.sum(axis=0, dtype=np.int32), _AGE_BINS)
        self._copies += np.bincount(bins, minlength=_AGE_BINS) * len(copies)

    def to_performance(self) -> Performance:
        scenario, trace = self._scenario, self._trace
        node_s = float(np.maximum(trace.leave_s - np.maximum(trace.enter_s, self._from_s), 0).sum())
        exits = np.count_nonzero((trace.leave_s >= self._from_s) & (trace.leave_s < scenario.end_s - 1e-6))
        contacts = np.count_nonzero((trace.start_s >= self._from_s) & (trace.start_s > 0))

        def to_node_rate(amount: float) -> float:
            return float(amount / node_s) if node_s else 0.0

        is_observed = self._copies > 0
        fraction = self._copies_with_observation[is_observed] / self._copies[is_observed]
        stored = self._stored.value or 0.0
        return Performance(
            model_availability=self._available.value or 0.0,
            busy_fraction=to_node_rate(self._busy_s),
            zone_nodes=node_s / scenario.duration_s,
            exit_rate=to_node_rate(int(exits)),
            contact_rate=to_node_rate(int(contacts)),
            exchange_s=self._exchange.value,
            exchange_success=self._success.value,
            utilisation=self._computing.value,
            train_delay_s=self._train.value,
            merge_delay_s=self._merge.value,
            observation_integral_s=float(fraction.mean() * scenario.lifetime_s)
            if is_observed.all()
            else None,
            capacity_s=stored / scenario.load,
            stored_observations=stored * scenario.models,
            staleness_s=self._staleness.value,
            curves={
                "over_time": {
                    "time_s": np.array(list(self._over_time)),
                    "model_availability": np.array([mean.value or 0.0 for mean in self._over_time.values()]),
                },
                "by_age": {
                    "age_s": (np.flatnonzero(is_observed) + 0.5) * scenario.lifetime_s / _AGE_BINS,
                    "observation_availability": fraction,
                },
            },
        )
