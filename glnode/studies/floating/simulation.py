"""A discrete-event simulation of Floating Gossip. A model is the bit set of its observations."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from glnode.common.errors import InputError
from glnode.sim.events import EventQueue
from glnode.studies.floating.contacts import ContactTrace, generate_trace
from glnode.studies.floating.performance import Performance
from glnode.studies.floating.scenario import Scenario
from glnode.studies.floating.statistics import Statistics

MAX_LIVE_BITS = 500_000_000
_CHUNK = 65_536


class _Visit:
    """One visit to the zone. Its job queue is FIFO, so a job's end time is known on arrival."""

    __slots__ = ("busy_until_s", "idle_at_s", "jobs", "leave_s", "models")

    def __init__(self, model_count: int, leave_s: float) -> None:
        self.models: list[int | None] = [None] * model_count  # None is the untrained default model
        self.jobs: deque[tuple[float, int, int, int]] = deque()  # end time, model, bits, index of bit 0
        self.idle_at_s = 0.0
        self.busy_until_s = 0.0
        self.leave_s = leave_s


class Simulation:
    """Replays `trace`. `observations` has the sorted arrival times for each model."""

    def __init__(
        self,
        scenario: Scenario,
        trace: ContactTrace,
        observations: list[np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self._scenario, self._trace, self._observations, self._rng = scenario, trace, observations, rng
        self._exchange_s = scenario.exchange_s
        self._queue = EventQueue()
        self._statistics = Statistics(scenario, trace)
        self._inside: dict[int, _Visit] = {}
        # Bit i of model m is its observation number _oldest[m] + i. Expired ones are shifted out.
        self._oldest = [0] * scenario.models

    def run(self) -> Performance:
        trace = self._trace
        self._schedule_rows(self._on_enter, trace.enter_s, np.arange(len(trace.enter_s)), trace.leave_s)
        self._queue.run(until_s=0)
        self._schedule_rows(self._on_contact, trace.start_s, trace.pair[:, 0], trace.pair[:, 1], trace.end_s)
        for model, times_s in enumerate(self._observations):
            self._schedule_rows(
                self._on_observation, times_s, np.full(len(times_s), model), np.arange(len(times_s))
            )
        self._queue.every(self._statistics.period_s, self._record_samples)
        self._queue.run(until_s=self._scenario.end_s)
        return self._statistics.to_performance()

    def _schedule_rows(self, handle: Callable[..., None], times_s: np.ndarray, *columns: np.ndarray) -> None:
        """Call `handle` with each row at its time, keeping only the next row in the event queue."""

        def iter_rows() -> Iterator[tuple[Any, ...]]:
            for at in range(0, len(times_s), _CHUNK):
                yield from zip(*(c[at : at + _CHUNK].tolist() for c in (times_s, *columns)), strict=True)

        def handle_row(row: tuple[Any, ...] | None) -> None:
            if row:
                handle(*row)
            if row := next(rows, None):
                schedule(row[0], handle_row, row)

        rows, schedule = iter_rows(), self._queue.at
        handle_row(None)

    def _on_enter(self, now: float, visit: int, leave_s: float) -> None:
        self._inside[visit] = _Visit(self._scenario.models, leave_s)
        if leave_s < self._scenario.end_s:
            self._queue.at(leave_s, self._inside.pop, visit)

    def _on_observation(self, now: float, model: int, observation_index: int) -> None:
        if self._inside:
            node = list(self._inside.values())[int(self._rng.random() * len(self._inside))]
            bit = 1 << (observation_index - self._oldest[model])
            self._statistics.record_training(
                now, self._enqueue_job(node, now, self._scenario.train_s, model, bit)
            )

    def _on_contact(self, now: float, first: int, second: int, end_s: float) -> None:
        one, other = self._inside.get(first), self._inside.get(second)
        if one is None or other is None or one.busy_until_s > now or other.busy_until_s > now:
            return
        completes = now + self._exchange_s <= end_s
        length_s = self._exchange_s if completes else end_s - now
        one.busy_until_s = other.busy_until_s = now + length_s
        self._statistics.record_exchange(now, length_s, completes)
        if completes:
            payloads = self._apply_finished_jobs(one, now)[:], self._apply_finished_jobs(other, now)[:]
            self._queue.at(now + length_s, self._on_exchange_end, one, other, payloads, self._oldest)

    def _on_exchange_end(
        self, one: _Visit, other: _Visit, payloads: tuple[list[int | None], ...], oldest: list[int]
    ) -> None:
        now = self._queue.now
        for node, payload in ((other, payloads[0]), (one, payloads[1])):
            models = self._apply_finished_jobs(node, now)
            for model, bits in enumerate(payload):
                if bits is None:
                    continue
                bits >>= self._oldest[model] - oldest[model]
                if models[model] is None:
                    models[model] = bits  # there is nothing to merge it with
                else:
                    self._statistics.record_merge(
                        now, self._enqueue_job(node, now, self._scenario.merge_s, model, bits)
                    )

    def _enqueue_job(self, node: _Visit, now: float, work_s: float, model: int, bits: int) -> float:
        """Add a job and return its delay. A job that would end after the node leaves is discarded."""
        done_s = node.idle_at_s = (node.idle_at_s if node.idle_at_s > now else now) + work_s
        if done_s <= node.leave_s:
            node.jobs.append((done_s, model, bits, self._oldest[model]))
        return done_s - now

    def _apply_finished_jobs(self, node: _Visit, now: float) -> list[int | None]:
        """Apply the jobs that have ended by `now`, and return the node's models."""
        jobs, models = node.jobs, node.models
        while jobs and jobs[0][0] <= now:
            _, model, bits, oldest = jobs.popleft()
            models[model] = (models[model] or 0) | bits >> (self._oldest[model] - oldest)
        return models

    def _record_samples(self) -> None:
        now, nodes = self._queue.now, list(self._inside.values())
        node_models = [self._apply_finished_jobs(node, now) for node in nodes]
        oldest = []
        for model, times_s in enumerate(self._observations):
            first, stop = np.searchsorted(times_s, [now - self._scenario.lifetime_s, now], "right").tolist()
            expired, copies = first - self._oldest[model], []
            for models in node_models:
                if (bits := models[model]) is not None:
                    models[model] = bits = bits >> expired
                    copies.append(bits)
            oldest.append(first)
            self._statistics.record_sample(now, len(nodes), copies, now - times_s[first:stop])
        self._oldest = oldest  # a new list, as exchanges under way refer to the old one
        with_model = [node for node in nodes if node.models.count(None) < len(node.models)]
        self._statistics.record_utilisation(
            now, sum(node.idle_at_s > now for node in with_model), len(with_model)
        )


def simulate(scenario: Scenario, seed: int = 0) -> Performance:
    live = scenario.zone_nodes * scenario.models * (64 + scenario.load * scenario.lifetime_s)
    if live > MAX_LIVE_BITS:
        raise InputError(
            f"Tracking which node holds which live observation would take {live:.2g} bits; the limit is "
            f"{MAX_LIVE_BITS:,}. Lower --load, --lifetime, --models or --nodes."
        )
    mobility_rng, rng = np.random.default_rng(seed).spawn(2)
    trace = generate_trace(scenario, mobility_rng)
    return Simulation(scenario, trace, generate_observation_times(scenario, rng), rng).run()


def generate_observation_times(scenario: Scenario, rng: np.random.Generator) -> list[np.ndarray]:
    """Return sorted Poisson arrival times for each model."""
    return [
        np.sort(rng.uniform(0, scenario.end_s, rng.poisson(scenario.load * scenario.end_s)))
        for _ in range(scenario.models)
    ]
