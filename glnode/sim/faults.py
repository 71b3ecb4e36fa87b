"""Schedules a fleet's failures and recoveries, random (Tundo et al., IV-B) and planned."""

import math
from collections import Counter
from typing import Protocol

import numpy as np

from glnode.protocol.node import GossipNode
from glnode.sim.events import EventQueue
from glnode.sim.settings import FailureSettings

Target = str | tuple[str, str]  # a node or a link


class FaultyFleet(Protocol):
    """The part of a fleet that faults act on."""

    queue: EventQueue
    nodes: dict[str, GossipNode]

    def is_running(self, name: str) -> bool: ...
    def links(self) -> list[tuple[str, str]]: ...
    def fail(self, name: str, permanent: bool = False) -> None: ...
    def recover(self, name: str) -> None: ...
    def restart(self, name: str) -> None: ...
    def cut(self, a: str, b: str) -> None: ...
    def heal(self, a: str, b: str) -> None: ...


class FaultInjector:
    def __init__(self, fleet: FaultyFleet, settings: FailureSettings, rng: np.random.Generator) -> None:
        self._fleet = fleet
        self._settings = settings
        self._rng = rng
        # Outages may overlap, and a target recovers only when the last one ends.
        self._outages: Counter[Target] = Counter()
        for outage in settings.outages:
            duration_s = math.inf if outage.for_s is None else outage.for_s
            fleet.queue.at(outage.at_s, self._begin_outage, outage.link or outage.node, duration_s)
        if settings.node_probability or settings.link_probability:
            fleet.queue.every(settings.check_interval_s, self._inject_random_faults)

    def _inject_random_faults(self) -> None:
        settings, fleet = self._settings, self._fleet
        nodes = [name for name in settings.nodes or fleet.nodes if fleet.is_running(name)]
        links = fleet.links() if settings.link_probability else []
        for targets, probability in ((nodes, settings.node_probability), (links, settings.link_probability)):
            for index in np.flatnonzero(self._rng.random(len(targets)) < probability):
                if not self._outages[targets[index]]:
                    duration_s = max(0.0, self._rng.normal(settings.recovery_s, settings.recovery_std_s))
                    self._begin_outage(targets[index], duration_s)

    def _begin_outage(self, target: Target, duration_s: float) -> None:
        self._outages[target] += 1
        if isinstance(target, tuple):
            self._fleet.cut(*target)
        elif target in self._fleet.nodes:
            self._fleet.fail(target, permanent=math.isinf(duration_s))
        self._fleet.queue.after(duration_s, self._finish_outage, target)

    def _finish_outage(self, target: Target) -> None:
        self._outages[target] -= 1
        if self._outages[target]:
            return
        if isinstance(target, tuple):
            self._fleet.heal(*target)
        elif target in self._fleet.nodes:
            (self._fleet.restart if self._settings.restart else self._fleet.recover)(target)
